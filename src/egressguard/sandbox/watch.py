"""What the keeper does: it renews mounts that were knocked off, and undoes changes that no mount prevents."""

import os
import select
import signal
import socket
import struct
import time
from collections import Counter
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from egressguard.core import syscalls
from egressguard.sandbox.git_advice import GitAdvice
from egressguard.sandbox.guarding import Guarding
from egressguard.sandbox.mounts import Access, Mount
from egressguard.sandbox.originals import Restorer

_MAX_UNDONE, _MAX_UNDONE_EACH = 10_000, 50
_CHANGES = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200  # inotify: written, attributes, closed, moved, made, deleted
_LOOK_SECONDS = 1
_SAVE_SECONDS = 1  # for which an editor may leave a file missing
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_CLONE, _EMPTY_PATH, _RECURSIVE = 1, 0x1000, 0x8000
_READ_ONLY_NO_DEVICES, _BOTH_BY_DESCRIPTOR = 0x1 | 0x4, 0x4 | 0x40


class Watch:
    """Renaming a file from outside takes its mount off. So can a process with a mount namespace of its own, and once
    the sandbox has had one of those, a replaced file is no longer taken for the user's."""

    def __init__(self, guarding: Guarding, aside: Path) -> None:
        self._guarding, view = guarding, guarding.view
        self._restorer = Restorer(guarding, aside)
        self._advice = GitAdvice(guarding)
        self._is_nested = False
        self._vital = {*view.own_code, *filter(Path.is_dir, view.own_hidden)}
        wanted = {*guarding.mounted, *view.listed["read_only"], *self._vital}
        # Each is held open, so that no new file can be given its number.
        self._held = {
            layer: os.open(layer.path, os.O_PATH)
            for layer in view.mounts.layers
            if (layer.path in wanted or layer.access >= Access.EMPTIED) and os.path.exists(layer.path)
        }
        self._missing_since: dict[Mount, float] = {}
        self._replaced: list[str] = []
        self._stopped: str | None = None
        self._keep_mounted_files()

    def keep(self, channel: socket.socket, sandbox: int, mounts: int) -> dict[str, Any]:
        """Until the sandbox has ended. `sandbox` is a pidfd of its process 1, and `mounts` its mount namespace."""
        self._channel, self._mounts = channel, mounts
        try:
            self._watch_until_stopped(sandbox)
        except Exception as error:
            self._stopped = f"watching its files failed with {type(error).__name__}"
        with suppress(ProcessLookupError):
            syscalls.pidfd_send_signal(sandbox, signal.SIGKILL)
        select.select([sandbox], [], [])
        self._look(finally_=True)  # first what is known, since the search may take long
        known = set(self._guarding.launch_points.sites)
        self._guarding.launch_points.search()
        if known != self._guarding.launch_points.sites:
            self._look(finally_=True)
        undone = [item._asdict() for item in self._restorer.undone]
        return {"advice": self._advice.lines(), "undone": undone, "replaced": self._replaced, "stopped": self._stopped}

    def _watch_until_stopped(self, sandbox: int) -> None:
        changes = []
        with suppress(OSError):  # editors can use up a user's share, and then we look more often
            changes.append(syscalls.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC))
        next_search = time.monotonic() + _LOOK_SECONDS
        watched: set[Path] = set()
        while not self._stopped:
            if (started := time.monotonic()) > next_search:
                self._guarding.launch_points.search(ask_git=False)
                next_search = time.monotonic() + max(_LOOK_SECONDS, 50 * (time.monotonic() - started))
            started = time.monotonic()
            self._look()
            folders = self._restorer.folders | {layer.path.parent for layer in self._held}
            for descriptor, folder in product(changes, folders):
                with suppress(OSError):  # without a watch, it is still looked at every second
                    syscalls.call("inotify_add_watch", descriptor, os.fsencode(folder), _CHANGES)
            # A busy folder takes a fifth of a core at most.
            if select.select([sandbox], [], [], min(_LOOK_SECONDS, 4 * (time.monotonic() - started)))[0]:
                return
            if folders <= watched:  # a new one may have changed before its watch began
                select.select([*changes, sandbox], [], [], _LOOK_SECONDS if changes else _LOOK_SECONDS / 10)
            watched = folders
            for descriptor in changes:
                with suppress(BlockingIOError):
                    os.read(descriptor, 1 << 20)

    def _look(self, *, finally_: bool = False) -> None:
        moved = [layer for layer, held in self._held.items() if not _is_at(layer.path, held)]
        with suppress(OSError):  # asked after the look, since the message is sent before any such move
            self._is_nested = self._is_nested or bool(self._channel.recv(1, socket.MSG_DONTWAIT))
        for layer in moved:
            self._mount_was_lost(layer, finally_)
        self._keep_mounted_files()
        self._restorer.restore(self._guarding.launch_points.find(), finally_=finally_)
        # A command that goes on would have its file in place for much of the time.
        counts = Counter(item.path for item in self._restorer.undone)
        if not finally_ and (counts.total() > _MAX_UNDONE or max(counts.values(), default=0) > _MAX_UNDONE_EACH):
            self._stopped = "it kept changing files that could start programs outside"

    def _keep_mounted_files(self) -> None:
        """While its mount is on, only the user can have changed a file."""
        for layer, held in self._held.items():
            if layer.path in self._guarding.mounted and layer.path.is_file():
                self._restorer.accept(layer.path, only=os.fstat(held))

    def _mount_was_lost(self, layer: Mount, finally_: bool) -> None:
        path, guarding = layer.path, self._guarding
        is_suspect = self._is_nested and any(map(guarding.view.mounts.is_writable, path.parents))
        if not (is_suspect or os.path.lexists(path)):
            gone_for = time.monotonic() - self._missing_since.setdefault(layer, time.monotonic())
            if path not in guarding.mounted or (gone_for < _SAVE_SECONDS and not finally_):
                return
            self._restorer.forget(path)
        self._missing_since.pop(layer, None)
        os.close(self._held.pop(layer))
        if is_suspect and path in self._vital:
            self._stopped = f"{path}, which the proxy depends on, was replaced"
        elif is_suspect and not (path in guarding.mounted and self._restorer.knows(path)):
            self._replaced.append(str(path))
        if path in guarding.mounted and (is_suspect or not os.path.lexists(path)):
            guarding.mounted.remove(path)
            return
        with suppress(OSError):
            self._held[layer] = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        if not (finally_ or _mount_again(self._mounts, layer)) and path in guarding.mounted:
            guarding.mounted.remove(path)
            self._restorer.accept(path)


def _is_at(path: Path, held: int) -> bool:
    try:
        return os.path.samestat(os.lstat(path), os.fstat(held))
    except OSError:
        return False


def _mount_again(mounts: int, layer: Mount) -> bool:
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    status = 1
    try:
        syscalls.setns(mounts)
        target = syscalls.open_resolving(os.fsencode(layer.path), syscalls.RESOLVE_NO_SYMLINKS)
        if layer.access is not Access.READ and layer.path.is_dir():
            syscalls.call("mount", b"tmpfs", os.fsencode(layer.path), b"tmpfs", 0, None)
        else:
            source = target if layer.access is Access.READ else os.open(os.devnull, os.O_PATH)
            tree = syscalls.call("syscall", _OPEN_TREE, source, b"", _CLONE | _EMPTY_PATH | _RECURSIVE)
            attributes = struct.pack("4Q", _READ_ONLY_NO_DEVICES, 0, 0, 0)
            syscalls.call("syscall", _MOUNT_SETATTR, tree, b"", _EMPTY_PATH | _RECURSIVE, attributes, len(attributes))
            syscalls.call("syscall", _MOVE_MOUNT, tree, b"", target, b"", _BOTH_BY_DESCRIPTOR)
        status = 0
    finally:
        os._exit(status)
