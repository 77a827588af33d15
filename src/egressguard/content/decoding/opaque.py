"""Where in a JSON body its opaque fields lie: a provider's signatures and encrypted reasoning."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable

_TOKEN = re.compile(rb'"(?>[^"\\]++|\\.)*+"|[{}\[\],]')


def is_json(data: bytes) -> bool:
    try:
        json.loads(data)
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
