"""Backslash escapes and percent-encoding. Only the text around an escape is decoded."""

import codecs
import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import quote_from_bytes, unquote_to_bytes

from egressguard.content.decoding.layers import Budget, Edit, Layer

# Detectors read through \n and \" by themselves. These are the escapes that can hide part of a token.
BACKSLASH_TRIGGER = rb"\\(?:/|(?:u00|x)[2-7][0-9A-Fa-f])"
PERCENT_TRIGGER = rb"%(?:0[9ADad]|[2-9A-Fa-f][0-9A-Fa-f])"  # leaves out the likes of %02d

_SIMPLE = {b"\\n": b"\n", b'\\"': b'"', b"\\t": b"\t", b"\\r": b"\r", b"\\/": b"/", b"\\b": b"\b", b"\\f": b"\f"}
_NUMERIC = re.compile(rb"\\(?:u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})|u[0-9A-Fa-f]{4}|x[0-9A-Fa-f]{2})")
_BACKSLASH = re.compile(rb'\\[\\n"tr/bf]|' + _NUMERIC.pattern)
_COMMON = re.compile(rb'[^\\]*+(?>\\(?:[\\n"trbf]|x[0-9A-Fa-f]{2})[^\\]*+){0,10000}+')
_PERCENT = re.compile(rb"%[0-9A-Fa-f]{2}")
_MARGIN = 160  # room for the name before a value
_NEARBY_ESCAPES = re.compile(rb"(?s)(?>.{0,%d}%s)*+" % (4 * _MARGIN, BACKSLASH_TRIGGER))
_WORD = re.compile(rb"[^\s\"<>]*+")


def _character(escape: bytes) -> bytes:
    if len(escape) == 2:
        return _SIMPLE.get(escape, b"\\")
    if escape[1] == ord("x"):
        return bytes([int(escape[2:], 16)])
    units = bytes.fromhex(escape.replace(b"\\u", b"").decode())
    return units.decode("utf-16-be", "surrogatepass").encode("utf-8", "surrogatepass")


def unescape(text: bytes, budget: Budget | None = None) -> bytes:
    """One level of JSON's escapes and of \\xNN. Any other backslash stays."""
    plain = bytearray()
    position = steps = 0
    # Python's own decoder is fast, and agrees with JSON on the common escapes, so only the others are read here.
    while position < len(text):
        common_end = reach(_COMMON, text, position)
        plain += codecs.escape_decode(text[position:common_end])[0]
        rare = _BACKSLASH.match(text, common_end)
        if rare:
            position = rare.end()
            plain += _character(rare[0])
        else:
            position = common_end + 1
            plain += text[common_end:position]
        steps += 1
        if budget and not steps % 4096:
            budget.check_time()
    return bytes(plain)


@dataclass(slots=True, eq=False)
class Escaped(Layer):
    source: bytes = b""
    percent: bool = False
    _inner_starts: list[int] = field(default_factory=list)
    _shifts: list[int] = field(default_factory=list)

    transparent = True

    def outer(self, start: int, end: int) -> tuple[int, int]:
        if not self._shifts:
            self._shifts.append(self.start)
            shift = 0
            pattern = _PERCENT if self.percent else _BACKSLASH
            for escape in pattern.finditer(self.source):
                self._inner_starts.append(escape.start() - shift)
                plain_length = 1 if self.percent else len(_character(escape[0]))
                shift += len(escape[0]) - plain_length
                self._shifts.append(self.start + shift)
        starts, shifts = self._inner_starts, self._shifts
        return start + shifts[bisect_left(starts, start)], end + shifts[bisect_left(starts, end)]

    def rewrite(self, edits: Sequence[Edit]) -> list[Edit]:
        rewritten = []
        for edit in edits:
            start, end = self.outer(edit.start, edit.end)
            replacement = edit.replacement
            # The lines of a run that were not escaped here must not come back escaped.
            if b"\n" not in self.source[start - self.start : end - self.start]:
                replacement = self.encode(replacement)
            rewritten.append(Edit(start, end, replacement))
        return rewritten

    def encode(self, data: bytes) -> bytes:
        if self.percent:
            return quote_from_bytes(data, "").encode()
        for character in (b"\\", b'"'):
            data = data.replace(character, b"\\" + character)
        return data.replace(b"\n", b"\\n").replace(b"\r", b"\\r").replace(b"\t", b"\\t")


def reach(pattern: re.Pattern[bytes], data: bytes, position: int) -> int:
    """Where a pattern that always matches ends."""
    found = pattern.match(data, position)
    return found.end() if found else position


def reach_back(pattern: re.Pattern[bytes], data: bytes, position: int, floor: int) -> int:
    """Where a run of one character class begins."""
    step = 64
    while position > floor:
        behind = data[max(floor, position - step) : position][::-1]
        length = reach(pattern, behind, 0)
        position, step = position - length, step * 4
        if length < len(behind):
            break
    return position


def backslash_region(data: bytes, position: int, floor: int) -> tuple[int, int]:
    """Whole words around the escapes near `position`, never starting inside an escape."""
    start = reach_back(_WORD, data, max(floor, position - _MARGIN), floor)
    end = position
    while True:
        end = reach(_NEARBY_ESCAPES, data, end)
        margin_end = reach(_WORD, data, min(len(data), end + _MARGIN))
        if margin_end - end <= 4 * _MARGIN - 6:
            return start, margin_end
        end = margin_end


def percent_region(data: bytes, position: int, floor: int) -> tuple[int, int]:
    """The word around an escape: percent-encoded text has no spaces or quotes."""
    return reach_back(_WORD, data, position, floor), reach(_WORD, data, position)


def backslash_layer(data: bytes, start: int, end: int, budget: Budget) -> Escaped:
    source = data[start:end]
    return Escaped(start, end, unescape(source, budget), source=source)


def whole_layer(data: bytes, budget: Budget) -> Escaped | None:
    return backslash_layer(data, 0, len(data), budget) if b"\\" in data and _BACKSLASH.search(data) else None


def percent_layers(data: bytes, start: int, end: int) -> list[Escaped]:
    """A plus is a space in a form and itself in a URL, so both readings are tried unless the text shows which."""
    source = data[start:end]
    readings = [source]
    if b"+" in source and b"%20" not in source:
        readings = [source.replace(b"+", b" ")]
        if b"%2B" not in source:
            readings.append(source)
    return [Escaped(start, end, unquote_to_bytes(text), source=source, percent=True) for text in readings]
