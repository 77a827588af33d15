"""The console's process: the web server and the webhook, until SIGTERM."""

import ipaddress
import signal
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from egressguard.audit.writer import AuditError
from egressguard.console.access import AccessControl, problem
from egressguard.console.delivery import Endpoint, Sender
from egressguard.console.routes.approvals import ApprovalRoutes
from egressguard.console.routes.sessions import SessionRoutes
from egressguard.console.routes.status import StatusRoutes
from egressguard.console.routes.traffic import TrafficRoutes
from egressguard.console.sources import Sources
from egressguard.console.webhook import Announcer, SharedPosition
from egressguard.core.errors import UsageError
from egressguard.sessions.tokens import is_recalled, reviewer_key
from egressguard.state.store import StoreError

_STATIC = Path(__file__).with_name("static")
MAX_CONNECTIONS = 256
_LAST_MESSAGE_SECONDS = 2


def run(
    sources: Sources, listener: socket.socket | None, name: str, webhook: Endpoint | None, announced: SharedPosition
) -> None:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())  # uvicorn passes the signal on once it has stopped
    sender = announcer = None
    if webhook:
        sender = Sender(webhook, stop)
        announcer = threading.Thread(target=Announcer(sources, sender, announced).run, args=(stop,), daemon=True)
        announcer.start()
    try:
        if listener:
            _serve(sources, listener, name, sender, stop)
        else:
            stop.wait()
    finally:
        stop.set()
        if announcer:
            announcer.join(_LAST_MESSAGE_SECONDS)


def _serve(sources: Sources, listener: socket.socket, name: str, sender: Sender | None, stop: threading.Event) -> None:
    loopback = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    keys, url = sources.keys, sources.url or ""
    app = application(sources, sender)
    config = uvicorn.Config(
        AccessControl(
            app,
            token=keys.admin.hex(),
            reviewer_key=reviewer_key(keys),
            name=name,
            url=url,
            loopback=loopback,
            is_recalled=lambda reviewer: is_recalled(sources.store, reviewer),
        ),
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        limit_concurrency=MAX_CONNECTIONS,
        timeout_graceful_shutdown=2,
    )
    if not stop.is_set():
        uvicorn.Server(config).run([listener])


def _handler(status: int, describe: Callable[[Any], str]) -> Callable[[Request, Exception], Response]:
    return lambda _request, error: problem(getattr(error, "status_code", status), describe(error))


def application(sources: Sources, sender: Sender | None) -> Starlette:
    status = StatusRoutes(sources, sender)
    groups = (status, TrafficRoutes(sources), ApprovalRoutes(sources), SessionRoutes(sources))
    routes = [
        Route("/", lambda _request: FileResponse(_STATIC / "index.html")),
        Mount("/static", StaticFiles(directory=_STATIC)),
        *status.probes,
        Mount("/api/v1", routes=[route for group in groups for route in group.routes]),
    ]
    handlers = {
        HTTPException: _handler(400, lambda error: error.detail),
        UsageError: _handler(400, str),
        StoreError: _handler(503, lambda _error: "the store can't be reached"),
        AuditError: _handler(503, lambda _error: "the audit log can't be written"),
        OSError: _handler(503, lambda error: f"the audit log can't be read: {error.strerror}"),
    }
    return Starlette(routes=routes, exception_handlers=handlers)
