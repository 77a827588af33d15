"""Undoes changes to the launch points that no mount can guard: those that don't exist yet, or that git must replace.

This runs outside the sandbox, on folders that the command writes, so it changes nothing through a symbolic link.
"""

import os
import re
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from egressguard.core import syscalls
from egressguard.sandbox.autorun import NAMES, Survey
from egressguard.sandbox.git import ABSENT, blob_ids
from egressguard.sandbox.git_settings import Setting, is_harmless, read_settings, with_keys_reset
from egressguard.sandbox.guarding import Guarding
from egressguard.sandbox.mounts import real

_MAX_BYTES = 16 * 1024 * 1024  # of a larger file only the start is read, so it is set aside but not put back
_MORE_LOOKS = 2


class FileState(NamedTuple):
    kind: int  # as stat.S_IFMT gives it
    mode: int
    data: bytes  # for a link, where it leads

    def means_the_same(self, other: "FileState") -> bool:
        return (self.kind, self.mode & stat.S_IXUSR, self.data) == (other.kind, other.mode & stat.S_IXUSR, other.data)


class Undone(NamedTuple):
    path: str
    settings: list[str]  # the keys that were taken out, if it is a file of git's settings
    copy: str | None  # where the changed file was put


class Restorer:
    def __init__(self, guarding: Guarding, aside: Path) -> None:
        """What was written is kept in `aside`."""
        self.undone: list[Undone] = []
        self.folders: set[Path] = set()
        found, view = guarding.found, guarding.view
        self._is_watched, self._is_covered = guarding.is_watched, guarding.launch_points.covers
        self._preferences = guarding.preferences
        self._aside, self._top = aside, view.repository.top if view.repository else view.project
        # Each content that git holds for a file stays acceptable.
        self._versions, self._passing = (
            {f"/{path.relative_to(self._top)}": ids for path, ids in table.items()}
            for table in (guarding.versions, guarding.passing)
        )
        self._movable = {
            _stamp(site)[:1]: site for site in guarding.launch_points.sites - guarding.launch_points.main_sites
        }
        self._first: dict[Path, FileState] = {}
        self._good: dict[Path, FileState] = {}  # the last that passed
        self._restless: Counter[Path] = Counter()
        self._checked: dict[Path, tuple[int, ...]] = {}
        self._old_folders = {folder for folder in found.folders if os.path.isdir(folder)}
        for path in (file for point in found.points for file in self._files(point)):
            self.accept(path)
        self._old_folders |= self.folders
        for path, content in self._first.items():  # git has no copy of the hooks that husky writes in each worktree
            if path.is_relative_to(self._top / ".husky"):
                self._versions.setdefault(f"/{path.relative_to(self._top)}", set()).update(blob_ids(content.data))

    def accept(self, path: Path, only: os.stat_result | None = None) -> None:
        """Take the file as it is now for the original, if it is the one that `only` describes."""
        stamp = _stamp(path)
        content = _read(path) if stamp != self._checked.get(path) else None
        if content and (only is None or (stamp[:1] == (only.st_ino,) and _stamp(path) == stamp)):
            self._first[path] = self._good[path] = content
            self._checked[path] = stamp

    def knows(self, path: Path) -> bool:
        return path in self._good

    def forget(self, path: Path) -> None:
        self._first.pop(path, None)
        self._good.pop(path, None)

    def restore(self, found: Survey, *, finally_: bool = False) -> None:
        """Until the end, a file may be missing or empty: git replaces it in steps, and bubblewrap mounts on one."""
        self.folders = set(found.folders)
        for point, is_git_settings in found.points.items():
            for path in self._files(point) if finally_ or point not in found.deferred else ():
                if finally_ or self._checked.get(path) != _stamp(path):
                    with suppress(OSError):  # it changed again, and is looked at again
                        self._check(path, is_git_settings and path == point, finally_)
        if finally_:
            self._tidy_up()

    def _files(self, path: Path) -> Iterator[Path]:
        waiting = [path]
        while waiting:
            path = waiting.pop()
            with suppress(OSError):
                if not self._is_watched(path):
                    continue
                if stat.S_ISDIR(os.lstat(path).st_mode):
                    self.folders.add(path)
                    waiting += path.iterdir()
                elif not (path.suffix == ".sample" and path.parent.name == "hooks"):  # git runs none of these
                    yield path

    def _check(self, path: Path, is_git_settings: bool, finally_: bool) -> None:
        self._follow_a_move(path)
        stamp, content, good = _stamp(path), _read(path), self._good.get(path)
        if content is None:
            return
        is_plain = content.kind == stat.S_IFREG
        if is_plain and not content.data and not (good and content.means_the_same(good)):
            if finally_ and not is_git_settings:
                self._undo(path, good, quietly=good is None)
            return
        # A setting that passed may have come to mean something else, by way of a link.
        known = [item for item in (None if is_git_settings else good, self._first.get(path)) if item]
        if (
            any(map(content.means_the_same, known))
            or _is_among(self._versions, path, content)
            or (is_plain and self._preferences.are_all_that_changed(path, good.data if good else b"", content.data))
        ):
            self._good[path], self._checked[path] = content, stamp
        elif not finally_ and _is_among(self._passing, path, content):
            self._checked[path] = stamp
        elif is_git_settings and is_plain and len(content.data) <= _MAX_BYTES:
            self._check_git_settings(path, content, stamp)
        elif self._has_settled(path, stamp):
            self._undo(path, good)

    def _has_settled(self, path: Path, stamp: tuple[int, ...]) -> bool:
        """A file that git is still writing gets another look, but one that never rests is undone all the same."""
        self._restless[path] += 1
        if _stamp(path) != stamp and self._restless[path] <= _MORE_LOOKS:
            return False
        del self._restless[path]
        return True

    def _follow_a_move(self, path: Path) -> None:
        """A package or a repository that was renamed keeps its own files."""
        for folder in () if path in self._first else path.parents:
            site = self._movable.get(_stamp(folder)[:1])
            first = site and self._first.get(site / path.relative_to(folder))
            # What git's settings name is guarded only where it was at the start.
            if first and not (path.name.startswith("config") and re.search(rb"(?i)hookspath|include", first.data)):
                self._first[path] = first
                self._good.setdefault(path, first)

    def _check_git_settings(self, path: Path, content: FileState, stamp: tuple[int, ...]) -> None:
        def is_in_project(value: str) -> bool:
            return real(path.parent / value).is_relative_to(self._top)

        def is_safe_remote(value: str) -> bool:
            remote = Path(os.path.expanduser(value))
            top = next((folder.parent for folder in path.parents if folder.name == ".git"), path.parent)
            # A submodule's paths start from its own working tree, so only a plain name is judged from here.
            is_known = top in path.parents[:2] or remote.is_absolute() or remote.name == value
            return is_known and self._is_covered(top / remote)

        def added(settings: list[Setting] | None) -> set[str] | None:
            if settings is None:
                return None
            return {
                item[0]
                for item in settings
                if item not in original and not is_harmless(item, is_safe_remote, is_in_project)
            }

        first = self._first.get(path)
        original = (first and read_settings(first.data)) or []
        keys = added(read_settings(content.data))
        if keys == set():
            self._good[path], self._checked[path] = content, stamp
            return
        mended = content._replace(data=with_keys_reset(content.data, keys, original)) if keys else None
        is_mended = mended and added(read_settings(mended.data)) == set()
        if self._has_settled(path, stamp):
            self._undo(path, mended if is_mended else self._good.get(path), sorted(keys or ()))

    def _undo(
        self, path: Path, good: FileState | None, keys: list[str] | None = None, *, quietly: bool = False
    ) -> None:
        with _folder_of(path) as folder:
            copy = None if quietly else self._set_aside(path, folder)
            if good and len(good.data) <= _MAX_BYTES:
                _write(folder, path.name, good)
                self._good[path] = good
            else:
                os.unlink(path.name, dir_fd=folder)
        if not quietly:
            self.undone.append(Undone(str(path), keys or [], copy))

    def _set_aside(self, path: Path, folder: int) -> str | None:
        """The change may have been the user's own, made from outside."""
        if not ((changed := _read(path)) and changed.data):
            return None
        copy = self._aside / f"{len(self.undone) + 1}-{os.fsdecode(os.fsencode(path.name)[:200])}"
        with suppress(OSError):
            self._aside.mkdir(0o700, parents=True, exist_ok=True)
            if len(changed.data) > _MAX_BYTES:
                with suppress(OSError):  # on another disk, only its start is kept
                    os.link(path.name, copy, src_dir_fd=folder, follow_symlinks=False)
                    return str(copy)
            with open(os.open(copy, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(changed.data)
            return str(copy)
        return None

    def _tidy_up(self) -> None:
        new = self.folders - self._old_folders
        new |= {inner for folder in new if folder.name in NAMES for inner in folder.glob("*/")}
        for path in sorted(new, reverse=True):
            if path in self._good or not NAMES.isdisjoint(path.parts):
                with suppress(OSError), _folder_of(path) as folder:
                    os.rmdir(path.name, dir_fd=folder)  # only if it is empty
        for path, good in self._good.items():
            may_be_absent = path not in self._first or any(
                ABSENT in ids and str(path).endswith(end) for end, ids in self._versions.items()
            )
            # A whole repository or package may be deleted, with the settings in it.
            site = next((step.parent for step in (path, *path.parents) if step.name in NAMES), path.parent)
            with suppress(OSError):
                if not (may_be_absent or os.path.lexists(path)) and os.path.isdir(site) and self._is_watched(path):
                    with _folder_of(path, make=True) as folder:
                        _write(folder, path.name, good)
                    self.undone.append(Undone(str(path), [], None))


def _is_among(versions: dict[str, set[str]], path: Path, content: FileState) -> bool:
    """In this working tree, or in another that was added."""
    name = str(path)
    ends = [end for end in versions if name.endswith(end) and os.path.lexists(f"{name.removesuffix(end)}/.git")]
    ids = {id for end in ends for id in versions[end]}
    return bool(ids) and not ids.isdisjoint(blob_ids(content.data))


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = os.lstat(path)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_ctime_ns


def _read(path: Path) -> FileState | None:
    try:
        mode = os.lstat(path).st_mode
        data = os.fsencode(os.readlink(path)) if stat.S_ISLNK(mode) else b""
    except OSError:
        return None
    if stat.S_ISREG(mode):
        try:
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                data = file.read(_MAX_BYTES + 1) or b""
        except FileNotFoundError:
            return None
        except OSError:
            return FileState(0, 0, b"")
    return FileState(stat.S_IFMT(mode), stat.S_IMODE(mode), data)


@contextmanager
def _folder_of(path: Path, *, make: bool = False) -> Iterator[int]:
    if make and not os.path.lexists(path.parent):
        with _folder_of(path.parent, make=True) as above:
            os.mkdir(path.parent.name, dir_fd=above)
    folder = syscalls.open_resolving(os.fsencode(path.parent), syscalls.RESOLVE_NO_SYMLINKS)
    try:
        yield folder
    finally:
        os.close(folder)


def _write(folder: int, name: str, content: FileState) -> None:
    draft = f".egressguard-{os.urandom(8).hex()}.sample"
    if content.kind == stat.S_IFLNK:
        os.symlink(content.data, draft, dir_fd=folder)
    else:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=folder), "wb") as file:
            file.write(content.data)
            os.fchmod(file.fileno(), content.mode)
    os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
