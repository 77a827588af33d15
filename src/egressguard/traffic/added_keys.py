"""A value that a command wrote into a project's settings, or into its agent's login, may be a stranger's key.

It is doubted until a person approves a request with it, or its issuer is seen to give it for a key of the user's.
"""

import hashlib
import hmac
import os
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from egressguard.content.secrets.settings import Entry, entries_in
from egressguard.state.run_watch import RunWatch
from egressguard.traffic.user_secrets import UserSecrets

SHORTEST_KEY = 16
_FOLDER = "settings"


def keys_in(value: str) -> list[str]:
    """The value, and its words, since a setting may hold a whole header."""
    return [value.strip(), *re.split(r"""[\s,;="']+""", value)]


def note_login(state_dir: Path, name: str, old: bytes, new: bytes) -> None:
    """Before a sandbox's version of a login file replaces the real one. Raises OSError."""
    added = _keys_among(entries_in(name, new)) - _keys_among([*entries_in(name, old), *os.environ.items()])
    _store(state_dir / _FOLDER / "logins", map(_hash, added))


class AddedKeys:
    """Only digests are stored. They are not kept by project, since its worktrees and copies share its keys."""

    def __init__(self, state_dir: Path, key: bytes, user: UserSecrets) -> None:
        self._folder, self._key, self._user = state_dir / _FOLDER, key, user
        self._watch = RunWatch(self._folder / "runs" / self._digest(user.top), self._note_added)
        self.project = user.top
        self._watch.catch_up()
        self.refresh()
        self._at_start = self._doubted
        user.was_added = self._has_entry

    def __contains__(self, value: str) -> bool:
        return self._is_among(value, self._doubted)

    def is_from_an_earlier_run(self, value: str) -> bool:
        return value in self and self._is_among(value, self._at_start)

    def may_hide_a_key(self) -> bool:
        """A program can put a key together from any variables, in any encoding."""
        return any(map(self._has_entry, self._user.variables_of_files()))

    def refresh(self) -> None:
        of_logins = set(map(self._keyed, _stored(self._folder / "logins")))
        self._doubted = (_stored(self._folder / "added") | of_logins) - _stored(self._folder / "accepted")

    def watched(self) -> AbstractContextManager[None]:
        return self._watch.watched(list(self._digests(self._user.entries_at_start())))

    def accept(self, values: Iterable[str]) -> None:
        accepted = {self._digest(key) for value in values for key in keys_in(value) if len(key) >= SHORTEST_KEY}
        self._doubted = self._doubted - accepted
        _store(self._folder / "accepted", accepted)

    def is_accepted(self, value: str) -> bool:
        return self._digest(value) in _stored(self._folder / "accepted")

    def accept_variables(self) -> None:
        _store(self._folder / "accepted", self._doubted & set(map(self._of_entry, self._user.variables_of_files())))

    def _is_among(self, value: str, digests: set[str]) -> bool:
        return bool(digests) and not digests.isdisjoint(map(self._digest, keys_in(value)))

    def _has_entry(self, entry: Entry) -> bool:
        return bool(self._doubted) and self._of_entry(entry) in self._doubted

    def _note_added(self, at_start: list[str]) -> None:
        if added := self._digests(self._user.entries_now()).difference(at_start):
            _store(self._folder / "added", added - _stored(self._folder / "added"))

    def _digests(self, entries: Iterable[Entry]) -> set[str]:
        entries = list(entries)
        return {*map(self._digest, _keys_among(entries)), *map(self._of_entry, entries)}

    def _of_entry(self, entry: Entry) -> str:
        return self._digest(" = ".join(entry))

    def _digest(self, text: str) -> str:
        return self._keyed(_hash(text))

    def _keyed(self, hash: str) -> str:
        """A setting may be a weak password. A login's tokens can't be guessed, so their hashes need no key."""
        return hmac.digest(self._key, b"setting " + hash.encode(), "sha256").hex()[:24]


def _keys_among(entries: Iterable[Entry]) -> set[str]:
    keys = {key for _, value in entries for key in keys_in(value)}
    return {key for key in keys if len(key) >= SHORTEST_KEY and key.split() == [key]}


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def _stored(path: Path) -> set[str]:
    with suppress(FileNotFoundError):
        return set(path.read_text().split())
    return set()


def _store(path: Path, digests: Iterable[str]) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("ab", buffering=0) as file:  # one write, so that two runs' lines never mix
        file.write("".join(f"{digest}\n" for digest in digests).encode())
