"""Lines as records, and what is done about those that are damaged."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from ipaddress import ip_address
from typing import Any

from pydantic_core import from_json

from egressguard.audit.chain import FORMAT_VERSION, RECORD_START
from egressguard.audit.read.cursor import MAX_LINE_BYTES, LogFile, Logs, open_files
from egressguard.core import log
from egressguard.core.decision import Action
from egressguard.core.errors import UsageError

Record = dict[str, Any]

_MAY_BE_A_RECORD = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{.*"v"\s*:')
_BLANK = b" \t\r\n\0\xef\xbb\xbf"  # a crash of the machine can leave zeros
_ACTIONS = tuple(Action)
_TEXT_FIELDS = ("id", "tool", "resource", "host", "agent", "client", "rule")


def read_batches(logs: Logs, on_progress: Callable[[int], None] | None = None) -> Iterator[list[bytes]]:
    for file in open_files(logs):
        for lines in read_file(file):
            if on_progress:
                on_progress(sum(map(len, lines)))
            yield lines


def read_file(file: LogFile) -> Iterator[list[bytes]]:
    """Lines with their ends. Raises UsageError for a file that is no log, which must not pass for an empty one."""
    has_records = has_others = False
    for lines in file.batches():
        if len(lines[-1]) > MAX_LINE_BYTES:
            raise UsageError(f"the log {file.path} has a line of over {MAX_LINE_BYTES} bytes, which no record is")
        if not has_records:
            has_records = any(map(_MAY_BE_A_RECORD.match, lines))
            has_others = has_others or any(not RECORD_START.startswith(line.strip(_BLANK)) for line in lines)
        yield lines
    if has_others and not has_records:
        raise UsageError(
            f"{file.path} holds no audit record; a log is one JSON object a line, in UTF-8 and not compressed"
        )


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
            log.warning(f"skipped {self.damaged} line(s) that are not audit records")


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


def decisions_in(record: Record) -> int:
    """How many decisions a record stands for."""
    if record.get("event") == "refusals_repeated" and isinstance(record.get("count"), int):
        return int(record["count"])
    return int(record.get("event") == "decision")
