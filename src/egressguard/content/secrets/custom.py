"""What is added to the built-in kinds: protected values, known values and a policy's own patterns."""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from types import MappingProxyType
from typing import Any
from urllib.parse import quote_from_bytes, quote_plus

from egressguard.content.decoding.layers import MAX_CANDIDATES, MAX_MATCHES, Budget, Occurrence
from egressguard.content.secrets.patterns import PatternSet, literal
from egressguard.content.secrets.prefilter import Prefilter
from egressguard.core.decision import Severity

_ANCHOR_BYTES = 24
_NONE: Mapping[Any, Any] = MappingProxyType({})
_NEVER_ESCAPED = re.compile(rb"[ !#-\[\]-~]+")
# Its base64 and hex are long and plain enough to be noticed as any other run is.
_CONSPICUOUS = re.compile(rb"[\x00-=@-}]{20}")


@dataclass(slots=True)
class Leads:
    matches: list[Occurrence] = field(default_factory=list)
    runs: list[int] = field(default_factory=list)  # positions inside base64 or hex too short to be noticed otherwise
    unescape: bool = False  # whether even \n and \" could be hiding something


def _encodings(value: bytes) -> Iterator[bytes]:
    yield from (value.hex().encode(), value.hex().upper().encode())
    for offset in range(3):
        # Only the characters that the value alone determines.
        first, last = -(-offset * 4 // 3), (offset + len(value)) * 4 // 3
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            yield encode(bytes(offset) + value)[first:last]


def _encoded_spellings(value: bytes) -> set[bytes]:
    if _CONSPICUOUS.search(value):
        return set()
    escaped = json.dumps(value.decode(errors="replace"))[1:-1].encode()
    forms = {value, escaped, quote_from_bytes(value, "").encode(), quote_plus(value).encode()}
    once = {text for form in forms for text in _encodings(form[:_ANCHOR_BYTES])}
    return once | {text for form in once if len(form) < 20 for text in _encodings(form)}


def _note(index: int, _start: int, end: int, _flags: int, seen: list[tuple[int, int]]) -> bool:
    seen.append((index, end))
    return len(seen) > MAX_CANDIDATES


class Custom:
    def __init__(
        self,
        patterns: Mapping[str, str] = _NONE,
        protected: Mapping[str, bytes] = _NONE,
        known: Mapping[bytes, str] = _NONE,
    ) -> None:
        """A protected value has a label. A known one has a kind, and counts as any other secret of that kind."""
        self._patterns = {name: _compile(name, regex) for name, regex in patterns.items()}
        self.has_patterns = bool(patterns)
        self._prefilter = Prefilter(patterns.values()) if patterns else None
        matches = {value: Occurrence(0, 0, kind, value, by_value=True) for value, kind in known.items()}
        for label, value in reversed(list(protected.items())):
            if value:
                matches[value] = Occurrence(0, 0, label, value, Severity.CRITICAL, protected=True)
        self.longest = max(map(len, matches), default=0)
        self._values: list[tuple[Occurrence, bytes]] = []  # each with one way to write it
        encoded: set[bytes] = set()
        fragments: set[bytes] = set()
        self._always_unescape = False
        for value, match in matches.items():
            unix = value.replace(b"\r\n", b"\n")
            spellings = {value, value.replace(b" ", b"+"), unix, unix.replace(b"\n", b"\r\n")}
            self._values += [(match, spelling) for spelling in sorted(spellings)]
            encoded |= _encoded_spellings(value)
            if not _NEVER_ESCAPED.fullmatch(value):
                fragment = max(_NEVER_ESCAPED.findall(value), key=len, default=b"")[:_ANCHOR_BYTES]
                if len(fragment) < 4:
                    self._always_unescape = True
                else:
                    fragments.add(fragment)
        self._first_fragment = len(self._values) + len(encoded)
        anchors = [*(spelling for _, spelling in self._values), *encoded, *fragments]
        self._anchors = PatternSet([literal(text[:_ANCHOR_BYTES]) for text in anchors]) if anchors else None

    def is_plain(self, data: bytes) -> bool:
        seen: list[tuple[int, int]] = []
        if self._anchors:
            self._anchors.scan(data, _note, seen)
        if seen or (self._always_unescape and b"\\" in data):
            return False
        return not self.may_match_a_pattern(data)

    def may_match_a_pattern(self, data: bytes) -> bool:
        return self._prefilter is not None and self._prefilter.may_match(data)

    def search(self, data: bytes, budget: Budget, leads: Leads) -> None:
        leads.unescape |= self._always_unescape
        seen: list[tuple[int, int]] = []
        if self._anchors:
            self._anchors.scan(data, _note, seen)
            budget.examine(len(seen))
        for index, end in seen:
            if index >= self._first_fragment:
                leads.unescape = True
            elif index >= len(self._values):
                leads.runs.append(end)
            else:
                match, spelling = self._values[index]
                start = end - min(len(spelling), _ANCHOR_BYTES)
                if data.startswith(spelling, start):
                    leads.matches.append(match._replace(start=start, end=start + len(spelling)))
        if not self.may_match_a_pattern(data):
            return
        leads.unescape = True
        for name, pattern in self._patterns.items():
            found = list(islice(pattern.finditer(data), MAX_MATCHES + 1))
            if len(found) > MAX_MATCHES:
                budget.keep(len(found))  # it raises; fewer are counted by the caller
            leads.matches += [Occurrence(item.start(), item.end(), name, item[0]) for item in found if item[0]]


def _compile(name: str, regex: str) -> Any:
    """RE2 takes time in proportion to the text, whatever the pattern."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        pattern = re2.compile(regex.encode(), options)
    except re2.error as error:
        raise ValueError(f"the pattern {name} is not a valid RE2 expression: {error}") from None
    if pattern.search(b""):
        raise ValueError(f"the pattern {name} matches empty text")
    return pattern
