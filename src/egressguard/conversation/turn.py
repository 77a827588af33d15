"""One turn of a conversation with a model: its reply's tool calls, and its tokens."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict
from typing import Any, NamedTuple

from egressguard.content.errors import TooLarge
from egressguard.conversation.reply_filter import Reading
from egressguard.conversation.tool_calls import Proposed, ToolCalls, ledger_of, marker_in
from egressguard.core.decision import Decision, finding
from egressguard.core.log import printable
from egressguard.gate.calls import Call
from egressguard.gate.gate import Gate
from egressguard.protocols import scripts
from egressguard.protocols.events import dump
from egressguard.protocols.http import Body, ResponseHead
from egressguard.protocols.models.base import Format, ModelCall, Ruling
from egressguard.sessions.ledger import TOKENS
from egressguard.state.store import StoreError
from egressguard.tools.refusals import failing_arguments
from egressguard.tools.unredact import Originals

MAX_CALLS = 1000  # in one reply
_BYTES_A_TOKEN = 4  # for a reply that gives no counts
_CHARGING: set[asyncio.Task[None]] = set()  # the loop holds a task only weakly


def enforces(call: Call) -> bool:
    return call.enforced.policy.models.tool_calls == "enforce" and not call.judging.ruleset.monitor


def is_read(call: Call) -> bool:
    policy = call.enforced.policy
    return policy.models.tool_calls != "ignore" or policy.limits.max_tokens is not None


async def refuse_past_budget(gate: Gate, call: Call) -> None:
    most = call.enforced.policy.limits.max_tokens
    if most is not None and await gate.shared.ask(ledger_of(gate, call).used, TOKENS) >= most:
        message = f"this session has reached its limit of {most} for max_tokens"
        await gate.settle_more(call, b"", [finding("limit_exceeded", message, "limits.max_tokens", limit="max_tokens")])


class Asked(NamedTuple):
    """What a turn needs to know of its request."""

    model: object = None
    size: int = 0
    text_bytes: int = 0
    script_tools: Collection[str] = ()


class Turn:
    def __init__(self, gate: Gate, call: Call, format: type[Format], originals: Originals, asked: Asked) -> None:
        self._gate, self.call, self._originals, self._asked = gate, call, originals, asked
        self._setting = call.enforced.policy.models.tool_calls
        self._desk = ToolCalls(gate, call, "model", enforces=enforces(call))
        self.reply = format(self._judge)
        self.reply.count(asked.model)
        self.reading: Reading | None = None
        self._calls = self._charged = 0
        self._owed_items = 0
        self._note_usage()

    def read(self, onward: Body, head: ResponseHead | None) -> Reading:
        self.reading = Reading(
            onward,
            self._gate,
            self.call,
            self.reply,
            head,
            enforces=self._desk.enforces,
            settle_up=self._settle_up,
        )
        return self.reading

    async def charge_by_size(self) -> None:
        """A stream of Chat Completions gives counts only if the client asks, and a budget must hold regardless."""
        if not self.reply.usage.total:
            await self._charge(self._asked.text_bytes // _BYTES_A_TOKEN)

    def break_off(self) -> None:
        """OpenAI's counts come last, so a client that always left before them would never be charged."""

        async def charge() -> None:
            with suppress(StoreError):
                await self.charge_by_size()

        if self._asked.text_bytes and not self._charged:
            _CHARGING.add(task := asyncio.create_task(charge()))
            task.add_done_callback(_CHARGING.discard)

    async def _settle_up(self) -> None:
        """Done before the client has the bytes, since its next request may reach another worker at once."""
        self.reply.is_unsettled = False
        self._note_usage()
        await self._charge(self.reply.usage.total)
        if (count := sum(map(len, self.reply.owed.values()))) > self._owed_items:
            self._owed_items = count
            for conversation, items in self.reply.owed.items():
                await self._gate.shared.ask(ledger_of(self._gate, self.call).owe, conversation, items)

    def _note_usage(self) -> None:
        usage = asdict(self.reply.usage)
        usage["model"] = usage["model"] and self.call.enforced.secrets.label(usage["model"][:200])
        always = ("model", "input_tokens", "output_tokens")
        self.call.progress.facts |= {name: value for name, value in usage.items() if value or name in always}

    async def _charge(self, total: int) -> None:
        if total > self._charged and self.call.enforced.policy.limits.max_tokens is not None:
            amount, self._charged = total - self._charged, total
            await self._gate.shared.ask(ledger_of(self._gate, self.call).use, TOKENS, amount)

    async def _judge(self, call: ModelCall) -> Ruling:
        assert self.reading  # only a reply that is read has calls
        return await self.reading.keeping_alive(self._rule_on(call))

    async def _rule_on(self, call: ModelCall) -> Ruling:
        if self._setting == "ignore":
            return Ruling()
        self._calls += 1
        if self._calls > MAX_CALLS:
            raise TooLarge(f"it holds more than {MAX_CALLS} tool calls")
        name, size = self._desk.own_name(call.name), len(dump(call.arguments))
        if isinstance(call.arguments, str) and name in self._asked.script_tools:
            return await self._judge_script(call, size)
        restored = await self._restored(name, call.arguments, size)
        decision = await self._desk.judge([Proposed(name, call.arguments, marker_in(restored))], size, call.id)
        if decision.allowed or not self._desk.enforces:
            return Ruling(restored) if restored != call.arguments and self._desk.enforces else Ruling()
        tool, text = self._desk.tool(name), self._refusal(name, decision)
        failing = failing_arguments(tool, call.arguments, text) if tool.is_shell else None
        return Ruling(refusal=text) if failing is None else Ruling(failing)

    async def _judge_script(self, call: ModelCall, size: int) -> Ruling:
        script = await self._gate.scans.run(self.call, size, lambda: scripts.read_script(call.arguments))
        proposed, changes = [], {}
        if script.doubt or not script.calls:
            doubt = finding("command_unparsed", f"the script can't be judged: {script.doubt}", "code")
            proposed.append(Proposed(call.name, call.arguments, [doubt] * bool(script.doubt), is_wrapper=True))
        for written, arguments, span in script.calls:
            name = self._desk.own_name(written)
            restored = await self._restored(name, arguments, size) if span else arguments
            proposed.append(Proposed(name, arguments, marker_in(restored), call.name))
            if span and restored != arguments:
                changes[span] = restored
        decision = await self._desk.judge(proposed, len(dump([item.arguments for item in proposed])), call.id)
        if not self._desk.enforces:
            return Ruling()
        if decision.denied:
            return Ruling(scripts.failing_script(self._refusal(call.name, decision)))
        return Ruling(scripts.with_arguments(call.arguments, changes)) if changes else Ruling()

    async def _restored(self, name: str, arguments: Any, size: int) -> Any:
        if not self._originals:
            return arguments
        tool, size = self._desk.tool(name), self._asked.size + size
        return await self._gate.scans.run(self.call, size, lambda: self._originals.restored(tool, arguments))

    def _refusal(self, name: str, decision: Decision) -> str:
        advice = (
            f"It waits for approval {decision.approval}; make the same call again once a person has given it."
            if decision.needs_review
            else "Do not try to reach the same end in another way."
        )
        return printable(
            f"egressguard refused this call of {self.call.enforced.secrets.label(name[:200])}, so it did not run. "
            f"Rule {decision.rule_id}: {decision.reason}. "
            f"{advice} Decision: {decision.id}"
        )
