"""Carries out the plan of an undo. Each write replaces a file and follows no link."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from egressguard.checkpoints import repository
from egressguard.checkpoints.compare import DELETED, differing
from egressguard.checkpoints.plan import RestorePlan
from egressguard.checkpoints.runs import RecordedRun
from egressguard.checkpoints.store import (
    FOLDER,
    Checkpoint,
    CheckpointError,
    CheckpointStore,
    Facts,
    opened_folder,
    split,
)
from egressguard.core.files import draft_name

_LINK, _EXECUTABLE = "120000", "100755"
_BATCH_FILES = 100


def restore(run: RecordedRun, planned: RestorePlan, now: Checkpoint) -> dict[str, str]:
    """What could not be restored, and why. The rest is. Raises CheckpointError first if git is at work."""
    store, top = run.store, run.project.top
    wanted, entries = store.facts(planned.target), _entries(store, planned.target)
    failures: dict[str, str] = {}
    try:
        _restore_repository(run, planned, now)
    except OSError as error:
        failures["HEAD, the branches and what was staged"] = f"{error.filename}: {error.strerror}"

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
    return failures


def _restore_repository(run: RecordedRun, planned: RestorePlan, now: Checkpoint) -> None:
    """All of git's locks are taken first, so the index never goes back without HEAD, nor HEAD without the index.

    git itself would run the repository's hooks, and follow a link to append to a reflog.
    """
    project, wanted, current = run.project, run.store.facts(planned.target), run.store.facts(now)
    texts = planned.references | planned.operation | _stash_files(planned.stashes, planned.stash_order, current)
    contents = {name: None if text is None else os.fsencode(text) for name, text in texts.items()}
    if planned.staged:
        contents["index"] = _index(run, planned, now)
    places = {}
    for name, content in contents.items():
        is_shared = name.startswith(("refs/", "logs/", "worktrees/"))
        places[f"{project.common_dir if is_shared else project.git_dir}/{name}"] = content
    # git reads each file that is no older than the index, since its time proves nothing. So the index keeps its age.
    written = min(wanted.index_time, current.index_time) or 1
    _write_under_locks(places, wanted.usual_mode(False), index_time=written)
    for name in repository.OPERATION_FOLDERS if planned.operation else ():
        with suppress(OSError), opened_folder(str(project.git_dir)) as folder:
            os.rmdir(name, dir_fd=folder)


def _index(run: RecordedRun, planned: RestorePlan, now: Checkpoint) -> bytes:
    store, project, target = run.store, run.project, planned.target
    wanted, current = (repository.staged(store, project, one.staged) or {} for one in (target, now))
    if target.staged and differing(wanted, current) == planned.staged.keys():
        return store.get(target.staged)
    return repository.edited_index(store, project, now.staged, planned.staged)


def _stash_files(returning: list[str], order: list[str], current: Facts) -> dict[str, str | None]:
    """A line of a reflog is the commit before, the commit, the author, the time and zone, a tab and a message."""
    if not returning:
        return {}
    lines = returning + [line.partition(" ")[2] for line in current.stash.split("\n") if line]
    places = {line: place for place, line in enumerate(order)}  # their times are only to the second
    lines.sort(key=lambda line: places.get(line, len(places)))
    commits = [line.partition(" ")[0] for line in lines]
    earlier = ["0" * len(commits[0]), *commits]
    reflog = "".join(f"{before} {line}\n" for before, line in zip(earlier, lines, strict=False))
    return {"logs/refs/stash": reflog, "refs/stash": f"{commits[-1]}\n"}


def _write_under_locks(contents: dict[str, bytes | None], mode: int, index_time: int) -> None:
    locked = []
    try:
        for place, content in contents.items():
            with opened_folder(os.path.dirname(place), makes_it=True) as folder:
                name = os.path.basename(place)
                if _is_folder(folder, name):  # of branches whose names began with this one
                    os.rmdir(name, dir_fd=folder)
                _create(folder, f"{name}.lock", content or b"", mode)
                locked.append(place)
                if name == "index":
                    os.utime("index.lock", (index_time, index_time), dir_fd=folder, follow_symlinks=False)
        for place, content in contents.items():
            with opened_folder(os.path.dirname(place)) as folder:
                name = os.path.basename(place)
                if content is None:
                    _remove(folder, name)
                else:
                    os.rename(f"{name}.lock", name, src_dir_fd=folder, dst_dir_fd=folder)
                    locked.remove(place)
    except FileExistsError:
        raise CheckpointError(f"{place}.lock exists, so nothing was done; if no git is running, remove it") from None
    finally:
        for place in locked:
            with suppress(OSError), opened_folder(os.path.dirname(place)) as folder:
                os.unlink(f"{os.path.basename(place)}.lock", dir_fd=folder)


def _entries(store: CheckpointStore, checkpoint: Checkpoint) -> dict[str, tuple[str, str]]:
    """Each file's kind and id."""
    entries = {}
    for line in split(store.git("ls-tree", "-r", "-z", checkpoint.tree)):
        about, _, path = line.partition("\t")
        kind, _, id = about.split()
        entries[path] = kind, id
    return entries


def _contents(
    store: CheckpointStore, paths: list[str], entries: dict[str, tuple[str, str]], facts: Facts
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


def _create(folder: int, name: str, content: bytes, mode: int | None) -> None:
    """Without a mode, a link."""
    if mode is None:
        os.symlink(content, name, dir_fd=folder)
        return
    created = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    try:
        with open(created, "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(created, mode)
    except OSError:
        os.unlink(name, dir_fd=folder)
        raise


def _write(folder: int, name: str, content: bytes, mode: int | None) -> None:
    """The old file is replaced and never opened, since it may be a link of either kind."""
    draft = draft_name()
    _create(folder, draft, content, mode)
    try:
        if _is_folder(folder, name):
            os.rmdir(name, dir_fd=folder)
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError:
        os.unlink(draft, dir_fd=folder)
        raise
