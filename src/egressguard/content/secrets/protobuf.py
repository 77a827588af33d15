"""Protobuf messages without their schema. The wire format alone shows where each string begins and ends."""

import re
from dataclasses import dataclass

from egressguard.content.decoding.layers import Budget, Found, Layer
from egressguard.content.secrets.results import locate
from egressguard.content.secrets.search import Search

_MAX_NESTING = 16
_MAX_FIELDS = 50_000
_VARINT = re.compile(rb"[\x80-\xff]{0,9}[\x00-\x7f]")
_MAY_BE_MESSAGE = re.compile(rb"^\n|[\x00-\x08\x0e-\x1f]")
_FIXED_BYTES = {1: 8, 5: 4}


@dataclass(slots=True, eq=False)
class Field(Layer):
    """A length-delimited field. Its span takes in the length."""

    def encode(self, data: bytes) -> bytes:
        size = len(data)
        groups = [size >> shift & 0x7F for shift in range(0, max(1, size.bit_length()), 7)]
        return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]]) + data


def _varint(data: bytes, position: int) -> tuple[int, int]:
    if not (found := _VARINT.match(data, position)):
        raise ValueError
    return sum((byte & 0x7F) << 7 * index for index, byte in enumerate(found[0])), found.end()


def _fields(data: bytes, budget: Budget) -> list[Field] | None:
    """None if this is no message, or one too large to take apart."""
    fields, position = [], 0
    try:
        for _ in range(_MAX_FIELDS):
            if position >= len(data):
                break
            budget.examine(1)
            tag, start = _varint(data, position)
            if tag < 8 or tag & 7 not in (0, 1, 2, 5):
                return None
            if tag & 7 in _FIXED_BYTES:
                position = start + _FIXED_BYTES[tag & 7]
                continue
            value, position = _varint(data, start)
            if tag & 7 == 2:
                fields.append(Field(start, position + value, data[position : position + value]))
                position += value
    except ValueError:
        return None
    return fields if position == len(data) else None


def _search_fields(search: Search, data: bytes, nesting: int) -> Found:
    readable = nesting == 0 or (nesting < _MAX_NESTING and _MAY_BE_MESSAGE.search(data))
    if not readable or (fields := _fields(data, search.budget)) is None:
        return search.run(data)
    found = Found([], structured=True)
    for field in fields:
        if len(field.data) >= 4 and (inner := _search_fields(search, field.data, nesting + 1)):
            found.inner.append((field, inner))
    return found


def search_message(search: Search, data: bytes) -> Found:
    """In the raw bytes a secret runs on into the next field's tag, so where it matters the fields are read apart."""
    before = search.budget.candidates
    raw = search.run(data)
    if not raw and search.budget.candidates == before and not search.has_patterns:
        return raw
    by_field = _search_fields(search, data, 0)
    if not raw or not by_field:
        return raw or by_field
    values = {item.match.value for item in locate(by_field, data)}
    seen = {item.match.value for item in locate(raw, data)} - values
    # A string can parse as a message by chance, which may cut a secret in two.
    if len(seen) < 100 and all(any(value in other for value in values) for other in seen):
        return by_field
    return raw
