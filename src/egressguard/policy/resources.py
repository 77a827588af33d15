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
    return resolve_from(os.path.realpath(root or os.getcwd()), text)


def resolve_from(real_root: str, text: str) -> PathResource:
    """As `resolve_path`, for a root whose links are resolved already."""
    joined = os.path.join(real_root, expand_home(text))
    return PathResource(slashed(os.path.realpath(joined)), slashed(real_root), slashed(os.path.normpath(joined)))


def follow_links(path: str, real_root: str) -> str:
    """For a normalised path. Most are a name or two below the root, where only those names can be links."""
    above = path
    while above.startswith(f"{real_root}/") and not os.path.islink(above):
        above = above.rpartition("/")[0]
    if above == real_root:
        return path
    return slashed(os.path.realpath(path))


def slashed(path: str) -> str:
    return path.replace(os.sep, "/") if os.sep != "/" else "/" + path.lstrip("/")
