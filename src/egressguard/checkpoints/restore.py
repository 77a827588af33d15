"""Takes back what a run changed. `plan` says what that would do, and `restore` does it."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

from egressguard.checkpoints import repository
from egressguard.checkpoints.compare import DELETED, Change, changes, moves
from egressguard.checkpoints.runs import Run
from egressguard.checkpoints.store import FOLDER, Checkpoint, Facts, Store, opened_folder, split
from egressguard.core.files import draft_name

_LINK, _EXECUTABLE = "120000", "100755"
_LATER = "it changed after the run; --force takes it back too"
_AFTER_LAST = "it changed after the last checkpoint of a run that has not ended; --force takes it back too"
_IDLE = "it changed while no tool call was under way, so that may be your work; --force takes it back too"
_GONE = "the repository no longer has it"
_BATCH_FILES = 100


@dataclass(slots=True)
class Plan:
    target: Checkpoint
    changes: list[Change] = field(default_factory=list)  # from now to the target
    references: dict[str, str] = field(default_factory=dict)  # the new content of HEAD and of branches
    restores_index: bool = False
    kept: dict[str, str] = field(default_factory=dict)  # what is left as it is, and why

    @property
    def is_empty(self) -> bool:
        return not (self.changes or self.references or self.restores_index)


def plan(run: Run, target: Checkpoint, now: Checkpoint, paths: Sequence[str] = (), *, force: bool = False) -> Plan:
    """With `paths`, only files at or below those are restored, and the repository is left alone."""
    store, end, planned = run.store, run.marks[-1].checkpoint, Plan(target)
    wanted = store.facts(target)
    by_the_run = {change.path for change in changes(store, target, end)}
    differences = changes(store, now, target)
    later = _changed_later(run, target, now, {change.path for change in differences})
    files_in_pauses, of_git_in_pauses = _changed_in_pauses(run, target)
    for change in differences:
        path = change.path
        if run.has_ended and path in later and path not in by_the_run:
            continue
        if paths and not _is_chosen(path, paths, wanted):
            continue
        if why := wanted.why_left_out(path):
            planned.kept[path] = f"the checkpoint lacks it, since {why}"
        elif change.left_out and not force:
            planned.kept[path] = f"no copy of it can be kept, since {change.left_out}; --force takes it back anyway"
        elif path in later and not force:
            planned.kept[path] = _LATER if run.has_ended else _AFTER_LAST
        elif path in files_in_pauses and not force:
            planned.kept[path] = _IDLE
        else:
            planned.changes.append(change)
    if not paths:
        _plan_repository(planned, run, now, of_git_in_pauses, force=force)
    return planned


def _changed_in_pauses(run: Run, target: Checkpoint) -> tuple[set[str], set[str]]:
    """The files, and the parts of the repository, that changed while the agent waited for its user.

    A program that the agent left running may have changed them too. So they are named, and not passed over in silence.
    """
    store, files, of_git = run.store, set[str](), set[str]()
    start = [mark.checkpoint for mark in run.marks].index(target)
    for mark, following in pairwise(run.marks[start:]):
        if not mark.is_idle:
            continue
        files.update(change.path for change in changes(store, mark.checkpoint, following.checkpoint))
        before, after = store.facts(mark.checkpoint), store.facts(following.checkpoint)
        of_git.update(move.branch for move in moves(before, after))
        if before.head != after.head:
            of_git.add("HEAD")
        if before.index == after.index:
            continue
        if repository.staged(store, before.index) != repository.staged(store, after.index):
            of_git.add("the index")
    return files, of_git


def _changed_later(run: Run, target: Checkpoint, now: Checkpoint, paths: set[str]) -> set[str]:
    """Those that are now as the run never had them since the target. An earlier undo may have gone back part-way."""
    checkpoints = [mark.checkpoint for mark in run.marks]
    for checkpoint in dict.fromkeys(reversed(checkpoints[checkpoints.index(target) + 1 :])):
        if not paths:
            break
        paths = paths & {change.path for change in changes(run.store, checkpoint, now)}
    return paths


def _is_chosen(path: str, chosen: Sequence[str], wanted: Facts) -> bool:
    for other in chosen:
        if not other or f"{path}/".startswith(f"{other}/"):
            return True
        if other.startswith(f"{path}/") and path in wanted.folders:  # the chosen one needs it
            return True
    return False


def _plan_repository(planned: Plan, run: Run, now: Checkpoint, in_pauses: set[str], *, force: bool) -> None:
    """A branch that the run made stays, so that no commit is lost."""
    store, project = run.store, run.project
    wanted, current = store.facts(planned.target), store.facts(now)
    end = current if force and not run.has_ended else store.facts(run.marks[-1].checkpoint)
    if wanted.head is None:
        return
    if current.head is None:
        planned.kept[".git"] = "it is gone or broken, and checkpoints hold no history"
        return

    def is_kept_for_the_user(name: str, *, has_changed_since: bool) -> bool:
        if force or not (has_changed_since or name in in_pauses):
            return False
        planned.kept[name] = _LATER if has_changed_since else _IDLE
        return True

    checked_out = repository.branches(project)
    for name, commit, at_end in moves(wanted, end):
        if commit is None or commit == current.branches.get(name):
            continue
        if is_kept_for_the_user(name, has_changed_since=current.branches.get(name) != at_end):
            continue
        if name in checked_out and checked_out[name].working_tree not in ("", project.top):
            planned.kept[name] = f"it is checked out in {checked_out[name].working_tree}; it was at {commit}"
        elif not repository.has_objects(project, [commit]):
            planned.kept[name] = f"it was at {commit}, and {_GONE}"
        elif os.path.exists(f"{project.common_dir}/reftable"):
            planned.kept[name] = f"the repository uses reftable; run git update-ref {name} {commit}"
        else:
            planned.references[name] = f"{commit}\n"

    positions = current.branches | {name: line.strip() for name, line in planned.references.items()}
    has_moved = wanted.head not in (end.head, current.head)
    if has_moved and not is_kept_for_the_user("HEAD", has_changed_since=current.head != end.head):
        commit = _commit_of(wanted.head, wanted.branches)
        if commit and not repository.has_objects(project, [commit]):
            planned.kept["HEAD"] = f"it was at {commit}, and {_GONE}"
        else:
            planned.references["HEAD"] = wanted.head

    # What was staged makes sense only on the commit that it was staged on.
    head = planned.references.get("HEAD", current.head)
    if wanted.index == end.index or _commit_of(head, positions) != _commit_of(wanted.head, wanted.branches):
        return
    before, after, present = (repository.staged(store, facts.index) for facts in (wanted, end, current))
    if before is None or before in (after, present):
        return
    if is_kept_for_the_user("the index", has_changed_since=present != after):
        return
    if not repository.has_objects(project, repository.blobs_in(before)):
        planned.kept["the index"] = "the repository no longer has all that was staged"
    else:
        planned.restores_index = True


def _commit_of(head: str, branches: dict[str, str]) -> str | None:
    if head.startswith("ref:"):
        return branches.get(head.removeprefix("ref:").strip())
    return head.strip()


def restore(run: Run, planned: Plan) -> dict[str, str]:
    """What could not be restored, and why. The rest is."""
    store, top = run.store, run.project.top
    wanted, entries = store.facts(planned.target), _entries(store, planned.target)
    failures: dict[str, str] = {}

    def attempt(name: str, place: str, action: Callable[[int, str], None]) -> None:
        try:
            with _parent(place, top) as folder:
                action(folder, os.path.basename(place))
        except OSError as error:
            failures[name] = error.strerror or str(error)

    paths = [change.path for change in planned.changes if change.path]
    for change in reversed(planned.changes):
        if change.kind == DELETED and change.path not in entries:
            attempt(change.path, f"{top}/{change.path}", _remove)
    for path in paths:
        if path in wanted.folders:
            attempt(path, f"{top}/{path}", _make_folder)
    files = [path for path in paths if path in entries]
    for path, content in _contents(store, files, entries, wanted):
        kind = entries[path][0]
        mode = wanted.modes.get(path, wanted.usual_mode(kind == _EXECUTABLE))
        attempt(path, f"{top}/{path}", partial(_write, content=content, mode=None if kind == _LINK else mode))
    for change in reversed(planned.changes):
        if change.path in wanted.folders:
            place = f"{top}/{change.path}".removesuffix("/")
            attempt(change.path, place, partial(_set_mode, mode=wanted.folders[change.path]))

    git_files = {name: os.fsencode(line) for name, line in planned.references.items()}
    if planned.restores_index and wanted.index:
        git_files["index"] = store.get(wanted.index)
    for name, content in git_files.items():
        folder = run.project.common_dir if name.startswith("refs/") else run.project.git_dir
        attempt(name, f"{folder}/{name}", partial(_write_for_git, content=content, mode=wanted.usual_mode(False)))
    return failures


def _entries(store: Store, checkpoint: Checkpoint) -> dict[str, tuple[str, str]]:
    """Each file's kind and id."""
    entries = {}
    for line in split(store.git("ls-tree", "-r", "-z", checkpoint.tree)):
        about, _, path = line.partition("\t")
        kind, _, id = about.split()
        entries[path] = kind, id
    return entries


def _contents(
    store: Store, paths: list[str], entries: dict[str, tuple[str, str]], facts: Facts
) -> Iterator[tuple[str, bytes]]:
    """A few at a time, which takes little memory and few processes."""
    small = [path for path in paths if path not in facts.large]
    batches = [small[start : start + _BATCH_FILES] for start in range(0, len(small), _BATCH_FILES)]
    batches += [[path] for path in paths if path in facts.large]
    for batch in batches:
        output = store.git("cat-file", "--batch", input="".join(f"{entries[path][1]}\n" for path in batch).encode())
        position = 0
        for path in batch:
            start = output.index(b"\n", position) + 1
            size = int(output[position:start].split()[2])
            yield path, output[start : start + size]
            position = start + size + 1


@contextmanager
def _parent(place: str, top: str) -> Iterator[int]:
    """The folder that holds `place`, reached through no link. It is made if need be, and is writable meanwhile."""
    with opened_folder(os.path.dirname(place), makes_it=True) as folder:
        mode = stat.S_IMODE(os.fstat(folder).st_mode)
        is_closed = place != top and not mode & stat.S_IWUSR
        if is_closed:
            _set_mode(folder, ".", mode | stat.S_IWUSR)
        try:
            yield folder
        finally:
            if is_closed:
                _set_mode(folder, ".", mode)


def _is_folder(folder: int, name: str) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode)
    except FileNotFoundError:
        return False


def _remove(folder: int, name: str) -> None:
    """A folder goes only if it is empty, so nothing that was left out goes with it."""
    if _is_folder(folder, name):
        os.rmdir(name, dir_fd=folder)
        return
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)


def _make_folder(folder: int, name: str) -> None:
    """It gets its own mode once its files are back."""
    if not _is_folder(folder, name):
        _remove(folder, name)
        os.mkdir(name, dir_fd=folder)
    _set_mode(folder, name, 0o700)


def _set_mode(folder: int, name: str, mode: int) -> None:
    try:
        os.chmod(name, mode, dir_fd=folder, follow_symlinks=False)
    except (NotImplementedError, ValueError):  # it is a link, or the C library is older than glibc 2.32
        opened = os.open(name, FOLDER, dir_fd=folder)
        try:
            os.fchmod(opened, mode)
        finally:
            os.close(opened)


def _write(folder: int, name: str, content: bytes, mode: int | None, draft: str | None = None) -> None:
    """Without a mode, a link. The old file is replaced and never opened, since it may be a link of either kind."""
    draft = draft or draft_name()
    if mode is None:
        os.symlink(content, draft, dir_fd=folder)
    else:
        created = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    try:
        if mode is not None:
            with open(created, "wb") as file:
                file.write(content)
                file.flush()
                os.fchmod(created, mode)
        if _is_folder(folder, name):
            os.rmdir(name, dir_fd=folder)
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError:
        os.unlink(draft, dir_fd=folder)
        raise


def _write_for_git(folder: int, name: str, content: bytes, mode: int) -> None:
    """Under git's own lock. git itself would run the repository's hooks, and follow a link to append to a reflog."""
    _write(folder, name, content, mode, draft=f"{name}.lock")
