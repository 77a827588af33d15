"""`log` and `verify`: reading the audit trail, and checking its chain."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from egressguard.audit import verify as checking
from egressguard.audit.display import CSV_HEADER, csv_lines, format_record, timeline
from egressguard.audit.read.cursor import Log, log_files, newest_rotation, oldest_first
from egressguard.audit.read.join import Join
from egressguard.audit.read.query import Query
from egressguard.audit.read.records import Parser, read_batches
from egressguard.audit.read.search_terms import SOURCES, timestamp_of, wanted_host
from egressguard.cli.options import AsJson, KeysDir, Logs, State, StateDir
from egressguard.core.decision import Action
from egressguard.core.errors import UsageError
from egressguard.core.log import printable
from egressguard.state.folder import Keys

Moment = Annotated[str | None, Option(metavar="TIME", help="An ISO 8601 time (UTC by default), or an age such as 2h.")]
_LINES_PER_WRITE = 1000
_WORTH_A_BAR_BYTES = 8 * 1024 * 1024


def log(
    logs: Logs = None,
    session: Annotated[str | None, Option(help="One session's story: model turns, tool calls and requests.")] = None,
    user: Annotated[str | None, Option()] = None,
    host: Annotated[str | None, Option()] = None,
    action: Annotated[str | None, Option(help="allow, warn, redact, review or block.")] = None,
    rule: Annotated[str | None, Option(help="The id of the deciding rule, or of any finding.")] = None,
    id: Annotated[str | None, Option(help="One decision, and what became of it.")] = None,
    fingerprint: Annotated[str | None, Option(help="Every sighting of one secret.")] = None,
    source: Annotated[str | None, Option(help="proxy, library, model or mcp.")] = None,
    approval: Annotated[str | None, Option(help="An approval's answers, and what waited or passed under it.")] = None,
    search: Annotated[str, Option(metavar="TEXT", help="Text in a URL, command, id or reason, as pasted.")] = "",
    since: Moment = None,
    until: Moment = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep printing new records.")] = False,
    as_json: AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV, with each request's outcome.")] = False,
    state_dir: StateDir = None,
) -> None:
    """Read and filter the audit trail."""
    if as_json and as_csv:
        raise UsageError("give either --json or --csv")
    if source not in (None, *SOURCES):
        raise UsageError(f"--source {source}: expected one of {', '.join(SOURCES)}")
    wanted = {
        "id": id,
        "fingerprint": fingerprint,
        "session": session,
        "user": user,
        "host": host and wanted_host(host),
        "any_rule": rule,
        "action": action and _action(action),
        "source": source,
        "approval": approval,
    }
    fields = {name: [value] for name, value in wanted.items() if value is not None}
    query = Query(fields, search, timestamp_of(since, "--since"), timestamp_of(until, "--until"), events=())
    parse, join = Parser(), Join()
    scan = partial(query.scan, parse=parse)

    def lines(batches: Iterable[list[bytes]]) -> Iterator[str]:
        found = chain.from_iterable(map(scan, batches))
        if as_json:
            return (line.decode().lstrip("\ufeff").rstrip() for line, _ in found)
        if as_csv:
            return csv_lines(join.over(batches, scan))
        if session is not None and id is None:
            return timeline(join.over(batches, scan))
        return (format_record(record) for _, record in found if id or record.get("event") != "completed")

    state = State(state_dir)
    header = [CSV_HEADER] if as_csv else []
    if follow:
        _write(iter(header))
        with suppress(KeyboardInterrupt):
            for batch in _following(logs, state.log):
                _write(lines([batch]))
    else:
        paths = state.logs(logs)
        with reading_progress(paths) as advance:
            _write(chain(header, lines(read_batches(paths, advance))))
    parse.warn()


def _following(given: list[Path] | None, default: Path) -> Iterator[list[bytes]]:
    *earlier, live = oldest_first(given or [default])
    if str(live) == "-" or (os.path.exists(live) and not os.path.isfile(live)):  # a stream
        return read_batches([*earlier, live])
    if not os.path.exists(live):
        print(f"egressguard: waiting for {live}, which does not exist yet", file=sys.stderr)
    followed = Log(live, newest_rotation(live) if given else 0)
    return chain(read_batches(earlier), (block.lines() for block in followed.follow()))


def verify(logs: Logs = None, state_dir: StateDir = None, keys_dir: KeysDir = None) -> None:
    """Check the audit trail's hash chain, and name the first record that was changed, removed or reordered."""
    state = State(state_dir, keys_dir)
    keys = Keys.find(state.keys_dir)
    result = checking.verify(state.logs(logs), keys.audit if keys else None, state.folder)
    for note in result.notes:
        print(printable(f"note: {note}"))
    if result.problem:
        print(printable(f"FAILED: {result.problem}"))
        raise Exit(1)
    if result.unkeyed:
        print(f"note: {result.unkeyed} record(s) are a library's and have no key, so anyone could have written them")
    if not result.noted:
        print("note: the state folder does not say where this log ends, so records could be missing from its end")
    print(f"ok: {result.records} record(s) verified")
    for link in result.ends.values():
        print(f"chain {link.chain} ends at record {link.seq} with mac {link.mac}")


@contextmanager
def reading_progress(logs: Log | Sequence[Path]) -> Iterator[Callable[[int], None] | None]:
    """Gives a function to call with each number of bytes read. The bar needs standard error to be a terminal."""
    if isinstance(logs, Log):
        logs = log_files(logs.path)
    total = 0
    for path in logs:
        with suppress(OSError):  # the reader reports it, unless the file was only rotated
            total += os.path.getsize(path)
    if total < _WORTH_A_BAR_BYTES or not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    # Output for the same terminal goes above the bar; output for a pipe is left alone.
    console = Console(stderr=True, soft_wrap=True)
    with Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as progress:
        task = progress.add_task("Reading", total=total)
        yield lambda count: progress.advance(task, count)


def _write(lines: Iterator[str]) -> None:
    while some := list(islice(lines, _LINES_PER_WRITE)):
        sys.stdout.write("\n".join(some) + "\n")
    sys.stdout.flush()


def _action(text: str) -> str:
    try:
        return Action(text).value
    except ValueError:
        raise UsageError(f"--action {text}: expected one of {', '.join(Action)}") from None
