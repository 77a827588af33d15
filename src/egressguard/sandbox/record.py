"""A run's own records in the audit trail: who ran what, where, and how it ended."""

import os
import pwd
import shlex
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from egressguard.audit.masking import without_query_values
from egressguard.audit.shipping import ship_the_rest
from egressguard.audit.writer import MAX_TEXT, AuditLog
from egressguard.core import VERSION
from egressguard.policy import Policy
from egressguard.policy.keys import PolicyKeys
from egressguard.proxy.settings import Settings

if TYPE_CHECKING:
    from egressguard.traffic.secrets import Secrets


class RunRecord:
    def __init__(self) -> None:
        self.about: dict[str, Any] = {}
        self.files: dict[str, Any] = {}  # the keeper's report
        self._started: tuple[float, Settings, bytes] | None = None

    def start(self, settings: Settings, key: bytes, policy: Policy, *, is_isolated: bool) -> None:
        self._started = time.monotonic(), settings, key
        isolation = "none"
        if is_isolated:
            isolation = "network" if policy.sandbox is False else "network and files"
        remotes = list(policy.ruleset().remotes)
        self._write(
            "run_started",
            policy=policy.hash,
            isolation=isolation,
            remotes=remotes,
            openings=openings(policy),
            version=VERSION,
            pid=os.getpid(),
        )

    def end(self, **outcome: Any) -> None:
        if self._started:
            self._write("run_ended", duration_ms=self.duration_ms, **outcome)
            _, settings, key = self._started
            ship_the_rest(Path(str(settings.audit_log)), settings.state_dir, key)

    @property
    def duration_ms(self) -> int:
        return round((time.monotonic() - self._started[0]) * 1000) if self._started else 0

    def _write(self, event: str, **fields: Any) -> None:
        assert self._started
        _, settings, key = self._started
        with closing(AuditLog(str(settings.audit_log), key, state_dir=settings.state_dir)) as log:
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
