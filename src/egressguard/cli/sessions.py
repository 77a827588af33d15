"""`egressguard sessions`."""

import json
from contextlib import closing
from typing import Annotated, Any

from typer import Argument, Option, Typer

from egressguard.audit.read.cursor import Log
from egressguard.audit.read.search import last_of_session
from egressguard.audit.read.totals import Totals
from egressguard.audit.read.usage import COUNTS
from egressguard.cli.log import Moment
from egressguard.cli.options import AsJson, KeysDir, Logs, State, StateDir, StoreUrl, operator
from egressguard.cli.policy.suggest import PolicyFile, policy_file
from egressguard.cli.report import print_table, tallied
from egressguard.core.errors import UsageError
from egressguard.core.log import printable
from egressguard.policy import Policy
from egressguard.sessions.standing import add_marks, standing
from egressguard.sessions.taints import Taints

sessions = Typer(help="List sessions, show one, or clear its taint.", add_completion=False, rich_markup_mode=None)

_Name = Annotated[str, Argument(metavar="NAME", help="The session's name, or its client's address if it has none.")]


@sessions.command("list")
def list_all(
    logs: Logs = None,
    user: Annotated[str | None, Option(metavar="NAME", help="Only this person's.")] = None,
    since: Moment = None,
    as_json: AsJson = False,
    state_dir: StateDir = None,
    store: StoreUrl = None,
) -> None:
    """List the sessions in the log, the most recent first."""
    state = State(state_dir, store=store)
    rows = [row for row in tallied(state, logs, "session", since) if row["session"] and user in (None, row["user"])]
    rows.sort(key=lambda row: row["last_seen"], reverse=True)
    with closing(state.open_store()) as shared:
        add_marks(rows, "session", shared)
    for row in rows:
        row["tainted"] = bool(row.pop("tainted_by"))
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    for row in rows:
        row["state"] = ", ".join(mark for mark in ("revoked", "tainted") if row[mark])
    print_table(("session", "user", "agent", "last_seen", "state", *COUNTS), rows)


@sessions.command()
def show(
    name: _Name, policy: PolicyFile = None, as_json: AsJson = False, state_dir: StateDir = None, store: StoreUrl = None
) -> None:
    """Show whether a session is revoked or tainted, and its totals against the policy's limits."""
    state = State(state_dir, store=store)
    file, totals = policy_file(state, policy), Totals(Log(state.log), name)
    totals.read()
    while not totals.is_whole:
        totals.read()
    with closing(state.open_store()) as shared:
        report = standing(name, shared, totals, Policy.from_file(file) if file else None)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        print("\n".join(map(printable, _described(report))))


@sessions.command("clear-taint")
def clear_taint(name: _Name, state_dir: StateDir = None, keys_dir: KeysDir = None, store: StoreUrl = None) -> None:
    """Let a session that has read injection text act again without review."""
    state = State(state_dir, keys_dir, store)
    with closing(state.open_store()) as shared, closing(state.open_audit_log()) as audit:
        user = last_of_session(Log(state.log), name).get("user")
        if not Taints(shared, audit).clear(name, user, operator()):
            raise UsageError(f"the session {name!r} is not tainted")
    print(f"cleared the taint of {printable(name)}")


def _described(report: dict[str, Any]) -> list[str]:
    marks = [report["revoked"] and "revoked", report["tainted_by"] and f"tainted by decision {report['tainted_by']}"]
    known = f"{report['identity']} at {report['client']}" if report["identity"] else "no record in the log"
    return [
        f"{report['session']}: {', '.join(filter(None, [known, report['user'] and 'for ' + report['user'], *marks]))}",
        *(f"  {name.replace('_', ' '):<18}{count:,}" for name, count in report["totals"].items()),
        *(f"  {item['name']:<17} {item['used']:,} of {item['limit']:,}" for item in report["limits"]),
    ]
