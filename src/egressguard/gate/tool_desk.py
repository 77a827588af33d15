"""Judges the tool calls and results that the proxy reads on the wire, with the library's engine, and records them."""

import copy
import json
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from hashlib import sha256
from typing import Any, cast

from egressguard.core.decision import Action, Decision, decide, finding
from egressguard.gate.calls import Call
from egressguard.gate.gate import Gate
from egressguard.gate.recorder import fields_of
from egressguard.policy import Policy, Ruleset
from egressguard.protocols.models.prompt import Result
from egressguard.sessions.ledger import EXECUTIONS, TOOL_CALLS, Ledger, OpenCall
from egressguard.tools.bookkeeping import is_bookkeeping
from egressguard.tools.call import ToolCall
from egressguard.tools.capabilities import Tool
from egressguard.tools.checker import Checked, Checker, used_up
from egressguard.tools.engine import TAINTED, UNTRUSTED, Engine, Judgement
from egressguard.tools.memory import Memory
from egressguard.tools.oversight import Shown
from egressguard.traffic.secrets import Secrets

_MARKED = finding("redaction_marker", "the arguments hold a redaction marker, and not the real value", "arguments")


class _Knowledge(Memory):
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
        return self.is_tainted if fact == TAINTED else self._keyed(f"fact {fact}")[:24] in self._known


@lru_cache(maxsize=64)
def _equipment(ruleset: Ruleset, secrets: Secrets) -> tuple[Engine, Checker]:
    policy = cast(Policy, ruleset.policy)
    root = os.path.realpath(policy.models.root or os.getcwd())
    return Engine(ruleset, secrets, None, root, Memory()), Checker(policy)


def ledger_of(gate: Gate, call: Call) -> Ledger:
    identity = call.identity
    return Ledger(gate.shared.store, identity.key, call.enforced.secrets.label(identity.session or identity.client))


@dataclass(slots=True)
class ToolDesk:
    """For one exchange. Unless it `enforces`, every call passes and its record says what would have happened."""

    gate: Gate
    call: Call
    source: str  # model or mcp
    enforces: bool = True

    def tool(self, name: str) -> Tool:
        return self._equipment[1].tool(name.strip())

    async def judge(
        self,
        name: str,
        arguments: Any,
        size: int,
        *,
        call_id: str = "",
        has_marker: bool = False,
        host: tuple[str, int] | None = None,
    ) -> Decision:
        """The decision, once it is on record. `host` is where the call goes, if that is known."""
        gate, ledger = self.gate, ledger_of(self.gate, self.call)
        engine = self._engine(*await gate.shared.ask(ledger.knowledge))

        def check() -> tuple[Checked, Decision, Shown]:
            judgement = Judgement(ledger.session, hosts=[host] if host else [])
            if is_bookkeeping(engine.ruleset, name):
                checked = Checked(engine, judgement, self.tool(name))
            else:
                checked = self._equipment[1].call(engine, judgement, ToolCall(name, arguments=arguments))
                # The library can't put a value back, so it judges markers by itself.
                judgement.findings = [item for item in judgement.findings if item.rule != _MARKED.rule]
                judgement.findings += [_MARKED] * has_marker
            decision = checked.decision()
            return checked, decision, checked.shown(decision)

        checked, decision, shown = await gate.scans.run(self.call, size, check)
        same_call = _digest(arguments)
        handed = await gate.shared.ask(ledger.take_over, "mcp", name, same_call) if self.source == "mcp" else None
        if handed is None and await self._is_past(ledger, TOOL_CALLS, "max_tool_calls"):
            decision = self._limited(checked, decision, "max_tool_calls")
        if decision.needs_review and self.enforces:
            decision = _approved(decision, handed) if handed else await self._review(decision, shown)
        if (
            handed is None
            and decision.allowed
            and checked.runs
            and await self._is_past(ledger, EXECUTIONS, "max_executions")
        ):
            decision = self._limited(checked, decision, "max_executions")
        if decision.denied and not self.enforces:
            decision = replace(decision, action=Action.ALLOW, would_be=decision.action)
        is_unsent = self.source == "mcp" and decision.denied  # the request is then on record as this alone
        extra = {"call_id": self.call.enforced.secrets.label(call_id[:200])} if call_id else {}
        decision = self._record(decision, shown, decision.id, {**extra, **({"part_of": None} if is_unsent else {})})
        if decision.allowed and self.source == "model":
            await gate.shared.ask(self._deliver, ledger, decision, checked, shown, call_id, same_call)
        return decision

    async def read_results(self, results: Sequence[Result], size: int) -> None:
        """Each is reported once for a session, however often its history is sent."""
        if not results:
            return
        gate, ledger = self.gate, ledger_of(self.gate, self.call)
        keyed = self.call.enforced.secrets.scanner.keyed
        by_digest = {keyed(_digest(result.content) + ascii(result[:2])): result for result in results}

        def look_up() -> tuple[dict[str, tuple[Result, OpenCall | None]], tuple[bool, set[str]]]:
            were_read, calls = ledger.have_been_read(list(by_digest)), ledger.open_calls()
            unread = {
                digest: (result, _answered(calls, result))
                for (digest, result), was_read in zip(by_digest.items(), were_read, strict=True)
                if not was_read
            }
            latest = _answered(calls, results[-1])  # it may equal an older one, where calls have no ids
            if self.source == "model" and (
                turns := {call.turn for call in (latest, *(call for _, call in unread.values())) if call}
            ):
                ledger.close_turns(turns)
            return unread, ledger.knowledge() if unread else (False, set())

        unread, (_, known) = await gate.shared.ask(look_up)
        if not unread:
            return
        knowledge, tainted_by = _Knowledge(keyed, False, known), None

        def check() -> list[tuple[Decision, Shown, OpenCall | None, bool]]:
            engine, found = copy.copy(self._equipment[0]), []
            engine.memory = knowledge
            for result, call in unread.values():
                knowledge.is_tainted = False
                name = self.own_name(result.name) or (call.name if call else "")
                checked = self._equipment[1].result(engine, ledger.session, name, _decoded(result.content))
                if findings := checked.decision().findings:
                    decision = decide([replace(item, action=Action.WARN) for item in findings])
                    found.append((decision, checked.shown(decision), call, knowledge.is_tainted))
            return found

        for decision, shown, call, taints in await gate.scans.run(self.call, size, check):
            self._record(decision, shown, call and call.id, {"taints": True} if taints else {})
            tainted_by = decision.id if taints else tainted_by
        await gate.shared.ask(ledger.learn, knowledge.learned, tainted_by)
        await gate.shared.ask(ledger.mark_read, unread)

    def own_name(self, name: str) -> str:
        """Gemini CLI spells a server's tool mcp_SERVER_TOOL."""
        for server in self.call.enforced.policy.mcp.servers:
            if name.startswith(prefix := f"mcp_{server}_"):
                return f"mcp__{server}__{name.removeprefix(prefix)}"
        return name

    @property
    def _equipment(self) -> tuple[Engine, Checker]:
        return _equipment(self.call.judging.ruleset, self.call.enforced.secrets)

    def _engine(self, is_tainted: bool, known: set[str]) -> Engine:
        engine = copy.copy(self._equipment[0])
        engine.memory = _Knowledge(engine.secrets.scanner.keyed, is_tainted, known)
        return engine

    async def _is_past(self, ledger: Ledger, counter: str, limit: str) -> bool:
        most = getattr(self.call.enforced.policy, limit)
        return most is not None and await self.gate.shared.ask(ledger.use, counter) > most

    def _limited(self, checked: Checked, decision: Decision, limit: str) -> Decision:
        checked.judgement.findings.insert(0, used_up(self.call.enforced.policy, limit))
        limited = replace(checked.decision(), id=decision.id)
        return decision if decision.approval and not limited.is_blocked else limited

    async def _review(self, decision: Decision, shown: Shown) -> Decision:
        asking = copy.copy(self.call)
        asking.identity = replace(asking.identity, tool_call=decision.id)
        approval = await self.gate.reviews.request(
            asking,
            decision,
            tool=shown.tool,
            resource=shown.resource,
            destination=f"tool {shown.tool}: {shown.host or shown.resource}",
            evidence=shown.evidence,
            content=f"{shown.resource} {shown.content}",
        )
        state = (await self.gate.reviews.wait(asking, approval)).state
        if state == "denied":
            reason = f"a reviewer denied it: {decision.reason}"
            return replace(decision, action=Action.BLOCK, reason=reason, approval=approval.id)
        return _approved(decision, approval.id) if state == "approved" else replace(decision, approval=approval.id)

    def _record(self, decision: Decision, shown: Shown, tool_call: str | None, extra: dict[str, Any]) -> Decision:
        fields = fields_of(self.call) | {"source": self.source, "tool_call": tool_call, "part_of": self.call.id}
        fields |= {"tool": shown.tool, "resource": shown.resource, "host": shown.host, **extra}
        fields = {name: value for name, value in fields.items() if name not in ("inferred", "calls")}
        return self.gate.recorder.decision(decision, fields)

    def _deliver(
        self, ledger: Ledger, decision: Decision, checked: Checked, shown: Shown, call_id: str, same_call: str
    ) -> None:
        does_anything = bool(checked.arguments and checked.tool and checked.tool.capabilities)
        answered_as = call_id and _digest(call_id)
        ledger.open(OpenCall(decision.id, self.call.id, shown.tool, answered_as, time.time(), does_anything))
        if decision.approval:
            ledger.hand_over("hook", shown.tool, shown.resource, decision.approval)
        if shown.tool.startswith("mcp__"):
            ledger.hand_over("mcp", shown.tool, same_call, decision.approval or "")


def _approved(decision: Decision, approval: str) -> Decision:
    return replace(decision, action=Action.ALLOW, reason=f"approved: {decision.reason}", approval=approval)


def _answered(calls: list[OpenCall], result: Result) -> OpenCall | None:
    if not calls:
        return None
    id = _digest(result.id)
    by_id = next((call for call in calls if call.answered_as == id), None)
    return by_id or next((call for call in calls if not call.answered_as and call.name == result.name), None)


def _digest(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def _decoded(content: Any) -> Any:
    """A result is often JSON text, whose escapes would hide its lines."""
    if isinstance(content, str) and content.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(content)
    return content
