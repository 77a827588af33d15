"""A WebSocket after its handshake. No extension is negotiated, so a message's size on the wire is its real size."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace

from wsproto import ConnectionType
from wsproto.connection import Connection, ConnectionState
from wsproto.events import BytesMessage, CloseConnection, Event, Message, Ping, Pong, TextMessage
from wsproto.frame_protocol import CloseReason

from egressguard.core.decision import finding
from egressguard.gate.calls import Call
from egressguard.gate.gate import Gate
from egressguard.protocols.http import Body, Fields
from egressguard.proxy.wire.stream import Broken, RawStream
from egressguard.traffic.body import too_large

_CAN_CLOSE = (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING)
_FRAMES_A_TURN = 64  # before other connections get one
_CLOSE_CODES = {"": CloseReason.GOING_AWAY, "request_too_large": CloseReason.MESSAGE_TOO_BIG}


class _Side:
    """As a Body, it sends each write as a message of the kind that it was last told."""

    def __init__(self, stream: RawStream, role: ConnectionType) -> None:
        self.stream, self.protocol = stream, Connection(role)
        self.is_text = True
        self.bytes_sent = 0

    async def events(self) -> AsyncIterator[Event]:
        try:
            while self.protocol.state is not ConnectionState.CLOSED and (data := await self.stream.read()):
                self.protocol.receive_data(data)
                for count, event in enumerate(self.protocol.events(), 1):
                    yield event
                    if not count % _FRAMES_A_TURN:
                        await asyncio.sleep(0)
        except Broken:
            return

    def send(self, event: Event) -> None:
        state = self.protocol.state
        if state in _CAN_CLOSE if isinstance(event, CloseConnection) else state is ConnectionState.OPEN:
            self.stream.send(data := self.protocol.send(event))
            self.bytes_sent += len(data)

    async def start(self) -> None:
        pass

    async def write(self, data: bytes) -> None:
        self.send(TextMessage(data.decode()) if self.is_text else BytesMessage(data))
        await self.stream.drain()

    async def end(self, trailers: Fields) -> None:
        pass


class WebSocketRelay:
    def __init__(self, gate: Gate, call: Call, client: RawStream, origin: RawStream) -> None:
        self._gate, self._call = gate, call
        self._client, self._origin = _Side(client, ConnectionType.SERVER), _Side(origin, ConnectionType.CLIENT)

    async def from_client(self) -> None:
        gate, call, origin, message = self._gate, self._call, self._origin, bytearray()
        async for event in self._client.events():
            if isinstance(event, Message):
                self._gather(message, event, "WebSocket message")
                gate.buffer(call, len(message))
                if event.message_finished:
                    payload, message = await self._clear(bytes(message)), bytearray()
                    for inspector in call.inspectors:
                        payload = await inspector.sending(payload)
                    origin.is_text = isinstance(event, TextMessage)
                    await origin.write(payload)
                    gate.budget.release(call)
            elif isinstance(event, Ping | Pong):
                origin.send(replace(event, payload=(await self._clear(bytes(event.payload)))[:125]))
                await origin.stream.drain()
            elif isinstance(event, CloseConnection):
                if self._client.protocol.state is ConnectionState.OPEN:  # wsproto reports a parse error as a close
                    gate.refuse(call, finding("request_unreadable", "a WebSocket frame is not valid"))
                origin.send(
                    CloseConnection(event.code, (await self._clear((event.reason or "").encode())).decode() or None)
                )
            call.progress.bytes_sent = origin.bytes_sent
        origin.stream.ended()  # so that the other direction ends too

    async def from_origin(self) -> None:
        call, client, message = self._call, self._client, bytearray()
        onward: Body = client
        for inspector in reversed(call.inspectors):
            onward = inspector.messages(onward)
        async for event in self._origin.events():
            call.progress.bytes_received = self._origin.stream.bytes_received
            if isinstance(event, Message) and onward is not client:
                self._gather(message, event, "origin's WebSocket message")
                if event.message_finished:
                    client.is_text, payload, message = isinstance(event, TextMessage), bytes(message), bytearray()
                    await onward.write(payload)
                continue
            if isinstance(event, Ping | Pong):
                event = replace(event, payload=self._aside(bytes(event.payload)))
            elif isinstance(event, CloseConnection):
                event = replace(event, reason=self._aside((event.reason or "").encode()).decode() or None)
            client.send(event)
            await client.stream.drain()

    def close(self, rule: str, reason: str, last_message: bytes) -> None:
        """`rule` is empty where no rule is the cause."""
        if last_message:
            self._client.send(TextMessage(last_message.decode()))
        self._client.send(
            CloseConnection(_CLOSE_CODES.get(rule, CloseReason.POLICY_VIOLATION), reason if rule else None)
        )
        self._origin.send(CloseConnection(CloseReason.GOING_AWAY))

    def release(self) -> None:
        self._client.stream.abort()
        self._origin.stream.abort()

    def _gather(self, message: bytearray, piece: Message, what: str) -> None:  # type: ignore[type-arg]
        message += piece.data.encode() if isinstance(piece.data, str) else piece.data
        if len(message) > (limit := self._call.enforced.secrets.max_body_bytes):
            self._gate.refuse(self._call, too_large(what, limit))

    async def _clear(self, payload: bytes) -> bytes:
        return await self._gate.admit_part(self._call, payload, is_message=True) if payload else b""

    def _aside(self, payload: bytes) -> bytes:
        for inspector in self._call.inspectors:
            payload = inspector.aside(payload)
        return payload
