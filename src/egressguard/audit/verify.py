"""Checks a log against its chain."""

import hmac
import re
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from egressguard.audit.chain import ChainLink, Seal, mac_of, read_seal
from egressguard.audit.reader import Logs, Parser, RotatingLog, open_each, read_file
from egressguard.core.errors import UsageError

_ID = re.compile(rb'"id":"([0-9a-f]{1,32})"')


@dataclass(slots=True)
class ChainReport:
    records: int = 0
    unkeyed: int = 0
    problem: str | None = None  # about the first record that fails
    notes: list[str] = field(default_factory=list)
    ends: dict[str, ChainLink] = field(default_factory=dict)


def verify(logs: Logs, key: bytes | None) -> ChainReport:
    result = ChainReport()
    previous: Path | None = None
    for path, file in open_each(logs):
        if isinstance(logs, RotatingLog) and previous and not previous.exists():
            result.ends.clear()  # retention has overtaken the reading, so the log now starts here
        previous = path
        for number, line in enumerate(chain.from_iterable(read_file(path, file)), 1):
            if not line.isspace():  # an editor may add an empty line
                seal = read_seal(line.removeprefix(b"\xef\xbb\xbf"))
                if seal is None and not line.endswith(b"\n"):
                    result.notes.append(f"{path}:{number}: the last line is unfinished, as after a crash")
                elif fault := _fault(seal, result, key) if seal else "the line is not a sealed record: it was changed":
                    named = _ID.search(line)
                    result.problem = f"{path}:{number}: {fault}" + (f" (id {named[1].decode()})" if named else "")
                    return result
    return result


def _fault(seal: Seal, result: ChainReport, key: bytes | None) -> str | None:
    link, before = seal.link, result.ends.get(seal.link.chain)
    if seal.keyed and key is None:
        raise UsageError("the log is sealed with a key that was not found; give --state-dir or --keys-dir")
    if before is None and seal.previous is None:
        return f"record {link.seq} comes first, so the records before it were removed or reordered"
    if before is None:
        before = ChainLink(link.chain, link.seq - 1, seal.previous or "")
        if before.seq:
            result.notes.append(f"chain {link.chain} starts at record {link.seq}; its earlier files are not here")
    if link.seq != before.seq + 1:
        return f"record {before.seq + 1} was removed or reordered: record {link.seq} stands in its place"
    if not hmac.compare_digest(link.mac, mac_of(key if seal.keyed else None, before.mac, seal.covered)):
        return f"record {link.seq} was changed{'' if result.records else ', or the key is not the one that sealed it'}"
    if not seal.keyed and not _may_be_a_library_s(seal.covered + b"}"):
        return f"record {link.seq} was changed: it claims to be the proxy's, and is not sealed with its key"
    result.ends[link.chain] = link
    result.records += 1
    result.unkeyed += not seal.keyed
    return None


def _may_be_a_library_s(line: bytes) -> bool:
    """Read as JSON, since anyone can seal such a record, however it is spelled."""
    record = Parser()(line) or {}
    if record.get("event") == "decision":
        return record.get("source") == "library" and not record.get("reported")
    return record.get("event") == "approval"
