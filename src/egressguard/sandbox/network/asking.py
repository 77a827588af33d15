"""A port of the host's that `host_ports` does not list. A connection to it waits for the user's answer."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import takewhile
from typing import cast

from egressguard.analysis.policy_edit import PolicyEdit, edited
from egressguard.core.decision import Action, decide, finding
from egressguard.core.errors import UsageError
from egressguard.policy import Policy, Ruleset
from egressguard.policy.stack import Stack
from egressguard.proxy.settings import Settings
from egressguard.sandbox.network.ports import Divert, in_background, relay
from egressguard.sandbox.own_ports import own_ports
from egressguard.sandbox.process.command import CommandProcess
from egressguard.sandbox.record import account_name
from egressguard.sessions.approvals import Approvals
from egressguard.sessions.identity import Identity
from egressguard.state.store import StoreError, TooManyApprovals
from egressguard.state.stores import open_store

PORT_TOOL = "host.port"
_POLL_SECONDS = 0.1
_MAX_CONNECTIONS = 1024
_LISTENING = "0A"
# As /proc writes 0.0.0.0, 127.0.0.1, :: and ::1.
_REACHED_BY_LOOPBACK = {"0" * 8, "0100007F", "0" * 32, "0" * 24 + "01000000"}


class HostPorts:
    def __init__(self, ruleset: Ruleset, stack: Stack, session: str, settings: Settings) -> None:
        self._policy, self._hold_seconds = cast(Policy, ruleset.policy), ruleset.hold_seconds
        self._stack, self._settings = stack, settings
        self._listed: set[int] = set()  # in the policy's files since the run began
        self._identity = Identity(
            "token", session, None, None, None, "127.0.0.1", f"session:{session}", user=account_name()
        )
        self._is_openable: dict[int, bool] = {}
        # One connection to a port waits at the store, and the rest behind it.
        self._turns: dict[int, threading.Lock] = {}
        self._room = threading.Semaphore(_MAX_CONNECTIONS)

    def claim(
        self, port: int, *, command: CommandProcess, divert_at: Callable[[int], Divert]
    ) -> Callable[[socket.socket], None] | None:
        """What takes a connection to a port where a server of the host's listens, and none of the sandbox's."""
        if port == command.port or not _listens("self", port) or _listens(str(command.first_pid), port):
            return None
        if port in own_ports(self._settings) or not self._may_be_opened(port):
            return None

        def serve(client: socket.socket) -> None:
            relay(client, port, socket.socket, self._ask, divert_at(port))
            self._room.release()

        def receive(client: socket.socket) -> None:
            if self._room.acquire(blocking=False):
                in_background(serve, client.dup())

        return receive

    def _may_be_opened(self, port: int) -> bool:
        """A base may forbid it."""
        if port not in self._is_openable:
            self._is_openable[port] = False
            with suppress(UsageError):
                if self._policy.containment:
                    self._policy.revised(edited(self._policy.source, [port_edit(self._policy, str(port))]))
                self._is_openable[port] = True
        return self._is_openable[port]

    def _is_listed_by_now(self, port: int) -> bool:
        if port not in self._listed:
            with suppress(UsageError, OSError):  # the proxy reports a bad policy
                if section := self._stack.load().containment:
                    self._listed.update(section.host_ports)
        return port in self._listed

    def _ask(self, port: int) -> bool:
        """Waits for the answer."""
        if self._is_listed_by_now(port):
            return True
        where, deadline = f"localhost:{port}", time.monotonic() + self._hold_seconds
        message = f"port {port} of this machine is not in sandbox.host_ports, and what passes there is not scanned"
        decision = decide([finding("egress_private_address", message, "host", action=Action.REVIEW)])
        shown = {"tool": PORT_TOOL, "resource": where, "destination": where, "evidence": f"Connect to {where}"}
        store = open_store(self._settings.store, self._settings.state_dir)
        with self._turns.setdefault(port, threading.Lock()), suppress(StoreError, TooManyApprovals), closing(store):
            approvals = Approvals(store, None)
            approval = approvals.request(decision, self._identity, hold_seconds=self._hold_seconds, **shown)
            while approval.state == "pending" and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
                approval = approvals.follow(approval)
            return approval.state == "approved"
        return False


def port_edit(policy: Policy, where: str) -> PolicyEdit:
    port = where.removeprefix("localhost:")
    if policy.containment is None or not port.isdecimal():
        raise UsageError("With `sandbox: false`, the policy has no place for host_ports.")
    return PolicyEdit(("sandbox", "host_ports"), port)


def _listens(process: str, port: int) -> bool:
    for table in ("tcp", "tcp6"):
        with suppress(OSError), open(f"/proc/{process}/net/{table}") as lines:
            next(lines)
            # Listeners come first, and the rest can be long.
            for fields in takewhile(lambda fields: fields[3] == _LISTENING, map(str.split, lines)):
                address, _, listening = fields[1].partition(":")
                if int(listening, 16) == port and address in _REACHED_BY_LOOPBACK:
                    return True
    return False
