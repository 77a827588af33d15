"""Checks a log against its chain."""

import hmac
import re
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from egressguard.audit.chain import ChainLink, EndNote, Seal, last_link, mac_of, read_seal
from egressguard.audit.read.cursor import Log, LogFile, Logs, former_files, open_files
from egressguard.audit.read.records import Parser, read_file
from egressguard.core.errors import UsageError

_ID = re.compile(rb'"id":"([0-9a-f]{1,32})"')


@dataclass(slots=True)
class ChainReport:
    records: int = 0
    unkeyed: int = 0
    problem: str | None = None  # about the first record that fails
    notes: list[str] = field(default_factory=list)
    ends: dict[str, ChainLink] = field(default_factory=dict)
    noted: ChainLink | None = None  # where the state folder says that the log had come


def verify(logs: Logs, key: bytes | None, state_dir: Path | None = None) -> ChainReport:
    """With `state_dir`, the log must also reach as far as its writers noted there."""
    newest = logs.path if isinstance(logs, Log) else logs[-1]
    result = ChainReport()
    if key and state_dir:
        result.noted = EndNote(newest, state_dir, key).read()  # first, since the log may grow meanwhile
    previous: Path | None = None
    for file in open_files(logs):
        if isinstance(logs, Log) and previous and not previous.exists():
            result.ends.clear()  # retention has overtaken the reading, so the log now starts here
        previous = file.path
        _check_file(file, result, key)
        if result.problem:
            return result
    if result.noted:
        _check_end(newest, result.noted, result)
    return result


def _check_file(file: LogFile, result: ChainReport, key: bytes | None) -> None:
    for number, line in enumerate(chain.from_iterable(read_file(file)), 1):
        if line.isspace():  # an editor may add an empty line
            continue
        fault = None
        if seal := read_seal(line.removeprefix(b"\xef\xbb\xbf")):
            fault = _fault(seal, result, key)
        elif line.endswith(b"\n"):
            fault = "the line is not a sealed record: it was changed"
        else:
            result.notes.append(f"{file.path}:{number}: the last line is unfinished, as after a crash")
        if fault:
            result.problem = f"{file.path}:{number}: {fault}"
            if named := _ID.search(line):
                result.problem += f" (id {named[1].decode()})"
            return


def _check_end(path: Path, noted: ChainLink, result: ChainReport) -> None:
    links = [result.ends.get(noted.chain)]
    if links[0] is None:  # logrotate may just have moved it all
        links = [last_link(former) for former in former_files(path)[-1:]]
    reached = max((link.seq for link in links if link and link.chain == noted.chain), default=0)
    if reached < noted.seq:
        result.problem = (
            f"{path}: {noted.seq - reached} record(s) were cut from the end: "
            f"chain {noted.chain} had reached record {noted.seq}"
        )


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
    if result.noted and result.noted[:2] == link[:2] and result.noted != link:
        return f"record {link.seq} was replaced: it is not the one that the state folder noted"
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
