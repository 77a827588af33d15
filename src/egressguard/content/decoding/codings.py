"""Compression formats, always undone under a cap."""

import bz2
import gzip
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from egressguard.content.errors import TooLarge, Unreadable

MAX_CODINGS = 4
MAX_MEMBERS = 100_000
_PIECE_BYTES = 256 * 1024
_STEP_BYTES = 64 * 1024
_XZ_MEMORY_BYTES = 128 * 1024 * 1024
_ALIASES = {"x-gzip": "gzip"}


class Broken(Exception):
    """The bytes are not in the format."""


def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def _brotli() -> Any:
    import brotli  # type: ignore[import-untyped]

    return brotli


class _Zlib:
    """zlib behind the interface that bz2, lzma and zstd share."""

    def __init__(self, window_bits: int) -> None:
        self._inner = zlib.decompressobj(window_bits)
        self.needs_input = True
        self.eof = False
        self.unused_data = b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        piece = self._inner.decompress(self._inner.unconsumed_tail + data, max_length)
        self.needs_input = len(piece) < max_length
        self.eof = self._inner.eof
        self.unused_data = self._inner.unused_data
        return piece


class _Brotli:
    unused_data = b""  # brotli takes trailing bytes for an error

    def __init__(self) -> None:
        self._inner = _brotli().Decompressor()
        self.needs_input, self.eof = True, False

    def decompress(self, data: bytes, max_length: int) -> bytes:
        piece: bytes = self._inner.process(data, output_buffer_limit=max_length)
        self.needs_input, self.eof = not piece and self._inner.can_accept_more_data(), self._inner.is_finished()
        return piece


_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: _Zlib(31),
    "zlib": lambda: _Zlib(15),
    "raw deflate": lambda: _Zlib(-15),
    "br": _Brotli,
    "zstd": lambda: _zstd().ZstdDecompressor(),
    "bzip2": bz2.BZ2Decompressor,
    "xz": lambda: lzma.LZMADecompressor(memlimit=_XZ_MEMORY_BYTES),
}
COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "gzip": lambda data: gzip.compress(data, 6, mtime=0),
    "zlib": zlib.compress,
    "raw deflate": lambda data: zlib.compress(data, wbits=-15),
    "br": lambda data: _brotli().compress(data, quality=4),
    "zstd": lambda data: _zstd().compress(data),
    "bzip2": bz2.compress,
    "xz": lzma.compress,
}


class Member:
    """One compressed stream, read in pieces of bounded size."""

    def __init__(self, form: str) -> None:
        self._inner = _DECOMPRESSORS[form]()

    @property
    def ended(self) -> bool:
        return bool(self._inner.eof)

    @property
    def unused(self) -> bytes:
        return bytes(self._inner.unused_data)

    def feed(self, data: bytes) -> Iterator[bytes]:
        while True:
            try:
                piece = self._inner.decompress(data, _PIECE_BYTES)
            except Exception as error:  # each library has an error class of its own
                raise Broken from error
            yield piece
            if self._inner.eof or self._inner.needs_input:
                return
            data = b""


class Inflated(NamedTuple):
    data: bytes
    end: int  # where reading stopped
    complete: bool


def inflate(form: str, data: bytes, start: int, max_bytes: int) -> Inflated:
    """The member that starts at `start`, or as much of it as can be read."""
    member = Member(form)
    pieces, size = [], 0
    step = 1024
    try:
        while start < len(data) and not member.ended:
            # Growing steps keep the copy of what follows a member in proportion to the member.
            chunk = data[start : start + step]
            step = min(step * 2, _STEP_BYTES)
            for piece in member.feed(chunk):
                pieces.append(piece)
                if (size := size + len(piece)) > max_bytes:
                    raise TooLarge("the content unpacks to more than the limit on a body's size")
            start += len(chunk)
    except Broken:
        return Inflated(b"".join(pieces), start, False)
    return Inflated(b"".join(pieces), start - len(member.unused), member.ended)


def salvage(data: bytes, start: int, failed_at: int, max_bytes: int) -> bytes:
    """What gzip prints of a member before it reports damage. zlib drops the output of a call that fails."""
    member, content = Member("gzip"), bytearray()
    steps = (data[index : index + 4] for index in range(failed_at, min(len(data), failed_at + _STEP_BYTES), 4))
    with suppress(Broken):
        for chunk in chain([data[start:failed_at]], steps):
            for piece in member.feed(chunk):
                content += piece
                if len(content) > max_bytes:
                    raise TooLarge("the content unpacks to more than the limit on a body's size")
    return bytes(content)


def content_codings(encoding: str) -> list[str]:
    """The codings of a Content-Encoding header, outermost first."""
    names = [name.strip() for name in reversed(encoding.lower().split(","))]
    # aws-chunked only frames the bytes, which are scanned as they are.
    codings = [_ALIASES.get(name, name) for name in names if name not in ("", "identity", "aws-chunked")]
    if len(codings) > MAX_CODINGS:
        raise Unreadable(f"the body has more than {MAX_CODINGS} content encodings")
    if not {"gzip", "deflate", "br", "zstd"}.issuperset(codings):
        raise Unreadable("the content encoding is not one of gzip, deflate, br and zstd")
    return codings


def form_of(coding: str, data: bytes) -> str:
    """Clients send `deflate` both with and without its zlib header (RFC 9110 section 8.4.1.2)."""
    if coding != "deflate":
        return coding
    return "zlib" if data[:1] and data[0] & 0x8F == 8 and int.from_bytes(data[:2]) % 31 == 0 else "raw deflate"


def decompress(form: str, data: bytes, max_bytes: int) -> tuple[bytes, list[bytes]]:
    """All members joined, and the bytes of each that are not compressed: a gzip file name, a skippable zstd frame."""
    pieces: list[bytes] = []
    plain = []
    position, left = 0, max_bytes
    while position < len(data):
        if len(pieces) == MAX_MEMBERS:
            raise TooLarge(f"the {form} data has more than {MAX_MEMBERS} members")
        try:
            piece, end, complete = inflate(form, data, position, left)
        except TooLarge:
            raise TooLarge(f"the {form} data unpacks to more than the limit of {max_bytes} bytes") from None
        if not complete:
            raise Unreadable(f"the {form} data is broken or cut short")
        if not piece or (form == "gzip" and data[position + 3]):
            plain.append(data[position:end])
        pieces.append(piece)
        position, left = end, left - len(piece)
    return b"".join(pieces), plain


@dataclass(slots=True)
class Body:
    """A body with its content encodings undone."""

    data: bytes
    forms: list[str]  # outermost first
    asides: list[bytes]  # what the encodings carry besides the data

    @classmethod
    def decoded(cls, body: bytes, content_encoding: str, max_bytes: int) -> "Body":
        result = cls(body, [], [])
        if not content_encoding:
            return result
        for coding in content_codings(content_encoding):
            result.forms.append(form_of(coding, result.data))
            result.data, asides = decompress(result.forms[-1], result.data, max_bytes)
            result.asides += asides
        return result

    def encoded(self, data: bytes) -> bytes:
        for form in reversed(self.forms):
            data = COMPRESSORS[form](data)
        return data


def decode(body: bytes, content_encoding: str, max_bytes: int) -> bytes:
    return Body.decoded(body, content_encoding, max_bytes).data
