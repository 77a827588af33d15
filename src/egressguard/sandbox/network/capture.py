"""Takes the connections of clients that ignore the proxy variables into the proxy."""

import errno
import fcntl
import os
import socket
import struct
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address

from egressguard.core.decision import Action, Finding
from egressguard.destinations import BadDestination, normalize_host
from egressguard.policy import Ruleset
from egressguard.proxy.handover import hand_over
from egressguard.sandbox.network.dns import STAND_INS, StandIns

_WEB_PORTS = (80, 443)
_SIOCGSKNS = 0x894C
_TCP_CLOSE, _TCP_FASTOPEN_CONNECT = 7, 30
_ACCEPT_SECONDS = 5


class Capture:
    # Given a port of the sandbox's loopback, what is to take the connection instead, if anything.
    claim_port: Callable[[int], Callable[[socket.socket], object] | None] | None = None

    def __init__(
        self, listener: socket.socket, names: StandIns, ruleset: Callable[[], Ruleset], proxy: socket.socket
    ) -> None:
        """`listener` is on the sandbox's loopback, and `proxy` is the channel for handing connections over."""
        self._listener, self._names, self._ruleset, self._proxy = listener, names, ruleset, proxy
        self._port, self._namespace = listener.getsockname()[1], _namespace_of(listener)
        self._lock = threading.Lock()
        listener.settimeout(_ACCEPT_SECONDS)

    def take(self, client: socket.socket, raw_address: bytes) -> bool:
        """False if the address is none of the proxy's business. Raises what connect(2) is to fail with."""
        target = remote_target(raw_address)
        local = _target(raw_address) if target is None else None
        receive = self.claim_port(local[1]) if local and self.claim_port else None
        if not (target or receive):
            return False
        if _namespace_of(client) != self._namespace:  # a sandbox within ours has its own rules
            return False
        if client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] != _TCP_CLOSE:
            return False  # a client may call again to ask how far its connection has come
        if receive:
            self._divert(client, receive)
            return True
        assert target
        address, port = target
        host = str(address)
        if isinstance(address, IPv4Address) and address in STAND_INS:
            host = self._names.name_of(address) or host
        with suppress(BadDestination):  # the proxy records that
            if is_closed(self._ruleset(), normalize_host(host), port):
                hand_over(self._proxy, host, port, None)
                raise ConnectionRefusedError
        self._divert(client, lambda accepted: hand_over(self._proxy, host, port, accepted))
        return True

    def _divert(self, client: socket.socket, receive: Callable[[socket.socket], object]) -> None:
        with suppress(OSError):  # it would put the connection off until the first write
            client.setsockopt(socket.IPPROTO_TCP, _TCP_FASTOPEN_CONNECT, 0)
        with self._lock:
            ours = "127.0.0.1" if client.family == socket.AF_INET else "::ffff:127.0.0.1"
            outcome = client.connect_ex((ours, self._port))
            if outcome in (0, errno.EINPROGRESS):
                with self._other_end(client) as accepted:
                    receive(accepted)
        if outcome:
            raise OSError(outcome, os.strerror(outcome))

    def _other_end(self, client: socket.socket) -> socket.socket:
        while True:
            accepted, peer = self._listener.accept()
            if peer[1] == client.getsockname()[1]:
                return accepted
            accepted.close()


def remote_target(raw: bytes) -> tuple[IPv4Address | IPv6Address, int] | None:
    """Where a struct sockaddr points, unless that is this machine."""
    target = _target(raw)
    if target is None or target[0].is_loopback or target[0].is_unspecified:
        return None
    return target


def _target(raw: bytes) -> tuple[IPv4Address | IPv6Address, int] | None:
    address: IPv4Address | IPv6Address
    if raw[:2] == struct.pack("=H", socket.AF_INET) and len(raw) >= 16:
        address = IPv4Address(raw[4:8])
    elif raw[:2] == struct.pack("=H", socket.AF_INET6) and len(raw) >= 24:
        address = IPv6Address(raw[8:24])
        address = address.ipv4_mapped or address
    else:
        return None
    port = int.from_bytes(raw[2:4])
    return (address, port) if port else None


def is_closed(ruleset: Ruleset, host: str, port: int) -> bool:
    """Whether nothing sent there could pass. A web port stays open, since a refusal in HTTP can say why."""

    def blocks(findings: Iterable[Finding]) -> bool:
        return any(item.action is Action.BLOCK for item in ruleset.weigh(findings))

    if port in _WEB_PORTS or ruleset.monitor or not blocks(ruleset.judge_tunnel(host, port).findings):
        return False
    if ruleset.downloads.has_host(host, port):
        return False
    if blocks(ruleset.hosts.judge(host, port)):
        return True
    for item in ruleset.rules:
        if item.rule.action is Action.BLOCK or not item.binds_requests:
            continue
        if not item.url:
            return False
        if item.url.host.covers_host(host) and (item.url.host.any_port or item.url.host.port == port):
            return False
    return True


def _namespace_of(connection: socket.socket) -> int:
    namespace = fcntl.ioctl(connection, _SIOCGSKNS)
    try:
        return os.fstat(namespace).st_ino
    finally:
        os.close(namespace)
