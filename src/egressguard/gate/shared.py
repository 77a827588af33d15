"""The store, as the event loop uses it: from threads, with a deadline, and with revocations cached."""

import asyncio
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from egressguard.state.store import REVOCATION_CACHE_SECONDS, Store, StoreError

_T = TypeVar("_T")
_DEADLINE_SECONDS = 5
_MAX_CACHED = 10_000


class Shared:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._threads = ThreadPoolExecutor(16, "store")
        self._unrevoked_at: dict[str, float] = {}

    async def ask(self, function: Callable[..., _T], *arguments: Any) -> _T:
        """Run something that uses the store. Raises StoreError."""
        try:
            async with asyncio.timeout(_DEADLINE_SECONDS):
                return await asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)
        except TimeoutError:
            raise StoreError(f"the store gave no answer within {_DEADLINE_SECONDS} seconds") from None

    async def is_revoked(self, session: str) -> bool:
        if time.monotonic() - self._unrevoked_at.get(session, float("-inf")) < REVOCATION_CACHE_SECONDS:
            return False
        return bool(await self.revoked_among([session]))

    async def revoked_among(self, sessions: Collection[str]) -> set[str]:
        asked = time.monotonic()
        revoked = await self.ask(self.store.revoked_among, sessions)
        if len(self._unrevoked_at) > _MAX_CACHED:
            self._unrevoked_at.clear()
        self._unrevoked_at.update((session, float("-inf") if session in revoked else asked) for session in sessions)
        return revoked
