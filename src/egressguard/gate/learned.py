"""Tells every worker of the values that one has learned from a session's traffic.

The store would keep them on a disk, so they go through a ring in memory that the workers inherit. It holds lines of
JSON, after a count of all the bytes ever written. A worker that takes a dead one's place reads what the ring still has.
"""

import fcntl
import json
import mmap
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from egressguard.content.secrets.homes import Home
from egressguard.content.secrets.known import Known
from egressguard.core.locks import ForkSafeLock

_RING_BYTES = 64 * 1024 * 1024  # only what is written takes memory


class LearnedValues:
    """Made before the workers are forked. Any thread may use it."""

    def __init__(self, folder: Path, size: int = _RING_BYTES) -> None:
        self._ring, self._written = mmap.mmap(-1, size), memoryview(mmap.mmap(-1, 8)).cast("Q")
        self._lock, self._lock_file = ForkSafeLock(), tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._read = 0

    def tell(self, session: str, values: Mapping[bytes, Known]) -> None:
        with self._locked():
            for value, known in values.items():
                line = json.dumps([session, value.hex(), known.kind, known.home]).encode() + b"\n"
                start = self._written[0] % len(self._ring)
                fitting = min(len(line), len(self._ring) - start)
                self._ring[start : start + fitting] = line[:fitting]
                self._ring[: len(line) - fitting] = line[fitting:]
                self._written[0] += len(line)

    def news(self) -> dict[str, dict[bytes, Known]]:
        """What this process has not read yet, by session."""
        found: dict[str, dict[bytes, Known]] = {}
        if self._written[0] == self._read:
            return found
        with self._locked():
            end, size = self._written[0], len(self._ring)
            start = max(self._read, end - size)
            text = self._ring[start % size : start % size + end - start]
            lines = (text + self._ring[: end - start - len(text)]).splitlines()
            if start > self._read:  # the first has lost its start
                del lines[0]
            self._read = end
        for session, value, kind, home in map(json.loads, lines):
            found.setdefault(session, {}).setdefault(bytes.fromhex(value), Known(kind, Home(*map(tuple, home))))
        return found

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """The kernel opens a file's lock when its holder dies."""
        with self._lock:
            fcntl.lockf(self._lock_file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.lockf(self._lock_file, fcntl.LOCK_UN)
