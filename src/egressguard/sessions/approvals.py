"""The queue of decisions that wait for a person."""

import hashlib
import json
import os
import time
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from egressguard.audit.writer import MAX_FINDINGS, AuditError, AuditLog, bounded, without_query_values
from egressguard.core.decision import Action, Decision
from egressguard.core.errors import UsageError
from egressguard.sessions.identity import Identity
from egressguard.state.store import Store, StoreError, TooManyApprovals

PENDING_SECONDS = 3600
ONCE_SECONDS = 900  # how long a single approval waits for its retry
DENIED_SECONDS = 300  # how long a denial also answers retries
SESSION_SECONDS = 24 * 3600  # what "the session" means where no token ends it

Scope = Literal["once", "session"] | int  # or a number of seconds

_SLOT_LENGTH = 12
_POLL_NOTE_SECONDS = 1  # how often a held call's polling is written down
_GONE_SECONDS = 3  # a call that stops polling has left, or its worker has died
_INTERNAL = ("owner", "subject", "grant", "session_ends", "answering", "polled", "holder")
_ANSWERS = "answers"
_MAX_ANSWERS_LISTED = 100


@dataclass(frozen=True, slots=True)
class Approval:
    id: str
    state: str  # pending, approved, denied, used or expired
    scope: Scope | None
    created: float
    expires: float
    held_until: float
    decision: str
    session: str | None
    agent: str | None
    client: str
    identity: str
    tool_call: str | None
    tool: str
    resource: str
    destination: str
    rule: str | None
    reason: str
    findings: list[dict[str, str]]
    evidence: str
    owner: str
    subject: str  # a digest of this very call, which is all that "once" covers
    grant: str  # a digest of the session, the destination and the findings, which a longer scope covers
    session_ends: float | None
    answering: bool = False
    polled: float = 0  # when a held call last asked for the answer
    holder: str = ""  # the worker that holds the call, and vouches for all of its holds at once in place of polling

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name not in _INTERNAL}


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


class Approvals:
    def __init__(self, store: Store, audit: AuditLog | None) -> None:
        self._store = store
        self._audit = audit

    def request(
        self,
        decision: Decision,
        identity: Identity,
        *,
        tool: str,
        resource: str,
        destination: str,
        evidence: str,
        content: str = "",
        hold_seconds: float = 0,
        holder: str = "",
    ) -> Approval:
        """The approval for this call, which retries share. If it comes back approved, it has been spent on this call.

        `content` is a digest of all that the call would send or do. Raises TooManyApprovals.
        """
        asked = [item for item in decision.findings if item.action is Action.REVIEW]
        causes = sorted({(item.rule, item.fingerprint or item.message) for item in asked})
        grant = _digest(identity.key, identity.role, destination, causes)
        subject, now = _digest(grant, identity.session, tool, content or (resource, evidence)), time.time()
        resource = without_query_values(resource)
        slot = subject[:_SLOT_LENGTH]
        if granted := self._read(grant)[1]:
            known = self._read(slot)[1]
            return known if known and known.state == "denied" else granted
        fresh = Approval(
            id=subject[:_SLOT_LENGTH] + os.urandom(3).hex(),
            state="pending",
            scope=None,
            created=now,
            expires=now + hold_seconds + PENDING_SECONDS,
            held_until=now + hold_seconds,
            decision=decision.id,
            session=bounded(identity.session),
            agent=identity.agent,
            client=identity.client,
            identity=identity.kind,
            tool_call=identity.tool_call,
            tool=bounded(tool),
            resource=bounded(resource),
            destination=bounded(without_query_values(destination)),
            rule=decision.rule_id,
            reason=bounded(decision.reason),
            findings=[item.to_dict() for item in asked[:MAX_FINDINGS]],
            evidence=evidence,
            owner=_digest(identity.key)[:32],
            subject=subject,
            grant=grant,
            session_ends=identity.expires,
            polled=now,
            holder=holder,
        )
        while True:
            stored, known = self._read(slot)
            if known and known.subject != subject:
                raise TooManyApprovals  # another call has this slot, and its answer is not for this one
            if known is None or known.state == "used":
                if self._swap(slot, stored, fresh):
                    return fresh
                continue
            if known.state == "pending" and hold_seconds and not known.answering:
                self._swap(
                    slot,
                    stored,
                    replace(known, held_until=fresh.held_until, expires=fresh.expires, polled=now, holder=holder),
                )
            claimed = self.claim(known.id, fresh)
            if claimed.state not in ("used", "expired"):
                return claimed

    def claim(self, id: str, last_seen: Approval) -> Approval:
        """Where an approval stands. Of all who ask, one alone sees a single approval as approved."""
        slot = id[:_SLOT_LENGTH]
        while True:
            stored, known = self._read(slot)
            if known and known.id == id and known.state == "approved":
                if self._swap(slot, stored, replace(known, state="used", expires=time.time() + 10)):
                    return known
                continue
            if known is None or known.id != id:
                known = replace(last_seen, state="expired")
            now = time.time()
            is_held = known.state == "pending" and not known.answering and now < last_seen.held_until
            if is_held and not known.holder and now - known.polled >= _POLL_NOTE_SECONDS:
                self._swap(slot, stored, replace(known, polled=now))
            return known if known.state == "denied" else self._read(known.grant)[1] or known

    def pending(self) -> list[Approval]:
        """Oldest first. One that a longer approval already covers needs no answer."""
        known = [Approval(**json.loads(document)) for document in self._store.approvals()]
        granted = {item.grant for item in known if item.state == "approved" and item.scope != "once"}
        waiting = [item for item in known if item.state == "pending" and item.grant not in granted]
        holders = list({item.holder for item in waiting if item.holder})
        notes = self._store.notes([f"holder:{holder}" for holder in holders])
        alive = {holder for holder, note in zip(holders, notes, strict=True) if note}
        return sorted(
            (item if item.holder in alive else _as_it_stands(item) for item in waiting), key=lambda item: item.created
        )

    def keep_holding(self, holder: str) -> None:
        self._store.set_notes({f"holder:{holder}": "alive"}, _GONE_SECONDS)

    def stop_holding(self, id: str) -> None:
        stored, known = self._read(id[:_SLOT_LENGTH])
        if known and known.id == id and known.state == "pending" and not known.answering:
            self._swap(id[:_SLOT_LENGTH], stored, replace(known, held_until=min(known.held_until, time.time())))

    def answers_since(self, seen: int | None) -> tuple[int, set[str] | None]:
        """How many answers were ever given, and the grants of those past the first `seen`, if they can be told."""
        count = int(self._store.note(_ANSWERS) or 0)
        if seen is None or not 0 <= count - seen <= _MAX_ANSWERS_LISTED:
            return count, None
        grants = self._store.notes([f"{_ANSWERS}:{number + 1}" for number in range(seen, count)])
        return count, set(filter(None, grants)) if all(grants) else None

    def answer(self, id: str, approve: bool, scope: Scope = "once", by: str = "") -> Approval:
        slot = id[:_SLOT_LENGTH]
        while True:
            stored, known = self._read(slot) if id.isascii() and id.isalnum() else (None, None)
            if known is None or known.id != id:
                raise UsageError(f"there is no approval {id!r}; it may have expired")
            if known.state != "pending" or known.answering:
                raise UsageError(f"the approval {id} has been answered already")
            # Taken first and decided last, so that an answer counts only once it is on record.
            taken = replace(known, answering=True, expires=time.time() + 60)
            if self._swap(slot, stored, taken):
                break
        answered = _answered(known, approve, scope)
        try:
            self._record(answered, by)
        except AuditError:
            self._swap(slot, _document(taken), known)
            raise
        final = answered
        if approve and scope != "once":
            final = replace(answered, state="used", expires=time.time() + 10)
            try:
                self._swap(known.grant, self._read(known.grant)[0], answered)
            except TooManyApprovals:
                final = answered = _answered(known, approve, "once")
        if not self._swap(slot, _document(taken), final):
            raise StoreError(f"the store lost the approval {id} while it was being answered")
        self._store.set_notes({f"{_ANSWERS}:{self._store.add(_ANSWERS, 1)}": known.grant}, 60)
        return answered

    def _record(self, answered: Approval, by: str) -> None:
        if self._audit:
            shown = ("session", "agent", "client", "tool", "resource", "destination", "rule", "scope")
            details = {name: getattr(answered, name) for name in shown}
            self._audit.event(
                "approval", id=answered.decision, approval=answered.id, answer=answered.state, by=by, **details
            )

    def _read(self, slot: str) -> tuple[str | None, Approval | None]:
        stored = self._store.approval(slot)
        return stored, Approval(**json.loads(stored)) if stored else None

    def _swap(self, slot: str, stored: str | None, new: Approval) -> bool:
        return self._store.swap_approval(slot, stored, _document(new), new.owner, new.expires)


def _document(approval: Approval) -> str:
    return json.dumps(asdict(approval))


def _as_it_stands(approval: Approval) -> Approval:
    """A hold ends early once nobody waits in it."""
    if time.time() - approval.polled < _GONE_SECONDS:
        return approval
    return replace(approval, held_until=min(approval.held_until, max(approval.polled, approval.created)))


def _answered(approval: Approval, approve: bool, scope: Scope) -> Approval:
    now = time.time()
    if not approve:
        return replace(approval, state="denied", expires=now + DENIED_SECONDS, evidence="")
    if scope == "session":
        expires = approval.session_ends or now + SESSION_SECONDS
    else:
        expires = now + (ONCE_SECONDS if scope == "once" else scope)
    return replace(approval, state="approved", scope=scope, expires=expires, evidence="")
