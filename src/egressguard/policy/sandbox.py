"""The `sandbox` section, and the entries of `tcp_hosts`."""

from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import AfterValidator

from egressguard.destinations import HostPattern, is_metadata
from egressguard.policy.merges import FREE, OWN, WEIGHED
from egressguard.policy.schema import EMPTY_IF_NULL, Count, Host, ListOf, Path, Section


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
    show: ListOf[Path] = []
    host_ports: ListOf[_PortPattern] = []
    publish: ListOf[_PortPattern] = []
    sockets: ListOf[Path] = []

    def covers(self, key: str, entry: object) -> bool:
        patterns, text = getattr(self, key), str(entry)
        if "*" in patterns or text in patterns:
            return True
        is_plain = "$" not in text and ".." not in text.split("/")  # either could lead anywhere
        return is_plain and any(fnmatchcase(text, pattern) for pattern in patterns)


class SandboxSection(Section):
    """Each list adds to the defaults. `run` expands `~` and variables, and takes a relative path from its folder."""

    write: Annotated[ListOf[Path], WEIGHED] = []
    read_only: Annotated[ListOf[Path], FREE] = []
    hide: Annotated[ListOf[Path], FREE] = []
    show: Annotated[ListOf[Path], WEIGHED] = []
    host_ports: Annotated[ListOf[_Port], WEIGHED] = []
    publish: Annotated[ListOf[_Port], WEIGHED] = []
    sockets: Annotated[ListOf[Path], WEIGHED] = []
    may_add: Annotated[Openings, EMPTY_IF_NULL, OWN] = Openings()
