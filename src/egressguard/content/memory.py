"""What was worked out from a stretch of bytes, kept so that an agent's history is not read again with every turn.

A stretch is known by its GMAC, which takes a fifth of the time of HMAC-SHA256. The key is random and no tag ever
leaves the process. An agent therefore has nothing to compute with, and can only guess at two stretches with one tag.
"""

import os
from collections import OrderedDict
from collections.abc import Hashable
from functools import cache
from typing import TYPE_CHECKING, Any

from egressguard.core.locks import ForkSafeLock

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

MAX_BYTES = 32 * 1024 * 1024  # for all sessions together; enough for about 200 MB of history
_ENTRY_BYTES = 600  # a key, its place in the table and a small value

Key = tuple[bytes, bytes, Hashable]


class _Table:
    """What was used least recently makes room."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Key, tuple[Any, int]] = OrderedDict()
        self._lock = ForkSafeLock()
        self.size = 0

    def get(self, key: Key) -> Any:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Key, value: Any, size: int) -> None:
        with self._lock:
            _, replaced = self._entries.pop(key, (None, 0))
            self._entries[key] = value, size
            self.size += size - replaced
            while self.size > MAX_BYTES:
                _, (_, freed) = self._entries.popitem(last=False)
                self.size -= freed


_TABLE = _Table()


@cache
def _cipher() -> "AESGCM":
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # the hook starts sooner without it

    return AESGCM(os.urandom(32))


class Memory:
    """That of one session under one policy. A new one knows nothing, and any thread may use it."""

    def __init__(self) -> None:
        self._nonce = os.urandom(12)

    def key(self, data: memoryview, question: Hashable) -> Key:
        """`question` holds all that the answer depends on, apart from the data and the policy."""
        return self._nonce, _cipher().encrypt(self._nonce, b"", data), question

    def recall(self, key: Key) -> Any:
        return _TABLE.get(key)

    def keep(self, key: Key, answer: Any, size: int = 0) -> None:
        """`size` is about how many bytes a large answer takes. Nobody may change the answer afterwards."""
        _TABLE.put(key, answer, _ENTRY_BYTES + size)
