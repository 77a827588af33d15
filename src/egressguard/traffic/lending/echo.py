"""Keeps a real credential from returning to the agent in a response."""

import base64
import html
import json
import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import quote_from_bytes, quote_plus

KEPT_IN_A_PATH = ":@=+,"  # a server may not decode these, as in a Telegram bot's token
_JSON_ESCAPES = ((b"&<>", b"\\u%04x"), (b"&<>='", b"\\u%04x"), (b"&<>+'`", b"\\u%04X"))  # Go's, Gson's and .NET's


@lru_cache(maxsize=256)
def _spellings(value: bytes) -> frozenset[bytes]:
    escaped = json.dumps(value.decode(errors="replace"))[1:-1].encode()
    spellings = {value, escaped, escaped.replace(b"/", b"\\/"), value.hex().encode(), quote_plus(value).encode()}
    spellings |= {quote_from_bytes(value, safe).encode() for safe in ("", "/", KEPT_IN_A_PATH)}
    # A redirect to a sign-in page encodes the URL again, and some servers write their escapes in lower case.
    encoded = {item for item in spellings if b"%" in item}
    spellings |= {quote_from_bytes(item, "").encode() for item in encoded}
    spellings |= {re.sub(rb"%[0-9A-F]{2}", lambda found: found[0].lower(), item) for item in encoded}
    spellings.add(html.escape(value.decode(errors="replace")).encode())
    for special, escape in _JSON_ESCAPES:
        spellings.add(b"".join(escape % byte if byte in special else bytes([byte]) for byte in escaped))
    for offset in range(3):
        # Only the base64 characters that the value alone determines, wherever it starts in a group of three.
        first, last = -(-offset * 4 // 3), (offset + len(value)) * 4 // 3
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            spellings.add(encode(bytes(offset) + value)[first:last])
    return frozenset(spellings)


class EchoMask:
    """Overwrites values with stars of the same length, so that lengths and framing stay right."""

    def __init__(self, values: Iterable[bytes]) -> None:
        self._spellings = sorted({item for value in values for item in _spellings(value)}, key=len, reverse=True)
        self._held = b""

    def whole(self, data: bytes) -> bytes:
        for spelling in self._spellings:
            data = data.replace(spelling, b"*" * len(spelling))
        return data

    def feed(self, chunk: bytes) -> bytes:
        """Holds back only an ending that could begin a value, so a finished event is never delayed."""
        data = self.whole(self._held + chunk)
        cut = min((_unfinished_start(data, spelling) for spelling in self._spellings), default=len(data))
        self._held = data[cut:]
        return data[:cut]

    def finish(self) -> bytes:
        held, self._held = self._held, b""
        return held


def _unfinished_start(data: bytes, spelling: bytes) -> int:
    start = data.find(spelling[0], max(0, len(data) - len(spelling) + 1))
    while start >= 0 and not spelling.startswith(data[start:]):
        start = data.find(spelling[0], start + 1)
    return len(data) if start < 0 else start
