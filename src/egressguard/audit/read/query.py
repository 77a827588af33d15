"""Which records are wanted, for the commands and the console alike."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from egressguard.audit.read.records import Record, parse_record
from egressguard.audit.read.search_terms import host_forms, searched_text, spellings, who

_SPELLED_THE_SAME_IN_JSON = re.compile(r"[a-z0-9._-]+")
_IMPLIED_PORT = re.compile(r":[0-9]+$")
_ESCAPES = [b"%", b"\\u"]  # either can hide any text
_TIMES = re.compile(rb'"ts": ?"([^"]*)"')


def _with_findings(name: str, record: Record) -> list[Any]:
    findings = record.get("findings")
    holders = [record, *findings] if isinstance(findings, list) else [record]
    return [holder.get(name) for holder in holders if isinstance(holder, dict)]


# The values that a record also answers to, beside its own field of that name.
_OTHER_FORMS: dict[str, Callable[[Record], list[Any]]] = {
    "host": host_forms,
    "session": lambda record: [who(record)],
    "any_rule": partial(_with_findings, "rule"),
    "fingerprint": partial(_with_findings, "fingerprint"),
}


@dataclass(frozen=True)
class Query:
    fields: dict[str, list[str]] = field(default_factory=dict)  # each field must have one of its values
    text: str = ""
    since: str | None = None  # in the records' own form, which sorts as text
    until: str | None = None
    events: tuple[str, ...] = ("decision",)  # or none, for every kind
    is_visible: Callable[[Record], bool] | None = None

    def matches(self, record: Record) -> bool:
        if self.events and record.get("event") not in self.events:
            return False
        if self.is_visible and not self.is_visible(record):
            return False
        if (self.since and str(record.get("ts")) < self.since) or (self.until and str(record.get("ts")) > self.until):
            return False
        for name, values in self.fields.items():
            if record.get(name) in values:
                continue
            if name not in _OTHER_FORMS or not any(form in values for form in _OTHER_FORMS[name](record)):
                return False
        return not self.text or any(map(searched_text(record).__contains__, self._spellings))

    def may_be_in(self, data: bytes) -> bool:
        """Much cheaper than parsing."""
        lowered = data.lower()
        return all(any(map(lowered.__contains__, options)) for options in self._clues)

    def outside(self, data: bytes) -> tuple[bool, bool]:
        """Whether all of these lines are older than the range, and whether all are newer."""
        times = _TIMES.findall(data) if self.since or self.until else []
        return (
            bool(times and self.since and max(times) < self.since.encode()),
            bool(times and self.until and min(times) > self.until.encode()),
        )

    def scan(
        self, lines: list[bytes], parse: Callable[[bytes], Record | None] = parse_record
    ) -> Iterator[tuple[bytes, Record]]:
        """Each match, with its line as it is stored."""
        if (self.since or self.until) and any(self.outside(b"".join(lines))):
            return
        for options in self._clues:
            if len(options) == 1:  # the usual case, in a quicker loop
                lines = [line for line in lines if options[0] in line.lower()]
        for line in lines:
            if self.may_be_in(line) and (record := parse(line)) and self.matches(record):
                yield line, record

    @cached_property
    def _spellings(self) -> list[str]:
        return spellings(self.text)

    @cached_property
    def _clues(self) -> list[list[bytes]]:
        """A matching line, in lower case, holds one of each list."""
        clues = [list(map(_clue, values)) for values in self.fields.values()]
        if self.text:
            clues.append([*dict.fromkeys(map(_clue, self._spellings)), *_ESCAPES])
        if self.events:
            clues.append([f'"{event}"'.encode() for event in self.events])
        return clues


def _clue(value: str) -> bytes:
    plain = _IMPLIED_PORT.sub("", value).encode("ascii", "replace").decode().lower()
    runs: list[str] = _SPELLED_THE_SAME_IN_JSON.findall(plain)
    return max(runs, key=len, default="").encode()
