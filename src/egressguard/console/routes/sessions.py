"""The sessions, what they used and changed, and stopping one. A name may be `..`, so it is never part of a path."""

import shlex
import socket
import threading
import time
from contextlib import suppress
from functools import lru_cache, partial
from typing import Annotated, Any

from pydantic import Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from egressguard.audit.read.cursor import Log, Position
from egressguard.audit.read.search import last_of_session
from egressguard.audit.read.totals import Totals
from egressguard.audit.read.usage import COUNTS, GROUPS, Tally
from egressguard.checkpoints.compare import changes_by_tool_call
from egressguard.console.routes.web import Json, Posted, actor, choice, number, post_route, refuse_unknown, time_range
from egressguard.console.sources import Sources
from egressguard.core.errors import UsageError
from egressguard.core.forks import is_running
from egressguard.policy import Policy
from egressguard.sessions.identity import as_address
from egressguard.sessions.standing import add_marks, standing
from egressguard.sessions.taints import Taints
from egressguard.sessions.tokens import MAX_LABEL_LENGTH
from egressguard.state.folder import state_dir_option
from egressguard.state.store import REVOCATION_CACHE_SECONDS
from egressguard.traffic.secrets import Secrets

_WATCHED_SESSIONS = 16
_KEPT_TABLES = 8
_SECONDS_PER_CALL = 0.5  # of reading; a later call goes on from there
_ROWS, _MAX_ROWS = 100, 100_000
_SEARCHED = ("session", "user", "agent", "folder", "command")
_EXPECTED = f"session, a name of 1 to {MAX_LABEL_LENGTH} characters"


class _Named(Posted):
    session: Annotated[str, Field(min_length=1, max_length=MAX_LABEL_LENGTH)]


class _Usage:
    """The table of `egressguard report`, kept up with the log."""

    def __init__(self, trail: Log, by: str, since: str | None) -> None:
        self._trail, self._by, self._since = trail, by, since
        self._tally = Tally(by, since)
        self._position: Position | None = None
        self._lock = threading.Lock()

    def rows(self) -> tuple[list[dict[str, Any]], bool]:
        """The rows so far, and whether they cover the whole log."""
        with self._lock:
            if self._position and not self._trail.file_at(self._position):  # or what is left would count twice
                self._tally, self._position = Tally(self._by, self._since), None
            deadline = time.monotonic() + _SECONDS_PER_CALL
            for block in self._trail.since(self._position):
                self._tally.read([block.lines()])
                self._position = block.end
                if time.monotonic() > deadline:
                    return self._tally.rows(), False
            return self._tally.rows(), True


class SessionRoutes:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._totals = lru_cache(_WATCHED_SESSIONS)(partial(Totals, sources.trail)) if sources.trail else None
        self._usage = lru_cache(_KEPT_TABLES)(partial(_Usage, sources.trail)) if sources.trail else None
        self._lock = threading.Lock()
        self.routes = [
            Route("/sessions", self.show),
            Route("/sessions/list", self.list_all),
            Route("/sessions/usage", self.usage),
            Route("/sessions/changes", self.changes),
            post_route("/sessions/revoke", self.revoke, _Named, _EXPECTED),
            post_route("/sessions/clear-taint", self.clear_taint, _Named, _EXPECTED),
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
            add_marks(listed, "session", self._sources.store)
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
            step["undo"] = shlex.join(words + state_dir_option(sources.settings.state_dir.absolute()))
        return Json({"steps": steps})

    def revoke(self, request: Request, named: _Named) -> dict[str, Any]:
        name = as_address(named.session) or named.session
        self._sources.store.revoke(name)  # first, because a log that is full must not keep a session alive
        user = last_of_session(self._sources.trail, name).get("user")
        self._sources.audit.event("session_revoked", session=name, user=user, by=actor(request))
        time.sleep(REVOCATION_CACHE_SECONDS)  # so that it holds for every worker once we have answered
        return {"session": name, "revoked": True}

    def clear_taint(self, request: Request, named: _Named) -> dict[str, Any]:
        user = last_of_session(self._sources.trail, named.session).get("user")
        if not Taints(self._sources.store, self._sources.audit).clear(named.session, user, actor(request)):
            raise HTTPException(409, "that session is not tainted")
        return {"session": named.session, "tainted_by": None}


def _mentions(row: dict[str, Any], text: str) -> bool:
    return any(text in str(row[name] or "").casefold() for name in _SEARCHED)


def _is_live(row: dict[str, Any]) -> bool:
    """Whether it is a run that still goes on here. One that was killed has left no record of its end."""
    if row["has_ended"] is not False or row["node"] != socket.gethostname():
        return False
    return isinstance(row["pid"], int) and is_running(row["pid"])
