"""JSON that an agent or an origin wrote: parsing it within a limit, and finding where its fields lie."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from typing import Any

from egressguard.content.errors import TooLarge

MAX_JSON_VALUES = 1_000_000  # three bytes of text can cost 160 of memory, so a limit on size is not enough

_SLICE_CHARACTERS = 256 * 1024
_TOKEN = re.compile(rb'"(?>[^"\\]++|\\.)*+"|[{}\[\],]')


def parse_json(text: bytes | str, **options: Any) -> Any:
    """`json.loads`, which also raises TooLarge, before it has built anything."""
    if not isinstance(text, str):
        text = text.decode(json.detect_encoding(text), "surrogatepass")
    limit_values(text)
    return json.loads(text, **options)


def limit_values(text: str) -> None:
    """Raises TooLarge. Every value but the outermost follows a comma or an opening bracket that is not in a string."""
    if len(text) < MAX_JSON_VALUES or _separators(text) < MAX_JSON_VALUES:
        return
    text = text.replace("\\\\", "").replace('\\"', "")  # each quote that is left begins or ends a string
    values, quotes = 1, 0
    for start in range(0, len(text), _SLICE_CHARACTERS):
        pieces = text[start : start + _SLICE_CHARACTERS].split('"')
        outside_strings = '"'.join(pieces[quotes % 2 :: 2])
        quotes += len(pieces) - 1
        values += _separators(outside_strings) - outside_strings.count("[]") - outside_strings.count("{}")
        if values > MAX_JSON_VALUES:
            raise TooLarge(f"the JSON has more than {MAX_JSON_VALUES} values")


def most_values(text: bytes) -> int:
    """No fewer than a stretch of JSON adds to the count."""
    return text.count(b",") + text.count(b"[") + text.count(b"{")


def _separators(text: str) -> int:
    return text.count(",") + text.count("[") + text.count("{")


def is_json(data: bytes) -> bool:
    try:
        parse_json(data)
    except (ValueError, RecursionError):
        return False
    return True


def opaque_test(data: bytes, paths: Iterable[str]) -> Callable[[int, int], bool] | None:
    """Whether a span lies within a string at one of the dotted paths. None if no span can."""
    patterns = [path.split(".") for path in paths]
    if not any(pattern[-1] == "*" or f'"{pattern[-1]}"'.encode() in data for pattern in patterns) or not is_json(data):
        return None
    starts, ends = [], []
    path: list[int | str | None] = []  # None while an object waits for a key
    for token in _TOKEN.finditer(data):
        first = data[token.start()]
        if first in b"{[":
            path.append(None if first == ord("{") else 0)
        elif not path:
            break
        elif first in b"}]":
            path.pop()
        elif first == ord(","):
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else None
        elif path[-1] is None:
            path[-1] = token[0][1:-1].decode(errors="replace")
        elif any(_matches(pattern, path) for pattern in patterns):
            starts.append(token.start())
            ends.append(token.end())

    def is_opaque(start: int, end: int) -> bool:
        index = bisect_right(starts, start)
        return index > 0 and end <= ends[index - 1]

    return is_opaque


def _matches(pattern: list[str], path: list[int | str | None]) -> bool:
    return len(pattern) == len(path) and all(want in ("*", str(step)) for want, step in zip(pattern, path, strict=True))
