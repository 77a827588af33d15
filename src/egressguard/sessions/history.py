"""Past answers, kept in the store so that every proxy that shares it can tell what became of an approval."""

import time
from collections.abc import Iterable
from dataclasses import replace

from egressguard.sessions.approval import Approval
from egressguard.state.store import Store

KEPT_SECONDS = 30 * 24 * 3600  # after the answer has ended

_COUNT = "answered"


class History:
    def __init__(self, store: Store) -> None:
        self._store = store

    def add(self, answered: Approval) -> None:
        self.update(answered)
        self._store.set_notes({f"{_COUNT}#{self._store.add(_COUNT, 1)}": answered.id}, _lifetime(answered))

    def update(self, answered: Approval) -> None:
        self._store.set_notes({f"{_COUNT}:{answered.id}": answered.document}, _lifetime(answered))

    def find(self, ids: Iterable[str]) -> list[Approval]:
        keys = [f"{_COUNT}:{id}" for id in ids if id.isascii() and id.isalnum()]
        return [Approval.read(document) for document in self._store.notes(keys) if document]

    def latest(self, count: int) -> list[Approval]:
        newest = int(self._store.note(_COUNT) or 0)
        keys = [f"{_COUNT}#{number}" for number in range(newest, max(0, newest - count), -1)]
        return self.find(filter(None, self._store.notes(keys)))


def as_past(answered: Approval) -> Approval:
    return replace(answered, ended=answered.ended or "expired")


def _lifetime(answered: Approval) -> float:
    return max(0, answered.expires - time.time()) + KEPT_SECONDS
