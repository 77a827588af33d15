"""Searching, summing up, explaining and exporting the log's decisions."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache
from itertools import chain, islice

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from egressguard.analysis.suggest import RECENT_DECISIONS, Suggestion, explanation, is_refusal, suggest
from egressguard.audit.display import CSV_HEADER, csv_lines, json_lines
from egressguard.audit.read.cursor import Log, Position
from egressguard.audit.read.join import Completions, Join
from egressguard.audit.read.query import Query
from egressguard.audit.read.records import Record
from egressguard.audit.read.search import Page, decision_at, decision_named, search, search_all
from egressguard.audit.read.search_terms import SOURCES, wanted_host
from egressguard.console.routes.web import Json, choice, flag, number, refuse_unknown, time_range
from egressguard.console.sources import Sources
from egressguard.console.summary import MAX_WINDOW_SECONDS, TrafficSummary
from egressguard.core.decision import Action
from egressguard.core.errors import UsageError
from egressguard.proxy.network import Resolver
from egressguard.sessions.history import History
from egressguard.sessions.standing import add_marks
from egressguard.sessions.tokens import Reviewer

MAX_PAGE = 500
MAX_CURSORS = 100

_EXACT_FILTERS = ("id", "session", "user", "rule", "tool_call", "part_of", "approval")
_FILTERS = (*_EXACT_FILTERS, "host", "action", "source", "q", "since", "until")
_MEDIA_TYPES = {"jsonl": "application/x-ndjson", "csv": "text/csv; charset=utf-8"}
_KEPT_SUMMARIES = 8  # one for each set of users and roles that links are confined to
_LINES_PER_WRITE = 1000


class TrafficRoutes:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._summary_for = lru_cache(_KEPT_SUMMARIES)(lambda reviewer: TrafficSummary(sources.trail, reviewer.may_see))
        self._completions = Completions(sources.trail) if sources.trail else None
        self.routes = [
            Route("/summary", self.summary),
            Route("/decisions", self.decisions),
            Route("/decisions/{name}", self.decision),
            Route("/completions", self.completions),
            Route("/export", self.export),
        ]

    def summary(self, request: Request) -> Response:
        refuse_unknown(request, "window")
        summary = self._summary_for(Reviewer(users=request.user.users, roles=request.user.roles))
        report = summary.report(number(request, "window", 3600, MAX_WINDOW_SECONDS), time.time())
        with suppress(UsageError):  # the log can be read without the store
            add_marks(report["sessions"], "name", self._sources.store)
        return Json(report)

    def decisions(self, request: Request) -> Response:
        refuse_unknown(request, *_FILTERS, "before", "after", "limit")
        query = request.query_params
        before, after = (Position.parse(query[name]) if query.get(name) else None for name in ("before", "after"))
        wanted, limit = self._filter(request), number(request, "limit", 100, MAX_PAGE)
        page = search(self._sources.trail, wanted, limit, before, after) if self._sources.trail else Page(None)
        return Json(
            {
                "decisions": self._with_outcomes(page.decisions),
                "newest": page.newest and str(page.newest),
                "older": page.older and str(page.older),
                "reached": page.reached,
            }
        )

    def decision(self, request: Request) -> Response:
        refuse_unknown(request, "private")
        name, trail, private = request.path_params["name"], self._trail(), flag(request, "private")
        is_id = re.fullmatch(r"[0-9a-f]{8,32}", name)
        record = decision_named(trail, name) if is_id else decision_at(trail, Position.parse(name))
        if record is None or not request.user.may_see(record):
            raise HTTPException(404, "the log holds no such decision")
        record["suggestion"] = asdict(self._suggestion(record, private, request.user)) if is_refusal(record) else None
        return Json(self._with_outcomes([record])[0])

    def completions(self, request: Request) -> Response:
        refuse_unknown(request, "cursors")
        cursors = request.query_params.get("cursors", "").split(",")
        if len(cursors) > MAX_CURSORS:
            raise UsageError(f"give at most {MAX_CURSORS} cursors")
        records = list(filter(None, (decision_at(self._trail(), Position.parse(cursor)) for cursor in cursors)))
        records = list(filter(request.user.may_see, records))
        return Json({"completions": {record["cursor"]: record["completed"] for record in self._with_outcomes(records)}})

    def export(self, request: Request) -> Response:
        refuse_unknown(request, *_FILTERS, "format")
        wanted, form, trail = self._filter(request), choice(request, "format", *_MEDIA_TYPES), self._trail()
        batches = (block.lines() for block in trail.since(None))
        records = Join().over(batches, wanted.scan)
        # Without the mark, Excel reads the file in a local code page.
        lines = chain([f"\ufeff{CSV_HEADER}"], csv_lines(records)) if form == "csv" else json_lines(records)
        headers = {"Content-Disposition": f'attachment; filename="decisions.{form}"'}
        return StreamingResponse(_chunks(lines), headers=headers, media_type=_MEDIA_TYPES[form])

    def _trail(self) -> Log:
        if self._sources.trail is None:
            raise HTTPException(404, "the audit log goes to standard output, so there is no file to read")
        return self._sources.trail

    def _with_outcomes(self, records: list[Record]) -> list[Record]:
        """Adds how each request ended, and the answer under which it passed or was denied."""
        if self._completions:
            self._completions.attach(records)
        if ids := {str(record["approval"]) for record in records if record.get("approval")}:
            with suppress(UsageError):
                answers = {item.id: item for item in History(self._sources.store).find(ids)}
                for record in records:
                    if answer := answers.get(str(record.get("approval"))):
                        record["answer"] = {"state": answer.state, "scope": answer.scope, "by": answer.by}
        return records

    def _suggestion(self, record: Record, private: bool, reviewer: Reviewer) -> Suggestion:
        policy, file = self._sources.policy(), self._sources.policy_file
        if policy is None:
            return Suggestion(explanation(record), "The console does not have the whole of the policy in force.")
        recent = search_all(self._trail(), Query(is_visible=reviewer.may_see), RECENT_DECISIONS)
        addresses = Resolver(self._sources.settings.resolve).known(record.get("host") or "") or ()
        name = file.name if file else "policy.yaml"
        return suggest(record, policy, recent, addresses=addresses, private=private, file=name)

    def _filter(self, request: Request) -> Query:
        query = request.query_params
        fields = {name: [query[name]] for name in _EXACT_FILTERS if query.get(name)}
        if query.get("host"):
            fields["host"] = [query["host"], wanted_host(query["host"])]
        if query.get("source"):
            fields["source"] = query["source"].split(",")
            if not set(fields["source"]) <= set(SOURCES):
                raise UsageError(f"source must be one or more of {', '.join(SOURCES)}, joined by commas")
        if query.get("action"):
            try:
                fields["action"] = list({Action(name).value for name in query["action"].split(",")})
            except ValueError:
                raise UsageError(f"action must be one or more of {', '.join(Action)}, joined by commas") from None
        if "approval" in fields:
            with suppress(UsageError):
                for answer in History(self._sources.store).find(fields["approval"]):
                    fields["approval"] += answer.covered
        since, until = time_range(request)
        events = ("decision",) if "id" in fields else ("decision", "refusals_repeated")
        return Query(fields, query.get("q", "").strip(), since, until, events, request.user.may_see)


def _chunks(lines: Iterator[str]) -> Iterator[bytes]:
    while some := list(islice(lines, _LINES_PER_WRITE)):
        yield "".join(f"{line}\n" for line in some).encode()
