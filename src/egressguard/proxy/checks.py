"""The checks that a call goes through. Each adds or returns findings; none decides."""

import asyncio
import base64
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar
from urllib.parse import quote

from egressguard.core.decision import Action, Finding, finding
from egressguard.destinations import is_address
from egressguard.policy import Ruleset
from egressguard.proxy.call import Call
from egressguard.proxy.network import OwnPorts, Resolver
from egressguard.sessions.approvals import Approvals
from egressguard.sessions.endpoint import REPORT_HOST
from egressguard.sessions.identity import Identity, NotIdentified, identify
from egressguard.sessions.tokens import issue_token
from egressguard.state.store import Store, StoreError
from egressguard.traffic.body import judge_body, unredacted
from egressguard.traffic.evidence import content_digest, evidence
from egressguard.traffic.head import judge_head
from egressguard.traffic.request import Request

_T = TypeVar("_T")
_INLINE_SCAN_BYTES = 4096  # past this a scan costs more than the hop to a thread
_APPROVAL_POLL_SECONDS = 0.1
_DEFAULT_SESSION_SECONDS = 365 * 24 * 3600

REVOKED = finding("identity_invalid", "this session was revoked")


def parts(call: Call) -> tuple[Request, Ruleset, Identity]:
    """What every call has once its head has passed."""
    if call.request is None or call.ruleset is None or call.identity is None:
        raise ValueError("the call's head did not pass")
    return call.request, call.ruleset, call.identity


class Checks:
    def __init__(
        self,
        token_key: bytes,
        store: Store,
        approvals: Approvals,
        resolver: Resolver,
        own_ports: OwnPorts,
        default_session: str | None,
    ) -> None:
        self.store = store
        self._token_key = token_key
        self._approvals = approvals
        self._resolver = resolver
        self._own_ports = own_ports
        self._default_session = default_session
        self._scan_threads = ThreadPoolExecutor(4, "scan")
        self._store_threads = ThreadPoolExecutor(16, "store")

    async def in_scan_thread(self, function: Callable[..., _T], *arguments: Any) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._scan_threads, function, *arguments)

    async def in_store_thread(self, function: Callable[..., _T], *arguments: Any) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._store_threads, function, *arguments)

    def identity(self, call: Call) -> None:
        try:
            call.identity = identify(call.client, self._labels(call), call.enforced.policy, self._token_key)
        except NotIdentified as error:
            call.findings.append(error.finding)

    def head(self, call: Call) -> None:
        started = time.perf_counter()
        call.findings = list(call.faults)
        call.identity = None
        if call.request is not None or call.labels:
            self.identity(call)
        call.ruleset = ruleset = call.enforced.policy.ruleset(call.identity and call.identity.role)
        if call.request is None:
            return
        url = call.request.url
        if url.host == REPORT_HOST:
            call.resource, call.host = f"http://{REPORT_HOST}/", REPORT_HOST
            return
        outcome, call.resource, call.host = judge_head(call.request, ruleset, call.enforced.secrets)
        if is_address(url.host):
            call.findings += self.judge_addresses(call, (url.host,))
        call.findings += unredacted(outcome.findings)
        call.rule = outcome.rule
        call.scan_seconds += time.perf_counter() - started

    async def revocation(self, call: Call) -> None:
        if call.identity is None or not call.identity.session:
            return
        try:
            if await self._ask_store(self.store.is_revoked, call.identity.session):
                call.findings.insert(0, REVOKED)
        except StoreError:
            # An agent could drop a mere label anyway, so only a token's session depends on the store.
            if call.identity.kind == "token":
                raise

    async def body(self, call: Call) -> bytes:
        """Returns the body to forward. The call keeps the original, so that it can be judged again."""
        request, ruleset, _ = parts(call)
        if not request.body:
            return b""
        started = time.perf_counter()
        if len(request.body) > _INLINE_SCAN_BYTES or request.content_encoding:
            judged = await self.in_scan_thread(judge_body, request, ruleset, call.enforced.secrets)
        else:
            judged = judge_body(request, ruleset, call.enforced.secrets)
        call.findings += judged.findings
        call.push = judged.push
        call.scan_seconds += time.perf_counter() - started
        return judged.body

    async def review(self, call: Call) -> None:
        """Ask for an approval, and wait for it as long as the policy says."""
        request, _, identity = parts(call)
        shown = await self.in_scan_thread(evidence, request, call.resource, call.enforced.secrets)
        content = await self.in_scan_thread(
            lambda: content_digest(
                request, call.enforced.secrets, has_secret=any(item.fingerprint for item in call.findings)
            )
        )
        hold_seconds = call.enforced.policy.review.hold_seconds
        deadline = time.monotonic() + hold_seconds
        decision = call.verdict()
        label = call.enforced.secrets.label
        asking = replace(
            identity,
            session=identity.session and label(identity.session),
            agent=identity.agent and label(identity.agent),
            tool_call=identity.tool_call and label(identity.tool_call),
        )
        approval = await self.in_store_thread(
            lambda: self._approvals.request(
                decision,
                asking,
                tool=call.tool,
                resource=call.resource,
                destination=f"{call.host}:{request.url.port}",
                evidence=shown,
                content=content,
                hold_seconds=hold_seconds,
            )
        )
        call.approval = approval.id
        while approval.state == "pending" and time.monotonic() < deadline:
            await asyncio.sleep(_APPROVAL_POLL_SECONDS)
            approval = await self.in_store_thread(self._approvals.claim, approval.id, approval)
        if approval.state == "approved":
            call.approved.update(item for item in call.findings if item.action is Action.REVIEW)
        elif approval.state == "denied":
            call.findings = [
                replace(item, action=Action.BLOCK, message=f"a reviewer denied it: {item.message}")
                if item.action is Action.REVIEW
                else item
                for item in call.findings
            ]

    async def limits(self, call: Call, upload_bytes: int, requests: int) -> list[Finding]:
        _, ruleset, identity = parts(call)
        limits = call.enforced.policy.limits
        counts_requests = limits.max_requests is not None or limits.requests_per_minute is not None
        if limits.max_upload_bytes is not None or (requests and counts_requests):
            exceeded = await self._ask_store(self.store.spend, identity.key, limits, upload_bytes, requests)
            return unredacted(ruleset.adjust([exceeded] if exceeded else []))
        return []

    async def addresses(self, call: Call) -> list[Finding]:
        host = parts(call)[0].url.host
        try:
            call.addresses, call.unreachable = await self._resolver.resolve(host), None
        except OSError as error:
            call.unreachable = error
        return [] if is_address(host) else self.judge_addresses(call, call.addresses)

    def judge_addresses(self, call: Call, addresses: tuple[str, ...]) -> list[Finding]:
        if call.request is None or call.ruleset is None or not addresses:
            return []
        url = call.request.url
        findings = unredacted(call.ruleset.adjust(call.ruleset.judge_addresses(url.host, url.port, addresses)))
        if any(self._own_ports.includes(address, url.port) for address in addresses):
            findings.insert(0, finding("egress_own_port", "that is the proxy's own listener or console", "host"))
        return findings

    async def _ask_store(self, function: Callable[..., _T], *arguments: Any) -> _T:
        return await self.in_store_thread(function, *arguments) if self.store.remote else function(*arguments)

    def _labels(self, call: Call) -> Mapping[str, str]:
        session = self._default_session
        if not session or "proxy-authorization" in call.labels:
            return call.labels
        needs_token = call.enforced.policy.requires_identity
        token = issue_token(self._token_key, session, ttl=_DEFAULT_SESSION_SECONDS) if needs_token else ""
        pair = base64.b64encode(f"{quote(session, safe='')}:{token}".encode()).decode()
        return {**call.labels, "proxy-authorization": f"Basic {pair}"}
