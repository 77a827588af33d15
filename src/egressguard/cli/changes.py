"""`egressguard changes` and `egressguard undo`."""

import os
import shlex
import sys
import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, confirm

from egressguard.checkpoints import compare
from egressguard.checkpoints.compare import ADDED, CHANGED, DELETED, Move, PathChange
from egressguard.checkpoints.plan import RestorePlan, make_plan
from egressguard.checkpoints.restore import restore
from egressguard.checkpoints.runs import KEEP_DAYS, Journal, RecordedRun, find_run
from egressguard.checkpoints.store import Checkpoint
from egressguard.checkpoints.take import REBUILT, take
from egressguard.cli.options import StateDir
from egressguard.core.errors import UsageError
from egressguard.core.log import printable
from egressguard.sandbox.copies import held
from egressguard.state.folder import default_state_dir, state_dir_option

Session = Annotated[str | None, Argument(metavar="[SESSION]", help="Default: this project's last run.")]

_UNDO_WORDS = {ADDED: "bring back", CHANGED: "restore", DELETED: "remove"}
_AUTHOR_UNKNOWN = (
    "Who made a change can't be known, so some of these may be yours, if you worked",
    "in the project while the run lasted. --path takes back only what you name.",
)


def changes(
    session: Session = None,
    diff: Annotated[bool, Option("--diff", help="Show each change to a file's text.")] = False,
    accept: Annotated[list[Path] | None, Option(metavar="PATH", help="Apply what is held at or below it.")] = None,
    discard: Annotated[list[Path] | None, Option(metavar="PATH", help="Drop what is held at or below it.")] = None,
    state_dir: StateDir = None,
) -> None:
    """List what a run changed in its project, under each tool call, and the changes that are held."""
    state_dir = state_dir or default_state_dir()
    waiting = held.list_held(state_dir, Path.cwd())
    if accept or discard:
        accepted, discarded = _held_at(waiting, accept or [], "--accept"), _held_at(waiting, discard or [], "--discard")
        # Of several versions of one file, the newest is the one that is meant.
        for change in {change.path: change for change in accepted if change not in discarded}.values():
            held.accept(change)
            _say(f"Accepted {change}")
        for change in discarded:
            held.discard(change)
            _say(f"{'Set aside' if change.state == held.UNCONFIRMED else 'Discarded'} {change}")
        return
    if session or not waiting or find_run(state_dir, None, None):
        _list_steps(_find(state_dir, session), with_diffs=diff)
    if waiting:
        _list_held(waiting, with_diffs=diff)


def _held_at(waiting: list[held.Change], paths: list[Path], option: str) -> list[held.Change]:
    found = []
    for path in paths:
        written = Path(os.path.abspath(path.expanduser()))
        places = (written.parent.resolve() / written.name, written.resolve())
        below = [change for change in waiting if any(map(change.path.is_relative_to, places))]
        if not below:
            raise UsageError(f"{option} {path}: no change to it is held; `egressguard changes` lists those that are")
        found += [change for change in below if change not in found]
    return found


def _list_held(waiting: list[held.Change], *, with_diffs: bool) -> None:
    _say("", "These could start programs outside, and wait for --accept PATH or --discard PATH:")
    for change in waiting:
        _say(f"  {change.state:<12} {change}")
        if with_diffs:
            for line in change.diff():
                print("\t".join(map(printable, line.split("\t"))))


def _list_steps(run: RecordedRun, *, with_diffs: bool) -> None:
    started = time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started))
    _say(f"{run.session} in {run.project.top}, started {started}{'' if run.has_ended else ', not ended'}")
    steps = compare.steps(run)
    for step in steps:
        _say("")
        for call in step.calls:
            _say(f"{call.decision}  {call.tool}  {call.resource}")
        if not step.calls:
            _say("With no tool call")
        for change in step.changes:
            note = f"  (left out, since {change.left_out})" if change.left_out else ""
            _say(f"  {change.kind:<8} {_name(change)}{note}")
        for move in step.moves:
            _say(f"  {'branch':<8} {_moved(move)}")
        if with_diffs:
            for line in compare.diff(run.store, step).split("\n")[:-1]:
                print("\t".join(map(printable, line.split("\t"))))
    if not steps:
        _say("Nothing changed.")
    left_out = {path: why for path, (why, _) in run.store.facts(run.marks[0].checkpoint).left_out.items()}
    rebuilt = sorted({os.path.basename(path) for path, why in left_out.items() if why == REBUILT})
    _list("Left out of the checkpoints", {path: why for path, why in left_out.items() if why != REBUILT})
    if rebuilt:
        _say("", f"Left out, since a tool can make them again: {', '.join(rebuilt)}")


def undo(
    session: Session = None,
    before: Annotated[str | None, Option(metavar="DECISION", help="Go back only to before this tool call.")] = None,
    path: Annotated[list[Path] | None, Option("--path", metavar="PATH", help="Only this file or folder.")] = None,
    force: Annotated[bool, Option("--force", help="Also take back what you may have changed.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Don't ask.")] = False,
    state_dir: StateDir = None,
) -> None:
    """Take back what a run changed in its project. It shows what it will do, and asks. Exits 1 if something stays."""
    state_dir = state_dir or default_state_dir()
    run = _find(state_dir, session, before)
    target = _target(run, before)
    paths = [_within(run.project.top, item) for item in path or ()]
    os.makedirs(run.project.top, exist_ok=True)
    with run.store.locked():
        now = take(run.store, run.project)
    plan = make_plan(run, target, now, paths, force=force)
    _show_plan(run, plan)
    if plan.is_empty:
        raise Exit(1 if plan.kept else 0)
    if not yes and not sys.stdin.isatty():
        raise UsageError("there is no terminal to ask at, so nothing was changed; give --yes")
    if not yes and not confirm("Go ahead?"):
        raise Exit(1)

    journal, name = Journal.new(state_dir, run.project), f"undo-{os.urandom(4).hex()}"
    now = journal.start(name, is_undo=True)
    try:
        if make_plan(run, target, now, paths, force=force) != plan:
            raise UsageError("the project changed meanwhile, so nothing was done; run this again")
        failures = restore(run, plan, now)
        failures |= _restore_held(run, plan)
    finally:
        journal.end()
    _list("Could not be restored", failures)
    command = ["egressguard", "undo", name]
    command += state_dir_option(state_dir)
    _say("", f"Done. To take this back: {shlex.join(command)}")
    raise Exit(1 if plan.kept or failures else 0)


def _restore_held(run: RecordedRun, plan: RestorePlan) -> dict[str, str]:
    """Each one's record, and the copy that the next run sees. Returns the failures."""
    failures = {}
    for name, record in plan.held.items():
        try:
            held.put_back(Path(str(run.project.held), name), record)
        except (OSError, UsageError) as error:
            failures[f"the held change to {plan.held_paths[name]}"] = str(error)
    return failures


def _show_plan(run: RecordedRun, plan: RestorePlan) -> None:
    actions = [(_UNDO_WORDS[change.kind], _name(change)) for change in compare.without_implied(plan.changes)]
    for name, record in plan.held.items():
        actions.append(("bring back" if record else "drop", f"the held change to {plan.held_paths[name]}"))
    for name, line in plan.references.items():
        if line:
            actions.append(("move", f"{name} to {line.removeprefix('ref:').strip()}"))
        else:
            actions.append(("remove", f"{name}, which had no commit"))
    if any(text is not None for text in plan.operation.values()):
        actions.append(("bring back", "the merge, rebase or the like that was under way"))
    elif plan.operation:
        actions.append(("call off", "the merge, rebase or the like that is under way"))
    actions += [("bring back", f"the stash {line[:12]}") for line in plan.stashes]
    if plan.staged:
        count = "1 file" if len(plan.staged) == 1 else f"{len(plan.staged)} files"
        actions.append(("restore", f"what was staged of {count}"))
    _say(f"Undoing {run.session} in {run.project.top}", *(f"  {verb:<10} {what}" for verb, what in actions))
    if plan.is_empty:
        _say("There is nothing to take back.")
    _list("Left as it is", plan.kept)
    if not (plan.is_empty or run.is_undo):
        _say("", *_AUTHOR_UNKNOWN)
    _say(*plan.notes)


def _find(state_dir: Path, session: str | None, decision: str | None = None) -> RecordedRun:
    if run := find_run(state_dir, session, decision):
        return run
    if decision:
        raise UsageError(f"--before {decision}: no checkpoint is before that call; `egressguard changes` lists them")
    which = f"of the session {session}" if session else "in this project"
    raise UsageError(f"no run {which} has checkpoints in {state_dir}; they are kept for {KEEP_DAYS} days")


def _target(run: RecordedRun, decision: str | None) -> Checkpoint:
    for mark in run.marks:
        if any(call.decision == decision for call in mark.calls):
            return mark.checkpoint
    return run.marks[0].checkpoint


def _within(top: str, path: Path) -> str:
    """No link is followed, since the run may have put one where a folder was."""
    place = Path(os.path.abspath(path))
    if not place.is_relative_to(top):
        raise UsageError(f"--path {path}: it is not in {top}")
    return "/".join(place.relative_to(top).parts)


def _name(change: PathChange) -> str:
    if change.is_folder:
        return f"{change.path or '.'}/"
    return change.path


def _moved(move: Move) -> str:
    name = move.branch.removeprefix("refs/heads/")
    if move.old and move.new:
        return f"{name} moved from {move.old[:12]} to {move.new[:12]}"
    if move.old:
        return f"{name} was deleted at {move.old[:12]}"
    return f"{name} was made"


def _list(heading: str, reasons: dict[str, str]) -> None:
    if reasons:
        _say("", f"{heading}:", *(f"  {path}: {why}" for path, why in sorted(reasons.items())))


def _say(*lines: str) -> None:
    for line in lines:
        print(printable(line))
