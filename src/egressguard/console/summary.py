"""The chart and the top lists, over the newest decisions."""

import math
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

from egressguard.audit.read.cursor import Log, Position
from egressguard.audit.read.query import Query
from egressguard.audit.read.records import Record, decisions_in
from egressguard.audit.read.search import search
from egressguard.audit.read.search_terms import who
from egressguard.core.decision import Action

MAX_DECISIONS = 100_000
MAX_WINDOW_SECONDS = 7 * 24 * 3600
_FIRST_DECISIONS = 500  # the first answer costs the same for any log; later calls reach further back
_EFFORT = 2.5  # of each search
_MAX_NAME_CHARACTERS = 256
_TOP = 8
_SESSIONS = 50
_BARS = 60
_BAR_SECONDS = (1, 2, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800)
_ACTIONS = tuple(action.value for action in Action)
_REFUSALS = ("review", "block")


class _Seen(NamedTuple):
    time: float
    action: str
    host: str
    rule: str  # empty for a plain pass
    session: str
    times: int  # more than one for refusals that repeated


class TrafficSummary:
    """Reads only when asked, so a console that nobody watches costs nothing."""

    def __init__(self, trail: Log | None, is_visible: Callable[[Record], bool] = bool) -> None:
        self._trail, self._wanted = trail, Query(events=("decision", "refusals_repeated"), is_visible=is_visible)
        self._lock = threading.Lock()
        self._seen: deque[_Seen] = deque(maxlen=MAX_DECISIONS)  # newest first
        self._newest: Position | None = None
        self._older: Position | None = None
        self._dropped = False

    def report(self, window: int, now: float) -> dict[str, Any]:
        start = now - window
        with self._lock:
            if self._trail:
                self._read(self._trail, start)
            reaches_start = bool(self._seen) and self._seen[-1].time < start
            if reaches_start or not (self._older or self._dropped):
                coverage = "whole"
            else:
                coverage = "capped" if len(self._seen) == MAX_DECISIONS else "reading"
            seen = [item for item in self._seen if item.time >= start]
        if coverage != "whole" and seen:
            start = min(seen[-1].time, now)
        return {
            "since": start,
            "until": now,
            "coverage": coverage,
            "decisions": sum(item.times for item in seen),
            **_chart(seen, start, now),
            "hosts": _ranking(seen, "host", _TOP),
            "rules": _ranking(seen, "rule", _TOP),
            "sessions": _ranking(seen, "session", _SESSIONS, by_recency=True),
        }

    def _read(self, trail: Log, start: float) -> None:
        end = trail.end()
        if end is None:
            return
        is_first = self._newest is None
        fresh, gap = self._search(trail, _FIRST_DECISIONS if is_first else MAX_DECISIONS, end, self._newest)
        self._newest = end
        if is_first or gap:  # too much is new to join it to what we have
            self._seen.clear()
            self._older, self._dropped = gap, False
        if len(self._seen) + len(fresh) > MAX_DECISIONS:
            self._older, self._dropped = None, True
        self._seen.extendleft(reversed(fresh))
        room = MAX_DECISIONS - len(self._seen)
        if self._older and room and not is_first and not (self._seen and self._seen[-1].time < start):
            old, self._older = self._search(trail, room, self._older, None)
            self._seen.extend(old)

    def _search(
        self, trail: Log, limit: int, before: Position, after: Position | None
    ) -> tuple[list[_Seen], Position | None]:
        page = search(trail, self._wanted, limit, before, after, _EFFORT)
        return list(filter(None, map(_digest, page.decisions))), page.older


def _digest(record: Record) -> _Seen | None:
    times = decisions_in(record)
    record.setdefault("action", "block")  # the first release's counts of repeats do not say
    if not times or record["action"] not in _ACTIONS:
        return None
    try:
        time = datetime.fromisoformat(record["ts"]).timestamp()
    except (KeyError, TypeError, ValueError):
        return None
    rule = record.get("rule") if record["action"] != "allow" or record.get("would_be") else None
    return _Seen(time, record["action"], _name(record.get("host")), _name(rule), _name(who(record)), times)


def _name(value: object) -> str:
    return sys.intern(str(value or "")[:_MAX_NAME_CHARACTERS])


def _chart(seen: list[_Seen], start: float, now: float) -> dict[str, Any]:
    step = next((step for step in _BAR_SECONDS if step * _BARS >= now - start), _BAR_SECONDS[-1])
    first, last = math.floor(start / step), math.floor(now / step)
    counts: Counter[tuple[int, str]] = Counter()
    for item in seen:
        counts[min(int(item.time // step), last), item.action] += item.times
    bars = [
        {"start": index * step, **{action: counts[index, action] for action in _ACTIONS}}
        for index in range(first, last + 1)
    ]
    return {"bar_seconds": step, "bars": bars}


def _ranking(seen: list[_Seen], field: str, length: int, *, by_recency: bool = False) -> list[dict[str, Any]]:
    counts: Counter[str] = Counter()
    refused: Counter[str] = Counter()
    latest: dict[str, float] = {}
    for item in seen:
        if name := getattr(item, field):
            counts[name] += item.times
            latest.setdefault(name, item.time)
            if item.action in _REFUSALS:
                refused[name] += item.times
    names = list(counts)[:length] if by_recency else [name for name, _ in counts.most_common(length)]
    return [{"name": name, "count": counts[name], "refused": refused[name], "latest": latest[name]} for name in names]
