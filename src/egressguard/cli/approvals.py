"""`egressguard approvals`."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from typer import Argument, Option, Typer

from egressguard.audit.display import format_decision
from egressguard.audit.read.cursor import Log
from egressguard.audit.read.search import requests_under
from egressguard.cli.options import AsJson, KeysDir, State, StateDir, StoreUrl, operator, seconds
from egressguard.core.errors import UsageError
from egressguard.core.log import printable
from egressguard.sessions.approval import Approval, Scope
from egressguard.sessions.approvals import Approvals
from egressguard.sessions.history import AnswerSearch
from egressguard.state.store import StoreError

approvals = Typer(help="List, answer and withdraw approvals.", add_completion=False, rich_markup_mode=None)

_Id = Annotated[str, Argument(metavar="ID", help="From `approvals list`, or from the refusal.")]
_SCOPES = {"once": " once", "session": " for the session", None: ""}


@approvals.command("list")
def list_approvals(
    answered: Annotated[bool, Option("--answered", help="The answers in force, and then past ones.")] = False,
    session: Annotated[str | None, Option(help="Only this session's, or this address's if it has none.")] = None,
    by: Annotated[str | None, Option(metavar="NAME", help="Only the answers of this reviewer.")] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="Only the answers of the last 12h or the like.")] = None,
    as_json: AsJson = False,
    state_dir: StateDir = None,
    store: StoreUrl = None,
) -> None:
    """Show what waits for an answer, oldest first."""
    with closing(State(state_dir, store=store).open_store()) as shared:
        queue = Approvals(shared, None)
        answered = answered or bool(by or since)
        wanted = AnswerSearch(session, by, time.time() - seconds(since, "--since") if since else None)
        found = queue.described(_all_answers(queue, wanted) if answered else queue.pending())
    found = [item for item in found if session in (None, item["session"] or item["client"])]
    if as_json:
        print(json.dumps(found, indent=2))
    elif found:
        print("\n\n".join(map(_described, found)))
    elif answered:
        print("Nothing has been answered.")
    else:
        print("Nothing waits for review.")


def _all_answers(queue: Approvals, wanted: AnswerSearch) -> list[Approval]:
    found, older = queue.answered(wanted)
    while older:
        more, older = queue.answered(wanted, older)
        found += more
    return found


@approvals.command()
def show(id: _Id, as_json: AsJson = False, state_dir: StateDir = None, store: StoreUrl = None) -> None:
    """Show one approval, answered or not, and the requests that waited for it or passed under it."""
    state = State(state_dir, store=store)
    with closing(state.open_store()) as shared:
        queue = Approvals(shared, None)
        approval = queue.find(id)
        shown = {**queue.described([approval])[0], "is_cut": False}
    requests = requests_under(Log(state.log), [id, *approval.covered], approval.created)
    if as_json:
        print(json.dumps({**shown, "requests": requests}, indent=2))
    else:
        print(_described(shown), *(f"  {format_decision(item)}" for item in reversed(requests)), sep="\n")


@approvals.command()
def approve(
    id: _Id,
    scope: Annotated[str, Option("--for", metavar="once|session|TIME", help="TIME is such as 15m.")] = "once",
    state_dir: StateDir = None,
    keys_dir: KeysDir = None,
    store: StoreUrl = None,
) -> None:
    """Let the request pass: once, or with all like it for the rest of its session or for a time."""
    chosen: Scope = "once"
    if scope == "session":
        chosen = "session"
    elif scope != "once":
        chosen = seconds(scope, "--for")
    with _recording(State(state_dir, keys_dir, store)) as queue:
        answered = queue.answer(id, True, chosen, operator())
    print(printable(f"approved {id}: {answered.tool} {answered.resource}"))
    if answered.ended == "outdated":
        print("The first release asked this by URL alone, so the answer covers nothing; a retry asks again.")
    if answered.covered:
        print(f"It also let through {len(answered.covered)} other waiting request(s): {' '.join(answered.covered)}")


@approvals.command()
def deny(
    ids: Annotated[list[str], Argument(metavar="ID...", help="From `approvals list`, or from the refusal.")],
    state_dir: StateDir = None,
    keys_dir: KeysDir = None,
    store: StoreUrl = None,
) -> None:
    """Refuse one request, or several."""
    missed = 0
    with _recording(State(state_dir, keys_dir, store)) as queue:
        for id in dict.fromkeys(ids):
            try:
                denied = queue.answer(id, False, by=operator())
            except (StoreError, OSError):
                raise
            except UsageError as error:  # one that was answered meanwhile must not keep the others waiting
                print(f"egressguard: {printable(str(error))}", file=sys.stderr)
                missed += 1
            else:
                print(printable(f"denied {id}: {denied.tool} {denied.resource}"))
    if missed:
        sys.exit(2)


@approvals.command()
def withdraw(id: _Id, state_dir: StateDir = None, keys_dir: KeysDir = None, store: StoreUrl = None) -> None:
    """End an approval or a denial that is in force, so that the next such request asks again."""
    with _recording(State(state_dir, keys_dir, store)) as queue:
        withdrawn = queue.withdraw(id, operator())
    print(printable(f"withdrew {id}: {withdrawn.tool} {withdrawn.resource}"))


@contextmanager
def _recording(state: State) -> Iterator[Approvals]:
    with closing(state.open_store()) as shared, closing(state.open_audit_log()) as audit:
        yield Approvals(shared, audit)


def _described(approval: dict[str, Any]) -> str:
    others = approval.get("also_covers")
    lines = [
        f"{approval['id']}  {approval['tool']} {approval['resource']}",
        f"  from {approval['session'] or approval['client']} ({approval['identity']}), {_standing(approval)}",
        approval["identity"] != "token" and f"  with no token, an answer covers every session at {approval['client']}",
        others and f"  approving with --for also lets through {others} other waiting request(s)",
        approval["no_retry"] and f"  no retry can pass, since {approval['no_retry']}",
        *map(_finding, approval["findings"]),
        *(f"  | {line}" for line in approval["evidence"].split("\n") if approval["evidence"]),
        approval["is_cut"] and f"  `egressguard approvals show {approval['id']}` has all of it",
    ]
    return "\n".join(printable(line) for line in lines if line)


def _finding(item: dict[str, str]) -> str:
    if item.get("resource") and item["resource"] not in item["message"]:
        return f"  {item['rule']}: {item['message']}, in: {item['resource']}"
    return f"  {item['rule']}: {item['message']}"


def _standing(approval: dict[str, Any]) -> str:
    now, scope = time.time(), approval["scope"]
    if approval["state"] == "pending":
        if approval["held_until"] > now:
            return f"held for {approval['held_until'] - now:.0f} s more"
        what = "the agent has left" if approval["was_left"] else "refused for now"
        return f"{what}; expires in {(approval['expires'] - now) / 60:.0f} min"
    reach = f" for {timedelta(seconds=scope)}" if isinstance(scope, int) else _SCOPES[scope]
    when = datetime.fromtimestamp(approval["answered"] or approval["created"], UTC)
    endings = {
        None: f"in force, {timedelta(seconds=max(0, round(approval['expires'] - now)))} left",
        "withdrawn": f"withdrawn by {approval['withdrawn_by']}",
        "outdated": "outdated, since the first release asked it by URL alone; a retry asks again",
        "covered": f"as part of {approval['under']}",
    }
    ending = endings.get(approval["ended"], approval["ended"])
    return f"{approval['state']}{reach} by {approval['by'] or 'someone'} at {when:%Y-%m-%dT%H:%M:%SZ}; {ending}"
