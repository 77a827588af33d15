"""Records as CSV and as JSON lines, to hand on."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator

from egressguard.audit.read.records import Record
from egressguard.core.log import printable

COLUMNS = (
    *("ts", "event", "id", "source", "session", "agent", "client", "identity", "tool", "resource", "host"),
    *("action", "would_be", "rule", "reason", "approval", "answer", "by", "tool_call", "part_of", "inferred"),
    *("status", "error", "bytes_sent", "bytes_received", "duration_ms", "model", "input_tokens", "output_tokens"),
    *("cache_tokens", "thinking_tokens"),
)
CSV_HEADER = ",".join(COLUMNS)

_FORMULA = re.compile(r"""(?:^|(?<=;))(?=[ "]*[-=+@\uff0b\uff0d\uff1d\uff20])""")


def json_lines(records: Iterable[Record]) -> Iterator[str]:
    return (json.dumps(record, separators=(",", ":")) for record in records)


def csv_lines(records: Iterable[Record]) -> Iterator[str]:
    """One line a record. Every cell is quoted, since a spreadsheet may take another character to part cells."""
    merged = (done | record if isinstance(done := record.get("completed"), dict) else record for record in records)
    for fields in merged:
        line = io.StringIO()
        csv.writer(line, quoting=csv.QUOTE_ALL, lineterminator="").writerow(_cell(fields.get(name)) for name in COLUMNS)
        yield line.getvalue()


def _cell(value: object) -> str:
    """A spreadsheet runs a cell that starts as a formula does, and where ; parts cells, one starts after each."""
    text = printable("" if value is None else str(value))
    return _FORMULA.sub("'", text)
