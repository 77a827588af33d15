"""Finds decisions in the log, a bounded stretch at a time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from egressguard.audit.completions import Completions
from egressguard.audit.reader import Record, parse_record
from egressguard.audit.tail import Position, Tail
from egressguard.audit.wanted import as_timestamp, host_forms, searched_text, spellings, who

MAX_SEARCHED_BYTES = 16 * 1024 * 1024
MAX_PARSED_RECORDS = 5000
MAX_REQUESTS_OF_AN_APPROVAL = 20
_SKIPPING_IS_CHEAPER = 16  # times, for what is newer than a range
_SPELLED_THE_SAME_IN_JSON = re.compile(r"[a-z0-9._-]+")
_IMPLIED_PORT = re.compile(r":[0-9]+$")
_ESCAPES = [b"%", b"\\u"]  # either can hide any text
_TIMES = re.compile(rb'"ts": ?"([^"]*)"')


@dataclass(frozen=True)
class Filter:
    fields: dict[str, list[str]] = field(default_factory=dict)  # each field must have one of its values
    text: str = ""
    since: str | None = None  # in the records' own form, which sorts as text
    until: str | None = None
    events: tuple[str, ...] = ("decision",)

    def matches(self, record: Record) -> bool:
        moment = str(record.get("ts"))
        return (
            record.get("event") in self.events
            and (self.since or moment) <= moment <= (self.until or moment)
            and all(any(form in values for form in _forms(record, name)) for name, values in self.fields.items())
            and (not self.text or any(map(searched_text(record).__contains__, self._spellings)))
        )

    def may_be_in(self, data: bytes) -> bool:
        """Much cheaper than parsing."""
        lowered = data.lower()
        return all(any(clue in lowered for clue in options) for options in self._clues)

    def outside(self, data: bytes) -> tuple[bool, bool]:
        """Whether all of these lines are older than the range, and whether all are newer."""
        times = _TIMES.findall(data) if self.since or self.until else []
        return (
            bool(times and self.since and max(times) < self.since.encode()),
            bool(times and self.until and min(times) > self.until.encode()),
        )

    def select(self, lines: list[bytes]) -> Iterator[Record]:
        data = b"".join(lines)
        likely = filter(self.may_be_in, lines) if self.may_be_in(data) and not any(self.outside(data)) else ()
        return filter(self.matches, map(parse_record, likely))

    @cached_property
    def _spellings(self) -> list[str]:
        return spellings(self.text)

    @cached_property
    def _clues(self) -> list[list[bytes]]:
        """A matching line, in lower case, holds one of each list."""
        clues = [list(map(_clue, values)) for values in self.fields.values()]
        clues += [[*dict.fromkeys(map(_clue, self._spellings)), *_ESCAPES]] if self.text else []
        return [*clues, [f'"{event}"'.encode() for event in self.events]]


def _forms(record: Record, name: str) -> list[Any]:
    return host_forms(record) if name == "host" else [who(record) if name == "session" else record.get(name)]


def _clue(value: str) -> bytes:
    plain = _IMPLIED_PORT.sub("", value).encode("ascii", "replace").decode().lower()
    runs: list[str] = _SPELLED_THE_SAME_IN_JSON.findall(plain)
    return max(runs, key=len, default="").encode()


@dataclass(slots=True)
class Page:
    newest: Position | None
    decisions: list[Record] = field(default_factory=list)
    older: Position | None = None  # where to go on; None once nothing is left
    reached: str | None = None  # the time of the oldest record looked at


def search(
    tail: Tail, wanted: Filter, limit: int, before: Position | None = None, after: Position | None = None
) -> Page:
    """The newest matches between two places. A page can be short, or empty, and still have an `older`."""
    page = Page(before or tail.end())
    if page.newest is None:
        return page
    searched = parsed = 0
    for block in tail.blocks_backwards(page.newest, after):
        is_too_old, is_too_new = wanted.outside(block.data)
        if is_too_old:
            break
        for position, line in block.lines_backwards() if not is_too_new and wanted.may_be_in(block.data) else ():
            if not wanted.may_be_in(line):
                continue
            record = parse_record(line)
            parsed += 1
            if wanted.matches(record):
                page.decisions.append({**record, "cursor": str(position)})
            if len(page.decisions) >= limit or parsed >= MAX_PARSED_RECORDS:
                page.older, page.reached = position, record.get("ts")
                return page
        searched += len(block.data) // (_SKIPPING_IS_CHEAPER if is_too_new else 1)
        if searched >= MAX_SEARCHED_BYTES:
            page.older, page.reached = block.start, parse_record(block.data.partition(b"\n")[0]).get("ts")
            return page
    return page


def search_all(tail: Tail, wanted: Filter, limit: int) -> list[Record]:
    """The newest matches, however far back they lie."""
    page = search(tail, wanted, limit)
    found = page.decisions
    while page.older and len(found) < limit:
        page = search(tail, wanted, limit - len(found), page.older)
        found += page.decisions
    return found


def decision_at(tail: Tail, position: Position) -> Record | None:
    block = next(tail.blocks_forwards(position), None)
    record = parse_record(block.data.partition(b"\n")[0]) if block else {}
    return {**record, "cursor": str(position)} if record.get("event") == "decision" else None


def decision_named(tail: Tail, id: str) -> Record | None:
    """An agent chooses the id of what it reports, so that must not hide the proxy's own decision."""
    wanted = Filter({"id": [id]})
    found = search_all(tail, wanted, 1)
    if found and found[0].get("reported"):
        found = search_all(tail, Filter({"id": [id], "source": ["proxy", "model", "mcp"]}), 1) or found
    return found[0] if found else None


def requests_under(tail: Tail, approvals: list[str], created: float) -> list[Record]:
    """The latest decisions that waited for these approvals or passed under them, with how each request ended."""
    since = as_timestamp(datetime.fromtimestamp(created - 60, UTC))  # another proxy's clock may be ahead
    found = search_all(tail, Filter({"approval": approvals}, since=since), MAX_REQUESTS_OF_AN_APPROVAL)
    Completions(tail).attach(found)
    return found
