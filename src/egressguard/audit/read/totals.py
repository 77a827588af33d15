"""What one session has done, added up from the log a bounded stretch at a time."""

from collections import deque
from contextlib import suppress
from typing import Any

from egressguard.audit.display import is_turn
from egressguard.audit.prices import priced
from egressguard.audit.read.cursor import Log, Position
from egressguard.audit.read.join import Completions, was_forwarded
from egressguard.audit.read.query import Query
from egressguard.audit.read.records import Record, decisions_in
from egressguard.audit.read.search import MAX_PARSED_RECORDS, search
from egressguard.core.decision import RESULT

_SEARCHES_PER_CALL = 4
_MAX_EVENTS = 100
_MAX_UNFINISHED = 2000
_EVENTS = ("session_revoked", "revocation_undone", "taint_cleared", "run_started", "run_ended")
_BYTES = ("bytes_sent", "bytes_received")
_SUMMED = (*_BYTES, "input_tokens", "output_tokens", "cache_tokens", "thinking_tokens", "cost")
_COUNTS = ("decisions", "refused", "requests", "tool_calls", "turns", *_SUMMED)


class Totals:
    def __init__(self, trail: Log, session: str) -> None:
        self._trail, self._completions = trail, Completions(trail)
        self._wanted = Query({"session": [session]}, events=("decision", "refusals_repeated", *_EVENTS))
        self._newest: Position | None = None
        self._unread: list[tuple[Position, Position | None]] = []  # stretches, the newest last
        self._unfinished: deque[Record] = deque(maxlen=_MAX_UNFINISHED)
        self._counts: dict[str, float] = dict.fromkeys(_COUNTS, 0)
        self.events: list[Record] = []  # oldest first
        self.latest: Record | None = None  # its newest decision

    @property
    def is_whole(self) -> bool:
        return not self._unread

    def read(self) -> dict[str, Any]:
        """Take in what is new, and reach further back."""
        if (end := self._trail.end()) and end != self._newest:
            self._unread.append((end, self._newest))
            self._newest = end
        unfinished = list(self._unfinished)
        self._unfinished.clear()
        self._add_outcomes(unfinished)
        for _ in range(_SEARCHES_PER_CALL):
            if self._unread:
                before, after = self._unread.pop()
                page = search(self._trail, self._wanted, MAX_PARSED_RECORDS, before, after)
                if page.older:
                    self._unread.append((page.older, after))
                self._add(page.decisions)
        return {**self._counts, "cost": round(self._counts["cost"], 6)}

    def _add(self, newest_first: list[Record]) -> None:
        decisions = [record for record in newest_first if record["event"] == "decision"]
        events = [*self.events, *(record for record in newest_first if record["event"] in _EVENTS)]
        self.events = sorted(events, key=_time)[-_MAX_EVENTS:]
        self.latest = max(filter(None, [*decisions[:1], self.latest]), key=_time, default=None)
        for record in newest_first:
            count = decisions_in(record)
            self._counts["decisions"] += count
            if record.get("action", "block") in ("block", "review"):
                self._counts["refused"] += count
            if record.get("source", "proxy") != "proxy":
                self._counts["tool_calls"] += count if record.get("resource") != RESULT else 0
            elif not record.get("part_of"):
                self._counts["requests"] += count
        self._add_outcomes(list(filter(was_forwarded, decisions)))

    def _add_outcomes(self, forwarded: list[Record]) -> None:
        self._completions.attach(forwarded)
        for record in forwarded:
            if completed := record["completed"]:
                if is_turn(completed):
                    self._counts["turns"] += 1
                    with suppress(TypeError, ValueError, KeyError):  # a field lacks its type
                        completed = priced(completed, str(record.get("host") or ""))
                for name in _SUMMED:
                    if name in _BYTES and record.get("part_of"):  # a message's bytes count for its connection
                        continue
                    if isinstance(value := completed.get(name), int | float):
                        self._counts[name] += value
            else:
                self._unfinished.append(record)


def _time(record: Record) -> str:
    return str(record.get("ts"))
