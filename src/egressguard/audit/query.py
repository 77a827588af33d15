"""Picks records out of a log."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from egressguard.audit.reader import Parser, Record
from egressguard.audit.wanted import host_forms, searched_text, spellings, who


@dataclass(frozen=True, slots=True)
class Query:
    fields: Mapping[str, str]  # exact values; a rule or a fingerprint may also be that of any finding
    since: str | None = None  # in the records' own form, which sorts as text
    until: str | None = None
    text: str = ""

    def select(self, batches: Iterable[list[bytes]], parse: Parser) -> Iterator[tuple[bytes, Record]]:
        # Most lines lack the wanted bytes, and need no parsing. Other tools may spell anything else differently.
        has_port = bool(re.fullmatch(r"(?:\[.*\]|[^:]*):[0-9]+", self.fields.get("host", "")))
        exact = {name: value for name, value in self.fields.items() if not (name == "host" and has_port)}
        needles = [quoted.encode() for value in exact.values() if "\\" not in (quoted := json.dumps(value))]
        plain = [(name, value) for name, value in exact.items() if name not in ("rule", "fingerprint")]
        is_plain = len(plain) == len(self.fields) and not (self.since or self.until or self.text)
        texts = spellings(self.text) if self.text else []
        for lines in batches:
            for needle in needles:
                lines = [line for line in lines if needle in line]
            for line in lines:
                if (record := parse(line)) is None:
                    continue
                for name, value in plain:
                    if record.get(name) != value and not (name == "session" and who(record) == value):
                        break
                else:
                    if is_plain or self._matches_the_rest(record, texts):
                        yield line, record

    def _matches_the_rest(self, record: Record, texts: list[str]) -> bool:
        if "host" in self.fields and self.fields["host"] not in host_forms(record):
            return False
        if texts and not any(map(searched_text(record).__contains__, texts)):
            return False
        moment = str(record.get("ts"))
        if (self.since and moment < self.since) or (self.until and moment > self.until):
            return False
        findings = record.get("findings")
        holders = (
            [record, *(item for item in findings if isinstance(item, dict))] if type(findings) is list else [record]
        )
        return all(
            any(holder.get(name) == self.fields[name] for holder in holders)
            for name in ("rule", "fingerprint")
            if name in self.fields
        )
