"""The sessions, what they used and changed, and stopping one. A name may be `..`, so it is never part of a path."""

import shlex
import socket
import threading
import time
from contextlib import suppress
from functools import lru_cache, partial
from typing import Annotated, Any

from pydantic import Field
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from egressguard.audit.read.totals import Totals
from egressguard.audit.read.usage import COUNTS, GROUPS
from egressguard.checkpoints.compare import changes_by_tool_call
from egressguard.console.board import is_running
from egressguard.console.routes.web import Json, Posted, actor, body_of, choice, number, refuse_unknown, time_range
from egressguard.console.sources import Sources
from egressguard.console.usage import Usage
from egressguard.core.errors import UsageError
from egressguard.policy import Policy
from egressguard.sessions.identity import as_address
from egressguard.sessions.standing import standing
from egressguard.sessions.taints import Taints
from egressguard.sessions.tokens import MAX_LABEL_LENGTH
from egressguard.state.folder import default_state_dir
from egressguard.state.store import REVOCATION_CACHE_SECONDS
from egressguard.traffic.secrets import Secrets

_WATCHED_SESSIONS = 16
_KEPT_TABLES = 8
_ROWS, _MAX_ROWS = 100, 100_000
_SEARCHED = ("session", "user", "agent", "folder", "command")
_EXPECTED = f"session, a name of 1 to {MAX_LABEL_LENGTH} characters"


class _Named(Posted):
    session: Annotated[str, Field(min_length=1, max_length=MAX_LABEL_LENGTH)]


class SessionRoutes:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._totals = lru_cache(_WATCHED_SESSIONS)(partial(Totals, sources.trail)) if sources.trail else None
        self._usage = lru_cache(_KEPT_TABLES)(partial(Usage, sources.trail)) if sources.trail else None
        self._lock = threading.Lock()
        self.routes = [
            Route("/sessions", self.show),
            Route("/sessions/list", self.list_all),
            Route("/sessions/usage", self.usage),
            Route("/sessions/changes", self.changes),
            Route("/sessions/revoke", self.revoke, methods=["POST"]),
            Route("/sessions/clear-taint", self.clear_taint, methods=["POST"]),
        ]

    def show(self, request: Request) -> Response:
        refuse_unknown(request, "session")
        if not (name := request.query_params.get("session")):
            raise UsageError("give the parameter session; sessions/list has them all")
        with self._lock:
            totals = self._totals(name) if self._totals else None
            return Json(standing(name, self._sources.store, totals, self._sources.policy()))

    def list_all(self, request: Request) -> Response:
        refuse_unknown(request, "q", "limit")
        rows, is_whole = self._usage("session", None).rows() if self._usage else ([], True)
        text = request.query_params.get("q", "").strip().casefold()
        rows = [row for row in rows if row["session"] and _mentions(row, text)]
        rows.sort(key=lambda row: row["last_seen"], reverse=True)
        listed = rows[: number(request, "limit", _ROWS, _MAX_ROWS)]
        with suppress(UsageError):  # the log can be read without the store
            store, names = self._sources.store, [str(row["session"]) for row in listed]
            revoked, taints = store.revoked_among(names), Taints(store).causes(names)
            for name, row in zip(names, listed, strict=True):
                row |= {"revoked": name in revoked, "tainted_by": taints.get(name)}
        for row in listed:
            row["is_live"] = _is_live(row)
        return Json({"sessions": listed, "count": len(rows), "is_whole": is_whole})

    def usage(self, request: Request) -> Response:
        refuse_unknown(request, "by", "since")
        by, since = choice(request, "by", *GROUPS), time_range(request)[0]
        rows, is_whole = self._usage(by, since).rows() if self._usage else ([], True)
        total = {name: sum(row[name] for row in rows) for name in COUNTS}
        listed = [{name: row[name] for name in (by, *COUNTS)} for row in rows[:_ROWS]]
        return Json({"rows": listed, "count": len(rows), "total": total, "is_whole": is_whole})

    def changes(self, request: Request) -> Response:
        refuse_unknown(request, "session")
        if not (name := request.query_params.get("session")):
            raise UsageError("give the parameter session")
        sources = self._sources
        secrets = Secrets.load(sources.policy() or Policy.builtin(), sources.keys.fingerprint, strict=False)
        steps = changes_by_tool_call(sources.settings.state_dir, name, secrets.scanner.mask)
        for step in steps:
            words = ["egressguard", "undo", name]
            if step["calls"]:
                words += ["--before", step["calls"][0]["decision"]]
            if sources.settings.state_dir != default_state_dir():
                words += ["--state-dir", str(sources.settings.state_dir.absolute())]
            step["undo"] = shlex.join(words)
        return Json({"steps": steps})

    async def revoke(self, request: Request) -> Response:
        name = (await body_of(request, _Named, _EXPECTED)).session
        name = as_address(name) or name

        def stop() -> Response:
            self._sources.store.revoke(name)  # first, because a log that is full must not keep a session alive
            self._sources.audit.event("session_revoked", session=name, by=actor(request))
            time.sleep(REVOCATION_CACHE_SECONDS)  # so that it holds for every worker once we have answered
            return Json({"session": name, "revoked": True})

        return await run_in_threadpool(stop)

    async def clear_taint(self, request: Request) -> Response:
        name = (await body_of(request, _Named, _EXPECTED)).session

        def clear() -> Response:
            if not Taints(self._sources.store, self._sources.audit).clear(name, actor(request)):
                raise HTTPException(409, "that session is not tainted")
            return Json({"session": name, "tainted_by": None})

        return await run_in_threadpool(clear)


def _mentions(row: dict[str, Any], text: str) -> bool:
    return any(text in str(row[name] or "").casefold() for name in _SEARCHED)


def _is_live(row: dict[str, Any]) -> bool:
    """Whether it is a run that still goes on here. One that was killed has left no record of its end."""
    if row["has_ended"] is not False or row["node"] != socket.gethostname():
        return False
    return isinstance(row["pid"], int) and is_running(row["pid"])
