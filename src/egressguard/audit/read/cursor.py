"""The one reader of a log's files. It takes a block of lines at a time, so that their size does not matter."""

import hashlib
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from io import BufferedReader, BytesIO
from itertools import dropwhile
from math import inf
from pathlib import Path
from typing import NamedTuple, Self

from egressguard.core.errors import UsageError

MAX_LINE_BYTES = 4 * 1024 * 1024

_BLOCK_BYTES = 128 * 1024  # for a reader that may stop early
_BATCH_BYTES = 1024 * 1024  # for one that reads it all
_FOLLOW_SECONDS = 0.2
_ROTATED = re.compile(r"\.[0-9]{6,}")
_RENAMED = re.compile(r"[.-][0-9-]+")  # by us or by logrotate


class Position(NamedTuple):
    """A place in the log. The file is known by its first line, which rotation leaves alone."""

    file: str
    offset: int

    def __str__(self) -> str:
        return f"{self.file}-{self.offset}"

    @classmethod
    def parse(cls, text: str) -> Self:
        if not re.fullmatch(r"[0-9a-f]{16}-[0-9]{1,18}", text):
            raise UsageError("neither a decision's id nor a cursor that this API gave")
        return cls(text[:16], int(text[17:]))


class Block(NamedTuple):
    """Whole lines."""

    start: Position
    data: bytes

    @property
    def end(self) -> Position:
        return Position(self.start.file, self.start.offset + len(self.data))

    def lines(self) -> list[bytes]:
        return BytesIO(self.data).readlines()

    def lines_backwards(self) -> Iterator[tuple[Position, bytes]]:
        offset = self.end.offset
        for line in reversed(self.lines()):
            offset -= len(line)
            yield Position(self.start.file, offset), line


@dataclass
class LogFile:
    path: Path
    stream: BufferedReader

    @cached_property
    def name(self) -> str:
        """Empty until its first line is whole."""
        self.stream.seek(0)
        first = self.stream.readline(MAX_LINE_BYTES)
        if not first.endswith(b"\n"):
            return ""
        return hashlib.blake2b(first, digest_size=8).hexdigest()

    @property
    def size(self) -> int:
        return os.fstat(self.stream.fileno()).st_size

    def holds(self, position: Position) -> bool:
        return self.name == position.file and position.offset <= self.size

    def batches(self, size: int = _BATCH_BYTES) -> Iterator[list[bytes]]:
        """Lines with their ends as soon as they come, also from a pipe. Only the last, or one too long, has no end."""
        try:
            while data := self.stream.read1(size):
                lines = BytesIO(data).readlines()
                if not data.endswith(b"\n"):
                    lines[-1] += self.stream.readline(MAX_LINE_BYTES)
                is_last = _is_unfinished(lines[-1])
                yield lines
                if is_last:
                    return
        except OSError as error:
            raise _unreadable(self.path, error) from None

    def forwards(self, offset: int) -> Iterator[Block]:
        """An unfinished line is left for later, since after a crash the next writer replaces it."""
        if not self.name:
            return
        self.stream.seek(offset)
        for lines in self.batches(_BLOCK_BYTES):
            if _is_unfinished(lines[-1]):
                lines.pop()
            if data := b"".join(lines):
                yield Block(Position(self.name, offset), data)
            offset += len(data)

    def backwards(self, end: int, floor: int = 0) -> Iterator[Block]:
        while end > floor:
            for length in (_BLOCK_BYTES, MAX_LINE_BYTES):
                start = max(floor, end - length)
                data = os.pread(self.stream.fileno(), end - start, start)
                if start == floor:
                    break
                if partial := data.find(b"\n", 0, -1) + 1:
                    start, data = start + partial, data[partial:]
                    break
            yield Block(Position(self.name, start), data)
            end = start

    def end(self) -> Position:
        """Just past the last whole line."""
        size = self.size
        for length in (4096, MAX_LINE_BYTES):
            start = max(0, size - length)
            if whole := os.pread(self.stream.fileno(), size - start, start).rfind(b"\n") + 1:
                return Position(self.name, start + whole)
        return Position(self.name, size)


@dataclass(frozen=True, slots=True)
class Log:
    """A log with its rotated files, which a proxy may rename and delete while they are read."""

    path: Path
    after: int = 0  # rotated files up to this number are left out

    def files(self) -> Iterator[LogFile]:
        """Oldest first, ending with the file that had the log's name at the start, whatever it is called by then."""
        with ExitStack() as stack:
            live = _open_if_there(self.path)
            if live:
                stack.enter_context(live.stream)
            for file in _open_each(self._rotated()):
                if live and os.path.sameopenfile(file.stream.fileno(), live.stream.fileno()):
                    break
                yield file
            if live:
                yield live

    def end(self) -> Position | None:
        for file in self._newest_first():
            return file.end()
        return None

    def file_at(self, position: Position) -> Path | None:
        for file in self._files_from(position):
            return file.path
        return None

    def forwards(self, start: Position) -> Iterator[Block]:
        """What lies from that place onwards, or nothing if the place is gone."""
        offset = start.offset
        for file in self._files_from(start):
            yield from file.forwards(offset)
            offset = 0

    def since(self, start: Position | None) -> Iterator[Block]:
        """What lies from that place onwards, or all that there is if the place is gone."""
        if start and self.file_at(start):
            yield from self.forwards(start)
            return
        for file in self.files():
            yield from file.forwards(0)

    def backwards(self, before: Position, after: Position | None = None) -> Iterator[Block]:
        """What lies between the two places, newest first."""
        is_reached = False
        for file in self._newest_first():
            end, floor = file.size, 0
            if file.name == before.file:
                is_reached, end = True, min(before.offset, end)
            if after and file.name == after.file:
                floor = after.offset
            if is_reached:
                yield from file.backwards(end, floor)
            if after and file.name == after.file:
                return

    def follow(self) -> Iterator[Block]:
        """Without end, through each rotation."""
        log, position = self, None
        while True:
            newest = newest_rotation(self.path)
            for block in log.since(position):
                position = block.end
                yield block
            log = Log(self.path, max(self.after, newest))  # if the file is emptied, the older ones don't come again
            time.sleep(_FOLLOW_SECONDS)

    def _rotated(self) -> list[Path]:
        return [path for path in rotated_files(self.path) if _rotation_number(path) > self.after]

    def _newest_first(self) -> Iterator[LogFile]:
        live = ""
        for file in _open_each([self.path]):
            if live := file.name:
                yield file
        for file in _open_each(reversed(rotated_files(self.path))):
            if file.name not in ("", live):  # the live file may have been rotated meanwhile
                yield file

    def _files_from(self, position: Position) -> Iterator[LogFile]:
        for file in self._newest_first():
            if file.holds(position):
                yield file
                if file.path != self.path:
                    yield from Log(self.path, _rotation_number(file.path)).files()
                return
        yield from dropwhile(lambda file: not file.holds(position), _open_each([*former_files(self.path), self.path]))


Logs = Log | Sequence[Path]


def open_files(logs: Logs) -> Iterator[LogFile]:
    """A file that is named must be there. `-` is standard input."""
    if isinstance(logs, Log):
        yield from logs.files()
        return
    for path in logs:
        if str(path) == "-":
            yield LogFile(path, open(0, "rb", closefd=False))  # noqa: SIM115
        elif file := _open_if_there(path):
            with file.stream:
                yield file
        else:
            raise UsageError(f"the log {path} can't be read: No such file or directory")


def rotated_files(path: Path) -> list[Path]:
    """Oldest first."""
    return sorted(_beside(path, _ROTATED), key=_rotation_number)


def former_files(path: Path) -> list[Path]:
    """Also those that logrotate has renamed in its own way, oldest first."""
    with suppress(OSError):
        return sorted(_beside(path, _RENAMED), key=lambda item: (item.stat().st_mtime_ns, item.name))
    return []


def log_files(path: Path) -> list[Path]:
    """A log's files that exist, oldest first."""
    files = rotated_files(path)
    if path.exists():
        files.append(path)
    return files


def newest_rotation(path: Path) -> int:
    """The number of the newest rotated file, or 0."""
    return max(map(_rotation_number, rotated_files(path)), default=0)


def oldest_first(paths: Sequence[Path]) -> list[Path]:
    """A shell lists audit.jsonl before its rotated files, which are older. Different logs keep their order."""
    logs: dict[Path, list[tuple[float, Path]]] = {}
    for path in paths:
        if _ROTATED.fullmatch(path.suffix):
            logs.setdefault(path.with_suffix(""), []).append((_rotation_number(path), path))
        else:
            logs.setdefault(path, []).append((inf, path))
    return [path for files in logs.values() for _, path in sorted(files)]


def _is_unfinished(line: bytes) -> bool:
    return not line.endswith(b"\n") and len(line) <= MAX_LINE_BYTES


def _beside(path: Path, suffix: re.Pattern[str]) -> list[Path]:
    name = re.compile(re.escape(path.name) + suffix.pattern)
    with suppress(OSError):
        return [path.with_name(entry) for entry in os.listdir(path.parent) if name.fullmatch(entry)]
    return []


def _rotation_number(rotated: Path) -> int:
    return int(rotated.suffix[1:])


def _open_each(paths: Iterable[Path]) -> Iterator[LogFile]:
    for path in paths:
        if file := _open_if_there(path):
            with file.stream:
                yield file


def _open_if_there(path: Path) -> LogFile | None:
    try:
        return LogFile(path, path.open("rb"))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise _unreadable(path, error) from None


def _unreadable(path: Path, error: OSError) -> UsageError:
    return UsageError(f"the log {path} can't be read: {error.strerror}")
