"""Connections to origins. Each takes a Pass, leads to an address in it, and serves only one identity."""

import asyncio
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from egressguard.destinations import authority, is_address
from egressguard.gate.calls import Pass
from egressguard.protocols.http import RequestHead
from egressguard.proxy.call_task import Failed
from egressguard.proxy.network import CONNECT_SECONDS, Dialer
from egressguard.proxy.parent import Parent
from egressguard.proxy.wire.handshake import Established, Handshake, TlsFailure
from egressguard.proxy.wire.http1 import Http1ToOrigin
from egressguard.proxy.wire.http2 import Http2ToOrigin
from egressguard.proxy.wire.link import Link
from egressguard.proxy.wire.stream import RawStream, Stream
from egressguard.proxy.wire.tls import Verification

_IDLE_SECONDS = 60
_CONNECTION_LOGINS = ("ntlm", "negotiate")  # these sign in the connection, and not just the request


class _Key(NamedTuple):
    """Requests can share a connection only if all of this is equal."""

    scheme: str
    host: str
    port: int
    offers_http2: bool
    owner: Hashable  # an origin that loses track of its requests would give one session another's response


@dataclass(slots=True, eq=False)
class Origin:
    key: _Key
    address: str  # or its name, where a parent proxy looks that up
    parent: Parent | None  # set where the connection is to a parent proxy itself, and is no tunnel
    connection: Http1ToOrigin | Http2ToOrigin = field(init=False)
    client: Hashable = None  # the one that used it last
    is_private: bool = False  # to that client
    exchanges: int = 0
    acknowledged: int | None = None  # before the current request

    def address_request(self, head: RequestHead) -> None:
        if self.parent:  # RFC 9112 section 3.2.2
            head.target = b"http://%s%s" % (authority(self.key.host, self.key.port).encode(), head.target)
            head.fields += [(name.encode(), value.encode()) for name, value in self.parent.headers.items()]

    def turned_out_stale(self, *, repeatable: bool) -> bool:
        """Whether a request that failed on it may be sent again (RFC 9112 section 9.3.1)."""
        connection = self.connection
        if self.exchanges < 2 or not isinstance(connection, Http1ToOrigin) or connection.has_heard:
            return False
        # An origin that had closed it acknowledges nothing more but, at most, our own close.
        before, after = self.acknowledged, connection.link.acknowledged_at_end
        return repeatable or (before is not None and after is not None and after - before <= 1)


class Origins:
    def __init__(
        self, dialer: Dialer, verification: Verification, max_idle: int, on_crash: Callable[[Exception], None]
    ) -> None:
        self._dialer, self._verification, self._max_idle, self._on_crash = dialer, verification, max_idle, on_crash
        self._idle: dict[_Key, list[Origin]] = {}
        self._idle_since: dict[Origin, float] = {}
        # Not shared, since one client's open streams would use up another's.
        self._multiplexed: dict[Hashable, list[Origin]] = {}
        self._dialling: dict[tuple[Hashable, _Key], asyncio.Future[None]] = {}

    async def open(self, passed: Pass, client: Hashable, *, repeatable: bool, fresh: bool) -> tuple[Origin, Stream]:
        """Raises Failed. Only a `repeatable` request is risked on a connection that another client left."""
        call, request = passed.call, passed.call.request
        owner = (call.owner, call.identity.role)
        key = _Key(request.url.scheme, request.url.host, request.url.port, call.arrival.is_http2, owner)
        if key.offers_http2 and (dialling := self._dialling.get((client, key))):
            await asyncio.wait([dialling])
        is_new = fresh or (request.is_websocket and self._dialer_for(passed).parent is not None)  # it needs a tunnel
        origin = None if is_new else self._reuse(key, self._targets(passed), client, repeatable)
        origin = origin or await self._dial(key, passed, client)
        origin.client, origin.exchanges = client, origin.exchanges + 1
        # Two agents with no name are one identity, and a body that the origin leaves unread becomes a request.
        if not repeatable or request.values.get("authorization", "").lower().startswith(_CONNECTION_LOGINS):
            origin.is_private = True
        if origin.exchanges > 1 and not repeatable:
            origin.acknowledged = origin.connection.link.acknowledged()
        call.progress.address = origin.address if is_address(origin.address) else None
        return origin, origin.connection.open_stream()

    async def open_raw(self, passed: Pass) -> RawStream:
        link, address = await self._connect(passed)
        passed.call.progress.address = address if is_address(address) else None
        return RawStream(link, link.take_unclaimed(), stays_half_open=True)

    def client_left(self, client: Hashable) -> None:
        for origin in self._multiplexed.pop(client, ()):
            origin.connection.link.close()

    def close_idle(self, seconds: float = _IDLE_SECONDS) -> None:
        for origin, since in list(self._idle_since.items()):
            if time.monotonic() - since < seconds:
                break
            self._drop(origin)

    def _reuse(self, key: _Key, addresses: tuple[str, ...], client: Hashable, repeatable: bool) -> Origin | None:
        for origin in self._multiplexed.get(client, ()):
            usable = isinstance(origin.connection, Http2ToOrigin) and origin.connection.takes_requests
            if usable and origin.key == key and origin.address in addresses:
                return origin
        chosen = None
        for origin in reversed(self._idle.get(key, ())):
            if origin.address in addresses and not origin.connection.link.is_closing:
                if origin.client is client:
                    chosen = origin
                    break
                if repeatable and not origin.is_private:
                    chosen = chosen or origin
        if chosen:
            self._forget(chosen)
        return chosen

    async def _dial(self, key: _Key, passed: Pass, client: Hashable) -> Origin:
        dialling = self._dialling.setdefault((client, key), asyncio.get_running_loop().create_future())
        try:
            # A company's proxy tunnels only to port 443, and expects to be asked for plain HTTP in the usual way.
            parent = self._dialer_for(passed).parent
            is_plain = (
                bool(parent and parent.takes_names) and key.scheme == "http" and not passed.call.request.is_websocket
            )
            link, address = await self._connect(passed, tunnels=not is_plain)
            origin = Origin(key, address, parent if is_plain else None)
            link.on_lost = lambda: self._lost(origin)
            if key.scheme == "https" and (established := await self._shake_hands(link, key)).is_http2:
                origin.connection = Http2ToOrigin(link)
                origin.connection.received(established.early)
                self._adopt(client, origin)
            else:
                origin.connection = Http1ToOrigin(link, lambda _: self._keep(origin))
            link.resume("opening")
            if link.has_ended:
                raise Failed("server closed connection", "connection_terminated")
            return origin
        finally:
            if self._dialling.pop((client, key), None) and not dialling.done():
                dialling.set_result(None)

    def _dialer_for(self, passed: Pass) -> Dialer:
        """A parent proxy's localhost is not this machine's."""
        return Dialer() if passed.call.check.ruleset.is_host_port(passed.call.request.url) else self._dialer

    def _targets(self, passed: Pass) -> tuple[str, ...]:
        """Only checked addresses, unless the operator has left names to the parent."""
        parent = self._dialer_for(passed).parent
        return (passed.call.request.url.host,) if parent and parent.takes_names else passed.addresses

    async def _connect(self, passed: Pass, *, tunnels: bool = True) -> tuple[Link, str]:
        if passed.unreachable:
            raise Failed(
                str(passed.unreachable), "dns_timeout" if isinstance(passed.unreachable, TimeoutError) else "dns_error"
            )
        link = Link(self._on_crash)
        try:
            connected, address = await self._dialer_for(passed).dial(
                self._targets(passed), passed.call.request.url.port, tunnels=tunnels
            )
            await asyncio.get_running_loop().create_connection(lambda: link, sock=connected)
        except OSError as error:
            raise Failed(str(error), "destination_unavailable") from None
        return link, address

    async def _shake_hands(self, link: Link, key: _Key) -> Established:
        def finish(outcome: Established | TlsFailure) -> None:
            link.pause("opening")  # until there is a receiver for what follows
            if not done.done():
                done.set_result(outcome)

        host, port = key.host, key.port
        done: asyncio.Future[Established | TlsFailure] = asyncio.get_running_loop().create_future()
        protocols = [b"h2", b"http/1.1"] if key.offers_http2 else [b"http/1.1"]
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                Handshake(link, lambda _: self._verification.connect(host, port, protocols), finish, with_client=False)
                outcome = TlsFailure("connection closed", "destination_unavailable") if link.has_ended else await done
        except TimeoutError:
            outcome = TlsFailure(f"the TLS handshake timed out after {CONNECT_SECONDS} seconds", "connection_timeout")
        except BaseException:
            link.reset()
            raise
        if isinstance(outcome, TlsFailure):
            link.close()
            raise Failed(*outcome)
        return outcome

    def _adopt(self, client: Hashable, origin: Origin) -> None:
        kept = [origin]
        for other in self._multiplexed.get(client, ()):
            if isinstance(other.connection, Http2ToOrigin) and other.connection.streams:
                kept.append(other)
            else:
                other.connection.link.close()
        self._multiplexed[client] = kept

    def _keep(self, origin: Origin) -> None:
        if origin.exchanges == 1:
            self._keep_session(origin)
        self._idle.setdefault(origin.key, []).append(origin)
        self._idle_since[origin] = time.monotonic()
        if len(self._idle_since) > self._max_idle:
            self._drop(next(iter(self._idle_since)))

    def _drop(self, origin: Origin) -> None:
        self._forget(origin)
        origin.connection.link.close()

    def _forget(self, origin: Origin) -> None:
        if self._idle_since.pop(origin, None) is not None:
            self._idle[origin.key].remove(origin)
            if not self._idle[origin.key]:
                del self._idle[origin.key]

    def _lost(self, origin: Origin) -> None:
        self._forget(origin)
        if hasattr(origin, "connection") and (tls := origin.connection.link.tls):
            self._verification.spare_session(tls.connection)
            self._keep_session(origin)

    def _keep_session(self, origin: Origin) -> None:
        if tls := origin.connection.link.tls:
            self._verification.keep_session(origin.key.host, origin.key.port, tls.connection)
