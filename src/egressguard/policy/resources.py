"""What a call acts on. The kind of resource decides how a pattern is read."""

import os
from dataclasses import dataclass

from egressguard.core.home import expand_home
from egressguard.destinations import Url


@dataclass(frozen=True, slots=True)
class PathResource:
    path: str  # absolute, with symlinks resolved
    root: str
    unresolved: str  # absolute, with symlinks left in place

    def __str__(self) -> str:
        return self.path


@dataclass(frozen=True, slots=True)
class CommandResource:
    """One simple command of a command line."""

    written: str  # what allow patterns see
    readings: tuple[str, ...] = ()  # what deny patterns also see: without wrappers, folders and global options

    def __str__(self) -> str:
        return self.written


Resource = Url | PathResource | CommandResource | str


def resolve_path(text: str, root: str | os.PathLike[str] | None = None) -> PathResource:
    """Raises ValueError for text that no file system takes, such as a NUL."""
    real_root = os.path.realpath(root or os.getcwd())
    joined = os.path.join(real_root, expand_home(text))
    return PathResource(slashed(os.path.realpath(joined)), slashed(real_root), slashed(os.path.normpath(joined)))


def slashed(path: str) -> str:
    return path.replace(os.sep, "/") if os.sep != "/" else "/" + path.lstrip("/")
