"""Asks git about a repository that the command can write, without running anything that the repository names."""

import hashlib
import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

from egressguard.sandbox.mounts import real
from egressguard.sandbox.process.machine import system_program

_SAFELY = ("--no-pager", "--literal-pathspecs", "-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}")
_ENVIRONMENT = {
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "LC_ALL": "C",
}
_SECONDS = 20
_MAX_TIPS = 200
_MAX_POINTER_BYTES = 4096
_MAX_PEEK_BYTES = 32 * 1024 * 1024
_LINK_MODE = 0o160000
_RAW = ("-r", "-z", "--no-renames")
ABSENT = "absent"


@cache
def program() -> str | None:
    return system_program("git")


def git(folder: Path, *arguments: str, input: str = "") -> str | None:
    """Its output, or None if it failed."""
    if not (path := program()):
        return None
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(
            [path, *_SAFELY, *arguments],
            cwd=folder,
            env=_ENVIRONMENT,
            input=os.fsencode(input),
            capture_output=True,
            timeout=_SECONDS,
            check=True,
        )
        return os.fsdecode(done.stdout)
    return None


def blob_ids(data: bytes) -> set[str]:
    """What git may call this content."""
    forms = [b"blob %d\0%s" % (len(form), form) for form in (data, data.replace(b"\r\n", b"\n"))]
    return {hashlib.new(name, form).hexdigest() for name in ("sha1", "sha256") for form in forms}


def pointed_to(file: Path, prefix: str = "") -> Path | None:
    """Where one of git's one-line files leads: `.git`, `commondir` or `gitdir`."""
    with suppress(OSError, ValueError):
        if file.is_file():
            with open(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:
                line = os.fsdecode(stream.read(_MAX_POINTER_BYTES).partition(b"\0")[0].rstrip(b"\r\n"))
            return real(file.parent / line.removeprefix(prefix)) if line.startswith(prefix) else None
    return None


def git_folder(top: Path) -> Path | None:
    mark = top / ".git"
    return real(mark) if os.path.isdir(mark) else pointed_to(mark, "gitdir: ")


class Repository(NamedTuple):
    top: Path
    own: Path  # this working tree's git folder
    common: Path  # the one that all of its working trees share

    @classmethod
    def around(cls, folder: Path) -> Self | None:
        for top in (folder, *folder.parents):
            if (own := git_folder(top)) and os.path.exists(own / "HEAD"):
                return cls(top, own, pointed_to(own / "commondir") or own)
        return None

    def is_genuine(self) -> bool:
        """An earlier command may have left a pointer to another repository, to have that made writable."""
        if self.own == self.top / ".git":
            return self.common == self.own
        if self.common != self.own:
            return pointed_to(self.own / "gitdir") == self.top / ".git" and self.own.parents[1] == self.common
        tree = git(self.own, "config", "--file", "config", "core.worktree")
        return bool(tree) and (self.own / str(tree).rstrip("\n")).resolve() == self.top

    def tracked(self, paths: Sequence[Path]) -> dict[Path, tuple[str, str]]:
        """The files at or below these that the index has, each with its `ls-files -t` tag and its content's id."""
        entries = (self._ask(paths, "ls-files", "-z", "--stage", "-t") or "").split("\0")[:-1]
        return {self.top / path: (facts[0], facts.split()[2]) for facts, path in (e.split("\t", 1) for e in entries)}

    def versions(self, paths: Sequence[Path]) -> dict[Path, set[str]]:
        """The files at or below these that a switch or a stash would change, with the ids of their contents."""
        head = git(self.top, "rev-parse", "--verify", "HEAD^{tree}")
        if not head:
            return {}
        newest = ("--sort=-committerdate", f"--count={_MAX_TIPS}", "--format=%(tree)%(*tree)")
        trees = set((git(self.top, "for-each-ref", *newest) or "").split()) - {head.strip()}
        pairs = "".join(f"{head.strip()} {tree}\n" for tree in trees)
        output = (self._ask(paths, "diff-tree", "--stdin", *_RAW, input=pairs) or "") if trees else ""
        return self._contents(output + (self._ask(paths, "diff-index", *_RAW, "--ignore-submodules", "HEAD") or ""))

    def incoming(self, paths: Sequence[Path]) -> list[Path]:
        """Those of these files that a pull would change."""
        names = self._ask(paths, "diff-tree", *_RAW, "--name-only", "--merge-base", "HEAD", "@{upstream}") or ""
        return [self.top / name for name in names.split("\0")[:-1]]

    def recent_versions(self, paths: Sequence[Path]) -> dict[Path, set[str]]:
        """The ids that these files had in the newest commits, which a rebase passes through."""
        commits = git(self.top, "rev-list", "--all", f"--max-count={_MAX_TIPS}") if paths else None
        output = self._ask(paths, "diff-tree", "--stdin", "--no-commit-id", *_RAW, input=commits or "")
        return self._contents(output or "")

    def _contents(self, changes: str) -> dict[Path, set[str]]:
        found: dict[Path, set[str]] = {}
        fields = changes.split("\0")
        for change, path in zip(fields[::2], fields[1::2], strict=False):
            *_, old_mode, new_mode, old, new, _ = change.rpartition(":")[2].split()
            for mode, id in ((old_mode, old), (new_mode, new)):
                found.setdefault(self.top / path, set()).add(id if int(mode) else ABSENT)
        return found

    def _ask(self, paths: Sequence[Path], *arguments: str, input: str = "") -> str | None:
        inside = [str(path.relative_to(self.top)) for path in paths if path.is_relative_to(self.top)]
        return git(self.top, *arguments, "--", *inside, input=input) if inside else None


def linked_repositories(top: Path) -> list[Path]:
    """Those that a repository's index names. `git status` runs in each, however deep it lies."""
    own = git_folder(top)
    with suppress(OSError):
        indexes = [path for path in own.glob("*index*") if path.is_file()] if own else []
        if any(
            path.stat().st_size > _MAX_PEEK_BYTES or _LINK_MODE.to_bytes(4) in path.read_bytes() for path in indexes
        ):
            entries = (git(top, "ls-files", "-z", "--stage") or "").split("\0")
            return [top / entry.partition("\t")[2] for entry in entries if entry.startswith(f"{_LINK_MODE:o} ")]
    return []
