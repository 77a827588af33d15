"""`egressguard report`: who used what."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from egressguard.audit.display import csv_lines
from egressguard.audit.prices import UNKNOWN_INPUT, UNKNOWN_OUTPUT
from egressguard.audit.read.records import read_batches
from egressguard.audit.read.search_terms import timestamp_of
from egressguard.audit.read.usage import COUNTS, GROUPS, Tally
from egressguard.cli.log import Moment, reading_progress
from egressguard.cli.options import AsJson, Logs, State, StateDir
from egressguard.core.errors import UsageError
from egressguard.core.log import printable

_MAX_MODELS_NAMED = 10


def report(
    logs: Logs = None,
    by: Annotated[str, Option(metavar="KEY", help="user, session, agent, model or host.")] = "user",
    since: Moment = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    state_dir: StateDir = None,
) -> None:
    """Add up requests, refusals, tool calls, tokens and their cost in dollars."""
    if as_json and as_csv:
        raise UsageError("give either --json or --csv")
    if by not in GROUPS:
        raise UsageError(f"--by {by}: expected one of {', '.join(GROUPS)}")
    columns = (by, *COUNTS)
    rows = [{name: row[name] for name in columns} for row in tallied(State(state_dir), logs, by, since)]
    if as_json:
        print(json.dumps(rows, indent=2))
    elif as_csv:
        print(",".join(columns), *csv_lines(rows, columns), sep="\n")
    else:
        total = {by: "total", **{name: sum(row[name] for row in rows) for name in COUNTS}}
        print_table(columns, [*rows, total])


def tallied(state: State, logs: list[Path] | None, by: str, since: str | None) -> list[dict[str, Any]]:
    tally, paths = Tally(by, timestamp_of(since, "--since")), state.logs(logs)
    with reading_progress(paths) as advance:
        tally.read(read_batches(paths, advance))
    tally.parse.warn()
    if tally.unpriced:
        models = printable(", ".join(sorted(tally.unpriced)[:_MAX_MODELS_NAMED]))
        rates = f"${UNKNOWN_INPUT} in and ${UNKNOWN_OUTPUT} out for a million tokens"
        print(f"egressguard: the cost of {models} is an estimate, at {rates}; see models.prices", file=sys.stderr)
    return tally.rows()


def print_table(columns: Sequence[str], rows: list[dict[str, Any]]) -> None:
    lines = [[name.replace("_", " ") for name in columns]]
    lines += [[_shown(name, row[name]) for name in columns] for row in rows]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    sides = [str.rjust if name in COUNTS else str.ljust for name in columns]
    for cells in lines:
        print("  ".join(side(cell, width) for side, cell, width in zip(sides, cells, widths, strict=True)).rstrip())


def _shown(column: str, value: Any) -> str:
    if column == "cost":
        return "<$0.01" if 0 < value < 0.005 else f"${value:,.2f}"
    if column in COUNTS:
        return f"{value:,}"
    return printable(str(value or "-"))
