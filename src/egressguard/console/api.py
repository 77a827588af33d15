"""The application: the page, the probes, the metrics and the JSON API."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from egressguard.audit.writer import AuditError
from egressguard.console.access import problem
from egressguard.console.delivery import Courier
from egressguard.console.metrics import Metrics
from egressguard.console.routes.approvals import ApprovalRoutes
from egressguard.console.routes.sessions import SessionRoutes
from egressguard.console.routes.traffic import TrafficRoutes
from egressguard.console.routes.web import Json
from egressguard.console.sources import Sources
from egressguard.core.errors import UsageError
from egressguard.state.store import StoreError

_STATIC = Path(__file__).with_name("static")


class _Status:
    def __init__(self, sources: Sources, courier: Courier | None) -> None:
        self._sources, self._courier = sources, courier
        self._metrics = Metrics(sources, courier)

    async def page(self, _request: Request) -> Response:
        return FileResponse(_STATIC / "index.html")

    async def healthz(self, _request: Request) -> Response:
        return Json({"alive": True})

    def readyz(self, _request: Request) -> Response:
        checks = self._sources.readiness()
        return Json({"ready": all(checks.values()), "checks": checks}, 200 if all(checks.values()) else 503)

    def metrics(self, _request: Request) -> Response:
        return Response(generate_latest(self._metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def status(self, request: Request) -> Response:
        checks, settings = self._sources.readiness(), self._sources.settings
        pending = None
        if checks["store"] and (waiting := self._sources.pending()) is not None:
            pending = [item for item in waiting if request.user.may_see(vars(item))]
        policy = self._policy()
        return Json(
            {
                "now": time.time(),
                "checks": checks,
                "has_log": self._sources.trail is not None,
                "pending_approvals": None if pending is None else len(pending),
                "newest_approval": {"id": pending[-1].id, "created": pending[-1].created} if pending else None,
                "policy": {name: policy[name] for name in ("hash", "error", "agreed", "file")},
                "reviewer": request.user._asdict(),
                "state_option": self._sources.state_option,
                "is_run": settings.run is not None,
                "has_proxy": self._sources.has_proxy,
                "webhook_failure": self._courier and self._courier.failure,
            }
        )

    def policy(self, _request: Request) -> Response:
        return Json(self._policy())

    def _policy(self) -> dict[str, Any]:
        notes = self._sources.board.policies()
        shown = notes[0] if notes else dict.fromkeys(("source", "truncated", "hash", "loaded"))
        error = next((note["error"] for note in notes if note["error"]), None)
        file = self._sources.policy_file
        return {
            **shown,
            "file": file and str(file),
            "error": error,
            "agreed": len({note["hash"] for note in notes}) == 1,
        }


def _handler(status: int, describe: Callable[[Any], str]) -> Callable[[Request, Exception], Response]:
    return lambda _request, error: problem(getattr(error, "status_code", status), describe(error))


def application(sources: Sources, courier: Courier | None) -> Starlette:
    status = _Status(sources, courier)
    api = [Route("/status", status.status), Route("/policy", status.policy)]
    api += [*TrafficRoutes(sources).routes, *ApprovalRoutes(sources).routes, *SessionRoutes(sources).routes]
    routes = [
        Route("/", status.page),
        Mount("/static", StaticFiles(directory=_STATIC)),
        Route("/healthz", status.healthz),
        Route("/readyz", status.readyz),
        Route("/metrics", status.metrics),
        Mount("/api/v1", routes=api),
    ]
    handlers = {
        HTTPException: _handler(400, lambda error: error.detail),
        UsageError: _handler(400, str),
        StoreError: _handler(503, lambda _error: "the store can't be reached"),
        AuditError: _handler(503, lambda _error: "the audit log can't be written"),
        OSError: _handler(503, lambda error: f"the audit log can't be read: {error.strerror}"),
    }
    return Starlette(routes=routes, exception_handlers=handlers)
