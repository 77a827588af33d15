"""The `sandbox` section, and the entries of `tcp_hosts`."""

from typing import Annotated

from pydantic import AfterValidator

from egressguard.destinations import HostPattern, is_metadata
from egressguard.policy.schema import Count, Host, ListOf, Name, Section


def _port(number: int) -> int:
    if not 0 < number < 65536:
        raise ValueError("a port is a number from 1 to 65535")
    return number


def _path(text: str) -> str:
    if text[0] in "\u2018\u2019\u201c\u201d\u201e\u00ab":
        raise ValueError("the path starts with a curly quote; use straight quotes")
    if odd := next((character for character in text if not character.isprintable()), None):
        raise ValueError(f"the path has the invisible character U+{ord(odd):04X}")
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
_Path = Annotated[Name, AfterValidator(_path)]


class SandboxSection(Section):
    """Each list adds to the defaults. `run` expands `~` and variables, and takes a relative path from its folder."""

    write: ListOf[_Path] = []
    read_only: ListOf[_Path] = []
    hide: ListOf[_Path] = []
    show: ListOf[_Path] = []
    host_ports: ListOf[_Port] = []
    publish: ListOf[_Port] = []
    sockets: ListOf[_Path] = []
