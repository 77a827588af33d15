"""The Python code that `run` and its proxy depend on while the command runs."""

import os
import site
import sys
import sysconfig
from pathlib import Path

import yaml

import egressguard
from egressguard.sandbox.files.mounts import real_paths


def proxy_code() -> list[Path]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages()]
    if site.ENABLE_USER_SITE:
        folders.append(site.getusersitepackages())
    return real_paths([*map(Path, folders), Path(yaml.__file__).parents[1], Path(egressguard.__file__).parent])


def import_only_from_proxy_code() -> None:
    """Forget the other folders on the import path that the command could write, such as the current one."""
    protected = proxy_code()

    def is_safe(folder: Path) -> bool:
        return any(map(folder.is_relative_to, protected)) or (folder.exists() and not os.access(folder, os.W_OK))

    sys.path[:] = [entry for entry in sys.path if is_safe(Path(entry).resolve())]
