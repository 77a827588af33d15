"""Compressed members and zip entries, wherever in the content they start. A tar file is plain bytes around them."""

import re
import struct
from dataclasses import dataclass
from typing import NamedTuple

from egressguard.content.decoding.codings import COMPRESSORS, inflate, salvage
from egressguard.content.decoding.layers import Budget, Layer
from egressguard.content.errors import Unreadable

# form: the bytes that it starts with, and how many they are
SIGNATURES = {
    "gzip": (rb"\x1f\x8b\x08[\x00-\x1f]", 4),
    "zstd": (rb"\x28\xb5\x2f\xfd", 4),
    "bzip2": (rb"BZh.1AY&SY", 10),
    "xz": (rb"\xfd7zXZ\x00", 6),
    "zip": (rb"PK\x03\x04[\x00-\x3f][\x00-\x03]", 6),
    "zlib": (rb"(?:^|[^T\n])\x78[\x9c\xda]|(?:^|\x00)\x78[\x01\x5e]", 2),  # but not the pixels of a PNG or a PDF
    "utf-16": (rb"^(?:\xff\xfe|\xfe\xff)", 2),
}

_ZIP_HEADER = struct.Struct("<6xHH8xIIHH")  # APPNOTE section 4.3.7
_ZIP_FORMS = {0: "stored", 8: "raw deflate", 12: "bzip2", 93: "zstd", 95: "xz"}
_ZIP_OTHER_METHODS = (1, 6, 9, 14, 98, 99)
_ZIP_NAME = re.compile(rb"[^\x00-\x1f]+")
_TAR_BLOCK = 512


@dataclass(slots=True, eq=False)
class Compressed(Layer):
    form: str = ""

    def encode(self, data: bytes) -> bytes:
        return COMPRESSORS[self.form](data)


class Stored(Layer):
    """A zip entry that is not compressed."""

    __slots__ = ()


@dataclass(slots=True, eq=False)
class WideText(Layer):
    def encode(self, data: bytes) -> bytes:
        return data.decode(errors="replace").encode("utf-16")


def open_at(form: str, data: bytes, start: int, budget: Budget) -> Layer | None:
    """None for bytes that only look like the format."""
    if form == "utf-16":
        return WideText(0, len(data), data.decode("utf-16", "replace").encode())
    if form == "zip":
        entry = zip_entry(data, start)
        return _open_entry(entry, data, budget) if entry else None
    pieces = []
    end, complete = start, True
    # Members that follow each other are one file, and a secret may lie across two of them.
    while complete and data.startswith(data[start : start + 2], end):
        budget.enter(0)
        piece, stopped, complete = inflate(form, data, end, budget.unpacked)
        if not complete and form == "gzip" and stopped < len(data):
            piece = salvage(data, end, stopped, budget.unpacked)
        budget.unpack(len(piece))
        budget.decoded -= stopped - end
        pieces.append(piece)
        if complete:
            end = stopped
    content = b"".join(pieces)
    if not content or (form == "zlib" and end == start):  # two bytes of signature are often chance
        return None
    return Compressed(start, end, content, form=form) if complete else Layer(start, max(end, start + 1), content)


class ZipEntry(NamedTuple):
    name: str
    form: str
    start: int
    packed_size: int


def zip_entry(data: bytes, start: int) -> ZipEntry | None:
    """Read from the entry's own header: the directory at the end may be missing, or may leave entries out."""
    if start + _ZIP_HEADER.size > len(data):
        return None
    flags, method, packed_size, _, name_length, extra_length = _ZIP_HEADER.unpack_from(data, start)
    name_start = start + _ZIP_HEADER.size
    name, first = data[name_start : name_start + name_length], name_start + name_length + extra_length
    if name_length > 1024 or not _ZIP_NAME.fullmatch(name):
        return None
    if method in _ZIP_OTHER_METHODS or (flags & 1 and method in _ZIP_FORMS):
        if flags & 8 or first + packed_size >= len(data) or data.startswith(b"PK", first + packed_size):
            raise Unreadable("a zip entry is encrypted, or packed by a method other than deflate, bzip2, zstd or xz")
        return None
    form = _ZIP_FORMS.get(method)
    return ZipEntry(name.decode(errors="replace"), form, first, packed_size) if form else None


def _open_entry(entry: ZipEntry, data: bytes, budget: Budget) -> Layer | None:
    if entry.form == "stored":
        end = entry.start + entry.packed_size
        known = entry.packed_size and data.startswith(b"PK", end)  # if not, the bytes are scanned where they lie
        return Stored(entry.start, end, data[entry.start : end], f"file {entry.name}") if known else None
    content, end, complete = inflate(entry.form, data, entry.start, budget.unpacked)
    budget.unpack(len(content))
    budget.decoded -= end - entry.start
    if not complete:
        end = entry.start + 1
    return Layer(entry.start, end, content, f"file {entry.name}")


def tar_member(data: bytes, position: int) -> str:
    """The file of a tar archive that holds `position`, for `where`; empty if this is no tar archive."""
    if data[257:262] != b"ustar":
        return ""
    header = data.rfind(b"ustar", 0, position) - 257
    while header > 0 and header % _TAR_BLOCK:
        header = data.rfind(b"ustar", 0, header + 257) - 257
    name = data[header : header + 100].partition(b"\0")[0] if header >= 0 else b""
    return f"file {name.decode(errors='replace')}" if name else ""
