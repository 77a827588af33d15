"""The `sandbox` section, and the entries of `tcp_hosts`."""

from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import AfterValidator

from egressguard.destinations import HostPattern, is_metadata
from egressguard.policy.values import EMPTY_IF_NULL, FREE, OWN, WEIGHED, Count, Host, ListOf, Path, Section


def _port(number: int) -> int:
    if not 0 < number < 65536:
        raise ValueError("a port is a number from 1 to 65535")
    return number


def _port_pattern(text: str) -> str:
    if not text.replace("*", "0").isdecimal():
        raise ValueError(f'{text!r} is not a port, or a pattern such as "54*" or "*"')
    return text


def _one_port_of_a_host(entry: str) -> str:
    pattern = HostPattern.parse(entry)
    if pattern.port is None:
        raise ValueError(f"{entry!r} needs one port, as in github.com:22")
    if "/" not in pattern.host and is_metadata(pattern.host):
        raise ValueError(f"{pattern.host} is a cloud metadata endpoint, which no policy opens")
    return entry


TcpHost = Annotated[Host, AfterValidator(_one_port_of_a_host)]
_Port = Annotated[Count, AfterValidator(_port)]
_PortPattern = Annotated[str, AfterValidator(_port_pattern)]


class Openings(Section):
    """Patterns for what the files below a base may open."""

    write: ListOf[Path] = []
    """Patterns for write."""
    show: ListOf[Path] = []
    """Patterns for show."""
    host_ports: ListOf[_PortPattern] = []
    """Patterns for host_ports."""
    publish: ListOf[_PortPattern] = []
    """Patterns for publish."""
    sockets: ListOf[Path] = []
    """Patterns for sockets."""

    def covers(self, key: str, entry: object) -> bool:
        patterns, text = getattr(self, key), str(entry)
        if "*" in patterns or text in patterns:
            return True
        is_plain = "$" not in text and ".." not in text.split("/")  # either could lead anywhere
        return is_plain and any(fnmatchcase(text, pattern) for pattern in patterns)


class SandboxSection(Section):
    """Each list adds to the defaults. `run` expands `~` and variables, and takes a relative path from its folder."""

    write: Annotated[ListOf[Path], WEIGHED] = []
    """Further paths that the command may change."""
    read_only: Annotated[ListOf[Path], FREE] = []
    """Paths that the command may read and not change."""
    hide: Annotated[ListOf[Path], FREE] = []
    """Paths that the command can't see."""
    show: Annotated[ListOf[Path], WEIGHED] = []
    """Paths that are hidden by default, and that the command may read."""
    host_ports: Annotated[ListOf[_Port], WEIGHED] = []
    """Ports of the host's localhost that the command reaches as its own."""
    publish: Annotated[ListOf[_Port], WEIGHED] = []
    """Ports of the command's that appear on the host's localhost."""
    sockets: Annotated[ListOf[Path], WEIGHED] = []
    """Unix sockets of the host's that the command may use."""
    may_add: Annotated[Openings, EMPTY_IF_NULL, OWN] = Openings()
    """Patterns for the openings that a file below this base may add. * allows any."""
