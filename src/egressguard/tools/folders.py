"""The guarded paths inside a folder that is deleted, moved or filled whole.

Where we can see the folder's content, that decides. Where we can't, as for an agent in a container or for an archive,
the folder is taken to hold whatever a pattern spells out below it: `data` holds `./data/keep/**`, and any `.github`
holds `**/.github/workflows/**`. No folder is taken to hold `**/*.pem`, or nothing could be deleted.
"""

import glob
import os
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache, partial
from itertools import chain, islice
from typing import NamedTuple

from egressguard.catalog.autorun import Autorun
from egressguard.core.home import expand_home
from egressguard.policy import PathResource, Ruleset
from egressguard.policy.patterns import ResourcePattern, ToolPattern
from egressguard.policy.patterns.globs import Matcher, path_glob
from egressguard.policy.patterns.resources import resolve_from
from egressguard.shell import Deadline
from egressguard.shell.options import words

MAX_ENTRIES = 500_000  # in one folder, at any depth
MAX_CPU_SECONDS = 2  # which leaves time to judge the rest of the call
MAX_GUARDED = 2000  # paths in one folder, each of which then meets the rules

_SAMPLES = 20  # of what is in a folder that a pattern guards whole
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


class TooManyFiles(Exception):
    """A folder could not be searched to its end. The message names the limit."""


class _Pattern(NamedTuple):
    matches: Matcher
    takes_folders_whole: bool = False


class GuardedPaths:
    """Path patterns, each cut at every slash into a folder and what is guarded below it."""

    def __init__(self, patterns: Iterable[str], root: str) -> None:
        self._root = root
        self._texts = list(dict.fromkeys(patterns))
        self._below: dict[str, dict[str, list[str]]] = {}  # by the folder's last name, or "*" if that is a glob
        for pattern in self._globs():
            parts = pattern.removesuffix("/**").split("/")
            for cut in range(1, len(parts)):
                name = "*" if glob.has_magic(parts[cut - 1]) else parts[cut - 1]
                self._below.setdefault(name, {}).setdefault("/".join(parts[:cut]), []).append("/".join(parts[cut:]))

    @classmethod
    @lru_cache(maxsize=16)
    def by_autorun(cls, autorun: Autorun, root: str) -> "GuardedPaths":
        at_home = [row for row in autorun.rows if row.startswith("~")]
        anywhere = [f"**/{row}" for row in autorun.rows if not row.startswith(("~", "/"))]
        # /usr/local and its kind are left out, since that is where software is unpacked.
        return cls([*at_home, *anywhere, *(row for row in autorun.rows if row.startswith("/etc/"))], root)

    @classmethod
    def by_rules(cls, ruleset: Ruleset, root: str, *tools: str) -> "GuardedPaths":
        """The paths that a policy refuses to any of these tools."""
        listed = [ToolPattern(text, refuses=True) for text in ruleset.policy.blocked_tools]
        pairs = [(tool, tool.resource) for tool in listed]
        pairs += [(rule.tool, rule.tool.resource or rule.resource) for rule in ruleset.rules if rule.refuses]
        patterns = []
        for tool, resource in pairs:
            if resource and resource.text != "*" and any(map(tool.matches_name, tools)):
                patterns.append(resource.text)
        return cls(patterns, root)

    def matches(self, path: str) -> bool:
        return any(pattern.matches(path) for pattern in self._patterns)

    def spelled_below(self, folder: Folder) -> Iterator[str]:
        """What the patterns say is in the folder, less what we can see is not."""
        resource = resolve_from(self._root, folder.path)
        names = dict.fromkeys([os.path.basename(resource.path), os.path.basename(resource.unresolved), "*"])
        for head, tails in chain.from_iterable(self._below.get(name, {}).items() for name in names):
            if not self._is_named_by(head, resource):
                continue
            is_spelled = folder.is_unseen and folder.names == "*" and not glob.has_magic(os.path.basename(head))
            for tail in tails:
                found = [tail] if is_spelled else _existing(tail, folder.source)
                yield from (os.path.join(folder.path, below) for below in found if folder.takes(below))

    def found_below(self, folder: Folder, deadline: Deadline) -> list[str]:
        """What a search finds, for patterns that count at any depth. Those are about the project's own files."""
        top = resolve_from(self._root, folder.path).path
        if not self._texts or not folder.source or not f"{top}/".startswith(f"{self._root}/"):
            return []
        found: list[str] = []
        counts: Counter[_Pattern] = Counter()
        for relative, names in self._walk(folder.source):
            here = f"{top}/{relative}"
            paths = [here + name for name in names]
            for pattern in self._patterns:
                matches = (path for path in filter(pattern.matches, paths) if folder.takes(path[len(top) + 1 :]))
                most = MAX_GUARDED + 1
                if pattern.takes_folders_whole and pattern.matches(here):
                    most = max(0, _SAMPLES - counts[pattern])
                taken = list(islice(matches, most))
                counts[pattern] += len(taken)
                found += taken
            if deadline.seconds() > MAX_CPU_SECONDS:
                raise TooManyFiles(f"searching it takes more than {MAX_CPU_SECONDS} s of processor time")
            if len(found) > MAX_GUARDED:
                raise TooManyFiles(f"more than {MAX_GUARDED} of its files match a rule's pattern")
        return found

    def _globs(self) -> list[str]:
        globs = [text for text in self._texts if not text.startswith("regex:")]
        return [_absolute(choice, self._root) for text in globs for choice in _choices(text)]

    @cached_property
    def _patterns(self) -> list[_Pattern]:
        patterns = [_Pattern(path_glob(text), text.endswith("/**")) for text in self._globs()]
        for text in self._texts:
            if text.startswith("regex:"):
                patterns.append(_Pattern(partial(self._matches_regex, ResourcePattern(text, refuses=True))))
        return patterns

    def _matches_regex(self, regex: ResourcePattern, path: str) -> bool:
        return regex.matches(PathResource(path, self._root, path))

    def _is_named_by(self, head: str, resource: PathResource) -> bool:
        if head == "/**":
            return resource.path == self._root
        paths = (resource.path.rstrip("/"), resource.unresolved.rstrip("/"))
        return head in paths or any(map(path_glob(head), paths))  # the project's own path may hold brackets

    def _walk(self, source: str) -> Iterator[tuple[str, list[str]]]:
        """Each folder and its names, nearest first, less installed packages and the hidden folders of a clone."""
        if not _INSTALLED.isdisjoint(source.removeprefix(self._root).split("/")):
            return
        waiting, room = deque([""]), MAX_ENTRIES
        while waiting:
            relative = waiting.popleft()
            here = os.path.normpath(os.path.join(source, relative))
            is_folder = _entries(here, room + 1)
            room -= len(is_folder)
            if room < 0:
                raise TooManyFiles(f"it holds more than {MAX_ENTRIES} files")
            names = list(is_folder)
            if ".git" in is_folder and here != self._root:
                names = [name for name in names if name != ".git" and not (is_folder[name] and name.startswith("."))]
            yield relative, names
            waiting += [f"{relative}{name}/" for name in names if is_folder[name] and name not in _INSTALLED]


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
    return list(islice(glob.iglob(pattern, root_dir=source, include_hidden=True), _SAMPLES))


def _entries(folder: str, most: int) -> dict[str, bool]:
    """Each name, and whether it is a folder."""
    try:
        with os.scandir(folder) as entries:
            return {entry.name: entry.is_dir(follow_symlinks=False) for entry in islice(entries, most)}
    except OSError:
        return {}
