"""The `sandbox` section, and the entries of `tcp_hosts`."""

from typing import Annotated

from pydantic import AfterValidator

from egressguard.destinations import HostPattern, is_metadata
from egressguard.policy.merges import FREE, OPENING
from egressguard.policy.schema import Count, Host, ListOf, Path, Section


def _port(number: int) -> int:
    if not 0 < number < 65536:
        raise ValueError("a port is a number from 1 to 65535")
    return number


def _one_port_of_a_host(entry: str) -> str:
    pattern = HostPattern.parse(entry)
    if pattern.port is None:
        raise ValueError(f"{entry!r} needs one port, as in github.com:22")
    if "/" not in pattern.host and is_metadata(pattern.host):
        raise ValueError(f"{pattern.host} is a cloud metadata endpoint, which no policy opens")
    return entry


TcpHost = Annotated[Host, AfterValidator(_one_port_of_a_host)]
_Port = Annotated[Count, AfterValidator(_port)]


class SandboxSection(Section):
    """Each list adds to the defaults. `run` expands `~` and variables, and takes a relative path from its folder."""

    write: Annotated[ListOf[Path], OPENING] = []
    read_only: Annotated[ListOf[Path], FREE] = []
    hide: Annotated[ListOf[Path], FREE] = []
    show: Annotated[ListOf[Path], OPENING] = []
    host_ports: Annotated[ListOf[_Port], OPENING] = []
    publish: Annotated[ListOf[_Port], OPENING] = []
    sockets: Annotated[ListOf[Path], OPENING] = []
