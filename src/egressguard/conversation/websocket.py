"""The Responses API over WebSocket."""

from collections import deque
from contextlib import suppress
from dataclasses import replace
from typing import cast

from egressguard.content.errors import ContentError
from egressguard.conversation.request import Conversation
from egressguard.conversation.turn import Asked, Turn, is_read
from egressguard.core.decision import finding
from egressguard.gate.calls import Call, Progress
from egressguard.gate.gate import Gate
from egressguard.gate.inspector import Filter
from egressguard.protocols.events import dump, load
from egressguard.protocols.http import Body, Fields
from egressguard.protocols.models import Route
from egressguard.protocols.models.responses import Responses
from egressguard.traffic.body import Content
from egressguard.traffic.pipeline import RequestCheck

_MAX_OPEN_TURNS = 64
_MAX_PING_BYTES = 125
_RANDOM_PING_BYTES = 16  # a few random bytes can begin like JSON, and no request is this short


class ModelSocket(Conversation):
    """Many turns on one WebSocket. Each is on record as a request of its own."""

    def __init__(self, gate: Gate, call: Call, route: Route) -> None:
        super().__init__(gate, call, route)
        self._turns: dict[str, deque[Turn]] = {}  # by stream, oldest first

    def check(self, check: RequestCheck, content: Content) -> None:
        size = len(content.data)
        if size > _MAX_PING_BYTES or (size > _RANDOM_PING_BYTES and content.data.lstrip().startswith(b"{")):
            super().check(check, content)

    async def sending(self, body: bytes) -> bytes:
        if not (self._read and isinstance(self._read.history.document, dict)):
            return body
        fields = self._read.history.document
        call = self._call.sequel()
        call.progress = Progress(address=self._call.progress.address, bytes_sent=len(body))
        turn, body = await self._begin(call, body)
        await self._gate.scans.run(self._call, len(body), self._originals.read)  # so that no request is kept
        if turn and fields.get("type") == "response.create":
            if sum(map(len, self._turns.values())) >= _MAX_OPEN_TURNS:
                self._gate.refuse(
                    call, finding("request_too_large", f"more than {_MAX_OPEN_TURNS} turns are open at once")
                )
            self._gate.record_pass(call)
            turns = self._turns.setdefault(str(fields.get("stream_id")), deque())
            if turns and turns[0].call.id == self._call.id and not cast(Responses, turns[0].reply).has_begun:
                turns.popleft()  # it was made for an event between turns, and would take this one's reply
            turns.append(turn)
        return body

    def messages(self, onward: Body) -> Body:
        return _Messages(onward, self)

    async def deliver(self, message: bytes, onward: Body) -> None:
        self._gate.reconsider(self._call)
        if not (self._turns or is_read(self._call)):
            await onward.write(message)
            return
        stream = "None"
        if b'"stream_id"' in message:
            with suppress(ContentError, AttributeError):  # its turn will say that it can't be read
                stream = str(load(message, "a message").get("stream_id"))
        if stream not in self._turns:  # the server began this by itself
            unasked = replace(self._call, progress=Progress())
            asked = Asked(script_tools=self._script_tools, has_markers=bool(self._originals))
            self._turns[stream] = deque([Turn(self._gate, unasked, Responses, self._originals, asked)])
        turn = self._turns[stream][0]
        turn.call.progress.bytes_received += len(message)
        self._call.progress.waits += 1
        try:
            await (turn.reply_filter or turn.read(_Closing(onward, self, stream), None)).write(message)
        finally:
            self._call.progress.waits -= 1

    def close_turn(self, stream: str, error: str | None = None) -> None:
        turns = self._turns.get(stream)
        if not turns or not (error or turns[0].reply.has_ended):
            return
        turn = turns.popleft()
        if not turns:
            del self._turns[stream]
        if error:
            turn.break_off()
        else:
            turn.call.progress.status = 200
        if turn.call.id != self._call.id:
            self._gate.recorder.completed(turn.call, error)

    def last_words(self, status: int, code: str, message: str) -> tuple[bytes, Fields]:
        return dump(Responses.failure(status, code, message, 0).data), ()

    def finished(self, error: str | None) -> None:
        while self._turns:
            self.close_turn(next(iter(self._turns)), error or "the WebSocket closed")


class _Messages(Filter):
    def __init__(self, onward: Body, socket: ModelSocket) -> None:
        super().__init__(onward)
        self._socket = socket

    async def write(self, data: bytes) -> None:
        await self._socket.deliver(data, self.onward)


class _Closing(Filter):
    """Puts a turn on record before its last message goes on."""

    def __init__(self, onward: Body, socket: ModelSocket, stream: str) -> None:
        super().__init__(onward)
        self._socket, self._stream = socket, stream

    async def write(self, data: bytes) -> None:
        self._socket.close_turn(self._stream)
        await self.onward.write(data)
