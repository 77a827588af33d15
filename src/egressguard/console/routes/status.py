"""The probes, the metrics, and how the proxy and its policy stand."""

import time
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from egressguard.console.delivery import Sender
from egressguard.console.metrics import Metrics
from egressguard.console.routes.web import Json
from egressguard.console.sources import Sources


class StatusRoutes:
    def __init__(self, sources: Sources, sender: Sender | None) -> None:
        self._sources, self._sender = sources, sender
        self._metrics = Metrics(sources, sender)
        self.probes = [Route("/healthz", self.healthz), Route("/readyz", self.readyz), Route("/metrics", self.metrics)]
        self.routes = [Route("/status", self.status), Route("/policy", self.policy)]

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
                "webhook_failure": self._sender and self._sender.failure,
            }
        )

    def policy(self, _request: Request) -> Response:
        return Json(self._policy())

    def _policy(self) -> dict[str, Any]:
        notes = self._sources.stats.policies()
        shown = notes[0] if notes else dict.fromkeys(("source", "truncated", "hash", "loaded"))
        error = next((note["error"] for note in notes if note["error"]), None)
        file = self._sources.policy_file
        return {
            **shown,
            "file": file and str(file),
            "error": error,
            "agreed": len({note["hash"] for note in notes}) == 1,
        }
