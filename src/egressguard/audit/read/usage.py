"""Who used what: logs added up in one pass, by user, session, agent, model or host."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from egressguard.audit.prices import cost_of, tokens_in, tokens_out
from egressguard.audit.read.records import Parser, Record
from egressguard.core.decision import RESULT

GROUPS = ("user", "session", "agent", "model", "host")
COUNTS = ("requests", "refused", "tool_calls", "input_tokens", "output_tokens", "cost")

_MAX_OPEN = 20_000  # requests that await their `completed` record, and as many older ones


@dataclass(slots=True)
class Row:
    requests: int = 0
    refused: int = 0
    tool_calls: int = 0
    input_tokens: int = 0  # with the cached ones
    output_tokens: int = 0  # with those of thinking
    cost: float = 0
    # The rest is kept only for sessions.
    first_seen: str = ""
    last_seen: str = ""
    user: str | None = None
    agent: str | None = None
    # And these only for a run.
    folder: str | None = None
    command: str | None = None
    node: str | None = None
    pid: int | None = None
    has_ended: bool | None = None


@dataclass(slots=True)
class _Open:
    """A forwarded request. Its model is known only once it ends."""

    row: Row
    host: str
    requests: int
    refused: int = 0
    tool_calls: int = 0


class Tally:
    """Memory grows with the number of rows alone. What has no user, or no model, is in the row None."""

    def __init__(self, by: str, since: str | None = None) -> None:
        self._by, self._since = by, since or ""
        self._rows: defaultdict[str | None, Row] = defaultdict(Row)
        self._open: dict[str, _Open] = {}
        self._older: dict[str, _Open] = {}
        self.parse = Parser()
        self.unpriced: set[str] = set()  # models whose cost is an estimate

    def read(self, batches: Iterable[list[bytes]]) -> "Tally":
        """A later call takes the lines that follow."""
        for lines in batches:
            for record in filter(None, map(self.parse, lines)):
                try:
                    self.add(record)
                except (TypeError, ValueError, KeyError, AttributeError):  # a field lacks its type
                    self.parse.damaged += 1
        return self

    def add(self, record: Record) -> None:
        event = record.get("event")
        if event == "completed":
            request = self._open.pop(record["id"], None) or self._older.pop(record["id"], None)
            if request and "input_tokens" in record:
                self._add_turn(record, request)
        elif event == "decision" and record["ts"] >= self._since:
            self._add_decision(record)
        elif event == "refusals_repeated" and record["ts"] >= self._since:
            row = self._row_of(record)
            row.refused += record["count"]
            if record.get("source", "proxy") == "proxy":
                row.requests += record["count"]
            else:
                row.tool_calls += record["count"]
        elif event in ("run_started", "run_ended") and self._by == "session" and record["ts"] >= self._since:
            row = self._row_of(record)
            _note_seen(row, record)
            row.folder, row.command, row.node, row.pid = map(record.get, ("folder", "command", "node", "pid"))
            row.has_ended = event == "run_ended"

    def rows(self) -> list[dict[str, Any]]:
        """The dearest first. Each has its key under the name of what it is grouped by."""
        ordered = sorted(self._rows.items(), key=lambda item: (-item[1].cost, -item[1].requests, str(item[0])))
        return [
            {**asdict(row), self._by: key, "cost": round(row.cost, 6)}
            for key, row in ordered
            if row.last_seen or any(getattr(row, name) for name in COUNTS)
        ]

    def _row_of(self, record: Record) -> Row:
        key = record.get(self._by)
        if not key and self._by == "session":
            key = record.get("client")
        return self._rows[key or None]

    def _add_decision(self, record: Record) -> None:
        get, row = record.get, self._row_of(record)
        is_refused = get("action") in ("block", "review")
        row.refused += is_refused
        if self._by == "session":
            _note_seen(row, record)
        if get("source") != "proxy":
            is_call = get("resource") != RESULT
            row.tool_calls += is_call
            if turn := self._open.get(get("part_of", "")):
                turn.tool_calls += is_call
                turn.refused += is_refused
            return
        is_request = not get("part_of")
        row.requests += is_request
        if not is_refused:
            if len(self._open) >= _MAX_OPEN:  # some never end, as after a crash
                self._older, self._open = self._open, {}
            self._open[record["id"]] = _Open(row, get("host") or "", is_request)

    def _add_turn(self, turn: Record, request: _Open) -> None:
        if "cost" not in turn:  # a log from before costs were recorded
            cost = cost_of(turn, request.host, when=datetime.fromisoformat(turn["ts"]))
            turn = {**turn, "cost": cost.dollars, "cost_estimated": cost.is_estimate}
        if turn.get("cost_estimated"):
            self.unpriced.add(str(turn.get("model")))
        row = request.row
        if self._by == "model":
            row = self._rows[turn.get("model")]
            for name in ("requests", "refused", "tool_calls"):
                setattr(request.row, name, getattr(request.row, name) - getattr(request, name))
                setattr(row, name, getattr(row, name) + getattr(request, name))
            for other in turn.get("other_models", ()):
                _spend(row, other, -1)
                _spend(self._rows[other["model"]], other)
        _spend(row, turn)


def _note_seen(row: Row, record: Record) -> None:
    """Several machines' logs are read one after another, so the order says nothing."""
    row.first_seen = min(row.first_seen or record["ts"], record["ts"])
    if record["ts"] >= row.last_seen:
        row.last_seen = record["ts"]
        row.user, row.agent = record.get("user") or row.user, record.get("agent") or row.agent


def _spend(row: Row, counts: Record, sign: int = 1) -> None:
    row.input_tokens += sign * tokens_in(counts)
    row.output_tokens += sign * tokens_out(counts)
    row.cost += sign * counts["cost"]
