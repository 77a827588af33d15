"""The one matcher of hosts."""

import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Self

from egressguard.destinations.addresses import effective_address
from egressguard.destinations.hosts import BadDestination, is_address, normalize_host

_WEB_PORTS = (80, 443)
_ENTRY = re.compile(
    r"(?:[A-Za-z*][A-Za-z0-9+.-]*://)?"
    r"(?P<host>\[[^\]]*\]|[0-9A-Fa-f.]*:[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*|[^:/]*)"
    r"(?P<prefix>/[0-9]{1,3}(?=:|$))?(?::(?P<port>[^/]*))?(?P<path>/.*)?",
    re.DOTALL,
)
_PORT = re.compile(r"[0-9]{1,5}")
_STAR = "0wild0card0x"  # stands in for * while the rest of a name is normalised


@dataclass(frozen=True, slots=True)
class HostPattern:
    host: str  # normalised, and may hold *; for a network, its CIDR
    port: int | None = None
    any_port: bool = False
    network: ipaddress.IPv4Network | ipaddress.IPv6Network | None = None

    @classmethod
    @lru_cache(1024)  # a policy's entry is read to check it, and again for each use
    def parse(cls, entry: str) -> Self:
        """Takes a pasted URL too, if it has no path."""
        parts = _ENTRY.fullmatch(entry.strip())
        if not parts:
            raise BadDestination("expected a host, such as example.com, *.example.com or example.com:8443")
        host, written_port = _normalize_pattern(parts["host"]), parts["port"]
        if parts["path"] not in (None, "/") or (parts["prefix"] and not is_address(host)):
            raise BadDestination("a host entry has no path; to allow or deny a path, use `rules`")
        if parts["prefix"] and ":" not in host and host != parts["host"]:  # a URL parser reads 192.168 as 192.0.0.168
            raise BadDestination("write a CIDR's address as four numbers with no leading zeros, such as 10.0.0.0/8")
        if written_port not in (None, "*") and not (_PORT.fullmatch(written_port) and 0 < int(written_port) < 65536):
            raise BadDestination("the port must be a number from 1 to 65535, or *")
        port = None if written_port in (None, "*") else int(written_port)
        try:
            network = ipaddress.ip_network(host + (parts["prefix"] or ""), strict=False) if is_address(host) else None
        except ValueError:
            raise BadDestination("the CIDR's prefix length is too large") from None
        return cls(str(network) if parts["prefix"] else host, port, written_port == "*", network)

    def covers_host(self, host: str) -> bool:
        if self.host in ("*", host):
            return True
        if is_address(host):
            return self.network is not None and (
                ipaddress.ip_address(host) in self.network or effective_address(host) in self.network
            )
        return "*" in self.host and _labels_match(self.host.split("."), host.split("."))

    def overlaps(self, other: "HostPattern") -> bool:
        if self.network and other.network:
            return self.network.version == other.network.version and self.network.overlaps(other.network)
        return any(a.covers_host(b.host.partition("/")[0].replace("*", "x")) for a, b in ((self, other), (other, self)))


class HostList:
    """An entry without a port covers 80 and 443, or every port with `all_ports`."""

    def __init__(self, entries: Iterable[str], all_ports: bool = False) -> None:
        self.patterns = [HostPattern.parse(entry) for entry in entries]
        self._all_ports = all_ports
        # Lists of thousands of names cost one lookup for each label of a host.
        self._by_name: dict[str, list[HostPattern]] = {}
        self._others: list[HostPattern] = []
        for pattern in self.patterns:
            if pattern.network is None and "*" not in pattern.host.removeprefix("*."):
                self._by_name.setdefault(pattern.host, []).append(pattern)
            else:
                self._others.append(pattern)

    def __bool__(self) -> bool:
        return bool(self.patterns)

    def matches(self, host: str, port: int | None = None) -> bool:
        """`host` is normalised. With no port, an entry for any port counts."""
        if not self.patterns:
            return False
        found = [pattern for pattern in self._others if pattern.covers_host(host)]
        found += self._by_name.get(host, ())
        while host := host.partition(".")[2]:
            found += self._by_name.get(f"*.{host}", ())
        return any(self._covers_port(pattern, port) for pattern in found)

    def _covers_port(self, pattern: HostPattern, port: int | None) -> bool:
        if port is None or pattern.any_port:
            return True
        return port == pattern.port if pattern.port else self._all_ports or port in _WEB_PORTS


def _normalize_pattern(text: str) -> str:
    if text.startswith("."):
        raise BadDestination("a host can't start with a dot; for the names below a domain, write *.example.com")
    if "*" not in text:
        return normalize_host(text)
    if re.fullmatch(r"[0-9.*]*[0-9][0-9.*]*", text):
        raise BadDestination("write a range of addresses as a CIDR, such as 10.0.0.0/8")
    if any("*" in label and not label.isascii() for label in text.split(".")):
        raise BadDestination("a label with * must be plain ASCII; check for curly quotes")
    return normalize_host(re.sub(r"\*+", _STAR, text)).replace(_STAR, "*")


def _labels_match(wanted: list[str], labels: list[str]) -> bool:
    """A first or last label of * stands for one label or more. Any other * stays within its label."""
    spare = len(labels) - len(wanted)
    earliest, latest = (0 if wanted[-1] == "*" else spare), (spare if wanted[0] == "*" else 0)
    return spare >= 0 and any(all(map(fnmatchcase, labels[start:], wanted)) for start in range(earliest, latest + 1))
