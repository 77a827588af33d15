"""A run's part of the audit trail: its own two records, which say who ran what and how it ended, and its proxy's."""

import os
import pwd
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from egressguard.audit.masking import without_query_values
from egressguard.audit.read.cursor import Log, newest_rotation
from egressguard.audit.read.records import Parser, Record
from egressguard.audit.shipping import ship_the_rest
from egressguard.audit.writer import MAX_TEXT, AuditLog
from egressguard.core import VERSION
from egressguard.policy.keys import PolicyKeys
from egressguard.sandbox.plan import Plan

if TYPE_CHECKING:
    from egressguard.sandbox.copies.keeper import FilesReport
    from egressguard.traffic.secrets import Secrets


class SessionLog:
    """What one session adds to a log from now on. The log may be large, and shared with other proxies."""

    def __init__(self, path: Path, session: str) -> None:
        self._log, self._session = Log(path, newest_rotation(path)), session
        self._start = self._log.end() if os.path.isfile(path) else None

    def records(self) -> Iterator[Record]:
        """The session's decisions, the `completed` record of each, and the counts of repeated refusals."""
        under_way = set()
        lines = (line for block in self._log.since(self._start) for line in block.lines())
        for record in filter(None, map(Parser(), lines)):
            if record.get("event") == "decision" and record.get("session") == self._session:
                under_way.add(record["id"])
                yield record
            elif record.get("event") == "completed" and record.get("id") in under_way:
                under_way.remove(record["id"])
                yield record
            elif record.get("event") == "refusals_repeated" and record.get("session") == self._session:
                yield record


class RunRecord:
    def __init__(self, plan: Plan, key: bytes) -> None:
        """The paths are resolved now, since the command may later put a link in their way."""
        self._plan, self._key = plan, key
        self._log, self._state_dir = plan.audit_log, plan.settings.state_dir.resolve()
        self.trail = SessionLog(self._log, plan.session)
        self.about: dict[str, Any] = {}
        self.files: FilesReport = {}
        self._started: float | None = None

    def start(self, about: dict[str, Any]) -> None:
        """`about` is the `description`."""
        self.about, self._started = about, time.monotonic()
        policy, isolation = self._plan.policy, "network and files"
        if not self._plan.isolated:
            isolation = "none"
        elif policy.sandbox is False:
            isolation = "network"
        self._write(
            "run_started",
            policy=policy.hash,
            isolation=isolation,
            remotes=list(policy.ruleset().remotes),
            openings=openings(policy),
            version=VERSION,
            pid=os.getpid(),
        )

    def end(self, **outcome: Any) -> None:
        if self._started is not None:
            self._write("run_ended", duration_ms=self.duration_ms, **outcome)
            ship_the_rest(self._log, self._state_dir, self._key)

    @property
    def duration_ms(self) -> int:
        if self._started is None:
            return 0
        return round((time.monotonic() - self._started) * 1000)

    def _write(self, event: str, **fields: Any) -> None:
        with closing(AuditLog(self._log, self._key, state_dir=self._state_dir)) as log:
            log.event(event, **self.about, **fields)


def description(session: str, role: str | None, command: Sequence[str], secrets: "Secrets") -> dict[str, Any]:
    """What both of a run's records say about it, with its secrets masked."""
    mask = secrets.scanner.mask
    # Each word by itself too, since quoting can split a secret.
    line = mask(shlex.join(without_query_values(mask(word)) for word in command))
    if len(line) > MAX_TEXT:
        line = f"{line[: MAX_TEXT - 1]}…"
    folder = mask(os.getcwd())
    return {"session": secrets.label(session), "agent": role, "user": account_name(), "folder": folder, "command": line}


def openings(policy: PolicyKeys) -> dict[str, list[Any]]:
    lists = {key: getattr(policy.sandbox, key, ()) for key in ("host_ports", "publish", "sockets")}
    return {key: list(entries) for key, entries in {**lists, "tcp_hosts": policy.tcp_hosts}.items() if entries}


def account_name() -> str:
    """By the account, since anyone can set USER."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())
