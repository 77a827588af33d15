"""What an inspector can do to an exchange. Each default leaves it alone."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from egressguard.core.decision import Decision
from egressguard.protocols.http import Answer, Body, Fields, RequestHead, ResponseHead
from egressguard.traffic.body import Content
from egressguard.traffic.pipeline import RequestCheck


class Upload(Protocol):
    """A request's body that goes on before it has ended. Each method returns the bytes that are cleared to leave."""

    async def feed(self, data: bytes) -> bytes: ...
    async def finish(self) -> bytes: ...


class Filter:
    """A Body that passes everything on. A subclass overrides what it holds or rewrites."""

    def __init__(self, onward: Body) -> None:
        self.onward = onward

    async def start(self) -> None:
        await self.onward.start()

    def write(self, data: bytes) -> Awaitable[None]:
        return self.onward.write(data)

    async def end(self, trailers: Fields) -> None:
        await self.onward.end(trailers)


class Held(Filter):
    """Goes on once `note` has seen all of it, since the client's next request may use what it says."""

    def __init__(self, onward: Body, note: Callable[[bytes], Awaitable[None]], max_bytes: int) -> None:
        """A body past `max_bytes` goes on unseen."""
        super().__init__(onward)
        self._note, self._max_bytes = note, max_bytes
        self._held: bytearray | None = bytearray()

    async def write(self, data: bytes) -> None:
        if self._held is not None:
            self._held += data
            if len(self._held) <= self._max_bytes:
                return
            data, self._held = bytes(self._held), None
        await self.onward.write(data)

    async def end(self, trailers: Fields) -> None:
        if body := bytes(self._held or b""):
            await self._note(body)
            await self.onward.write(body)
        await self.onward.end(trailers)


class Inspector:
    """One is made for each exchange that it wants. An async method may hold, wait, rewrite, or raise Refused."""

    needs_whole_body = False  # so a body past the limit is refused, even for a host in stream_uploads
    streams_after: float | None = None  # seconds after which an unfinished body goes through `upload`

    async def arriving(self, body: bytes) -> None:
        """The request is about to be checked. `check` follows only if it has a body."""

    def check(self, check: RequestCheck, content: Content) -> None:
        """Add findings about a whole body or a message. This may run in a thread, and must do no I/O."""

    async def sending(self, body: bytes) -> bytes:
        """A whole body or a message has passed its checks and been redacted. Returns what to send."""
        return body

    def upload(self) -> Upload:
        raise NotImplementedError

    def request_head(self, head: RequestHead) -> None:
        """Change the head that the origin gets."""

    def response(self, head: ResponseHead, onward: Body) -> Body:
        """Where the response's body should go. A body that no inspector takes is relayed at the least cost."""
        return onward

    def messages(self, onward: Body) -> Body:
        """The same for an origin's WebSocket messages. Each write is a whole message."""
        return onward

    def aside(self, payload: bytes) -> bytes:
        """The payload of a WebSocket ping, pong or close from the origin."""
        return payload

    def refusal(self, decision: Decision, usual: Answer) -> Answer:
        """A refusal in the words of the inspector's own protocol."""
        return usual

    def last_words(self, status: int, code: str, message: str) -> tuple[bytes, Fields] | None:
        """The data and the trailers with which to end a response that has begun and can't go on."""
        return None

    def finished(self, error: str | None) -> None:
        """The exchange is over, however it ended."""
