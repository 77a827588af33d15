"""`learn` and `replay`: from recorded traffic to a policy, and back."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from egressguard.analysis.learn import draft_policy
from egressguard.analysis.replay import Replay
from egressguard.audit.read.records import read_records
from egressguard.cli.options import AsJson, Logs, OutputFile, State, StateDir, write_new
from egressguard.core.log import printable
from egressguard.policy import Policy


def learn(logs: Logs = None, output: OutputFile = None, state_dir: StateDir = None) -> None:
    """Draft the narrowest policy that allows recorded traffic. What had a finding is commented out."""
    write_new(draft_policy(read_records(State(state_dir).logs(logs))), output)


def replay(
    file: Annotated[Path, Argument(help="The new policy.")],
    logs: Logs = None,
    as_json: AsJson = False,
    state_dir: StateDir = None,
) -> None:
    """List the recorded decisions that a policy would change. Exits 1 if there are any."""
    again, changed, unsure = Replay(Policy.from_file(file)), 0, 0
    for record, before, after, doubt in again.changes(read_records(State(state_dir).logs(logs))):
        call = {name: record.get(name) for name in ("id", "ts", "session", "tool", "resource")}
        if doubt:
            unsure += 1
            print(printable(f"can't tell  {call['tool']} {call['resource']}  [{call['id']}]  {doubt}"), file=sys.stderr)
            continue
        changed += 1
        if as_json:
            change = {"was": before, "action": after.action, "rule": after.rule_id, "reason": after.reason}
            print(json.dumps(call | change))
        else:
            why = f"  {after.rule_id}: {after.reason}" if after.rule_id else ""
            print(printable(f"{before} -> {after.action}  {call['tool']} {call['resource']}  [{call['id']}]{why}"))
    summary = f"{changed} of {again.judged} decision(s) would change"
    if again.skipped:
        summary += f"; {again.skipped} had no request to judge"
    if unsure:
        summary += f"; can't tell for {unsure}"
    print(summary, file=sys.stderr)
    if changed:
        raise Exit(1)
