"""The guarded paths inside a folder that is deleted, moved or filled whole.

Where we can see the folder's content, that decides. Where we can't, as for an agent in a container or for an archive,
the folder is taken to hold whatever a pattern spells out below it: `data` holds `./data/keep/**`, and any `.github`
holds `**/.github/workflows/**`. No folder is taken to hold `**/*.pem`, or nothing could be deleted.
"""

import glob
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from egressguard.catalog.autorun import Autorun
from egressguard.core.home import expand_home
from egressguard.policy import PathResource, Ruleset, resolve_path
from egressguard.policy.globs import path_glob
from egressguard.policy.patterns import ResourcePattern, ToolPattern
from egressguard.shell.options import words

MAX_ENTRIES = 10_000  # that are looked at in one folder, nearest first

_MAX_MATCHES = 20  # for one pattern in one folder
_CHOICE = re.compile(r"\{([^{}]*,[^{}]*)\}")
_INSTALLED = words("node_modules .venv venv site-packages __pycache__ .tox .terraform vendor")


class Folder(NamedTuple):
    path: str
    source: str  # the folder on disk whose content is deleted or copied, or "" if we can't see it
    deletes: bool = False
    is_unseen: bool = False  # it may hold more than `source` does now
    names: str = "*"  # a glob for the files that change
    excluded: tuple[str, ...] = ()  # globs for the names that are left out

    def takes(self, relative: str) -> bool:
        parts = relative.split("/")
        if any(fnmatchcase(part, pattern) for pattern in self.excluded for part in parts):
            return False
        return fnmatchcase(parts[-1], self.names)


class Guarded:
    """Path patterns, each cut at every slash into a folder and what is guarded below it."""

    def __init__(self, patterns: Iterable[str], root: str) -> None:
        self._root = root
        self._regexes: list[ResourcePattern] = []
        self._globs: list[str] = []
        self._below: dict[str, list[str]] = {}
        for pattern in dict.fromkeys(patterns):
            if pattern.startswith("regex:"):
                self._regexes.append(ResourcePattern(pattern, refuses=True))
            else:
                self._globs += [_absolute(choice, root) for choice in _choices(pattern)]
        for pattern in self._globs:
            parts = pattern.removesuffix("/**").split("/")
            for cut in range(1, len(parts)):
                self._below.setdefault("/".join(parts[:cut]), []).append("/".join(parts[cut:]))

    @classmethod
    @lru_cache(maxsize=16)
    def by_autorun(cls, autorun: Autorun, root: str) -> "Guarded":
        at_home = [row for row in autorun.rows if row.startswith("~")]
        anywhere = [f"**/{row}" for row in autorun.rows if not row.startswith(("~", "/"))]
        # /usr/local and its kind are left out, since that is where software is unpacked.
        return cls([*at_home, *anywhere, *(row for row in autorun.rows if row.startswith("/etc/"))], root)

    @classmethod
    def by_rules(cls, ruleset: Ruleset, root: str) -> "Guarded":
        """The paths that a policy refuses to have written or deleted."""
        tools = [ToolPattern(text, refuses=True) for text in ruleset.policy.blocked_tools]
        pairs = [(tool, tool.resource) for tool in tools]
        pairs += [(rule.tool, rule.tool.resource or rule.resource) for rule in ruleset.rules if rule.refuses]
        patterns = []
        for tool, resource in pairs:
            if resource and resource.text != "*" and (tool.matches_name("fs.write") or tool.matches_name("fs.delete")):
                patterns.append(resource.text)
        return cls(patterns, root)

    def spelled_below(self, folder: Folder) -> Iterator[str]:
        """What the patterns say is in the folder, less what we can see is not."""
        resource = resolve_path(folder.path, self._root)
        for head, tails in self._below.items():
            if not self._is_named_by(head, resource):
                continue
            is_spelled = folder.is_unseen and folder.names == "*" and not glob.has_magic(os.path.basename(head))
            for tail in tails:
                found = [tail] if is_spelled else _existing(tail, folder.source)
                yield from (os.path.join(folder.path, name) for name in found if folder.takes(name))

    def found_below(self, folder: Folder) -> Iterator[str]:
        """What a search finds, for patterns that count at any depth. Those are about the project's own files."""
        top = resolve_path(folder.path, self._root).path
        if not (folder.source and (self._globs or self._regexes) and f"{top}/".startswith(f"{self._root}/")):
            return
        paths = [f"{top}/{name}" for name in islice(self._walk(folder.source), MAX_ENTRIES) if folder.takes(name)]
        for pattern in self._globs:
            yield from islice(filter(path_glob(pattern), paths), _MAX_MATCHES)
        for regex in self._regexes:
            matches = (path for path in paths if regex.matches(PathResource(path, self._root, path)))
            yield from islice(matches, _MAX_MATCHES)

    def _is_named_by(self, head: str, resource: PathResource) -> bool:
        if head == "/**":
            return resource.path == self._root
        name = os.path.basename(head)
        for path in (resource.path.rstrip("/"), resource.unresolved.rstrip("/")):
            if fnmatchcase(os.path.basename(path), name) and path_glob(head)(path):
                return True
        return head in (resource.path, resource.unresolved)  # the project's own path may hold brackets

    def _walk(self, source: str) -> Iterator[str]:
        """Installed packages are left out, and so are the hidden folders that a clone brought along."""
        waiting = deque([""])
        if os.path.basename(source) in _INSTALLED:
            return
        while waiting:
            relative = waiting.popleft()
            here = os.path.normpath(os.path.join(source, relative))
            is_a_clone = here != self._root and os.path.lexists(f"{here}/.git")
            for entry in _entries(here):
                is_folder = entry.is_dir(follow_symlinks=False)
                if is_a_clone and (entry.name == ".git" or (is_folder and entry.name.startswith("."))):
                    continue
                yield relative + entry.name
                if is_folder and entry.name not in _INSTALLED:
                    waiting.append(f"{relative}{entry.name}/")


def _choices(pattern: str) -> list[str]:
    match = _CHOICE.search(pattern)
    if not match:
        return [pattern]
    before, after = pattern[: match.start()], pattern[match.end() :]
    return [choice for word in match[1].split(",") for choice in _choices(before + word + after)]


def _absolute(pattern: str, root: str) -> str:
    if pattern.endswith("/"):
        pattern += "**"
    if pattern.startswith("**"):
        return f"/{pattern}"
    pattern = re.sub(r"^\$(?:HOME|\{HOME\})", "~", pattern.removeprefix("file://"))
    return os.path.normpath(os.path.join(root, expand_home(pattern)))


def _existing(pattern: str, source: str) -> list[str]:
    if not source:
        return []
    return list(islice(glob.iglob(pattern, root_dir=source, include_hidden=True), _MAX_MATCHES))


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(islice(entries, MAX_ENTRIES))
    except OSError:
        return []
