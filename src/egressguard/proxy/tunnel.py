"""What follows a CONNECT: TLS that we end, plain HTTP, or for `passthrough` hosts TLS that we relay unread."""

from typing import TYPE_CHECKING

from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import CommandGenerator, Layer
from mitmproxy.proxy.layers.tls import parse_client_hello

from egressguard.core.decision import finding
from egressguard.destinations import is_address
from egressguard.proxy.call import Call, Refused
from egressguard.proxy.driver import Abandoned, wait
from egressguard.proxy.intake import MAX_HEAD_BYTES, Malformed, Tunnel, read_authority
from egressguard.proxy.router import Router
from egressguard.proxy.signals import Interrupt, Origin
from egressguard.proxy.tls import ClientTls

if TYPE_CHECKING:
    from egressguard.proxy.client import Client

_TLS_HANDSHAKE = 0x16
_DENIED_ALERT = b"\x15\x03\x03\x00\x02\x02\x31"  # a fatal access_denied, RFC 8446 section 6


class TunnelOpening(Layer):
    def __init__(self, context: Context, client: "Client", tunnel: Tunnel) -> None:
        super().__init__(context)
        self._client = client
        self._tunnel = tunnel
        self._received = b""

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        if isinstance(event, events.DataReceived) and event.connection is self.context.client:
            self._received += event.data
            if chosen := self._choose():
                self._client.switch(chosen, self._received)
        yield from ()

    def _choose(self) -> Layer | None:
        if self._received[0] != _TLS_HANDSHAKE:
            return Router(self.context, self._client)
        try:
            # Reading the hello twice has a cost, so only a host that may be relayed pays it.
            if self._client.gate.policy.current.policy.ruleset().is_passthrough(self._tunnel.host, self._tunnel.port):
                hello = parse_client_hello(self._received)
                if hello is not None:
                    return Relay(self.context, self._client, self._tunnel, hello.sni)
                if len(self._received) <= MAX_HEAD_BYTES:
                    return None
        except ValueError:
            pass  # the TLS layer reports it
        tls = ClientTls(self.context)
        tls.child_layer = Router(self.context, self._client)
        return tls


class Relay(Layer):
    """Judged and recorded once, by name and address, since nothing inside can be seen."""

    def __init__(self, context: Context, client: "Client", tunnel: Tunnel, sni: str | None) -> None:
        super().__init__(context)
        self._client = client
        self._tunnel = tunnel
        self._sni = sni
        self._origin = Origin(address=(tunnel.host, tunnel.port))
        self._call: Call | None = None
        self._over = False

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        if self._over:
            return
        self._client.pause_while(self.context.client, lambda: self._paused is not None)
        try:
            if isinstance(event, events.Start):
                yield from self._open()
            elif self._call and isinstance(event, Interrupt):
                yield from self._close(
                    f"refused by {event.refusal.verdict().rule_id}" if event.refusal else event.cause
                )
            elif self._call and isinstance(event, events.ConnectionEvent):
                yield from self._relay(self._call, event)
        except Abandoned:
            self._over = True
        except Refused as refused:
            if not self._client.relaying:
                yield commands.SendData(self.context.client, _DENIED_ALERT)
            yield from self._close(f"refused by {refused.call.verdict().rule_id}")

    def _open(self) -> CommandGenerator[None]:
        cause = "a passthrough host's TLS server name must be the host of its CONNECT"
        faults = [] if self._names_agree() else [finding("egress_name_mismatch", cause, "host")]
        call = self._call = self._client.begin(self._tunnel.labels, self._tunnel.as_request(), faults)
        yield from wait(self._client.gate.admit(call, b""))
        self._origin.addresses = call.addresses
        error = call.unreachable or (yield commands.OpenConnection(self._origin))
        if error:
            yield from self._close(str(error))
        else:
            call.address = self._origin.dialled
            self._client.relaying = True

    def _names_agree(self) -> bool:
        try:
            # RFC 6066 section 3: an address is not sent as a server name.
            named = read_authority(self._sni.encode()).host if self._sni else None
        except Malformed:
            return False
        return named == self._tunnel.host or (named is None and is_address(self._tunnel.host))

    def _relay(self, call: Call, event: events.ConnectionEvent) -> CommandGenerator[None]:
        client = self.context.client
        if event.connection not in (client, self._origin):
            return
        other = self._origin if event.connection is client else client
        if not isinstance(event, events.DataReceived):
            if event.connection.state and other.connected:
                yield commands.CloseTcpConnection(other, half_close=True)
            else:
                yield from self._close(None)
            return
        if other is client:
            call.bytes_received += len(event.data)
        else:
            yield from wait(self._client.gate.admit_part(call, size=len(event.data)))
            call.bytes_sent += len(event.data)
        yield commands.SendData(other, event.data)

    def _close(self, error: str | None) -> CommandGenerator[None]:
        self._over = True
        if self._call:
            self._client.finish(self._call, error)
        yield commands.CloseConnection(self._origin)
        yield commands.CloseConnection(self.context.client)
