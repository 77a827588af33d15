"""Reads the project's own repository. Only two commands run with its settings, and neither can start a program."""

import os
from contextlib import suppress
from tempfile import NamedTemporaryFile
from typing import Any, NamedTuple

from egressguard.checkpoints.store import CheckpointError, Facts, Project, Store, opened_folder, read_file, run_git

_MAX_INDEX_BYTES = 200 * 1024 * 1024
_MAX_HEAD_BYTES = 4096
_SUBMODULE = b"160000"


class Branch(NamedTuple):
    commit: str
    working_tree: str  # where it is checked out, if anywhere


def noted(store: Store, project: Project, last: Facts) -> dict[str, Any]:
    """The facts about the repository. There are none if it is missing or broken."""
    facts: dict[str, Any] = {"head": None, "branches": {}, "index": None, "index_stamp": ""}
    if not project.git_dir:
        return facts
    with suppress(OSError, CheckpointError):
        head = os.fsdecode(_read(project.git_dir, "HEAD", _MAX_HEAD_BYTES))
        facts |= {"head": head, "branches": {name: branch.commit for name, branch in branches(project).items()}}
        status = os.lstat(f"{project.git_dir}/index")
        stamp = f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"
        index = last.index
        if stamp != last.index_stamp:
            index = store.put(_read(project.git_dir, "index", _MAX_INDEX_BYTES))
        facts |= {"index": index, "index_stamp": stamp}
    return facts


def branches(project: Project) -> dict[str, Branch]:
    output = _ask(project, "for-each-ref", "--format=%(refname)%00%(objectname)%00%(worktreepath)%00", "refs/heads")
    found = {}
    for line in os.fsdecode(output).split("\0\n")[:-1]:
        name, commit, working_tree = line.split("\0")
        found[name] = Branch(commit, working_tree)
    return found


def has_objects(project: Project, ids: list[str]) -> bool:
    try:
        answers = _ask(project, "cat-file", "--batch-check", input="".join(f"{id}\n" for id in ids).encode())
    except CheckpointError:
        return False
    return b" missing" not in answers


def tracked(store: Store, project: Project) -> list[bytes]:
    """The paths in its index, in order."""
    index = f"{project.git_dir}/index"
    if project.git_dir and os.path.isfile(index):
        with suppress(CheckpointError):
            return store.git("ls-files", "-z", GIT_INDEX_FILE=index).split(b"\0")[:-1]
    return []


def staged(store: Store, index: str | None) -> list[bytes] | None:
    """The entries of an index that a checkpoint holds, without the times that any `git status` may refresh."""
    if index is None:
        return None
    with NamedTemporaryFile(dir=store.folder) as file, suppress(CheckpointError):
        file.write(store.get(index))
        file.flush()
        return store.git("ls-files", "-z", "--stage", GIT_INDEX_FILE=file.name).split(b"\0")[:-1]
    return None


def blobs_in(entries: list[bytes]) -> list[str]:
    return [entry.split()[1].decode() for entry in entries if not entry.startswith(_SUBMODULE)]


def _ask(project: Project, *arguments: str, input: bytes = b"") -> bytes:
    variables = {"GIT_DIR": str(project.git_dir), "GIT_COMMON_DIR": str(project.common_dir)}
    return run_git("/", variables, "-c", "core.fsmonitor=", *arguments, input=input)


def _read(git_dir: str, name: str, most: int) -> bytes:
    with opened_folder(git_dir) as folder:
        return read_file(folder, name, most)
