"""A worker's open connections, and who has to give way when there are too many."""

import resource
from collections import Counter
from collections.abc import Callable, Iterator

from egressguard.core.decision import finding
from egressguard.proxy.client import Client

_OWN_DESCRIPTORS = 64  # for the log, the store and the policy's files


def room_for_clients() -> int:
    """Each may need a second descriptor for its origin, and a fifth of them is for idle origins and lookups."""
    return max(4, (min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], 1 << 20) - _OWN_DESCRIPTORS) * 2 // 5)


class ConnectionLimits:
    def __init__(self, max_each: int, on_change: Callable[[int], None] | None) -> None:
        self._max_each, self._on_change = max_each, on_change
        self._open: dict[Client, None] = {}  # oldest first
        self._by_address: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Client]:
        return iter(list(self._open))

    def welcome(self, client: Client) -> None:
        if len(self._open) >= room_for_clients():
            # One that has said nothing goes first, or silent connections would keep everyone else out.
            excess = next((other for other in self._open if not other.has_spoken), None) or self._idle_of_the_busiest()
            if excess is None:
                client.link.reset()
                return
            self._farewell(excess)
            excess.link.reset()
        self._open[client] = None
        self._count(client, +1)
        client.link.on_lost = lambda: self._farewell(client)
        if self._by_address[client.address] > self._max_each:
            client.overload = finding(
                "proxy_overloaded", f"this client has its limit of {self._max_each} connections open"
            )
            client.linger()

    def _idle_of_the_busiest(self) -> Client | None:
        [(address, _)] = self._by_address.most_common(1)
        return next((client for client in self._open if client.address == address and client.is_idle), None)

    def _farewell(self, client: Client) -> None:
        if client in self._open:
            del self._open[client]
            self._count(client, -1)
            client.leave()

    def _count(self, client: Client, change: int) -> None:
        self._by_address[client.address] += change
        if not self._by_address[client.address]:
            del self._by_address[client.address]
        if self._on_change:
            self._on_change(change)
