"""The answers that were given, and the search of them."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from egressguard.sessions.approval import Approval
from egressguard.state.store import Store

KEPT_SECONDS = 30 * 24 * 3600  # how long the history keeps an answer that has ended
MAX_PAST_ANSWERS = 100  # in one page

_ANSWERED = "answered"
_MAX_ANSWERS_SEARCHED = 2000  # by one call


@dataclass(frozen=True)
class AnswerSearch:
    session: str | None = None
    by: str | None = None  # any part of the reviewer's name
    since: float | None = None
    until: float | None = None

    def matches(self, approval: Approval) -> bool:
        when = approval.answered or approval.created
        if (self.since and when < self.since) or (self.until and when > self.until):
            return False
        if self.by and self.by.casefold() not in (approval.by or "").casefold():
            return False
        return self.session in (None, approval.session or approval.client)


class History:
    """Past answers, so that every proxy that shares the store can tell what became of an approval."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def add(self, answered: Approval) -> None:
        self.update(answered)
        self._store.set_notes({f"{_ANSWERED}#{self._store.add(_ANSWERED, 1)}": answered.id}, _lifetime(answered))

    def update(self, answered: Approval) -> None:
        self._store.set_notes({f"{_ANSWERED}:{answered.id}": answered.document}, _lifetime(answered))

    def find(self, ids: Iterable[str]) -> list[Approval]:
        keys = [f"{_ANSWERED}:{id}" for id in ids if id.isascii() and id.isalnum()]
        return [Approval.read(document) for document in self._store.notes(keys) if document]

    def page(self, is_wanted: Callable[[Approval], bool], before: int | None) -> tuple[list[Approval], int | None]:
        """Answers are numbered from 1. A page can be short, or empty, and still have older ones."""
        found: list[Approval] = []
        first = before = before or int(self._store.note(_ANSWERED) or 0) + 1
        while before > 1 and len(found) < MAX_PAST_ANSWERS and first - before < _MAX_ANSWERS_SEARCHED:
            numbers = range(before - 1, 0, -1)[:MAX_PAST_ANSWERS]
            ids = self._store.notes([f"{_ANSWERED}#{number}" for number in numbers])
            if not any(ids):
                return found, None  # from here on they are past keeping
            answers = {item.id: item for item in self.find(filter(None, ids))}
            for number, id in zip(numbers, ids, strict=True):
                if len(found) == MAX_PAST_ANSWERS:
                    break
                before = number
                if id in answers and is_wanted(answers[id]):
                    found.append(answers[id])
        return found, before if before > 1 else None


def _lifetime(answered: Approval) -> float:
    return max(0, answered.expires - time.time()) + KEPT_SECONDS
