"""Counters, revocations and approvals, shared by every worker and proxy that uses one store."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence

from egressguard.core.decision import Finding, finding
from egressguard.core.errors import UsageError
from egressguard.policy import Limits

FORMAT_VERSION = 1
RATE_SECONDS = 60
REVOCATION_CACHE_SECONDS = 0.3  # how long a worker trusts that a session was not revoked
KEPT_SECONDS = 30 * 24 * 3600  # a session's counts, after its token's end or else its last use
MAX_APPROVALS_EACH = 200
MAX_APPROVALS = 5000


class StoreError(UsageError):
    """The store can't be used just now. A later call tries again."""


class TooManyApprovals(Exception):
    """The queue has no room for another approval of this session."""


class Store(ABC):
    """Any call may wait, on the network or on another process's lock."""

    def spend(
        self, key: str, limits: Limits, upload_bytes: int, requests: int, seconds: float = KEPT_SECONDS
    ) -> Finding | None:
        """Count a request and its bytes, unless that would pass a limit. What is refused is not counted.

        The counts last for at least `seconds` from now.
        """
        if exceeded := self._spend(as_key(key), limits, upload_bytes, requests, seconds):
            message = f"this session has reached its limit of {getattr(limits, exceeded)} for {exceeded}"
            return finding("limit_exceeded", message, f"limits.{exceeded}", limit=exceeded)
        return None

    def is_revoked(self, session: str) -> bool:
        return self._are_revoked([as_key(session)])[0]

    def revoked_among(self, sessions: Collection[str]) -> set[str]:
        answers = self._are_revoked([as_key(session) for session in sessions]) if sessions else []
        return {session for session, revoked in zip(sessions, answers, strict=True) if revoked}

    def check(self) -> None:
        """Raise StoreError unless the store answers and is of this format. Redis before 6.2 lacks this command."""
        self.is_revoked("")

    def note(self, key: str) -> str | None:
        return self.notes([key])[0]

    @abstractmethod
    def notes(self, keys: Sequence[str]) -> list[str | None]:
        """Small facts that expire, such as a session's taint. Keys are ASCII."""

    @abstractmethod
    def set_notes(self, notes: Mapping[str, str | None], seconds: float) -> None:
        """None removes a note."""

    @abstractmethod
    def swap_note(self, key: str, old: str | None, new: str, seconds: float) -> bool:
        """Set the note, if it is still `old`."""

    @abstractmethod
    def add(self, key: str, amount: int, seconds: float = math.inf) -> int:
        """Add to a note that is a number, which then lasts for at least `seconds`. Returns the sum."""

    @abstractmethod
    def approval(self, slot: str) -> str | None:
        """What the slot holds, unless that has expired."""

    @abstractmethod
    def approvals(self) -> list[str]: ...

    @abstractmethod
    def swap_approval(self, slot: str, old: str | None, new: str, owner: str, expires: float) -> bool:
        """Fill the slot, if it still holds `old`. Raises TooManyApprovals."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _spend(self, key: bytes, limits: Limits, upload_bytes: int, requests: int, seconds: float) -> str | None:
        """The name of the limit that would be passed."""

    @abstractmethod
    def usage(self, key: str) -> tuple[int, int]:
        """The requests and the uploaded bytes that `spend` has counted."""

    @abstractmethod
    def revoke(self, session: str) -> None: ...

    @abstractmethod
    def unrevoke(self, session: str) -> None: ...

    @abstractmethod
    def _are_revoked(self, sessions: list[bytes]) -> list[bool]: ...


def as_key(name: str) -> bytes:
    return name.encode(errors="backslashreplace")
