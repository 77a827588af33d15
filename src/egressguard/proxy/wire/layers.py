"""Runs one of mitmproxy's layers over a link. A layer does no I/O: it takes events and yields commands."""

from collections import deque
from types import SimpleNamespace
from typing import Any

from mitmproxy.connection import Client, Connection, ConnectionState
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import Layer

from egressguard.proxy.wire.link import Link, Receiver

# The only options that mitmproxy's layers read here. None of the user's reach them.
_OPTIONS: Any = SimpleNamespace(validate_inbound_headers=True, normalize_outbound_headers=True, http2_ping_keepalive=0)


def new_context() -> Context:
    context = Context(Client(peername=("", 0), sockname=("", 0), state=ConnectionState.OPEN), _OPTIONS)
    context.server.state = ConnectionState.OPEN
    return context


class LayerRunner(Receiver):
    def __init__(self, link: Link, layer: Layer, peer: Connection) -> None:
        self.link, self._layer, self._peer = link, layer, peer
        self._events: deque[events.Event] = deque()
        self._is_running = False
        link.receiver = self

    def received(self, data: bytes) -> None:
        self.feed(events.DataReceived(self._peer, data))

    def closed(self, error: str | None) -> None:
        self.feed(events.ConnectionClosed(self._peer))

    def feed(self, event: events.Event) -> None:
        self._events.append(event)
        if self._is_running:
            return
        self._is_running, closes = True, False
        outgoing: list[bytes] = []
        try:
            while self._events:
                for command in self._layer.handle_event(self._events.popleft()):
                    if isinstance(command, commands.SendData):
                        outgoing.append(command.data)
                    elif isinstance(command, commands.CloseConnection):
                        closes = True
                    elif not isinstance(command, commands.Log):  # mitmproxy's log lines quote traffic
                        self.run(command)
        finally:
            self._is_running = False
        self.link.send(b"".join(outgoing))
        if closes:
            self.link.close()

    def run(self, command: commands.Command) -> None:
        raise NotImplementedError
