"""The console as `serve` sees it: made before forking, and run in a process of its own."""

import ipaddress
import os
import re
import socket
from dataclasses import replace
from pathlib import Path

from egressguard.audit.read.cursor import Log
from egressguard.console.delivery import Endpoint
from egressguard.console.webhook import SharedPosition
from egressguard.console.worker_stats import Observer, WorkerStats
from egressguard.core.errors import UsageError
from egressguard.destinations import authority
from egressguard.proxy.parent import Parent
from egressguard.proxy.server.listener import bind
from egressguard.proxy.settings import Settings
from egressguard.state.folder import Keys


class Monitoring:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._webhook = _webhook(settings.webhook, settings) if settings.webhook else None
        self._public_url = _page_url(settings) if settings.admin_url else None
        self._keys = Keys.load(settings.keys_path)
        self._log = None if settings.audit_path == "-" else Path(settings.audit_path)
        self._announced = SharedPosition()
        if self._webhook and self._log and os.path.isfile(self._log) and os.access(self._log, os.R_OK):
            self._announced.position = Log(self._log).end()
        self._listener: socket.socket | None
        self._name, self._listener = bind("--admin", settings.admin) if settings.admin else ("", None)
        self._stats = WorkerStats(settings.workers)
        self.own_addresses: list[tuple[str, int]] = [self._listener.getsockname()[:2]] if self._listener else []

    @property
    def link(self) -> str | None:
        """The token is in the fragment, which a browser does not send."""
        return self._url and f"{self._url}#token={self._keys.admin.hex()}"

    @property
    def _url(self) -> str | None:
        if not self.own_addresses:
            return None
        address, port = self.own_addresses[0]
        host = "127.0.0.1" if ipaddress.ip_address(address).is_unspecified else self._name
        return self._public_url or f"http://{authority(host, port)}/"

    def observer(self) -> Observer:
        return self._stats.observer()

    def worker_exited(self, pid: int) -> None:
        self._stats.release(pid)

    def run(self) -> None:
        """Serve until SIGTERM."""
        # Imported after the fork, so that the workers neither wait for the web stack nor carry it.
        from egressguard.console import server
        from egressguard.console.sources import Sources

        sources = Sources(self._settings, self._keys, self._log, self._stats, self._url)
        server.run(sources, self._listener, self._name, self._webhook, self._announced)

    def stop_listening(self) -> None:
        if self._listener:
            self._listener.close()

    def close(self) -> None:
        self.stop_listening()
        self._stats.close()


def _webhook(url: str, settings: Settings) -> Endpoint:
    endpoint = Endpoint.parse(url)
    return replace(endpoint, parent=Parent.for_webhook(settings, endpoint.host))


def _page_url(settings: Settings) -> str:
    url = (settings.admin_url or "").strip()
    if not settings.admin:
        raise UsageError("--admin-url needs --admin, which is where the console listens")
    if not re.fullmatch(r"https?://(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::[0-9]{1,5})?(?:/[\w./~%-]*)?", url, re.ASCII):
        raise UsageError(f"--admin-url {url}: expected a URL with no query, such as https://egress.corp.example/")
    return f"{url.rstrip('/')}/"
