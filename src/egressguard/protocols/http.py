"""The heads of HTTP messages, and where a body's bytes go, whichever version of HTTP carries them."""

import posixpath
import re
from collections.abc import Awaitable, Generator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol
from urllib.parse import unquote

Fields = Sequence[tuple[bytes, bytes]]


def route_of(path: str) -> str:
    """A path as the most lenient server reads it, so that no other spelling of a route goes unrecognised."""
    return posixpath.normpath("/" + re.sub(r";[^/]*", "", unquote(path)).replace("\\", "/").lstrip("/"))


@dataclass(slots=True)
class Head:
    version: bytes
    fields: list[tuple[bytes, bytes]]

    def get(self, name: bytes) -> bytes:
        """`name` is in lower case. Repeats are joined."""
        return b", ".join([value for written, value in self.fields if written.lower() == name])

    def remove(self, *names: bytes) -> None:
        self.fields = [field for field in self.fields if field[0].lower() not in names]

    def set(self, name: bytes, value: bytes) -> None:
        """In the place and the spelling of the first such field, if there is one."""
        wanted = name.lower()
        first = next((index for index, field in enumerate(self.fields) if field[0].lower() == wanted), len(self.fields))
        spelling = self.fields[first][0] if first < len(self.fields) else name
        self.remove(wanted)
        self.fields.insert(first, (spelling, value))

    def restate_length(self, length: int) -> None:
        """For a body that now goes on uncompressed, with this length."""
        self.remove(b"content-encoding")
        if self.get(b"content-length"):
            self.set(b"content-length", b"%d" % length)

    @property
    def encoding(self) -> str:
        return self.get(b"content-encoding").decode("latin-1")

    @property
    def is_http2(self) -> bool:
        return self.version == b"HTTP/2.0"


@dataclass(slots=True)
class RequestHead(Head):
    method: bytes
    scheme: bytes
    authority: bytes
    target: bytes


@dataclass(slots=True)
class ResponseHead(Head):
    status: int
    reason: bytes = b""
    has_body: bool = True


class Answer(NamedTuple):
    """A whole response."""

    head: ResponseHead
    body: bytes

    def as_success(self, content_type: bytes, body: bytes) -> "Answer":
        """For a protocol whose clients read no body of a failure."""
        self.head.status, self.head.reason = 200, b"OK"
        self.head.set(b"Content-Type", content_type)
        self.head.set(b"Content-Length", b"%d" % len(body))
        return Answer(self.head, body)


class _Written:
    def __await__(self) -> Generator[None, None, None]:
        yield from ()


WRITTEN = _Written()


class Body(Protocol):
    """Takes a response's body piece by piece. The head may be changed until `start` has been passed on.

    `write` may be a coroutine. One that is done at once returns WRITTEN instead, and so spares each piece a task.
    """

    async def start(self) -> None: ...
    def write(self, data: bytes) -> Awaitable[None]: ...
    async def end(self, trailers: Fields) -> None: ...
