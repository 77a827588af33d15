"""The sandbox's view of the files, as layers over the host's. Bubblewrap mounts most, and the keeper the rest."""

import errno
import os
import shutil
import stat
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from enum import IntEnum
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from egressguard.core import forks, syscalls
from egressguard.sandbox.files import contents
from egressguard.sandbox.files.contents import Content

ROOT = Path("/")
_PINS = "/dev/.pins"


class Access(IntEnum):
    PRIVATE = 0  # writable, and the host's files there are hidden
    WRITE = 1
    COPY = 2  # writable, and a copy of the host's
    READ = 3
    REPLACED = 4  # read-only, with content of ours
    EMPTIED = 5  # a hidden folder in which the command's tools may keep files of their own
    HIDDEN = 6


PROTECTING = (Access.READ, Access.EMPTIED, Access.HIDDEN)


class Mount(NamedTuple):
    path: Path  # with no symbolic link in it
    access: Access
    source: Path | None = None  # what is seen there, if that is neither the host's file nor an empty folder
    is_link: bool = False  # the source is a link in the sandbox, and is mounted as a link
    lower: Path | None = None  # a folder of the host's that shows through the source


class Mounts:
    """A deeper layer wins over those around it."""

    def __init__(self, root: Access) -> None:
        self._layers = {ROOT: Mount(ROOT, root)}
        self.links: dict[Path, str] = {}  # symbolic links to make again, where a folder of ours has covered them
        self.pinned: set[Path] = set()  # copies whose folders must not be renamed
        self.files: dict[Path, bytes] = {}  # to be written in the run's folder, as sources or in its home
        self._mount_points: list[str] = []

    @property
    def layers(self) -> list[Mount]:
        return sorted(self._layers.values(), key=lambda layer: layer.path.parts)

    def over(self, path: Path) -> Mount:
        return next(self._layers[place] for place in _outwards(path) if place in self._layers)

    def below(self, path: Path) -> list[Mount]:
        start = f"{path}/"
        return [layer for place, layer in self._layers.items() if str(place).startswith(start)]

    def is_writable(self, path: Path) -> bool:
        """Whether the command can change the host's file."""
        return self.over(path).access is Access.WRITE

    def is_visible(self, path: Path) -> bool:
        return self.over(path).access in (Access.WRITE, Access.COPY, Access.READ)

    def backing(self, path: Path) -> Path | None:
        """Where a path is kept, if the folder around it is one of ours on the disk."""
        layer = self.over(path.parent)
        if layer.source and layer.access in (Access.PRIVATE, Access.COPY):
            return layer.source / path.relative_to(layer.path)
        return None

    def put(self, path: Path, access: Access, source: Path | None = None) -> None:
        self.add(Mount(path, access, source))

    def add(self, layer: Mount) -> None:
        """In place of any layer at its path."""
        self._layers[layer.path] = layer

    def remove(self, path: Path) -> None:
        del self._layers[path]

    def clear(self, path: Path, keep: Container[Path] = ()) -> None:
        """Remove the layers below this path."""
        for layer in self.below(path):
            if layer.path not in keep:
                del self._layers[layer.path]

    def reveal(self, path: Path) -> None:
        if not self.is_visible(path):
            self.put(path, Access.READ)

    def prepare(self, folder: Path) -> None:
        """Make the sources and mount points in the run's folder. Bubblewrap would follow a link left in their place."""
        for layer in self.layers:
            if layer.is_link and layer.source:
                layer.source.with_suffix("").mkdir(parents=True)
                layer.source.symlink_to(layer.source.with_suffix("") / layer.path.name)
        for layer in self.layers:
            source = layer.source or layer.path
            if layer.access is Access.PRIVATE and layer.source and source not in self.files:
                source.mkdir(0o700, parents=True, exist_ok=True)
            if backing := self.backing(layer.path):
                self._make_way(folder, backing)
                if source.is_dir():
                    self._make_way(folder, backing / "any")
                elif os.path.lexists(source) or source in self.files:
                    contents.write(str(backing), Content(stat.S_IFREG | 0o600, b""))
                    self._mount_points.append(str(backing))
        for link, target in self.links.items():
            if not self.is_visible(link) and self.over(link).path != link and (backing := self.backing(link)):
                self._make_way(folder, backing)
                contents.write(str(backing), Content(stat.S_IFLNK | 0o777, os.fsencode(target)))
        for path, data in self.files.items():
            self._make_way(folder, path)
            contents.write(str(path), Content(stat.S_IFREG | 0o600, data))
        for layer in self.layers:
            if layer.access is Access.REPLACED and layer.source in self.files:
                layer.source.chmod(layer.path.stat().st_mode & 0o755 | 0o600)  # git and ssh look at it

    def _make_way(self, folder: Path, path: Path) -> None:
        """What is in the way is the command's own, and is kept under another name."""
        step = str(folder)
        for name in path.parts[len(folder.parts) : -1]:
            step += f"/{name}"
            if os.path.islink(step) or (os.path.lexists(step) and not os.path.isdir(step)):
                os.rename(step, f"{step}.{os.urandom(3).hex()}")
        self._mount_points += contents.make_folder(str(path.parent), 0o700)

    def clean_up(self) -> None:
        for path in reversed(self._mount_points):
            with suppress(OSError):
                if not contents.remove_folder(path) and (content := contents.read(path)) and not content.data:
                    contents.write(path, None)

    def late(self) -> list[Mount]:
        """Bubblewrap can't mount links or overlays, and takes long over hundreds of copies."""
        bearing = {folder for path in self._layers for folder in _outwards(path)[1:]}
        return [
            layer for layer in self.layers if layer.lower or (layer.access is Access.COPY and layer.path not in bearing)
        ]

    def arguments(self) -> list[str]:
        root, *layers = self.layers
        arguments = [*_option(root), "--dev", "/dev", "--proc", "/proc", "--ro-bind-try", "/sys", "/sys"]
        # Linux won't rename what is a mount point anywhere in the namespace. So the pins go on a second, covered
        # view of the tree; on the first, they would stop files from being moved or linked between those folders.
        arguments += ["--bind", "/", _PINS]
        for folder in self._pins():
            arguments += ["--bind", str(folder), f"{_PINS}{folder}"]
        arguments += ["--tmpfs", _PINS, "--remount-ro", _PINS]
        late = set(self.late())
        for layer in layers:
            if layer not in late and not self._is_needless(layer):
                arguments += _option(layer)
        for link, target in self.links.items():
            if self.over(link).path != link and not (self.is_visible(link) or self.backing(link)):
                arguments += ["--symlink", target, str(link)]
        for layer in layers:  # last, since what is shown inside needs a place to be mounted on
            if layer.access is Access.HIDDEN and layer.path.is_dir():
                arguments += ["--remount-ro", str(layer.path)]
        return arguments

    def _pins(self) -> list[Path]:
        """The folders that could be renamed to free a protected path for another file."""
        protected = [layer.path for layer in self._layers.values() if layer.access in PROTECTING]
        folders = {folder for path in (*protected, *self.pinned) for folder in _outwards(path)[1:-1]}
        return sorted(folder for folder in folders if self.is_writable(folder.parent) and folder not in self._layers)

    def _is_needless(self, layer: Mount) -> bool:
        """A mount would keep git or an editor from replacing a file that is writable anyway."""
        return layer.access is Access.WRITE and self.is_writable(layer.path.parent) and layer.path.is_file()


def _option(layer: Mount) -> list[str]:
    path, access = str(layer.path), layer.access
    if layer.source and access <= Access.COPY:
        return ["--bind", str(layer.source), path]
    if layer.source:
        return ["--ro-bind", str(layer.source), path]
    if access is Access.WRITE:
        return ["--bind", path, path]
    if access is Access.READ:
        return ["--ro-bind-try", path, path]
    if layer.path.is_dir():
        return ["--tmpfs", path]
    # No device opens on this mount, so a hidden file gives "Permission denied" and doesn't look empty.
    return ["--ro-bind", os.devnull, path]


def mount_in(namespace: int, layers: Sequence[Mount]) -> bool:
    """Add layers to a sandbox that has been made. One whose path is gone is passed over."""

    def work() -> None:
        syscalls.unshare_mounts()  # a view of the host in which we may mount
        trees = [_tree(layer) for layer in layers]
        syscalls.setns(namespace)
        for layer, tree in zip(layers, trees, strict=True):
            try:
                _attach(layer, tree)
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                    raise

    return not layers or forks.succeeds_in_child(work)


def _tree(layer: Mount) -> int | None:
    """A mount that is attached nowhere yet."""
    if layer.lower and layer.source:
        with suppress(OSError):  # as before Linux 5.11; the cache then starts empty
            return _overlay(layer.lower, layer.source)
    if layer.is_link or layer.lower or (layer.access >= Access.EMPTIED and not layer.source and layer.path.is_dir()):
        return None
    source = layer.source or layer.path
    if layer.access is Access.HIDDEN and not layer.source:
        source = Path(os.devnull)
    with suppress(FileNotFoundError):
        return syscalls.clone_mount(_located(source), read_only=layer.access >= Access.READ)
    return None


def _overlay(lower: Path, folder: Path) -> int:
    shutil.rmtree(folder / "work", ignore_errors=True)  # it holds the mark of a volatile mount
    for name in ("changes", "work"):
        (folder / name).mkdir(0o700, parents=True, exist_ok=True)
    os.chdir(folder)  # a name may hold a comma
    # Without `volatile`, the end of each run would wait until the whole disk is synced.
    options = f"lowerdir=/proc/self/fd/{_located(lower)},upperdir=changes,workdir=work,userxattr,volatile"
    syscalls.mount("overlay", folder, options)
    return syscalls.clone_mount(_located(folder))


def _attach(layer: Mount, tree: int | None) -> None:
    target = _located(layer.path)
    if layer.is_link and layer.source:
        tree = syscalls.clone_mount(os.open(layer.source, os.O_PATH | os.O_NOFOLLOW))
    if tree is not None:
        syscalls.attach_mount(tree, target)
    elif layer.access >= Access.EMPTIED:
        syscalls.mount("tmpfs", layer.path)


def _located(path: Path) -> int:
    return syscalls.open_resolving(bytes(path), syscalls.RESOLVE_NO_SYMLINKS)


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
    if path.parent == path:
        return (path,)
    return (path, *_outwards(path.parent))
