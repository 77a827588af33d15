"""Joins a forwarded request's decision to its `completed` record, however much was logged in between."""

import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from egressguard.audit.read.cursor import Log, Position
from egressguard.audit.read.records import Record, parse_record
from egressguard.core.recent import Recent

MAX_FOLLOWED_BYTES = 512 * 1024 * 1024  # by one call
WINDOW = 10_000  # records that a reader holds back while it waits for one

_REMEMBERED = 10_000
_COMPLETED = re.compile(rb'"event": ?"completed", ?"id": ?"([^"]*)"')


def was_forwarded(record: Record) -> bool:
    return record.get("source") == "proxy" and record.get("action") not in ("block", "review")


def _found_in(data: bytes, ids: set[str]) -> Iterator[Record]:
    for match in _COMPLETED.finditer(data):
        if match[1].decode(errors="replace") in ids:
            line = data[data.rfind(b"\n", 0, match.start()) + 1 : data.find(b"\n", match.end()) + 1 or None]
            if record := parse_record(line):
                yield record


class Completions:
    """For decisions that were found from the log's end. A later call goes on where the last one stopped."""

    def __init__(self, trail: Log) -> None:
        self._trail = trail
        self._lock = threading.Lock()
        # By cursor: the record, how far we looked, or None if there will be none.
        self._known: dict[str, Record | Position | None] = Recent(_REMEMBERED)

    def attach(self, newest_first: Sequence[Record]) -> None:
        """Set `completed` in each decision, to None while there is no such record."""
        waiting = [record for record in reversed(newest_first) if was_forwarded(record)]
        # A part of a request may have no record of its own, which is certain once the whole has ended.
        ids = {str(record[name]) for record in waiting for name in ("id", "part_of") if record.get(name)}
        found: dict[str, Record] = {}
        room = MAX_FOLLOWED_BYTES
        with self._lock:
            for record in waiting:
                known = self._known.pop(record["cursor"], Position.parse(record["cursor"]))
                if isinstance(known, Position) and record.get("id") not in found:
                    for block in self._trail.forwards(known):
                        found.update((item["id"], item) for item in _found_in(block.data, ids))
                        known, room = block.end, room - len(block.data)
                        if record.get("id") in found or room <= 0:
                            break
                        if record.get("part_of") in found:
                            known = None
                            break
                self._known[record["cursor"]] = found.get(str(record.get("id")), known)
            for record in newest_first:
                known = self._known.get(record["cursor"])
                record["completed"] = known if isinstance(known, dict) else None


class Join:
    """For a log that is read from its start. A completion that comes after the window stays a record of its own."""

    def __init__(self) -> None:
        self._held: deque[Record] = deque()
        self._awaited: dict[str, Record] = {}
        self._late: dict[str, Record] = Recent(_REMEMBERED)

    def over(
        self, batches: Iterable[list[bytes]], scan: Callable[[list[bytes]], Iterable[tuple[bytes, Record]]]
    ) -> Iterator[Record]:
        """The records that `scan` picks from each batch, in order. A later call takes the lines that follow."""
        for lines in batches:
            self._take(lines, (record for _, record in scan(lines)))
            yield from self._release(WINDOW)
        yield from self._release(0)

    def _take(self, lines: list[bytes], selected: Iterable[Record]) -> None:
        for record in selected:
            if record.get("event") != "completed":
                self._held.append(record)
                if was_forwarded(record) and not record.get("completed"):
                    self._awaited[str(record.get("id"))] = record
        if self._awaited or self._late:
            for completed in _found_in(b"".join(lines), {*self._awaited, *self._late}):
                if self._late.pop(completed["id"], None):
                    self._held.append(completed)
                elif decision := self._awaited.pop(completed["id"], None):
                    decision["completed"] = completed

    def _release(self, room: int) -> Iterator[Record]:
        while self._held and (len(self._held) > room or str(self._held[0].get("id")) not in self._awaited):
            record = self._held.popleft()
            if record.get("event") == "decision" and self._awaited.pop(str(record.get("id")), None):
                self._late[str(record.get("id"))] = record
            yield record
