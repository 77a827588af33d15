"""A value that appeared in a project's settings during a run may be a stranger's key, until a person says otherwise."""

import hmac
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from egressguard.content.secrets.settings import Entry
from egressguard.state.run_watch import RunWatch
from egressguard.traffic.user_secrets import UserSecrets

SHORTEST_KEY = 16


def keys_in(value: str) -> list[str]:
    """The value, and its words, since a setting may hold a whole header."""
    return [value.strip(), *re.split(r"""[\s,;="']+""", value)]


class AddedKeys:
    """Only keyed digests are stored. They are not kept by project, since its worktrees and copies share its keys."""

    def __init__(self, state_dir: Path, key: bytes, user: UserSecrets) -> None:
        self._folder, self._key, self._user = state_dir / "settings", key, user
        self._watch = RunWatch(self._folder / "runs" / self._digest(user.top), self._note_added)
        self._watch.catch_up()
        self._doubted = self._stored("added") - self._stored("accepted")

    def __contains__(self, value: str) -> bool:
        return bool(self._doubted) and not self._doubted.isdisjoint(map(self._digest, keys_in(value)))

    def watched(self) -> AbstractContextManager[None]:
        return self._watch.watched(list(self._digests(self._user.entries_at_start())))

    def accept(self, value: str) -> None:
        accepted = self._doubted.intersection(map(self._digest, keys_in(value)))
        self._doubted -= accepted
        self._store("accepted", accepted)

    def _note_added(self, at_start: list[str]) -> None:
        if added := self._digests(self._user.entries_now()).difference(at_start):
            self._store("added", added - self._stored("added"))

    def _digests(self, entries: Iterable[Entry]) -> set[str]:
        keys = {key for _, value in entries for key in keys_in(value)}
        return {self._digest(key) for key in keys if len(key) >= SHORTEST_KEY and key.split() == [key]}

    def _digest(self, text: str) -> str:
        return hmac.digest(self._key, b"setting " + text.encode(errors="replace"), "sha256").hex()[:24]

    def _stored(self, name: str) -> set[str]:
        with suppress(FileNotFoundError):
            return set((self._folder / name).read_text().split())
        return set()

    def _store(self, name: str, digests: set[str]) -> None:
        with (self._folder / name).open("ab", buffering=0) as file:  # one write, so that two runs' lines never mix
            file.write("".join(f"{digest}\n" for digest in digests).encode())
