"""One project's checkpoints: a git repository of our own in the state folder, with the project as its working tree."""

import errno
import fcntl
import glob
import hashlib
import json
import os
import stat
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from egressguard.core.errors import UsageError
from egressguard.core.files import write_whole
from egressguard.core.programs import system_program

FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_ENTER = getattr(os, "O_PATH", 0) | FOLDER
_GIT_SECONDS = 300
_MAX_TEXTS, _MAX_TEXT_BYTES = 10_000, 10 * 1024 * 1024  # for one pattern
_SETTINGS = """\
[core]
repositoryFormatVersion = 0
compression = 1
protectNTFS = false
quotePath = false
[gc]
auto = 0
"""
# These outrank the project's .gitattributes, so each file is kept byte for byte.
_ATTRIBUTES = "* -text -filter -ident -working-tree-encoding !eol !diff\n"
_ENVIRONMENT = {
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_NO_LAZY_FETCH": "1",
    "LC_ALL": "C",
}


class CheckpointError(UsageError):
    pass


class Project(NamedTuple):
    """As it was found before the command started, so that no pointer that the command writes is followed."""

    top: str
    git_dir: str | None = None  # of this working tree
    common_dir: str | None = None  # the one that all of the repository's working trees share
    own_files: tuple[str, ...] = ()  # egressguard's, which no checkpoint holds or restores
    mount_points: str | None = None  # a file that lists the empty folders that a sandbox has made
    held: str | None = None  # the folder in which its sandboxes keep a record of each held change


class Checkpoint(NamedTuple):
    """The ids of its objects."""

    tree: str
    facts: str
    staged: str | None  # the index of the project's own repository
    held: str | None = None  # the files of each held change's record, as JSON


@dataclass(slots=True)
class Facts:
    """What a git tree can't say. Each path is relative to the project's top."""

    umask: int
    modes: dict[str, int] = field(default_factory=dict)  # of each file whose mode does not follow from the umask
    folders: dict[str, int] = field(default_factory=dict)  # each with its mode
    large: dict[str, int] = field(default_factory=dict)  # each large file's size
    left_out: dict[str, list[str]] = field(default_factory=dict)  # why, and a stamp that changes with the file
    recent: dict[str, int] = field(default_factory=dict)  # the ctime of each file that was new when it was read
    head: str | None = None  # the content of the repository's HEAD
    branches: dict[str, str] = field(default_factory=dict)
    operation: dict[str, str] = field(default_factory=dict)  # git's files about a merge or the like that is under way
    stash: str = ""  # its reflog
    worktrees: dict[str, str] = field(default_factory=dict)  # each linked one's HEAD, by its name
    index: str | None = None
    index_time: int = 0
    index_stamp: str = ""
    tree: str | None = None  # of our index, once that is known

    def encode(self) -> bytes:
        return json.dumps({name: getattr(self, name) for name in self.__dataclass_fields__}, sort_keys=True).encode()

    def usual_mode(self, is_executable: bool) -> int:
        if is_executable:
            return 0o777 & ~self.umask
        return 0o666 & ~self.umask

    @property
    def branch(self) -> str | None:
        """The one that is checked out."""
        if self.head and self.head.startswith("ref:"):
            return self.head.removeprefix("ref:").strip()
        return None

    def why_left_out(self, path: str) -> str | None:
        """Also for a path in a folder that was left out."""
        while path:
            if path in self.left_out:
                return self.left_out[path][0]
            path = parent_of(path)
        return None


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def joined(paths: Iterable[str]) -> bytes:
    """For git's -z."""
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def split(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


@contextmanager
def opened_folder(place: str, *, makes_it: bool = False) -> Iterator[int]:
    """A descriptor for use as `dir_fd`. No link is followed, since the command can swap one in at any moment."""
    folder = os.open("/", _ENTER)
    try:
        for name in filter(None, place.split("/")):
            if makes_it:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            folder, outer = os.open(name, _ENTER, dir_fd=folder), folder
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


def read_file(folder: int, name: str, most: int) -> bytes:
    """Raises OSError for a link too."""
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode) or status.st_size > most:
            raise OSError(errno.EINVAL, "it is not a plain file, or is too large", name)
        return file.read(status.st_size)


def texts_in(place: str, pattern: str) -> dict[str, str]:
    """By their paths below `place`. What is no small, plain file is passed over."""
    texts, room = {}, _MAX_TEXT_BYTES
    for name in islice(glob.iglob(pattern, root_dir=place), _MAX_TEXTS):
        with suppress(OSError), opened_folder(f"{place}/{parent_of(name)}") as folder:
            content = read_file(folder, os.path.basename(name), room)
            texts[name] = os.fsdecode(content)
            room -= len(content)
    return texts


def run_git(
    folder: Path | str, variables: Mapping[str, str], *arguments: str, input: bytes = b"", passes: Iterable[int] = (0,)
) -> bytes:
    """Its output. `passes` are the exit statuses that mean no error."""
    program = system_program("git")
    if not program:
        raise CheckpointError("git is not installed")
    try:
        done = subprocess.run(
            [program, *arguments],
            cwd=folder,
            env={**_ENVIRONMENT, **variables},
            input=input,
            capture_output=True,
            timeout=_GIT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise CheckpointError(f"git gave no answer in {_GIT_SECONDS} seconds") from None
    except OSError as error:
        raise CheckpointError(f"{error.filename}: {error.strerror}") from None
    if done.returncode not in passes:
        cause = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise CheckpointError(f"git failed: {cause or done.returncode}")
    return done.stdout


def _id_of(blob: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(blob), blob)).hexdigest()


class CheckpointStore:
    """It borrows no object from the project's repository, so it is whole after `rm -rf .git`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def of(cls, state_dir: Path, top: Path | str) -> "CheckpointStore":
        return cls(state_dir.resolve() / "checkpoints" / hashlib.sha256(os.fsencode(top)).hexdigest()[:24])

    @classmethod
    def all(cls, state_dir: Path) -> list["CheckpointStore"]:
        return [cls(folder) for folder in state_dir.resolve().glob("checkpoints/*")]

    @contextmanager
    def locked(self, *, waits: bool = True) -> Iterator[None]:
        """For any change. It makes the store if there is none. Unless it `waits`, it may raise BlockingIOError."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        with open(self.folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX if waits else fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not (self.folder / "HEAD").exists():
                self._create()
            (self.folder / "index.lock").unlink(missing_ok=True)  # a git that was killed leaves it
            yield

    def git(self, *arguments: str, input: bytes = b"", **variables: str) -> bytes:
        """For objects alone."""
        return run_git(self.folder, {"GIT_DIR": str(self.folder), **variables}, *arguments, input=input)

    def git_in(self, top: str, *arguments: str, input: bytes = b"", passes: Iterable[int] = (0,)) -> bytes:
        """For comparing the project's files. git would follow a link that is swapped in, so it never stores one."""
        variables = {"GIT_DIR": str(self.folder), "GIT_WORK_TREE": top}
        return run_git(top, variables, *arguments, input=input, passes=passes)

    def put(self, content: bytes) -> str:
        """Its id."""
        id = _id_of(content)
        if not (self.folder / "objects" / id[:2] / id[2:]).exists():
            self.git("hash-object", "-w", "--stdin", input=content)
        return id

    def put_all(self, contents: Sequence[bytes]) -> list[str]:
        """Their ids. One pack is written far more quickly than an object for each."""
        stream = b"".join(b"blob\ndata %d\n%b\n" % (len(content), content) for content in contents)
        self.git("fast-import", "--quiet", "--depth=0", input=stream)
        return [_id_of(content) for content in contents]

    def get(self, id: str) -> bytes:
        return self.git("cat-file", "blob", id)

    def facts(self, checkpoint: Checkpoint) -> Facts:
        return Facts(**json.loads(self.get(checkpoint.facts)))

    def latest_facts(self) -> Facts | None:
        """Those that go with our index."""
        try:
            return Facts(**json.loads((self.folder / "facts.json").read_bytes()))
        except FileNotFoundError:
            return None

    def keep_as_latest(self, facts: bytes) -> None:
        write_whole(self.folder / "facts.json", facts, 0o600)

    def size(self) -> int:
        counts = dict(line.split(": ") for line in self.git("count-objects", "-v").decode().splitlines())
        return (int(counts["size"]) + int(counts["size-pack"])) * 1024

    def keep_only(self, checkpoints: Iterable[Checkpoint]) -> None:
        ids = {id for checkpoint in checkpoints for id in checkpoint if id}
        if latest := self.latest_facts():
            ids.update(filter(None, (latest.index, latest.tree)))
        references = "".join(f"{id} refs/kept/{id}\n" for id in sorted(ids))
        write_whole(self.folder / "packed-refs", references.encode(), 0o600)
        self.git("gc", "--quiet", "--prune=now")

    def _create(self) -> None:
        for name in ("objects", "refs", "info", "runs"):
            (self.folder / name).mkdir(exist_ok=True)
        (self.folder / "config").write_text(_SETTINGS)
        (self.folder / "info/attributes").write_text(_ATTRIBUTES)
        (self.folder / "HEAD").write_text("ref: refs/heads/unused\n")
