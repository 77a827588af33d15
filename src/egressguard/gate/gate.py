"""The one order of checks for every transport. A method returns only if what it was given may be forwarded."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

from egressguard.checkpoints.runs import Journal
from egressguard.core import log
from egressguard.core.decision import Finding, decide, finding
from egressguard.destinations import is_address
from egressguard.gate.async_store import AsyncStore
from egressguard.gate.budget import BodyBudget
from egressguard.gate.callers import Callers
from egressguard.gate.calls import Arrival, Call, Pass, Refusal, Refused
from egressguard.gate.inspector import Inspector
from egressguard.gate.live_policy import Enforced, LivePolicy
from egressguard.gate.recorder import Recorder, as_refusal, fields_of, record_fields
from egressguard.gate.reviews import Reviews, ask_a_person
from egressguard.gate.scanning import Scans
from egressguard.protocols.http import Fields
from egressguard.protocols.prompts import is_model_route
from egressguard.sessions.identity import Identity, NotIdentified
from egressguard.sessions.reporter import REPORT_HOST
from egressguard.sessions.reports import ReportEndpoint
from egressguard.state.store import StoreError, TooManyApprovals
from egressguard.traffic.own_keys import OwnKeys
from egressguard.traffic.pipeline import RequestCheck
from egressguard.traffic.request import Request

REVOKED = finding("identity_invalid", "this session or its address was revoked")
_ABANDONED = finding("request_unreadable", "the connection ended before the request was complete and checked")


class Network(Protocol):
    def resolve(self, host: str, owner: Hashable) -> Awaitable[tuple[str, ...]]: ...
    def is_own_port(self, address: str, port: int) -> bool: ...


def failure(error: BaseException) -> Finding:
    """The finding for an error that ended a check."""
    if isinstance(error, TooManyApprovals):
        return finding("proxy_overloaded", "too many approvals are waiting for an answer")
    if isinstance(error, StoreError):
        return finding("internal_error", "the store of limits and approvals can't be reached")
    log.error(f"a check failed, and the request was refused: {log.describe(error)}")
    return finding("internal_error", f"a check failed with {log.describe(error)}")


@dataclass(slots=True)
class Gate:
    """A method may raise anything. Its caller then has no Pass, and hands the error to `record_refusal`."""

    policy: LivePolicy
    callers: Callers
    network: Network
    store: AsyncStore
    reviews: Reviews
    recorder: Recorder
    reports: ReportEndpoint
    budget: BodyBudget
    scans: Scans
    inspectors: Sequence[Callable[["Gate", Call], Inspector | None]]
    checkpoints: Journal | None = None  # under `run`
    own_keys: OwnKeys | None = None  # likewise

    def begin(self, arrival: Arrival) -> Call:
        """Judge a request's head. Nothing is on record yet, unless the request is unreadable or its caller unknown."""
        enforced = self.policy.current
        identity, check, causes = self._judge_head(arrival, enforced)
        if identity is None or check is None or arrival.faults:
            raise Refused(self._turn_away(arrival, enforced, identity, check, causes))
        call = Call(arrival, enforced, identity, check)
        call.inspectors = [inspector for make in self.inspectors if (inspector := make(self, call))]
        return call

    def reject(self, arrival: Arrival) -> Refusal:
        """Record something that never became a call."""
        enforced = self.policy.current
        return self._turn_away(arrival, enforced, *self._judge_head(arrival, enforced))

    def admit_connect(self, arrival: Arrival) -> None:
        """Only identity is refused at a CONNECT, because clients don't show the body of its answer."""
        try:
            self.callers.identify(arrival, self.policy.current.policy)
        except NotIdentified:
            raise Refused(self.reject(arrival)) from None

    async def admit(self, call: Call, body: bytes, trailers: Fields = ()) -> tuple[Pass, bytes]:
        """Run every check and record the decision. The bytes are the body to forward."""
        if call.request.url.host == REPORT_HOST:  # its head is not judged, since it never leaves
            self.refuse(call, finding("request_unreadable", "a report must be sent whole"))
        self.budget.arrived(call)
        await self.policy.follow_secrets(is_for_a_model=is_model_route(call.request.url.path))
        charged: list[Finding] | None = None
        while True:
            if call.enforced is not self.policy.current:
                self._judge_again(call)
                call.inspectors = [inspector for make in self.inspectors if (inspector := make(self, call))]
            for inspector in call.inspectors:
                await inspector.arriving(body)
            await self._check_revocation(call)
            cleared = await self._check_content(call, body, trailers)
            if call.enforced is not self.policy.current:  # it was replaced during a scan or a hold
                continue
            if charged is None:
                charged = await self._charge(call, len(body), requests=1)
            await self.settle_more(call, body, charged)
            passed, found = await self._resolve(call)
            await self.settle_more(call, body, found)
            for inspector in call.inspectors:
                cleared = await inspector.sending(cleared)
            if call.enforced is self.policy.current:  # a reload reaches only calls that are on record
                self.record_pass(call)
                call.addresses = passed.addresses
                return passed, cleared

    async def admit_part(
        self,
        whole: Call,
        body: bytes = b"",
        *,
        trailers: Fields = (),
        findings: Sequence[Finding] = (),
        size: int | None = None,
        is_message: bool = False,
    ) -> bytes:
        """Check more of an admitted request: a message, frames, or trailers. Only a part with findings is recorded.

        A stream that was scanned elsewhere gives its `findings` and `size` in place of a body.
        """
        await self.policy.follow_secrets(is_for_a_model=is_model_route(whole.request.url.path))
        self.reconsider(whole)
        self.budget.arrived(whole)
        request = whole.request
        part = whole.sequel(Request(request.method, request.url) if is_message else None)
        part.check.seen += findings
        try:
            cleared = await self._check_content(part, body, trailers)
            await self.settle_more(
                part, body, await self._charge(part, len(body) if size is None else size, requests=0)
            )
        except asyncio.CancelledError:
            if part.approval:
                self.record_refusal(part)
            raise
        if part.check.seen and part.check.findings:
            self.record_pass(part)
        return cleared

    def reconsider(self, call: Call) -> None:
        """Judge a request that is under way by the policy now in force."""
        if call.enforced is self.policy.current:
            return
        again = call.sequel()
        self._judge_again(again)
        again.check.seen += self._judge_addresses(again.check, call.addresses)
        again.approved = call.approved
        if again.verdict().denied:
            self.refuse(again)
        call.enforced, call.identity = again.enforced, again.identity
        call.check.ruleset, call.check.secrets = again.check.ruleset, again.check.secrets

    async def report(self, call: Call, body: bytes) -> tuple[int, dict[str, Any]]:
        """Answer a library that reports a decision or asks for a review."""
        await self._check_revocation(call)
        if call.verdict().denied:
            self.refuse(call)
        request, mask = call.request, call.check.secrets.scanner.mask
        arguments = (request.method, request.url.path, body, call.identity, mask, call.enforced.hash)
        answer = await self.store.ask(self.reports.handle, *arguments)
        call.is_on_record = True
        return answer

    def buffer(self, call: Call, size: int) -> None:
        """Account for `size` bytes, in all, that are held in memory for this call."""
        if lack := self.budget.hold(call, size):
            self.refuse(call, lack)

    def refuse(self, call: Call, *causes: Finding) -> NoReturn:
        raise Refused(self.record_refusal(call, *causes))

    def record_refusal(self, call: Call, *causes: Finding) -> Refusal:
        call = call.sequel() if call.is_on_record else call
        call.check.seen += causes
        if not call.verdict().denied:
            call.check.seen.append(finding("internal_error", "a refusal had no cause"))
        call.is_on_record = True
        return self.recorder.refusal(call.verdict(), fields_of(call), call.check, call.progress.scan_seconds)

    def finish(self, call: Call, error: str | None) -> None:
        """Close the call's record, however it ended."""
        self.budget.release(call)
        for inspector in call.inspectors:
            inspector.finished(error)
        if call.addresses is not None:
            self.recorder.completed(call, error)
        elif not call.is_on_record:
            if not call.verdict().denied:
                call.check.seen.append(_ABANDONED)
            self.record_refusal(call)
        call.inspectors = ()  # they refer back to it, and may hold a body

    def _judge_head(
        self, arrival: Arrival, enforced: Enforced
    ) -> tuple[Identity | None, RequestCheck | None, list[Finding]]:
        causes, identity, request = list(arrival.faults), None, arrival.request
        try:
            if request is not None or arrival.labels:
                identity = self.callers.identify(arrival, enforced.policy)
        except NotIdentified as error:
            causes.append(error.finding)
        if request is None:
            return identity, None, causes
        role, secrets = None, enforced.secrets
        if identity:
            role, secrets = identity.role, self.policy.secrets_of(identity.key, enforced)
        check = RequestCheck(request, enforced.policy.ruleset(role), secrets, seen=causes)
        if request.url.host == REPORT_HOST:
            check.resource, check.host = f"http://{REPORT_HOST}/", REPORT_HOST
            return identity, check, causes
        if is_address(request.url.host):
            check.seen += self._judge_addresses(check, [request.url.host])
        return identity, check.head(), causes

    def _judge_again(self, call: Call) -> None:
        call.enforced = self.policy.current
        identity, check, _ = self._judge_head(call.arrival, call.enforced)
        call.identity, call.check = identity or call.identity, check or call.check
        if identity is None:
            self.refuse(call)
        url = call.request.url
        if call.request.method == "CONNECT" and not call.check.ruleset.is_passthrough(url.host, url.port):
            call.check.seen.append(finding("policy_rule", "the host is no longer in passthrough or tcp_hosts", "host"))

    def _judge_addresses(self, check: RequestCheck, addresses: Sequence[str] | None) -> list[Finding]:
        url = check.request.url
        findings = check.ruleset.judge_request_addresses(check.request.method, url, addresses or ())
        if any(self.network.is_own_port(address, url.port) for address in addresses or ()):
            findings.insert(0, finding("egress_own_port", "that is the proxy's own listener or console", "host"))
        return findings

    async def _check_revocation(self, call: Call) -> None:
        if await self.store.is_revoked(call.identity):
            call.check.seen.insert(0, REVOKED)

    async def _check_content(self, call: Call, body: bytes, trailers: Fields) -> bytes:
        cleared = body
        if body:
            # On a copy, since a scan that is abandoned may still add to it from its thread.
            check, checks = call.check.sequel(), [inspector.check for inspector in call.inspectors]
            cleared = await self.scans.run(call, len(body), lambda: check.body(body, checks))
            call.check.seen += check.seen
            call.check.calls += check.calls
            call.check.outcomes |= check.outcomes
        if trailers:
            call.check.trailers(trailers)
        await self._settle(call, body)
        return cleared

    async def _charge(self, call: Call, upload_bytes: int, requests: int) -> list[Finding]:
        limits = call.enforced.policy.limits
        counts_requests = limits.max_requests is not None or limits.requests_per_minute is not None
        if limits.max_upload_bytes is None and not (requests and counts_requests):
            return []
        key, seconds = call.identity.key, call.identity.kept_seconds
        exceeded = await self.store.ask(self.store.blocking.spend, key, limits, upload_bytes, requests, seconds)
        return [exceeded] if exceeded else []

    async def _resolve(self, call: Call) -> tuple[Pass, list[Finding]]:
        host = call.request.url.host
        call.progress.waits += 1
        try:
            addresses = await self.network.resolve(host, call.owner)
        except OSError as error:
            return Pass(call, (), error.with_traceback(None)), []
        finally:
            call.progress.waits -= 1
        passed = Pass(call, addresses, None)
        if is_address(host):  # it was judged with the head
            return passed, []
        return passed, self._judge_addresses(call.check, addresses)

    async def settle_more(self, call: Call, body: bytes, findings: list[Finding]) -> None:
        if findings:
            call.check.seen += findings
            await self._settle(call, body)

    async def _settle(self, call: Call, body: bytes) -> None:
        verdict = call.verdict()
        if verdict.needs_review:
            await ask_a_person(self.reviews, self.scans, call, body, verdict)
            verdict = call.verdict()
        if verdict.denied:
            self.refuse(call)

    def record_pass(self, call: Call) -> None:
        call.is_on_record, fields = True, fields_of(call)
        decision = self.recorder.decision(call.verdict(), fields, call.progress.scan_seconds)
        if decision.denied:
            raise Refused(as_refusal(decision, fields, call.check))

    def _turn_away(
        self,
        arrival: Arrival,
        enforced: Enforced,
        identity: Identity | None,
        check: RequestCheck | None,
        causes: list[Finding],
    ) -> Refusal:
        decision = check.decision() if check else decide(causes)
        identity = identity or self.callers.only_client(arrival)
        return self.recorder.refusal(decision, record_fields(arrival, enforced, identity, check), check)
