"""Finds decisions in the log, a bounded stretch at a time."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from math import inf

from egressguard.audit.read.cursor import Log, Position
from egressguard.audit.read.join import Completions
from egressguard.audit.read.query import Query
from egressguard.audit.read.records import Record, parse_record
from egressguard.audit.read.search_terms import as_timestamp

MAX_SEARCHED_BYTES = 16 * 1024 * 1024
MAX_PARSED_RECORDS = 5000
MAX_REQUESTS_OF_AN_APPROVAL = 20
_SKIPPING_IS_CHEAPER = 16  # times, for what is newer than a range


@dataclass(slots=True)
class Page:
    newest: Position | None
    decisions: list[Record] = field(default_factory=list)
    older: Position | None = None  # where to go on; None once nothing is left
    reached: str | None = None  # the time of the oldest record looked at


def search(
    trail: Log,
    wanted: Query,
    limit: int,
    before: Position | None = None,
    after: Position | None = None,
    effort: float = 1,
) -> Page:
    """The newest matches between two places. A page can be short, or empty, and still have an `older`.

    `effort` multiplies how much one call may read.
    """
    page = Page(before or trail.end())
    if page.newest is None:
        return page
    searched = parsed = 0
    for block in trail.backwards(page.newest, after):
        is_too_old, is_too_new = wanted.outside(block.data)
        if is_too_old:
            break
        lines: Iterable[tuple[Position, bytes]] = ()
        if not is_too_new and wanted.may_be_in(block.data):
            lines = block.lines_backwards()
        for position, line in lines:
            if not wanted.may_be_in(line):
                continue
            record = parse_record(line)
            parsed += 1
            if wanted.matches(record):
                page.decisions.append({**record, "cursor": str(position)})
            if len(page.decisions) >= limit or parsed >= effort * MAX_PARSED_RECORDS:
                page.older, page.reached = position, record.get("ts")
                return page
        searched += len(block.data) // (_SKIPPING_IS_CHEAPER if is_too_new else 1)
        if searched >= effort * MAX_SEARCHED_BYTES:
            page.older, page.reached = block.start, parse_record(block.data.partition(b"\n")[0]).get("ts")
            return page
    return page


def search_all(
    trail: Log, wanted: Query, limit: int, before: Position | None = None, after: Position | None = None
) -> list[Record]:
    """The newest matches, however far back they lie."""
    return search(trail, wanted, limit, before, after, inf).decisions


def decision_at(trail: Log, position: Position) -> Record | None:
    block = next(trail.forwards(position), None)
    record = parse_record(block.data.partition(b"\n")[0]) if block else {}
    return {**record, "cursor": str(position)} if record.get("event") == "decision" else None


def decision_named(trail: Log, id: str) -> Record | None:
    """An agent chooses the id of what it reports, so that must not hide the proxy's own decision."""
    wanted = Query({"id": [id]})
    found = search_all(trail, wanted, 1)
    if found and found[0].get("reported"):
        found = search_all(trail, Query({"id": [id], "source": ["proxy", "model", "mcp"]}), 1) or found
    return found[0] if found else None


def requests_under(trail: Log, approvals: list[str], created: float) -> list[Record]:
    """The latest decisions that waited for these approvals or passed under them, with how each request ended."""
    since = as_timestamp(datetime.fromtimestamp(created - 60, UTC))  # another proxy's clock may be ahead
    found = search_all(trail, Query({"approval": approvals}, since=since), MAX_REQUESTS_OF_AN_APPROVAL)
    Completions(trail).attach(found)
    return found


def last_of_session(trail: Log | None, session: str) -> Record:
    """Its newest decision or start, which says whose it is. Empty if there is none."""
    wanted = Query({"session": [session]}, events=("decision", "run_started"))
    found = search_all(trail, wanted, 1) if trail else []
    return found[0] if found else {}
