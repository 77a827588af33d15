"""Which sessions have read injection text from a remote tool. Their acting calls need review until that is cleared."""

from collections.abc import Collection
from hashlib import sha256

from egressguard.audit.writer import AuditLog
from egressguard.state.store import Store

REMEMBERED_SECONDS = 365 * 24 * 3600


def note_key(kind: str, *parts: object) -> str:
    return f"{kind}:{sha256(ascii(parts).encode()).hexdigest()[:32]}"


class Taints:
    """A session goes by its name, or by its client's address if it has none."""

    def __init__(self, store: Store, audit: AuditLog | None = None) -> None:
        self._store, self._audit = store, audit

    def causes(self, sessions: Collection[str]) -> dict[str, str]:
        """For each of them that is tainted, the id of the decision that tainted it."""
        notes = self._store.notes([note_key("taint", session) for session in sessions]) if sessions else []
        return {session: note for session, note in zip(sessions, notes, strict=True) if note}

    def add(self, session: str, decision: str) -> None:
        self._store.set_notes({note_key("taint", session): decision}, REMEMBERED_SECONDS)

    def clear(self, session: str, user: str | None, by: str) -> bool:
        """Whether it was tainted. The clearing is on record before it counts."""
        if not self.causes([session]):
            return False
        if self._audit:
            self._audit.event("taint_cleared", session=session, user=user, by=by)
        self._store.set_notes({note_key("taint", session): None}, 0)
        return True
