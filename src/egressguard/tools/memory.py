"""What each session has seen, in bounded space. Running out of space can add a refusal, and never lose one."""

from hashlib import blake2b

from egressguard.core.locks import ForkSafeLock

MAX_EXACT_FACTS = 100_000

_FILTER_BITS = 1 << 25  # 4 MiB: about one false match in a million at a million facts
_HASHES = 8


class Memory:
    """A set of facts about sessions. Past its size, facts go to a Bloom filter, which never forgets."""

    def __init__(self) -> None:
        self._exact: set[bytes] = set()
        self._filter: bytearray | None = None
        self._lock = ForkSafeLock()
        self.is_empty = True

    def add(self, session: str | None, fact: str) -> None:
        digest = _digest(session, fact)
        with self._lock:
            self.is_empty = False
            if len(self._exact) < MAX_EXACT_FACTS:
                self._exact.add(digest)
                return
            self._filter = self._filter or bytearray(_FILTER_BITS // 8)
            for byte, bit in _positions(digest):
                self._filter[byte] |= bit

    def has(self, session: str | None, fact: str) -> bool:
        if self.is_empty:
            return False
        digest, spilled = _digest(session, fact), self._filter
        return digest in self._exact or (spilled is not None and all(spilled[i] & bit for i, bit in _positions(digest)))


def _digest(session: str | None, fact: str) -> bytes:
    return blake2b(ascii((session, fact)).encode(), digest_size=4 * _HASHES).digest()


def _positions(digest: bytes) -> list[tuple[int, int]]:
    numbers = [int.from_bytes(digest[start : start + 4]) % _FILTER_BITS for start in range(0, len(digest), 4)]
    return [(number // 8, 1 << number % 8) for number in numbers]
