"""Judges the tool calls that the proxy reads on the wire, with the library's engine, and records them."""

import asyncio
import copy
import json
import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple, cast

from egressguard.checkpoints.runs import CallSummary
from egressguard.core.decision import Action, Decision, Finding, finding
from egressguard.core.home import at_home
from egressguard.destinations import parse_url
from egressguard.gate.calls import Call
from egressguard.gate.gate import Gate
from egressguard.gate.inspector import Inspector
from egressguard.gate.recorder import fields_of
from egressguard.policy import Policy, Ruleset
from egressguard.protocols import scripts
from egressguard.protocols.models import route_at
from egressguard.sessions.ledger import EXECUTIONS, TOOL_CALLS, Ledger, OpenCall
from egressguard.shell import Deadline
from egressguard.state.store import StoreError
from egressguard.tools.arguments.capabilities import Tool
from egressguard.tools.arguments.flatten import Arguments
from egressguard.tools.check import Shown, ToolCall, ToolCheck
from egressguard.tools.checker import Checker, is_bookkeeping, used_up
from egressguard.tools.engine import TAINTED, UNTRUSTED, Engine, Memory
from egressguard.tools.unredact import holds_marker
from egressguard.traffic.secrets import Secrets

MARKED = finding("redaction_marker", "the arguments hold a redaction marker, and not the real value", "arguments")
_LEADING_CD = re.compile(r"""^cd (?:[\w./~-]+|"[\w./ -]+"|'[^']+') && """)


class Proposed(NamedTuple):
    name: str
    arguments: Any
    findings: Sequence[Finding] = ()  # that only the proxy can see
    within: str = ""  # the script that makes it, whose result it becomes part of
    is_wrapper: bool = False  # it does nothing but make other calls, so no rule is about it


@dataclass(slots=True)
class _JudgedCall:
    check: ToolCheck
    decision: Decision
    shown: Shown
    digest: str
    within: str
    handed: str | None = None  # if it passed in the model's reply, its approval or ""


class StoredFacts(Memory):
    """One session's facts, fetched beforehand. They are keyed digests, since some are words of a secret."""

    def __init__(self, keyed: Callable[[str], str], is_tainted: bool, known: set[str]) -> None:
        self._keyed, self._known, self.is_tainted = keyed, known, is_tainted
        self.learned: set[str] = set()
        self.is_empty = not known

    def add(self, session: str | None, fact: str) -> None:
        if fact == TAINTED:
            self.is_tainted = True
        elif fact != UNTRUSTED and not self.has(session, fact):
            self.learned.add(self._keyed(f"fact {fact}")[:24])

    def has(self, session: str | None, fact: str) -> bool:
        if fact == TAINTED:
            return self.is_tainted
        return self._keyed(f"fact {fact}")[:24] in self._known


@lru_cache(maxsize=64)
def _engine_and_checker(ruleset: Ruleset, secrets: Secrets) -> tuple[Engine, Checker]:
    policy = cast(Policy, ruleset.policy)
    root, home = policy.folders(ruleset.role)
    with at_home(home):
        engine = Engine(ruleset, secrets, None, os.path.realpath(root or os.getcwd()), Memory(), bool(root))
    return engine, Checker(policy)


def ledger_of(gate: Gate, call: Call) -> Ledger:
    identity = call.identity
    session = call.check.secrets.label(identity.session or identity.client)
    return Ledger(gate.store.blocking, identity.key, session, identity.kept_seconds)


@dataclass(slots=True)
class ToolCalls:
    """For one exchange. Unless it `enforces`, every call passes and its record says what would have happened."""

    gate: Gate
    call: Call
    source: str  # model or mcp
    enforces: bool = True
    has_checkpoint: bool = False

    @property
    def engine(self) -> Engine:
        return _engine_and_checker(self.call.check.ruleset, self.call.check.secrets)[0]

    @property
    def checker(self) -> Checker:
        return _engine_and_checker(self.call.check.ruleset, self.call.check.secrets)[1]

    def tool(self, name: str) -> Tool:
        return self.checker.tool(name[:1000].strip())

    def own_name(self, name: str) -> str:
        """An agent may spell a server's tool in a way of its own, and a script puts a group's name first."""
        servers = self.call.enforced.policy.mcp.servers
        return scripts.without_group(self.engine.ruleset.book.tools.mcp_name(name, servers))

    async def judge(self, calls: Sequence[Proposed], size: int, call_id: str = "") -> Decision:
        """The decision, once it is on record. Several calls stand or fall together, and a person is asked once."""
        ask, ledger, engine = self.gate.store.ask, ledger_of(self.gate, self.call), copy.copy(self.engine)
        engine.memory = StoredFacts(engine.secrets.scanner.keyed, *await ask(ledger.knowledge))
        deadline = Deadline()  # one for all, since a short script can make many calls

        def check_all() -> list[_JudgedCall]:
            with at_home(self.call.enforced.policy.folders(self.call.identity.role)[1]):
                return [self._check(engine, ledger, call, deadline) for call in calls]

        cases = await self.gate.scans.off_loop(self.call, size, check_all)
        for case in cases:
            if self.source == "mcp":
                case.handed = await ask(ledger.take_over, "mcp", case.shown.tool, case.digest)
            if case.handed is None and await self._is_past(ledger, TOOL_CALLS, "max_tool_calls"):
                self._limit(case, "max_tool_calls")
        if self.enforces and not any(case.decision.is_blocked for case in cases):
            await self._review([case for case in cases if case.decision.needs_review])
        if all(case.decision.allowed for case in cases):
            await self._count_executions(ledger, cases)
        strictest = max(cases, key=lambda case: case.decision.action.rank)
        if self.enforces and strictest.decision.denied:
            cases = [strictest]
        for case in cases:
            decision = await self._conclude(ledger, case, call_id)
            if self.enforces and decision.denied:
                break
        return decision

    def record(self, decision: Decision, shown: Shown, tool_call: str | None, extra: dict[str, Any]) -> Decision:
        fields = fields_of(self.call) | {"source": self.source, "tool_call": tool_call, "part_of": self.call.id}
        fields |= {"tool": shown.tool, "resource": shown.resource, "host": shown.host, **extra}
        fields = {name: value for name, value in fields.items() if name not in ("inferred", "calls")}
        return self.gate.recorder.decision(decision, fields)

    def _check(self, engine: Engine, ledger: Ledger, call: Proposed, deadline: Deadline) -> _JudgedCall:
        servers = self.call.enforced.policy.mcp.servers.items()
        urls = [parse_url(url) for server, url in servers if call.name.startswith(f"mcp__{server}__")]
        check = ToolCheck(engine, ledger.session, deadline=deadline, hosts=[(url.host, url.port) for url in urls])
        if call.is_wrapper:
            check.tool, check.arguments, check.is_wrapper = self.tool(call.name), Arguments(call.arguments), True
        elif is_bookkeeping(engine.ruleset, call.name):
            check.tool = self.tool(call.name)
        else:
            self.checker.call(check, ToolCall(call.name, arguments=call.arguments))
        if check.arguments:  # the library can't put a value back, so what it says of markers does not hold here
            check.findings = [item for item in check.findings if item.rule != MARKED.rule] + [*call.findings]
        decision = check.decision()
        return _JudgedCall(check, decision, check.shown(decision), digest_of(call.arguments), call.within)

    async def _conclude(self, ledger: Ledger, case: _JudgedCall, call_id: str) -> Decision:
        decision = case.decision
        if decision.denied and not self.enforces:
            decision = replace(decision, action=Action.ALLOW, would_be=decision.action)
        extra: dict[str, Any] = {}
        if call_id:
            extra["call_id"] = self.call.check.secrets.label(call_id[:200])
        if self.source == "mcp" and decision.denied:  # the request is then on record as this alone
            extra["part_of"] = None
        case.decision = self.record(decision, case.shown, decision.id, extra)
        if case.decision.allowed and self.source == "model":
            await self._take_checkpoint(case)
            await self.gate.store.change_open_calls(ledger, lambda: self._deliver(ledger, case, call_id))
        return case.decision

    async def _take_checkpoint(self, case: _JudgedCall) -> None:
        """Before the agent has a call that can write, so that the call can be undone."""
        journal, tool = self.gate.checkpoints, case.check.tool
        if not (journal and tool and tool.acts) or is_bookkeeping(case.check.engine.ruleset, tool.name):
            return
        is_first, self.has_checkpoint = not self.has_checkpoint, True
        call = CallSummary(case.decision.id, case.shown.tool, case.shown.resource)
        await asyncio.to_thread(journal.before_call, call, is_first_of_turn=is_first)

    async def _count_executions(self, ledger: Ledger, cases: list[_JudgedCall]) -> None:
        for case in cases:
            if case.handed is None and case.check.runs and await self._is_past(ledger, EXECUTIONS, "max_executions"):
                self._limit(case, "max_executions")

    async def _is_past(self, ledger: Ledger, counter: str, limit: str) -> bool:
        most = getattr(self.call.enforced.policy, limit)
        return most is not None and await self.gate.store.ask(ledger.use, counter) > most

    def _limit(self, case: _JudgedCall, limit: str) -> None:
        case.check.findings.insert(0, used_up(self.call.enforced.policy, limit))
        limited = replace(case.check.decision(), id=case.decision.id)
        if limited.is_blocked or not case.decision.approval:
            case.decision = limited

    async def _review(self, cases: list[_JudgedCall]) -> None:
        if not cases:
            return
        state, approval = "approved", cases[0].handed
        if not approval:
            state, approval = await self._ask_a_person(cases)
        for case in cases:
            case.decision = case.decision.answered(state, approval)

    async def _ask_a_person(self, cases: list[_JudgedCall]) -> tuple[str, str]:
        shown, asking = [case.shown for case in cases], copy.copy(self.call)
        findings = tuple(dict.fromkeys(item for case in cases for item in case.decision.findings))
        asking.identity = replace(asking.identity, tool_call=cases[0].decision.id)
        approval = await self.gate.reviews.request(
            asking,
            replace(cases[0].decision, findings=findings),
            tool=shown[0].tool,
            resource="\n".join(item.resource for item in shown),
            destination="; ".join(f"tool {item.tool}: {item.host or item.resource}" for item in shown),
            evidence="\n\n".join(item.evidence for item in shown),
            content=" ".join(f"{item.resource} {item.content}" for item in shown),
        )
        try:
            approval = await self.gate.reviews.wait(asking, approval)
        except asyncio.CancelledError:  # the client has left, and the approval still waits
            self.record(replace(cases[0].decision, approval=approval.id), shown[0], cases[0].decision.id, {})
            raise
        return approval.state, approval.id

    def _deliver(self, ledger: Ledger, case: _JudgedCall, call_id: str) -> None:
        decision, check, shown = case.decision, case.check, case.shown
        does_anything = bool(check.arguments and check.tool and check.tool.capabilities and not check.is_wrapper)
        name, answered_as = case.within or shown.tool, call_id and digest_of(call_id)
        ledger.open(OpenCall(decision.id, self.call.id, name, answered_as, time.time(), does_anything))
        if decision.approval:
            # An agent may drop a `cd` to where it is already, or make a path absolute, before it asks its hook.
            if check.runs:
                tidied = _LEADING_CD.sub("", shown.resource)
            else:
                tidied = os.path.join(check.engine.root, shown.resource)
            ledger.hand_over("hook", shown.tool, [shown.resource, tidied], decision.approval)
        if shown.tool.startswith("mcp__"):
            ledger.hand_over("mcp", shown.tool, [case.digest], decision.approval or "")


def file_under_open_call(gate: Gate, call: Call) -> Inspector | None:
    """A request must have been made by the only tool call that is open in its session."""
    if call.enforced.policy.models.tool_calls == "ignore" or call.identity.tool_call:
        return None
    if route_at(call.request.url.path).has_calls:
        return None
    return _OpenCallLabel(gate, call)


class _OpenCallLabel(Inspector):
    def __init__(self, gate: Gate, call: Call) -> None:
        self._gate, self._call = gate, call

    async def arriving(self, body: bytes) -> None:
        call = self._call
        with suppress(StoreError):  # it is only a label
            if open_call := await self._gate.store.only_open_call(ledger_of(self._gate, call)):
                call.identity = replace(call.identity, tool_call=open_call)
                call.is_inferred = True


def marker_in(arguments: Any) -> list[Finding]:
    if holds_marker(arguments):
        return [MARKED]
    return []


def digest_of(value: Any) -> str:
    if not isinstance(value, str):
        value = json.dumps(value, sort_keys=True)
    return sha256(value.encode(errors="surrogatepass")).hexdigest()[:32]
