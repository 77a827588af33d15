"""The table of `egressguard report`, kept up with the log."""

import threading
import time
from typing import Any

from egressguard.audit.read.cursor import Log, Position
from egressguard.audit.read.usage import Tally

_SECONDS_PER_CALL = 0.5  # of reading; a later call goes on from there


class Usage:
    def __init__(self, trail: Log, by: str, since: str | None) -> None:
        self._trail, self._by, self._since = trail, by, since
        self._tally = Tally(by, since)
        self._position: Position | None = None
        self._lock = threading.Lock()

    def rows(self) -> tuple[list[dict[str, Any]], bool]:
        """The rows so far, and whether they cover the whole log."""
        with self._lock:
            if self._position and not self._trail.file_at(self._position):  # or what is left would count twice
                self._tally, self._position = Tally(self._by, self._since), None
            deadline = time.monotonic() + _SECONDS_PER_CALL
            for block in self._trail.since(self._position):
                self._tally.read([block.lines()])
                self._position = block.end
                if time.monotonic() > deadline:
                    return self._tally.rows(), False
            return self._tally.rows(), True
