"""Reads and writes files that others may be changing, following no link and losing no write."""

import errno
import fcntl
import hashlib
import os
import shutil
import signal
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple

from egressguard.core import syscalls
from egressguard.core.files import DRAFT, draft_in, draft_name

MAX_BYTES = 256 * 1024 * 1024
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Content(NamedTuple):
    mode: int  # 0 for a file that is too large to read
    data: bytes  # of a link, its target


REMOVED = Content(stat.S_IFREG | stat.S_ISVTX | 0o644, b"")  # stands for no file, where a mount needs one


def version(content: Content | None) -> str | None:
    """Equal for two files that git would call equal."""
    if content is None or content == REMOVED:
        return None
    kind = content.mode & ~0o7677
    return f"{kind:o} {hashlib.sha256(content.data).hexdigest()}"


@contextmanager
def _folder_of(path: str, *, make: bool = False) -> Iterator[tuple[int, str]]:
    parent, name = os.path.split(path)
    if make:
        make_folder(parent)
    folder = syscalls.open_resolving(os.fsencode(parent), syscalls.RESOLVE_NO_SYMLINKS)
    try:
        yield folder, name
    finally:
        os.close(folder)


def _open(folder: int, name: str, flags: int, mode: int = 0o600) -> BinaryIO:
    descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, mode, dir_fd=folder)
    return open(descriptor, "rb" if flags == os.O_RDONLY else "r+b")


def make_folder(path: str, mode: int = 0o777) -> list[str]:
    """The folders that it had to make, from the outermost."""
    with suppress(FileNotFoundError), _folder_of(f"{path}/."):
        return []
    made = make_folder(os.path.dirname(path), mode)
    with _folder_of(path) as (folder, name), suppress(FileExistsError):
        os.mkdir(name, mode, dir_fd=folder)
        made.append(path)
    return made


def remove_folder(path: str) -> bool:
    """Only if it is empty."""
    with suppress(OSError), _folder_of(path) as (folder, name):
        os.rmdir(name, dir_fd=folder)
        return True
    return False


def walk(top: str, is_skipped: Callable[[str], bool] = lambda _: False) -> Iterator[tuple[str, os.stat_result]]:
    """The files, links and folders at or below a path."""
    waiting = [top]
    while waiting:
        path = waiting.pop()
        try:
            status = os.lstat(path)
            if stat.S_ISDIR(status.st_mode):
                below = [f"{path}/{name}" for name in os.listdir(path) if not name.startswith(DRAFT)]
                waiting += [item for item in below if not is_skipped(item)]
        except OSError as error:
            if error.errno not in (*_NOT_THERE, errno.ENAMETOOLONG):
                raise
            continue
        yield path, status


def is_at(path: str, opened: int | None) -> bool:
    """Whether a path still leads to an open file."""
    try:
        return opened is not None and os.path.samestat(os.lstat(path), os.fstat(opened))
    except OSError:
        return False


def read(path: str) -> Content | None:
    """None unless it is a file or a link."""
    try:
        with _folder_of(path) as (folder, name):
            return _read(folder, name)
    except OSError as error:
        if error.errno in _NOT_THERE:
            return None
        raise


def _read(folder: int, name: str) -> Content | None:
    status = os.lstat(name, dir_fd=folder)
    if stat.S_ISLNK(status.st_mode):
        return Content(status.st_mode, os.readlink(os.fsencode(name), dir_fd=folder))
    if not stat.S_ISREG(status.st_mode):
        return None
    if status.st_size > MAX_BYTES:
        return Content(0, b"%d %d" % (status.st_size, status.st_mtime_ns))
    with _open(folder, name, os.O_RDONLY) as file:
        return Content(status.st_mode, file.read(status.st_size) or b"")


def replace(path: str, old: Content | None, new: Content | None, *, even_if_open: bool = False) -> None:
    """Raises BlockingIOError, and changes nothing, if the file is not `old` any more or someone has it open."""
    if any(content and not content.mode for content in (old, new)):
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), path)
    if version(old) == version(new):
        return
    with _folder_of(path, make=new is not None) as (folder, name):
        if old and new and stat.S_ISREG(old.mode) and stat.S_ISREG(new.mode):
            with suppress(PermissionError):  # a read-only file is made anew
                _overwrite(folder, name, old, new, even_if_open)
                return
        if old:
            _remove(folder, name, old, even_if_open)
        if new:
            _create(folder, name, new)


def write(path: str, content: Content | None) -> None:
    """For a file of the sandbox's own, whatever it holds now."""
    replace(path, read(path), content, even_if_open=True)


def _keep_others_out(file: BinaryIO, even_if_open: bool = False, lease: int = fcntl.F_WRLCK) -> None:
    """Until it is closed, whoever opens the file waits. Some file systems have no leases."""
    try:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the usual signal would end this process
        fcntl.fcntl(file, fcntl.F_SETLEASE, lease)
    except OSError as error:
        if error.errno == errno.EAGAIN and not even_if_open:
            raise


def _changed(name: str) -> BlockingIOError:
    return BlockingIOError(errno.EAGAIN, "it has just been changed", name)


def _overwrite(folder: int, name: str, old: Content, new: Content, even_if_open: bool) -> None:
    """In place, since renaming would take a mount off, and could drop a write that came just before."""
    with _open(folder, name, os.O_RDWR) as file:
        _keep_others_out(file, even_if_open)
        if file.read(len(old.data) + 1) != old.data:
            raise _changed(name)
        if new.data:
            os.posix_fallocate(file.fileno(), 0, len(new.data))  # a full disk must not leave half a file
        file.seek(0)
        file.write(new.data)
        file.truncate()
        if (old.mode ^ new.mode) & (stat.S_IXUSR | stat.S_ISVTX):
            os.fchmod(file.fileno(), new.mode & 0o777)


def _remove(folder: int, name: str, old: Content, even_if_open: bool) -> None:
    """It is moved first, so that what we look at is what we remove."""
    if version(_read(folder, name)) != version(old):
        raise _changed(name)
    draft = draft_name()
    os.rename(name, draft, src_dir_fd=folder, dst_dir_fd=folder)
    try:
        if stat.S_ISREG(old.mode):
            with _open(folder, draft, os.O_RDONLY) as file:
                _keep_others_out(file, even_if_open)
        if version(_read(folder, draft)) != version(old):
            raise _changed(name)
    except OSError:
        os.link(draft, name, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)  # or the draft stays
        os.unlink(draft, dir_fd=folder)
        raise
    os.unlink(draft, dir_fd=folder)


def _create(folder: int, name: str, new: Content) -> None:
    with suppress(OSError):
        os.rmdir(name, dir_fd=folder)
    try:
        if stat.S_ISLNK(new.mode):
            os.symlink(new.data, name, dir_fd=folder)
            return
        with draft_in(folder) as draft:
            with _open(folder, draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, new.mode & 0o777) as file:
                file.write(new.data)
            os.link(draft, name, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
    except FileExistsError:
        raise _changed(name) from None


def unlink_from_others(path: str) -> None:
    """Give a hard-linked file an inode of its own, with the same bytes, mode and times."""
    with _folder_of(path) as (folder, name), _open(folder, name, os.O_RDONLY) as old:
        _keep_others_out(old, lease=fcntl.F_RDLCK)
        status = os.fstat(old.fileno())
        with draft_in(folder) as draft:
            with _open(folder, draft, os.O_RDWR | os.O_CREAT | os.O_EXCL) as new:
                shutil.copyfileobj(old, new)
                new.flush()
                os.fchmod(new.fileno(), stat.S_IMODE(status.st_mode))
                os.utime(new.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
            if os.path.samestat(status, os.lstat(name, dir_fd=folder)):
                os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
