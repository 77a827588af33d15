"""Runs of base64 and hex, at any alignment and wrapped over lines, or split over the labels of a host name."""

import base64
import binascii
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import unquote_to_bytes

from egressguard.content.decoding.escapes import reach, reach_back, unescape
from egressguard.content.decoding.layers import Layer

# The shortest built-in kind, of 20 bytes, gives this many letters and digits in a row. Few identifiers have as many.
MIN_RUN = 26
TRIGGERS = (
    rb"[A-Za-z0-9]{%d}" % MIN_RUN,  # a bare repeat, which Hyperscan skips through far faster than any other form
    # Compressed data may not, so these are the first characters of each format, shifted too for gzip and zstd.
    rb"H4sI|[+-]LCA|fiwg[AI]|KLUv[/_]|i1L[/_]|otS[/_]9|UEsDB|QlpoO|Td6WFo|(?:^|[^A-Za-z]|\\n)e(?:J[w-z]|N[o-r])",
)

_CHARACTERS = re.compile(rb"[A-Za-z0-9+/_-]*+")
_BREAK = rb"(?:\r?\n|(?:\\{1,8}r)?\\{1,8}n)[ \t]{0,32}"
_NEXT_LINE = re.compile(_BREAK + rb"([A-Za-z0-9+/_-]++)")
_PREVIOUS_LINE = re.compile(rb"[ \t]{0,32}(?:\n\r?|n\\{1,8}(?:r\\{1,8})?)([A-Za-z0-9+/_-]{59,77})")  # reversed
_LINE_BREAK = re.compile(_BREAK)
_PADDING = re.compile(rb"(?:(?:%s)?=){0,2}" % _BREAK)
_USUAL_WIDTHS = (60, 64, 72, 76)
_HEX = re.compile(rb"[0-9A-Fa-f]{16,}")
_BASE32 = re.compile(rb"[A-Z2-7]{16,}")
_ORDINARY_LABEL = 12
_STANDARD = bytes.maketrans(b"-_", b"+/")
_URL_SAFE = bytes.maketrans(b"+/", b"-_")
# PNG, JPEG, GIF, WebP or WAV, and PDF: the start is known, so one alignment is enough.
_MEDIA = (b"iVBORw0KGg", b"/9j/", b"R0lGOD", b"UklGR", b"JVBERi0")
# Formats that are only recognised at the start of a layer: zlib and UTF-16.
_NEEDS_OWN_LAYER = re.compile(rb"e[JNAF]|78(?i:9c|da|01|5e)|//[4-7]|/v[89]|(?i:fffe|feff)")
# The rest of a line of base64, and then whole lines of a usual width, in each of the two alphabets.
_CONTINUATIONS = [
    re.compile(rb"(@*+)(?>\n(?:@{60}|@{64}|@{72}|@{76})(?=\n))*+".replace(b"@", alphabet))
    for alphabet in (rb"[A-Za-z0-9+/]", rb"[A-Za-z0-9_-]")
]
_LONG_RUN, _WINDOW_BYTES = 128, 800  # the window has room for a run that is all escapes


def is_part_of_long_run(data: bytes, start: int, end: int) -> bool:
    """Whether base64 goes on from this span for longer than a path or a name would, however it is escaped."""
    before = _unescaped(data[max(0, start - _WINDOW_BYTES) : start])[::-1]
    after = _unescaped(data[end : end + _WINDOW_BYTES])
    for continuation in _CONTINUATIONS:
        sides = [side for side in map(continuation.match, (before, after)) if side]
        shares_its_line = any(side[1] for side in sides)
        is_long = sum(side.end() for side in sides) >= _LONG_RUN
        if shares_its_line and is_long and continuation.fullmatch(data, start, end):
            return True
    return False


def _unescaped(text: bytes) -> bytes:
    return unquote_to_bytes(unescape(unescape(text))).replace(b"\r\n", b"\n")  # JSON is often inside JSON


def run_region(data: bytes, position: int, floor: int) -> tuple[int, int]:
    """The run that holds the character before `position`, with the lines that continue it."""
    start, end = reach_back(_CHARACTERS, data, position, floor), reach(_CHARACTERS, data, position)
    if data[start - 1 : start + 1] in (b"\\n", b"\\r", b"\\t"):  # that letter belongs to an escape
        start += 1
    width, previous = end - start, 0
    while width >= MIN_RUN and (width >= previous or width in _USUAL_WIDTHS):
        line = _NEXT_LINE.match(data, end)
        if not line or (not previous and width not in _USUAL_WIDTHS and len(line[1]) < MIN_RUN and width % 4):
            break
        previous, width = width, len(line[1])
        end = line.end()
    if end - start >= MIN_RUN and data[start - 1 : start] in b"\nn \t":
        while line := _PREVIOUS_LINE.match(data[max(floor, start - 128) : start][::-1]):
            start -= line.end()
            if data[start - 1 : start + 1] == b"\\n":
                start += 1
    return start, reach(_PADDING, data, end)


def characters(source: bytes) -> bytes:
    """A run without its line breaks and padding, in the standard alphabet."""
    if b"\\" in source:
        source = _LINE_BREAK.sub(b"", source)
    source = source.rstrip(b"=")
    # Looking for a byte is many times quicker than translating, and a large run seldom has any of these.
    is_standard = len(source) > 4096 and not any(byte in source for byte in b"-_\r\n\t =")
    return source if is_standard else source.translate(_STANDARD, b"\r\n\t =")


def _from_base64(text: bytes) -> bytes:
    if len(text) % 4 == 1:  # one character alone makes no byte
        text = text[:-1]
    return binascii.a2b_base64(text + b"==")


def _from_hex(text: bytes) -> bytes:
    return binascii.a2b_hex(text[: len(text) & ~1])


@dataclass(slots=True, eq=False)
class EncodedRun(Layer):
    source: bytes = b""
    first: int = 0  # which of the run's characters this reading decodes
    last: int = 0
    is_hex: bool = False

    def encode(self, data: bytes) -> bytes:
        if self.is_hex:
            text = binascii.b2a_hex(data).upper() if self.source.isupper() else binascii.b2a_hex(data)
        else:
            text = binascii.b2a_base64(data, newline=False)
        old = characters(self.source)
        text = old[: self.first] + text + old[self.last :]
        if b"-" in self.source or b"_" in self.source:
            text = text.translate(_URL_SAFE)
        if not self.source.endswith(b"=") and len(old) % 4:
            text = text.rstrip(b"=")
        if line_break := _LINE_BREAK.search(self.source):
            width = max(line_break.start(), MIN_RUN)
            return line_break[0].join(text[index : index + width] for index in range(0, len(text), width))
        return text


def run_layers(data: bytes, start: int, end: int) -> Iterator[EncodedRun]:
    source = data[start:end]
    text = characters(source)
    if text.startswith(_MEDIA):
        yield EncodedRun(start, end, _from_base64(text), "", source, 0, len(text))
        return
    for digits in _HEX.finditer(text):
        if len(digits[0]) * 64 < len(text) and len(digits[0]) < 32:
            continue  # in a long run of base64, this is chance
        for first in (digits.start(), digits.start() + 1):
            last = digits.end() - (digits.end() - first) % 2
            yield EncodedRun(start, end, _from_hex(text[first:last]), "", source, first, last, is_hex=True)
    for skipped in range(4):
        yield EncodedRun(start, end, _from_base64(text[skipped:]), "", source, skipped, len(text))


def is_small(data: bytes, start: int, end: int) -> bool:
    return end - start < 4096 and not _NEEDS_OWN_LAYER.match(data, start)


def all_readings(sources: Sequence[bytes]) -> bytes:
    """Every reading of many small runs at once. It is nearly always clean, which saves a search for each."""
    text = characters(b"AAAAAAAA".join(sources)) + b"AAAA"
    readings = [_from_base64(text[skipped:]) for skipped in range(4)]
    if digits := b"0000".join(_HEX.findall(text)):
        readings += (_from_hex(digits), _from_hex(digits[1:]))
    return b"\0".join(readings)


def host_readings(host: str) -> bytes:
    """As written, with its labels joined, in capitals since case is often lost, and as base32."""
    name = host.encode(errors="replace")
    labels = name.split(b".")
    if len(name) < 32 and max(map(len, labels)) < _ORDINARY_LABEL:
        return name
    # The last labels are the domain, and would run on from the end of a token.
    joined = [b"".join(labels[:count]) for count in range(max(1, len(labels) - 4), len(labels) + 1)]
    readings = [name, name.upper(), *joined, *(text.upper() for text in joined)]
    for digits in _BASE32.findall(joined[-1].upper()):
        for skipped in range(8):
            text = digits[skipped:]
            readings.append(base64.b32decode(text + b"A" * (-len(text) % 8)))
    return b"\0".join(readings)
