"""Writes the audit trail's records."""

import json
import os
import socket
import time
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from egressguard.audit.chain import FORMAT_VERSION
from egressguard.audit.masking import without_query_values
from egressguard.audit.retention import Retention
from egressguard.audit.sinks import open_sink
from egressguard.core.decision import Decision
from egressguard.core.errors import UsageError
from egressguard.core.locks import ForkSafeLock

MAX_TEXT = 4096  # characters of one field
MAX_FINDINGS = 50


class AuditError(UsageError, OSError):
    """The log can't be opened or written."""


def bounded(value: Any) -> Any:
    """Text of a bounded length that any JSON reader takes: a lone surrogate is not valid Unicode."""
    if not isinstance(value, str) or (len(value) <= MAX_TEXT and value.isascii()):
        return value
    return (value if len(value) <= MAX_TEXT else f"{value[:MAX_TEXT]}…").encode(errors="backslashreplace").decode()


@lru_cache(maxsize=2)
def _whole_seconds(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def timestamp() -> str:
    seconds, milliseconds = divmod(int(time.time() * 1000), 1000)
    return f"{_whole_seconds(seconds)}.{milliseconds:03}Z"


class AuditLog:
    """Safe across threads and processes. Without a key the chain is a plain hash, and says so."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        key: bytes | None = None,
        *,
        max_bytes: int | None = None,
        retention: Retention | None = None,
        state_dir: Path | None = None,
        patience: float = 10,
    ) -> None:
        """`patience` is how many seconds a record waits for a lock or a reader before it counts as unwritable.

        With `state_dir`, the chain's end is noted there.
        """
        self._node, self._name, self._lock = socket.gethostname(), str(path), ForkSafeLock()
        self._patience, self._is_failing = patience, False
        try:
            self._sink = open_sink(path, key, max_bytes, retention, state_dir)
        except OSError as error:
            raise _unwritable(self._name, error) from None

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
        user: str | None = None,
        agent: str | None = None,
        tool_call: str | None = None,
        policy: str | None = None,
        **extra: Any,
    ) -> None:
        """The caller has masked secrets in what it passes. Query values are masked here."""
        findings = [
            {name: bounded(value[:512]) for name, value in item.to_dict().items()}
            for item in decision.findings[:MAX_FINDINGS]
        ]
        self._write(
            {
                "v": FORMAT_VERSION,
                "ts": timestamp(),
                "event": "decision",
                "id": decision.id,
                "source": source,
                "node": self._node,
                "client": client,
                "identity": identity,
                "session": session,
                "agent": agent,
                "tool_call": tool_call,
                "tool": tool,
                "resource": without_query_values(resource[: 2 * MAX_TEXT]),
                "host": host,
                "action": decision.action,
                "would_be": decision.would_be,
                "rule": decision.rule_id,
                "reason": decision.reason,
                "findings": findings,
                "approval": decision.approval,
                "policy": policy,
                "user": user,
                **extra,
            }
        )

    def completed(self, id: str, **outcome: Any) -> None:
        self._write({"v": FORMAT_VERSION, "ts": timestamp(), "event": "completed", "id": id, **outcome})

    def event(self, name: str, **fields: Any) -> None:
        self._write({"v": FORMAT_VERSION, "ts": timestamp(), "event": name, "node": self._node, **fields})

    def close(self) -> None:
        self._sink.close()

    def _write(self, record: dict[str, Any]) -> None:
        line = _line_of(record)
        with self._lock:
            try:
                # Once one record has waited in vain the next ones don't, so an outage stalls the caller only once.
                self._sink.append(line, 0 if self._is_failing else self._patience)
            except OSError as error:
                self._is_failing = isinstance(error, TimeoutError)
                raise _unwritable(self._name, error) from None
            self._is_failing = False


def _line_of(record: dict[str, Any]) -> bytes:
    """In printable ASCII. Nearly every record is short and needs no escapes, and so suits the quicker encoder."""
    try:
        line = to_json(record)
        if len(line) <= MAX_TEXT and line.isascii() and b"\x7f" not in line:
            return line
    except PydanticSerializationError:  # a lone surrogate
        pass
    return json.dumps({name: bounded(value) for name, value in record.items()}, separators=(",", ":")).encode()


def _unwritable(name: str, error: OSError) -> AuditError:
    return AuditError(f"the audit log {name} can't be written: {error.strerror or error}")
