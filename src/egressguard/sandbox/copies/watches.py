"""Waiting for a folder to change, or for the sandbox to end."""

import os
import select
import struct
from contextlib import suppress

from egressguard.core import syscalls
from egressguard.sandbox.copies.places import Place

NEW_NAMES = 0x80 | 0x100  # inotify: moved there, made
_CHANGES = NEW_NAMES | 0x2 | 0x4 | 0x8 | 0x40 | 0x200  # and written, attributes, closed, moved away, deleted
_EVENT = struct.Struct("iIII")


class Watches:
    """inotify. Editors can use up a user's share of it, and then we look all the time."""

    def __init__(self, events: int = _CHANGES) -> None:
        self._events, self.are_complete = events, True
        self._places: dict[int, set[Place | None]] = {}
        try:
            self._descriptor = syscalls.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
        except OSError:
            self._descriptor, self.are_complete = os.eventfd(0, os.EFD_NONBLOCK), False

    def add(self, folder: str, place: Place | None) -> bool:
        """Whether the watch is new."""
        try:
            watch = syscalls.call("inotify_add_watch", self._descriptor, os.fsencode(folder), self._events)
        except OSError:
            self.are_complete = self.are_complete and not os.path.isdir(folder)
            return False
        is_new = place not in self._places.setdefault(watch, set())
        self._places[watch].add(place)
        return is_new

    def wait(self, sandbox: int, seconds: float) -> bool:
        waiting = select.poll()
        for descriptor in (sandbox, self._descriptor):
            waiting.register(descriptor, select.POLLIN)
        return bool(waiting.poll(seconds * 1000))

    def changed(self) -> set[Place | None]:
        events, at = b"", 0
        changed: set[Place | None] = set()
        with suppress(BlockingIOError):
            events = os.read(self._descriptor, 1 << 22)
        while at < len(events):
            watch, _, _, length = _EVENT.unpack_from(events, at)
            at += _EVENT.size + length
            if watch < 0:  # some were dropped
                return changed.union(*self._places.values())
            changed |= self._places.get(watch, set())
        return changed


def has_ended(process: int, seconds: float | None = 0) -> bool:
    waiting = select.poll()
    waiting.register(process, select.POLLIN)
    return bool(waiting.poll(seconds and seconds * 1000))
