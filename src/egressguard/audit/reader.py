"""Reads logs a line at a time, so that their size does not matter."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from io import BytesIO
from ipaddress import ip_address
from math import inf
from pathlib import Path
from typing import Any, BinaryIO

from pydantic_core import from_json

from egressguard.audit.chain import FORMAT_VERSION, RECORD_START
from egressguard.core.decision import Action
from egressguard.core.errors import UsageError

Record = dict[str, Any]

MAX_LINE_BYTES = 4 * 1024 * 1024

_BATCH_BYTES = 1024 * 1024
_ROTATED = re.compile(r"\.[0-9]{6,}")
_MAY_BE_A_RECORD = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{.*"v"\s*:')
_BLANK = b" \t\r\n\0\xef\xbb\xbf"  # a crash of the machine can leave zeros
_ACTIONS = tuple(Action)
_TEXT_FIELDS = ("id", "tool", "resource", "host", "agent", "client", "rule")
_FOLLOW_SECONDS = 0.2


def _rotation_number(rotated: Path) -> int:
    return int(rotated.suffix[1:])


def rotated_files(path: Path) -> list[Path]:
    """Oldest first."""
    name = re.compile(re.escape(path.name) + _ROTATED.pattern)
    with suppress(OSError):
        found = [path.with_name(entry) for entry in os.listdir(path.parent) if name.fullmatch(entry)]
        return sorted(found, key=_rotation_number)
    return []


def log_files(path: Path) -> list[Path]:
    """A log's files that exist, oldest first."""
    return [*rotated_files(path), *([path] if path.exists() else [])]


def newest_rotation(path: Path) -> int:
    """The number of the newest rotated file, or 0."""
    return max(map(_rotation_number, rotated_files(path)), default=0)


@dataclass(frozen=True, slots=True)
class RotatingLog:
    """A log with its rotated files, which a proxy may rename and delete while they are read."""

    path: Path
    after: int = 0  # rotated files up to this number are left out

    def files(self) -> Iterator[tuple[Path, BinaryIO]]:
        """Oldest first, ending with the file that had the log's name at the start, whatever it is called by then."""
        with ExitStack() as stack:
            live = _open_if_there(self.path)
            if live:
                stack.enter_context(live)
            for path in rotated_files(self.path):
                if _rotation_number(path) > self.after and (file := _open_if_there(path)):
                    with file:
                        if live and os.path.sameopenfile(file.fileno(), live.fileno()):
                            break
                        yield path, file
            if live:
                yield self.path, live


Logs = RotatingLog | Sequence[Path]


def open_each(logs: Logs) -> Iterator[tuple[Path, BinaryIO]]:
    if isinstance(logs, RotatingLog):
        yield from logs.files()
        return
    for path in logs:
        with opened(path) as file:
            yield path, file


def _open_if_there(path: Path) -> BinaryIO | None:
    try:
        return path.open("rb")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise _unreadable(path, error) from None


def oldest_first(paths: Sequence[Path]) -> list[Path]:
    """A shell lists audit.jsonl before its rotated files, which are older. Different logs keep their order."""
    logs: dict[Path, list[tuple[float, Path]]] = {}
    for path in paths:
        log, number = (path.with_suffix(""), _rotation_number(path)) if _ROTATED.fullmatch(path.suffix) else (path, inf)
        logs.setdefault(log, []).append((number, path))
    return [path for files in logs.values() for _, path in sorted(files)]


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """`-` is standard input."""
    try:
        file = open(0, "rb", closefd=False) if str(path) == "-" else path.open("rb")  # noqa: SIM115
    except OSError as error:
        raise _unreadable(path, error) from None
    with file:
        yield file


def _unreadable(path: Path, error: OSError) -> UsageError:
    return UsageError(f"the log {path} can't be read: {error.strerror}")


def read_batches(logs: Logs, on_progress: Callable[[int], None] | None = None) -> Iterator[list[bytes]]:
    for path, file in open_each(logs):
        for lines in read_file(path, file):
            if on_progress:
                on_progress(sum(map(len, lines)))
            yield lines


def read_file(path: Path, file: BinaryIO) -> Iterator[list[bytes]]:
    """Lines with their ends, as soon as they come. Raises UsageError for a file that holds no record at all."""
    has_records = has_others = False
    for lines in _batches(file, path):
        if not has_records:
            has_records = any(map(_MAY_BE_A_RECORD.match, lines))
            has_others = has_others or any(not RECORD_START.startswith(x.strip(_BLANK)) for x in lines)
        yield lines
    if has_others and not has_records:
        raise _not_a_log(path)


def _batches(file: BinaryIO, path: Path) -> Iterator[list[bytes]]:
    try:
        while data := file.read1(_BATCH_BYTES):  # type: ignore[attr-defined]
            lines = BytesIO(data).readlines()
            if not data.endswith(b"\n"):
                lines[-1] += file.readline(MAX_LINE_BYTES)
                if len(lines[-1]) > MAX_LINE_BYTES:
                    raise UsageError(f"the log {path} has a line of over {MAX_LINE_BYTES} bytes, which no record is")
            yield lines
    except OSError as error:
        raise _unreadable(path, error) from None


def _not_a_log(path: Path) -> UsageError:
    return UsageError(f"{path} holds no audit record; a log is one JSON object a line, in UTF-8 and not compressed")


def follow_batches(log: RotatingLog) -> Iterator[list[bytes]]:
    """The log's lines without end, through each rotation. An empty batch means that it has caught up."""
    done = log.after
    while True:
        for path, file in RotatingLog(log.path, done).files():
            if path == log.path:
                yield from _until_replaced(path, file)
                done = _rotation_of(file, path) or done
            else:
                yield from read_file(path, file)
                done = _rotation_number(path)
        if not log.path.exists():
            time.sleep(_FOLLOW_SECONDS)


def _until_replaced(path: Path, file: BinaryIO) -> Iterator[list[bytes]]:
    inode, offset, replaced = os.fstat(file.fileno()).st_ino, 0, False
    while True:
        if os.fstat(file.fileno()).st_size < offset:  # emptied in place, as logrotate can do
            offset = 0
        # An unfinished line is read again, since after a crash the next writer replaces it.
        data = os.pread(file.fileno(), MAX_LINE_BYTES, offset)
        whole = data[: data.rfind(b"\n") + 1] or (data if len(data) == MAX_LINE_BYTES else b"")
        offset += len(whole)
        yield BytesIO(whole).readlines()
        if not whole:
            if replaced:
                return
            time.sleep(_FOLLOW_SECONDS)
            with suppress(FileNotFoundError):
                replaced = path.stat().st_ino != inode


def _rotation_of(file: BinaryIO, log: Path) -> int | None:
    for path in reversed(rotated_files(log)):
        with suppress(FileNotFoundError):  # retention deletes them meanwhile
            if os.path.samestat(path.stat(), os.fstat(file.fileno())):
                return _rotation_number(path)
    return None


class Parser:
    """Turns lines into records, and counts those that are damaged."""

    def __init__(self) -> None:
        self.damaged = 0

    def __call__(self, line: bytes) -> Record | None:
        try:
            record = from_json(line.removeprefix(b"\xef\xbb\xbf"))
        except ValueError:
            record = None
        if type(record) is dict and record.get("v") == FORMAT_VERSION:
            return record
        if type(record) is dict and "v" in record and "event" in record:
            raise UsageError(f"the log has a record of a format other than {FORMAT_VERSION}; upgrade egressguard")
        self.damaged += bool(line.strip())
        return None

    def warn(self) -> None:
        if self.damaged:
            print(f"egressguard: skipped {self.damaged} line(s) that are not audit records", file=sys.stderr)


def read_records(logs: Logs) -> Iterator[Record]:
    """Records whose fields have their types. Other lines are skipped, with a note on standard error."""
    parse = Parser()
    for lines in read_batches(logs):
        for record in filter(None, map(parse, lines)):
            if _is_sound(record):
                yield record
            else:
                parse.damaged += 1
    parse.warn()


def parse_record(line: bytes) -> Record:
    """The line's record, or an empty one if it is damaged: `verify` is what reports damage."""
    with suppress(UsageError):
        if (record := Parser()(line)) and _is_sound(record):
            return record
    return {}


def _is_sound(record: Record) -> bool:
    if record.get("event") == "completed":
        return record.get("address") is None or is_ip_address(record["address"])
    if record.get("event") != "decision":
        return True
    findings = record.get("findings") or []
    return (
        record.get("action") in _ACTIONS
        and record.get("would_be") in (None, *_ACTIONS)
        and all(isinstance(record.get(name), str | None) for name in _TEXT_FIELDS)
        and isinstance(findings, list)
        and all(
            isinstance(item, dict)
            and all(isinstance(item.get(name), str) for name in ("rule", "action", "message", "where"))
            for item in findings
        )
    )


def is_ip_address(value: object) -> bool:
    with suppress(ValueError):
        return isinstance(value, str) and ip_address(value) is not None
    return False
