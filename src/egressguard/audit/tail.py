"""Reads the audit log from its end, so that the work does not depend on its size."""

import hashlib
import mmap
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from egressguard.audit.reader import MAX_LINE_BYTES, rotated_files
from egressguard.core.errors import UsageError

_BLOCK_BYTES = 128 * 1024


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


class Bookmark:
    """A position in shared memory, which outlives a restart of the console."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 64)

    @property
    def position(self) -> Position | None:
        text = self._memory[:].rstrip(b"\0").decode()
        return Position.parse(text) if text else None

    @position.setter
    def position(self, position: Position | None) -> None:
        self._memory[:] = str(position or "").encode().ljust(len(self._memory), b"\0")


class Block(NamedTuple):
    """Whole lines."""

    start: Position
    data: bytes

    @property
    def end(self) -> Position:
        return Position(self.start.file, self.start.offset + len(self.data))

    def lines_backwards(self) -> Iterator[tuple[Position, bytes]]:
        offset = self.start.offset + len(self.data)
        for line in reversed(self.data.removesuffix(b"\n").split(b"\n")):
            offset = max(offset - len(line) - 1, self.start.offset)
            yield Position(self.start.file, offset), line


class Tail:
    def __init__(self, path: Path) -> None:
        self.path = path

    def start(self) -> Position | None:
        names = [name for name, _ in self._newest_first()]
        return Position(names[-1], 0) if names else None

    def has(self, position: Position) -> bool:
        return any(name == position.file for name, _ in self._newest_first())

    def end(self) -> Position | None:
        """Just past the last whole line, or None while there is none."""
        for name, file in self._newest_first():
            size = os.fstat(file.fileno()).st_size
            for length in (4096, MAX_LINE_BYTES):
                start = max(0, size - length)
                if past_newline := os.pread(file.fileno(), size - start, start).rfind(b"\n") + 1:
                    return Position(name, start + past_newline)
        return None

    def blocks_backwards(self, before: Position, after: Position | None = None) -> Iterator[Block]:
        """What lies between the two places, newest first and through the rotated files."""
        reached = False
        for name, file in self._newest_first():
            reached = reached or name == before.file
            is_last = after is not None and name == after.file
            if reached:
                size = os.fstat(file.fileno()).st_size
                end = min(before.offset, size) if name == before.file else size
                yield from _blocks(name, file, after.offset if after and is_last else 0, end)
            if is_last:
                return

    def blocks_forwards(self, start: Position) -> Iterator[Block]:
        """What lies from that place onwards, through the files that follow it."""
        names = []
        for name, _ in self._newest_first():
            names.append(name)
            if name == start.file:
                break
        for wanted in reversed(names) if start.file in names else ():
            for name, file in self._newest_first():
                if name == wanted:
                    yield from _blocks_from(name, file, start.offset if name == start.file else 0)
                    break

    def _newest_first(self) -> Iterator[tuple[str, BinaryIO]]:
        live = None
        with suppress(FileNotFoundError), open(self.path, "rb") as file:
            if live := _name(file):
                yield live, file
        rotated = rotated_files(self.path)
        for path in reversed(rotated):
            with suppress(FileNotFoundError), open(path, "rb") as file:
                if (name := _name(file)) and name != live:  # the live file may have been rotated meanwhile
                    yield name, file


def _name(file: BinaryIO) -> str | None:
    first = file.readline(MAX_LINE_BYTES)
    return hashlib.blake2b(first, digest_size=8).hexdigest() if first.endswith(b"\n") else None


def _blocks(name: str, file: BinaryIO, floor: int, end: int) -> Iterator[Block]:
    while end > floor:
        for length in (_BLOCK_BYTES, MAX_LINE_BYTES):
            start = max(floor, end - length)
            data = os.pread(file.fileno(), end - start, start)
            partial = 0 if start == floor else data.find(b"\n", 0, -1) + 1
            if partial or start == floor:
                break
        end = start + partial
        yield Block(Position(name, end), data[partial:])


def _blocks_from(name: str, file: BinaryIO, offset: int) -> Iterator[Block]:
    while data := os.pread(file.fileno(), _BLOCK_BYTES, offset):
        if b"\n" not in data:
            data = os.pread(file.fileno(), MAX_LINE_BYTES, offset)
        whole = data[: data.rfind(b"\n") + 1]
        if not whole and len(data) < MAX_LINE_BYTES:  # still being written
            return
        yield Block(Position(name, offset), whole or data)
        offset += len(whole or data)
