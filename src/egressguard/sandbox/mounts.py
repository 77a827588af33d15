"""The sandbox's view of the files, as layers over the host's, and bubblewrap's options for it."""

import os
from collections.abc import Container, Iterable
from enum import IntEnum
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

ROOT = Path("/")
_PINS = "/dev/.pins"


class Access(IntEnum):
    """Of two layers at one path, the later kind wins."""

    PRIVATE = 0  # writable, and nothing outside sees what is written
    WRITE = 1
    READ = 2
    REPLACED = 3  # read-only, with content of ours
    EMPTIED = 4  # a hidden folder in which the command's tools may keep files of their own
    HIDDEN = 5


PROTECTING = (Access.READ, Access.EMPTIED, Access.HIDDEN)


class Mount(NamedTuple):
    path: Path  # with no symbolic link in it
    access: Access
    source: Path | None = None  # what is seen there, if that is neither the host's file nor an empty folder


class Mounts:
    """A deeper layer wins over those around it."""

    def __init__(self, root: Access) -> None:
        self._layers = {ROOT: Mount(ROOT, root)}
        self.links: dict[Path, Path] = {}  # symbolic links to make again, where an empty folder has covered them

    @property
    def layers(self) -> list[Mount]:
        return sorted(self._layers.values(), key=lambda layer: layer.path.parts)

    def over(self, path: Path) -> Mount:
        return next(self._layers[place] for place in _outwards(path) if place in self._layers)

    def is_writable(self, path: Path) -> bool:
        """Whether the command can change the host's file."""
        return self.over(path).access is Access.WRITE

    def is_visible(self, path: Path) -> bool:
        return self.over(path).access in (Access.WRITE, Access.READ)

    def add(self, path: Path, access: Access, source: Path | None = None) -> None:
        if path not in self._layers or path == ROOT or access >= self._layers[path].access:
            self.put(path, access, source)

    def put(self, path: Path, access: Access, source: Path | None = None) -> None:
        """In place of any layer at this path."""
        self._layers[path] = Mount(path, access, source)

    def clear(self, path: Path, keep: Container[Path] = ()) -> None:
        """Remove the layers below this path."""
        for place in [place for place in self._layers if path in _outwards(place)[1:] and place not in keep]:
            del self._layers[place]

    def reveal(self, path: Path) -> None:
        if not self.is_visible(path):
            self.put(path, Access.READ)

    def copy(self) -> "Mounts":
        other = Mounts(Access.READ)
        other._layers = dict(self._layers)
        return other

    def pins(self) -> list[Path]:
        """The folders that could be renamed to free a protected path for another file."""
        protected = [layer.path for layer in self._layers.values() if layer.access in PROTECTING]
        folders = {folder for path in protected for folder in path.parents[:-1]}
        return sorted(folder for folder in folders if self.is_writable(folder.parent) and folder not in self._layers)

    def arguments(self) -> list[str]:
        root, *layers = self.layers
        arguments = [*_mount(root), "--dev", "/dev", "--proc", "/proc", "--ro-bind-try", "/sys", "/sys"]
        # Linux won't rename what is a mount point anywhere in the namespace. So the pins go on a second, covered
        # view of the tree; on the first, they would stop files from being moved or linked between those folders.
        arguments += ["--bind", "/", _PINS]
        for folder in self.pins():
            arguments += ["--bind", str(folder), f"{_PINS}{folder}"]
        arguments += ["--tmpfs", _PINS, "--remount-ro", _PINS]
        arguments += [word for layer in layers if not self._is_needless(layer) for word in _mount(layer)]
        for link, target in self.links.items():
            if (layer := self.over(link)).path != link and not (self.is_visible(link) or layer.source):
                arguments += ["--symlink", str(target), str(link)]
        for layer in layers:  # last, since what is shown inside needs a place to be mounted on
            if layer.access is Access.HIDDEN and layer.path.is_dir():
                arguments += ["--remount-ro", str(layer.path)]
        return arguments

    def _is_needless(self, layer: Mount) -> bool:
        """A mount would keep git or an editor from replacing a file that is writable anyway."""
        return layer.access is Access.WRITE and self.is_writable(layer.path.parent) and layer.path.is_file()


def _mount(layer: Mount) -> list[str]:
    path, access = str(layer.path), layer.access
    if layer.source:
        return ["--bind" if access <= Access.WRITE else "--ro-bind", str(layer.source), path]
    if access in (Access.WRITE, Access.READ):
        return ["--bind" if access is Access.WRITE else "--ro-bind-try", path, path]
    if layer.path.is_dir():
        return ["--perms", f"{layer.path.stat().st_mode & 0o1777 | 0o700:04o}", "--tmpfs", path]
    # No device opens on this mount, so a hidden file gives "Permission denied" and doesn't look empty.
    return ["--ro-bind", os.devnull, path]


def real(path: "os.PathLike[str] | str") -> Path:
    """Without symbolic links. A chain too long for Python is too long for the kernel too, and leads nowhere."""
    try:
        return Path(os.path.realpath(path))
    except RecursionError:
        return Path(path)


def real_paths(paths: Iterable[Path | None]) -> list[Path]:
    """Those that exist, without any that lies within another."""
    found = {path.resolve() for path in paths if path and (os.path.isdir(path) or os.path.isfile(path))}
    return sorted(path for path in found if found.isdisjoint(path.parents))


@lru_cache(4096)
def _outwards(path: Path) -> tuple[Path, ...]:
    return (path, *path.parents)
