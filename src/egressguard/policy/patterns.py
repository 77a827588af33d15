"""A rule's tool and resource patterns. One that refuses is read broadly, and one that permits narrowly."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from egressguard.core.home import expand_home
from egressguard.destinations import BadDestination, Url
from egressguard.policy.globs import path_glob, plain_glob, regex
from egressguard.policy.resources import CommandResource, PathResource, Resource, slashed
from egressguard.policy.tool_names import canonical_tools
from egressguard.policy.url_patterns import UrlPattern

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
            if self.text == "$AGENT_NOTES":
                return any(self._matches_path(pattern, resource) for pattern in self._notes)
            # Each choice of {/etc,~/.ssh}/** starts from a folder of its own.
            choice = _FIRST_CHOICE.fullmatch(self.text)
            patterns = [item + choice[2] for item in choice[1].split(",")] if choice else [self.text]
            return any(self._matches_path(pattern, resource) for pattern in patterns)
        if isinstance(resource, CommandResource):
            pattern = " ".join(self.text.split())
            forms = {self.text, pattern, pattern.removesuffix(" *")}  # spaces within quotes are kept as written
            return any(plain_glob(form)(text) for form in forms for text in self._spellings(resource))
        if isinstance(resource, Url) and self.url:
            if not self._refuses:
                return self.url.allows(resource)
            if self.url.denies(resource):
                return True
            if self.has_scheme:
                return False
        return any(map(plain_glob(self.text), self._spellings(resource)))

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
        pattern = _tidied(pattern)
        if self._refuses and pattern.endswith("/"):
            pattern += "**"
        folder = _LITERAL_FOLDERS.match(pattern)[0]  # type: ignore[index]
        glob = path_glob(f"/{pattern[len(folder) :]}") if folder != pattern else "".__eq__
        expanded = expand_home(folder)
        base = os.path.normpath(os.path.join(resource.root, expanded))
        # An agent could turn a folder of its own into a link, so only an absolute allow pattern follows links.
        bases = {slashed(os.path.realpath(base) if self._refuses or os.path.isabs(expanded) else base)}
        paths = {resource.path}
        if self._refuses:
            bases |= {slashed(base), *(["/"] if pattern.startswith("**") else [])}
            paths.add(resource.unresolved)
        return any(glob(rest) for path in paths for top in bases if (rest := _below(path, top)) is not None)


@lru_cache(maxsize=4096)
def _tidied(pattern: str) -> str:
    return re.sub(r"(^|/)\*\*/\*$", r"\1**", _HOME.sub("~", _FILE_URL.sub("", pattern)))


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
