"""The policy in force, and its replacement when the file changes."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from egressguard.core.errors import UsageError
from egressguard.policy import Policy
from egressguard.traffic.secrets import Secrets

_Stamps = tuple[tuple[int, ...] | None, ...]


def _stamps(paths: Iterable[Path]) -> _Stamps:
    stamps: list[tuple[int, ...] | None] = []
    for path in paths:
        try:
            status = os.stat(path)
            stamps.append((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except OSError:
            stamps.append(None)
    return tuple(stamps)


class FileWatch:
    """Polls, since that also sees a rename, a swapped symlink and a network mount."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.paths = tuple(paths)
        self._applied = self._seen = _stamps(self.paths)

    def changed(self) -> bool:
        """True once for each change, after the files have rested for one poll: half a policy can be a valid one."""
        previous, self._seen = self._seen, _stamps(self.paths)
        if self._seen != previous or self._seen == self._applied:
            return False
        self._applied = self._seen
        return True


@dataclass(frozen=True, slots=True)
class Enforced:
    policy: Policy
    secrets: Secrets


class LivePolicy:
    def __init__(self, path: Path | None, fingerprint_key: bytes, *, learning: bool = False) -> None:
        self._path = path
        self._key = fingerprint_key
        self._learning = learning
        self.error: str | None = None
        self._policy_file = FileWatch([path] if path else [])
        self.current = self._load()
        self.was_unchanged = False  # whether the last reload read what was in force already

    def changed(self) -> bool:
        return any([self._policy_file.changed(), self._value_files.changed()])  # poll both

    def reload(self) -> None:
        """Apply the file, or keep the last good policy and set `error`."""
        try:
            loaded, known = self._load(), self.current
        except UsageError as error:
            self.error, self.was_unchanged = str(error), False
            return
        is_same = loaded.policy.source == known.policy.source and loaded.secrets.are_those_of(known.secrets)
        self.current = known if is_same else loaded
        self.error, self.was_unchanged = None, is_same and not self.error

    def _load(self) -> Enforced:
        policy = Policy.from_file(self._path) if self._path else Policy.builtin()
        if self._learning:
            policy = policy.opened()
        secrets = Secrets.load(policy, self._key, strict=True)
        self._value_files = FileWatch(secrets.withheld_files)
        return Enforced(policy, secrets)
