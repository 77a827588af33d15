"""The library's front door."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from hashlib import sha256
from typing import Any, Self

from egressguard.content.errors import ContentError
from egressguard.core.decision import Action, Decision, Finding, decide, finding
from egressguard.core.locks import ForkSafeLock
from egressguard.policy import Policy
from egressguard.tools.arguments import ARGV_WORD, MAX_CHARACTERS, Arguments, Field
from egressguard.tools.call import GuardStats, PolicyViolation, SessionState, ToolCall
from egressguard.tools.capabilities import Tool, describe
from egressguard.tools.contents import judge_result
from egressguard.tools.engine import TAINTED, UNTRUSTED, Engine, Judgement
from egressguard.tools.judge import judge_call
from egressguard.tools.memory import Memory
from egressguard.tools.oversight import OnReview, Oversight, Shown
from egressguard.tools.risk import overall_risk
from egressguard.tools.tool_policy import ToolPolicy
from egressguard.traffic.body import unscannable
from egressguard.traffic.secrets import Secrets

_MAX_NAME_LENGTH = 256
_MAX_FINDINGS = 100
_SHOWN_CHARACTERS = 4000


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
        self._oversight = Oversight(self._engine, merged, agent, audit_log, report, on_review)
        self._tool: Callable[[str], Tool] = lru_cache(1024)(lambda name: describe(name, merged))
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
        judgement, tool, arguments = self._judge(call, session, number, None)
        runs = tool is not None and "exec" in tool.capabilities
        decision = self._decide(judgement)
        shown = self._shown(judgement, tool, arguments, decision) if self._oversight.is_active else None
        if answer and not decision.is_blocked:
            asked = shown or self._shown(judgement, tool, arguments, decision)
            decision = self._oversight.settle(decision, asked, *answer, by="answer_review")
        elif shown and decision.needs_review:
            decision = self._oversight.review(decision, call, shown)
        counted = runs and decision.allowed
        if counted and not self._claim_execution():  # another thread took the last one
            judgement.findings.insert(0, self._limit("max_executions"))
            decision, counted = replace(self._decide(judgement), id=decision.id), False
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
        judgement = Judgement(self._session(session), resource="(result)")
        tool = self._tool(name if _is_a_name(name) else "")
        self._attempt(judgement, lambda: judge_result(self._engine, judgement, tool, result))
        decision = self._decide(judgement)
        if decision.findings and self._oversight.is_active:
            return self._oversight.record(decision, self._shown(judgement, tool, None, decision))
        return decision

    def explain(self, call: ToolCall, *, session: str | None = None) -> tuple[Decision, list[str]]:
        """What `check` would decide now, and each step. Nothing is counted, recorded or sent for review."""
        steps: list[str] = []
        judgement, _, _ = self._judge(call, session, self._calls + 1, steps)
        return self._decide(judgement), [self._mask(judgement, step) for step in steps]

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

    def _judge(
        self, call: ToolCall, session: str | None, number: int, trace: list[str] | None
    ) -> tuple[Judgement, Tool | None, Arguments | None]:
        judgement = Judgement(self._session(session), trace)
        if not _is_a_name(call.tool):
            message = f"a tool's name is text of 1 to {_MAX_NAME_LENGTH} characters"
            judgement.findings.append(finding("request_unreadable", message, "tool"))
            return judgement, None, None
        tool, arguments = self._tool(call.tool.strip()), None

        def judge() -> None:
            nonlocal arguments
            is_argv = tool.is_shell and isinstance(call.arguments, list | tuple)
            arguments = Arguments.of_call({"command": call.arguments} if is_argv else call.arguments)
            if type(call.resource) is str and len(call.resource) <= MAX_CHARACTERS:
                if call.resource:
                    arguments.fields.insert(0, Field("", call.resource))
            else:
                resource = Arguments({"command": call.resource} if tool.is_shell else call.resource)
                arguments.fields[:0] = [
                    Field("", item.text) for item in resource.fields if item.text and item.key != ARGV_WORD
                ]
            judge_call(self._engine, judgement, tool, arguments)

        self._attempt(judgement, judge)
        calls, executions = self.policy.max_tool_calls, self.policy.max_executions
        if calls is not None and number > calls:
            judgement.findings.insert(0, self._limit("max_tool_calls"))
        elif executions == 0 or (executions and "exec" in tool.capabilities and self._executions >= executions):
            judgement.findings.insert(0, self._limit("max_executions"))
        return judgement, tool, arguments

    @staticmethod
    def _attempt(judgement: Judgement, step: Callable[[], None]) -> None:
        try:
            step()
        except ContentError as error:
            judgement.findings.append(unscannable(error, "arguments"))
        except Exception as error:  # its message is left out, because it could quote the arguments
            judgement.findings.insert(0, finding("internal_error", f"the check failed with {type(error).__name__}"))

    def _limit(self, name: str) -> Finding:
        return finding("limit_exceeded", f"{name} is {getattr(self.policy, name)}, and that is used up", "tool")

    def _claim_execution(self) -> bool:
        limit = self.policy.max_executions
        with self._lock:
            is_over = limit is not None and self._executions >= limit
            if is_over and not self._engine.ruleset.monitor and "limit_exceeded" not in self.policy.rule_actions:
                return False
            self._executions += 1
            return True

    def _decide(self, judgement: Judgement) -> Decision:
        ruleset = self._engine.ruleset
        findings = list(dict.fromkeys([*ruleset.weigh(judgement.findings), *judgement.notices]))
        if len(findings) > _MAX_FINDINGS:
            findings = sorted(findings, key=lambda item: item.action.rank, reverse=True)[:_MAX_FINDINGS]
        findings = [
            replace(item, message=_shortened(self._mask(judgement, item.message)))
            if item.action is not Action.ALLOW or judgement.secret_hosts
            else item
            for item in findings
        ]
        decision = decide(findings, rule=judgement.rule, monitor=ruleset.monitor)
        return replace(decision, risk=overall_risk(judgement.risk, judgement.findings), session=judgement.session)

    def _mask(self, judgement: Judgement, text: str) -> str:
        for host, marker in judgement.secret_hosts.items():
            text = text.replace(host, marker)
        return self._engine.secrets.scanner.mask(text)

    def _shown(self, judgement: Judgement, tool: Tool | None, arguments: Arguments | None, decision: Decision) -> Shown:
        host = next((host for host, _ in judgement.hosts if host), None)
        evidence = content = ""
        if decision.needs_review and arguments:
            lines = [f"{item.key}: {item.text}" if item.key else item.text for item in arguments.fields]
            evidence = self._mask(judgement, "\n".join(lines))[:_SHOWN_CHARACTERS]
            content = sha256(
                ascii(sorted(arguments.fields, key=lambda item: (item.parent, item.key))).encode()
            ).hexdigest()
        return Shown(
            self._engine.secrets.label(tool.name) if tool else "(unreadable)",
            self._mask(judgement, judgement.resource),
            host and self._mask(judgement, host),
            evidence,
            content,
        )


def _shortened(message: str) -> str:
    """Only after masking: half of a secret would not be recognised."""
    return message if len(message) <= 400 else f"{message[:250]}…{message[-150:]}"


def _is_a_name(name: object) -> bool:
    return isinstance(name, str) and 0 < len(name.strip()) <= _MAX_NAME_LENGTH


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
