"""JSON that an agent or an origin wrote: parsing it within a limit, and finding where its fields lie."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from egressguard.content.errors import TooLarge

MAX_JSON_VALUES = 1_000_000  # three bytes of text can cost 160 of memory, so a limit on size is not enough

_SLICE_CHARACTERS = 256 * 1024
_TOKEN = re.compile(rb'"(?>[^"\\]++|\\.)*+"|[{}\[\],]')

_Path = list[int | str | None]  # None while an object waits for a key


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
    import msgspec  # the hook starts sooner without it

    with suppress(ValueError, RecursionError):
        msgspec.json.decode(data.decode(), type=msgspec.Raw)  # quick, since it builds nothing
        return True
    try:
        parse_json(data)  # Python also takes a BOM, UTF-16 and NaN
    except (ValueError, RecursionError):
        return False
    return True


def opaque_test(data: bytes, paths: Iterable[str], cuts: Sequence[int] = ()) -> Callable[[int, int], bool]:
    """Whether a span lies within a string at one of the dotted paths.

    `cuts` lie between the elements of one array in well-formed JSON. Only the stretches that are asked about are read.
    """
    patterns = [path.split(".") for path in paths]
    if any(step.isdigit() for pattern in patterns for step in pattern):  # then every element must be counted
        cuts = ()
    edges = [0, *cuts, len(data)]

    @cache
    def strings_in(stretch: int) -> list[tuple[int, int]]:
        start, end = edges[stretch : stretch + 2]
        text = data[start:end]
        named = [pattern for pattern in patterns if pattern[-1] == "*" or f'"{pattern[-1]}"'.encode() in text]
        if not named or not (cuts or is_json(data)):
            return []
        limit_values(text.decode("latin-1"))
        path: _Path = []
        if stretch:
            _strings_at(data, 0, cuts[0], [], path)  # every cut has the path of the first
        return _strings_at(data, start, end, named, path)

    def is_opaque(start: int, end: int) -> bool:
        strings = strings_in(bisect_right(cuts, start))
        index = bisect_right(strings, (start, len(data)))
        return index > 0 and end <= strings[index - 1][1]

    return is_opaque


def _strings_at(data: bytes, start: int, end: int, patterns: list[list[str]], path: _Path) -> list[tuple[int, int]]:
    """`path` is that at `start`, and becomes that at `end`."""
    spans = []
    for token in _TOKEN.finditer(data, start, end):
        first = data[token.start()]
        if first == ord("{"):
            path.append(None)
        elif first == ord("["):
            path.append(0)
        elif not path:
            break
        elif first in b"}]":
            path.pop()
        elif first == ord(","):
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else None
        elif path[-1] is None:
            path[-1] = token[0][1:-1].decode(errors="replace")
        elif any(_matches(pattern, path) for pattern in patterns if pattern[-1] in ("*", str(path[-1]))):
            spans.append(token.span())
    return spans


def _matches(pattern: list[str], path: _Path) -> bool:
    return len(pattern) == len(path) and all(want in ("*", str(step)) for want, step in zip(pattern, path, strict=True))
