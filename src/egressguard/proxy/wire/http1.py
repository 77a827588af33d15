"""HTTP/1 connections, with a client and with an origin. Each has one stream at a time."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Protocol

from egressguard.core.decision import Finding, finding
from egressguard.protocols.http import WRITTEN, Fields, RequestHead, ResponseHead
from egressguard.proxy.wire import heads
from egressguard.proxy.wire.bodies import BodyReader, body_reader
from egressguard.proxy.wire.heads import CHUNKED, END_OF_HEAD, MAX_REQUEST_HEAD_BYTES, UNTIL_CLOSE
from egressguard.proxy.wire.link import Link, Receiver
from egressguard.proxy.wire.stream import BadFraming, Broken, RawStream, Stream

_REQUEST_START = re.compile(rb"[A-Za-z_-]{1,32}(?: |\Z)")


class Listener(Protocol):
    """Whom a client's connection tells what it reads."""

    @property
    def is_last_request(self) -> bool: ...
    def on_request(self, stream: Stream, head: RequestHead) -> None: ...
    def on_malformed(self, cause: Finding, stream: Stream | None) -> None: ...
    def linger(self) -> None: ...


class _Connection(Receiver):
    def __init__(self, link: Link) -> None:
        self.link, link.receiver = link, self
        self.stream: _Stream | None = None
        self.buffer = bytearray()
        self.closes = False  # after this exchange
        self._searched = 0  # this much of the buffer holds no end of a head
        self._body: BodyReader | None = None

    def received(self, data: bytes) -> None:
        body, stream = self._body, self.stream
        if body is None or stream is None:
            self.buffer += data
            self.read_head()
            return
        try:
            content, rest = body.feed(data)
        except ValueError as error:
            self._body, self.closes, self.link.receiver = None, True, Receiver()
            stream.failed(BadFraming(error))
            return
        if rest is not None:
            self._body, self.buffer = None, bytearray(rest)
            stream.ended(content, body.trailers)
        elif content:
            stream.received(content)

    def read_head(self) -> None:
        raise NotImplementedError

    def sending_head(self, stream: "_Stream", head: RequestHead | ResponseHead) -> None:
        pass

    def release(self, stream: "_Stream") -> None:
        raise NotImplementedError

    def take_buffer(self) -> bytes:
        data, self._searched = bytes(self.buffer), 0
        self.buffer.clear()
        return data

    def _take_head(self, limit: int) -> bytes | None:
        """A head that trickles in is searched only where it has grown."""
        end = END_OF_HEAD.search(self.buffer, self._searched, limit)
        if end is None:
            self._searched = max(0, len(self.buffer) - 2)
            return None
        block, self._searched = bytes(self.buffer[: end.end()]), 0
        del self.buffer[: len(block)]
        return block

    def _read_body(self, stream: Stream, length: int, *, is_request: bool) -> None:
        if not length:
            stream.ended()
            return
        self._body = body_reader(length, is_request=is_request)
        if self.buffer:
            self.received(self.take_buffer())


class _Stream(Stream):
    def __init__(self, connection: _Connection) -> None:
        super().__init__(connection.link)
        self.is_sent = False
        self._connection = connection
        self._unsent: list[bytes] = []
        self._framing = 0

    def send_head(self, head: RequestHead | ResponseHead, *, has_body: bool) -> None:
        self._connection.sending_head(self, head)
        framing, closes = heads.framing_of(head)
        self._framing = framing if has_body else 0
        self._connection.closes |= closes or self._framing == UNTIL_CLOSE
        self._unsent.append(heads.write_head(head))

    def send(self, data: bytes) -> None:
        if data:  # an empty chunk would end a chunked body
            self._unsent.append(b"%x\r\n%s\r\n" % (len(data), data) if self._framing == CHUNKED else data)

    def flush(self) -> None:
        self.link.send(b"".join(self._unsent))
        self._unsent.clear()

    def write(self, data: bytes) -> Awaitable[None]:
        if self._unsent or self._framing != CHUNKED or not data:
            return super().write(data)
        self.link.send(b"%x\r\n%s\r\n" % (len(data), data))
        if self.link.is_congested:
            return self.drain()
        return WRITTEN

    def send_end(self, trailers: Fields = ()) -> None:
        if self._framing == CHUNKED:
            self._unsent.append(b"\r\n".join([b"0", *map(b": ".join, trailers), b"\r\n"]))
        self.is_sent = True
        self.flush()

    def abort(self, *, unprocessed: bool = False) -> None:
        if self._framing == UNTIL_CLOSE:
            self.link.reset()
        else:
            self.flush()
            self.link.close()

    def release(self) -> None:
        super().release()
        if self._connection.stream is self:
            self._let_flow()
            self._connection.release(self)

    def upgrade(self) -> RawStream:
        self.flush()
        early, self._connection.stream = self._connection.take_buffer(), None
        self.link.resume("pipelined")
        return RawStream(self.link, early)


class Http1FromClient(_Connection):
    slice_bytes = 64 * 1024

    def __init__(self, link: Link, listener: Listener) -> None:
        super().__init__(link)
        self._listener = listener
        self._is_due = False

    def closed(self, error: str | None) -> None:
        self.buffer.clear()
        if self.stream:
            self.stream.failed(Broken("the client left"))

    def read_head(self) -> None:
        if self.stream or self._is_due:
            if len(self.buffer) > MAX_REQUEST_HEAD_BYTES:
                self.link.pause("pipelined")
            return
        if self.buffer.startswith((b"\r", b"\n")):  # RFC 9112 section 2.2
            self.buffer = self.buffer.lstrip(b"\r\n")
        if self.buffer and not _REQUEST_START.match(self.buffer):
            self._reject(finding("request_unreadable", "only HTTP and TLS can cross the proxy", "request"))
        elif block := self._take_head(MAX_REQUEST_HEAD_BYTES):
            self._start(block)
        elif len(self.buffer) > MAX_REQUEST_HEAD_BYTES:
            message = f"the header block is larger than {MAX_REQUEST_HEAD_BYTES} bytes"
            self._reject(finding("request_too_large", message, "headers"))
        else:
            self.link.resume("pipelined")

    def sending_head(self, stream: _Stream, head: RequestHead | ResponseHead) -> None:
        is_last = not stream.is_complete or self._listener.is_last_request
        if is_last and isinstance(head, ResponseHead) and head.status >= 200:
            head.set(b"Connection", b"close")

    def release(self, stream: _Stream) -> None:
        self.stream = None
        if self.closes or not (stream.is_sent and stream.is_complete):
            # Closing with input unread would reset the connection, and the answer could be lost.
            self.link.receiver = Receiver()
            self.buffer.clear()
            self.link.resume("pipelined")
            self.link.finish_sending()
            self._listener.linger()
        elif self.buffer:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._read_next)

    def _read_next(self) -> None:
        self._is_due = False
        if not self.link.is_closing:
            self.read_head()

    def _start(self, block: bytes) -> None:
        try:
            head, length, self.closes = heads.read_request_head(block)
        except ValueError as error:
            self._reject(finding("request_unreadable", str(error), "request"))
            return
        stream = self.stream = _Stream(self)
        self.link.resume("pipelined")
        self._read_body(stream, length, is_request=True)
        self._listener.on_request(stream, head)

    def _reject(self, cause: Finding) -> None:
        self.stream = _Stream(self)
        self._listener.on_malformed(cause, self.stream)


class Http1ToOrigin(_Connection):
    def __init__(self, link: Link, on_idle: Callable[["Http1ToOrigin"], None]) -> None:
        super().__init__(link)
        self.has_heard = False  # any byte of an answer to the current request
        self._on_idle = on_idle
        self._answers_head = False

    def open_stream(self) -> Stream:
        self.stream, self.has_heard = _Stream(self), False
        return self.stream

    def closed(self, error: str | None) -> None:
        stream, body = self.stream, self._body
        self.closes, self._body = True, None
        if stream and body and body.ends_with_connection and not error:
            stream.ended()
        elif stream and not stream.is_complete:
            cause = "the response is cut short" if self.has_heard else "server closed connection"
            stream.failed(Broken(error or cause))

    def sending_head(self, stream: _Stream, head: RequestHead | ResponseHead) -> None:
        self._answers_head = isinstance(head, RequestHead) and head.method == b"HEAD"

    def read_head(self) -> None:
        stream, self.has_heard = self.stream, True
        if stream is None:
            self.link.close()  # an origin has nothing to say between exchanges
            return
        try:
            while stream.head is None and (block := self._take_head(heads.MAX_RESPONSE_HEAD_BYTES)):
                head, length, closes = heads.read_response_head(block.lstrip(b"\r\n"), answers_head=self._answers_head)
                # Interim ones are dropped: the proxy sends its own 100, and many clients take a 103 for the answer.
                if head.status >= 200 or head.status == 101:
                    # An origin that answers early may never read the rest of the request.
                    stream.head, self.closes = head, self.closes or closes or not stream.is_sent
                    stream.wake()
                    self._read_body(stream, length, is_request=False)
            if len(self.buffer) > heads.MAX_RESPONSE_HEAD_BYTES:
                if stream.head is None:
                    raise ValueError("the response's header block is too large")
                self.link.pause("pipelined")
        except ValueError as error:
            stream.failed(Broken(error))
            self.link.close()

    def release(self, stream: _Stream) -> None:
        self.stream = None
        if self.closes or self.buffer or self.link.is_congested or not (stream.is_sent and stream.is_complete):
            self.link.receiver = Receiver()
            self.link.close()
        else:
            self._on_idle(self)
