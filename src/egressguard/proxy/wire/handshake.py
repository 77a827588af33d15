"""TLS handshakes, by mitmproxy's layers. Once one is done, its link moves the records itself."""

import re
from collections.abc import Callable
from typing import NamedTuple

from mitmproxy.proxy import commands, events
from mitmproxy.proxy.layer import CommandGenerator, Layer
from mitmproxy.proxy.layers import tls
from OpenSSL import SSL

from egressguard.proxy.wire.layers import LayerRunner, new_context
from egressguard.proxy.wire.link import Link, Receiver
from egressguard.proxy.wire.tls_records import Records


class Established(NamedTuple):
    sni: str | None
    is_http2: bool
    early: bytes  # what came with the end of the handshake


class TlsFailure(NamedTuple):
    cause: str
    error_type: str  # RFC 9209 section 2.3


def server_name(hello: bytes) -> tuple[bool, str | None]:
    """Whether these bytes hold a whole ClientHello, and the name in it. Raises ValueError."""
    parsed = tls.parse_client_hello(hello)
    return parsed is not None, parsed.sni if parsed else None


class _Inside(Layer):
    early = b""

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        if isinstance(event, events.DataReceived):
            self.early += event.data
        yield from ()


class Handshake(LayerRunner):
    def __init__(
        self,
        link: Link,
        start: Callable[[str | None], SSL.Connection],
        on_done: Callable[[Established | TlsFailure], None],
        *,
        with_client: bool,
    ) -> None:
        """`start` makes the OpenSSL connection, given the name that a client asks for."""
        context = new_context()
        self._inside = _Inside(context)
        self._tls = tls.ClientTLSLayer(context) if with_client else tls.ServerTLSLayer(context)
        self._tls.child_layer = self._inside
        self._start, self._on_done = start, on_done
        super().__init__(link, self._tls, self._tls.conn)
        self.feed(events.Start())

    def run(self, command: commands.Command) -> None:
        if not isinstance(command, commands.StartHook):
            raise TypeError(f"unexpected command {type(command).__name__}")
        if isinstance(command, tls.TlsStartClientHook | tls.TlsStartServerHook):
            command.data.ssl_conn = self._start(command.data.conn.sni)
        self._events.append(events.HookCompleted(command))

    def feed(self, event: events.Event) -> None:
        super().feed(event)
        peer, link = self._peer, self.link
        if peer.error:
            link.receiver = Receiver()
            self._on_done(_in_plain_words(peer.error))
        elif peer.tls_established:
            link.receiver, link.tls = Receiver(), Records(self._tls.tls)
            self._on_done(Established(peer.sni, peer.alpn == b"h2", self._inside.early))


def _in_plain_words(error: str) -> TlsFailure:
    """mitmproxy's own words quote Python objects, and options that we don't have."""
    if error.startswith("Certificate"):
        return TlsFailure(error, "tls_certificate_error")
    if "TLS version" in error:
        return TlsFailure("the TLS handshake failed: the origin offers neither TLS 1.2 nor 1.3", "tls_protocol_error")
    if error.startswith("OpenSSL"):
        reasons = ", ".join(re.findall(r"'([^']+)'\)", error)) or "no reason was given"
        return TlsFailure(f"the TLS handshake failed: {reasons}", "tls_protocol_error")
    return TlsFailure(error[:200], "destination_unavailable")
