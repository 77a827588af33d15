"""Lets git, `mv` and editors replace a single file that has a copy mounted on it, which Linux would refuse as busy.

The broker is asked about the calls that remove, create and rename, and they are carried out on the copy's content. A
removal leaves it empty and marked as removed. So the mount never comes off, and the real file is never reached.

Each path is found within the caller's own view, so what is hidden or read-only there stays so.
"""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from egressguard.core import syscalls
from egressguard.sandbox.copies.places import Place
from egressguard.sandbox.files import contents
from egressguard.sandbox.process.seccomp import FileCalls

_PAGE = 4096
_NO_REPLACE = 1  # renameat2(2)
_MAX_MOVED_BYTES = 16 * 1024 * 1024


class _End(NamedTuple):
    """One of a call's paths, with O_PATH descriptors."""

    folder: int
    name: bytes
    file: int | None
    is_copy: bool


class TrackedFiles:
    def __init__(self, places: Sequence[Place]) -> None:
        single = [place for place in places if place.is_single]
        self._copies = [place.copy for place in single]
        self._names = {os.fsencode(os.path.basename(copy)) for copy in self._copies}
        self.calls = FileCalls.NONE
        if any(not place.is_main for place in single):  # the folder around it may be removed
            self.calls = FileCalls.REPLACING_AND_RM_R
        elif single:
            self.calls = FileCalls.REPLACING

    def carry_out(self, call: str, thread: int, arguments: Sequence[int], check: Callable[[], None]) -> int | None:
        """For openat, the file. Raises OSError if the call is the kernel's to make, as `check` does if it is over."""
        here, words = syscalls.CURRENT_FOLDER, list(arguments)
        if call == "unlink":  # as its *at form
            words = [here, words[0], 0]
        elif call == "rename":
            words = [here, words[0], here, words[1]]
        paths = [(words[0], _read_path(thread, words[1]))]
        if call.startswith("rename"):
            paths.append((words[2], _read_path(thread, words[3])))
        if not any(os.path.basename(path) in self._names for _, path in paths):
            raise FileNotFoundError
        with ExitStack() as opened:
            ends = [opened.enter_context(self._find(thread, start, path)) for start, path in paths]
            check()
            if not any(end.is_copy for end in ends):
                raise FileNotFoundError
            if call == "openat":
                return _create(ends[0], words[3] & 0o755, may_replace=False)
            if call.startswith("rename"):
                _rename(ends[0], ends[1], syscalls.as_int(words[4]) if call == "renameat2" else 0)
            elif syscalls.as_int(words[2]):  # it is meant for a folder
                raise NotADirectoryError
            else:
                _remove(ends[0])
        return None

    @contextmanager
    def _find(self, thread: int, start: int, path: bytes) -> Iterator[_End]:
        link = "cwd" if syscalls.as_int(start) == syscalls.CURRENT_FOLDER else f"fd/{syscalls.as_int(start)}"
        around, name = os.path.split(os.path.join(os.readlink(os.fsencode(f"/proc/{thread}/{link}")), path))
        with ExitStack() as opened:
            opened.callback(os.close, root := os.open(f"/proc/{thread}/root", os.O_PATH))
            opened.callback(os.close, folder := syscalls.open_resolving(around, syscalls.RESOLVE_IN_ROOT, root))
            file = None
            with suppress(FileNotFoundError):
                opened.callback(os.close, file := os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder))
            is_copy = any(contents.is_at(copy, file) for copy in self._copies)
            if file is not None:
                status = os.fstat(file)
                if not stat.S_ISREG(status.st_mode) or status.st_uid != os.getuid():
                    raise PermissionError
                if not is_copy and _mount_of(file) != _mount_of(folder):  # from here, a mount point could be removed
                    raise PermissionError
            yield _End(folder, name, file, is_copy)


def _rename(source: _End, target: _End, flags: int) -> None:
    if flags not in (0, _NO_REPLACE) or _mount_of(source.folder) != _mount_of(target.folder):
        raise PermissionError
    if not _exists(source) or (source.is_copy and source.name == target.name and target.is_copy):
        raise FileNotFoundError
    with open(f"/proc/self/fd/{source.file}", "rb") as old:
        data, mode = old.read(_MAX_MOVED_BYTES + 1), os.fstat(old.fileno()).st_mode
    if len(data) > _MAX_MOVED_BYTES:
        raise PermissionError
    with open(_create(target, mode & 0o777, may_replace=not flags), "wb") as new:
        new.write(data)
    _remove(source)


def _exists(end: _End) -> bool:
    if end.file is None:
        return False
    status = os.fstat(end.file)
    return not end.is_copy or status.st_mode != contents.REMOVED.mode or status.st_size > 0


def _remove(end: _End) -> None:
    if end.is_copy:
        os.chmod(f"/proc/self/fd/{end.file}", contents.REMOVED.mode)
        os.truncate(f"/proc/self/fd/{end.file}", 0)
    else:
        os.unlink(end.name, dir_fd=end.folder)


def _create(end: _End, mode: int, *, may_replace: bool) -> int:
    """A descriptor for writing it."""
    if _exists(end):
        if not may_replace:
            raise FileExistsError
        _remove(end)
    if not end.is_copy:
        return os.open(end.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=end.folder)
    os.chmod(f"/proc/self/fd/{end.file}", mode | stat.S_IWUSR)
    return os.open(f"/proc/self/fd/{end.file}", os.O_WRONLY)


def _mount_of(file: int) -> bytes:
    return Path(f"/proc/self/fdinfo/{file}").read_bytes().partition(b"mnt_id:")[2].split()[0]


def _read_path(thread: int, pointer: int) -> bytes:
    """A page at a time, since the one after its end may not be there."""
    data = syscalls.read_memory(thread, pointer, _PAGE - pointer % _PAGE)
    if b"\0" not in data:
        data += syscalls.read_memory(thread, pointer + len(data), _PAGE)
    return data.partition(b"\0")[0]
