"""`egressguard trust`, and the same question when `run` starts."""

import difflib
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument

from egressguard.cli.options import State, StateDir
from egressguard.core import log
from egressguard.core.errors import UsageError
from egressguard.policy import PolicyError
from egressguard.policy.document import as_text
from egressguard.policy.layers import PROJECT, Top
from egressguard.policy.stack import Changes, Stack
from egressguard.sandbox.terminal import confirm


def trust(
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="A policy that has changed during a run. Default: the project's.")
    ] = None,
    state_dir: StateDir = None,
) -> None:
    """Accept the project's egressguard.yaml as it is now, and print what that changes."""
    stack = Stack(None, State(state_dir).folder)
    changes = stack.on_disk(Top(PROJECT, file.absolute())) if file else stack.unaccepted()
    if not (changes or stack.project_file.exists()):
        raise UsageError(f"there is no {stack.project_file}")
    lines = _difference(stack, changes)
    stack.accept(changes)
    print("\n".join([*lines, f"{file or stack.project_file} is accepted"]))


def offer_changes(stack: Stack, *, may_ask: bool) -> None:
    """Have the user accept what is new in the project's file, or else say that it does not count."""
    try:
        changes = stack.unaccepted()
    except PolicyError as error:
        log.warning(f"the project's policy is left as it was: {error}")
        return
    if not changes:
        return
    if may_ask:
        print(*_difference(stack, changes), sep="\n", file=sys.stderr)
        if confirm("that can loosen the policy for this project. Accept it?"):
            stack.accept(changes)
            return
    log.warning(stack.why_ignored())


def _difference(stack: Stack, changes: Changes) -> list[str]:
    lines: list[str] = []
    for path, content in changes.items():
        before, after = (as_text(text or b"").splitlines() for text in (stack.accepted(path), content))
        lines += difflib.unified_diff(before, after, "as last accepted", str(path), lineterm="")
    return list(map(log.printable, lines))
