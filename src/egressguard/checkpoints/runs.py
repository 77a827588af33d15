"""Which checkpoints each run took, and before which tool calls. A run is one file of JSON lines in the store."""

import json
import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from egressguard.checkpoints.store import Checkpoint, CheckpointError, CheckpointStore, Project
from egressguard.checkpoints.take import MAX_STORE_BYTES, take
from egressguard.core import log

KEEP_DAYS = 14
_DAY = 24 * 3600
_MAX_RESOURCE = 200


class CallSummary(NamedTuple):
    decision: str
    tool: str
    resource: str


@dataclass(slots=True)
class Mark:
    """A checkpoint, and the tool calls that the agent got between it and the next."""

    checkpoint: Checkpoint
    calls: list[CallSummary] = field(default_factory=list)
    is_idle: bool = False  # the agent had answered, and waited for its user


@dataclass(slots=True)
class RecordedRun:
    store: CheckpointStore
    project: Project
    session: str
    started: float
    is_undo: bool
    marks: list[Mark] = field(default_factory=list)  # the first is the start
    has_ended: bool = False  # then the last is the end


@dataclass(frozen=True, slots=True)
class Journal:
    """Writes a run. It holds nothing open, so `run` and its proxy can each have a copy."""

    store: CheckpointStore
    project: Project
    path: Path

    @classmethod
    def new(cls, state_dir: Path, project: Project) -> "Journal":
        store = CheckpointStore.of(state_dir, project.top)
        return cls(store, project, store.folder / "runs" / f"{time.time_ns()}-{os.getpid()}.jsonl")

    def start(self, session: str, *, is_undo: bool = False) -> Checkpoint:
        """Raises CheckpointError. Then the run has no checkpoints, and the other methods do nothing."""
        return self._take({"project": self.project, "session": session, "started": time.time(), "is_undo": is_undo})

    def before_call(self, call: CallSummary, *, is_first_of_turn: bool) -> None:
        """A turn's calls may run side by side, so they share a checkpoint."""
        if not self.path.exists():
            return
        try:
            if is_first_of_turn:
                self._take({})
            self._append({"call": call._replace(resource=call.resource[:_MAX_RESOURCE])})
        except (CheckpointError, OSError) as error:
            log.warning(f"no checkpoint was taken before a tool call: {error}", decision=call.decision)

    def when_idle(self) -> None:
        """The agent has finished its calls and answered, so what changes until its next call may be the user's edit."""
        run = _read(self.store, self.path)
        if not (run and run.marks[-1].calls):
            return
        try:
            self._take({"is_idle": True})
        except CheckpointError as error:
            log.warning(f"no checkpoint was taken after the tool calls: {error}")

    def end(self) -> RecordedRun | None:
        if not self.path.exists():
            return None
        try:
            self._take({"is_end": True})
        except CheckpointError as error:
            log.warning(f"no checkpoint was taken at the end: {error}")
        return _read(self.store, self.path)

    def discard(self) -> None:
        """For a run that failed to start, which must not pass for the last. One that changed something stays."""
        run = self.end()
        if run and run.has_ended and len({mark.checkpoint for mark in run.marks}) == 1:
            self.path.unlink()

    def _take(self, entry: dict[str, Any]) -> Checkpoint:
        try:
            with self.store.locked():  # until the checkpoint is listed, or a tidying could remove it
                checkpoint = take(self.store, self.project)
                self._append({**entry, "checkpoint": checkpoint})
        except OSError as error:
            raise CheckpointError(f"{error.filename or self.store.folder}: {error.strerror}") from None
        return checkpoint

    def _append(self, entry: dict[str, Any]) -> None:
        with open(self.path, "ab", buffering=0) as file:
            file.write(b"\n" + json.dumps(entry).encode())  # a line that a full disk cut short spoils no other


def runs_in(stores: list[CheckpointStore]) -> list[RecordedRun]:
    """The newest comes first."""
    found: list[RecordedRun] = []
    for store in stores:
        found += filter(None, (_read(store, path) for path in store.folder.glob("runs/*.jsonl")))
    return sorted(found, key=lambda run: run.started, reverse=True)


def find_run(state_dir: Path, session: str | None, decision: str | None = None) -> RecordedRun | None:
    """The newest run with that name and tool call. Without either, the newest in the project around this folder."""
    stores = CheckpointStore.all(state_dir)
    if not (session or decision):
        stores = [CheckpointStore.of(state_dir, folder) for folder in (Path.cwd(), *Path.cwd().parents)]
    for run in runs_in(stores):
        if decision and not any(call.decision == decision for mark in run.marks for call in mark.calls):
            continue
        if run.session == session or not (session or run.is_undo):
            return run
    return None


def tidy(state_dir: Path) -> None:
    """Drop the runs that are too old, and a full store's older half. Each store is looked at once a day."""
    for store in CheckpointStore.all(state_dir):
        stamp = store.folder / "tidied"
        with suppress(OSError, CheckpointError):  # the next run tries again
            if not stamp.exists():
                stamp.touch()
            elif stamp.stat().st_mtime < time.time() - _DAY:
                with store.locked(waits=False):
                    stamp.touch()
                    _tidy(store)


def _tidy(store: CheckpointStore) -> None:
    journals = sorted(store.folder.glob("runs/*.jsonl"), key=os.path.getmtime)
    dropped = sum(os.path.getmtime(path) < time.time() - KEEP_DAYS * _DAY for path in journals)
    if dropped == len(journals):
        shutil.rmtree(store.folder)
        return
    if store.size() > MAX_STORE_BYTES * 0.8:
        dropped = max(dropped, len(journals) // 2)
    for path in journals[:dropped]:
        path.unlink()
    if dropped:
        store.keep_only(mark.checkpoint for run in runs_in([store]) for mark in run.marks)


def _read(store: CheckpointStore, path: Path) -> RecordedRun | None:
    entries = []
    with suppress(FileNotFoundError):  # it has just been dropped
        for line in path.read_bytes().splitlines():
            with suppress(ValueError):
                entries.append(json.loads(line))
    if not entries or "project" not in entries[0]:
        return None
    first = entries[0]
    run = RecordedRun(store, Project(*first["project"]), first["session"], first["started"], first["is_undo"])
    for entry in entries:
        if "call" in entry:
            run.marks[-1].calls.append(CallSummary(*entry["call"]))
            run.marks[-1].is_idle = False
        else:
            run.marks.append(Mark(Checkpoint(*entry["checkpoint"]), is_idle="is_idle" in entry))
        if "is_end" in entry:
            run.has_ended = True
            break
    return run
