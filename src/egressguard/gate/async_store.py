"""The store, as the event loop uses it: from threads, with a deadline, and with what every request asks cached."""

import asyncio
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from egressguard.core.recent import Recent
from egressguard.sessions.identity import Identity
from egressguard.sessions.ledger import Ledger
from egressguard.state.store import REVOCATION_CACHE_SECONDS, Store, StoreError

_T = TypeVar("_T")
_DEADLINE_SECONDS = 5
_MAX_CACHED = 10_000
_OPEN_CALL_SECONDS = 0.05  # until a call that another worker has opened or closed is seen here


@dataclass(slots=True)
class _OpenCall:
    id: str | None = None
    asked_at: float = float("-inf")


class AsyncStore:
    def __init__(self, store: Store) -> None:
        self.blocking = store  # to be called only from a thread
        self._threads = ThreadPoolExecutor(16, "store")
        self._unrevoked_at: dict[str, float] = {}
        self._revoked: set[str] = set()
        self._spared_until = float("-inf")
        self._open_calls: Recent[str, _OpenCall] = Recent(_MAX_CACHED)

    async def ask(self, function: Callable[..., _T], *arguments: Any) -> _T:
        """Run something that uses the store. Raises StoreError."""
        try:
            async with asyncio.timeout(_DEADLINE_SECONDS):
                return await asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)
        except TimeoutError:
            raise StoreError(f"the store gave no answer within {_DEADLINE_SECONDS} seconds") from None

    async def only_open_call(self, ledger: Ledger) -> str | None:
        known = self._open_calls[ledger.session] = self._open_calls.get(ledger.session) or _OpenCall()
        if (now := time.monotonic()) - known.asked_at > _OPEN_CALL_SECONDS:
            known.id, known.asked_at = await self.ask(ledger.only_open_call), now
        return known.id

    async def change_open_calls(self, ledger: Ledger, change: Callable[[], _T]) -> _T:
        try:
            return await self.ask(change)
        finally:
            self._open_calls.pop(ledger.session, None)

    async def is_revoked(self, identity: Identity) -> bool:
        """If the store is lost, a token raises StoreError, and any other client goes by what was last heard."""
        names, asked = identity.revocable_names, time.monotonic()
        if all(asked - self._unrevoked_at.get(name, float("-inf")) < REVOCATION_CACHE_SECONDS for name in names):
            return False
        if identity.kind == "token":
            return bool(await self.revoked_among(names))
        if asked >= self._spared_until:
            try:
                await self.revoked_among(names)
            except StoreError:  # one that hangs is left alone for as long again, or it would hold up every request
                waited = time.monotonic() - asked
                self._spared_until = time.monotonic() + waited
        return not self._revoked.isdisjoint(names)

    async def revoked_among(self, sessions: Collection[str]) -> set[str]:
        asked = time.monotonic()
        revoked = await self.ask(self.blocking.revoked_among, sessions)
        if len(self._unrevoked_at) > _MAX_CACHED:
            self._unrevoked_at.clear()
        self._unrevoked_at.update((session, float("-inf") if session in revoked else asked) for session in sessions)
        self._revoked.difference_update(sessions)
        self._revoked.update(revoked)
        return revoked
