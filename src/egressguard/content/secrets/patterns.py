"""Many short patterns in one pass, on Hyperscan, which releases the GIL between matches."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import hyperscan

from egressguard.core.locks import ForkSafeLock

# Takes the pattern's index, 0, the match's end, 0 and the context. A true result stops the scan.
OnMatch = Callable[[int, int, int, int, Any], bool | None]


def literal(text: bytes) -> bytes:
    return b"".join(b"\\x%02x" % byte for byte in text)


class PatternSet:
    """Compiled at first use. Long repeats make compiling slow, so patterns only point at places worth a closer look."""

    cache: ClassVar[Path | None] = None  # a folder for compiled sets, which no agent may be able to write

    def __init__(self, expressions: Sequence[bytes], *, built_in: bool = False) -> None:
        self._built_in = built_in  # only these are cached, since the others can spell a protected value
        self._expressions = expressions
        self._database: Any = None
        self._lock = ForkSafeLock()
        self._local = threading.local()

    def scan(self, data: bytes | memoryview, on_match: OnMatch, context: object) -> None:
        """`on_match` must neither raise nor scan with this set."""
        try:
            scratch = self._local.scratch
        except AttributeError:
            scratch = self._local.scratch = self._new_scratch()
        try:  # noqa: SIM105 (suppress would double the cost of a short scan)
            self._database.scan(data, on_match, 0, context, scratch)
        except hyperscan.ScanTerminated:
            pass

    def _new_scratch(self) -> hyperscan.Scratch:
        with self._lock:
            if self._database is None:
                self._database = self._compiled()
            return hyperscan.Scratch(self._database)

    def _compiled(self) -> hyperscan.Database:
        folder = self.cache if self._built_in else None
        file = folder and folder / hashlib.sha256(repr(list(self._expressions)).encode()).hexdigest()[:32]
        if file:
            with suppress(OSError, hyperscan.error):  # it has a checksum, and names its version and processor
                return hyperscan.loadb(file.read_bytes(), hyperscan.HS_MODE_BLOCK)
        database = hyperscan.Database()
        database.compile(expressions=self._expressions, ids=list(range(len(self._expressions))))
        if file:
            with suppress(OSError):
                file.parent.mkdir(0o700, exist_ok=True)
                file.write_bytes(hyperscan.dumpb(database))
        return database
