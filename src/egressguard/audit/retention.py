"""Which rotated files may go: those past `--audit-keep`, once the bookmark shows that they were shipped."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from egressguard.audit.read.cursor import Log, Position, rotated_files
from egressguard.core.errors import UsageError

# What may wait for a collector beyond the files that are kept anyway. A full disk would refuse every request.
MAX_WAITING_BYTES = 2 * 1024**3
MAX_WAITING_FILES = 1000

_FIELD_BYTES = 64


class Bookmark(NamedTuple):
    """How far shipping has come."""

    position: Position | None = None
    last: str = ""  # the record before that place, as CHAIN-SEQ; the first release did not keep it

    @staticmethod
    def path(log: Path, state_dir: Path, endpoint: str) -> Path:
        return state_dir / "shipped" / hashlib.sha256(os.fsencode(f"{log.resolve()} {endpoint}")).hexdigest()[:16]

    @classmethod
    def read(cls, path: Path) -> Self:
        with suppress(OSError, UsageError):
            text = path.read_text("ascii", "replace")
            return cls(Position.parse(text[:_FIELD_BYTES].strip()), text[_FIELD_BYTES:].strip())
        return cls()

    def write(self, descriptor: int) -> None:
        """In place, since shippers lock the file."""
        os.pwrite(descriptor, f"{self.position!s:{_FIELD_BYTES}}{self.last:{_FIELD_BYTES}}".encode(), 0)


class Retention(NamedTuple):
    keep: int
    bookmark: Path | None = None  # where the log is shipped

    def apply(self, log: Path) -> None:
        with suppress(OSError, UsageError):  # the record is written, whatever becomes of old files
            files = rotated_files(log)
            old = files[: max(0, len(files) - self.keep)]
            waiting = self._waiting(log, old)
            for path in old:
                if path not in waiting:
                    path.unlink(missing_ok=True)

    def _waiting(self, log: Path, old: list[Path]) -> set[Path]:
        """The newest of the unshipped files, as far as the cap goes. The shipper records the loss of the rest."""
        if self.bookmark is None or not old:
            return set()
        position = Bookmark.read(self.bookmark).position
        if position and (reached := Log(log).file_at(position)):
            if reached not in old:
                return set()
            old = old[old.index(reached) :]
        waiting, size = set(), 0
        for path in reversed(old[-MAX_WAITING_FILES:]):
            size += path.stat().st_size
            if size > MAX_WAITING_BYTES:
                break
            waiting.add(path)
        return waiting
