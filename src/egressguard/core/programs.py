"""Finds the programs that egressguard itself runs, outside any sandbox."""

import os
import shutil
from pathlib import Path

_MARKS_OF_A_PROJECT = (".git", "pyvenv.cfg", "node_modules/.bin")


def system_program(name: str) -> str | None:
    return shutil.which(name, path=os.defpath) or program_on_path(name)


def program_on_path(name: str) -> str | None:
    """PATH often holds a project's folder, such as `.venv/bin`, and an earlier command may have put anything there."""
    for folder in filter(os.path.isabs, os.get_exec_path()):
        found = shutil.which(name, path=folder)
        if found and not (_is_in_a_project(Path(found)) or _is_in_a_project(Path(found).resolve())):
            return found
    return None


def _is_in_a_project(path: Path) -> bool:
    home = Path.home().resolve()
    for folder in map(Path.resolve, path.parents):
        if home.is_relative_to(folder):
            continue
        if folder == Path.cwd() or any(os.path.lexists(folder / mark) for mark in _MARKS_OF_A_PROJECT):
            return True
    return False
