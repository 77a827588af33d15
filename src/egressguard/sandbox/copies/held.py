"""Changes that wait for a person. Each is a folder in the project's workspace, with the file before and after."""

import difflib
import hashlib
import json
import os
import shutil
import stat
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp

from egressguard.core.errors import UsageError
from egressguard.sandbox.copies import settings
from egressguard.sandbox.files import contents
from egressguard.sandbox.files.contents import Content, version
from egressguard.sandbox.files.workspace import folder_of

HELD = "held"  # it is in the command's copy, and not in the real file
SET_ASIDE = "set aside"  # it is in neither
UNCONFIRMED = "unconfirmed"  # it is in the real file, and its author can't be known
MONITORED = "monitored"  # it would have been held, and is on no record
_MAX_SHOWN_BYTES = 1024 * 1024


@dataclass(frozen=True, slots=True)
class Change:
    shared: Path  # the project's workspace
    state: str
    path: Path
    old: Content | None
    new: Content | None
    keys: tuple[str, ...] = ()  # of a file that is judged key by key, those that matter
    copy: str = ""  # the command's copy of the file
    is_new: bool = False  # neither the project nor a commit had it

    @property
    def folder(self) -> Path:
        """What is set aside is never written over."""
        identity = [self.state, str(self.path), self.copy]
        if self.state == SET_ASIDE:
            identity.append(str(version(self.new)))
        return self.shared / "held" / hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]

    def __str__(self) -> str:
        if self.keys:
            return f"{self.path} ({', '.join(self.keys)[:160]})"
        if self.new is None:
            return f"{self.path} (removed)"
        return str(self.path)

    def diff(self) -> list[str]:
        old, new = (_as_lines(content) for content in (self.old, self.new))
        return list(difflib.unified_diff(old, new, str(self.path), str(self.path), lineterm=""))

    def save(self) -> None:
        self.folder.parent.mkdir(0o700, exist_ok=True)
        draft = Path(mkdtemp(dir=self.folder.parent, prefix="."))
        modes = {}
        for name, content in (("old", self.old), ("new", self.new)):
            if content:
                modes[name] = content.mode
                (draft / name).write_bytes(content.data)
        facts = {"state": self.state, "path": str(self.path), "keys": self.keys, "copy": self.copy}
        (draft / "change.json").write_text(json.dumps({**facts, "is_new": self.is_new, "modes": modes}))
        self.forget()
        try:
            draft.rename(self.folder)
        except OSError:  # another run has just saved it
            shutil.rmtree(draft)

    def forget(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def _as_lines(content: Content | None) -> list[str]:
    if content is None:
        return []
    if stat.S_ISLNK(content.mode):
        return [f"(a link to {os.fsdecode(content.data)})"]
    if not content.mode or len(content.data) > _MAX_SHOWN_BYTES:
        return [f"(too large to show: {version(content)})"]
    return content.data.decode(errors="replace").removesuffix("\n").split("\n")


def list_held(state_dir: Path, folder: Path) -> list[Change]:
    """What waits in the project that a folder is in, from the oldest. It may be called during a run."""
    return load(folder_of(state_dir, folder))


def load(shared: Path) -> list[Change]:
    found = []
    for record in shared.glob("held/[!.]*/change.json"):
        with suppress(OSError, KeyError, ValueError):  # a run is replacing it
            change = _from_record(shared, _files_in(record.parent))
            is_in_place = version(contents.read(str(change.path))) == version(change.new)
            if is_in_place == (change.state == UNCONFIRMED):
                found.append((record.stat().st_mtime_ns, change))
    return [change for _, change in sorted(found, key=lambda item: item[0])]


def _files_in(folder: Path) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def _from_record(shared: Path, record: dict[str, bytes]) -> Change:
    facts = json.loads(record["change.json"])
    files = {name: Content(mode, record[name]) for name, mode in facts["modes"].items()}
    path, keys = Path(facts["path"]), tuple(facts["keys"])
    return Change(
        shared, facts["state"], path, files.get("old"), files.get("new"), keys, facts["copy"], facts["is_new"]
    )


def put_back(folder: Path, record: dict[str, str]) -> None:
    """Make a held change what a checkpoint has in its folder. With an empty record, there was none."""
    shared = folder.parents[1]
    if not record:
        discard(_from_record(shared, _files_in(folder)))
        return
    change = _from_record(shared, {name: os.fsencode(text) for name, text in record.items()})
    if version(contents.read(str(change.path))) == version(change.old):
        contents.write(change.copy, change.new)
        change.save()
    else:  # in the copy, it would pass for the command's undoing of a later edit
        discard(change)
        replace(change, state=SET_ASIDE).save()


def accept(change: Change) -> None:
    """Let the real file have the change. Raises UsageError where that would undo a later edit."""
    if change.state != UNCONFIRMED:
        _apply(change, change.old, change.new)
    confirm(change)


def confirm(change: Change) -> None:
    """No run that lasts will ask about this version."""
    (change.shared / "confirmed").mkdir(exist_ok=True)
    _confirmation(change).touch()
    change.forget()


def is_confirmed(change: Change, since: float) -> bool:
    mark = _confirmation(change)
    return mark.exists() and mark.stat().st_mtime >= since


def _confirmation(change: Change) -> Path:
    name = hashlib.sha256(os.fsencode(f"{change.path} {version(change.new)}")).hexdigest()
    return change.shared / "confirmed" / name


def set_aside(change: Change) -> None:
    """Take an unconfirmed change out of the real file, and keep it."""
    kept = replace(change, state=SET_ASIDE)
    kept.save()
    _apply(change, change.new, change.old)
    change.forget()


def discard(change: Change) -> None:
    """Drop a change. One that is unconfirmed may be the user's own, so it is set aside first."""
    if change.state == UNCONFIRMED:
        set_aside(change)
        return
    if change.state == HELD:
        try:
            contents.write(change.copy, contents.read(str(change.path)))
        except OSError as error:
            raise UsageError(f"{change.copy}: {error.strerror}") from None
    change.forget()


def _apply(change: Change, old: Content | None, new: Content | None) -> None:
    try:
        now = contents.read(str(change.path))
        if version(now) != version(old):
            if not (change.keys and now and new):
                raise ValueError
            new = Content(now.mode, _with_keys(settings.format_of(change.path), now, old, new))
        contents.replace(str(change.path), now, new)
    except ValueError:
        kept = change.folder / "new"
        raise UsageError(f"{change.path} has changed since; merge {kept} into it, then discard the change") from None
    except OSError as error:
        raise UsageError(f"{change.path} can't be changed: {error.strerror}") from None


def _with_keys(format: str, now: Content, old: Content | None, new: Content) -> bytes:
    before = settings.parse(format, old.data if old else b"")
    wanted = settings.changes(before, settings.parse(format, new.data))
    since = settings.changes(before, settings.parse(format, now.data))
    if any(since.get(key, value) != value for key, value in wanted.items()):
        raise ValueError
    return settings.edited(format, now.data, wanted)
