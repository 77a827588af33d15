"""The sandbox's view of the files: the host's, less what would give the command a hold on the proxy."""

import os
import site
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import yaml

import egressguard
from egressguard.core.errors import UsageError

_PINS = "/dev/.pins"


@dataclass(frozen=True, slots=True)
class Mounts:
    hidden: Iterable[Path] = ()
    read_only: Iterable[Path] = ()

    def arguments(self) -> list[str]:
        """Bubblewrap's options. Paths that don't exist are left out."""
        hidden, read_only = _outermost(self.hidden), _outermost(self.read_only)
        for path in hidden:
            if Path.cwd().is_relative_to(path):
                raise UsageError(
                    f"the command can't run in {path}: it holds the proxy's state or keys, so it is hidden"
                )
        arguments = ["--bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--ro-bind-try", "/sys", "/sys"]
        arguments += _pin(sorted({folder for path in (*hidden, *read_only) for folder in path.parents[:-1]}))
        for path in read_only:
            arguments += ["--ro-bind", str(path), str(path)]
        for path in hidden:
            # No device opens on this mount, so a hidden file gives "Permission denied" and doesn't look empty.
            arguments += ["--tmpfs", str(path)] if path.is_dir() else ["--ro-bind", os.devnull, str(path)]
        return arguments


def _pin(folders: list[Path]) -> list[str]:
    """Keep these folders from being renamed, which would free a protected path for another file.

    Linux won't rename what is a mount point anywhere in the namespace. So the mounts go on a second, covered view
    of the tree; on the first, they would stop files from being moved or linked between those folders.
    """
    arguments = ["--bind", "/", _PINS]
    for folder in folders:
        arguments += ["--bind", str(folder), f"{_PINS}{folder}"]
    return [*arguments, "--tmpfs", _PINS, "--remount-ro", _PINS]


def _outermost(paths: Iterable[Path]) -> list[Path]:
    real = {path.resolve() for path in paths if os.path.isdir(path) or os.path.isfile(path)}
    return sorted(path for path in real if real.isdisjoint(path.parents))


def proxy_code() -> list[Path]:
    """The folders from which the proxy imports, as it may still do while the command runs."""
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages()]
    if site.ENABLE_USER_SITE:
        folders.append(site.getusersitepackages())
    return _outermost([*map(Path, folders), Path(yaml.__file__).parents[1], Path(egressguard.__file__).parent])


def import_only_from_proxy_code() -> None:
    """Forget the other folders on the import path that the command could write, such as the current one."""
    protected = proxy_code()

    def is_safe(folder: Path) -> bool:
        return any(map(folder.is_relative_to, protected)) or (folder.exists() and not os.access(folder, os.W_OK))

    sys.path[:] = [entry for entry in sys.path if is_safe(Path(entry).resolve())]
