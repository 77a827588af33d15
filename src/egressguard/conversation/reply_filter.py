"""Passes a response's body through a Reply, whatever its compression and framing."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from egressguard.content.decoding.codings import Broken, Member, content_codings, form_of
from egressguard.content.errors import ContentError, TooLarge, Unreadable
from egressguard.core.decision import Action, decide, finding
from egressguard.gate.calls import Call
from egressguard.gate.gate import Gate
from egressguard.gate.inspector import Filter
from egressguard.gate.recorder import fields_of
from egressguard.protocols import aws_events
from egressguard.protocols.events import (
    MISSHAPEN,
    USUAL_EVENT,
    Event,
    Framing,
    JsonArray,
    Reply,
    ServerSentEvents,
    dump,
    load,
)
from egressguard.protocols.http import Body, Fields, ResponseHead
from egressguard.state.store import StoreError

_T = TypeVar("_T")
_FAULTS = (ContentError, StoreError, *MISSHAPEN)
_REVIEW_BEAT_SECONDS = 1
_QUIET_SECONDS = 20  # a long call is held while it streams, and clients give up on a silent stream
_ACCOUNTED_BYTES = 1024 * 1024  # past this, what is held counts against the proxy's memory


class _Inflater:
    def __init__(self, coding: str) -> None:
        self._coding = coding
        self._member: Member | None = None
        self._start = b""

    def feed(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        for data in pieces:
            data, self._start = self._start + data, b""
            while data:
                if self._member is None and len(data) < 2:  # too little to tell the forms of deflate apart
                    self._start = data
                    break
                self._member = member = self._member or Member(form_of(self._coding, data))
                try:
                    yield from member.feed(data)
                except Broken:
                    raise Unreadable(f"its {self._coding} data is broken") from None
                if not member.ended:
                    break
                self._member, data = None, member.unused


class ReplyFilter(Filter):
    """Unless it `enforces`, every byte goes on as it came, and a reply that can't be read is only reported."""

    def __init__(
        self,
        onward: Body,
        gate: Gate,
        call: Call,
        reply: Reply,
        head: ResponseHead | None,
        *,
        enforces: bool,
        is_strict: bool = True,
        settle_up: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Without a head, each write is one WebSocket message.

        Unless it `is_strict`, a reply that can't be read goes on as it came, where that is still possible.
        """
        super().__init__(onward)
        self._gate, self._call, self._reply, self._head = gate, call, reply, head
        self._enforces, self._is_strict, self._settle_up = enforces, is_strict, settle_up
        self._framing: Framing | None = None
        if head is None:
            self._framing = Framing()
        self._has_started = head is None
        self._is_reading = True
        self._is_between_events = False  # of an uncompressed stream, of which all that has come has gone on
        self._inflaters: list[_Inflater] = []
        self._ready: list[bytes] = []  # cleared to go on
        self._raw, self._document = bytearray(), bytearray()  # until the framing is known, and for a whole reply
        self._held_bytes = self.bytes_read = 0
        self._max_bytes, self._is_accounted = call.enforced.secrets.max_body_bytes, False
        self._sent_at = time.monotonic()

    async def start(self) -> None:
        assert self._head
        content_type = self._head.get(b"content-type").lower()
        try:
            self._open(content_type)
        except _FAULTS as error:
            self._give_up(error)
        if self._framing or not self._is_reading:
            await self._start()

    def write(self, data: bytes) -> Awaitable[None]:
        usual = self._is_between_events and USUAL_EVENT.fullmatch(data)
        if usual and self._reply.take_words(usual[1], usual[2]):
            self._sent_at = time.monotonic()
            return self.onward.write(data)
        return self._write(data)

    async def _write(self, data: bytes) -> None:
        self._is_between_events = False
        if not self._has_started:
            self._raw += data
        try:
            if self._is_reading:
                await self._read(data)
        except _FAULTS as error:
            self._give_up(error)
        if not self._enforces and (self._framing or not self._is_reading):
            if not self._has_started:
                data = bytes(self._raw)
                await self._start()
            await self.onward.write(data)
        if isinstance(self._framing, ServerSentEvents) and self._has_started and not self._inflaters:
            reply = self._reply
            self._is_between_events = not (self._framing.pending or reply.is_holding or reply.is_unsettled)

    async def end(self, trailers: Fields) -> None:
        try:
            if self._is_reading:
                await self._finish()
        except _FAULTS as error:
            self._give_up(error)
        if not self._has_started:
            await self._start()
            await self.onward.write(bytes(self._raw))
        await self.onward.end(trailers)

    async def keeping_alive(self, step: Coroutine[Any, Any, _T]) -> _T:
        """For judging a call, which may wait for a person. Meanwhile the client gets what came before, and beats."""
        check = asyncio.Task(step, loop=asyncio.get_running_loop(), eager_start=True)
        try:
            while self._framing and not check.done():
                await self._send()
                await asyncio.wait([check], timeout=_REVIEW_BEAT_SECONDS)
                if not check.done():
                    self._ready.append(self._framing.heartbeat(self._reply.heartbeat()))
            return await check
        finally:
            if check.cancel():
                with suppress(asyncio.CancelledError):
                    await check

    async def interject(self, event: Event) -> None:
        """Send an event of our own between the server's."""
        if self._framing:
            self._ready.append(self._framing.encode(event))
            await self._send()

    def last_words(self, status: int, code: str, message: str) -> tuple[bytes, Fields] | None:
        if self._enforces and self._framing and (event := self._reply.error(status, code, message)):
            return self._framing.last_words(event), ()
        return None

    def _give_up(self, error: Exception) -> None:
        if not (self._is_strict or self._has_started):
            self._enforces = False
        if isinstance(error, StoreError) and self._enforces:
            raise error
        cause = "a field is missing or of the wrong type"
        if isinstance(error, ContentError | StoreError):
            cause = str(error)
        found = finding("response_unreadable", f"the reply can't be checked: {cause}", "response")
        found = found.masked(self._call.check.secrets.scanner.mask)
        if self._enforces:
            self._gate.refuse(self._call, found)
        self._is_reading = False
        warning = decide([finding(found.rule, found.message, found.where, action=Action.WARN)])
        self._gate.recorder.decision(warning, fields_of(self._call.sequel()))

    def _open(self, content_type: bytes) -> None:
        assert self._head
        self._inflaters = list(map(_Inflater, content_codings(self._head.encoding)))
        if content_type.startswith(aws_events.CONTENT_TYPE):
            self._framing = aws_events.AwsEvents(wraps=self._reply.wraps_aws_events)
        elif content_type.startswith(b"text/event-stream"):
            self._framing = ServerSentEvents()

    async def _start(self) -> None:
        if self._has_started or not self._head:
            return
        self._has_started = True
        if self._enforces and self._framing:  # the length is not known until every call is judged
            if self._head.get(b"content-length") and not self._head.is_http2:
                self._head.set(b"Connection", b"close")
            self._head.remove(b"content-length", b"content-encoding")
        await self.onward.start()

    async def _read(self, data: bytes) -> None:
        if not self._has_started:  # compressed data may inflate to nothing
            self._hold(max(self._held_bytes, len(self._raw) - len(data)))
        pieces: Iterable[bytes] = [data]
        for inflater in self._inflaters:
            pieces = inflater.feed(pieces)
        for piece in pieces:
            self.bytes_read += len(piece)
            self._hold(self._held_bytes + len(piece))
            if self._framing is None:
                self._document += piece
                self._framing = _framing_of(self._document, self._reply)
                if self._framing is None:
                    continue
                piece = bytes(self._document)
            await self._pass_on(self._framing, self._framing.feed(piece))

    async def _finish(self) -> None:
        if self._framing:
            await self._pass_on(self._framing, self._framing.finish())
            if self._is_strict or self._reply.is_holding or not self._enforces:
                self._reply.finish()
            return
        assert self._head
        document = load(bytes(self._document), "it")
        if await self._reply.whole(document) and self._enforces:
            self._raw = bytearray(dump(document))
            self._head.restate_length(len(self._raw))
        if self._settle_up:
            await self._settle_up()

    async def _pass_on(self, framing: Framing, events: Iterable[Event]) -> None:
        try:
            for event in events:
                for item in await self._reply.take(event):
                    self._ready.append(item.raw or framing.encode(item))
        except ContentError:
            await self._send()
            raise
        if not self._reply.is_holding:
            self._hold(len(framing.pending))
        elif not self._ready and time.monotonic() - self._sent_at > _QUIET_SECONDS:
            self._ready.append(framing.heartbeat(self._reply.heartbeat()))
        await self._send()

    async def _send(self) -> None:
        ready, self._ready = self._ready, []
        if ready and self._reply.is_unsettled and self._settle_up:
            await self._settle_up()
        if ready and self._enforces:
            if not self._has_started:
                await self._start()
            if self._head:  # unlike a WebSocket's messages, these can go as one
                ready = [b"".join(ready)]
            for message in ready:
                await self.onward.write(message)
            self._sent_at = time.monotonic()

    def _hold(self, size: int) -> None:
        self._held_bytes = size
        if size > self._max_bytes:
            raise TooLarge(f"more than the limit of {self._max_bytes} bytes would have to be held")
        if (size > _ACCOUNTED_BYTES or self._is_accounted) and self._head and self._enforces:
            self._is_accounted = size > _ACCOUNTED_BYTES
            self._gate.buffer(self._call, size)
            self._gate.budget.arrived(self._call)  # a slow model is no stalled client


def _framing_of(start: bytearray, reply: Reply) -> Framing | None:
    """Some servers state no type. None for a whole reply, or if it is too soon to say."""
    first = bytes(start[:4096]).lstrip(b"\xef\xbb\xbf \t\r\n")[:1]
    if first in (b"", b"{"):
        return None
    if first == b"\0":
        return aws_events.AwsEvents(wraps=reply.wraps_aws_events)
    if first == b"[":
        return JsonArray()
    return ServerSentEvents()
