"""The library's front door."""

import math
import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from egressguard.core.decision import Decision
from egressguard.core.locks import ForkSafeLock
from egressguard.policy import Policy
from egressguard.tools.check import ToolCall, ToolCheck
from egressguard.tools.checker import Checker, used_up
from egressguard.tools.engine import TAINTED, UNTRUSTED, Engine, Memory
from egressguard.tools.oversight import OnReview, Oversight
from egressguard.tools.tool_policy import ToolPolicy
from egressguard.traffic.secrets import Secrets


@dataclass(frozen=True, slots=True)
class GuardStats:
    tool_call_count: int
    execution_count: int
    max_tool_calls: int | None
    max_executions: int | None


@dataclass(frozen=True, slots=True)
class SessionState:
    untrusted: bool  # it has seen a remote tool's result
    tainted: bool  # one such result held injection text, or could not be read


class PolicyViolation(Exception):
    """A call was denied, and `raise_on_deny` was set."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.decision = decision

    def __str__(self) -> str:
        return self.decision.reason


class Guard:
    """Judges tool calls before they run. One Guard can be shared between threads."""

    def __init__(
        self,
        policy: Policy | str | os.PathLike[str] | None = None,
        *,
        tool_policy: ToolPolicy | None = None,
        agent: str | None = None,
        session: str | None = None,
        root: str | os.PathLike[str] | None = None,
        audit_log: str | os.PathLike[str] | None = None,
        report: bool | str = False,
        on_review: OnReview | None = None,
        fingerprint_key: bytes | None = None,
        hold_until: float = math.inf,
    ) -> None:
        if isinstance(policy, ToolPolicy) and tool_policy is None:
            policy, tool_policy = None, policy
        if isinstance(policy, str | os.PathLike):
            policy = Policy.from_file(os.fspath(policy))
        if not isinstance(policy, Policy | None) or not isinstance(tool_policy, ToolPolicy | None):
            raise TypeError("Guard takes a Policy or a policy file's path, and a ToolPolicy as tool_policy")
        self.policy = merged = tool_policy.merged_into(policy) if tool_policy else policy or Policy.builtin()
        self.agent, self.session = agent, session
        secrets = Secrets.load(merged, fingerprint_key or os.urandom(32), strict=False)
        for warning in secrets.warnings:
            warnings.warn(warning, stacklevel=2)
        # Without roles in the policy, an agent's name is only a label in the log.
        ruleset = merged.ruleset(agent if policy is not None else None)
        self._engine = Engine(ruleset, secrets, tool_policy, os.path.realpath(root or os.getcwd()), Memory())
        self._oversight = Oversight(self._engine, merged, agent, audit_log, report, on_review, hold_until)
        self._checker = Checker(merged)
        self._lock = ForkSafeLock()
        self._calls = self._executions = 0

    def check(self, call: ToolCall, *, session: str | None = None, raise_on_deny: bool = False) -> Decision:
        if not isinstance(call, ToolCall):
            raise TypeError(f"check takes a ToolCall, and got {type(call).__name__}")
        with self._lock:
            self._calls += 1
            number = self._calls
        decision = self._check(call, session, number)
        if raise_on_deny and decision.denied:
            raise PolicyViolation(decision)
        return decision

    def answer_review(self, review: Decision, call: ToolCall, *, approved: bool) -> Decision:
        """Record the answer to a review that was asked elsewhere. A call that would now be blocked stays blocked."""
        return self._check(call, review.session, 0, (review.id, approved))

    def _check(
        self, call: ToolCall, session: str | None, number: int, answer: tuple[str, bool] | None = None
    ) -> Decision:
        check = self._judge(call, session, number, None)
        decision = check.decision()
        shown = check.shown(decision) if self._oversight.is_active else None
        if answer and not decision.is_blocked:
            asked = shown or check.shown(decision)
            decision = self._oversight.settle(decision, asked, *answer, by="answer_review")
        elif shown and decision.needs_review:
            decision = self._oversight.review(decision, call, shown)
        counted = check.runs and decision.allowed
        if counted and not self._claim_execution():  # another thread took the last one
            check.findings.insert(0, used_up(self.policy, "max_executions"))
            decision, counted = replace(check.decision(), id=decision.id), False
        if shown:
            decision = self._oversight.record(decision, shown)
        if counted and decision.denied:
            with self._lock:
                self._executions = max(0, self._executions - 1)
        return decision

    def check_batch(
        self, calls: Iterable[ToolCall], *, session: str | None = None, raise_on_deny: bool = False
    ) -> list[Decision]:
        """In input order, so a limit always stops the same calls. Every call is judged before any raises."""
        decisions = [self.check(call, session=session) for call in calls]
        if raise_on_deny and (denied := next((decision for decision in decisions if decision.denied), None)):
            raise PolicyViolation(denied)
        return decisions

    async def check_async(self, call: ToolCall, *, session: str | None = None, raise_on_deny: bool = False) -> Decision:
        import asyncio

        return await asyncio.to_thread(self.check, call, session=session, raise_on_deny=raise_on_deny)

    async def check_batch_async(
        self, calls: Iterable[ToolCall], *, session: str | None = None, raise_on_deny: bool = False
    ) -> list[Decision]:
        import asyncio

        return await asyncio.to_thread(self.check_batch, list(calls), session=session, raise_on_deny=raise_on_deny)

    def scan_tool_call(self, name: str, args: Any = None, session: str | None = None) -> Decision:
        return self.check(ToolCall(name, arguments=args), session=session)

    def scan_tool_result(self, name: str, result: Any, session: str | None = None) -> Decision:
        """Notes what the session has now seen. A warning says that the result holds injection text or a secret."""
        check = self._checker.result(self._engine, self._session(session), name, result)
        decision = check.decision()
        if decision.findings and self._oversight.is_active:
            return self._oversight.record(decision, check.shown(decision))
        return decision

    def explain(self, call: ToolCall, *, session: str | None = None) -> tuple[Decision, list[str]]:
        """What `check` would decide now, and each step. Nothing is counted, recorded or sent for review."""
        steps: list[str] = []
        check = self._judge(call, session, self._calls + 1, steps)
        return check.decision(), [check.mask(step) for step in steps]

    def session_state(self, session: str | None = None) -> SessionState:
        memory, session = self._engine.memory, self._session(session)
        return SessionState(memory.has(session, UNTRUSTED), memory.has(session, TAINTED))

    def stats(self) -> GuardStats:
        with self._lock:
            return GuardStats(self._calls, self._executions, self.policy.max_tool_calls, self.policy.max_executions)

    def reset(self) -> Self:
        """Zero the counters and forget every session."""
        with self._lock:
            self._calls = self._executions = 0
            self._engine.memory = Memory()
        return self

    def close(self) -> None:
        """Release the audit log's file."""
        self._oversight.close()

    def _session(self, session: object) -> str | None:
        session = self.session if session is None else session
        return None if session is None else str(session)

    def _judge(self, call: ToolCall, session: str | None, number: int, trace: list[str] | None) -> ToolCheck:
        check = ToolCheck(self._engine, self._session(session), trace)
        self._checker.call(check, call)
        calls, executions = self.policy.max_tool_calls, self.policy.max_executions
        if calls is not None and number > calls:
            check.findings.insert(0, used_up(self.policy, "max_tool_calls"))
        elif executions == 0 or (executions and check.runs and self._executions >= executions):
            check.findings.insert(0, used_up(self.policy, "max_executions"))
        return check

    def _claim_execution(self) -> bool:
        limit = self.policy.max_executions
        with self._lock:
            is_over = limit is not None and self._executions >= limit
            if is_over and not self._engine.ruleset.monitor and "limit_exceeded" not in self.policy.rule_actions:
                return False
            self._executions += 1
            return True


async def check_async(
    policy: Policy, tool_call: ToolCall, context: Mapping[str, Any] | None = None, *, raise_on_deny: bool = False
) -> Decision:
    """Judge one call with a new Guard. `context` may give its `agent`, `session` and `root`."""
    return await _guard_for(policy, context).check_async(tool_call, raise_on_deny=raise_on_deny)


async def check_batch_async(
    policy: Policy,
    tool_calls: Iterable[ToolCall],
    context: Mapping[str, Any] | None = None,
    *,
    raise_on_deny: bool = False,
) -> list[Decision]:
    """Judge several calls with one new Guard, so that limits count across them."""
    return await _guard_for(policy, context).check_batch_async(tool_calls, raise_on_deny=raise_on_deny)


def _guard_for(policy: Policy, context: Mapping[str, Any] | None) -> Guard:
    get = (context or {}).get
    return Guard(policy, agent=get("agent"), session=get("session"), root=get("root"))
