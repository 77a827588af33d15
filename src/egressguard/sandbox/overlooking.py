"""Has git take the index's word for tracked files that the command can't read or replace, while any run needs that."""

import fcntl
import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from egressguard.sandbox.git import Repository, git


@contextmanager
def overlooked(repository: Repository | None, files: Sequence[Path], notes: Path) -> Iterator[None]:
    """The files are noted in `notes`, so the last run to end clears the marks, also those of one that was cut off."""
    if not repository:
        yield
        return
    notes.mkdir(0o700, exist_ok=True)
    names = "".join(f"{path.relative_to(repository.top)}\0" for path in files)
    with open(notes / hashlib.sha256(bytes(repository.top)).hexdigest()[:32], "a+b", buffering=0) as note:
        fcntl.flock(note, fcntl.LOCK_SH)
        note.write(os.fsencode(names))
        _mark(repository, "--skip-worktree", names)
        try:
            yield
        finally:
            with suppress(BlockingIOError):
                fcntl.flock(note, fcntl.LOCK_EX | fcntl.LOCK_NB)
                note.seek(0)
                noted = [repository.top / name for name in os.fsdecode(note.readall()).split("\0")[:-1]]
                names = "".join(f"{path.relative_to(repository.top)}\0" for path in repository.tracked(noted))
                if _mark(repository, "--no-skip-worktree", names):
                    note.truncate(0)


def _mark(repository: Repository, option: str, names: str) -> bool:
    return not names or git(repository.top, "update-index", option, "-z", "--stdin", input=names) is not None
