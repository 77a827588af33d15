"""Decides what an undo takes back.

One rule serves for each file, staged entry, branch and held change: it goes back if the run changed it, and stays if
the user may have changed it since, or while the agent waited. So files and what is staged go back together.

HEAD, its commit and a merge or rebase under way go back as one, or not at all. While they stay, so does the branch that
is checked out, and what was restored shows as a change on top of it.
"""

import json
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from itertools import pairwise

from egressguard.checkpoints import repository
from egressguard.checkpoints.compare import PathChange, changes, differing
from egressguard.checkpoints.runs import RecordedRun
from egressguard.checkpoints.store import Checkpoint, CheckpointError, Facts, parent_of

_LATER = "it changed after the run; --force takes it back too"
_AFTER_LAST = "it changed after the last checkpoint of a run that has not ended; --force takes it back too"
_IDLE = "it changed while no tool call was under way, so that may be your work; --force takes it back too"
_GONE = "the repository no longer has it"

Record = dict[str, str]  # the files that describe a held change


@dataclass(slots=True)
class RestorePlan:
    target: Checkpoint
    changes: list[PathChange] = field(default_factory=list)  # to files, from now to the target
    staged: repository.Staged = field(default_factory=dict)  # the new entries of paths in the index
    references: dict[str, str | None] = field(default_factory=dict)  # branches and HEADs, where None removes one
    operation: dict[str, str | None] = field(default_factory=dict)  # the files of a merge or the like, likewise
    stashes: list[str] = field(default_factory=list)  # that come back, as lines of the stash's reflog
    stash_order: list[str] = field(default_factory=list)  # all such lines of the checkpoint, the oldest first
    held: dict[str, Record] = field(default_factory=dict)  # by name; an empty one is dropped
    held_paths: dict[str, str] = field(default_factory=dict)  # the file that each of those is about
    kept: dict[str, str] = field(default_factory=dict)  # what is left as it is, and why
    notes: list[str] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        return not (self.changes or self.staged or self.references or self.operation or self.stashes or self.held)


def make_plan(
    run: RecordedRun, target: Checkpoint, now: Checkpoint, paths: Sequence[str] = (), *, force: bool = False
) -> RestorePlan:
    """With `paths`, only what is at or below those goes back, and no branch moves."""
    return _Planner(run, target, now, paths, force).make()


class _Planner:
    def __init__(
        self, run: RecordedRun, target: Checkpoint, now: Checkpoint, paths: Sequence[str], force: bool
    ) -> None:
        self._run, self._project, self._now, self._paths, self._force = run, run.project, now, paths, force
        self._marks = run.marks[[mark.checkpoint for mark in run.marks].index(target) :]
        self._facts = cache(run.store.facts)
        self._changes = cache(partial(changes, run.store))
        self._staged = lru_cache(4)(partial(repository.staged, run.store, run.project))
        self._wanted, self._current = self._facts(target), self._facts(now)
        self._target, self._end = target, run.marks[-1].checkpoint
        self._plan = RestorePlan(target)

    def make(self) -> RestorePlan:
        self._plan_held()
        self._plan_files()
        if self._wanted.head is None:
            return self._plan
        if self._current.head is None:
            if not self._paths:
                self._plan.kept[".git"] = "it is gone or broken, and checkpoints hold no history"
            return self._plan
        self._plan_index()
        if not self._paths:
            self._plan_stashes()
            self._plan_references()
        return self._plan

    def _doubts(
        self, differ: Callable[[Checkpoint, Checkpoint], set[str]], also: Collection[str] = ()
    ) -> dict[str, str]:
        """Each thing that the run changed and is not back yet, with the reason to leave it alone, if there is one.

        `differ` names the things of one kind that two checkpoints disagree on. Those in `also` count as the run's.
        """
        names = differ(self._now, self._target)
        later = names
        # An earlier undo may have gone back part-way, so any state that the run passed through is its own.
        for mark in reversed(self._marks[1:]):
            if later:
                later = later & differ(mark.checkpoint, self._now)
        if later and self._run.has_ended:
            names = names - later.difference(differ(self._target, self._end), also)
        doubts = dict.fromkeys(sorted(names), "")
        if self._force or not names:
            return doubts
        # A program that the agent left running may have made these. So they are named, and not passed over in silence.
        for mark, following in pairwise(self._marks):
            if mark.is_idle:
                doubts |= dict.fromkeys(names & differ(mark.checkpoint, following.checkpoint), _IDLE)
        return doubts | dict.fromkeys(names & later, _LATER if self._run.has_ended else _AFTER_LAST)

    def _is_chosen(self, path: str) -> bool:
        for other in self._paths or [""]:
            if not other or f"{path}/".startswith(f"{other}/"):
                return True
            if other.startswith(f"{path}/") and path in self._wanted.folders:  # the chosen one needs it
                return True
        return False

    def _files_differing(self, first: Checkpoint, second: Checkpoint) -> set[str]:
        return {change.path for change in self._changes(first, second)}

    def _plan_files(self) -> None:
        at_first, at_end = self._held(self._target), self._held(self._end)
        accepted_since = [self._path_of(at_end[name]) for name in differing(at_first, at_end) & at_end.keys()]
        doubts = self._doubts(self._files_differing, accepted_since)
        chosen, kept = set(filter(self._is_chosen, doubts)), self._plan.kept
        new_folders = chosen & self._current.folders.keys() - self._wanted.folders.keys()
        for folder in filter(self._has_own_git, sorted(new_folders)):
            # No checkpoint holds its history, and without its files it would only be broken.
            kept[folder] = "it is a repository or worktree that the run made; remove it if you don't need it"
            chosen -= {folder, *_folders_around(folder), *(path for path in chosen if path.startswith(f"{folder}/"))}
        for change in self._changes(self._now, self._target):
            path = change.path
            if path not in chosen:
                continue
            if why := self._wanted.why_left_out(path):
                kept[path] = f"the checkpoint lacks it, since {why}"
            elif change.left_out and not self._force:
                kept[path] = f"no copy of it can be kept, since {change.left_out}; --force takes it back anyway"
            elif doubts[path]:
                kept[path] = doubts[path]
            else:
                self._plan.changes.append(change)
        for folder in sorted({folder for change in self._plan.changes for folder in _folders_around(change.path)}):
            if self._has_own_git(folder):
                self._plan.notes.append(f"{folder} has its own .git, so its HEAD and what is staged there stay.")

    def _has_own_git(self, folder: str) -> bool:
        return os.path.lexists(f"{self._project.top}/{folder}/.git")

    def _held(self, checkpoint: Checkpoint) -> dict[str, Record]:
        """Those that a sandbox's copy still has. Any other is in the real file, or in none."""
        records: dict[str, Record] = {}
        if checkpoint.held:
            for path, text in json.loads(self._run.store.get(checkpoint.held)).items():
                records.setdefault(parent_of(path), {})[os.path.basename(path)] = text
        return {name: record for name, record in records.items() if _is_held(record)}

    def _path_of(self, record: Record) -> str:
        return str(json.loads(record["change.json"])["path"]).removeprefix(f"{self._project.top}/")

    def _plan_held(self) -> None:
        wanted, current = self._held(self._target), self._held(self._now)
        for name, why in self._doubts(lambda *both: differing(*map(self._held, both))).items():
            path = self._path_of(current.get(name) or wanted[name])
            if not self._is_chosen(path):
                continue
            if why:
                self._plan.kept[f"the held change to {path}"] = why
            else:
                self._plan.held[name] = wanted.get(name, {})
                self._plan.held_paths[name] = path

    def _staged_differently(self, first: Checkpoint, second: Checkpoint) -> set[str]:
        if first.staged == second.staged:
            return set()
        return differing(self._staged(first.staged) or {}, self._staged(second.staged) or {})

    def _plan_index(self) -> None:
        # The user may have staged the agent's version of a file, and would commit it unawares.
        doubts = self._doubts(self._staged_differently, self._files_differing(self._target, self._end))
        doubts = {path: why for path, why in doubts.items() if self._is_chosen(path)}
        if not doubts:
            return
        wanted = self._staged(self._target.staged)
        if wanted is None:
            self._plan.kept["what is staged"] = "git can't read the index that the checkpoint has"
            return
        blobs = {path: repository.blobs_in(wanted.get(path, [])) for path in doubts}
        gone = repository.missing(self._project, [id for ids in blobs.values() for id in ids])
        staying = {path for path in self._staged(self._now.staged) or {} if doubts.get(path) != ""}
        their_folders = {folder for path in staying for folder in _folders_around(path)}
        for path, why in doubts.items():
            if gone.intersection(blobs[path]):
                why = _GONE
            elif path in wanted and (path in their_folders or staying.intersection(_folders_around(path))):
                why = "something else is staged in its place"
            if not why:
                self._plan.staged[path] = wanted.get(path, [])
            elif path not in self._plan.kept:
                self._plan.kept[f"what is staged of {path}"] = why

    def _stashes(self, checkpoint: Checkpoint) -> dict[str, str]:
        """Each one's line in the reflog, without the commit before it."""
        lines = [line.partition(" ")[2] for line in self._facts(checkpoint).stash.split("\n")]
        return {line.partition(" ")[0]: line for line in lines if line}

    def _plan_stashes(self) -> None:
        """One that the run made stays, like a branch."""
        wanted = self._stashes(self._target)
        self._plan.stash_order = list(wanted.values())
        for commit, why in self._doubts(lambda *both: differing(*map(self._stashes, both))).items():
            if commit not in wanted:
                continue
            if why := why or self._obstacle("refs/stash", commit):
                self._plan.kept[f"the dropped stash {commit}"] = why
            else:
                self._plan.stashes.append(wanted[commit])

    def _moved(self, first: Checkpoint, second: Checkpoint) -> set[str]:
        old, new = self._facts(first), self._facts(second)
        moved = differing(old.branches, new.branches)
        if (old.head, _commit_of(old), old.operation) != (new.head, _commit_of(new), new.operation):
            moved.add("HEAD")
        return moved

    def _plan_references(self) -> None:
        plan, wanted, current = self._plan, self._wanted, self._current
        doubts = self._doubts(self._moved)
        moves = {}
        for name, why in doubts.items():
            # A branch that the run made stays, so that no commit is lost, unless HEAD needs it to be unborn again.
            if name in wanted.branches or name == wanted.branch:
                moves[name] = why or self._obstacle(name, wanted.branches.get(name)) or self._holder(name)
        stays = "HEAD" in self._moved(self._now, self._target)
        if "HEAD" in doubts:
            why = doubts["HEAD"] or self._obstacle_to_head(moves)
            stays = bool(why)
            if why and not moves.get(current.branch or ""):  # or else the branch says it
                plan.kept["HEAD"] = why
        for name, why in moves.items():
            if stays and name == current.branch:
                why = why or "it is checked out, and HEAD stays"
            if why:
                plan.kept[name] = why
            else:
                self._move(name, wanted.branches.get(name))
        if stays:
            self._leave_head()
            return
        plan.operation = {name: wanted.operation.get(name) for name in differing(wanted.operation, current.operation)}
        if wanted.head != current.head:
            self._detach_from(wanted.branch)
            plan.references["HEAD"] = wanted.head

    def _leave_head(self) -> None:
        if not self._plan.is_empty:
            if self._current.operation and not self._force:
                raise CheckpointError("a merge, rebase or the like is under way; finish or abort it, or give --force")
            self._plan.notes.append("HEAD stays where it is now, so git will show what goes back as a change to it.")

    def _move(self, branch: str, commit: str | None) -> None:
        self._detach_from(branch)
        self._plan.references[branch] = commit and f"{commit}\n"

    def _obstacle(self, name: str, commit: str | None) -> str:
        if commit is None:
            if repository.is_packed(self._project, name):
                return f"it had no commit; run git update-ref -d {name}"
            return ""
        if repository.missing(self._project, [commit]):
            return f"it was at {commit}, and {_GONE}"
        if os.path.exists(f"{self._project.common_dir}/reftable"):
            return f"the repository uses reftable; run git update-ref {name} {commit}"
        return ""

    def _obstacle_to_head(self, moves: dict[str, str]) -> str:
        branch = self._wanted.branch
        if branch is None:
            return self._obstacle("HEAD", _commit_of(self._wanted))
        is_in_place = self._wanted.branches.get(branch) == self._current.branches.get(branch)
        if not is_in_place and moves.get(branch) != "":
            return f"it was on {branch}, which is no longer where it was"
        if branch != self._current.branch and (why := self._holder(branch)):
            return f"it was on {branch}, and {why}"
        return ""

    def _holder(self, branch: str) -> str:
        """A branch is not taken from under one of the user's own worktrees."""
        found = repository.branches(self._project).get(branch)
        if found and found.working_tree not in ("", self._project.top) and not self._new_worktrees_on(branch):
            return f"it is checked out in {found.working_tree}"
        return ""

    def _new_worktrees_on(self, branch: str | None) -> list[str]:
        """The HEADs of those that the run made."""
        doubts = self._doubts(lambda *both: differing(*(self._facts(one).worktrees for one in both)))
        made = [name for name, why in doubts.items() if not why and name not in self._wanted.worktrees]
        return [name for name in made if self._current.worktrees[name] == f"ref: {branch}\n"]

    def _detach_from(self, branch: str | None) -> None:
        """A worktree that the run made keeps its commit and its files, and gives the branch back."""
        if branch in self._current.branches:
            for name in self._new_worktrees_on(branch):
                self._plan.references[name] = f"{self._current.branches[branch]}\n"


def _is_held(record: Record) -> bool:
    """False too for a record that was too large to be kept whole."""
    about = json.loads(record.get("change.json", "{}"))
    return about.get("state") == "held" and all(name in record for name in about["modes"])


def _commit_of(facts: Facts) -> str | None:
    if facts.branch:
        return facts.branches.get(facts.branch)
    return facts.head and facts.head.strip()


def _folders_around(path: str) -> Iterator[str]:
    while path := parent_of(path):
        yield path
