"""`egressguard suggest`."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from egressguard.analysis import suggest as analysis
from egressguard.audit.read.cursor import Log
from egressguard.audit.read.query import Query
from egressguard.audit.read.search import decision_named, search_all
from egressguard.cli.options import AsJson, State, StateDir, write_new
from egressguard.core.errors import UsageError
from egressguard.core.log import printable
from egressguard.policy import Policy
from egressguard.policy.stack import Stack
from egressguard.proxy.network import Resolver

PolicyFile = Annotated[
    Path | None, Option(metavar="FILE", help="Default: your layer, or the policy of the last `serve` here.")
]


def policy_file(state: State, given: Path | None) -> Path | None:
    return given or (Path(state.runtime.policy) if state.runtime and state.runtime.policy else None)


def suggest(
    id: Annotated[str, Argument(metavar="ID", help="The decision's id, which the refusal prints.")],
    policy: PolicyFile = None,
    private: Annotated[bool, Option("--private", help="The host is at a private address.")] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write the whole policy here.")
    ] = None,
    as_json: AsJson = False,
    state_dir: StateDir = None,
) -> None:
    """Print the change to the policy that would allow a refused call, as a diff. Exits 1 if there is none."""
    state = State(state_dir)
    trail, file = Log(state.log), policy_file(state, policy)
    record = decision_named(trail, id.rpartition(":")[2].strip().lower())
    if record is None:
        raise UsageError(f"there is no decision {id!r} in {state.log}; check the id and --state-dir")
    if not analysis.is_refusal(record):
        raise UsageError(f"the decision {record['id']} is no refusal")
    stack = Stack(policy, state.folder)
    loaded = stack.load()
    if record.get("policy") == loaded.hash or not (file or state.runtime):
        file = stack.own_file
    else:  # it was not a run's
        loaded = Policy.from_file(file) if file else Policy.builtin()
    if record.get("policy") != loaded.hash:
        print(f"egressguard: {file or 'the built-in policy'} is not the policy that decided this", file=sys.stderr)
    resolver = Resolver(state.runtime.resolve if state.runtime else ())
    found = analysis.suggest(
        record,
        loaded,
        search_all(trail, Query(), analysis.RECENT_DECISIONS),
        addresses=resolver.known(record.get("host") or "") or (),
        private=private,
        file=file.name if file else "policy.yaml",
    )
    if as_json:
        print(json.dumps(asdict(found), indent=2))
    else:
        print("\n".join(map(printable, _notes(found))), file=sys.stderr)
    if found.policy is None:
        sys.exit(1)
    if output:
        write_new(found.policy, output)
    elif not as_json:
        print(found.diff, end="")


def _notes(found: analysis.Suggestion) -> list[str]:
    if found.obstacle:
        return [found.explanation, f"No change is offered. {found.obstacle}"]
    notes = [
        found.explanation,
        "The changed policy loads and allows this call.",
        f"It changes {found.changed} of {found.checked} other recent decisions.",
        *(f"  {item['before']} to {item['after']}: {item['tool']} {item['resource']}" for item in found.changes),
        *found.reach,
    ]
    if found.may_be_private:
        notes.append("If the host is at a private address, add --private.")
    return notes
