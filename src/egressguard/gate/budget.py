"""The memory that request bodies may take up, shared out so that one session can't leave the others none."""

import time
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

from egressguard.core.decision import Finding, finding
from egressguard.gate.calls import Call

STALL_SECONDS = 60
_SMALL_BYTES = 1024 * 1024
_HEADWAY_BYTES = 64 * 1024  # a body that grows by less in STALL_SECONDS has stalled
_KEPT_FOR_SMALL = 16  # one part in this many


@dataclass(slots=True)
class _Holding:
    size: int = 0
    headway_size: int = 0
    headway_at: float | None = None  # None unless it is large and still arriving


class BodyBudget:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._total = 0
        self._by_owner: Counter[Hashable] = Counter()
        self._holdings: dict[Call, _Holding] = {}

    def hold(self, call: Call, size: int) -> Finding | None:
        """Account for `size` bytes, in all, of a body that is arriving. Returns the refusal if there is no room."""
        holding = self._holdings.get(call) or self._holdings.setdefault(call, _Holding())
        growth = size - holding.size
        if growth > 0 and (cause := self._lack(call, size, growth)):
            return finding("proxy_overloaded", cause, "body")
        self._total += growth
        self._by_owner[call.owner] += growth
        holding.size = size
        if size <= _SMALL_BYTES:
            holding.headway_at = None
        elif holding.headway_at is None or size - holding.headway_size >= _HEADWAY_BYTES:
            holding.headway_size, holding.headway_at = size, time.monotonic()
        return None

    def arrived(self, call: Call) -> None:
        if holding := self._holdings.get(call):
            holding.headway_at = None

    def release(self, call: Call) -> None:
        if holding := self._holdings.pop(call, None):
            self._total -= holding.size
            self._by_owner[call.owner] -= holding.size
            if not self._by_owner[call.owner]:
                del self._by_owner[call.owner]

    def stall(self, call: Call, seconds: float) -> Finding | None:
        holding = self._holdings.get(call)
        if holding is None or holding.headway_at is None or time.monotonic() - holding.headway_at < seconds:
            return None
        message = f"the body has all but stopped for {seconds:g} seconds, with {holding.size} bytes of it in memory"
        return finding("request_stalled", message, "body")

    def _lack(self, call: Call, size: int, growth: int) -> str | None:
        total, own, most = self._total + growth, self._by_owner[call.owner] + growth, self._max_bytes
        # A session's only large body may use whatever is free, so that no body under the limit is always refused.
        if size > _SMALL_BYTES and own > max(most // 2, size + _SMALL_BYTES):
            return f"this session is buffering its share of {most // 2} bytes of request bodies"
        if size > _SMALL_BYTES and total > size + _SMALL_BYTES:
            most -= most // _KEPT_FOR_SMALL
        if total > most:
            return f"the proxy is buffering its limit of {self._max_bytes} bytes of request bodies"
        return None
