"""A URL as the parts that rules match."""

import re
from dataclasses import dataclass

from egressguard.destinations.hosts import BadDestination, bracketed, normalize_host

DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21, "ssh": 22, "sftp": 22, "git": 9418}

_URL = re.compile(r"(?:([A-Za-z][A-Za-z0-9+.-]*)://|//)?([^/?#]*)([^?#]*)\??([^#]*)")
_HOST_AND_PORT = re.compile(r"(\[[^\]]*\]|[^:]*)(?::([0-9]{0,10}))?")
_READ_DIFFERENTLY = re.compile(r"[\x00-\x1f\\]")


@dataclass(frozen=True, slots=True)
class Url:
    scheme: str
    host: str  # normalised
    port: int  # 0 for a scheme with no known port
    path: str  # as the server would get it
    query: str

    def __str__(self) -> str:
        host = bracketed(self.host)
        port = "" if self.port == DEFAULT_PORTS.get(self.scheme, 0) else f":{self.port}"
        return f"{self.scheme}://{host}{port}{self.path}{'?' if self.query else ''}{self.query}"


def parse_url(text: str, default_scheme: str | None = None) -> Url:
    """Refuses a URL whose host depends on which client reads it."""
    match = _URL.match(text.strip(" \t\r\n"))
    scheme = match and (match[1] or default_scheme)
    if not match or not scheme:
        raise BadDestination("the URL has no scheme, such as https://")
    scheme, authority = scheme.lower(), match[2]
    # Browsers end the authority at a backslash and drop tabs; curl and Python do neither.
    if _READ_DIFFERENTLY.search(authority):
        raise BadDestination("the URL has a backslash or a control character before its path")
    parts = _HOST_AND_PORT.fullmatch(authority.rpartition("@")[2])
    # With no slashes, "http:/example.com" would read as the host "http".
    if not parts or (parts[2] and not 0 < int(parts[2]) < 65536) or (not match[1] and parts[2] == ""):
        raise BadDestination("the URL's host or port is not valid")
    if not match[1] and authority.partition(":")[0].lower() in DEFAULT_PORTS and ":" in authority:
        raise BadDestination("the URL's scheme is not followed by //")
    port = int(parts[2]) if parts[2] else DEFAULT_PORTS.get(scheme, 0)
    return Url(scheme, normalize_host(parts[1]), port, match[3] or "/", match[4])
