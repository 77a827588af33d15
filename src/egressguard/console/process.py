"""The console's process: the web server and the webhook, until SIGTERM."""

import ipaddress
import signal
import socket
import threading

import uvicorn

from egressguard.console.access import AccessControl
from egressguard.console.api import application
from egressguard.console.delivery import Courier, Endpoint
from egressguard.console.sources import Sources
from egressguard.console.webhook import Announcer, SharedPosition
from egressguard.sessions.tokens import is_recalled, reviewer_key

MAX_CONNECTIONS = 256


def run(
    sources: Sources, listener: socket.socket | None, name: str, webhook: Endpoint | None, announced: SharedPosition
) -> None:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())  # uvicorn passes the signal on once it has stopped
    courier = Courier(webhook) if webhook else None
    announcer = threading.Thread(target=Announcer(sources, courier, announced).run, args=(stop,)) if courier else None
    try:
        if announcer:
            announcer.start()
        if listener:
            _serve(sources, listener, name, courier, stop)
        else:
            stop.wait()
    finally:
        stop.set()
        if announcer:
            announcer.join()


def _serve(
    sources: Sources, listener: socket.socket, name: str, courier: Courier | None, stop: threading.Event
) -> None:
    loopback = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    keys, url = sources.keys, sources.url or ""
    app = application(sources, courier)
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
