"""All that `run` serves on the sandbox's loopback, apart from the proxy."""

import re
import resource
import selectors
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from egressguard.core import log
from egressguard.policy import Ruleset
from egressguard.policy.ruleset import LOOPBACK_NAMES
from egressguard.policy.sandbox import SandboxSection
from egressguard.proxy.handover import hand_over
from egressguard.sandbox.files.tracked import TrackedFiles
from egressguard.sandbox.network.broker import Broker
from egressguard.sandbox.network.capture import Capture
from egressguard.sandbox.network.dns import SERVERS, StandIns
from egressguard.sandbox.network.inside import Inside
from egressguard.sandbox.network.ports import Divert, Forward, in_background
from egressguard.sandbox.process.command import CommandProcess
from egressguard.sandbox.process.machine import NoIsolation

if TYPE_CHECKING:
    from egressguard.sandbox.network.asking import HostPorts

_DNS_PORT = 53
_REQUEST_LINE = re.compile(rb"(POST|GET) (/[^?\s]*)\S* HTTP/1\.[01]\r\n")
_HOST_HEADER = re.compile(rb"(?i)\r\nhost: *\[?([\w.:]+?)\]?:\d+\r\n")


class Loopback:
    def __init__(
        self,
        command: CommandProcess,
        current: Callable[[], Ruleset],
        handovers: socket.socket,
        sockets: Sequence[Path],
        is_own_port: Callable[[int], bool],
        on_nested: Callable[[], None],
        tracked: TrackedFiles,
    ) -> None:
        """This starts threads, so every fork comes first."""
        self._ports = (command, is_own_port, partial(_models_to, handovers))
        ruleset = current()
        section = ruleset.policy.sandbox or SandboxSection()
        _allow_many_descriptors()
        inside = Inside(command.first_pid)
        self._broker, names, servers = None, StandIns(), []
        if command.notifications is not None:
            try:
                listener = inside.make(socket.AF_INET)
                listener.bind(("127.0.0.1", 0))
                listener.listen(socket.SOMAXCONN)
                self._capture = Capture(listener, names, current, handovers)
                for address in SERVERS:
                    servers.append(inside.make(socket.AF_INET, socket.SOCK_DGRAM))
                    servers[-1].bind((address, _DNS_PORT))
            except OSError as error:
                raise NoIsolation(f"can't enter the sandbox's network namespace: {error.strerror}") from None
            self._broker = Broker(command.notifications, self._capture, sockets, on_nested, tracked)
        forwards = [
            *(
                _forward(
                    "sandbox.host_ports",
                    port,
                    inside.make,
                    socket.socket,
                    lambda port: not is_own_port(port),
                    _models_to(handovers, port),
                )
                for port in dict.fromkeys(section.host_ports)
            ),
            *(_forward("sandbox.publish", port, socket.socket, inside.make) for port in dict.fromkeys(section.publish)),
        ]
        local = {area.port: area.host for area in ruleset.downloads.areas if area.host in LOOPBACK_NAMES}
        for port in local.keys() - {*section.host_ports, *section.publish}:
            ends = (inside.make, socket.socket, lambda port: not is_own_port(port))
            forwards.append(_forward("package_managers", port, *ends, _all_to(handovers, local[port], port)))
        if not section.publish:
            inside.close()
        for forward in filter(None, forwards):
            forward.start()
        if self._broker:
            in_background(self._broker.serve)
            in_background(_resolve, names, servers)

    def ask_about(self, ports: "HostPorts") -> None:
        if self._broker:
            self._capture.claim_port = partial(ports.claim, *self._ports)

    @property
    def may_have_been_used(self) -> bool:
        return self._broker is None or self._broker.has_connected


def _forward(key: str, port: int, *ends: Callable[..., object]) -> Forward | None:
    try:
        return Forward(port, *ends)  # type: ignore[arg-type]
    except OSError as error:
        log.warning(f"{key}: can't listen on port {port}: {error.strerror}; going on without it")
        return None


def _all_to(proxy: socket.socket, host: str, port: int) -> Divert:
    """An index on the host's loopback is reached through the proxy, which lets only downloads pass."""

    def divert(client: socket.socket, _waiting: bytes) -> bool:
        hand_over(proxy, host, port, client)
        return True

    return divert


def _models_to(proxy: socket.socket, port: int) -> Divert:
    """A request to a local model is judged and redacted as any other is. The rest stays unread."""
    from egressguard.protocols.prompts import is_model_route, is_surely_model_route

    def divert(client: socket.socket, waiting: bytes) -> bool:
        request = _REQUEST_LINE.match(waiting)
        if not request:
            return False
        is_for_a_model = is_model_route if request[1] == b"POST" else is_surely_model_route
        if not is_for_a_model(request[2].decode("latin-1")):
            return False
        named = _HOST_HEADER.search(waiting)
        host = named[1].decode() if named else ""
        hand_over(proxy, host if host in LOOPBACK_NAMES else "localhost", port, client)
        return True

    return divert


def _resolve(names: StandIns, servers: list[socket.socket]) -> None:
    with selectors.DefaultSelector() as selector:
        for server in servers:
            selector.register(server, selectors.EVENT_READ, server)
        while True:
            for key, _ in selector.select():
                names.serve(key.data)


def _allow_many_descriptors() -> None:
    """The command has been made by now, and keeps the user's own limit."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
