"""Reads the project's own repository. The few commands that run with its settings can start no program."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from egressguard.checkpoints.store import (
    CheckpointError,
    CheckpointStore,
    Facts,
    Project,
    joined,
    opened_folder,
    read_file,
    run_git,
    texts_in,
)

OPERATION_FOLDERS = ("rebase-merge", "rebase-apply", "sequencer")
_OPERATION_FILES = ("MERGE_HEAD", "MERGE_MODE", "MERGE_MSG", "MERGE_AUTOSTASH", "CHERRY_PICK_HEAD", "REVERT_HEAD")
_MAX_INDEX_BYTES = 200 * 1024 * 1024
_MAX_HEAD_BYTES = 4096
_SUBMODULE = "160000"
_SAFELY = ("core.fsmonitor=", f"core.hooksPath={os.devnull}", "core.splitIndex=false", "index.sparse=false")
_LISTED_ENTRY = re.compile(r"(\d+) (\w+) (\d)\t([^\0]*)\0[^\0]*?flags: (\w+)\n")
_ASSUME_UNCHANGED, _INTENT_TO_ADD, _SKIP_WORKTREE = 1 << 15, 1 << 29, 1 << 30


class Branch(NamedTuple):
    commit: str
    working_tree: str  # where it is checked out, if anywhere


class Entry(NamedTuple):
    """Of an index, without the times that any `git status` may refresh. A path in conflict has several."""

    mode: str
    id: str
    stage: str
    flags: int


Staged = dict[str, list[Entry]]


def noted(store: CheckpointStore, project: Project, last: Facts) -> dict[str, Any]:
    """The facts about the repository. There are none if it is missing or broken."""
    if not (project.git_dir and project.common_dir):
        return {}
    try:
        return {
            "head": os.fsdecode(_read(project.git_dir, "HEAD", _MAX_HEAD_BYTES)),
            "branches": {name: branch.commit for name, branch in branches(project).items()},
            "operation": _operation(project.git_dir),
            "stash": "".join(texts_in(project.common_dir, "logs/refs/stash").values()),
            "worktrees": texts_in(project.common_dir, "worktrees/*/HEAD"),
            **_noted_index(store, project.git_dir, last),
        }
    except (OSError, CheckpointError):
        return {}


def _operation(git_dir: str) -> dict[str, str]:
    texts: dict[str, str] = {}
    for pattern in (*_OPERATION_FILES, *(f"{folder}/*" for folder in OPERATION_FOLDERS)):
        texts |= texts_in(git_dir, pattern)
    return texts


def _noted_index(store: CheckpointStore, git_dir: str, last: Facts) -> dict[str, Any]:
    try:
        status = os.lstat(f"{git_dir}/index")
    except FileNotFoundError:  # nothing was ever staged
        return {}
    stamp = f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"
    index = last.index
    if stamp != last.index_stamp:
        index = store.put(_read(git_dir, "index", _MAX_INDEX_BYTES))
    return {"index": index, "index_time": int(status.st_mtime), "index_stamp": stamp}


def branches(project: Project) -> dict[str, Branch]:
    output = _ask(project, "for-each-ref", "--format=%(refname)%00%(objectname)%00%(worktreepath)%00", "refs/heads")
    found = {}
    for line in os.fsdecode(output).split("\0\n")[:-1]:
        name, commit, working_tree = line.split("\0")
        found[name] = Branch(commit, working_tree)
    return found


def is_packed(project: Project, branch: str) -> bool:
    return any(f" {branch}\n" in text for text in texts_in(str(project.common_dir), "packed-refs").values())


def missing(project: Project, ids: Collection[str]) -> set[str]:
    """Those of the objects that it does not have."""
    try:
        answers = _ask(project, "cat-file", "--batch-check", input=os.fsencode("".join(f"{id}\n" for id in ids)))
    except CheckpointError:
        return set(ids)
    return {line.removesuffix(" missing") for line in os.fsdecode(answers).split("\n") if line.endswith(" missing")}


def tracked(store: CheckpointStore, project: Project) -> list[bytes]:
    """The paths in its index, in order."""
    index = f"{project.git_dir}/index"
    if project.git_dir and os.path.isfile(index):
        with suppress(CheckpointError):
            return store.git("ls-files", "-z", GIT_INDEX_FILE=index).split(b"\0")[:-1]
    return []


def staged(store: CheckpointStore, project: Project, index: str | None) -> Staged | None:
    """The entries of an index that a checkpoint holds. None if git can't read it."""
    try:
        with _index_apart(store, project, index) as (git, _):
            listing = git("ls-files", "-z", "--stage", "--debug")
    except CheckpointError:
        return None
    entries: Staged = {}
    for mode, id, stage, path, flags in _LISTED_ENTRY.findall(os.fsdecode(listing)):
        lasting = int(flags, 16) & (_ASSUME_UNCHANGED | _INTENT_TO_ADD | _SKIP_WORKTREE)
        entries.setdefault(path, []).append(Entry(mode, id, stage, lasting))
    return entries


def blobs_in(entries: list[Entry]) -> list[str]:
    return [entry.id for entry in entries if entry.mode != _SUBMODULE]


def edited_index(store: CheckpointStore, project: Project, index: str | None, edits: Staged) -> bytes:
    """A path with no entries leaves it. So does one that was only meant to be added, which git's plumbing can't say."""
    wanted = [(path, entry) for path in edits for entry in edits[path] if not entry.flags & _INTENT_TO_ADD]
    lines = [f"{entry.mode} {entry.id} {entry.stage}\t{path}" for path, entry in wanted]
    with _index_apart(store, project, index) as (git, file):
        git("update-index", "--force-remove", "-z", "--stdin", input=joined(edits))
        git("update-index", "-z", "--index-info", input=joined(lines))
        for flag, option in ((_ASSUME_UNCHANGED, "--assume-unchanged"), (_SKIP_WORKTREE, "--skip-worktree")):
            flagged = [path for path, entry in wanted if entry.flags & flag]
            git("update-index", option, "-z", "--stdin", input=joined(flagged))
        return file.read_bytes()


@contextmanager
def _index_apart(
    store: CheckpointStore, project: Project, index: str | None
) -> Iterator[tuple[Callable[..., bytes], Path]]:
    """git, with a copy of an index. The working tree is empty, so there is no file to run a filter on."""
    with TemporaryDirectory(dir=store.folder) as folder:
        file, empty = Path(folder, "index"), Path(folder, "empty")
        empty.mkdir()
        if index:
            file.write_bytes(store.get(index))
        yield partial(_ask, project, GIT_INDEX_FILE=str(file), GIT_WORK_TREE=str(empty)), file


def _ask(project: Project, *arguments: str, input: bytes = b"", **variables: str) -> bytes:
    variables |= {"GIT_DIR": str(project.git_dir), "GIT_COMMON_DIR": str(project.common_dir)}
    options = [word for setting in _SAFELY for word in ("-c", setting)]
    return run_git("/", variables, *options, *arguments, input=input)


def _read(git_dir: str, name: str, most: int) -> bytes:
    with opened_folder(git_dir) as folder:
        return read_file(folder, name, most)
