"""A WebSocket after its handshake. No extension is negotiated, so a message's size on the wire is its real size."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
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

_FRAMES_A_TURN = 64  # before other connections get one
_HELD_SECONDS = 0.5  # after this, a side whose message is held is read on for its pings
_READ_AHEAD_BYTES = 8 * 1024 * 1024
_FRAME_BYTES = 200  # about what it takes to keep one, beside its data
_CLOSE_CODES = {"": CloseReason.GOING_AWAY, "request_too_large": CloseReason.MESSAGE_TOO_BIG}


class _Side:
    """As a Body, it sends each write as a message of the kind that it was last told."""

    def __init__(self, stream: RawStream, role: ConnectionType) -> None:
        self.stream, self.protocol = stream, Connection(role)
        self.is_text = True
        self.bytes_sent = 0
        self._parsed: Iterator[Event] = iter(())
        self._frames = 0
        self._backlog: deque[Event] = deque()  # read while a message was held
        self._backlog_bytes = 0
        self._ahead: asyncio.Task[None] | None = None

    @property
    def is_held(self) -> bool:
        return self._ahead is not None

    @asynccontextmanager
    async def holding(self, answer: Callable[[Event], bool]) -> AsyncIterator[None]:
        """For a step that may wait for a person. Meanwhile `answer` may take a frame out of turn."""

        def read_ahead() -> None:
            self._ahead = asyncio.create_task(self._read_ahead(answer))

        timer = asyncio.get_running_loop().call_later(_HELD_SECONDS, read_ahead)
        try:
            yield
        finally:
            timer.cancel()
            ahead, self._ahead = self._ahead, None
            if ahead:
                ahead.cancel()
                await asyncio.wait([ahead])

    async def _read_ahead(self, answer: Callable[[Event], bool]) -> None:
        while self._backlog_bytes < _READ_AHEAD_BYTES and (event := await self._receive()):
            self._backlog_bytes += _FRAME_BYTES + len(getattr(event, "data", b""))
            if not answer(event):
                self._backlog.append(event)
            await asyncio.sleep(0)

    async def next_event(self) -> Event | None:
        self._frames += 1
        if not self._frames % _FRAMES_A_TURN:
            await asyncio.sleep(0)
        if self._backlog:
            return self._backlog.popleft()
        self._backlog_bytes = 0
        return await self._receive()

    async def _receive(self) -> Event | None:
        """None at the end."""
        with suppress(Broken):
            while (event := next(self._parsed, None)) is None:
                if self.protocol.state is ConnectionState.CLOSED or not (data := await self.stream.read()):
                    return None
                self.protocol.receive_data(data)
                self._parsed = self.protocol.events()
            return event
        return None

    def send(self, event: Event) -> None:
        state = self.protocol.state
        is_a_reply_to_close = state is ConnectionState.REMOTE_CLOSING and isinstance(event, CloseConnection)
        if state is ConnectionState.OPEN or is_a_reply_to_close:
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
        while event := await self._client.next_event():
            if isinstance(event, Message):
                self._gather(message, event, "WebSocket message")
                gate.buffer(call, len(message))
                if event.message_finished:
                    payload, message = bytes(message), bytearray()
                    async with self._client.holding(self._answer_client):
                        payload = await self._clear(payload)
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
        while event := await self._origin.next_event():
            call.progress.bytes_received = self._origin.stream.bytes_received
            if isinstance(event, Message) and onward is not client:
                self._gather(message, event, "origin's WebSocket message")
                if event.message_finished:
                    client.is_text, payload, message = isinstance(event, TextMessage), bytes(message), bytearray()
                    async with self._origin.holding(self._relay_ping):
                        await onward.write(payload)
                continue
            if isinstance(event, CloseConnection):
                event = replace(event, reason=self._aside((event.reason or "").encode()).decode() or None)
            if not self._relay_ping(event):
                client.send(event)
            await client.stream.drain()

    def _answer_client(self, event: Event) -> bool:
        """Its ping can't be checked and sent on while its message is held."""
        if not isinstance(event, Ping):
            return False
        self._client.send(event.response())
        return True

    def _relay_ping(self, event: Event) -> bool:
        """Say whether the origin's frame was a ping or a pong, which need not wait for the messages before it."""
        if not isinstance(event, Ping | Pong):
            return False
        if isinstance(event, Ping) and self._client.is_held:  # the client's pong would wait too
            self._origin.send(event.response())
        else:
            self._client.send(replace(event, payload=self._aside(bytes(event.payload))))
        return True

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
