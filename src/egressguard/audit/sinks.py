"""Where sealed lines go: a rotating file that many processes share, or a stream."""

import fcntl
import os
import select
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from egressguard.audit.chain import (
    FORMAT_VERSION,
    RECORD_START,
    ChainLink,
    EndNote,
    last_link,
    new_chain,
    read_end,
    read_seal,
    seal,
)
from egressguard.audit.read.cursor import former_files, newest_rotation
from egressguard.audit.retention import Retention


def open_sink(
    path: str | os.PathLike[str],
    key: bytes | None,
    max_bytes: int | None,
    retention: Retention | None,
    state_dir: Path | None,
) -> "SharedFile | StreamSink":
    """Its `append` seals a record and writes it. That raises OSError, and TimeoutError after `patience` seconds."""
    file = Path(path).expanduser().absolute()
    if path in ("-", "/dev/stdout"):
        return StreamSink(os.dup(1), key)
    if file.exists() and not file.is_file():
        return StreamSink(os.open(file, os.O_WRONLY | os.O_NONBLOCK), key)
    note = None
    if state_dir and key:
        note = EndNote(file, state_dir, key)
    return SharedFile(file, key, max_bytes, retention, note)


def _take(lock: Callable[[int, int], None], descriptor: int, patience: float) -> None:
    """The kernel's own wait has no time limit."""
    pause, waited = 0.00005, 0.0
    while True:
        try:
            return lock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            if waited >= patience:
                raise TimeoutError("another process keeps it locked") from None
        time.sleep(pause)
        waited, pause = waited + pause, min(2 * pause, 0.002)


class SharedFile:
    """Writers take turns by a lock on the file, and each carries on the chain from its last line."""

    def __init__(
        self, path: Path, key: bytes | None, max_bytes: int | None, retention: Retention | None, note: EndNote | None
    ) -> None:
        self._path, self._key, self._max_bytes = str(path), key, max_bytes
        self._retention, self._note = retention, note
        self._link = new_chain()
        self._descriptor = self._size = -1
        self._open()
        start = os.pread(self._descriptor, 16, 0)
        expected = b"%s%d," % (RECORD_START, FORMAT_VERSION)
        if not (start.startswith(expected) or expected.startswith(start.rstrip(b"\0"))):
            self.close()
            raise OSError(f"it holds something other than an audit log of format {FORMAT_VERSION}")

    def append(self, record: bytes, patience: float) -> None:
        try:
            size = self._lock(patience)
            rotating = self._max_bytes is not None and size >= self._max_bytes
            if rotating:
                self._rotate()
                size = self._lock(patience)
            was_cut = False
            if size != self._size or not size:
                size = self._catch_up(size)
                was_cut = self._resume_from_note()
            line, link = seal(record, self._link, self._key, first_in_file=was_cut or not size)
            self._write(line, size)
            self._link, self._size = link, size + len(line)
            if self._note:
                self._note.write(link)
            if rotating and self._retention:
                self._retention.apply(Path(self._path))
        finally:
            if self._descriptor >= 0:
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1
        if self._note:
            self._note.close()

    def _open(self) -> None:
        self.close()
        with suppress(FileExistsError):
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o640)
        self._inode, self._pid, self._size = os.fstat(self._descriptor).st_ino, os.getpid(), -1

    def _lock(self, patience: float) -> int:
        """Lock the file that now has the log's name, and give its size."""
        if self._descriptor < 0 or self._pid != os.getpid():  # a forked child would share its parent's lock
            self._open()
        while True:
            _take(fcntl.flock, self._descriptor, patience)
            with suppress(FileNotFoundError):
                status = os.stat(self._path)
                if status.st_ino == self._inode:
                    return status.st_size
            # Others may have added to it before it was renamed.
            self._carry_on_from(read_end(self._descriptor, os.fstat(self._descriptor).st_size)[0])
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
            self._open()

    def _rotate(self) -> None:
        os.rename(self._path, f"{self._path}.{newest_rotation(Path(self._path)) + 1:06}")

    def _catch_up(self, size: int) -> int:
        """Take up the chain where another writer left it, and give the size once the file ends in a whole line."""
        if size:
            link, unfinished = read_end(self._descriptor, size)
            if (
                unfinished
                and not read_seal(unfinished)
                and unfinished[:5] in (RECORD_START[: len(unfinished)], bytes(5))
            ):
                # A writer died here. Its request was never forwarded, so the fragment stands for nothing.
                os.ftruncate(self._descriptor, size - len(unfinished))
                return self._catch_up(size - len(unfinished))
            self._link = link or new_chain()
            return size + (os.write(self._descriptor, b"\n") if unfinished else 0)
        # An idle writer may have missed a whole file, which logrotate names in its own way.
        for newest in former_files(Path(self._path))[-1:]:
            self._carry_on_from(last_link(newest))
        return 0

    def _resume_from_note(self) -> bool:
        """Where records are missing from the end, go on after them, so that `verify` still finds the gap."""
        noted = self._note and self._note.read()
        if not noted or (noted.chain == self._link.chain and noted.seq <= self._link.seq):
            return False
        self._link = noted
        return True

    def _carry_on_from(self, link: ChainLink | None) -> None:
        if link and (link.chain != self._link.chain or link.seq > self._link.seq):
            self._link = link

    def _write(self, line: bytes, size: int) -> None:
        try:
            while line:
                line = line[os.write(self._descriptor, line) :]
        except OSError:
            with suppress(OSError):
                os.ftruncate(self._descriptor, size)
            raise


class StreamSink:
    """Standard output, a pipe or a device. It can't be read back, so each writer has a chain of its own."""

    def __init__(self, descriptor: int, key: bytes | None) -> None:
        self._descriptor, self._key, self._link = descriptor, key, new_chain()
        self._unfinished = b""  # the rest of a line whose reader stalled in the middle

    def append(self, record: bytes, patience: float) -> None:
        try:
            # A pipe splits long writes. Unlike flock, this lock also holds between processes that share a descriptor.
            _take(fcntl.lockf, self._descriptor, patience)
        except TimeoutError:
            raise
        except OSError:
            pass  # not every kind of file takes a lock
        try:
            self._finish_line(patience)
            self._wait_for_room(patience)
            self._unfinished, self._link = seal(record, self._link, self._key, first_in_file=False)
            self._finish_line(patience)
        finally:
            with suppress(OSError):
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1

    def _finish_line(self, patience: float) -> None:
        # The descriptor is shared, so it can't be made non-blocking. Where there is room, this much never blocks.
        while self._unfinished:
            self._wait_for_room(patience)
            with suppress(BlockingIOError):
                self._unfinished = self._unfinished[os.write(self._descriptor, self._unfinished[: select.PIPE_BUF]) :]

    def _wait_for_room(self, patience: float) -> None:
        if not select.select([], [self._descriptor], [], patience)[1]:
            raise TimeoutError("its reader has stalled")
