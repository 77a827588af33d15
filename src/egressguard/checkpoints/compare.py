"""How two checkpoints differ, and so what changed under each tool call of a run."""

from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from egressguard.checkpoints.runs import CallSummary, RecordedRun, find_run
from egressguard.checkpoints.store import Checkpoint, CheckpointStore, Facts, parent_of, split
from egressguard.checkpoints.take import REBUILT, take
from egressguard.content.settings_files import holds_secret_settings

ADDED, DELETED, CHANGED = "added", "deleted", "changed"
_MAX_SHOWN_DIFF = 200_000
_KINDS = {"A": ADDED, "D": DELETED}


class PathChange(NamedTuple):
    path: str
    kind: str
    is_folder: bool = False  # it is about the folder itself, since each file in it has a change of its own
    left_out: str | None = None  # why one of the two checkpoints lacks it


class Move(NamedTuple):
    branch: str
    old: str | None
    new: str | None


class Step(NamedTuple):
    calls: list[CallSummary]  # none for what happened before the first
    before: Checkpoint
    after: Checkpoint
    changes: list[PathChange]
    moves: list[Move]


def changes(store: CheckpointStore, before: Checkpoint, after: Checkpoint) -> list[PathChange]:
    """In the order of their paths."""
    if before == after:
        return []
    old, new = store.facts(before), store.facts(after)
    fields = split(store.git("diff-tree", "-r", "-z", "--name-status", "--no-renames", before.tree, after.tree))
    files = {path: _KINDS.get(letter, CHANGED) for letter, path in zip(fields[::2], fields[1::2], strict=True)}
    files = dict.fromkeys(differing(old.modes, new.modes), CHANGED) | files
    found = {}
    for path in differing(old.folders, new.folders):
        found[path] = PathChange(path, _kind(path in old.folders, path in new.folders), is_folder=True)
    for path, kind in files.items():
        found[path] = PathChange(path, CHANGED if path in found else kind)  # a folder may have taken a file's place
    for path, change in found.items():
        if why := old.why_left_out(path) or new.why_left_out(path):
            found[path] = change._replace(kind=CHANGED, left_out=why)
    for path in differing(old.left_out, new.left_out) - found.keys():
        why = old.why_left_out(path) or new.why_left_out(path)
        if why != REBUILT:
            found[path] = PathChange(path, _kind(path in old.left_out, path in new.left_out), left_out=why)
    return [found[path] for path in sorted(found)]


def without_implied(found: list[PathChange]) -> list[PathChange]:
    """Without each folder that only came or went with what is in it."""
    parents = {parent_of(change.path) for change in found}
    return [change for change in found if not (change.is_folder and change.kind != CHANGED and change.path in parents)]


def moves(old: Facts, new: Facts) -> list[Move]:
    names = sorted(differing(old.branches, new.branches))
    return [Move(name, old.branches.get(name), new.branches.get(name)) for name in names]


def steps(run: RecordedRun) -> list[Step]:
    """Those in which something changed. The last step of a run that has not ended reaches to now."""
    store = run.store
    checkpoints = [mark.checkpoint for mark in run.marks]
    if not run.has_ended:
        with store.locked():
            checkpoints.append(take(store, run.project))
    found = []
    for mark, (before, after) in zip(run.marks, pairwise(checkpoints), strict=False):
        if before != after:
            changed = without_implied(changes(store, before, after))
            found.append(Step(mark.calls, before, after, changed, moves(store.facts(before), store.facts(after))))
    return [step for step in found if step.changes or step.moves]


def diff(store: CheckpointStore, step: Step, without: Iterable[str] = ()) -> str:
    """As a patch. git takes a file of more than 1 MB for binary here."""
    options = ["-r", "--patch", "--no-renames", "--no-ext-diff", "--no-textconv"]
    compared = [step.before.tree, step.after.tree, "--", *(f":(top,literal,exclude){path}" for path in without)]
    patch = store.git("-c", "core.bigFileThreshold=1m", "diff-tree", *options, *compared)
    return patch.decode(errors="replace")


def changes_by_tool_call(state_dir: Path, session: str, mask: Callable[[str], str]) -> list[dict[str, Any]]:
    """What changed under each turn's tool calls in a session's last run, fit for JSON.

    `mask` replaces the secrets in a text. A file such as `.env` has no diff, since any value there may be one.
    """
    run = find_run(state_dir, session)
    if run is None:
        return []
    return [
        {
            "calls": [call._asdict() for call in step.calls],
            "files": [change._replace(path=mask(change.path))._asdict() for change in step.changes],
            "branches": [move._replace(branch=mask(move.branch))._asdict() for move in step.moves],
            "diff": mask(_shown_diff(run.store, step)),
        }
        for step in steps(run)
    ]


def _shown_diff(store: CheckpointStore, step: Step) -> str:
    """It is cut between files, since half of a secret would not be masked."""
    text = diff(store, step, without=filter(holds_secret_settings, (change.path for change in step.changes)))
    if len(text) <= _MAX_SHOWN_DIFF:
        return text
    start = text[: text.rfind("\ndiff --git ", 0, _MAX_SHOWN_DIFF) + 1]
    return f"{start}… the rest is too long; `egressguard changes --diff` has it"


def differing(old: Mapping[str, object], new: Mapping[str, object]) -> set[str]:
    return {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}


def _kind(was_there: bool, is_there: bool) -> str:
    if not was_there:
        return ADDED
    return CHANGED if is_there else DELETED
