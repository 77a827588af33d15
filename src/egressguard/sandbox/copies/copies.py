"""Keeps each private copy and its real place in step. The table in this package's opening says how."""

import json
import os
import re
import stat
import time
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from egressguard.catalog import autorun
from egressguard.core import log
from egressguard.core.errors import UsageError
from egressguard.sandbox.copies import held, settings
from egressguard.sandbox.copies.held import Change
from egressguard.sandbox.copies.kinds import Kind
from egressguard.sandbox.copies.places import KEEPER_OF_FOLDER, Place, Places
from egressguard.sandbox.copies.settings import Values
from egressguard.sandbox.files import contents
from egressguard.sandbox.files.contents import Content, version
from egressguard.sandbox.files.git import History
from egressguard.sandbox.files.mounts import real
from egressguard.sandbox.files.workspace import Workspace

_SETTLED_NS = 50_000_000  # a change within the clock's last tick would leave the time as it is
_NAMED_AFTER_SECONDS = 0.7  # git moves HEAD only after it has written the files
_MAX_NAMED = 10
_DATABASE = re.compile(r"(.*\.(?:db|sqlite\d?))(?:-wal|-journal)?")
_EMPTY = version(Content(stat.S_IFREG, b""))


class ApprovedWrites:
    """The writes that a person has approved. Each covers one version of a file, and not what a script adds later."""

    def __init__(self, records: Callable[[], Iterable[Mapping[str, Any]]], *, covers_all: bool) -> None:
        """`covers_all` is for a command such as `mcp add`, which the person typed."""
        self._records, self._covers_all, self._folder = records, covers_all, Path.cwd()
        self._approved: list[tuple[str, Path]] | None = None
        self._used: dict[tuple[str, str], bytes | None] = {}

    def refresh(self) -> None:
        self._approved = None

    def covers(self, path: str, content: Content | None) -> bool:
        if self._covers_all:
            return True
        data = content.data if content else None
        for decision, approved in self.approved():
            # A file is empty or missing for a moment while it is written.
            if Path(path).is_relative_to(approved) and self._used.get((decision, path)) in (None, b"", data):
                self._used[decision, path] = data
                return True
        return False

    def approved(self) -> list[tuple[str, Path]]:
        """Each decision, with the file that it is about."""
        if self._approved is None:
            self._approved = list(self._read())
        return self._approved

    def _read(self) -> Iterable[tuple[str, Path]]:
        for record in self._records():
            is_on_the_wire = record.get("source") in ("model", "mcp")  # the command can report what it likes
            if not (is_on_the_wire and record.get("approval") and record.get("action") == "allow"):
                continue
            for finding in record["findings"]:
                if finding["rule"] == "persistence" and (written := autorun.path_in(finding["message"])):
                    path = Path(os.path.abspath(self._folder / os.path.expanduser(written)))
                    yield record["id"], real(path.parent) / path.name


class Copies:
    def __init__(self, places: Places, workspace: Workspace, approvals: ApprovedWrites, *, is_monitored: bool) -> None:
        self._places, self._workspace, self.approvals = places, workspace, approvals
        self._is_monitored = is_monitored
        self.history: History | None = None  # until the command starts, there is no reason to be had
        self.held: dict[str, Change] = {}
        self.reported: dict[str, Change] = {}  # what this run's command has had held or set aside
        self.arrived: set[str] = set()  # what git has brought
        self.unnamed: dict[str, float] = {}
        self.folders: dict[Place, list[str]] = {}  # on both sides, for the keeper to watch
        self._doubted: dict[str, set[str]] = {}  # files, with their keys, that were held before an approval came
        self._file = workspace.folder / "copies.json"
        self._saved: dict[str, Any] = {"known": {}, "shared": {}, "texts": {}}
        with suppress(OSError, ValueError):
            self._saved = json.loads(self._file.read_bytes())
        self._known: dict[str, list[Any]] = self._saved["known"]  # each file's status, and its version then
        self._shared: dict[str, dict[str, str | None]] = self._saved["shared"]  # by copy, then by name
        self._texts: dict[str, str] = self._saved["texts"]  # the shared content of files that are judged by key
        self._is_unsaved = False

    def start(self) -> None:
        """Bring the copies up to date. What an earlier run left held is in them still."""
        places = self._places
        for path, data in places.empty_files.items():
            if not os.path.lexists(path):
                contents.write(str(path), Content(stat.S_IFREG | 0o600, data))
        for path in places.view.agent_folders.keys() - places.empty_files.keys():
            contents.make_folder(str(path), 0o700)
        self._workspace.make_placeholders(places.placeholders)
        for change in held.load(self._workspace.shared):
            if change.state == held.HELD and change.copy.startswith(f"{self._workspace.folder}/"):
                self.held[str(change.path)] = change
        for place in places.copies:
            if not os.path.lexists(place.copy):
                self._shared.pop(place.copy, None)
                os.makedirs(place.copy if os.path.isdir(place.real) else os.path.dirname(place.copy), exist_ok=True)
            if place.is_main and not place.is_agents and places.view.repository and os.path.isdir(place.copy):
                with suppress(OSError):
                    contents.make_folder(f"{place.copy}/{KEEPER_OF_FOLDER}")
            self.sync(place, is_between_runs=True)
        self.name(at_once=True, aloud=False)
        self.save()

    def refresh(self) -> None:
        """HEAD may have moved, and a person may have answered."""
        self.approvals.refresh()
        if self.history:
            self.history.refresh()

    def save(self) -> None:
        if self._is_unsaved:
            draft = self._file.with_suffix(".new")
            draft.write_text(json.dumps(self._saved))
            draft.replace(self._file)
            self._is_unsaved = False

    def sync(self, place: Place, *, is_between_runs: bool = False) -> bool:
        """False if something was busy, and it should be tried again."""
        self.folders[place] = []
        try:
            outside, inside = self._versions(place, place.real), self._versions(place, place.copy)
        except OSError:
            return False
        shared = self._shared.setdefault(place.copy, {})
        differing = []
        # A new file that was held, and then removed or discarded, is on neither side.
        copies = [change.copy for change in self.held.values() if f"{change.copy}/".startswith(f"{place.copy}/")]
        for name in {*outside, *inside, *shared, *(copy.removeprefix(place.copy) for copy in copies)}:
            if outside.get(name) != inside.get(name):
                differing.append(name)
            elif shared.get(name) != outside.get(name) or self.held:
                self._agree(place, name, outside.get(name))
        # A database and its journal go together, or not at all.
        stuck = _changed_databases(differing, outside, shared) & _changed_databases(differing, inside, shared)
        is_done = True
        # What is gone comes first, since a file may take a folder's place.
        for name in sorted(differing, key=lambda name: (None not in (outside.get(name), inside.get(name)), name)):
            kind, database = place.kind_of(place.real + name), _DATABASE.fullmatch(name)
            if (kind is Kind.STATE and not is_between_runs) or (database and database[1] in stuck):
                continue
            if kind is Kind.STAYS and outside.get(name) == shared.get(name):
                continue
            try:
                if name not in outside and name not in shared and _is_a_mount_point(place.copy + name):
                    if is_between_runs:
                        contents.write(place.copy + name, None)
                    continue
                self._settle(place, name, kind)
            except OSError:
                is_done = False
                if database:
                    stuck.add(database[1])
            except UsageError as error:
                log.warning(str(error))
        return is_done

    def _versions(self, place: Place, top: str) -> dict[str, str | None]:
        found, start = {}, len(top)
        for path, status in contents.walk(top, lambda path: place.is_skipped(path[start:])):
            if stat.S_ISDIR(status.st_mode):
                self.folders[place].append(path)
                continue
            stamp, known = [status.st_ino, status.st_size, status.st_ctime_ns], self._known.get(path)
            if not known or known[0] != stamp:
                try:
                    known = [stamp, version(contents.read(path))]
                except PermissionError:
                    known = [stamp, "unreadable"]
                if status.st_ctime_ns < time.time_ns() - _SETTLED_NS:
                    self._known[path], self._is_unsaved = known, True
            found[path[start:]] = known[1]
        return found

    def differences(self, place: Place) -> list[str]:
        """The real files that have changed since they were last looked at."""
        shared = self._shared.get(place.copy, {})
        return [place.real + name for name, now in self._versions(place, place.real).items() if now != shared.get(name)]

    def has_removed(self, place: Place) -> bool:
        """Whether a tracked file is gone because git removed it inside."""
        return place.is_tracked and not self._shared.get(place.copy)

    def last_shared(self, place: Place, path: str) -> Content | None:
        name = path.removeprefix(place.real)
        return contents.read(place.copy + name) if self._shared.get(place.copy, {}).get(name) else None

    def _agree(self, place: Place, name: str, agreed: str | None, *, is_all: bool = True) -> None:
        shared = self._shared[place.copy]
        if shared.get(name) != agreed:
            self._is_unsaved = True
            shared[name] = agreed
            if place.kind_of(place.real + name) is Kind.KEYED:
                content = contents.read(place.copy + name)
                self._texts[place.copy + name] = os.fsdecode(content.data if content else b"")
        if agreed is None:
            shared.pop(name, None)
        if is_all:
            self._release(place.real + name)

    def _release(self, path: str) -> None:
        self.unnamed.pop(path, None)
        self._doubted.pop(path, None)
        if change := self.held.pop(path, None):
            change.forget()
            if self.reported.get(path, change).state == held.HELD:
                self.reported.pop(path, None)

    def _settle(self, place: Place, name: str, kind: Kind) -> None:
        path, copy, shared = place.real + name, place.copy + name, self._shared[place.copy].get(name)
        outside, stored = contents.read(path), contents.read(copy)
        inside = None if stored == contents.REMOVED else stored
        if version(inside) not in (shared, version(outside)) and kind is Kind.KEYED:
            with suppress(ValueError):
                self._settle_keys(place, name, outside, inside)
                return
        if version(outside) != shared:
            is_the_commands = inside and version(inside) not in (shared, version(outside), _EMPTY)
            if is_the_commands and kind.is_kept:
                self.reported[path] = Change(self._workspace.shared, held.SET_ASIDE, Path(path), outside, inside)
                self.reported[path].save()
            contents.replace(copy, stored, outside, even_if_open=True)
            _prune(place.copy, place.real, name)
            self._agree(place, name, version(outside))
        elif self._passes(path, kind, outside, inside):
            if contents.read(copy) != stored:  # asking git takes a while, and a removal would take the mount off
                raise BlockingIOError
            self._write_back(place, path, outside, inside)
            _prune(place.real, place.copy, name)
            self._agree(place, name, version(inside))
            if name and not place.is_main and not os.listdir(place.copy):
                contents.remove_folder(place.real)  # and its mount, so that a second `rm -r` can finish
        elif kind.is_kept:
            self._hold(Change(self._workspace.shared, held.HELD, Path(path), outside, inside, copy=copy))

    def _write_back(self, place: Place, path: str, old: Content | None, new: Content | None) -> None:
        """A key that the command has put in the agent's login must not come to count as the user's."""
        if place.is_agents and new and new != old and place.kind_of(path) in (Kind.LOGIN, Kind.KEYED):
            from egressguard.traffic.added_keys import note_login  # it loads the scanner

            note_login(self._workspace.state_dir, os.path.basename(path), old.data if old else b"", new.data)
        contents.replace(path, old, new)

    def _passes(self, path: str, kind: Kind, old: Content | None, new: Content | None) -> bool:
        if kind in (Kind.PASSES, Kind.LOGIN, Kind.STATE) and not (new and stat.S_ISLNK(new.mode)):
            return True
        earlier = self.held.get(path)
        if self.history is None or kind is Kind.STAYS:
            return False
        if earlier and path not in self.reported and path not in self.unnamed and earlier.new == new:
            return False  # an earlier command may have committed it
        if path not in self._doubted and self.approvals.covers(path, new):
            return True
        if self.history.brought(Path(path), old.data if old else None, new.data if new else None):
            self.arrived.add(path)
            return True
        if new is None and old and self._is_nested(path) and self.history.is_committed(Path(path), old.data):
            return True  # a package is being removed
        return self._monitors(path, old, new)

    def _is_nested(self, path: str) -> bool:
        return any(not place.is_main and f"{path}/".startswith(f"{place.real}/") for place in self._places.copies)

    def _monitors(self, path: str, old: Content | None, new: Content | None) -> bool:
        if self._is_monitored:
            self.reported[path] = Change(self._workspace.shared, held.MONITORED, Path(path), old, new)
        return self._is_monitored

    def _settle_keys(self, place: Place, name: str, outside: Content | None, inside: Content | None) -> None:
        """The same table, for each key. Raises ValueError where the file must be taken whole."""
        path, copy, format = place.real + name, place.copy + name, settings.format_of(Path(place.real + name))
        if not inside or not stat.S_ISREG(inside.mode) or (outside and not stat.S_ISREG(outside.mode)):
            raise ValueError
        data = outside.data if outside else b""
        is_changed_outside = version(outside) != self._shared[place.copy].get(name)
        shared = current = settings.parse(format, data)
        if is_changed_outside:
            shared = settings.parse(format, os.fsencode(self._texts.get(copy, "")))
        ours = settings.changes(shared, settings.parse(format, inside.data))
        ours = _without(ours, settings.changes(shared, current))
        kept = self._keys_to_keep(path, ours, shared, outside, inside)
        if kept or is_changed_outside:
            try:
                data = settings.edited(format, data, _without(ours, kept))
            except ValueError:  # then all of it waits
                kept = ours
        elif ours or outside:
            data = inside.data
        now = Content((outside or inside).mode, data) if outside or data else None
        if is_changed_outside:
            updated = Content(inside.mode, settings.edited(format, data, kept))
            contents.replace(copy, inside, updated, even_if_open=True)
            inside = updated
        self._write_back(place, path, outside, now)
        self._agree(place, name, version(now), is_all=False)
        self._texts[copy] = os.fsdecode(data)
        named = {key: value for key, value in kept.items() if self._places.kinds.is_worth_naming(path, key)}
        if named:
            with suppress(ValueError):  # to accept it is to accept what was named
                inside = Content(inside.mode, settings.edited(format, data, named))
            keys = tuple(map(".".join, named))
            self._hold(Change(self._workspace.shared, held.HELD, Path(path), now, inside, keys, copy))
        elif path in self.held:
            self._release(path)

    def _keys_to_keep(
        self, path: str, changed: Values, shared: Values, outside: Content | None, inside: Content
    ) -> Values:
        """The command's changes that have no reason to reach the real file."""
        kinds, doubted = self._places.kinds, self._doubted.get(path, set())
        kept = {key: value for key, value in changed.items() if not kinds.is_harmless(path, key, value, shared)}
        fresh = [key for key in kept if ".".join(key) not in doubted and kinds.is_worth_naming(path, key)]
        if fresh and self.history and (self.approvals.covers(path, inside) or self._monitors(path, outside, inside)):
            return _without(kept, fresh)
        return kept

    def _hold(self, change: Change) -> None:
        path = str(change.path)
        earlier = self.held.get(path)
        self.held[path] = change
        if self.history is None:
            self._doubted[path] = set(change.keys)
        if earlier and earlier.keys == change.keys and change.keys and path not in self.unnamed:
            if earlier != change:
                change.save()
        elif earlier != change:
            self.unnamed.setdefault(path, time.monotonic())

    def name(self, *, at_once: bool = False, aloud: bool = True) -> None:
        """Put what is held on record, once git has had time to explain it."""
        for path, since in list(self.unnamed.items()):
            if at_once or time.monotonic() - since > _NAMED_AFTER_SECONDS:
                del self.unnamed[path]
                change = self.held[path]
                change.save()
                self._doubted.setdefault(path, set()).update(change.keys)
                if aloud and path not in self.reported and len(self.reported) < _MAX_NAMED:
                    log.warning(f"held a change to {change}, which could start a program outside")
                self.reported[path] = change


def _without(values: Values, keys: Container[settings.Key]) -> Values:
    return {key: value for key, value in values.items() if key not in keys}


def _changed_databases(names: list[str], side: dict[str, str | None], shared: dict[str, str | None]) -> set[str]:
    changed = [name for name in names if side.get(name) != shared.get(name)]
    return {found[1] for found in map(_DATABASE.fullmatch, changed) if found}


def _is_a_mount_point(path: str) -> bool:
    """An agent's own sandbox covers what must not be made, and for that bubblewrap makes an empty, read-only file."""
    status = os.lstat(path)
    return stat.S_ISREG(status.st_mode) and not status.st_size and not status.st_mode & stat.S_IWUSR


def _prune(top: str, other: str, name: str) -> None:
    """Remove the empty folders around a file that the other side no longer has."""
    for folder in map(str, Path(name).parents[:-1]):
        if os.path.lexists(other + folder) or not contents.remove_folder(top + folder):
            return
