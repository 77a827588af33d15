"""A project's own place in the state folder: the sandbox's home, /tmp, caches and copies, which outlast a run."""

import fcntl
import hashlib
import os
import re
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from egressguard.sandbox.files import contents
from egressguard.sandbox.files.git import project_of

TEMPORARY_DAYS, UNUSED_DAYS = 14, 90
_DAY = 24 * 3600
# What runtimes leave behind at every start.
_LITTER = re.compile(r"home[^/]*/(?:\..*|go)|.*/(?:node-compile-cache|hsperfdata_.*|v8-compile-cache.*|uv-.*\.lock)")
_HAS_WORKTREES = "has-worktrees"


def folder_of(state_dir: Path, inside: Path) -> Path:
    """The folder for the project that a path is in."""
    project = project_of(inside)
    return state_dir.resolve() / "sandboxes" / f"{project.name[:40]}-{hashlib.sha256(bytes(project)).hexdigest()[:12]}"


def _locked(path: Path, kind: int) -> int | None:
    path.parent.mkdir(0o700, exist_ok=True)
    lock = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, kind)
    except BlockingIOError:
        os.close(lock)
        return None
    return lock


class Workspace:
    """Runs that overlap each get their own `folder`, so that no run has to reckon with another's writes there."""

    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir.resolve()
        self.shared = folder_of(state_dir, Path.cwd())
        self.folder = self.shared / "0"
        self.started = time.time()
        self._locks: list[int] = []

    def take(self) -> None:
        self.shared.parent.mkdir(0o700, exist_ok=True)
        running = _locked(self.shared / "running", fcntl.LOCK_SH)
        assert running is not None
        os.utime(running)
        for number in count():
            self.folder = self.shared / str(number)
            if (lock := _locked(self.folder / "lock", fcntl.LOCK_EX | fcntl.LOCK_NB)) is not None:
                self._locks = [running, lock]
                return

    def is_last(self) -> bool:
        """Whether no other run lasts in the project. If so, none starts until `release`."""
        try:
            fcntl.flock(self._locks[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def release(self) -> None:
        for lock in reversed(self._locks):
            fcntl.flock(lock, fcntl.LOCK_UN)

    def make_placeholders(self, folders: list[Path]) -> None:
        """Empty folders for mounts to stand on. They are noted, so that the last run to end can remove them."""
        with open(self.shared / "placeholders", "ab", buffering=0) as notes:
            for folder in folders:
                with suppress(OSError):
                    for made in contents.make_folder(str(folder)):
                        notes.write(os.fsencode(made) + b"\0")

    def remove_placeholders(self) -> None:
        notes = self.shared / "placeholders"
        with suppress(FileNotFoundError):
            for folder in sorted(set(notes.read_bytes().split(b"\0")[:-1]), reverse=True):
                contents.remove_folder(os.fsdecode(folder))
            notes.unlink()

    def left_files(self) -> list[str]:
        """The folders in which this run has left files of its own."""
        left = []
        for folder in sorted([*self.folder.glob("tmp*"), *self.folder.glob("home*")]):
            entries = [entry for entry in folder.iterdir() if not _LITTER.fullmatch(f"{folder.name}/{entry.name}")]
            if any(self.started <= changed for entry in entries for changed in _changes(entry)):
                left.append(str(folder))
        return left

    def keep_for_good(self, is_needed: bool) -> None:
        """A worktree may hold the only copy of someone's work, so nothing expires beside one."""
        mark = self.folder / _HAS_WORKTREES
        if is_needed:
            mark.touch()
        else:
            mark.unlink(missing_ok=True)

    def expire(self) -> None:
        """Once a day, in every project that has no run."""
        projects, now = self.shared.parent, time.time()
        mark = projects / ".expired"
        if mark.exists() and mark.stat().st_mtime > now - _DAY:
            return
        mark.touch()
        for project in filter(Path.is_dir, projects.iterdir()):
            if (lock := _locked(project / "running", fcntl.LOCK_EX | fcntl.LOCK_NB)) is None:
                continue
            # What is held is in none of these, and stays.
            old = [folder for folder in project.glob("[0-9]*") if not (folder / _HAS_WORKTREES).exists()]
            if os.fstat(lock).st_mtime >= now - UNUSED_DAYS * _DAY:
                items = [item for folder in old for item in folder.glob("tmp*/*")]
                old = [item for item in items if max(_changes(item), default=0) < now - TEMPORARY_DAYS * _DAY]
            for item in old:
                shutil.rmtree(item, ignore_errors=True)
                with suppress(OSError):
                    item.unlink()
            os.close(lock)


def _changes(top: Path) -> Iterator[float]:
    """When each file came there or changed. `mv` keeps the time of modification, so that would not do."""
    with suppress(OSError):
        for _, status in contents.walk(str(top)):
            if stat.S_ISREG(status.st_mode):
                yield status.st_ctime
