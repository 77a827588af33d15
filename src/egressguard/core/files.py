"""Atomic writes, telling that a file has changed, and reading one that Windows saved."""

import codecs
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from egressguard.core.errors import UsageError

DRAFT = ".egressguard-"  # how the names of our own passing files start


def stamp(path: str | Path) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def draft_name() -> str:
    return DRAFT + os.urandom(6).hex()


@contextmanager
def draft_in(folder: int) -> Iterator[str]:
    """A name for a new file in an open folder, where no path could be trusted. What is left under it is removed."""
    name = draft_name()
    try:
        yield name
    finally:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)


def write_whole(path: Path, content: bytes, mode: int = 0o644, *, replace_existing: bool = True) -> None:
    """A reader sees the old file or the new one, also after a crash, and a symbolic link at `path` is not followed.

    Missing folders are made. Without `replace_existing`, the first of several writers wins.
    """
    folder_mode = 0o777
    if mode == 0o600:
        folder_mode = 0o700
    try:
        path.parent.mkdir(folder_mode, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name[:100]}.")
        try:
            with open(descriptor, "wb") as file:
                os.fchmod(descriptor, mode)
                file.write(content)
                file.flush()
                os.fsync(descriptor)
            if replace_existing:
                os.replace(draft, path)
            else:
                with suppress(FileExistsError):
                    os.link(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"{path} can't be written: {error.strerror}") from None


def as_utf8(content: bytes) -> bytes:
    """Without a byte order mark. PowerShell's `>` writes UTF-16, and any other content is left as it is."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "ignore").encode()
    return content.removeprefix(codecs.BOM_UTF8)
