"""Relays a WebSocket. Whatever the client sends is checked first: messages, pings, pongs and close reasons."""

from collections.abc import Callable
from dataclasses import replace

from mitmproxy.proxy.layer import CommandGenerator
from wsproto.connection import Connection, ConnectionState, ConnectionType
from wsproto.events import BytesMessage, CloseConnection, Event, Message, Ping, Pong, TextMessage
from wsproto.frame_protocol import CloseReason

from egressguard.core.decision import Decision, finding
from egressguard.proxy.call import Call
from egressguard.proxy.driver import wait
from egressguard.proxy.gate import Gate
from egressguard.proxy.refusal import summary
from egressguard.proxy.uploads import too_large
from egressguard.traffic.echo import EchoMask

Send = Callable[[bytes], CommandGenerator[None]]
_CAN_SEND = (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING)


def _payload(message: Message) -> bytes:  # type: ignore[type-arg]
    return message.data.encode() if isinstance(message.data, str) else bytes(message.data)


def _like(message: Event, payload: bytes) -> Event:
    return TextMessage(payload.decode()) if isinstance(message, TextMessage) else BytesMessage(payload)


class WebSocketRelay:
    """No extension is negotiated, so a message's size on the wire is its real size."""

    def __init__(self, gate: Gate, call: Call, mask: EchoMask | None, to_client: Send, to_origin: Send) -> None:
        self._gate = gate
        self._call = call
        self._mask = mask
        self._to_client, self._to_origin = to_client, to_origin
        self._client, self._origin = Connection(ConnectionType.SERVER), Connection(ConnectionType.CLIENT)
        self._outbound, self._inbound = bytearray(), bytearray()

    @property
    def is_over(self) -> bool:
        return self._client.state is ConnectionState.CLOSED or self._origin.state is ConnectionState.CLOSED

    def from_client(self, data: bytes) -> CommandGenerator[None]:
        self._client.receive_data(data)
        for event in self._client.events():
            if isinstance(event, Message):
                yield from self._message_from_client(event)
            elif isinstance(event, Ping | Pong):
                cleared = yield from self._clear(bytes(event.payload))
                yield from self._send_to_origin(replace(event, payload=cleared[:125]))
            elif isinstance(event, CloseConnection):
                if self._client.state is ConnectionState.OPEN:  # wsproto reports a parse error as a close
                    self._gate.refuse(self._call, finding("request_unreadable", "a WebSocket frame is not valid"))
                reason = yield from self._clear((event.reason or "").encode())
                yield from self._send_to_origin(CloseConnection(event.code, reason.decode() or None))
                return

    def from_origin(self, data: bytes) -> CommandGenerator[None]:
        self._origin.receive_data(data)
        for event in self._origin.events():
            for shown in self._masked(event, self._mask) if self._mask else [event]:
                yield from self._send_to_client(shown)
            if isinstance(event, CloseConnection):
                return

    def close_for(self, decision: Decision) -> CommandGenerator[None]:
        too_big = decision.rule_id == "request_too_large"
        code = CloseReason.MESSAGE_TOO_BIG if too_big else CloseReason.POLICY_VIOLATION
        yield from self._send_to_client(CloseConnection(code, summary(decision)))
        yield from self._send_to_origin(CloseConnection(CloseReason.GOING_AWAY))

    def go_away(self) -> CommandGenerator[None]:
        yield from self._send_to_client(CloseConnection(CloseReason.GOING_AWAY))
        yield from self._send_to_origin(CloseConnection(CloseReason.GOING_AWAY))

    def _message_from_client(self, piece: Message) -> CommandGenerator[None]:  # type: ignore[type-arg]
        self._outbound += _payload(piece)
        limit = self._call.enforced.secrets.max_body_bytes
        if len(self._outbound) > limit:
            self._gate.refuse(self._call, too_large("WebSocket message", limit))
        self._gate.buffer(self._call, len(self._outbound))
        if piece.message_finished:
            payload, self._outbound = bytes(self._outbound), bytearray()
            cleared = yield from self._clear(payload)
            yield from self._send_to_origin(_like(piece, cleared))
            self._gate.buffer(self._call, 0)

    def _clear(self, payload: bytes) -> CommandGenerator[bytes]:
        return (yield from wait(self._gate.admit_part(self._call, payload, is_message=True))) if payload else b""

    def _masked(self, event: Event, mask: EchoMask) -> list[Event]:
        if isinstance(event, Ping | Pong):
            return [replace(event, payload=mask.whole(bytes(event.payload)))]
        if isinstance(event, CloseConnection):
            return [replace(event, reason=mask.whole((event.reason or "").encode()).decode() or None)]
        if not isinstance(event, Message):
            return []
        self._inbound += _payload(event)
        if len(self._inbound) > (limit := self._call.enforced.secrets.max_body_bytes):
            self._gate.refuse(self._call, too_large("origin's WebSocket message", limit))
        if not event.message_finished:
            return []
        payload, self._inbound = bytes(self._inbound), bytearray()
        return [_like(event, mask.whole(payload))]

    def _send_to_client(self, event: Event) -> CommandGenerator[None]:
        if _accepts(self._client, event):
            yield from self._to_client(self._client.send(event))

    def _send_to_origin(self, event: Event) -> CommandGenerator[None]:
        if _accepts(self._origin, event):
            yield from self._to_origin(self._origin.send(event))


def _accepts(side: Connection, event: Event) -> bool:
    return side.state in _CAN_SEND if isinstance(event, CloseConnection) else side.state is ConnectionState.OPEN
