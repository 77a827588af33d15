"""What a call acts on. The kind of resource decides how a pattern is read."""

import os
import stat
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
    if "\0" in text:
        raise ValueError("embedded null byte")
    return resolve_from(os.path.realpath(root or os.getcwd()), text)


def resolve_from(real_root: str, text: str) -> PathResource:
    """As `resolve_path`, for a root whose links are resolved already."""
    joined = os.path.join(real_root, expand_home(text))
    unresolved, root = slashed(os.path.normpath(joined)), slashed(real_root)
    if ".." in text:  # after a link, it leads to the parent of the link's target
        return PathResource(slashed(os.path.realpath(joined)), root, unresolved)
    return PathResource(follow_links(unresolved, root), root, unresolved)


def follow_links(path: str, real_root: str) -> str:
    """For a normalised path. Unlike `realpath`, it skips what is above the root and stops at a missing name."""
    if os.name == "nt":  # which also has junctions and short names
        return slashed(os.path.realpath(path))
    end = len(real_root) - 1 if f"{path}/".startswith(f"{real_root}/") else 0
    while end != len(path):
        end = f"{path}/".index("/", end + 1)
        try:
            if stat.S_ISLNK(os.lstat(path[:end]).st_mode):
                return os.path.realpath(path)
        except OSError:
            break
    return path


def slashed(path: str) -> str:
    return path.replace(os.sep, "/") if os.sep != "/" else "/" + path.lstrip("/")
