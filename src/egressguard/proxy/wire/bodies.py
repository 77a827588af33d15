"""Finds the content and the end of an HTTP/1 body. `feed` gives the content, and once it has ended, what follows it."""

from types import SimpleNamespace

import httptools

from egressguard.protocols.http import Fields
from egressguard.proxy.wire.heads import CHUNKED, MAX_REQUEST_HEAD_BYTES, UNTIL_CLOSE

# llhttp sees only bodies, each behind this head, so that its ideas about upgrades, methods and HEAD don't apply.
_CHUNKED_HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


class BodyReader:
    """This one lasts until the connection ends."""

    trailers: Fields = ()
    ends_with_connection = True

    def feed(self, data: bytes) -> tuple[bytes, bytes | None]:
        """Raises ValueError."""
        return data, None


class _Sized(BodyReader):
    ends_with_connection = False

    def __init__(self, length: int) -> None:
        self._left = length

    def feed(self, data: bytes) -> tuple[bytes, bytes | None]:
        left, self._left = self._left, self._left - len(data)
        return (data, None) if self._left > 0 else (data[:left], data[left:])


class _Chunked(BodyReader):
    ends_with_connection = False

    def __init__(self, *, is_request: bool) -> None:
        pieces: list[bytes] = []
        fields: list[tuple[bytes, bytes]] = []
        ends: list[bool] = []

        def refuse_a_second_message() -> None:
            if ends:
                raise ValueError  # it stops llhttp, which would add that message's content to this one's

        callbacks = SimpleNamespace(
            on_body=pieces.append,
            on_header=lambda name, value: fields.append((name, value)),
            on_message_complete=lambda: ends.append(True),
            on_message_begin=refuse_a_second_message,
        )
        self._parser = httptools.HttpResponseParser(callbacks)
        self._parser.set_dangerous_leniencies(
            lenient_spaces_after_chunk_size=True, lenient_optional_cr_before_lf=not is_request
        )
        self._parser.feed_data(_CHUNKED_HEAD)
        fields.clear()
        self._pieces, self.trailers, self._ends, self._is_request = pieces, fields, ends, is_request
        self._since_content = 0

    def feed(self, data: bytes) -> tuple[bytes, bytes | None]:
        rest = b""
        try:
            if self._is_request:
                rest = self._feed_to_the_end(data)
            else:
                self._parser.feed_data(data)
        except httptools.HttpParserError:
            if not self._ends:
                raise ValueError("the body's framing is not valid") from None
            rest = data  # for a response it only matters whether anything follows
        content = b"".join(self._pieces)
        self._pieces.clear()
        if self._ends:
            return content, rest
        self._since_content = 0 if content else self._since_content + len(data)
        if self._since_content > MAX_REQUEST_HEAD_BYTES:
            raise ValueError("a chunk's header or the trailers are too long")
        return content, None

    def _feed_to_the_end(self, data: bytes) -> bytes:
        """llhttp doesn't say where a message ended, so it is stopped after each place where one could."""
        position = 0
        while position < len(data) and not self._ends:
            start, position = position, position + 1  # the blank line may have begun in the last piece
            if start >= 2:
                blank_line = data.find(b"\n\r\n", start - 2)
                position = len(data) if blank_line < 0 else blank_line + 3
            self._parser.feed_data(data[start:position])
        return data[position:]


def body_reader(length: int, *, is_request: bool) -> BodyReader:
    if length == CHUNKED:
        return _Chunked(is_request=is_request)
    return BodyReader() if length == UNTIL_CLOSE else _Sized(length)
