"""One client's connection to the proxy, from accept to close."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from OpenSSL import SSL

from egressguard.core.decision import Finding, finding
from egressguard.destinations import is_address, normalize_host
from egressguard.gate.answers import json_answer, refusal_answer
from egressguard.gate.calls import Arrival, Refusal, Refused
from egressguard.gate.gate import Gate, failure
from egressguard.protocols.http import RequestHead, ResponseHead
from egressguard.proxy.call_task import CallTask, Failed, Left
from egressguard.proxy.exchange import Exchange, send_answer
from egressguard.proxy.intake import Malformed, Tunnel, read_authority, read_request, read_tunnel, unreadable
from egressguard.proxy.origins import Origins
from egressguard.proxy.relay import Relay
from egressguard.proxy.wire.handshake import Established, Handshake, TlsFailure, server_name
from egressguard.proxy.wire.heads import MAX_REQUEST_HEAD_BYTES
from egressguard.proxy.wire.http1 import Http1FromClient
from egressguard.proxy.wire.http2 import Http2FromClient
from egressguard.proxy.wire.link import Link, Receiver
from egressguard.proxy.wire.stream import RawStream, Stream
from egressguard.proxy.wire.tls import Interception

_OPENING_SECONDS = 30  # for a new connection or tunnel to bring its first request
_LINGER_SECONDS = 30  # for a client to finish an upload that was answered early
_DAY_SECONDS = 24 * 3600
_TLS_HANDSHAKE = 0x16


@dataclass(slots=True)
class Services:
    """What a worker's clients share."""

    gate: Gate
    origins: Origins
    interception: Interception
    is_draining: bool = False


class Client(Receiver):
    """It is its link's receiver only at the start of a tunnel, until it can tell what comes through."""

    def __init__(self, services: Services, on_open: Callable[["Client"], None]) -> None:
        self.link = Link(lambda error: self._reject(failure(error)), lambda: self._opened(on_open))
        self.address = ""
        self.tasks: set[CallTask] = set()
        self.overload: Finding | None = None  # why its first request is to be refused
        self.has_spoken = False
        self._services, self._gate = services, services.gate
        self._tunnel: Tunnel | None = None
        self._opening = b""
        self._opening_until: float | None = time.monotonic() + _OPENING_SECONDS
        self._linger_until = float("inf")

    @property
    def is_last_request(self) -> bool:
        return self.overload is not None or self._services.is_draining

    @property
    def is_idle(self) -> bool:
        return not self.tasks and (self.link.transport.is_closing() or not self.link.unsent_bytes)

    def on_request(self, stream: Stream, head: RequestHead) -> None:
        self._opening_until, self.has_spoken = None, True
        if self._tunnel is None and head.method == b"CONNECT" and stream.is_complete and not stream.bytes_received:
            self._connect(stream, head)
        elif self._tunnel is None and not head.authority and head.target == b"/healthz":
            send_answer(
                stream, json_answer(200, {"status": "ok"}, {"Connection": "close"}), is_head=head.method == b"HEAD"
            )
            stream.release()
        else:
            arrival = self._unless_overloaded(read_request(self.address, head, self._tunnel))
            tunnelled = self._tunnel is not None
            Exchange(self._gate, self._services.origins, arrival, self.tasks, stream, head, tunnelled=tunnelled).start()

    def on_malformed(self, cause: Finding, stream: Stream | None) -> None:
        refusal = self._reject(cause)
        if stream:
            self._answer(stream, refusal)

    def linger(self) -> None:
        self._linger_until = min(self._linger_until, time.monotonic() + _LINGER_SECONDS)

    def enter(self, tunnel: Tunnel, early: bytes) -> None:
        """From here on, the connection carries what is meant for that host."""
        self._tunnel, self._opening_until = tunnel, time.monotonic() + _OPENING_SECONDS
        self.link.receiver, self.has_spoken = self, True
        if self._gate.policy.current.policy.ruleset().hosts.tcp.matches(tunnel.host, tunnel.port):
            self._relay(tunnel, early, [], is_tls=False)  # at once, since the server may speak first
        elif early:
            self.received(early)

    def received(self, data: bytes) -> None:
        assert self._tunnel
        tunnel, opening = self._tunnel, self._opening + data
        self._opening = b""
        if opening[0] != _TLS_HANDSHAKE:
            Http1FromClient(self.link, self).received(opening)
            return
        # Reading the hello twice has a cost, so only a host that may be relayed pays it.
        if self._gate.policy.current.policy.ruleset().is_passthrough(tunnel.host, tunnel.port):
            with suppress(ValueError):  # the handshake reports it
                is_whole, sni = server_name(opening)
                if is_whole:
                    self._relay(tunnel, opening, _name_faults(tunnel, sni), is_tls=True)
                    return
                if len(opening) <= MAX_REQUEST_HEAD_BYTES:
                    self._opening = opening
                    return
        Handshake(self.link, self._certify, self._secured, with_client=True).received(opening)

    def leave(self) -> None:
        for task in list(self.tasks):
            task.interrupt(Left())
        self._services.origins.client_left(self.link)

    def enforce_deadlines(self, now: float, idle_seconds: float) -> None:
        link = self.link
        if self._opening_until is not None and now > self._opening_until:
            self._opening_until = None
            if self._tunnel and not link.tls:
                self._reject(unreadable("neither HTTP nor TLS came through the tunnel"))
            if not link.tls:
                link.reset()
        elif now > self._linger_until and not link.unsent_bytes:
            link.close()
        elif any(task.call and task.call.progress.waits for task in self.tasks):
            link.last_activity = now
        elif now - link.last_activity > idle_seconds:
            if self.is_idle:
                link.close()
            elif not self.tasks:
                link.reset()
            for task in list(self.tasks):
                task.interrupt(
                    Failed(f"timed out after {idle_seconds:g} seconds of silence", "connection_read_timeout")
                )

    def _opened(self, on_open: Callable[["Client"], None]) -> None:
        peer = self.link.transport.get_extra_info("peername")
        self.address = normalize_host(peer[0].partition("%")[0]) if peer else ""
        Http1FromClient(self.link, self)
        on_open(self)

    def _connect(self, stream: Stream, head: RequestHead, *, may_wait: bool = True) -> None:
        if not may_wait and self.link.is_closing:
            return
        try:
            tunnel = read_tunnel(head.authority, head.fields)
            arrival = Arrival(self.address, tunnel.labels, tunnel.as_request())
            if may_wait and (keys := self._gate.callers.wait_for_keys(arrival, self._gate.policy.current.policy)):
                keys.add_done_callback(lambda _: self._connect(stream, head, may_wait=False))
                return
            self._gate.admit_connect(arrival)
        except Malformed as error:
            self.on_malformed(unreadable(str(error)), stream)
        except Refused as refused:
            self._answer(stream, refused.refusal)  # git answers a 407 on the same connection
        else:
            stream.send_head(ResponseHead(b"HTTP/1.1", [], 200, b"Connection established"), has_body=False)
            self.enter(tunnel, stream.upgrade().take().lstrip(b"\r\n"))

    def _certify(self, sni: str | None) -> SSL.Connection:
        assert self._tunnel
        host = self._tunnel.host
        with suppress(Malformed):
            # The name that the client will check. If it isn't the tunnel's, each request is told so.
            host = read_authority((sni or "").encode()).host
        return self._services.interception.accept(host, int(time.time() // _DAY_SECONDS))

    def _secured(self, outcome: Established | TlsFailure) -> None:
        if isinstance(outcome, TlsFailure) or self._tunnel is None:
            self._reject(unreadable("the client's TLS handshake failed; it may not trust the proxy's CA"))
            return
        self._tunnel = replace(self._tunnel, is_tls=True, sni=outcome.sni)
        protocol = Http2FromClient if outcome.is_http2 else Http1FromClient
        connection = protocol(self.link, self)
        if outcome.early:
            connection.received(outcome.early)

    def _relay(self, tunnel: Tunnel, early: bytes, faults: list[Finding], *, is_tls: bool) -> None:
        self._opening_until = None
        arrival = self._unless_overloaded(Arrival(self.address, tunnel.labels, tunnel.as_request(), faults))
        stream = RawStream(self.link, early, stays_half_open=True)
        Relay(self._gate, self._services.origins, arrival, self.tasks, stream, is_tls=is_tls).start()

    def _unless_overloaded(self, arrival: Arrival) -> Arrival:
        return arrival._replace(faults=[self.overload]) if self.overload else arrival

    def _reject(self, cause: Finding) -> Refusal:
        """Record something that never became a request."""
        self._opening_until, tunnel = None, self._tunnel
        return self._gate.reject(
            Arrival(self.address, tunnel.labels if tunnel else {}, tunnel.as_request() if tunnel else None, [cause])
        )

    def _answer(self, stream: Stream, refusal: Refusal) -> None:
        send_answer(stream, refusal_answer(refusal, tunnelled=self._tunnel is not None))
        stream.release()


def _name_faults(tunnel: Tunnel, sni: str | None) -> list[Finding]:
    named = None
    with suppress(Malformed):
        named = read_authority(sni.encode()).host if sni else None
    # RFC 6066 section 3: an address is not sent as a server name.
    if named == tunnel.host or (sni is None and is_address(tunnel.host)):
        return []
    cause = "a passthrough host's TLS server name must be the host of its CONNECT"
    return [finding("egress_name_mismatch", cause, "host")]
