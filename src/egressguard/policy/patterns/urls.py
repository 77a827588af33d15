"""URL patterns, and the ways in which a server could read a path."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self
from urllib.parse import unquote

from egressguard.destinations import DEFAULT_PORTS, HostPattern, Url
from egressguard.policy.patterns.globs import plain_glob, url_path_glob

_PATTERN = re.compile(r"(?:([A-Za-z*][A-Za-z0-9+.*-]*)://)?([^/?]*)([^?]*)(?:\?(.*))?", re.DOTALL)
_READ_MANY_WAYS = re.compile(r"[%\\;\t\r\n]|/[./]")
_HARMLESS_ESCAPES = re.compile(r"(?:%(?!2[5AFaf]|5[Cc]|3[BFbf])[0-9A-Fa-f]{2})+")
_WEB_SCHEMES = {"ws": "http", "wss": "https"}  # a WebSocket reaches the proxy as an HTTP request


@dataclass(frozen=True, slots=True)
class NormalisedUrl(Url):
    """A URL whose path is what a server might make of the raw one."""


def readings(url: Url) -> list[Url]:
    """The raw URL, and then each other way to read its path. A request passes only if all of them do."""
    if not _READ_MANY_WAYS.search(url.path):
        return [url]
    raw = _canonical(url.path)
    by_client = _without_dot_segments(re.sub(r"[\t\r\n]", "", raw).replace("\\", "/"))
    paths = dict.fromkeys([raw, by_client, _decoded(raw), _decoded(by_client), _decoded(unquote(raw))])
    others = [NormalisedUrl(url.scheme, url.host, url.port, path, url.query) for path in list(paths)[1:]]
    return [replace(url, path=raw), *others]


def _canonical(path: str) -> str:
    """Undoes the escapes that mean the same to every server (RFC 3986 section 6.2.2)."""
    plain = _HARMLESS_ESCAPES.sub(lambda escapes: unquote(escapes[0]), path)
    return re.sub(r"%[0-9a-f]{2}", lambda escape: escape[0].upper(), plain, flags=re.IGNORECASE)


def _decoded(path: str) -> str:
    # Java servers drop ";parameters", and most servers merge slashes.
    return _without_dot_segments(re.sub(r"/+", "/", re.sub(r";[^/]*", "", unquote(path).replace("\\", "/"))))


def _without_dot_segments(path: str) -> str:
    kept: list[str] = []
    segments = path.split("/")[1:]
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    return "/" + "/".join([*kept, ""] if segments and segments[-1] in (".", "..") else kept)


@dataclass(frozen=True, slots=True)
class UrlPattern:
    scheme: str
    host: HostPattern
    path: str  # empty for any path
    decoded_paths: tuple[str, ...]
    query: str | None

    @classmethod
    @lru_cache(1024)  # a rule is read to check it, and again for each role
    def parse(cls, text: str) -> Self:
        """Raises BadDestination."""
        scheme, host, path, query = _PATTERN.fullmatch(text.partition("#")[0]).groups()  # type: ignore[union-attr]
        scheme, path = (scheme or "*").lower(), "" if path in ("/*", "/**") else _canonical(path)
        decoded = tuple({_decoded(path), _decoded(unquote(path))} - {path}) if path else ()
        return cls(_WEB_SCHEMES.get(scheme, scheme), HostPattern.parse(host), path, decoded, query)

    def allows(self, url: Url) -> bool:
        port = url.port if self.host.any_port else self.host.port or DEFAULT_PORTS.get(url.scheme, 0)
        paths = (self.path, *self.decoded_paths) if isinstance(url, NormalisedUrl) else (self.path,)
        return (
            self.host.covers_host(url.host)
            and url.port == port
            and plain_glob(self.scheme)(_WEB_SCHEMES.get(url.scheme, url.scheme))
            and (not self.path or any(url_path_glob(path, False)(url.path) for path in paths))
            and (self.query is None or plain_glob(self.query)(url.query))
        )

    def denies(self, url: Url) -> bool:
        """Ignores the scheme, the port, the path's case and a final slash, none of which need change the target."""
        if not self.host.covers_host(url.host):
            return False
        paths = [path.rstrip("/") for path in (self.path, *self.decoded_paths)]
        if paths[0] and not any(url_path_glob(path, True)(url.path.rstrip("/")) for path in paths):
            return False
        if self.query is None:
            return True
        parameters = unquote(url.query).lower().split("&")
        return all(any(map(plain_glob(wanted), parameters)) for wanted in unquote(self.query).lower().split("&"))
