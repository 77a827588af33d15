"""Records as lines: for a terminal, and as CSV or JSON to hand on."""

import csv
import io
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from egressguard.core.decision import RESULT
from egressguard.core.log import printable

TIMELINE_WINDOW = 10_000  # records held back so that a request can join its tool call

_MAX_DEPTH = 6  # an agent's labels could chain requests without end
_TOKENS = {"input_tokens": "tokens in", "cache_tokens": "cached", "output_tokens": "out", "thinking_tokens": "thinking"}
_NOT_DETAILS = frozenset({"v", "ts", "event", "node", "chain", "seq", "prev", "keyed", "mac"})
COLUMNS = (
    *("ts", "event", "id", "source", "session", "agent", "client", "identity", "tool", "resource", "host"),
    *("action", "would_be", "rule", "reason", "approval", "answer", "by", "tool_call", "part_of", "inferred"),
    *("status", "error", "bytes_sent", "bytes_received", "duration_ms", "model", "input_tokens", "output_tokens"),
    *("cache_tokens", "thinking_tokens", "count", "user", "cost"),
)
CSV_HEADER = ",".join(COLUMNS)

_FORMULA = re.compile(r"""(?:^|(?<=;))(?=[ "]*[-=+@\uff0b\uff0d\uff1d\uff20])""")


def format_decision(record: Mapping[str, Any], indent: str = "") -> str:
    get = record.get
    action, would_be = get("action"), get("would_be")
    line = (
        f"{get('ts')} {action!s:6} {get('session') or get('client') or '-'}  "
        f"{indent}{get('tool')} {get('resource')}  [{get('id')}]"
    )
    if isinstance(completed := get("completed"), dict):
        line += f" {_outcome(completed)}"
    if get("inferred"):
        line += " (inferred)"
    if would_be or action != "allow" or get("approval"):
        line += f"  {f'would {would_be}, ' if would_be else ''}{get('rule')}: {get('reason')}"
    if get("approval"):
        line += f" ({'' if action in ('block', 'review') else 'passed under '}approval {get('approval')})"
    return printable(line)


def _outcome(completed: Mapping[str, Any]) -> str:
    get = completed.get
    parts = [get("status"), get("error"), f"{get('bytes_sent') or 0} B sent, {get('bytes_received') or 0} B received"]
    if is_turn(completed):
        parts += [get("model"), *(f"{get(name)} {word}" for name, word in _TOKENS.items() if get(name) is not None)]
    return ", ".join(str(part) for part in parts if part)


def is_turn(completed: Mapping[str, Any]) -> bool:
    return any(completed.get(name) is not None for name in ("model", "input_tokens", "output_tokens"))


def format_record(record: Mapping[str, Any]) -> str:
    if record.get("event") == "decision":
        return format_decision(record)
    details = (f"{name}={value}" for name, value in record.items() if name not in _NOT_DETAILS and value is not None)
    return printable(f"{record.get('ts')} {record.get('event')} {' '.join(details)}")


@dataclass(slots=True)
class _Step:
    line: str
    depth: int = 0
    caused: list["_Step"] = field(default_factory=list)

    def steps(self) -> Iterator["_Step"]:
        yield self
        for step in self.caused:
            yield from step.steps()

    def lines(self) -> Iterator[str]:
        return (step.line for step in self.steps())


def timeline(records: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """Lines in order of time, except that a tool call stands under its model's turn, and a request under its call."""
    roots: deque[_Step] = deque()
    by_id: dict[str, _Step] = {}
    held = 0
    for record in records:
        cause = _cause(record)
        if cause and cause not in by_id and cause == record.get("tool_call"):
            by_id[cause] = _Step(printable(f"{record.get('ts')} tool call {cause}"))
            roots.append(by_id[cause])
        parent = by_id.get(cause or "")
        if parent and parent.depth < _MAX_DEPTH:
            step = _Step(format_decision(record, "  " * (parent.depth + 1) + "└ "), parent.depth + 1)
            parent.caused.append(step)
        else:
            step = _Step(format_record(record))
            roots.append(step)
        if record.get("event") == "decision":
            by_id.setdefault(str(record.get("id")), step)
        held += 1
        if held > TIMELINE_WINDOW:
            for _ in range(len(roots) // 2 + 1):
                yield from roots.popleft().lines()
            kept = {id(step) for root in roots for step in root.steps()}
            by_id, held = {key: step for key, step in by_id.items() if id(step) in kept}, len(kept)
    for root in roots:
        yield from root.lines()


def _cause(record: Mapping[str, Any]) -> str | None:
    """The id of the decision that this one belongs to."""
    causes = [record.get("part_of"), record.get("tool_call")] if record.get("event") == "decision" else []
    if record.get("resource") == RESULT:  # it is part of the next turn's request, and is about its call
        causes.reverse()
    return next((str(cause) for cause in causes if cause and cause != record.get("id")), None)


def json_lines(records: Iterable[dict[str, Any]]) -> Iterator[str]:
    return (json.dumps(record, separators=(",", ":")) for record in records)


def csv_lines(records: Iterable[dict[str, Any]], columns: Iterable[str] = COLUMNS) -> Iterator[str]:
    """One line a record. Every cell is quoted, since a spreadsheet may take another character to part cells."""
    merged = (done | record if isinstance(done := record.get("completed"), dict) else record for record in records)
    for fields in merged:
        line = io.StringIO()
        csv.writer(line, quoting=csv.QUOTE_ALL, lineterminator="").writerow(_cell(fields.get(name)) for name in columns)
        yield line.getvalue()


def _cell(value: object) -> str:
    """A spreadsheet runs a cell that starts as a formula does, and where ; parts cells, one starts after each."""
    text = printable("" if value is None else str(value))
    return _FORMULA.sub("'", text)
