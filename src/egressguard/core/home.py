"""What `~` means in the tool call that is being judged. A proxy's agents may each have a home that is not its own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_AGENTS_HOME: ContextVar[str | None] = ContextVar("home", default=None)


@contextmanager
def at_home(folder: str | None) -> Iterator[None]:
    """None is this process's own."""
    before = _AGENTS_HOME.set(folder)
    try:
        yield
    finally:
        _AGENTS_HOME.reset(before)


def home_folder() -> str:
    return _AGENTS_HOME.get() or os.environ.get("HOME", "")


def expand_home(path: str) -> str:
    if (path == "~" or path.startswith("~/")) and (folder := _AGENTS_HOME.get()):
        return folder.rstrip("/") + path[1:] or "/"
    return os.path.expanduser(path)
