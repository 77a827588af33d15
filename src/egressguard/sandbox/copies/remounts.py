"""Linux takes a mount off when its path is replaced from outside, as by an editor that saves. This puts it back.

Until then the command has the real file, so that is done on a thread of its own, which never waits for git.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from egressguard.sandbox.copies.places import Place, Places
from egressguard.sandbox.copies.watches import NEW_NAMES, Watches, has_ended
from egressguard.sandbox.files.contents import is_at
from egressguard.sandbox.files.mounts import ROOT, Access, Mount, mount_in

_UNWATCHED_SECONDS, _WATCHED_SECONDS, _REST_SECONDS = 0.05, 1, 0.005


class Remounts:
    namespace: int  # the sandbox's, once it has been made

    def __init__(self, places: Places) -> None:
        self._mounts = mounts = places.view.mounts
        self._copied = {place.real: place for place in places.copies}
        self.failed: str | None = None
        self._lock = threading.Lock()
        # Each file is held open, so that no new one can be given its number.
        self._known: dict[Mount, int | None] = {}  # what was at the path when the keeper last looked
        self._covered: dict[Mount, int | None] = {}  # what was there when it was last mounted on again
        for layer in mounts.layers:
            around = mounts.over(layer.path.parent).access
            is_guard = layer.access > Access.READ or (layer.access > Access.WRITE and around is Access.WRITE)
            if layer.path != ROOT and around in (Access.WRITE, Access.READ) and (is_guard or self.place_of(layer)):
                self._known[layer] = _opened(str(layer.path))

    def place_of(self, layer: Mount) -> Place | None:
        return self._copied.get(str(layer.path))

    def path_of(self, layer: Mount) -> str:
        if place := self.place_of(layer):
            return place.real
        return str(layer.path)

    def folders(self) -> set[str]:
        return {str(layer.path.parent) for layer in list(self._known)}

    def replaced(self) -> list[Mount]:
        """Those with something else at their path than the keeper knows of."""
        with self._lock:
            return [layer for layer, file in self._known.items() if not is_at(self.path_of(layer), file)]

    def moved_to(self, layer: Mount) -> str | None:
        """Where a place is now, if the folder around it has moved. Its mount has gone with it."""
        with self._lock:
            place, file = self.place_of(layer), self._known.get(layer)
            if place and not place.is_main and file is not None:
                path = os.readlink(f"/proc/self/fd/{file}")
                if os.path.basename(path) == layer.path.name and is_at(path, file):
                    return path
        return None

    def fits(self, layer: Mount) -> bool:
        """Whether what is at its path can take the mount."""
        path, place = self.path_of(layer), self.place_of(layer)
        if not os.path.lexists(path) or os.path.islink(path):
            return False
        return not place or os.path.isdir(path) == os.path.isdir(place.copy)

    def take_note(self, layer: Mount) -> None:
        with self._lock:
            _open_anew(self._known, layer, self.path_of(layer))

    def forget(self, layer: Mount) -> None:
        with self._lock:
            del self._known[layer]

    def cover(self, layer: Mount) -> None:
        with self._lock:
            path = self.path_of(layer)
            if layer in self._known and not is_at(path, self._covered.get(layer)):
                _open_anew(self._covered, layer, path)
                layers = [layer._replace(path=Path(path)), *sorted(self._mounts.below(Path(path)))]
                if not mount_in(self.namespace, layers):
                    self.failed = f"{path} was replaced, and could not be covered again"

    def keep_up(self, sandbox: int, must_wait: Callable[[Place], bool]) -> None:
        """Until the sandbox has ended. The keeper comes to each of them too, only later."""
        watches = Watches(NEW_NAMES)
        for folder in self.folders():
            watches.add(folder, None)
        while not has_ended(sandbox, _REST_SECONDS):
            watches.changed()
            for layer in self.replaced():
                place = self.place_of(layer)
                if self.fits(layer) and not self.moved_to(layer) and not (place and must_wait(place)):
                    self.cover(layer)
            watches.wait(sandbox, _WATCHED_SECONDS if watches.are_complete else _UNWATCHED_SECONDS)


def _open_anew(files: dict[Mount, int | None], layer: Mount, path: str) -> None:
    old, files[layer] = files.get(layer), _opened(path)
    if old is not None:
        os.close(old)


def _opened(path: str) -> int | None:
    with suppress(OSError):
        return os.open(path, os.O_PATH | os.O_NOFOLLOW)
    return None
