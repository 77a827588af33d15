"""Takes a checkpoint. git finds what differs from the last one, and only those paths are looked at here."""

import json
import os
import stat
import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from itertools import groupby

from egressguard.checkpoints import repository
from egressguard.checkpoints.store import (
    FOLDER,
    Checkpoint,
    CheckpointError,
    CheckpointStore,
    Facts,
    Project,
    joined,
    opened_folder,
    parent_of,
    read_file,
    split,
    texts_in,
)
from egressguard.core import log

MB = 1024 * 1024
MAX_FILE_BYTES = 50 * MB
MAX_IGNORED_BYTES, MAX_IGNORED_FILES = 10 * MB, 1000  # of one ignored file or folder
LARGE_BYTES, MAX_LARGE_BYTES = MB, 500 * MB  # the second is for all large files together
MAX_NEW_BYTES, MAX_NEW_FILES = 2048 * MB, 300_000  # in one checkpoint
MAX_STORE_BYTES = 5120 * MB

REBUILT = "a tool can make it again"
_UNREADABLE = "it can't be read"
_REBUILT_NAMES = frozenset(["node_modules", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox"])
_REBUILT_MARKS = ("CACHEDIR.TAG", "pyvenv.cfg", "conda-meta")
_RECENT_NS = 2_000_000_000
_MANY_FILES, _SLOW_FILES = 200, 20_000
_BATCH_BYTES = 32 * MB
_NO_ID = "0" * 40


def take(store: CheckpointStore, project: Project) -> Checkpoint:
    """The store must be locked."""
    if os.path.realpath(project.top) != project.top:
        raise CheckpointError(f"{project.top} has become a link")
    last = store.latest_facts() or Facts(_umask())
    with ThreadPoolExecutor() as pool:
        noted = pool.submit(repository.noted, store, project, last)
        survey = _survey(store, project, last, pool)
        entries = survey.store_files()
        facts = replace(survey.facts, **noted.result())
        # Without the times, two checkpoints of the same files are equal.
        facts_id = pool.submit(store.put, replace(facts, recent={}, index_stamp="").encode())
        if not survey.changes_the_index:
            facts.tree = last.tree
        if facts != last:  # these go first, so that after a crash git still reports the files that they are about
            store.keep_as_latest(facts.encode())
        if facts.tree is None:
            survey.update_index(entries)
            facts.tree = store.git("write-tree").decode().strip()
            store.keep_as_latest(facts.encode())
        return Checkpoint(facts.tree, facts_id.result(), facts.index, _store_held(store, project))


def _store_held(store: CheckpointStore, project: Project) -> str | None:
    if project.held and (records := texts_in(project.held, "*/*")):
        return store.put(json.dumps(records, sort_keys=True).encode())
    return None


def _survey(store: CheckpointStore, project: Project, last: Facts, pool: ThreadPoolExecutor) -> "_Survey":
    survey = _Survey(store, project, last)
    try:
        survey.look(pool)
    except _TooMuch:
        if not last.folders:
            raise
        # A flood of new files must not keep the old ones from being restored.
        survey = _Survey(store, project, last)
        survey.look(pool, holds_new=False)
    return survey


class _TooMuch(CheckpointError):
    pass


class _Survey:
    """Decides, for each path that is new or changed, whether it is held, and notes what git would not."""

    def __init__(self, store: CheckpointStore, project: Project, last: Facts) -> None:
        self._store, self._project, self._last = store, project, last
        self.facts = Facts(last.umask, modes=dict(last.modes), large=dict(last.large))
        self._started = time.time_ns()
        self._changed: set[str] = set()  # of those that our index has
        self._suspect: set[str] = set()  # changed, though git may not see it
        self._held: dict[str, os.stat_result] = {}
        self._mount_points: list[str] = []
        if project.mount_points:
            with suppress(FileNotFoundError), open(project.mount_points, "rb") as listed:
                self._mount_points = split(listed.read())

    def look(self, pool: ThreadPoolExecutor, *, holds_new: bool = True) -> None:
        changed = pool.submit(self._git, "diff-files", "-z", "--name-only")
        others = pool.submit(self._git, "ls-files", "-z", "--others", "--directory")
        closed = self._check_folders()
        self._check_recent_files()
        self._changed = {*split(changed.result()), *self._suspect}
        if closed:  # git takes a file that it can't see for unchanged
            self._changed.update(split(self._git("--literal-pathspecs", "ls-files", "-z", "--", *closed)))
        new = {path.removesuffix("/") for path in split(others.result())} - self._changed
        for path in self._changed | new:
            self.facts.modes.pop(path, None)
            self.facts.large.pop(path, None)
        if not holds_new:
            for path in sorted(new):
                if (status := self._status(path)) and not self._is_off_limits(path):
                    self._leave_out(path, status, "too much is new")
            new.clear()
        level = [path for path in sorted({*self._changed, *new, *closed}) if parent_of(path) in self.facts.folders]
        while level:
            level = self._sort_out(level)
        self._forget_mount_points()
        self._hold_large_files_that_fit()
        if sum(status.st_size for status in self._held.values()) > MAX_NEW_BYTES:
            raise _TooMuch(f"{self._project.top} holds more than {MAX_NEW_BYTES // MB} MB of new files")
        self._note_held_files()

    def store_files(self) -> dict[str, str]:
        """Each held file's kind and id."""
        if len(self._held) > _SLOW_FILES and not self._last.folders:
            log.info(f"reading {len(self._held):,} files for this project's first checkpoint; later ones are quick")
        entries = {}
        for batch in self._batches():
            for path, id in zip(batch, self._store.put_all(list(batch.values())), strict=True):
                entries[path] = f"{self._held[path].st_mode:o} {id}"
        for path in self._held.keys() - entries.keys():
            self._leave_out(path, self._held[path], _UNREADABLE)
        return entries

    def _batches(self) -> Iterator[dict[str, bytes]]:
        """The contents of those that are still what they were at the look."""
        batch, size = {}, 0
        for parent, paths in groupby(sorted(self._held), parent_of):
            with suppress(OSError), opened_folder(self._place(parent)) as folder:
                for path in paths:
                    with suppress(OSError):
                        batch[path] = _content(folder, os.path.basename(path), self._held[path])
                        size += len(batch[path])
                    if size > _BATCH_BYTES:
                        yield batch
                        batch, size = {}, 0
        if batch:
            yield batch

    @property
    def changes_the_index(self) -> bool:
        return bool(self._changed or self._held)

    def update_index(self, entries: dict[str, str]) -> None:
        lines = [f"0 {_NO_ID}\t{path}" for path in (self._changed | self._held.keys()) - entries.keys()]
        lines += [f"{entry}\t{path}" for path, entry in entries.items()]
        if not lines:
            return
        self._git("update-index", "-z", "--add", "--replace", "--index-info", input=joined(lines))
        # Until git has noted their times it reports these as changed, but for that it goes through every file.
        if len(entries) > _MANY_FILES or sum(status.st_size for status in self._held.values()) > LARGE_BYTES:
            with suppress(CheckpointError):  # a file has changed while git read it
                self._git("update-index", "-q", "--refresh")

    def _check_folders(self) -> list[str]:
        """Returns those that can no longer be read. Each other is listed if its parent is, so no link leads to any."""
        folders, closed = self.facts.folders, []
        folders[""] = stat.S_IMODE(os.stat(self._project.top).st_mode)
        for path in self._last.folders:  # a parent comes before what it holds
            status = self._status(path) if path and parent_of(path) in folders else None
            if status is None or not stat.S_ISDIR(status.st_mode):
                continue
            if self._is_open(path, status):
                folders[path] = stat.S_IMODE(status.st_mode)
            else:
                closed.append(path)
        return closed

    def _is_open(self, path: str, status: os.stat_result) -> bool:
        return status.st_mode & 0o555 == 0o555 or os.access(self._place(path), os.R_OK | os.X_OK)

    def _check_recent_files(self) -> None:
        """git compares times by the second, so it misses a chmod in the second in which it read the file."""
        for path, ctime in self._last.recent.items():
            status = self._status(path)
            if status is None or status.st_ctime_ns != ctime:
                self._suspect.add(path)
            elif ctime > self._started - _RECENT_NS:
                self.facts.recent[path] = ctime

    def _sort_out(self, paths: Iterable[str]) -> list[str]:
        """Returns the paths to look at next, which are one level deeper."""
        doubtful = {}
        for path in paths:
            status = self._status(path)
            if status is None or self._is_off_limits(path):
                continue
            if stat.S_ISDIR(status.st_mode) or status.st_size > MAX_IGNORED_BYTES:
                doubtful[path] = status
            else:
                self._hold(path, status)
        rebuilt = {path for path in doubtful if self._is_rebuilt(path)}
        ignored = self._ignored(doubtful.keys() - rebuilt)
        deeper = []
        for path, status in doubtful.items():
            if path in rebuilt and not self._is_tracked(path):
                self._leave_out(path, status, REBUILT)
            elif path in ignored and self._is_too_much(path, status) and not self._is_tracked(path):
                self._leave_out(path, status, "it is ignored, and not small")
            elif stat.S_ISDIR(status.st_mode):
                deeper += self._enter(path, status)
            else:
                self._hold(path, status)
        if len(self._held) + len(deeper) > MAX_NEW_FILES:
            raise _TooMuch(f"{self._project.top} holds more than {MAX_NEW_FILES:,} new files")
        return deeper

    def _enter(self, path: str, status: os.stat_result) -> list[str]:
        with suppress(OSError), opened_folder(self._place(path)) as folder, ExitStack() as cleanup:
            readable = os.open(".", FOLDER, dir_fd=folder)
            cleanup.callback(os.close, readable)
            names = os.listdir(readable)
            if self._is_open(path, status):
                self.facts.folders[path] = stat.S_IMODE(status.st_mode)
                return [f"{path}/{name}" for name in names]
        self._leave_out(path, status, _UNREADABLE)
        return []

    def _hold(self, path: str, status: os.stat_result) -> None:
        if stat.S_ISLNK(status.st_mode):
            self._held[path] = status
        elif not stat.S_ISREG(status.st_mode):
            return
        elif status.st_size > MAX_FILE_BYTES:
            self._leave_out(path, status, f"it is larger than {MAX_FILE_BYTES // MB} MB")
        elif not os.access(self._place(path), os.R_OK):
            self._leave_out(path, status, _UNREADABLE)
        else:
            self._held[path] = status

    def _leave_out(self, path: str, status: os.stat_result, why: str) -> None:
        if why == _UNREADABLE and self._status(path) is None:  # it has only just gone
            return
        stamp = ""
        if not stat.S_ISDIR(status.st_mode):
            stamp = f"{status.st_size} {status.st_mtime_ns}"
        self.facts.left_out[path] = [why, stamp]
        if self.facts.folders.pop(path, None) is not None:  # it held no file at the last checkpoint
            for inner in [inner for inner in self.facts.folders if inner.startswith(f"{path}/")]:
                del self.facts.folders[inner]

    def _forget_mount_points(self) -> None:
        forgotten = set()
        for place in sorted(self._mount_points, reverse=True):
            names = []
            with suppress(OSError):  # a sandbox that is ending has removed it
                names = os.listdir(place)
            if all(f"{place}/{name}" in forgotten for name in names):
                forgotten.add(place)
                self.facts.folders.pop(place.removeprefix(f"{self._project.top}/"), None)

    def _hold_large_files_that_fit(self) -> None:
        large = sorted((status.st_size, path) for path, status in self._held.items() if status.st_size > LARGE_BYTES)
        if not large:
            return
        room = min(MAX_LARGE_BYTES - sum(self.facts.large.values()), MAX_STORE_BYTES - self._store.size())
        for size, path in large:
            room -= size
            if room >= 0:
                self.facts.large[path] = size
            else:
                self._leave_out(path, self._held.pop(path), "there is no room for more large files")

    def _note_held_files(self) -> None:
        for path, status in self._held.items():
            mode = stat.S_IMODE(status.st_mode)
            if stat.S_ISREG(status.st_mode) and mode != self.facts.usual_mode(bool(mode & stat.S_IXUSR)):
                self.facts.modes[path] = mode
            if status.st_ctime_ns > self._started - _RECENT_NS:
                self.facts.recent[path] = status.st_ctime_ns

    def _is_off_limits(self, path: str) -> bool:
        return path.rpartition("/")[2].lower() == ".git" or self._place(path) in self._project.own_files

    def _is_rebuilt(self, path: str) -> bool:
        if not _REBUILT_NAMES.isdisjoint(path.split("/")):
            return True
        return any(os.path.lexists(f"{self._place(path)}/{mark}") for mark in _REBUILT_MARKS)

    def _ignored(self, paths: Iterable[str]) -> set[str]:
        asked = joined(f"./{path}" for path in paths)  # a leading colon would mean something to git
        if not asked:
            return set()
        excludes = f"{self._project.common_dir}/info/exclude"
        options = ["-c", f"core.excludesFile={excludes}"] if os.path.isfile(excludes) else []
        found = self._git(*options, "check-ignore", "-z", "--no-index", "--stdin", input=asked, passes=(0, 1))
        return {path.removeprefix("./") for path in split(found)}

    def _is_too_much(self, path: str, status: os.stat_result) -> bool:
        if not stat.S_ISDIR(status.st_mode):
            return status.st_size > MAX_IGNORED_BYTES
        files = size = 0
        folders = [self._place(path)]
        while folders:
            with suppress(OSError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    files += 1
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    else:
                        size += entry.stat(follow_symlinks=False).st_size
                    if files > MAX_IGNORED_FILES or size > MAX_IGNORED_BYTES:
                        return True
        return False

    def _is_tracked(self, path: str) -> bool:
        """Whether the project's repository has this file, or one in this folder."""
        name = os.fsencode(path)
        if self._tracked_from(name) == name:
            return True
        return self._tracked_from(name + b"/").startswith(name + b"/")

    def _tracked_from(self, start: bytes) -> bytes:
        position = bisect_left(self._tracked, start)
        return b"".join(self._tracked[position : position + 1])

    @cached_property
    def _tracked(self) -> list[bytes]:
        return repository.tracked(self._store, self._project)

    def _place(self, path: str) -> str:
        return f"{self._project.top}/{path}"

    def _status(self, path: str) -> os.stat_result | None:
        try:
            return os.lstat(self._place(path))
        except OSError:
            return None

    def _git(self, *arguments: str, input: bytes = b"", passes: Iterable[int] = (0,)) -> bytes:
        return self._store.git_in(self._project.top, *arguments, input=input, passes=passes)


def _content(folder: int, name: str, status: os.stat_result) -> bytes:
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(os.fsencode(name), dir_fd=folder)
    return read_file(folder, name, MAX_FILE_BYTES)


def _umask() -> int:
    umask = os.umask(0o077)
    os.umask(umask)
    return umask
