"""Queues approvals and holds calls for them. One loop watches the store for all of a worker's held calls."""

import asyncio
import os
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from egressguard.core.decision import Action, Decision
from egressguard.gate.async_store import AsyncStore
from egressguard.gate.calls import Call
from egressguard.gate.recorder import fields_of
from egressguard.gate.scanning import Scans
from egressguard.sessions.approvals import Approval, Approvals
from egressguard.state.store import StoreError
from egressguard.traffic.evidence import content_digest, evidence

_POLL_SECONDS = 0.1
_HEARTBEAT_SECONDS = 1
_AT_ONCE = 4  # calls to the store, so that a flood of reviews leaves threads for other requests


class Reviews:
    def __init__(self, approvals: Approvals, store: AsyncStore) -> None:
        self._approvals, self._store = approvals, store
        self._holder = os.urandom(8).hex()
        self._held: dict[asyncio.Event, Approval] = {}
        self._deserted: set[str] = set()
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._answers_seen: int | None = None
        self._heartbeat_at = float("-inf")

    async def request(self, call: Call, decision: Decision, **shown: Any) -> Approval:
        """`shown` is the tool, resource, destination, evidence and content, as `Approvals.request` takes them."""
        label, identity = call.check.secrets.label, call.identity
        labels: dict[str, Any] = {
            name: (text := getattr(identity, name)) and label(text)
            for name in ("session", "user", "agent", "tool_call")
        }
        hold_seconds = call.check.ruleset.hold_seconds
        ask = partial(self._approvals.request, hold_seconds=hold_seconds, holder=self._holder, **shown)
        async with self._turns:
            return await self._store.ask(ask, decision, replace(identity, **labels))

    async def wait(self, call: Call, approval: Approval) -> Approval:
        """Where the approval stands once it is answered, or once the policy's hold has run out."""
        hold_seconds = call.check.ruleset.hold_seconds
        if approval.state != "pending" or not hold_seconds:
            return approval
        deadline, answered = time.monotonic() + hold_seconds, asyncio.Event()
        self._held[answered] = approval
        call.progress.waits += 1
        try:
            while True:
                answered.clear()
                async with self._turns:
                    approval = await self._store.ask(self._approvals.follow, approval)
                self._held[answered] = approval
                if approval.state != "pending" or time.monotonic() >= deadline:
                    return approval
                with suppress(TimeoutError):
                    async with asyncio.timeout(deadline - time.monotonic()):
                        await answered.wait()
        except asyncio.CancelledError:
            self._deserted.add(approval.id)
            raise
        finally:
            call.progress.waits -= 1
            del self._held[answered]

    async def watch(self) -> None:
        """Run until cancelled."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if not (self._held or self._deserted):
                continue
            with suppress(StoreError):  # held calls meet the outage themselves, when their holds end
                await self._poll()

    async def _poll(self) -> None:
        ask, approvals = self._store.ask, self._approvals
        if time.monotonic() - self._heartbeat_at > _HEARTBEAT_SECONDS:
            await ask(approvals.keep_holding, self._holder)
            self._heartbeat_at = time.monotonic()
        self._answers_seen, grants = await ask(approvals.answers_since, self._answers_seen)
        if grants != set():
            for answered, approval in self._held.items():
                if grants is None or approval.grant in grants:
                    answered.set()
        if self._deserted:
            self._deserted -= {approval.id for approval in self._held.values()}
        for _ in range(min(len(self._deserted), 200)):
            await ask(approvals.stop_holding, self._deserted.pop())


async def ask_a_person(reviews: Reviews, scans: Scans, call: Call, body: bytes, verdict: Decision) -> None:
    """The answer, if one comes in time, changes the call's verdict."""
    check, has_secret = call.check, any(item.fingerprint for item in verdict.findings)
    request, secrets = check.request, check.secrets

    def show() -> dict[str, str]:
        content = content_digest(request, body, secrets, has_secret=has_secret)
        return {"evidence": evidence(request, body, check.resource, secrets), "content": content}

    shown = await scans.run(call, len(body), show)
    shown |= {"tool": fields_of(call)["tool"], "resource": check.resource}
    approval = await reviews.request(call, verdict, destination=f"{check.host}:{request.url.port}", **shown)
    call.approval = approval.id
    approval = await reviews.wait(call, approval)
    call.approval = approval.id
    call.is_denied = approval.state == "denied"
    if approval.state == "approved":
        call.approved |= {item for item in verdict.findings if item.action is Action.REVIEW}
