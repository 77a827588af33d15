"""The process that keeps the copies in step and the mounts on. It has a session of its own, to outlast `run`."""

import json
import os
import resource
import shlex
import shutil
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypedDict, cast

from egressguard.core import forks, log, syscalls
from egressguard.core.errors import UsageError
from egressguard.sandbox.copies import held, review
from egressguard.sandbox.copies.copies import Copies
from egressguard.sandbox.copies.places import Place, Places
from egressguard.sandbox.copies.remounts import Remounts
from egressguard.sandbox.copies.watches import Watches, has_ended
from egressguard.sandbox.files import contents
from egressguard.sandbox.files.git import History
from egressguard.sandbox.files.mounts import Access, Mount, mount_in
from egressguard.sandbox.files.workspace import Workspace

_READY, _NO_BROKER = b".", b"-"
_QUIET_SECONDS, _BUSY_SECONDS, _IDLE_SECONDS = 0.03, 0.2, 1
_MISSING_SECONDS = 1  # for which an editor or git may leave a place missing


class FilesReport(TypedDict, total=False):
    """What became of the files, for the run's summary."""

    held: list[dict[str, Any]]  # this run's changes that could start programs outside
    earlier: int  # how many of other runs still wait
    unreached: dict[str, str]  # hidden paths that an approved write was for, and where each write went
    arrived: list[str]  # files that can start programs, and that git changed
    left: list[str]  # the sandbox's own folders, where they have files
    stopped: str | None  # why the command was stopped
    advice: str | None  # for a command that failed


class Keeper:
    """`run`'s end of it."""

    def __init__(self, places: Places, copies: Copies, workspace: Workspace, *, is_monitored: bool) -> None:
        """Call this before adopting orphans, since the keeper is not to be ended with them."""
        self._channel, theirs = socket.socketpair()
        self._report = b""
        self._reading: threading.Thread | None = None
        asker = syscalls.pidfd_open(os.getpid()) if review.can_ask() else None

        def keep() -> None:
            self._channel.close()
            _Keeping(places, copies, workspace, theirs).keep(asker, is_monitored=is_monitored)

        def detach() -> None:
            os.setsid()
            forks.fork(keep, name="the keeper of the sandbox's files")

        os.waitpid(forks.fork(detach), 0)
        theirs.close()

    def watch(self, sandbox_pid: int, *, has_broker: bool) -> None:
        """Returns once all is mounted."""
        descriptors = [syscalls.pidfd_open(sandbox_pid), os.open(f"/proc/{sandbox_pid}/ns/mnt", os.O_RDONLY)]
        with suppress(ConnectionError):
            socket.send_fds(self._channel, [_READY if has_broker else _NO_BROKER], descriptors)
            if self._channel.recv(1) == _READY:
                for descriptor in descriptors:
                    os.close(descriptor)
                return
        raise UsageError("the sandbox's private copies could not be mounted")

    def stop_if_it_dies(self, stop: Callable[[], None]) -> None:
        def read() -> None:
            with suppress(OSError), self._channel.makefile("rb") as stream:
                self._report = stream.readline()
            if not self._report:
                stop()

        self._reading = threading.Thread(target=read, daemon=True)
        self._reading.start()

    def note_nesting(self) -> None:
        with suppress(OSError):
            self._channel.send(_READY)

    def finish(self) -> FilesReport:
        """Its report, once the sandbox has ended."""
        if self._reading is None:
            with suppress(OSError):
                self._channel.shutdown(socket.SHUT_WR)
                self._channel.recv(1)
            return {}
        self._reading.join()
        if not self._report:
            return {"stopped": "the keeper of its files has died"}
        return cast(FilesReport, json.loads(self._report))


class _Keeping:
    """A mount comes off when its path is replaced from outside. A process with a mount namespace of its own can do
    that too, so once the sandbox has had one of those, what turns up in a mount's place is left to the review."""

    def __init__(self, places: Places, copies: Copies, workspace: Workspace, channel: socket.socket) -> None:
        nothing = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1):  # these are the command's
            os.dup2(nothing, stream)
        os.chdir("/proc")  # a link through /proc/self/cwd must not look to us like one into the project
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        self._places, self._copies, self._workspace, self._channel = places, copies, workspace, channel
        self._view = view = places.view
        copies.history = History(view.repository)
        self._vital = {*view.own_code, *filter(Path.is_dir, view.own_hidden)}
        self._is_nested = False
        self._stopped: str | None = None
        self._missing_since: dict[Mount, float] = {}
        self._take_stock()

    def _take_stock(self) -> None:
        """Of what is there before the command starts."""
        self._review = review.Review(self._places, self._copies, self._workspace)
        self._remounts = Remounts(self._places)

    def keep(self, asker: int | None, *, is_monitored: bool) -> None:
        report = None
        message, descriptors, _, _ = socket.recv_fds(self._channel, 1, 2)
        if message == _NO_BROKER:
            self._places.give_up_tracked()
            self._take_stock()
        if descriptors:
            sandbox, namespace = descriptors
            self._remounts.namespace = namespace
            syscalls.become_owner_of(namespace)  # to mount there, and so that no file's mode can keep us out
            if mount_in(namespace, self._view.mounts.late()):
                self._renew_mounts()
                self._channel.send(_READY)
                self._follow(sandbox)
                report = self._conclude(asker, is_monitored)
        self._view.mounts.clean_up()
        if report:
            report["left"] = self._workspace.left_files()
            self._name_stray_worktrees()
            self._name_committed()
        if self._workspace.is_last():
            self._workspace.remove_placeholders()
        self._workspace.release()
        os.dup2(0, 2)
        with suppress(OSError):
            if report:
                self._channel.sendall(json.dumps(report).encode() + b"\n")
            self._channel.close()
            self._workspace.expire()

    def _follow(self, sandbox: int) -> None:
        """Until the sandbox has ended. `sandbox` is a pidfd of its process 1."""
        try:
            self._follow_until_stopped(sandbox)
        except Exception as error:
            self._stopped = f"keeping its files failed with {log.describe(error)}"
        with suppress(ProcessLookupError):
            syscalls.pidfd_send_signal(sandbox, signal.SIGKILL)
        has_ended(sandbox, None)

    def _follow_until_stopped(self, sandbox: int) -> None:
        if has_ended(sandbox, _QUIET_SECONDS):  # a short command need not wait for the watches
            return
        watches, copies = Watches(), self._copies
        repository = self._view.repository
        for folder in self._remounts.folders():
            watches.add(folder, None)
        if repository:
            watches.add(str(repository.own), None)
        threading.Thread(target=self._remounts.keep_up, args=(sandbox, copies.has_removed), daemon=True).start()
        stale = set(self._places.copies)
        while not self._stopped:
            started = time.monotonic()
            stale |= self._renew_mounts()
            stale = self._sync(stale, watches)
            self._review.note_approved()
            copies.name()
            copies.save()
            is_busy = stale or copies.unnamed or self._missing_since or not watches.are_complete
            # A busy folder takes a fifth of a core at most.
            if has_ended(sandbox, min(_IDLE_SECONDS, 4 * (time.monotonic() - started))):
                return
            if watches.wait(sandbox, _BUSY_SECONDS if is_busy else _IDLE_SECONDS):
                stale |= self._renew_mounts()
                has_ended(sandbox, _QUIET_SECONDS)
            changed = watches.changed()
            if None in changed or copies.unnamed:  # HEAD may have moved
                stale |= {place for place in self._places.copies for path in copies.held if path.startswith(place.real)}
            stale |= {place for place in self._places.copies if place in changed or not watches.are_complete}

    def _sync(self, stale: set[Place], watches: Watches) -> set[Place]:
        """Returns those that need another look."""
        copies, again = self._copies, set()
        copies.refresh()
        for place in filter(stale.__contains__, list(self._places.copies)):
            is_missing = any(self._remounts.place_of(layer) is place for layer in self._missing_since)
            if is_missing and (os.path.lexists(place.real) or not copies.has_removed(place)):
                continue
            if not copies.sync(place):
                again.add(place)
            folders = copies.folders[place] or [os.path.dirname(place.real), os.path.dirname(place.copy)]
            if sum(watches.add(folder, place) for folder in folders):  # it may have changed before its watch began
                again.add(place)
        return again

    def _renew_mounts(self, *, is_over: bool = False) -> set[Place]:
        lost = self._remounts.replaced()
        with suppress(OSError):  # asked after the look, since the message is sent before any such move
            self._is_nested = self._is_nested or bool(self._channel.recv(1, socket.MSG_DONTWAIT))
        places = {place for layer in lost if (place := self._mount_again(layer, is_over))}
        if not is_over:
            self._stopped = self._stopped or self._remounts.failed
        return places

    def _mount_again(self, layer: Mount, is_over: bool) -> Place | None:
        """Returns the place, if it has a copy that needs a look."""
        path, place = self._remounts.path_of(layer), self._remounts.place_of(layer)
        if place and (moved_to := self._remounts.moved_to(layer)):
            place.real = moved_to
            return place
        may_be_the_commands = self._is_nested and any(map(self._view.mounts.is_writable, layer.path.parents))
        if may_be_the_commands and layer.path in self._vital:
            self._stopped = f"{path}, which the proxy depends on, was replaced"
        if place:
            return self._mount_copy_again(layer, place, is_over, may_be_the_commands)
        if self._remounts.fits(layer):
            self._cover(layer, is_over)
            if may_be_the_commands and layer.access is Access.READ:
                self._review.suspect_file(path)
        return None

    def _mount_copy_again(self, layer: Mount, place: Place, is_over: bool, may_be_the_commands: bool) -> Place | None:
        path, was_missing, is_new = place.real, layer in self._missing_since, self._copies.has_removed(place)
        if not os.path.lexists(path) and not is_over:
            since = self._missing_since.setdefault(layer, time.monotonic())
            if place.is_tracked or time.monotonic() - since < _MISSING_SECONDS:  # a switch may bring it back
                return None
            if place.is_main and os.path.isdir(place.copy) and os.path.isdir(layer.path.parent):
                self._workspace.make_placeholders([layer.path])
        if not self._remounts.fits(layer):
            self._missing_since.pop(layer, None)
            self._copies.sync(place)
            self._places.copies.remove(place)
            self._review.adopt(path, is_new=is_new)
            self._remounts.forget(layer)
            return None
        if is_new:
            if not (is_over or _is_taken_over(path)):
                self._missing_since.setdefault(layer, time.monotonic())
                return None
            self._review.suspect(place, may_be_the_commands=True)
            self._copies.sync(place)  # or the command would find it empty
        self._missing_since.pop(layer, None)
        self._cover(layer, is_over)
        if may_be_the_commands or was_missing or is_new:
            self._review.suspect(place, may_be_the_commands=may_be_the_commands or is_new)
        return place

    def _cover(self, layer: Mount, is_over: bool) -> None:
        self._remounts.take_note(layer)
        if not is_over:
            self._remounts.cover(layer)

    def _conclude(self, asker: int | None, is_monitored: bool) -> FilesReport:
        copies, workspace = self._copies, self._workspace
        self._renew_mounts(is_over=True)
        copies.refresh()
        for place in self._places.copies:
            for _ in range(3):
                if copies.sync(place, is_between_runs=True):
                    break
                time.sleep(_BUSY_SECONDS)
            else:
                log.warning(f"{place.real} is busy, so changes to it wait in {place.copy} for the next run")
        copies.name(at_once=True, aloud=False)
        copies.save()
        changes = {str(change.path): (change.state, change) for change in copies.reported.values()}
        for change in self._review.changes():
            changes[str(change.path)] = (held.MONITORED if is_monitored else change.state, change)
            if not is_monitored:
                change.save()
        will_ask = asker is not None and not has_ended(asker)
        if workspace.is_last():
            shutil.rmtree(workspace.shared / "confirmed", ignore_errors=True)
            if not (will_ask or is_monitored):
                for change in review.set_aside_what_is_new(workspace.shared):
                    changes[str(change.path)] = (change.state, change)
        return {
            "held": [
                {"path": path, "state": state, "settings": change.keys, "copy": str(change.folder / "new")}
                for path, (state, change) in changes.items()
            ],
            # A run that lost its terminal could not say what it had set aside.
            "earlier": len({str(change.path) for change in held.load(workspace.shared)} - changes.keys()),
            "unreached": self._approved_but_hidden(),
            "arrived": sorted(copies.arrived),
            "stopped": self._stopped,
        }

    def _name_stray_worktrees(self) -> None:
        """At the end of every run, since git outside takes them for removed."""
        strays = self._view.stray_worktrees()
        self._workspace.keep_for_good(bool(strays))
        for path, kept in strays.items():
            move = shlex.join(["mv", "-T", str(kept), str(path)])
            log.warning(f"the worktree {path} exists only in the sandbox. To bring it out, run: {move}")

    def _name_committed(self) -> None:
        """At the end of every run, since git outside takes the real file for an edit that undoes the commit."""
        history = self._copies.history
        for change in self._copies.held.values():
            with suppress(UsageError):
                if history and change.new and not change.keys and history.is_committed(change.path, change.new.data):
                    accept = shlex.join(["egressguard", "changes", "--accept", str(change.path)])
                    log.warning(f"a held change is in a commit, and `git commit -a` would revert it until: {accept}")

    def _approved_but_hidden(self) -> dict[str, str]:
        """The command could not read the real file, so its version must not replace that. Each is where it is kept."""
        mounts, found = self._view.mounts, {}
        for _, path in self._copies.approvals.approved():
            if mounts.over(path).access is Access.PRIVATE and (kept := mounts.backing(path)) and os.path.lexists(kept):
                found[str(path)] = str(kept)
        return found


def _is_taken_over(path: str) -> bool:
    """Whoever made the file could otherwise write it under the mount, by a descriptor or a link that it has kept."""
    try:
        contents.unlink_from_others(path)
    except OSError:
        return False
    return True
