"""Runs scans off the event loop. Sessions take turns, and a scan stops when nobody waits for it."""

import asyncio
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import TypeVar
from weakref import WeakValueDictionary

from egressguard.content.decoding.layers import abandoned
from egressguard.gate.calls import Call

_T = TypeVar("_T")
_INLINE_BYTES = 4096  # past this a scan costs more than the hop to a thread
_HEAVY_BYTES = 1024 * 1024
_THREADS_EACH = 2  # for one session, in one lane
_THREADS = {False: 8, True: 4}  # by whether the lane is the one for heavy scans, which take much memory


class Scans:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(sum(_THREADS.values()), "scan")
        self._lanes = {is_heavy: asyncio.Semaphore(count) for is_heavy, count in _THREADS.items()}
        self._shares: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    async def run(self, call: Call, size: int, scan: Callable[[], _T]) -> _T:
        """For a scan whose cost follows `size`, the content's as it was sent. A compressed one may be any size."""
        if size > _INLINE_BYTES or call.request.content_encoding:
            return await self.off_loop(call, size, scan)
        started = time.perf_counter()
        try:
            return scan()
        finally:
            call.progress.scan_seconds += time.perf_counter() - started

    async def off_loop(self, call: Call, size: int, scan: Callable[[], _T]) -> _T:
        """For work that a few bytes can make long, such as following a command or a script."""
        is_compressed, started = bool(call.request.content_encoding), time.perf_counter()
        call.progress.waits += 1
        try:
            is_heavy = is_compressed or size > _HEAVY_BYTES
            share = self._shares.setdefault((call.owner, is_heavy), asyncio.Semaphore(_THREADS_EACH))
            # Only a session's first few queue for the lane, so its others can't get ahead of another session's.
            async with share, self._lanes[is_heavy]:
                return await self._in_thread(scan)
        finally:
            call.progress.waits -= 1
            call.progress.scan_seconds += time.perf_counter() - started

    async def _in_thread(self, scan: Callable[[], _T]) -> _T:
        def run() -> _T:
            abandoned.set(left)
            return scan()

        left = Event()
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, run)
        finally:
            left.set()
