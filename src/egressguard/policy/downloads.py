"""Where a run may download packages: the user's indexes, and the file hosts that those link to."""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from egressguard.core.errors import UsageError
from egressguard.core.files import write_whole
from egressguard.destinations import Url, parse_url
from egressguard.policy.patterns.urls import readings

MANAGERS = ("pip", "uv", "npm", "pnpm", "yarn", "go")
IS_A_DOWNLOAD = "a package manager downloads from there"
_MAX_FILE_HOSTS = 32  # for one index
_AUDIT = re.compile(r"-/npm/v1/security/(?:advisories/bulk|audits(?:/quick)?)")  # `npm install` posts its list there


class Index(NamedTuple):
    manager: str
    url: Url  # its path ends with a slash

    def page_at(self, url: Url) -> str | None:
        """The rest of the path, if the URL is below this index."""
        return url.path.removeprefix(self.url.path) if _is_below(url, self.url) else None


class Downloads:
    """It grows while the proxy runs, and outlasts a reload."""

    def __init__(self, indexes: Iterable[Index] = (), folder: Path | None = None) -> None:
        """`folder` keeps the file hosts, since a lock file or a cache spares a later install the index's page."""
        self.indexes, self._folder = list(dict.fromkeys(indexes)), folder
        self._areas: dict[Url, bool] = {}  # with whether each may be at a private address
        for index in self.indexes:
            # An index keeps its files beside its pages, as /repository/packages is beside /repository/simple.
            self._areas[_area_of(replace(index.url, path=index.url.path.rstrip("/")))] = True
        self._recall()

    def _recall(self) -> None:
        for index in self.indexes:
            for file in self._file_hosts(index):
                with suppress(OSError, ValueError):
                    self._areas.setdefault(parse_url(file.read_text()), file.suffix == ".private")

    @property
    def areas(self) -> list[Url]:
        return list(self._areas)

    def assume(self, url: Url) -> None:
        """For a replay, which knows only that a request passed as a download."""
        self._areas[replace(url, path="/", query="")] = True
        if audit := _AUDIT.search(url.path):
            self.indexes = list({*self.indexes, Index("npm", replace(url, path=url.path[: audit.start()], query=""))})

    def has_host(self, host: str, port: int) -> bool:
        """For a process other than the proxy, which is the one that sees the links."""
        self._recall()
        return any((area.host, area.port) == (host, port) for area in self.areas)

    def covers(self, method: str, url: Url) -> bool:
        if not self._areas:
            return False
        if method == "POST":
            return any(_AUDIT.fullmatch(index.page_at(url) or "") for index in self.indexes)
        return method in ("GET", "HEAD") and any(_is_below(url, area) for area in self.areas)

    def may_be_private(self, method: str, url: Url) -> bool:
        return self.covers(method, url) and any(self._areas[area] for area in self.areas if _is_below(url, area))

    def add_link(self, index: Index, url: Url, *, is_private: bool) -> None:
        """Only an index that `is_private` itself can lead to a private address."""
        area = _area_of(url)
        if url.scheme not in ("http", "https") or self.covers("GET", url) or not _is_below(url, area):
            return
        if len(self._file_hosts(index)) >= _MAX_FILE_HOSTS:
            return
        self._areas[area] = is_private
        if self._folder:
            name = f"{_digest(index.url)}-{_digest(area)}.{'private' if is_private else 'public'}"
            with suppress(UsageError):  # the next run learns it again
                write_whole(self._folder / name, str(area).encode())

    def _file_hosts(self, index: Index) -> list[Path]:
        return sorted(self._folder.glob(f"{_digest(index.url)}-*")) if self._folder else []


def _area_of(url: Url) -> Url:
    """The host's first folder, since on a storage service that is the bucket."""
    folder, has_more, _ = url.path[1:].partition("/")
    return replace(url, path=f"/{folder}/" if has_more else "/", query="")


def _is_below(url: Url, folder: Url) -> bool:
    if (url.host, url.port, url.scheme) != (folder.host, folder.port, folder.scheme):
        return False
    return all(reading.path.startswith(folder.path) for reading in readings(url))


def _digest(url: Url) -> str:
    return hashlib.sha256(str(url).encode()).hexdigest()[:16]
