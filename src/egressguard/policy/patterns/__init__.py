"""A rule's tool and resource patterns. One that refuses is read broadly, and one that permits narrowly."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import product

from egressguard.core.home import expand_home
from egressguard.destinations import BadDestination, Url
from egressguard.policy.patterns.globs import Matcher, path_glob, plain_glob, regex
from egressguard.policy.patterns.resources import CommandResource, PathResource, Resource, follow_links, slashed
from egressguard.policy.patterns.urls import UrlPattern
from egressguard.policy.tool_names import canonical_tools

_HAS_SCHEME = re.compile(r"[A-Za-z*][A-Za-z0-9+.*-]*://")
_LOOKS_LIKE_A_HOST = re.compile(r"[\w*-]+(?:\.[\w*-]+)+\.?(?::[\d*]+)?(?:[/?]|$)")
_MAY_BE_A_HOST = re.compile(r"(?:[\w-]+|\[[0-9A-Fa-f:.]+\])(?::[\d*]+)?(?:/|$)")
_HOME = re.compile(r"^\$(?:HOME|\{HOME\})(?=/|$)")
_FILE_URL = re.compile(r"^file://(?:localhost)?(?=/)", re.IGNORECASE)
_FIRST_CHOICE = re.compile(r"\{([^{}]*,[^{}]*)\}([^{].*|)", re.DOTALL)
_LITERAL_FOLDERS = re.compile(r"[^*?\[{]*(?:/|$)|")
_OUTSIDE_THE_ROOT = ("../**", "../**/*")


class ResourcePattern:
    def __init__(self, text: str, *, refuses: bool, notes: Sequence[str] = ()) -> None:
        """Raises ValueError for a bad regex or URL. `notes` are the globs that $AGENT_NOTES stands for."""
        self.text = text
        self._notes = notes
        self._refuses = refuses
        self._regex = regex(text[6:].strip(), dot_all=refuses) if text.startswith("regex:") else None
        self.url: UrlPattern | None = None
        self.has_scheme = bool(_HAS_SCHEME.match(text)) and not text.lower().startswith("file:")
        if self.has_scheme and not (text.startswith("*") and " " in text):
            self.url = UrlPattern.parse(text)
        elif _LOOKS_LIKE_A_HOST.match(text) or (refuses and _MAY_BE_A_HOST.match(text)):
            with suppress(BadDestination):  # it may as well be a file's name
                self.url = UrlPattern.parse(text)

    def matches(self, resource: Resource) -> bool:
        if self.text == "*":
            return True
        if self._regex:
            return any(map(self._regex, self._spellings(resource)))
        if isinstance(resource, PathResource):
            return any(self._matches_path(pattern, resource) for pattern in self._path_patterns)
        if isinstance(resource, CommandResource):
            return any(glob(text) for glob in self._command_globs for text in self._spellings(resource))
        if isinstance(resource, Url) and self.url:
            if not self._refuses:
                return self.url.allows(resource)
            if self.url.denies(resource):
                return True
            if self.has_scheme:
                return False
        return any(map(plain_glob(self.text), self._spellings(resource)))

    @cached_property
    def _path_patterns(self) -> Sequence[str]:
        if self.text == "$AGENT_NOTES":
            return self._notes
        if choice := _FIRST_CHOICE.fullmatch(self.text):  # each of {/etc,~/.ssh}/** starts from a folder of its own
            return [item + choice[2] for item in choice[1].split(",")]
        return [self.text]

    @cached_property
    def _command_globs(self) -> list[Matcher]:
        pattern = " ".join(self.text.split())
        forms = {self.text, pattern, pattern.removesuffix(" *")}  # spaces within quotes are kept as written
        return [plain_glob(form) for form in forms]

    def _spellings(self, resource: Resource) -> list[str]:
        if isinstance(resource, CommandResource):
            return [resource.written, *(resource.readings if self._refuses else ())]
        if isinstance(resource, Url) and resource.query and self._refuses:
            return [str(resource), str(replace(resource, query=""))]
        if not isinstance(resource, PathResource):
            return [str(resource)]
        paths = [resource.path, *([resource.unresolved] if self._refuses else [])]
        inside = [rest for path in paths if (rest := _below(path, resource.root))]
        return [*paths, *(f".{rest}" for rest in inside), *(rest[1:] for rest in inside)]

    def _matches_path(self, pattern: str, resource: PathResource) -> bool:
        if pattern in _OUTSIDE_THE_ROOT:
            return _below(resource.path, resource.root) is None
        folder, glob = _split(pattern, self._refuses)
        folder = expand_home(folder)
        base = _joined(resource.root, folder)
        paths, bases = {resource.path}, {base}
        if self._refuses:
            paths.add(resource.unresolved)
            if pattern.startswith("**"):
                bases.add("/")
            elif base != resource.root:
                bases.add(follow_links(base, resource.root))
        elif os.path.isabs(folder):  # an agent could turn a folder of its own into a link, so `./a` is not followed
            bases = {follow_links(base, resource.root)}
        for path, top in product(paths, bases):
            rest = _below(path, top)
            if rest is not None and glob(rest):
                return True
        return False


@lru_cache(maxsize=4096)
def _split(pattern: str, refuses: bool) -> tuple[str, Matcher]:
    """The folders that a path pattern spells out, and a glob for the rest."""
    pattern = re.sub(r"(^|/)\*\*/\*$", r"\1**", _HOME.sub("~", _FILE_URL.sub("", pattern)))
    if refuses and pattern.endswith("/"):
        pattern += "**"
    folder = _LITERAL_FOLDERS.match(pattern)[0]  # type: ignore[index]
    if folder == pattern:
        return folder, "".__eq__
    return folder, path_glob(f"/{pattern[len(folder) :]}")


@lru_cache(maxsize=4096)
def _joined(root: str, folder: str) -> str:
    return slashed(os.path.normpath(os.path.join(root, folder)))


def _below(path: str, folder: str) -> str | None:
    """The rest of the path from its slash on, empty for the folder itself, or None if it lies elsewhere."""
    path, folder = path.rstrip("/"), folder.rstrip("/")
    return path[len(folder) :] if path == folder or path.startswith(f"{folder}/") else None


@lru_cache(maxsize=4096)
def _covers(glob: Callable[[str], object], name: str, meanings: tuple[str, ...], refuses: bool) -> bool:
    """Every rule is asked this for each command and path of a call, and an agent has few tools."""
    if glob(name):
        return True
    if refuses:
        return any(map(glob, meanings))
    # A tool that does two things is permitted only by a pattern that covers both.
    return bool(meanings) and all(map(glob, meanings))


class ToolPattern:
    """A glob or a regex over tool names. In `shell:rm*`, what follows the colon is a pattern for the resource."""

    def __init__(self, text: str, *, refuses: bool) -> None:
        self.text = text
        self._regex = regex(text[6:].strip(), ignore_case=True) if text.startswith("regex:") else None
        name, _, resource = (text, "", "") if self._regex else text.partition(":")
        name = name.strip()
        self.name = "http.*" if name.lower() == "http" else name.lower()
        self.resource = ResourcePattern(resource.strip(), refuses=refuses) if resource.strip() else None
        self._refuses = refuses

    def matches_name(self, tool: str) -> bool:
        return _covers(self._regex or plain_glob(self.name), tool.lower(), canonical_tools(tool), self._refuses)

    def matches(self, tool: str, resource: Resource) -> bool:
        if self.resource is None:
            return self.matches_name(tool)
        has_a_colon_itself = plain_glob(self.text.lower())(tool.lower())
        return has_a_colon_itself or (self.matches_name(tool) and self.resource.matches(resource))
