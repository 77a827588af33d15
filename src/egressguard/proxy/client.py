"""One client's connection to the proxy, from accept to close."""

import asyncio
import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

from mitmproxy import connection
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import Layer
from mitmproxy.proxy.layers import tls as tls_layers
from OpenSSL import SSL

from egressguard.core.decision import Finding, finding
from egressguard.destinations import normalize_host
from egressguard.proxy.call import Call, Refused
from egressguard.proxy.driver import Driver, Socket
from egressguard.proxy.intake import Malformed, Tunnel, read_authority, unreadable
from egressguard.proxy.network import CONNECT_SECONDS
from egressguard.proxy.router import Router
from egressguard.proxy.signals import Interrupt, Origin
from egressguard.proxy.tunnel import TunnelOpening
from egressguard.traffic.request import Request

if TYPE_CHECKING:
    from egressguard.proxy.worker import Worker

# The only options that mitmproxy's layers read here. None of the user's reach them.
_OPTIONS: Any = SimpleNamespace(validate_inbound_headers=True, normalize_outbound_headers=True, http2_ping_keepalive=0)
_OPENING_SECONDS = 30  # for a new connection or tunnel to bring its first request
_LINGER_SECONDS = 30  # for a client to finish an upload that was answered early
_DAY_SECONDS = 24 * 3600


class Client(Driver):
    def __init__(self, worker: "Worker") -> None:
        super().__init__()
        self.gate = worker.gate
        self.address = ""
        self.tunnel: Tunnel | None = None
        self.calls: set[Call] = set()
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._worker = worker
        self._over_limit = False
        self._opening_until: float | None = time.monotonic() + _OPENING_SECONDS
        self._linger_until = float("inf")
        self._origin_tls: dict[str, SSL.Connection] = {}
        peer = connection.Client(peername=("", 0), sockname=("", 0))
        self._context = Context(peer, _OPTIONS)
        self.front = Socket(self, peer)

    @property
    def is_last_request(self) -> bool:
        return self._over_limit or self._worker.draining

    @property
    def is_idle(self) -> bool:
        return not self.calls and not self.front.transport.get_write_buffer_size()

    def begin(self, labels: Mapping[str, str], request: Request | None, faults: Sequence[Finding]) -> Call:
        self._opening_until = None
        if self._over_limit:
            message = f"this client has its limit of {self._worker.settings.max_client_connections} connections open"
            self.gate.refuse(self.gate.begin(self.address, labels, request, [finding("proxy_overloaded", message)]))
        call = self.gate.begin(self.address, labels, request, faults)
        self.calls.add(call)
        return call

    def finish(self, call: Call, error: str | None) -> None:
        self.calls.discard(call)
        self.gate.finish(call, error)

    def reject(self, cause: Finding) -> Call:
        """Record something that never became a request."""
        self._opening_until = None
        labels, request = (self.tunnel.labels, self.tunnel.as_request()) if self.tunnel else ({}, None)
        try:
            return self.gate.record_refusal(self.gate.begin(self.address, labels, request, [cause]))
        except Refused as refused:
            return refused.call

    def linger(self) -> None:
        self._linger_until = min(self._linger_until, time.monotonic() + _LINGER_SECONDS)

    def open_tunnel(self, tunnel: Tunnel, received: bytes) -> None:
        self.tunnel = tunnel
        self._opening_until = time.monotonic() + _OPENING_SECONDS
        self.close_servers()
        self._context.layers.clear()
        self.switch(TunnelOpening(self._context, self, tunnel), received)

    def switch(self, layer: Layer, received: bytes = b"") -> None:
        """Replace the whole stack, so that what is inside a tunnel doesn't pass through the outer HTTP layer."""
        self.layer = layer
        self.feed(events.Start())
        if received:
            self.feed(events.DataReceived(self.front.connection, received))

    def interrupt(self, call: Call, refusal: Call | None = None, cause: str = "") -> None:
        self.feed(Interrupt(call, refusal, cause))

    def enforce_deadlines(self, now: float, idle_seconds: float) -> None:
        for server in list(self.servers.values()):
            if cast(Origin, server.connection).is_stuck_in_handshake(CONNECT_SECONDS):
                server.connection.error = f"the TLS handshake timed out after {CONNECT_SECONDS} seconds"
                server.reset()
        if self._opening_until is not None and now > self._opening_until:
            self._opening_until = None
            if self.tunnel and not self.front.connection.tls_established:
                self.reject(unreadable("neither HTTP nor TLS came through the tunnel"))
            if not self.front.connection.tls_established:
                self.front.reset()
        elif now > self._linger_until:
            self.front.reset()
        elif now - self.last_activity > idle_seconds and not self.is_waiting_for_gate:
            if not self.calls:
                (self.front.close if self.is_idle else self.front.reset)()
            for call in list(self.calls):
                self.interrupt(call, cause=f"timed out after {idle_seconds:g} seconds of silence")

    @property
    def is_waiting_for_gate(self) -> bool:
        return bool(self._tasks)

    def attach(self, opened: Socket) -> None:
        super().attach(opened)
        if opened is self.front:
            peer = opened.transport.get_extra_info("peername")
            self.address = normalize_host(peer[0].partition("%")[0]) if peer else ""
            self._over_limit = not self._worker.welcome(self)
            self.switch(Router(self._context, self))
            if self._over_limit:
                self.linger()

    def detach(self, closed: Socket) -> None:
        super().detach(closed)
        origin = closed.connection
        if closed is self.front:
            for call in list(self.calls):
                self.finish(call, "the client left")
            self._worker.farewell(self)
            self.closed.set_result(None)
        elif (tls := self._origin_tls.pop(origin.id, None)) and origin.tls_established and isinstance(origin, Origin):
            self._worker.verification.keep_session(*origin.target, tls)

    async def dial(self, server: connection.Server) -> socket.socket:
        origin = cast(Origin, server)
        connected, origin.dialled = await self._worker.dialer.dial(origin.addresses, origin.target[1])
        origin.dialled_at = time.monotonic()
        return connected

    def hook(self, hook: commands.StartHook) -> None:
        if isinstance(hook, tls_layers.TlsStartServerHook):
            origin = cast(Origin, hook.data.conn)
            tls = self._worker.verification.connect(*origin.target, origin.alpn_offers)
            hook.data.ssl_conn = self._origin_tls[origin.id] = tls
        elif isinstance(hook, tls_layers.TlsStartClientHook) and self.tunnel:
            host = self.tunnel.host
            with suppress(Malformed):
                # The name that the client will check. If it isn't the tunnel's, each request is told so.
                host = read_authority((hook.data.conn.sni or "").encode()).host
            hook.data.ssl_conn = self._worker.interception.accept(host, int(time.time() // _DAY_SECONDS))
        elif isinstance(hook, tls_layers.TlsFailedClientHook):
            self.reject(unreadable("the client's TLS handshake failed; it may not trust the proxy's CA"))

    def crashed(self, error: Exception) -> None:
        self.reject(self.gate.failure(error))
