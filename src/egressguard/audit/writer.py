"""Writes the audit trail's records."""

import json
import os
import re
import socket
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import structlog

from egressguard.audit.chain import FORMAT_VERSION
from egressguard.audit.files import SharedFile, Stream
from egressguard.core.decision import Decision
from egressguard.core.errors import UsageError

MAX_TEXT = 4096  # characters of one field
MAX_FINDINGS = 50

_LONE_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
# The part before the query, and the query with the fragment. In a command, a URL ends where the shell would end it.
_URL = re.compile(r"(://[^\s?#]*)([?#]\S*)?")
_URL_IN_A_COMMAND = re.compile(
    r"""("[A-Za-z]+://[^\s?#"]*)([?#][^\s"]*)?|('[A-Za-z]+://[^\s?#']*)([?#][^\s']*)?"""
    r"""|(://[^\s?#"'`;|<>)]*)([?#][^\s"'`;|<>)]*)?"""
)
_PARAMETER = re.compile(r"([^&=]{0,64}=)?[^&]+")
_PASSWORD = re.compile(r"(://[^\s/:]*:)[^\s/]+@")
_encode = json.JSONEncoder(separators=(",", ":")).encode


class AuditError(UsageError, OSError):
    """The log can't be opened or written."""


def without_query_values(text: str) -> str:
    """The text with the query values and the password of each URL in it masked."""
    if "?" in text or "#" in text:
        text = (_URL if _LONE_URL.match(text) else _URL_IN_A_COMMAND).sub(_masked_url, text)
    return _PASSWORD.sub(r"\1*@", text) if "@" in text else text


def _masked_url(url: re.Match[str]) -> str:
    start, *rest = filter(None, url.groups())
    return start + "".join(query[0] + _PARAMETER.sub(_masked_parameter, query[1:]) for query in rest)


def _masked_parameter(parameter: re.Match[str]) -> str:
    return f"{parameter[1] or ''}*"


def bounded(value: Any) -> Any:
    """Text of a bounded length that any JSON reader takes: a lone surrogate is not valid Unicode."""
    if not isinstance(value, str) or (len(value) <= MAX_TEXT and value.isascii()):
        return value
    return (value if len(value) <= MAX_TEXT else f"{value[:MAX_TEXT]}…").encode(errors="backslashreplace").decode()


def _stamp(_logger: Any, _method: str, fields: Any) -> dict[str, Any]:
    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    record = {"v": FORMAT_VERSION, "ts": now, "event": fields["event"]}
    record.update((name, bounded(value)) for name, value in fields.items())
    return record


class _Sink:
    def __init__(self, target: SharedFile | Stream, name: str) -> None:
        self.target, self._name, self._lock = target, name, threading.Lock()

    def msg(self, line: str) -> None:
        try:
            with self._lock:
                self.target.append(line.encode())
        except OSError as error:
            raise _unwritable(self._name, error) from None


class AuditLog:
    """Safe across threads and processes. Without a key the chain is a plain hash, and says so."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        key: bytes | None = None,
        *,
        max_bytes: int | None = None,
        keep: int | None = None,
        node: str | None = None,
    ) -> None:
        self._node = node or socket.gethostname()
        file = Path(path).expanduser().absolute()
        target: SharedFile | Stream
        try:
            if path in ("-", "/dev/stdout"):
                target = Stream(os.dup(1), key)
            elif file.exists() and not file.is_file():
                target = Stream(os.open(file, os.O_WRONLY | os.O_NONBLOCK), key)
            else:
                target = SharedFile(file, key, max_bytes, keep)
        except OSError as error:
            raise _unwritable(str(path), error) from None
        self._sink = _Sink(target, str(path))
        render = structlog.processors.JSONRenderer(lambda record, **_options: _encode(record))
        self._log = structlog.BoundLogger(self._sink, [_stamp, render], {})

    def decision(
        self,
        decision: Decision,
        *,
        source: str,
        tool: str,
        resource: str,
        host: str | None = None,
        client: str | None = None,
        identity: str = "none",
        session: str | None = None,
        agent: str | None = None,
        tool_call: str | None = None,
        policy: str | None = None,
        **extra: Any,
    ) -> None:
        """The caller has masked secrets in what it passes. Query values are masked here."""
        self._log.msg(
            "decision",
            id=decision.id,
            source=source,
            node=self._node,
            client=client,
            identity=identity,
            session=session,
            agent=agent,
            tool_call=tool_call,
            tool=tool,
            resource=without_query_values(resource[: 2 * MAX_TEXT]),
            host=host,
            action=decision.action,
            would_be=decision.would_be,
            rule=decision.rule_id,
            reason=decision.reason,
            findings=[
                {name: bounded(value[:512]) for name, value in item.to_dict().items()}
                for item in decision.findings[:MAX_FINDINGS]
            ],
            approval=decision.approval,
            policy=policy,
            **extra,
        )

    def completed(self, id: str, **outcome: Any) -> None:
        self._log.msg("completed", id=id, **outcome)

    def event(self, name: str, **fields: Any) -> None:
        self._log.msg(name, **{"node": self._node, **fields})

    def close(self) -> None:
        self._sink.target.close()


def _unwritable(name: str, error: OSError) -> AuditError:
    return AuditError(f"the audit log {name} can't be written: {error.strerror or error}")
