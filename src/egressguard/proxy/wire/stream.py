"""One side of one exchange. HTTP/1.1, HTTP/2 and a bare connection all look like this."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from egressguard.protocols.http import WRITTEN, Fields, RequestHead, ResponseHead
from egressguard.proxy.wire.link import Link, Receiver

_UNREAD_BYTES = 256 * 1024


class Broken(Exception):
    """The stream can't go on. The message is ours, and quotes none of the traffic."""


class BadFraming(Broken):
    """The peer is still there, and can be told so."""


class Unprocessed(Broken):
    """An HTTP/2 origin did not act on the request, so its client may safely send it again (RFC 9113 section 8.7)."""


class Stream:
    """A subclass's connection calls `received`, `ended` and `failed`. The exchange calls the rest."""

    is_http2 = False

    def __init__(self, link: Link) -> None:
        self.link = link
        self.trailers: Fields = ()
        self.bytes_received = 0
        self.is_complete = False  # all of the peer's message has come
        self.error: Broken | None = None
        self.on_failure: Callable[[Broken], None] | None = None
        self.head: ResponseHead | None = None  # an origin's
        self._pieces: list[bytes] = []
        self._unread = 0
        self._waiter: asyncio.Future[None] | None = None
        self._write: Callable[[bytes], Awaitable[None]] | None = None  # set while `feed_to` waits for a piece
        self._writing: asyncio.Task[None] | None = None

    def received(self, data: bytes) -> None:
        self.bytes_received += len(data)
        if self._write and self._waiter and not self._waiter.done():
            try:
                rest = self._write(data)
            except Exception as error:
                self._waiter.set_exception(error)
                return
            if rest is not WRITTEN:
                self._see_through(rest)
            return
        self._pieces.append(data)
        self._unread += len(data)
        if self._unread > _UNREAD_BYTES:
            self._hold_back()
        self.wake()

    def ended(self, data: bytes = b"", trailers: Fields = ()) -> None:
        """The last piece never takes the short cut, so that the exchange is on record before its client has it all."""
        self.is_complete, self.trailers, self._write = True, trailers, None
        if data:
            self.received(data)
        self.wake()

    def failed(self, error: Broken) -> None:
        if self.error is None:
            self.error = error
            self.wake()
            if self.on_failure:
                self.on_failure(error)

    def wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    @property
    def has_data(self) -> bool:
        return bool(self._pieces) or self.is_complete

    async def response(self) -> ResponseHead:
        while self.head is None:
            await self._next()
        return self.head

    async def read(self) -> bytes:
        """All that has come, or b"" at the end."""
        while not self._pieces:
            if self.is_complete:
                return b""
            await self._next()
        return self.take()

    async def feed_to(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        """Hand on the rest of the body. Only a piece that `write` makes wait needs a turn of the event loop."""
        try:
            while self._writing or self._pieces or not self.is_complete:
                if self._writing:
                    await self._writing
                    self._writing = None
                elif self._pieces:
                    await write(self.take())
                else:
                    self._write = write
                    await self._next()
                    self._write = None
        finally:
            writing, self._write, self._writing = self._writing, None, None
            if writing and writing.cancel():
                with suppress(asyncio.CancelledError):
                    await writing

    def write(self, data: bytes) -> Awaitable[None]:
        """Send it now. The result waits until there is room for more."""
        self.send(data)
        self.flush()
        if self.keeps_up:
            return WRITTEN
        return self.drain()

    @property
    def keeps_up(self) -> bool:
        return not self.link.is_congested

    async def drain(self) -> None:
        while not self.keeps_up:
            await self.link.next_change()

    def send_head(self, head: RequestHead | ResponseHead, *, has_body: bool) -> None:
        raise NotImplementedError

    def send(self, data: bytes) -> None:
        """It may wait for `flush`, to leave in one piece with what follows."""
        raise NotImplementedError

    def flush(self) -> None:
        pass

    def send_end(self, trailers: Fields = ()) -> None:
        raise NotImplementedError

    def abort(self, *, unprocessed: bool = False) -> None:
        """End it so that the peer can't take what it got for a whole message."""
        raise NotImplementedError

    def release(self) -> None:
        """The exchange is over."""
        self.on_failure, self._pieces = None, []

    def upgrade(self) -> "RawStream":
        """The connection itself, once this exchange has switched it to another protocol."""
        raise Broken("only HTTP/1.1 can switch protocols")

    def take(self) -> bytes:
        pieces, self._pieces, self._unread = self._pieces, [], 0
        self._let_flow()
        return b"".join(pieces)

    def _see_through(self, rest: Awaitable[None]) -> None:
        """A write that is not done at once goes on in a task, which may still end without waiting."""
        assert asyncio.iscoroutine(rest)
        writing = asyncio.Task(rest, loop=asyncio.get_running_loop(), eager_start=True)
        if not writing.done() or writing.exception():
            self._writing = writing
            self.wake()

    def _next(self) -> asyncio.Future[None]:
        if self.error:
            raise type(self.error)(*self.error.args)  # a new one, since a traceback on ours would keep its body alive
        self._waiter = asyncio.get_running_loop().create_future()
        return self._waiter

    def _hold_back(self) -> None:
        self.link.pause("unread")

    def _let_flow(self) -> None:
        self.link.resume("unread")


class RawStream(Stream, Receiver):
    def __init__(self, link: Link, early: bytes = b"", *, stays_half_open: bool = False) -> None:
        super().__init__(link)
        link.receiver, self.stays_half_open = self, stays_half_open
        self._let_flow()
        if early:
            self.received(early)
        if link.has_ended:
            self.ended()

    def closed(self, error: str | None) -> None:
        if error:
            self.failed(Broken(error))
        else:
            self.ended()

    def send(self, data: bytes) -> None:
        self.link.send(data)

    def send_end(self, trailers: Fields = ()) -> None:
        self.link.finish_sending()

    def abort(self, *, unprocessed: bool = False) -> None:
        self.link.close()
