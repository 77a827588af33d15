"""Resolves names and dials exactly the addresses that were checked."""

import asyncio
import ipaddress
import os
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache

import aiohappyeyeballs

from egressguard.core.errors import UsageError
from egressguard.core.recent import Recent
from egressguard.destinations import BadDestination, HostList, authority, is_address, normalize_host
from egressguard.proxy.parent import Parent

RESOLVE_SECONDS = 10
CONNECT_SECONDS = 15
_NEXT_ADDRESS_SECONDS = 0.25  # RFC 8305 section 5
_KEEPALIVE_SECONDS = 60
_CACHE_SECONDS = 30
_CACHE_NAMES = 4096
_LOOKUPS_EACH, _LOOKUPS = 256, 2048
_MAX_PARENT_HEAD_BYTES = 64 * 1024


class Resolver:
    def __init__(self, static: Iterable[str] = (), *, uses_dns: bool = True) -> None:
        self._uses_dns = uses_dns
        self._static = [_static_entry(entry) for entry in static]
        self.known = lru_cache(_CACHE_NAMES)(self._without_dns)
        self._cache: Recent[str, tuple[float, asyncio.Future[tuple[str, ...]]]] = Recent(_CACHE_NAMES)
        self._under_way: Counter[Hashable] = Counter()

    async def resolve(self, host: str, owner: Hashable = None) -> tuple[str, ...]:
        """The host's addresses, or none where a parent proxy looks names up. Raises OSError for the client."""
        if (known := self.known(host)) is not None:
            return known
        if not self._uses_dns:
            return ("127.0.0.1",) if f".{host}".endswith(".localhost") else ()  # RFC 6761 fixes those names
        expires, lookup = self._cache.get(host, (0, None))
        if lookup is None or expires < time.monotonic():
            lookup = self._start(host, owner)
            self._cache[host] = (time.monotonic() + _CACHE_SECONDS, lookup)
        if not lookup.done():
            await asyncio.wait([lookup], timeout=RESOLVE_SECONDS)
        if not lookup.done():
            raise TimeoutError(f"the DNS lookup timed out after {RESOLVE_SECONDS} seconds")
        if not lookup.result():
            self._cache.pop(host, None)
            raise OSError("the name does not resolve")
        return lookup.result()

    def _without_dns(self, host: str) -> tuple[str, ...] | None:
        if is_address(host):
            return (host,)
        return (
            tuple({address: None for names, addresses in self._static if names.matches(host) for address in addresses})
            or None
        )

    def _start(self, host: str, owner: Hashable) -> asyncio.Future[tuple[str, ...]]:
        """A thread of its own, since a lookup can't be interrupted, and those behind it in a pool would wait."""

        def look_up() -> None:
            addresses = _look_up(host)
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(finish, addresses)

        def finish(addresses: tuple[str, ...]) -> None:
            self._under_way -= Counter([owner])
            lookup.set_result(addresses)

        if self._under_way[owner] >= _LOOKUPS_EACH or self._under_way.total() >= _LOOKUPS:
            raise OSError("too many DNS lookups are waiting for an answer")
        loop = asyncio.get_running_loop()
        lookup: asyncio.Future[tuple[str, ...]] = loop.create_future()
        threading.Thread(target=look_up, daemon=True).start()
        self._under_way[owner] += 1
        return lookup


def _look_up(host: str) -> tuple[str, ...]:
    try:
        answers = socket.getaddrinfo(host.encode(), None, type=socket.SOCK_STREAM)
    except OSError:
        return ()
    return tuple(dict.fromkeys(normalize_host(str(answer[4][0]).partition("%")[0]) for answer in answers))


def _static_entry(entry: str) -> tuple[HostList, list[str]]:
    name, _, written = entry.partition("=")
    try:
        names = HostList([name], all_ports=True)
        addresses = [normalize_host(address.strip()) for address in written.split(",")]
    except (BadDestination, ValueError):
        addresses = []
    if not addresses or not all(map(is_address, addresses)):
        raise UsageError(f"--resolve {entry}: expected NAME=ADDRESS, such as api.example.com=127.0.0.1")
    return names, addresses


class Surroundings:
    """The network as the gate sees it. `bound` are the proxy's listener and console, which no agent may reach."""

    def __init__(self, resolver: Resolver, bound: Iterable[tuple[str, int]]) -> None:
        self._resolver, self._bound = resolver, list(bound)

    def resolve(self, host: str, owner: Hashable) -> Awaitable[tuple[str, ...]]:
        return self._resolver.resolve(host, owner)

    def is_own_port(self, address: str, port: int) -> bool:
        return any(port == own_port and _reaches(address, own) for own, own_port in self._bound)


def _reaches(address: str, bound: str) -> bool:
    target, listener = ipaddress.ip_address(address), ipaddress.ip_address(bound)
    if target == listener or target.is_unspecified:
        return True
    if not listener.is_unspecified:
        return False
    # Only an address of this machine can be bound, and binding sends nothing.
    try:
        with socket.socket(socket.AF_INET6 if target.version == 6 else socket.AF_INET) as probe:
            probe.bind((address, 0))
    except OSError:
        return False
    return True


class Dialer:
    def __init__(self, parent: Parent | None = None) -> None:
        self.parent = parent

    async def dial(self, addresses: Sequence[str], port: int, *, tunnels: bool = True) -> tuple[socket.socket, str]:
        """A connected socket and the address that it leads to. Raises OSError with a message for the client.

        With a parent, an address may be a name, and unless the socket `tunnels` it leads to the parent itself.
        """
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                if self.parent:
                    connected, address = await _through(self.parent, addresses, port, tunnels=tunnels)
                else:
                    connected = await _first_to_answer(addresses, port)
                    address = normalize_host(connected.getpeername()[0])
                _keep_alive(connected)
                return connected, address
        except TimeoutError:
            raise OSError(f"connecting timed out after {CONNECT_SECONDS} seconds") from None
        except OSError as error:
            cause = os.strerror(error.errno).lower() if error.errno and error.errno > 0 else str(error)
            raise OSError(f"can't connect{' through the upstream proxy' if self.parent else ''}: {cause}") from None


async def _through(parent: Parent, addresses: Sequence[str], port: int, *, tunnels: bool) -> tuple[socket.socket, str]:
    routes = await asyncio.get_running_loop().getaddrinfo(parent.host, parent.port, type=socket.SOCK_STREAM)
    status = ""
    for address in addresses:
        tunnel = await aiohappyeyeballs.start_connection(routes, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS)
        if not tunnels:
            return tunnel, address
        try:
            status = await _ask_for_tunnel(parent, tunnel, authority(address, port))
        except BaseException:
            tunnel.close()
            raise
        if status.startswith("2"):
            return tunnel, address
        tunnel.close()
    raise OSError(f"it answered CONNECT with status {status}")


async def _ask_for_tunnel(parent: Parent, tunnel: socket.socket, target: str) -> str:
    """The status of the parent's answer."""
    loop = asyncio.get_running_loop()
    headers = "".join(f"{name}: {value}\r\n" for name, value in parent.headers.items())
    await loop.sock_sendall(tunnel, f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{headers}\r\n".encode())
    head = bytearray()
    while not head.endswith((b"\n\r\n", b"\n\n")):
        byte = await loop.sock_recv(tunnel, 1)  # what follows the head is the origin's, and must stay in the socket
        head += byte
        if not byte or len(head) > _MAX_PARENT_HEAD_BYTES or not b"HTTP/1.".startswith(head[:7]):
            raise OSError("it gave no HTTP answer to CONNECT")
    return head[9:12].decode(errors="replace")


def _keep_alive(connected: socket.socket) -> None:
    """A client's own probes stop at the proxy, and a NAT forgets a silent connection while a model thinks."""
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "darwin":
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPALIVE, _KEEPALIVE_SECONDS)
    else:
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEPALIVE_SECONDS)


async def _first_to_answer(addresses: Sequence[str], port: int) -> socket.socket:
    routes: list[aiohappyeyeballs.AddrInfoType] = [
        (
            socket.AF_INET6 if ":" in address else socket.AF_INET,
            socket.SOCK_STREAM,
            socket.IPPROTO_TCP,
            "",
            (address, port),
        )
        for address in addresses
    ]
    return await aiohappyeyeballs.start_connection(routes, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS)
