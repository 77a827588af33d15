"""Finds decisions in the log, a bounded stretch at a time."""

import re
from dataclasses import dataclass, field

from egressguard.audit.reader import Record, parse_record
from egressguard.audit.tail import Position, Tail

MAX_SEARCHED_BYTES = 16 * 1024 * 1024
MAX_PARSED_RECORDS = 5000
_FOLLOWED_BYTES = 8 * 1024 * 1024
_SEARCHED_FIELDS = ("id", "session", "agent", "client", "tool", "resource", "host", "rule", "reason", "tool_call")
_SPELLED_THE_SAME_IN_JSON = re.compile(r"[a-z0-9._-]+")


@dataclass(frozen=True, slots=True)
class Filter:
    fields: dict[str, list[str]] = field(default_factory=dict)  # each field must have one of its values
    text: str = ""

    def matches(self, record: Record) -> bool:
        if record.get("event") != "decision":
            return False
        if any(record.get(name) not in values for name, values in self.fields.items()):
            return False
        return not self.text or self.text.lower() in _searched_text(record).lower()

    def clues(self) -> list[list[bytes]]:
        """A matching line, in lower case, holds one of each list. Looking for them is much cheaper than parsing."""
        wanted = [*self.fields.values(), *([[self.text]] if self.text else [])]
        return [[_clue(value) for value in values] for values in wanted]


def _searched_text(record: Record) -> str:
    findings = record.get("findings") or ()
    values = [*map(record.get, _SEARCHED_FIELDS), record.get("approval")]
    values += [item.get(name) for item in findings for name in ("rule", "kind", "fingerprint")]
    return "\n".join(str(value) for value in values if value)


def _clue(value: str) -> bytes:
    runs: list[str] = _SPELLED_THE_SAME_IN_JSON.findall(value.encode("ascii", "replace").decode().lower())
    return max(runs, key=len, default="").encode()


def _holds(data: bytes, clues: list[list[bytes]]) -> bool:
    lowered = data.lower() if clues else data
    return all(any(clue in lowered for clue in options) for options in clues)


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
    clues = wanted.clues()
    searched = parsed = 0
    later = b""
    for block in tail.blocks_backwards(page.newest, after):
        for position, line in block.lines_backwards() if _holds(block.data, clues) else ():
            if b'"decision"' not in line or not _holds(line, clues):
                continue
            record = parse_record(line)
            parsed += 1
            if wanted.matches(record):
                following = (block.data[position.offset - block.start.offset + len(line) :], later)
                completed = next(filter(None, (_completion(record, data) for data in following)), None)
                page.decisions.append({**record, "cursor": str(position), "completed": completed})
            if len(page.decisions) >= limit or parsed >= MAX_PARSED_RECORDS:
                page.older, page.reached = position, record.get("ts")
                return page
        later = block.data
        searched += len(block.data)
        if searched >= MAX_SEARCHED_BYTES:
            page.older, page.reached = block.start, parse_record(block.data.partition(b"\n")[0]).get("ts")
            return page
    return page


def decision_at(tail: Tail, position: Position) -> Record | None:
    """The decision that starts there, with its completion even if much was logged in between."""
    line, _, following = tail.read_from(position, _FOLLOWED_BYTES).partition(b"\n")
    record = parse_record(line)
    if record.get("event") != "decision":
        return None
    return {**record, "cursor": str(position), "completed": _completion(record, following)}


def _completion(decision: Record, data: bytes) -> Record | None:
    if decision.get("source") != "proxy" or decision.get("action") in ("block", "review"):
        return None
    quoted = f'"{decision.get("id")}"'.encode(errors="replace")
    end = 0
    for _ in range(8):  # an agent can repeat the id in its labels
        found = data.find(quoted, end)
        end = data.find(b"\n", found)
        if found < 0 or end < 0:
            break
        record = parse_record(data[data.rfind(b"\n", 0, found) + 1 : end])
        if record.get("event") == "completed" and record.get("id") == decision.get("id"):
            return record
    return None
