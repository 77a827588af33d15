"""The routes: the page, the JSON API, the probes and the metrics."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from egressguard.analysis.suggest import suggest
from egressguard.audit.search import Filter, Page, decision_at, search
from egressguard.audit.tail import Position
from egressguard.audit.writer import AuditError
from egressguard.console.access import problem
from egressguard.console.delivery import Courier
from egressguard.console.metrics import Metrics
from egressguard.console.sources import Sources
from egressguard.console.summary import MAX_WINDOW_SECONDS, Summary
from egressguard.core.decision import Action
from egressguard.core.errors import UsageError
from egressguard.destinations import BadDestination, normalize_host
from egressguard.state.store import StoreError

MAX_PAGE = 500
MAX_BODY_BYTES = 4096
MAX_GRANT_SECONDS = 7 * 24 * 3600
_STATIC = Path(__file__).with_name("static")
_EXACT_FILTERS = ("id", "session", "host", "rule", "tool_call")
_REFUSALS = ("review", "block")


class _Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return json.dumps(content, separators=(",", ":")).encode()  # escaped, since a lone surrogate has no UTF-8


class _Answer(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    approve: bool
    scope: Literal["once", "session"] | Annotated[int, Field(ge=1, le=MAX_GRANT_SECONDS)] = "once"


class _Api:
    """Starlette runs the plain methods in threads, so a slow disk or store holds up no other caller."""

    def __init__(self, sources: Sources, courier: Courier | None) -> None:
        self._sources = sources
        self._metrics = Metrics(sources, courier)
        self._summary = Summary(sources.tail)

    async def page(self, _request: Request) -> Response:
        return FileResponse(_STATIC / "index.html")

    async def healthz(self, _request: Request) -> Response:
        return _Json({"alive": True})

    def readyz(self, _request: Request) -> Response:
        checks = self._sources.readiness()
        return _Json({"ready": all(checks.values()), "checks": checks}, 200 if all(checks.values()) else 503)

    def metrics(self, _request: Request) -> Response:
        return Response(generate_latest(self._metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def status(self, _request: Request) -> Response:
        checks = self._sources.readiness()
        pending = self._sources.pending() if checks["store"] else None
        policy = self._policy()
        return _Json(
            {
                "now": time.time(),
                "checks": checks,
                "has_log": self._sources.tail is not None,
                "pending_approvals": None if pending is None else len(pending),
                "policy": {name: policy[name] for name in ("hash", "error", "agreed")},
            }
        )

    def policy(self, _request: Request) -> Response:
        return _Json(self._policy())

    def summary(self, request: Request) -> Response:
        _refuse_unknown(request, "window")
        return _Json(self._summary.report(_number(request, "window", 3600, MAX_WINDOW_SECONDS), time.time()))

    def decisions(self, request: Request) -> Response:
        _refuse_unknown(request, *_EXACT_FILTERS, "action", "q", "before", "after", "limit")
        query = request.query_params
        before, after = (Position.parse(query[name]) if query.get(name) else None for name in ("before", "after"))
        wanted, limit = _filter(request), _number(request, "limit", 100, MAX_PAGE)
        page = search(self._sources.tail, wanted, limit, before, after) if self._sources.tail else Page(None)
        return _Json(
            {
                "decisions": page.decisions,
                "newest": page.newest and str(page.newest),
                "older": page.older and str(page.older),
                "reached": page.reached,
            }
        )

    def decision(self, request: Request) -> Response:
        position = Position.parse(request.path_params["cursor"])
        record = decision_at(self._sources.tail, position) if self._sources.tail else None
        if record is None:
            return problem(404, "the log holds no decision at that cursor")
        record["suggestion"] = None
        if record.get("action") in _REFUSALS or record.get("would_be") in _REFUSALS:
            suggestion = suggest(record)
            record["suggestion"] = {"explanation": suggestion.explanation, "lines": suggestion.lines}
        return _Json(record)

    def approvals(self, _request: Request) -> Response:
        pending = self._sources.pending()
        if pending is None:
            return problem(503, "the store can't be reached")
        return _Json({"approvals": [approval.to_dict() for approval in pending]})

    async def answer(self, request: Request) -> Response:
        body = b""
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                return problem(413, f"the body is over {MAX_BODY_BYTES} bytes")
        try:
            answer = _Answer.model_validate_json(body)
        except ValidationError:
            scopes = f'"once", "session" or 1 to {MAX_GRANT_SECONDS} seconds'
            return problem(400, f"expected a JSON object with approve (true or false) and optionally scope ({scopes})")
        by = f"console:{request.client.host}" if request.client else "console"
        return await run_in_threadpool(self._answer, request.path_params["id"], answer, by)

    def _answer(self, id: str, answer: _Answer, by: str) -> Response:
        try:
            return _Json(self._sources.approvals.answer(id, answer.approve, answer.scope, by).to_dict())
        except (StoreError, AuditError):
            raise
        except UsageError as error:
            return problem(409, str(error))

    def _policy(self) -> dict[str, Any]:
        notes = self._sources.board.policies()
        shown = notes[0] if notes else dict.fromkeys(("source", "truncated", "hash", "loaded"))
        error = next((note["error"] for note in notes if note["error"]), None)
        return {**shown, "error": error, "agreed": len({note["hash"] for note in notes}) == 1}


def _refuse_unknown(request: Request, *known: str) -> None:
    """A misspelt filter would otherwise look like one that matches everything."""
    if any(name not in known for name in request.query_params):
        raise UsageError(f"unknown parameter; the known ones are {', '.join(known)}")


def _number(request: Request, name: str, default: int, highest: int) -> int:
    text = request.query_params.get(name) or str(default)
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= highest):
        raise UsageError(f"{name} must be a whole number from 1 to {highest}")
    return int(text)


def _filter(request: Request) -> Filter:
    query = request.query_params
    fields = {name: [query[name]] for name in _EXACT_FILTERS if query.get(name)}
    if "host" in fields:
        with suppress(BadDestination):  # the log can also hold a host that was refused for being malformed
            fields["host"].append(normalize_host(query["host"]))
    if query.get("action"):
        try:
            fields["action"] = list({Action(name).value for name in query["action"].split(",")})
        except ValueError:
            raise UsageError(f"action must be one or more of {', '.join(Action)}, joined by commas") from None
    return Filter(fields, query.get("q", ""))


def _handler(status: int, describe: Callable[[Any], str]) -> Callable[[Request, Exception], Response]:
    return lambda _request, error: problem(getattr(error, "status_code", status), describe(error))


def application(sources: Sources, courier: Courier | None) -> Starlette:
    api = _Api(sources, courier)
    routes = [
        Route("/", api.page),
        Mount("/static", StaticFiles(directory=_STATIC)),
        Route("/healthz", api.healthz),
        Route("/readyz", api.readyz),
        Route("/metrics", api.metrics),
        Route("/api/v1/status", api.status),
        Route("/api/v1/policy", api.policy),
        Route("/api/v1/summary", api.summary),
        Route("/api/v1/decisions", api.decisions),
        Route("/api/v1/decisions/{cursor}", api.decision),
        Route("/api/v1/approvals", api.approvals),
        Route("/api/v1/approvals/{id}", api.answer, methods=["POST"]),
    ]
    handlers = {
        HTTPException: _handler(400, lambda error: error.detail),
        UsageError: _handler(400, str),
        StoreError: _handler(503, lambda _error: "the store can't be reached"),
        AuditError: _handler(503, lambda _error: "the audit log can't be written"),
        OSError: _handler(503, lambda error: f"the audit log can't be read: {error.strerror}"),
    }
    return Starlette(routes=routes, exception_handlers=handlers)
