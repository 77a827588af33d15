"""Changes whose author can't be known. They are left alone while a run lasts, and gone through at its end."""

import os
import select
import signal
import stat
import termios
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from egressguard.core import log
from egressguard.core.errors import UsageError
from egressguard.sandbox.copies import held, settings
from egressguard.sandbox.copies.copies import Copies
from egressguard.sandbox.copies.held import Change
from egressguard.sandbox.copies.places import GIT_SETTINGS, Place, Places
from egressguard.sandbox.copies.scan import GIT_FOLDER
from egressguard.sandbox.files import contents
from egressguard.sandbox.files.contents import Content, version
from egressguard.sandbox.files.git import GitTimeout, pointed_to
from egressguard.sandbox.files.mounts import real
from egressguard.sandbox.files.workspace import Workspace

_SIGNAL_SECONDS = 0.05  # between looks for a Ctrl-C
_LINE_BYTES = 4096  # the most that a terminal's line holds


class Review:
    def __init__(self, places: Places, copies: Copies, workspace: Workspace) -> None:
        self._places, self._copies, self._workspace = places, copies, workspace
        self._before = self._survey(places.sites)
        self._read_only = {str(path): contents.read(str(path)) for path in places.read_only}
        self._unread = tuple(f"{folder}/" for folder in places.scan.unread)
        self._suspects: dict[str, tuple[Content | None, Content | None]] = {}
        self._noted: dict[Path, float] = {}
        self._probably_the_users: list[str] = []

    def _survey(self, sites: dict[str, list[str]]) -> dict[str, Content]:
        places, found = self._places, {}
        covered = {place.real for place in places.copies}
        paths = [path for site, names in sites.items() for path in places.files_in(site, names, covered)]
        for top in map(str, places.uncopied):
            paths += [path for path, _ in contents.walk(top, covered.__contains__)]
        for path in paths:
            with suppress(PermissionError):
                is_open = path not in covered and places.view.mounts.is_writable(self._outside_copies(path))
                if is_open and not places.kinds.is_lifted(path) and (content := contents.read(path)):
                    found[path] = content
        return found

    def _outside_copies(self, path: str) -> Path:
        """A copy that has moved or is gone no longer covers the path where it was planned."""
        layer = self._places.view.mounts.over(Path(path))
        if layer.source and not any(place.real == str(layer.path) for place in self._places.copies):
            return layer.path.parent
        return Path(path)

    def note_approved(self) -> None:
        """An approval covers the version that follows it, and by the end a script may have written another."""
        for path in {*self._places.uncopied, *(self._places.view.top / name for name in self._places.names)}:
            with suppress(OSError):
                status = os.lstat(path)
                if stat.S_ISREG(status.st_mode) and status.st_ctime > self._noted.get(path, self._workspace.started):
                    self._noted[path] = status.st_ctime
                    self._copies.approvals.covers(str(path), contents.read(str(path)))

    def suspect(self, place: Place, *, may_be_the_commands: bool) -> None:
        """The place had no mount for a moment."""
        for path in self._copies.differences(place):
            old = self._copies.last_shared(place, path)
            earliest, latest = self._suspects.get(path, (old, old))
            if version(latest) != version(old):
                earliest = old
            self._suspects[path] = (earliest, contents.read(path))
        if not may_be_the_commands:
            self._probably_the_users.append(place.real)

    def suspect_file(self, path: str) -> None:
        """A read-only file was replaced."""
        self._suspects[path] = (self._read_only.get(path), contents.read(path))
        self._probably_the_users.append(path)

    def adopt(self, path: str, *, is_new: bool) -> None:
        """From now on it has no mount. If the user has removed it, what comes back is never set aside."""
        self._places.uncopied.add(Path(path))
        if not is_new:
            self._probably_the_users.append(path)

    def changes(self) -> list[Change]:
        """Those that neither a person nor git accounts for."""
        sites = self._places.scan.sites()
        pairs = {path: (self._before.get(path), new) for path, new in self._survey(sites).items()}
        for path, (old, new) in self._suspects.items():
            if new and version(contents.read(path)) == version(new):
                pairs[path] = (old, new)
        moved = {(os.path.basename(path), version(content)) for path, content in self._before.items()}
        found = []
        for path, (old, new) in sorted(pairs.items()):
            change: Change | None = Change(self._workspace.shared, held.UNCONFIRMED, Path(path), old, new)
            folder, name = os.path.split(path)
            is_moved = old is None and (name, version(new)) in moved and Path(folder) != self._places.view.top
            if version(old) == version(new) or is_moved or self._is_harmless_pointer(path, sites):
                continue
            assert change
            if name in GIT_SETTINGS and GIT_FOLDER in sites.get(folder, ()):
                change = self._by_keys(change)
            if change and (change := self._unless_accounted_for(change)):
                found.append(change)
        return found

    def _is_harmless_pointer(self, path: str, sites: dict[str, list[str]]) -> bool:
        """One to a git folder whose hooks and settings we look at."""
        prefix = {".git": "gitdir: ", "commondir": ""}.get(os.path.basename(path))
        return prefix is not None and GIT_FOLDER in sites.get(str(pointed_to(Path(path), prefix) or real(path)), ())

    def _by_keys(self, change: Change) -> Change | None:
        """Its old content becomes what it would be without the keys that matter."""
        old, new = change.old, change.new
        if not (new and stat.S_ISREG(new.mode)):
            return change
        try:
            before, after = settings.parse("git", old.data if old else b""), settings.parse("git", new.data)
            changed = settings.changes(before, after).items()
            keys = [
                key
                for key, value in changed
                if not self._places.kinds.is_harmless(str(change.path), key, value, before)
            ]
            without = settings.edited("git", new.data, {key: before.get(key, settings.REMOVED) for key in keys})
        except (ValueError, GitTimeout):
            return change
        if not keys:
            return None
        return replace(change, old=Content(new.mode, without), keys=tuple(key for (key,) in keys), is_new=old is None)

    def _unless_accounted_for(self, change: Change) -> Change | None:
        path, old, new, history = change.path, change.old, change.new, self._copies.history
        assert history and new
        if held.is_confirmed(change, self._workspace.started):
            return None
        if self._copies.approvals.covers(str(path), new):
            held.confirm(change)
            return None
        try:
            if history.brought(path, (old or new).data, new.data):
                if Path(path).is_relative_to(self._places.view.top) and old:
                    self._copies.arrived.add(str(path))
                return None
            is_new = change.is_new or (old is None and not history.is_committed(path, new.data))
        except GitTimeout as error:
            log.warning(str(error))
            is_new = False
        was_unseen = str(path).startswith(self._unread) or any(map(path.is_relative_to, self._probably_the_users))
        return replace(change, is_new=is_new and not was_unseen)


def set_aside_what_is_new(shared: Path) -> list[Change]:
    done = []
    for change in held.load(shared):
        if change.state == held.UNCONFIRMED and change.is_new:
            try:
                held.set_aside(change)
                done.append(replace(change, state=held.SET_ASIDE))
            except UsageError as error:
                log.warning(str(error))
    return done


def can_ask() -> bool:
    with suppress(OSError):
        return os.isatty(2) and os.tcgetpgrp(0) == os.getpgrp()
    return False


def ask_about(change: Change) -> str:
    """The state that it is in afterwards, or "" if it was kept."""
    verb = "made" if change.old is None else "changed"
    question = f"{change} was {verb} during the run, by you or by the command, and could start a program outside."
    termios.tcflush(0, termios.TCIFLUSH)  # keys that were meant for the command are no answer
    log.warning(question)
    answer = ""
    while answer not in ("y", "yes", "n", "no"):
        os.write(2, b"  Keep it? If not, it is set aside. [y/n] ")
        if not (line := _read_line()):
            return change.state
        answer = line.strip().lower()
    try:
        if answer.startswith("y"):
            held.accept(change)
            return ""
        held.set_aside(change)
    except UsageError as error:
        log.warning(str(error))
        return change.state
    return held.SET_ASIDE


def _read_line() -> str:
    """Empty after Ctrl-C. `run` keeps signals blocked, and a handler could miss one that comes just before a read."""
    while not select.select([0], [], [], _SIGNAL_SECONDS)[0]:
        if signal.sigpending() & {signal.SIGINT, signal.SIGTERM}:
            return ""
    try:
        return os.read(0, _LINE_BYTES).decode(errors="replace")
    except OSError:  # the terminal has gone
        return ""
