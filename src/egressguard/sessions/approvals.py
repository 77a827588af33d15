"""The queue of decisions that wait for a person. `Decision.answered` applies the answer.

An approval's states:

    request         answer            claim
    ------> pending ------> approved ------> used
               |               |
               +----> denied   +-- with a scope longer than once, it is a standing approval, and is not used up

`withdraw` takes an answer to used, and a standing approval does that to the pending ones that it covers. Each state
also has a lifetime, after which the store forgets the approval and a caller that waits for it sees expired.

The rules:

1. An approval is stored in a slot named after its `subject`, a digest of the very call. So retries share one approval,
   and an answer given once covers no other call. A used slot is free for the next request.
2. A standing approval is stored under its `grant`, a digest of the caller, the destination and the findings. It covers
   every call with that grant, except one that was itself denied.
3. Every change is a compare-and-swap on one slot, since many workers and nodes share the store. So of all who claim a
   single approval, exactly one sees it approved.
4. An answer counts only once it is in the audit log. `answer` marks the slot as `answering`, records, and then decides.
5. A denial also answers retries for a while, so that an agent can't wear a reviewer down.
6. An approval holds the start of its evidence, since every list reads it. The whole is a note of its own.
"""

import json
import os
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

from egressguard.audit.masking import without_query_values
from egressguard.audit.writer import MAX_FINDINGS, AuditError, AuditLog, bounded
from egressguard.core.decision import Action, Decision
from egressguard.core.errors import UsageError
from egressguard.sessions.approval import EXCERPT_CHARACTERS, PENDING_SECONDS, READS, Approval, Scope, digest
from egressguard.sessions.history import AnswerSearch, History
from egressguard.sessions.identity import Identity
from egressguard.state.store import Store, StoreError, TooManyApprovals

__all__ = ["Approval", "Approvals", "Scope"]

ONCE_SECONDS = 900  # how long a single approval waits for its retry
DENIED_SECONDS = 300  # how long a denial also answers retries
SESSION_SECONDS = 24 * 3600  # what "the session" means where no token ends it
MAX_EVIDENCE_CHARACTERS = 1_000_000
EVIDENCE_SECONDS = 7 * 24 * 3600  # how long all of it can be read after the answer

_SLOT_LENGTH = 12
_POLL_NOTE_SECONDS = 1  # how often a held call's polling is written down
_GONE_SECONDS = 3  # a call that stops polling has left, or its worker has died
_ANSWERS = "answers"
_MAX_ANSWERS_LISTED = 100


class Approvals:
    def __init__(self, store: Store, audit: AuditLog | None) -> None:
        self._store = store
        self._audit = audit
        self._history = History(store)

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
        if tool in READS and any(item.rule == "egress_not_allowed" for item in asked):
            causes.append(("reading", ""))  # so that opening a host to read it lets nothing be sent there
        grant = digest(identity.key, identity.role, destination, causes)
        subject, now = digest(grant, identity.session, tool, content or (resource, evidence)), time.time()
        resource = without_query_values(resource)
        if granted := self._granted(grant):
            known = self._read(subject[:_SLOT_LENGTH])[1]
            return known if known and known.state == "denied" else granted
        fresh = Approval(
            id=_new_id(subject),
            state="pending",
            scope=None,
            created=now,
            expires=now + hold_seconds + PENDING_SECONDS,
            held_until=now + hold_seconds,
            decision=decision.id,
            session=bounded(identity.session),
            user=identity.user,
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
            evidence=_cut(evidence, EXCERPT_CHARACTERS),
            owner=digest(identity.key)[:32],
            subject=subject,
            grant=grant,
            session_ends=identity.expires,
            polled=now,
            holder=holder,
        )
        approval = self._enqueue(fresh)
        key = _evidence_key(approval)
        if approval.state == "pending" and approval.is_cut and (approval is fresh or not self._store.note(key)):
            whole = json.dumps(_cut(evidence, MAX_EVIDENCE_CHARACTERS))
            self._store.set_notes({key: whole}, hold_seconds + 2 * PENDING_SECONDS)
        return approval

    def follow(self, held: Approval) -> Approval:
        """`claim`, for a call that is being held. If an identical call has spent the answer, this one asks anew."""
        approval, now = self.claim(held.id, held), time.time()
        if approval.state not in ("used", "expired") or now >= held.held_until:
            return replace(approval, id=held.id)  # also where a longer approval has covered it
        return self._enqueue(replace(held, id=_new_id(held.subject), created=now, polled=now, answering=False))

    def _enqueue(self, fresh: Approval) -> Approval:
        slot = fresh.id[:_SLOT_LENGTH]
        while True:
            stored, known = self._read(slot)
            if known and known.subject != fresh.subject:
                raise TooManyApprovals  # another call has this slot, and its answer is not for this one
            if known is None or known.state == "used":
                if self._swap(slot, stored, fresh):
                    return fresh
                continue
            if known.state == "pending" and fresh.held_until > fresh.created and not known.answering:
                hold = {name: getattr(fresh, name) for name in ("held_until", "expires", "polled", "holder")}
                self._swap(slot, stored, replace(known, **hold))
            claimed = self.claim(known.id, fresh)
            if claimed.state not in ("used", "expired"):
                return claimed

    def claim(self, id: str, last_seen: Approval) -> Approval:
        """Where an approval stands. Of all who ask, one alone sees a single approval as approved."""
        slot = id[:_SLOT_LENGTH]
        while True:
            stored, known = self._read(slot)
            if known and known.id == id and known.state == "approved":
                if self._swap(slot, stored, _spent(known)):
                    self._history.update(replace(known, ended="used"))
                    return known
                continue
            if known is None or known.id != id:
                known = replace(last_seen, state="expired")
            now = time.time()
            is_held = known.state == "pending" and not known.answering and now < last_seen.held_until
            if is_held and not known.holder and now - known.polled >= _POLL_NOTE_SECONDS:
                self._swap(slot, stored, replace(known, polled=now))
            granted = None if known.state == "denied" else self._granted(known.grant)
            if granted and known.state == "pending":
                self._cover(id, granted)
            return granted or known

    def pending(self) -> list[Approval]:
        """Oldest first. One that a longer approval already covers needs no answer."""
        known = self._all()
        granted = {item.grant for item in known if item.is_standing}
        waiting = [item for item in known if item.state == "pending" and item.grant not in granted]
        holders = list({item.holder for item in waiting if item.holder})
        notes = self._store.notes([f"holder:{holder}" for holder in holders])
        alive = {holder for holder, note in zip(holders, notes, strict=True) if note}
        return sorted(
            (item if item.holder in alive else _as_it_stands(item) for item in waiting), key=lambda item: item.created
        )

    def answered(self, wanted: AnswerSearch, before: int | None = None) -> tuple[list[Approval], int | None]:
        """The answers in force and a page of past ones, each newest first, and the next page's `before` if any."""
        stored = {item.id: item for item in self._stored_answers()}
        past, older = self._history.page(lambda item: item.id not in stored and wanted.matches(item), before)
        listed = [item for item in stored.values() if before is None and wanted.matches(item)]
        listed.sort(key=lambda item: item.answered or item.created, reverse=True)
        return [replace(item, evidence="") for item in [*listed, *map(_as_past, past)]], older

    def find(self, id: str) -> Approval:
        """Raises UsageError."""
        current = [*self.pending(), *self._stored_answers()]
        for item in [*current, *map(_as_past, self._history.find([id]))]:
            if item.id == id:
                return self.in_full(item)
        raise _unknown(id)

    def in_full(self, approval: Approval) -> Approval:
        """With all of its evidence, as long as the store has that."""
        if approval.is_cut and (whole := self._store.note(_evidence_key(approval))):
            return replace(approval, evidence=json.loads(whole))
        return approval

    def described(self, approvals: list[Approval]) -> list[dict[str, Any]]:
        """For JSON. `also_covers` counts the others here that approving one for longer than once lets through."""
        sizes = Counter(item.grant for item in approvals if item.state == "pending")
        stopped = self._store.revoked_among(list({name for item in approvals for name in _names_of(item)}))
        described = []
        for item in approvals:
            fields = {**item.to_dict(), "is_cut": item.is_cut, "no_retry": None}
            if item.state == "pending":
                fields["also_covers"] = sizes[item.grant] - 1
            if any(name in stopped for name in _names_of(item)):
                fields["no_retry"] = "its session is stopped"
            elif item.session_ends and item.session_ends < time.time():
                fields["no_retry"] = "its token has expired"
            described.append(fields)
        return described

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
            if known is None or known.id != id or known.state != "pending" or known.answering:
                for earlier in self._history.find([id]):
                    raise UsageError(f"the approval {id} has been answered already: {earlier.state} by {earlier.by}")
                if known and known.id == id:
                    raise UsageError(f"the approval {id} has been answered already")
                raise _unknown(id)
            # Taken first and decided last, so that an answer counts only once it is on record.
            taken = replace(known, answering=True, expires=time.time() + 60)
            if self._swap(slot, stored, taken):
                break
        answered = _answered(known, approve, scope, by)
        if answered.is_standing:
            alike = [item.id for item in self.pending() if item.grant == known.grant and item.id != id]
            answered = replace(answered, covered=alike)
        try:
            self._record(answered, answered.state, by)
        except AuditError:
            self._swap(slot, taken.document, known)
            raise
        if answered.is_standing:
            try:
                self._swap(known.grant, self._read(known.grant)[0], answered)
            except TooManyApprovals:
                answered = _answered(known, approve, "once", by)
        self._history.add(answered)
        if known.is_cut:
            self._store.set_notes({_evidence_key(known): self._store.note(_evidence_key(known))}, EVIDENCE_SECONDS)
        if not self._swap(slot, taken.document, _spent(answered) if answered.is_standing else answered):
            raise StoreError(f"the store lost the approval {id} while it was being answered")
        self._store.set_notes({f"{_ANSWERS}:{self._store.add(_ANSWERS, 1)}": known.grant}, 60)
        for other in answered.covered:
            self._cover(other, answered)
        return Approval.read(answered.document)  # which tells if it is outdated

    def withdraw(self, id: str, by: str = "") -> Approval:
        """End an answer that is in force, so that the next such request asks again."""
        known = self.find(id)
        if not known.is_in_force:
            cause = f"the approval {known.under} covered it" if known.under else known.ended or "it has no answer yet"
            raise UsageError(f"the approval {id} is not in force, so it can't be withdrawn: {cause}")
        # A log that is full must neither keep an approval alive nor let a denial go unseen.
        if known.state == "denied":
            self._record(known, "withdrawn", by)
        slot = known.grant if known.is_standing else id[:_SLOT_LENGTH]
        stored, current = self._read(slot)
        if not (current and current.id == id and current.is_in_force and self._swap(slot, stored, _spent(known))):
            raise UsageError(f"the approval {id} was used or ended just now")
        withdrawn = replace(known, ended="withdrawn", withdrawn_by=by, expires=time.time())
        self._history.update(withdrawn)
        if known.state == "approved":
            self._record(known, "withdrawn", by)
        return withdrawn

    def _cover(self, id: str, granted: Approval) -> None:
        """Settle a waiting approval by a longer one, or it would wait again once that had ended."""
        stored, known = self._read(id[:_SLOT_LENGTH])
        if not known or known.id != id or known.state != "pending" or known.answering:
            return
        if self._swap(id[:_SLOT_LENGTH], stored, _spent(known)):
            covered = _answered(known, True, granted.scope or "once", granted.by or "")
            covered = replace(covered, under=granted.id, ended="covered", expires=granted.expires)
            self._history.update(covered)
            with suppress(AuditError):  # the answer that counts is on record
                self._record(covered, "approved", covered.by, under=granted.id)

    def _record(self, approval: Approval, answer: str, by: str | None, **more: str) -> None:
        if self._audit:
            shown = ("session", "user", "agent", "client", "tool", "resource", "destination", "rule", "scope")
            details = {name: getattr(approval, name) for name in shown} | more
            self._audit.event("approval", id=approval.decision, approval=approval.id, answer=answer, by=by, **details)

    def _stored_answers(self) -> list[Approval]:
        """An outdated one may be in no history."""
        return [item for item in self._all() if item.is_in_force or item.ended == "outdated"]

    def _all(self) -> list[Approval]:
        return list(map(Approval.read, self._store.approvals()))

    def _read(self, slot: str) -> tuple[str | None, Approval | None]:
        stored = self._store.approval(slot)
        return stored, Approval.read(stored) if stored else None

    def _granted(self, grant: str) -> Approval | None:
        known = self._read(grant)[1]
        return known if known and known.is_standing else None

    def _swap(self, slot: str, stored: str | None, new: Approval) -> bool:
        return self._store.swap_approval(slot, stored, new.document, new.owner, new.expires)


def _new_id(subject: str) -> str:
    return subject[:_SLOT_LENGTH] + os.urandom(3).hex()


def _evidence_key(approval: Approval) -> str:
    return f"evidence:{approval.subject}"


def _cut(evidence: str, most: int) -> str:
    if len(evidence) <= most:
        return evidence
    return f"{evidence[:most]}\n… and {len(evidence) - most:,} more characters that are not shown"


def _names_of(approval: Approval) -> list[str]:
    """Those by which its caller can be stopped."""
    names = [approval.session]
    if approval.identity != "token":
        names.append(approval.client)
    return list(filter(None, names))


def _as_past(answered: Approval) -> Approval:
    return replace(answered, ended=answered.ended or "expired")


def _unknown(id: str) -> UsageError:
    return UsageError(f"there is no approval {id!r}; it may have expired")


def _spent(approval: Approval) -> Approval:
    return replace(approval, state="used", expires=time.time() + 10)


def _as_it_stands(approval: Approval) -> Approval:
    """A hold ends early once nobody waits in it."""
    if time.time() - approval.polled < _GONE_SECONDS or time.time() >= approval.held_until:
        return approval
    return replace(approval, held_until=min(approval.held_until, max(approval.polled, approval.created)))


def _answered(approval: Approval, approve: bool, scope: Scope, by: str) -> Approval:
    now = time.time()
    approval = replace(approval, by=by, answered=now)
    if not approve:
        return replace(approval, state="denied", expires=now + DENIED_SECONDS)
    if scope == "session":
        expires = approval.session_ends or now + SESSION_SECONDS
    else:
        expires = now + (ONCE_SECONDS if scope == "once" else scope)
    return replace(approval, state="approved", scope=scope, expires=expires)
