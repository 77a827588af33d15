"""Tells what appeared in a project while a command was running, and so may not be the user's doing.

Each run leaves a file with what it found at its start, and holds a lock on it. Whoever looks next, the run as it ends
or any other as it starts, compares that file with the project. So a run that was killed, or that is still going, is
accounted for too.
"""

import fcntl
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from egressguard.core.errors import UsageError


class RunWatch:
    def __init__(self, folder: Path, compare: Callable[[Any], None]) -> None:
        """`compare` is given what a run found at its start."""
        self._folder, self._compare = folder, compare

    def catch_up(self) -> None:
        for file in self._folder.glob("*.json"):
            self._account_for(file)

    @contextmanager
    def watched(self, found: Any) -> Iterator[None]:
        """Around the command's whole life."""
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with NamedTemporaryFile("w", dir=self._folder, delete=False) as draft:
                json.dump(found, draft)
            lock = os.open(draft.name, os.O_RDONLY)
        except OSError as error:
            raise UsageError(f"can't write to {self._folder}: {error.strerror}") from None
        fcntl.flock(lock, fcntl.LOCK_EX)
        file = Path(draft.name).rename(f"{draft.name}.json")
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)
            os.close(lock)
            self._account_for(file)

    def _account_for(self, file: Path) -> None:
        with suppress(FileNotFoundError), file.open() as opened:
            try:
                fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_over = True
            except BlockingIOError:
                is_over = False
            self._compare(json.load(opened))
            if is_over:
                file.unlink()
