"""The one order of checks for every transport. A method returns only if what it was given may be forwarded."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn

from egressguard.core.decision import Finding, finding
from egressguard.proxy.call import Call, Refused
from egressguard.proxy.checks import Checks, parts
from egressguard.proxy.live_policy import LivePolicy
from egressguard.proxy.recorder import Recorder, describe, say
from egressguard.sessions.endpoint import REPORT_HOST
from egressguard.sessions.reports import ReportDesk
from egressguard.state.store import StoreError, TooManyApprovals
from egressguard.traffic.body import unredacted
from egressguard.traffic.head import judge_trailers
from egressguard.traffic.request import Fields, Request

_ABANDONED = finding("request_unreadable", "the connection ended before the request was complete and checked")


class Gate:
    def __init__(
        self, policy: LivePolicy, checks: Checks, recorder: Recorder, reports: ReportDesk, max_buffered_bytes: int
    ) -> None:
        self.policy = policy
        self.checks = checks
        self.recorder = recorder
        self._reports = reports
        self._max_buffered_bytes = max_buffered_bytes
        self._buffered_bytes = 0

    def begin(
        self, client: str, labels: Mapping[str, str], request: Request | None, faults: Sequence[Finding] = ()
    ) -> Call:
        """Judge a request's head. Nothing is on record yet."""
        call = Call(client, labels, request, self.policy.current, tuple(faults))
        with self.failing_closed(call):
            self.checks.head(call)
        return call

    def admit_connect(self, client: str, labels: Mapping[str, str], request: Request) -> None:
        """Only identity is refused at a CONNECT, because clients don't show the body of its answer."""
        call = Call(client, labels, request, self.policy.current)
        with self.failing_closed(call):
            self.checks.identity(call)
            if call.identity is None:
                self.checks.head(call)
                self.refuse(call)

    async def admit(self, call: Call, body: bytes, trailers: Fields = ()) -> bytes:
        """Run every check and record the decision. Returns the body to forward."""
        with self.failing_closed(call):
            if call.identity is None or call.request is None:
                self.refuse(call)
            if call.request.url.host == REPORT_HOST:  # its head is not judged, since it never leaves
                self.refuse(call, finding("request_unreadable", "a report must be sent whole"))
            call.request.body = body
            charged: list[Finding] | None = None
            while True:
                if call.enforced is not self.policy.current:
                    self._judge_head_again(call)
                await self.checks.revocation(call)
                forwarded = await self.checks.body(call)
                self._judge_trailers(call, trailers)
                await self._settle(call)
                if call.enforced is not self.policy.current:  # it was replaced during a scan or a hold
                    continue
                if charged is None:
                    charged = await self.checks.limits(call, len(body), requests=1)
                await self._settle_more(call, charged)
                await self._settle_more(call, await self.checks.addresses(call))
                if call.enforced is self.policy.current:  # a reload reaches only calls that are on record
                    break
            self._record_pass(call)
            call.request.body = b""
            return forwarded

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
        if whole.enforced is not self.policy.current:
            self.reconsider(whole)
        part = self.sequel(whole, findings)
        with self.failing_closed(part):
            request = parts(whole)[0]
            part.request = replace(request, body=body, headers=() if is_message else request.headers)
            forwarded = await self.checks.body(part)
            self._judge_trailers(part, trailers)
            if part.findings:
                await self._settle(part)
            part.findings += await self.checks.limits(part, len(body) if size is None else size, requests=0)
            if part.findings:
                await self._settle(part)
                self._record_pass(part)
            return forwarded

    def reconsider(self, call: Call) -> None:
        """Judge a request that is under way by the policy now in force."""
        again = self.sequel(call)
        with self.failing_closed(again):
            self._judge_head_again(again)
            again.findings += self.checks.judge_addresses(again, call.addresses)
            again.approved = call.approved
            if again.verdict().denied:
                self.refuse(again)
            call.enforced, call.ruleset, call.identity = again.enforced, again.ruleset, again.identity

    async def report(self, call: Call, body: bytes) -> tuple[int, dict[str, Any]]:
        """Answer a library that reports a decision or asks for a review."""
        with self.failing_closed(call):
            await self.checks.revocation(call)
            if call.verdict().denied:
                self.refuse(call)
            request, _, identity = parts(call)
            mask, policy_hash = call.enforced.secrets.scanner.mask, call.enforced.policy.hash
            answer = await self.checks.in_store_thread(
                self._reports.handle, request.method, request.url.path, body, identity, mask, policy_hash
            )
            call.finished = True
            return answer

    def sequel(self, call: Call, findings: Sequence[Finding] = ()) -> Call:
        """A further call on behalf of one that is already on record."""
        sequel = Call(call.client, call.labels, call.request, call.enforced, part_of=call.id, findings=list(findings))
        sequel.identity, sequel.ruleset, sequel.resource, sequel.host = (
            call.identity,
            call.ruleset,
            call.resource,
            call.host,
        )
        return sequel

    def refuse(self, call: Call, *causes: Finding) -> NoReturn:
        raise Refused(self.record_refusal(call, *causes))

    def record_refusal(self, call: Call, *causes: Finding) -> Call:
        if call.decision is not None:
            call = self.sequel(call)
        call.findings += causes
        if not call.verdict().denied:
            call.findings.append(finding("internal_error", "a refusal had no cause"))
        self.recorder.decision(call)
        return call

    def buffer(self, call: Call, size: int) -> None:
        """Account for `size` bytes, in all, that are held in memory for this call."""
        growth = size - call.buffered_bytes
        if growth > 0 and self._buffered_bytes + growth > self._max_buffered_bytes:
            message = f"the proxy is buffering its limit of {self._max_buffered_bytes} bytes of request bodies"
            self.refuse(call, finding("proxy_overloaded", message, "body"))
        self._buffered_bytes += growth
        call.buffered_bytes = size

    def finish(self, call: Call, error: str | None = None) -> None:
        """Close the call's record, however it ended."""
        self.buffer(call, 0)
        if call.finished:
            return
        call.finished = True
        if call.decision is None:
            self.record_refusal(call, *([] if call.verdict().denied else [_ABANDONED]))
        elif call.decision.allowed:
            self.recorder.completed(call, error)

    @contextmanager
    def failing_closed(self, call: Call) -> Iterator[None]:
        try:
            yield
        except Refused:
            raise
        except asyncio.CancelledError:
            if call.part_of and call.approval:  # a request's own record is closed by `finish`
                self.record_refusal(call)
            raise
        except TooManyApprovals:
            self.refuse(call, finding("proxy_overloaded", "too many approvals are waiting for an answer"))
        except StoreError:
            self.refuse(call, finding("internal_error", "the store of limits and approvals can't be reached"))
        except Exception as error:
            self.refuse(call, self.failure(error))

    def failure(self, error: Exception) -> Finding:
        say(f"a check failed, and the request was refused: {describe(error)}")
        return finding("internal_error", f"a check failed with {describe(error)}")

    def _judge_head_again(self, call: Call) -> None:
        call.enforced = self.policy.current
        self.checks.head(call)
        if call.identity is None:
            self.refuse(call)
        request, ruleset, _ = parts(call)
        if request.method == "CONNECT" and not ruleset.is_passthrough(request.url.host, request.url.port):
            call.findings.append(finding("policy_rule", "the host is no longer in passthrough", "host"))

    def _judge_trailers(self, call: Call, trailers: Fields) -> None:
        if trailers:
            request, ruleset, _ = parts(call)
            call.findings += unredacted(judge_trailers(trailers, request, ruleset, call.enforced.secrets))

    async def _settle(self, call: Call) -> None:
        verdict = call.verdict()
        if verdict.needs_review:
            await self.checks.review(call)
            verdict = call.verdict()
        if verdict.denied:
            self.refuse(call)

    async def _settle_more(self, call: Call, findings: list[Finding]) -> None:
        if findings:
            call.findings += findings
            await self._settle(call)

    def _record_pass(self, call: Call) -> None:
        if self.recorder.decision(call).denied:
            raise Refused(call)
