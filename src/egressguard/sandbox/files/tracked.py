"""Lets git replace a tracked file that has a copy mounted on it, which Linux would refuse as busy.

Git removes a file and then creates it. The broker is asked about both calls, and they are carried out on the copy:
the first leaves it empty and marked as removed, and the second opens it. So the mount never comes off.
"""

import os
import stat
from collections.abc import Sequence

from egressguard.sandbox.files import contents
from egressguard.sandbox.files.places import Place


class TrackedFiles:
    """Each method takes an O_PATH descriptor of the file as the caller sees it, so a read-only mount still counts."""

    def __init__(self, places: Sequence[Place]) -> None:
        self._copies = [place.copy for place in places if place.is_tracked]
        self.names = {os.fsencode(os.path.basename(copy)) for copy in self._copies}
        self.calls: list[str] = []  # each of them is slower for it, so the broker is asked only where there is need
        if self._copies:
            self.calls += ["unlink", "openat"]
        if any(place.is_tracked and not place.is_main for place in places):
            self.calls.append("unlinkat")  # for `rm -r` of the folder around it

    def is_one(self, file: int) -> bool:
        status = os.fstat(file)
        return stat.S_ISREG(status.st_mode) and any(contents.is_at(copy, file) for copy in self._copies)

    def remove(self, file: int) -> None:
        os.chmod(f"/proc/self/fd/{file}", contents.REMOVED.mode)
        os.truncate(f"/proc/self/fd/{file}", 0)

    def create(self, file: int, mode: int) -> int:
        """A descriptor for writing it."""
        status = os.fstat(file)
        if status.st_mode != contents.REMOVED.mode or status.st_size:
            raise FileExistsError
        os.chmod(f"/proc/self/fd/{file}", mode & 0o755)
        return os.open(f"/proc/self/fd/{file}", os.O_WRONLY)
