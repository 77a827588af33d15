"""A lock that a forked child finds open. The thread that held it at the fork does not exist in the child."""

import os
import threading
from weakref import WeakSet


class ForkSafeLock:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        _LOCKS.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def _open_all() -> None:
    for lock in _LOCKS:
        lock._lock = threading.Lock()


_LOCKS: WeakSet[ForkSafeLock] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open_all)
