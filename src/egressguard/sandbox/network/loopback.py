"""All that `run` serves on the sandbox's loopback, apart from the proxy."""

import re
import selectors
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from egressguard.core import log
from egressguard.core.forks import allow_many_descriptors
from egressguard.policy import Ruleset
from egressguard.policy.ruleset import LOOPBACK_NAMES
from egressguard.policy.sandbox import SandboxSection
from egressguard.proxy.handover import hand_over
from egressguard.sandbox.copies.tracked import TrackedFiles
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
        *,
        sockets: Sequence[Path],
        is_own_port: Callable[[int], bool],
        on_nested: Callable[[], None],
        tracked: TrackedFiles,
    ) -> None:
        """This starts threads, so every fork comes first."""
        self._command, self._handovers, self._is_own_port = command, handovers, is_own_port
        allow_many_descriptors()  # the command has been made by now, and keeps the user's own limit
        self._inside = Inside(command.first_pid)
        self._broker = None
        if command.notifications is not None:
            try:
                names = self._start_resolver()
                self._capture = Capture(self._listen(), names, current, handovers)
            except OSError as error:
                raise NoIsolation(f"can't enter the sandbox's network namespace: {error.strerror}") from None
            self._broker = Broker(command.notifications, self._capture, sockets, on_nested, tracked)
        self._open_ports(current())
        if self._broker:
            in_background(self._broker.serve)

    def ask_about(self, ports: "HostPorts") -> None:
        if self._broker:
            divert_at = partial(_models_to, self._handovers)
            self._capture.claim_port = partial(ports.claim, command=self._command, divert_at=divert_at)

    @property
    def may_have_been_used(self) -> bool:
        return self._broker is None or self._broker.has_connected

    def _listen(self) -> socket.socket:
        listener = self._inside.make(socket.AF_INET)
        listener.bind(("127.0.0.1", 0))
        listener.listen(socket.SOMAXCONN)
        return listener

    def _start_resolver(self) -> StandIns:
        names, selector = StandIns(), selectors.DefaultSelector()
        for address in SERVERS:
            server = self._inside.make(socket.AF_INET, socket.SOCK_DGRAM)
            server.bind((address, _DNS_PORT))
            selector.register(server, selectors.EVENT_READ, server)
        in_background(_resolve, names, selector)
        return names

    def _open_ports(self, ruleset: Ruleset) -> None:
        section = ruleset.policy.sandbox or SandboxSection()
        for port in dict.fromkeys(section.host_ports):
            with _warning_if_taken("sandbox.host_ports", port):
                self._lead_to_host(port, _models_to(self._handovers, port))
        for port in dict.fromkeys(section.publish):
            with _warning_if_taken("sandbox.publish", port):
                Forward(port, near=socket.socket, far=self._inside.make).start()
        indexes = {area.port: area.host for area in ruleset.downloads.areas if area.host in LOOPBACK_NAMES}
        for port in indexes.keys() - {*section.host_ports, *section.publish}:
            with _warning_if_taken("package_managers", port):
                self._lead_to_host(port, _all_to(self._handovers, indexes[port], port))
        if not section.publish:  # only a published port needs further sockets there
            self._inside.close()

    def _lead_to_host(self, port: int, divert: Divert) -> None:
        def may_pass(port: int) -> bool:
            return not self._is_own_port(port)

        Forward(port, near=self._inside.make, far=socket.socket, may_pass=may_pass, divert=divert).start()


@contextmanager
def _warning_if_taken(key: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        log.warning(f"{key}: can't listen on port {port}: {error.strerror}; going on without it")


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


def _resolve(names: StandIns, servers: selectors.BaseSelector) -> None:
    while True:
        for key, _ in servers.select():
            names.serve(key.data)
