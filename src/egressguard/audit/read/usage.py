"""Who used what: logs added up in one pass, by user, session, agent, model or host."""

import json
import sqlite3
import weakref
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from egressguard.audit.prices import priced, tokens_in, tokens_out
from egressguard.audit.read.records import Parser, Record
from egressguard.core.decision import RESULT

GROUPS = ("user", "session", "agent", "model", "host")
COUNTS = ("requests", "refused", "tool_calls", "input_tokens", "output_tokens", "cost")

_MAX_OPEN = 20_000  # in memory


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


@dataclass
class _Open:
    """A forwarded request. Its model is known only once it ends."""

    key: str | None  # of its row
    host: str
    requests: int
    refused: int = 0
    tool_calls: int = 0


class _OpenRequests:
    """Some never end, as after a crash. So when there are many, they move to a temporary file."""

    def __init__(self) -> None:
        self._recent: dict[str, _Open] = {}
        self._older: sqlite3.Connection | None = None

    def add(self, id: str, request: _Open) -> None:
        if len(self._recent) >= _MAX_OPEN:
            self._move_out()
        self._recent[id] = request

    def take(self, id: str) -> _Open | None:
        request = self._recent.pop(id, None)
        if request is None and self._older:
            for (fields,) in self._older.execute("SELECT fields FROM open WHERE id = ?", [ascii(id)]).fetchall():
                self._older.execute("DELETE FROM open WHERE id = ?", [ascii(id)])
                request = _Open(*json.loads(fields))
        return request

    def _move_out(self) -> None:
        if self._older is None:
            self._older = sqlite3.connect("", check_same_thread=False)
            self._older.execute("CREATE TABLE open (id PRIMARY KEY, fields) WITHOUT ROWID")
            weakref.finalize(self, self._older.close)
        rows = ((ascii(id), json.dumps(list(vars(request).values()))) for id, request in self._recent.items())
        self._older.executemany("REPLACE INTO open VALUES (?, ?)", rows)
        self._recent = {}


class Tally:
    """Memory grows with the number of rows alone. What has no user, or no model, is in the row None."""

    def __init__(self, by: str, since: str | None = None) -> None:
        self._by, self._since = by, since or ""
        self._rows: defaultdict[str | None, Row] = defaultdict(Row)
        self._open = _OpenRequests()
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
            request = self._open.take(record["id"])
            if request and "input_tokens" in record:
                self._add_turn(priced(record, request.host), request)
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
        return self._rows[self._key_of(record)]

    def _key_of(self, record: Record) -> str | None:
        key = record.get(self._by)
        if not key and self._by == "session":
            key = record.get("client")
        return key or None

    def _add_decision(self, record: Record) -> None:
        get, key = record.get, self._key_of(record)
        row = self._rows[key]
        is_refused = get("action") in ("block", "review")
        row.refused += is_refused
        if self._by == "session":
            _note_seen(row, record)
        if get("source") != "proxy":
            is_call = get("resource") != RESULT
            row.tool_calls += is_call
            if self._by == "model" and (turn := self._open.take(get("part_of", ""))):
                turn.tool_calls += is_call
                turn.refused += is_refused
                self._open.add(record["part_of"], turn)
            return
        is_request = not get("part_of")
        row.requests += is_request
        if not is_refused:
            self._open.add(record["id"], _Open(key, get("host") or "", is_request))

    def _add_turn(self, turn: Record, request: _Open) -> None:
        if turn.get("cost_estimated"):
            self.unpriced.add(str(turn.get("model")))
        row = first = self._rows[request.key]
        if self._by == "model":
            row = self._rows[turn.get("model")]
            for name in ("requests", "refused", "tool_calls"):
                setattr(first, name, getattr(first, name) - getattr(request, name))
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
