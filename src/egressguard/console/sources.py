"""What the console reads and writes, apart from the workers: the log, the store and the CA."""

import os
import shlex
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

from cryptography import x509

from egressguard.audit.read.cursor import Log
from egressguard.audit.writer import AuditLog
from egressguard.console.worker_stats import WorkerStats
from egressguard.core.errors import UsageError
from egressguard.policy import Policy, PolicyError
from egressguard.policy.stack import Stack
from egressguard.proxy.settings import Settings
from egressguard.sessions.approvals import Approval, Approvals
from egressguard.state.folder import Keys
from egressguard.state.store import Store, StoreError
from egressguard.state.stores import open_store


@lru_cache(maxsize=1)
def _loaded(source: str, file: Path | None, _hash: str) -> Policy:
    """The hash changes with a base, where the text does not."""
    return Policy.from_yaml(source, file)


class Sources:
    """The store and the log are opened on first use, and again if that failed, so the console starts without them."""

    def __init__(
        self, settings: Settings, keys: Keys, log: Path | None, stats: WorkerStats, url: str | None = None
    ) -> None:
        self.settings, self.keys, self.stats = settings, keys, stats
        self.url = url  # the page's
        self.trail = Log(log) if log else None
        self._log = log

    @cached_property
    def store(self) -> Store:
        return open_store(self.settings.store, self.settings.state_dir)

    @cached_property
    def audit(self) -> AuditLog:
        settings = self.settings
        return AuditLog(
            self._log or "-", self.keys.audit, max_bytes=settings.audit_max_bytes, state_dir=settings.state_dir
        )

    @property
    def policy_file(self) -> Path | None:
        if self._stack:
            return self._stack.own_file
        file = self.settings.policy
        return file and file.absolute()

    @property
    def has_proxy(self) -> bool:
        return self.settings.workers > 0

    @property
    def _stack(self) -> Stack | None:
        """The files that this run goes by. With no proxy, those that a run in this folder would."""
        if self.has_proxy:
            return self.settings.run.stack if self.settings.run else None
        return Stack(self.settings.policy, self.settings.state_dir)

    @property
    def state_option(self) -> str:
        """For a command that is shown to a person."""
        return f"--state-dir {shlex.quote(str(self.settings.state_dir.absolute()))}"

    def policy(self) -> Policy | None:
        """The policy in force, if a worker has posted all of it and its bases can still be read."""
        if self._stack:
            with suppress(PolicyError):
                return self._stack.load()
            return None
        notes = self.stats.policies()
        if notes and not notes[0]["truncated"]:
            with suppress(PolicyError):
                return _loaded(notes[0]["source"], self.policy_file, notes[0]["hash"])
        return None

    def pending(self) -> list[Approval] | None:
        """None while the store can't be reached."""
        try:
            return Approvals(self.store, None).pending()
        except (StoreError, UsageError):
            return None

    def readiness(self) -> dict[str, bool]:
        has_workers = self.stats.workers() > 0 or not self.has_proxy
        return {"workers": has_workers, "store": self._store_answers(), "audit_log": self._log_has_room()}

    def ca_expiry(self) -> float | None:
        """When the first of the certificates that clients are told to trust runs out."""
        try:
            certificates = x509.load_pem_x509_certificates((self.settings.certificates_dir / "ca.pem").read_bytes())
        except (OSError, ValueError):
            return None
        return min(certificate.not_valid_after_utc.timestamp() for certificate in certificates)

    def _store_answers(self) -> bool:
        try:
            self.store.check()
        except (StoreError, UsageError):
            return False
        return True

    def _log_has_room(self) -> bool:
        if self._log is None:
            return True
        try:
            path = self._log if self._log.exists() else self._log.parent  # a moved log is made anew
            disk = os.statvfs(path)
        except OSError:
            return False
        is_full = disk.f_blocks > 0 and (disk.f_bfree if os.geteuid() == 0 else disk.f_bavail) == 0
        return os.access(path, os.W_OK) and not self._log.is_dir() and not is_full
