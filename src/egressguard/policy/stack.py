"""The files that make up the policy of a `run`, and which content of each one counts.

The machine's file binds every run. Below it comes the file of `--policy`, or else the built-in policy with the
project's file and the user's.

A clone or an agent can write the project's file, so what counts is the copy that the user last accepted. While a
command runs, a change to any other file that it could have written counts only once that is accepted too.
"""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import platformdirs

from egressguard.core.files import stamp, write_whole
from egressguard.policy.document import MAX_BYTES, PolicyError, read_file
from egressguard.policy.layers import BUILT_IN, MACHINE, PROJECT, USER, LayerReader, Reader, Top
from egressguard.policy.model import Policy
from egressguard.policy.presets import TEMPLATES

MACHINE_FILE = Path("/etc/egressguard/policy.yaml")
BUILT_IN_FILE = TEMPLATES / "coding-agent.yaml"
PROJECT_FILE = "egressguard.yaml"

Changes = Mapping[Path, bytes | None]  # None for a file that is gone


def user_file() -> Path:
    return platformdirs.user_config_path("egressguard") / "policy.yaml"


def _project_file() -> Path:
    """There is one place for it, so that a file further down can't stand in its way."""
    here, home = Path.cwd(), Path.home().resolve()
    for folder in (here, *here.parents):
        if home.is_relative_to(folder):  # a repository of dotfiles is not the project of everything in it
            break
        if os.path.lexists(folder / ".git"):
            return folder / PROJECT_FILE
    return here / PROJECT_FILE


class Stack:
    def __init__(self, named: Path | None, state_dir: Path) -> None:
        """`named` is the file of `--policy`."""
        self._named = named and named.absolute()
        self._records = state_dir.resolve() / "accepted"
        self.own_file = self._named or user_file()  # the one that a lasting change goes into
        self.project_file = _project_file()
        self.for_this_run: Callable[[Policy], Policy] = lambda policy: policy  # applied to each reload
        self._in_force: dict[Path, bytes] = {}  # apart from the project's
        self._of_project: dict[Path, bytes] = {}
        self._is_exposed: Callable[[Path], bool] = lambda _: False
        self._pinned: dict[Path, int] = {}
        self._guarded_since = 0.0

    def load(self) -> Policy:
        tops = []
        files: dict[Path, bytes] = {}
        of_project: dict[Path, bytes] = {}
        if _is_there(MACHINE_FILE):
            tops.append(Top(MACHINE, MACHINE_FILE))
            files |= _files_of(tops[-1], self._read)
        if self._named:
            tops.append(Top("", self._named))
        else:
            tops.append(Top(BUILT_IN, BUILT_IN_FILE))
            if self._record(self.project_file).exists():
                tops.append(Top(PROJECT, self.project_file))
                of_project = _files_of(tops[-1], self._read_accepted)
            tops.append(Top(USER, self.own_file))
        files |= _files_of(tops[-1], self._read)
        policy = Policy.from_layers(tops, {**of_project, **files})
        self._in_force, self._of_project = files, of_project
        return policy

    def reloaded(self, first: Policy) -> Policy:
        """What now takes the place of a run's first policy."""
        return self.for_this_run(self.load()).in_place_of(first)

    def stamps(self) -> list[tuple[int, ...] | None]:
        return list(map(stamp, self.watched))

    def counts_on_disk(self, path: Path) -> bool:
        """The sandbox must guard such a file."""
        return os.path.lexists(path) and (path in self._in_force or path not in self._of_project)

    @property
    def watched(self) -> list[Path]:
        """A change to any of these may change the policy."""
        read = [*self._in_force, *self._of_project, self.project_file]
        return [MACHINE_FILE, *read, *map(self._record, read)]

    def guard(self, is_exposed: Callable[[Path], bool], mounted: Iterable[Path]) -> None:
        """From now on a command can write what `is_exposed`, though not the very files that are `mounted`."""
        self._is_exposed, self._guarded_since = is_exposed, time.time()
        self._pinned = {path: os.open(path, os.O_RDONLY) for path in mounted}

    def unaccepted(self) -> Changes:
        """Each of the project's files that is not as it was accepted."""
        top = self.project_file
        if self._named:
            return {}
        if not os.path.lexists(top):
            return {top: None} if self._record(top).exists() else {}
        files = self.on_disk(Top(PROJECT, top))
        return {path: content for path, content in files.items() if content != self.accepted(path)}

    def why_ignored(self) -> str:
        if self.accepted(self.project_file) is None:
            return f"{self.project_file} does not count until you accept it. Read it, then run: egressguard trust"
        return (
            f"{self.project_file} has changed, and counts as it was last accepted. Read it, then run: egressguard trust"
        )

    def on_disk(self, top: Top) -> Changes:
        return _files_of(top, _read_plain)

    def accepted(self, path: Path) -> bytes | None:
        record = self._record(path)
        return read_file(record) if record.exists() else None

    def accept(self, changes: Changes) -> None:
        for path, content in reversed(list(changes.items())):  # a base before the file that names it
            if content is None:
                self._record(path).unlink(missing_ok=True)
            else:
                write_whole(self._record(path), content, 0o600)

    def save(self, text: str) -> None:
        """Put this in place of the own file, as a change of the user's."""
        self.load().revised(text)
        content, path = text.encode(), Path(os.path.realpath(self.own_file))
        if self._is_exposed(self.own_file):
            self.accept({self.own_file: content})
        if path in self._pinned:
            path.write_bytes(content)  # a new file would be without the mount that guards this one
        else:
            write_whole(path, content, path.stat().st_mode & 0o777 if path.exists() else 0o644)

    def _record(self, path: Path) -> Path:
        return self._records / hashlib.sha256(bytes(path)).hexdigest()

    def _read_accepted(self, path: Path) -> bytes:
        content = self.accepted(path)
        if content is None:
            raise PolicyError(f"{path} has not been accepted; run: egressguard trust")
        return content

    def _read(self, path: Path) -> bytes:
        if path == self.own_file and not self._named and not _is_there(path):
            return b""
        if not self._is_exposed(path):
            return read_file(path)
        content = _read_plain(path)
        if content == self._in_force.get(path) or self._came_from_outside(path, content):
            return content
        raise PolicyError(
            f"{path} has changed where the command can write. If that was you, run: egressguard trust {path}"
        )

    def _came_from_outside(self, path: Path, content: bytes) -> bool:
        pinned = self._pinned.get(Path(os.path.realpath(path)))
        if pinned is not None and content == os.pread(pinned, MAX_BYTES + 1, 0):
            return True
        # The command could bring back what was accepted on an earlier day.
        return content == self.accepted(path) and self._record(path).stat().st_mtime >= self._guarded_since


def _is_there(path: Path) -> bool:
    """A file in a closed folder must not pass for none."""
    with suppress(FileNotFoundError, NotADirectoryError):
        try:
            path.lstat()
        except PermissionError as error:
            raise PolicyError(f"{path}: the policy can't be read: {error.strerror}") from None
        return True
    return False


def _read_plain(path: Path) -> bytes:
    """Reading a pipe or a terminal would never end."""
    if path.exists() and not path.is_file():
        raise PolicyError(f"{path}: expected a plain file")
    return read_file(path)


def _files_of(top: Top, read: Reader) -> dict[Path, bytes]:
    """The file, with its bases, presets and profiles."""
    content = read(top.path)
    reader = LayerReader({}, read=read)
    reader.add_file(content, top.path, top.kind)
    return {top.path: content, **reader.files}
