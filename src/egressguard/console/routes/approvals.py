"""Listing, answering and withdrawing approvals."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from egressguard.audit.read.search import requests_under
from egressguard.audit.writer import AuditError
from egressguard.console.routes.web import Json, Posted, actor, flag, number, post_route, refuse_unknown, time_range
from egressguard.console.sources import Sources
from egressguard.core.errors import UsageError
from egressguard.sessions.approvals import Approvals
from egressguard.sessions.history import AnswerSearch
from egressguard.state.store import StoreError

MAX_GRANT_SECONDS = 7 * 24 * 3600
MAX_DENIED_AT_ONCE = 100
_AN_ANSWER = f'approve (true or false) and optionally scope ("once", "session" or 1 to {MAX_GRANT_SECONDS} seconds)'


class _Answer(Posted):
    approve: bool
    scope: Literal["once", "session"] | Annotated[int, Field(ge=1, le=MAX_GRANT_SECONDS)] = "once"


class _Selection(Posted):
    ids: Annotated[list[str], Field(min_length=1, max_length=MAX_DENIED_AT_ONCE)]


class ApprovalRoutes:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self.routes = [
            Route("/approvals", self.list_all),
            post_route("/approvals/deny", self.deny, _Selection, f"ids, a list of 1 to {MAX_DENIED_AT_ONCE} approvals"),
            Route("/approvals/{id}", self.show),
            post_route("/approvals/{id}", self.answer, _Answer, _AN_ANSWER),
            Route("/approvals/{id}/withdraw", self.withdraw, methods=["POST"]),
        ]

    def list_all(self, request: Request) -> Response:
        refuse_unknown(request, "answered", "session", "by", "since", "until", "before")
        queue, session = Approvals(self._sources.store, None), request.query_params.get("session") or None
        if not flag(request, "answered"):
            found = queue.described([item for item in queue.pending() if request.user.may_see(vars(item))])
            return Json({"approvals": [item for item in found if session in (None, item["session"] or item["client"])]})
        since, until = (datetime.fromisoformat(text).timestamp() if text else None for text in time_range(request))
        before = number(request, "before", 1, 10**9 - 1) if request.query_params.get("before") else None
        answers, older = queue.answered(AnswerSearch(session, request.query_params.get("by"), since, until), before)
        answers = [item for item in answers if request.user.may_see(vars(item))]
        return Json({"approvals": queue.described(answers), "older": older})

    def show(self, request: Request) -> Response:
        queue, trail = Approvals(self._sources.store, None), self._sources.trail
        with _failing_as(404):
            self._check_access(request, request.path_params["id"])
            approval = queue.find(request.path_params["id"])
        requests = requests_under(trail, [approval.id, *approval.covered], approval.created) if trail else []
        requests = list(filter(request.user.may_see, requests))
        return Json({**queue.described([approval])[0], "is_cut": False, "requests": requests})

    def answer(self, request: Request, answer: _Answer) -> dict[str, Any]:
        id = request.path_params["id"]
        with _failing_as(409):
            return self._queue_for(request, id).answer(id, answer.approve, answer.scope, actor(request)).to_dict()

    def deny(self, request: Request, selection: _Selection) -> dict[str, Any]:
        denied, missed = [], {}
        for id in dict.fromkeys(selection.ids):
            try:
                with _failing_as(409):
                    denied.append(self._queue_for(request, id).answer(id, False, by=actor(request)).to_dict())
            except HTTPException as error:
                missed[id] = error.detail
        return {"denied": denied, "missed": missed}

    def withdraw(self, request: Request) -> Response:
        with _failing_as(409):
            id = request.path_params["id"]
            return Json(self._queue_for(request, id).withdraw(id, actor(request)).to_dict())

    def _queue_for(self, request: Request, id: str) -> Approvals:
        self._check_access(request, id)
        return Approvals(self._sources.store, self._sources.audit)

    def _check_access(self, request: Request, id: str) -> None:
        if request.user.is_confined and not request.user.may_see(vars(Approvals(self._sources.store, None).find(id))):
            raise HTTPException(403, "this link is confined to other users or roles")


@contextmanager
def _failing_as(status: int) -> Iterator[None]:
    try:
        yield
    except (StoreError, AuditError):
        raise
    except UsageError as error:
        raise HTTPException(status, str(error)) from None
