"""Finds the folders that hold something of interest. A folder that has not changed since the last run is not read."""

import errno
import marshal
import os
import time
from collections import Counter
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from egressguard.core import log
from egressguard.core.errors import UsageError
from egressguard.sandbox.files import contents
from egressguard.sandbox.files.mounts import Access
from egressguard.sandbox.files.view import View

GIT_FOLDER = "/"  # stands among the names of a folder that is git's own
WHOLE = 200  # the depth to which a project is searched
_SETTLED_NS = 2_000_000_000  # a change within the clock's last tick would leave the time as it is
_MANY_LINKS = 1000


class Scan:
    def __init__(self, roots: dict[str, int], names: set[str], skipped: Container[str]) -> None:
        """`roots` has the depth to which each is searched."""
        self._roots, self._names, self._skipped = roots, names, skipped
        self._known: dict[str, tuple[int, int, list[str], list[str]]] = {}
        self._is_changed = False
        self.unread: list[str] = []

    def first(self, cache: Path, view: View) -> dict[str, list[str]]:
        """As `sites`. Afterwards each hard link in the project to a file elsewhere is hidden, or is a link no more."""
        question = [sorted(self._names), sorted(map(str, view.closed))]
        with suppress(OSError, ValueError, EOFError, TypeError):
            asked, known = marshal.loads(cache.read_bytes())
            if asked == question:
                self._known = known
        linked: dict[str, os.stat_result] = {}
        sites = self.sites(linked)
        self._hide_links(linked, view)
        found = Counter(map(_inode, linked.values()))
        whole = tuple(f"{root}/" for root, depth in self._roots.items() if depth == WHOLE)
        shared = [path for path, status in linked.items() if found[_inode(status)] < status.st_nlink]
        self._separate([path for path in shared if path.startswith(whole) and view.mounts.is_writable(Path(path))])
        if self._is_changed:
            draft = cache.with_suffix(f".{os.getpid()}")
            draft.write_bytes(marshal.dumps((question, self._known)))
            draft.replace(cache)
        return sites

    def sites(self, linked: dict[str, os.stat_result] | None = None) -> dict[str, list[str]]:
        """Each folder that holds any of the names, with those. Files with several links are added to `linked`."""
        before, self._known = self._known, {}
        sites, settled = {}, time.time_ns() - _SETTLED_NS
        waiting = list(self._roots.items())
        while waiting:
            folder, depth = waiting.pop()
            try:
                status = os.lstat(folder)
                entry = before.get(folder)
                if not entry or entry[0] != status.st_ctime_ns or entry[1] != status.st_ino:
                    entry = (status.st_ctime_ns, status.st_ino, *self._read(folder, linked))
                    self._is_changed = True
            except OSError as error:
                if error.errno == errno.EACCES:
                    self.unread.append(folder)
                continue
            if entry[0] < settled:
                self._known[folder] = entry
            if entry[3]:
                sites[folder] = entry[3]
            for name in entry[2]:
                if depth and (below := f"{folder}/{name}") not in self._skipped:
                    waiting.append((below, depth - 1))
        return sites

    def _read(self, folder: str, linked: dict[str, os.stat_result] | None) -> tuple[list[str], list[str]]:
        folders, names = [], set()
        for entry in os.scandir(folder):
            names.add(entry.name)
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.name)
            elif linked is not None and entry.is_file(follow_symlinks=False):
                with suppress(FileNotFoundError):
                    if (status := entry.stat(follow_symlinks=False)).st_nlink > 1:
                        linked[entry.path] = status
        found = list(names & self._names)
        if "HEAD" in names and ("commondir" in names or {"objects", "refs"} <= names):
            found.append(GIT_FOLDER)
        return folders, found

    def _hide_links(self, linked: dict[str, os.stat_result], view: View) -> None:
        """Another name for a hidden file is hidden too."""
        if not linked:
            return
        hidden = set()
        for top in view.closed:
            with suppress(PermissionError):
                for path, status in contents.walk(str(top)):
                    if status.st_nlink > 1 and not view.mounts.is_visible(Path(path)):
                        hidden.add(_inode(status))
        for path, status in linked.items():
            if _inode(status) in hidden and view.mounts.is_writable(Path(path)):
                view.mounts.put(Path(path), Access.HIDDEN)
                self._known.pop(os.path.dirname(path), None)  # the next run must find it again

    def _separate(self, files: list[str]) -> None:
        """uv and pnpm link a project's packages to their cache, and so to every other project."""
        if len(files) > _MANY_LINKS:
            log.info(f"copying {len(files)} files that are hard links to files outside the project; this is done once")
        for path in files:
            try:
                contents.unlink_from_others(path)
            except FileNotFoundError:
                continue
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise UsageError(f"{path} is a hard link, and can't be copied: {error.strerror}") from None
                self._known.pop(os.path.dirname(path), None)
                if os.access(path, os.W_OK):
                    log.warning(f"{path} stays a hard link to a file outside the project: {error.strerror}")


def _inode(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
