"""Asks git about a repository that the command can write, without running anything that the repository names."""

import os
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

from egressguard.core.errors import UsageError
from egressguard.core.programs import system_program
from egressguard.sandbox.files.mounts import ROOT, real

_SAFELY = ("--no-pager", "-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}")
_ENVIRONMENT = {
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_NO_REPLACE_OBJECTS": "1",
    "LC_ALL": "C",
}
_SECONDS = 20
_MAX_POINTER_BYTES = 4096
_MAX_LOGGED = 50
_FETCHED = r"^clone: |: (fast-forward|storing|forced-update)"  # in a reflog; a merge has "Fast-forward"


class GitTimeout(UsageError):
    pass


def git(folder: Path, *arguments: str, input: str = "", **variables: str) -> str | None:
    """Its output, or None if it failed."""
    if not (program := system_program("git")):
        return None
    try:
        done = subprocess.run(
            [program, *_SAFELY, *arguments],
            cwd=folder,
            env=_ENVIRONMENT | variables,
            input=os.fsencode(input),
            capture_output=True,
            timeout=_SECONDS,
            check=True,
        )
    except subprocess.TimeoutExpired:
        raise GitTimeout(f"git {arguments[0]} gave no answer within {_SECONDS} seconds in {folder}") from None
    except (OSError, subprocess.CalledProcessError):
        return None
    return os.fsdecode(done.stdout)


def settings_in(file: Path, folder: Path | None = None) -> list[tuple[str, str]] | None:
    """Each key and value, or None if git can't read the file. With a folder, also what it includes for that."""
    includes = "--includes" if folder else "--no-includes"
    listing = git(folder or ROOT, "config", "--file", str(file), includes, "--list", "-z", HOME=str(Path.home()))
    if listing is None:
        return None
    found = []
    for entry in listing.split("\0")[:-1]:
        key, has_value, value = entry.partition("\n")
        found.append((key, value if has_value else "true"))
    return found


def pointed_to(file: Path, prefix: str = "") -> Path | None:
    """Where one of git's one-line files leads: `.git`, `commondir` or `gitdir`."""
    with suppress(OSError, ValueError):
        if file.is_file():
            with open(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:
                line = os.fsdecode(stream.read(_MAX_POINTER_BYTES).partition(b"\0")[0].rstrip(b"\r\n"))
            if line.startswith(prefix):
                return real(file.parent / line.removeprefix(prefix))
    return None


def git_folder(top: Path) -> Path | None:
    mark = top / ".git"
    if os.path.isdir(mark):
        return real(mark)
    return pointed_to(mark, "gitdir: ")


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

    @classmethod
    def of_project(cls, folder: Path) -> Self | None:
        """A home that is a repository, as for dotfiles, is not the project of everything in it."""
        repository = cls.around(folder)
        if not (repository and repository.is_genuine()):
            return None
        if repository.top != folder and real(Path.home()).is_relative_to(repository.top):
            return None
        return repository

    def is_genuine(self) -> bool:
        """An earlier command may have left a pointer to another repository, to have that made writable."""
        if self.own == self.top / ".git":
            return self.common == self.own
        if self.common != self.own:
            return pointed_to(self.own / "gitdir") == self.top / ".git" and self.own.parents[1] == self.common
        tree = git(self.own, "config", "--file", "config", "core.worktree")
        return tree is not None and real(self.own / tree.rstrip("\n")) == self.top

    def trees(self) -> list[Path]:
        """Its working trees, from the main one. Each must point back, which a command can't make a stranger do."""
        trees = []
        if self.common.name == ".git":
            trees.append(self.common.parent)
        for own in sorted(self.common.glob("worktrees/*")):
            if (mark := pointed_to(own / "gitdir")) and git_folder(mark.parent) == own:
                trees.append(mark.parent)
        home = real(Path.home())
        return list(dict.fromkeys([*(tree for tree in trees if not home.is_relative_to(tree)), self.top]))

    def contents(self, revisions: Sequence[str], paths: Sequence[Path]) -> list[bytes | None]:
        """Each file in each commit. The revision "" is the index."""
        names = [str(path.relative_to(self.top)).replace("\n", "?") for path in paths]
        questions = [f"{revision}:{name}\n" for revision in revisions for name in names]
        if not questions:
            return []
        output = BytesIO(os.fsencode(git(self.top, "cat-file", "--batch", input="".join(questions)) or ""))
        answers: list[bytes | None] = []
        for _ in questions:
            facts, data = output.readline().split(), None
            if len(facts) == 3 and facts[2].isdigit():
                data = output.read(int(facts[2]) + 1)[:-1]
            answers.append(data if data is not None and facts[1] == b"blob" else None)
        return answers

    def ignored(self, folders: Iterable[str]) -> set[str]:
        names = "".join(f"{folder}\0" for folder in folders)
        if not names:
            return set()
        return set((git(self.top, "check-ignore", "--no-index", "-z", "--stdin", input=names) or "").split("\0"))


def project_of(folder: Path) -> Path:
    if repository := Repository.of_project(folder):
        return repository.trees()[0]
    return folder


class _Commits(NamedTuple):
    """Each by its id, since the command may move HEAD between two questions."""

    head: str
    others: list[str]  # not the command's own, and HEAD stands on them
    earlier: list[str]  # where HEAD has been


class History:
    """Tells a pull or a switch from an edit. The command's own commits are no reason to let a file through."""

    def __init__(self, repository: Repository | None) -> None:
        self._at_start: dict[Path, list[str]] = {}
        self._replaced: dict[Path, set[bytes | None]] = {}
        self._commits: dict[Repository, _Commits | None] = {}
        if repository:
            tips = git(repository.top, "show-ref", "--head", "--hash") or ""
            self._at_start[repository.common] = tips.split()

    def refresh(self) -> None:
        self._commits.clear()

    def is_committed(self, path: Path, data: bytes) -> bool:
        repository = Repository.around(path.parent)
        return repository is not None and _plain(data) == _plain(repository.contents(["HEAD"], [path])[0])

    def brought(self, path: Path, old: bytes | None, new: bytes | None) -> bool:
        """Whether git made `new` from `old` and others' commits, and dropped no edit that only `old` has."""
        repository = Repository.around(path.parent)
        if not repository or ".git" in path.relative_to(repository.top).parts:
            return False
        if repository not in self._commits:
            self._commits[repository] = self._find_commits(repository)
        commits = self._commits[repository]
        if commits is None:
            return False
        head, *found = map(_plain, repository.contents([commits.head, *commits.others, *commits.earlier], [path]))
        old, new = _plain(old), _plain(new)
        trusted = {*found[: len(commits.others)], *self._replaced.get(path, ())}
        committed = {head, *found}
        is_brought = new == head and new in trusted and old in committed
        if not is_brought and old and new:
            pairs = [(base, theirs) for base in committed for theirs in trusted if base and theirs and base != theirs]
            is_brought = any(_merged(old, base, theirs) == new for base, theirs in pairs)
        if is_brought:
            self._replaced.setdefault(path, set()).add(old)  # a switch back may bring it again
        return is_brought

    def _find_commits(self, repository: Repository) -> _Commits | None:
        top, logged = repository.top, ("rev-list", "--walk-reflogs", f"--max-count={_MAX_LOGGED}")
        head = (git(top, "rev-parse", "--verify", "HEAD") or "").strip()
        if not head:
            return None
        at_start = self._at_start.get(repository.common, [])
        fetched = git(top, *logged, "--all", "-E", f"--grep-reflog={_FETCHED}") or ""
        excluded = "".join(f"^{commit}\n" for commit in (*at_start, *fetched.split()))
        own = git(top, "rev-list", "--ignore-missing", "--boundary", head, "--stdin", input=excluded)
        others = [line[1:] for line in (own or "").split() if line.startswith("-")]
        if own == "":
            others = [head]
        earlier = (git(top, *logged, "HEAD") or "") + (git(top, "merge-base", head, "ORIG_HEAD") or "")
        return _Commits(head, others, list(dict.fromkeys([*at_start[:1], *earlier.split()])))


def _plain(data: bytes | None) -> bytes | None:
    """Git may change the ends of lines at a checkout."""
    return data and data.replace(b"\r\n", b"\n")


def _merged(*ours_base_theirs: bytes) -> bytes | None:
    with TemporaryDirectory() as folder:
        files = [f"{folder}/{number}" for number in range(3)]
        for file, data in zip(files, ours_base_theirs, strict=True):
            Path(file).write_bytes(data)
        output = git(ROOT, "merge-file", "--stdout", *files)
    return None if output is None else os.fsencode(output)
