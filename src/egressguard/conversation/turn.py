"""One turn of a conversation with a model: its reply's tool calls, and its tokens."""

import asyncio
import re
import threading
from collections.abc import Awaitable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from egressguard.audit.prices import Cost, cost_of, load_prices
from egressguard.content.errors import TooLarge
from egressguard.content.secrets.scanner import MARKER
from egressguard.conversation.reply_filter import ReplyFilter
from egressguard.conversation.text_edits import TextEdits
from egressguard.conversation.tool_calls import MARKED, Proposed, ToolCalls, ledger_of, marker_in
from egressguard.core.decision import Action, Decision, decide, finding
from egressguard.core.log import printable
from egressguard.gate.calls import Call
from egressguard.gate.gate import Gate
from egressguard.gate.inspector import Filter
from egressguard.protocols import scripts
from egressguard.protocols.events import Reply, dump
from egressguard.protocols.http import Body, Fields, ResponseHead
from egressguard.protocols.models.base import Format, Malformed, ModelCall, Ruling, Usage
from egressguard.protocols.models.prompt import Declared
from egressguard.sessions.budgets import Budgets, in_parts
from egressguard.sessions.ledger import COST, TOKENS
from egressguard.state.store import StoreError
from egressguard.tools.check import Shown
from egressguard.tools.refusals import failing_arguments
from egressguard.tools.unredact import Originals

MAX_CALLS = 1000  # in one reply
_QUOTED_CHARACTERS = 2000  # of a refused call
_BYTES_A_TOKEN = 4  # for a reply that gives no counts
_NAMES_A_FILE = re.compile(r"(?i)path|file")
_RECORDED = "recorded_tokens"
_OTHER_COUNTS = ("cache_tokens", "thinking_tokens", "cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens")
_BACKGROUND: set[asyncio.Task[None]] = set()  # the loop holds a task only weakly


def in_background(step: Awaitable[None]) -> None:
    """For a write to the store by a caller that can't wait, and could do nothing about a failure."""

    async def run() -> None:
        with suppress(StoreError):
            await step

    task = asyncio.create_task(run())
    _BACKGROUND.add(task)
    task.add_done_callback(_BACKGROUND.discard)


def enforces(call: Call) -> bool:
    return call.enforced.policy.models.tool_calls == "enforce" and not call.check.ruleset.monitor


def is_read(call: Call) -> bool:
    policy = call.enforced.policy
    return policy.models.tool_calls != "ignore" or policy.limits.has_budget


async def refuse_past_budget(gate: Gate, call: Call) -> None:
    if call.enforced.policy.limits.has_budget and (cause := await gate.store.ask(_budgets_of(gate, call).used_up)):
        await gate.settle_more(call, b"", [cause])


def _budgets_of(gate: Gate, call: Call) -> Budgets:
    identity = call.identity
    return Budgets(gate.store.blocking, call.enforced.policy.limits, identity.key, identity.user, identity.kept_seconds)


@cache
def _start_loading_prices() -> None:
    """While the first turn waits for its model."""
    threading.Thread(target=load_prices).start()


class Asked(NamedTuple):
    """What a turn needs to know of its request."""

    model: object = None
    size: int = 0
    text_bytes: int = 0
    script_tools: Collection[str] = ()
    carrier: Declared | None = None  # the tool that can report a refusal, with blank arguments as its schema
    stores_tools: bool = False
    thread: str | None = None  # a stored conversation that its route names
    paid: str | None = None  # one that was owed answers, which this request has given
    has_calls: bool = True  # or else any call in its reply is history
    is_fetch: bool = False  # of a stored reply
    has_markers: bool = False  # the model may have seen one, and so may copy it into an edit
    edits_in_text: bool = False
    own_markers: Collection[str] = ()  # those that the agent's own text holds


class Turn:
    def __init__(self, gate: Gate, call: Call, format: type[Format], originals: Originals, asked: Asked) -> None:
        self._gate, self.call, self._originals, self._asked = gate, call, originals, asked
        self._judges = asked.has_calls and call.enforced.policy.models.tool_calls != "ignore"
        # Secrets are redacted in every mode, so in none may a marker end up in a file.
        self._rewrites = asked.has_calls and (enforces(call) or asked.has_markers)
        stops = self._rewrites and call.enforced.policy.models.tool_calls == "enforce"
        self._tool_calls = ToolCalls(gate, call, "model", enforces=stops)
        self._ledger = ledger_of(gate, call)
        self.reply = format(self._judge)
        self.reply.count(asked.model)
        self.reply_filter: ReplyFilter | None = None
        self._meant_markers = set(asked.own_markers)
        self._calls = self._charged = self._paid = self._counted = 0
        self._remembered: dict[str, int] = {}  # for each stored conversation, how many answers it is owed
        self._note_usage(self.reply.usage)
        _start_loading_prices()

    def read(self, onward: Body, head: ResponseHead | None) -> ReplyFilter:
        reply: Reply = self.reply
        if self._rewrites and self._asked.edits_in_text:
            reply = TextEdits(self.reply, self._restored_text)
        if self._gate.checkpoints and self._judges:
            onward = _AtTheEnd(onward, self)
        self.reply_filter = ReplyFilter(
            onward,
            self._gate,
            self.call,
            reply,
            head,
            enforces=self._rewrites,
            is_strict=enforces(self.call),
            settle_up=self._settle_up,
        )
        return self.reply_filter

    async def note_end(self) -> None:
        """After a reply with no call the agent waits for its user, whose edits an undo must not take back."""
        journal = self._gate.checkpoints
        if journal and not self._calls and not await self._gate.store.ask(self._ledger.calls_under_way):
            await asyncio.to_thread(journal.when_idle)

    async def charge_by_size(self) -> None:
        """A stream of Chat Completions gives counts only if the client asks, and a budget must hold regardless."""
        if not self.reply.usage.total:
            guess = Usage(self.reply.usage.model, self._asked.text_bytes // _BYTES_A_TOKEN)
            await self._charge(guess.total, self._cost(guess).dollars)

    def break_off(self) -> None:
        """OpenAI's counts come last, so a client that always left before them would never be charged."""
        if self._asked.text_bytes and not self._charged:
            in_background(self.charge_by_size())

    async def _settle_up(self) -> None:
        """Done before the client has the bytes, since its next request may reach another worker at once."""
        self.reply.is_unsettled = False
        await self._count_tokens()
        if self._rewrites:
            await self._remember()

    async def _count_tokens(self) -> None:
        """A stored reply repeats its counts at every fetch, and only those of a background one can be new."""
        usage = self.reply.usage
        if self._asked.is_fetch and not self.reply.is_background:
            return
        if usage.total > self._counted:
            if not await self._increase(_RECORDED, usage.total, self._counted):
                return
            self._counted = usage.total
        await self._charge(usage.total, self._note_usage(usage))

    def _note_usage(self, usage: Usage) -> float:
        """Put its counts and its cost in the `completed` record. Returns the cost."""
        facts = self._counts(usage)
        if usage.total:
            steps = [replace(step, model=step.model or usage.model) for step in usage.steps]
            if sum(step.total for step in steps) != usage.total:
                steps = [usage]
            costs = [self._cost(step) for step in steps]
            facts["cost"] = round(sum(cost.dollars for cost in costs), 9)
            if any(cost.is_estimate for cost in costs):
                facts["cost_estimated"] = True
            for step, cost in zip(steps, costs, strict=True):
                if step.model != usage.model:
                    facts.setdefault("other_models", []).append({**self._counts(step), "cost": round(cost.dollars, 9)})
        self.call.progress.facts |= facts
        return float(facts.get("cost", 0))

    def _counts(self, usage: Usage) -> dict[str, Any]:
        counts = {"model": usage.model, "input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
        if usage.model:
            counts["model"] = self.call.check.secrets.label(usage.model[:200])
        for name in _OTHER_COUNTS:
            if count := getattr(usage, name):
                counts[name] = count
        return counts

    def _cost(self, usage: Usage) -> Cost:
        return cost_of(self._counts(usage), self.call.request.url.host, self.call.enforced.policy.models.prices)

    async def _charge(self, total: int, dollars: float) -> None:
        cost = in_parts(dollars)
        if (total <= self._charged and cost <= self._paid) or not self.call.enforced.policy.limits.has_budget:
            return
        charged, self._charged = self._charged, max(total, self._charged)
        paid, self._paid = self._paid, max(cost, self._paid)
        more = await self._increase(TOKENS, self._charged, charged), await self._increase(COST, self._paid, paid)
        await self._gate.store.ask(_budgets_of(self._gate, self.call).charge, *more)

    async def _increase(self, what: str, total: int, before: int) -> int:
        if self.reply.is_background and self.reply.stored_as:
            return await self._gate.store.ask(self._ledger.raise_count, what, self.reply.stored_as[0], total)
        return total - before

    async def _remember(self) -> None:
        """Keep what the request that continues a stored conversation will need."""
        ask, asked, owed = self._gate.store.ask, self._asked, self.reply.owed
        for conversation in filter(None, [*self.reply.stored_as, asked.thread]):
            if self._remembered.get(conversation) == len(owed):
                continue
            self._remembered[conversation] = len(owed)
            if owed or conversation == asked.paid:
                await ask(self._ledger.owe, conversation, owed)
            if asked.stores_tools and asked.carrier:
                await ask(self._ledger.keep_carrier, conversation, asked.carrier)

    async def _judge(self, call: ModelCall) -> Ruling:
        assert self.reply_filter  # only a reply that is read has calls
        return await self.reply_filter.keeping_alive(self._rule_on(call))

    async def _rule_on(self, call: ModelCall) -> Ruling:
        if not (self._judges or self._rewrites):
            return Ruling()
        self._calls += 1
        if self._calls > MAX_CALLS:
            raise TooLarge(f"it holds more than {MAX_CALLS} tool calls")
        name = self._tool_calls.own_name(call.name)
        if isinstance(call.arguments, Malformed):
            return self._withhold(name, call.id)
        size = len(dump(call.arguments))
        if isinstance(call.arguments, str) and name in self._asked.script_tools:
            return await self._judge_script(call, size)
        name, arguments, wrap = self._tool_calls.checker.unwrap(name, call.arguments)
        ruling = await self._judge_call(ModelCall(call.id, self._tool_calls.own_name(name), arguments), size)
        if ruling.arguments is None or ruling.carrier:
            return ruling
        return ruling._replace(arguments=wrap(ruling.arguments))

    async def _judge_call(self, call: ModelCall, size: int) -> Ruling:
        restored = await self._restored(call.name, call.arguments, size)
        proposed = Proposed(call.name, call.arguments, marker_in(restored))
        if refusal := await self._refusal_of([proposed], size, call.id):
            return await self._refuse(call.name, call.arguments, refusal, size)
        if restored != call.arguments:
            return Ruling(restored)
        return Ruling()

    async def _judge_script(self, call: ModelCall, size: int) -> Ruling:
        script = await self._gate.scans.off_loop(self.call, size, lambda: scripts.read_script(call.arguments))
        proposed, changes = [], {}
        if script.doubt:
            doubt = finding("command_unparsed", f"the script can't be judged: {script.doubt}", "code")
            proposed.append(Proposed(call.name, call.arguments, [doubt, *marker_in(call.arguments)], is_wrapper=True))
        elif not script.calls:
            proposed.append(Proposed(call.name, call.arguments, is_wrapper=True))
        for written, arguments, span in script.calls:
            name = self._tool_calls.own_name(written)
            restored = arguments
            if span:
                restored = await self._restored(name, arguments, size)
            proposed.append(Proposed(name, arguments, marker_in(restored), call.name))
            if span and restored != arguments:
                changes[span] = restored
        if refusal := await self._refusal_of(proposed, len(dump([item.arguments for item in proposed])), call.id):
            return await self._refuse(call.name, call.arguments, refusal, size)
        if changes:
            return Ruling(scripts.with_arguments(call.arguments, changes))
        return Ruling()

    async def _refusal_of(self, proposed: list[Proposed], size: int, call_id: str) -> Decision | None:
        """Where no call is stopped for what it does, one is still held if it could write a marker over its value."""
        tool_calls = self._tool_calls
        if self._rewrites and not tool_calls.enforces and (marked := list(filter(self._writes_marker, proposed))):
            tool_calls = replace(tool_calls, enforces=True)
            proposed = [item._replace(findings=[MARKED], is_wrapper=True) for item in marked]
        elif not self._judges:
            return None
        decision = await tool_calls.judge(proposed, size, call_id)
        if tool_calls.enforces and decision.denied:
            return decision
        return None

    def _writes_marker(self, call: Proposed) -> bool:
        if MARKED not in call.findings:
            return False
        tool = self._tool_calls.tool(call.name)
        if call.is_wrapper or tool.is_shell or "fs.write" in tool.canonical:
            return True
        # An edit tool that no profile explains still names its file.
        return isinstance(call.arguments, dict) and any(map(_NAMES_A_FILE.search, call.arguments))

    async def _restored_text(self, text: str, is_patch: bool) -> str:
        size = self._asked.size + len(text)
        restored = await self._gate.scans.run(self.call, size, lambda: self._originals.restore(text, is_patch=is_patch))
        if left := set(MARKER.findall(restored)) - self._meant_markers:
            assert self.reply_filter
            lost = finding("redaction_marker", "an edit holds a redaction marker whose value is not known", "response")
            call = self.call.sequel()
            await self.reply_filter.keeping_alive(self._gate.settle_more(call, text.encode(errors="replace"), [lost]))
            self._gate.record_pass(call)
            self._meant_markers |= left
        return restored

    async def _restored(self, name: str, arguments: Any, size: int) -> Any:
        if not self._originals:
            return arguments
        tool, size = self._tool_calls.tool(name), self._asked.size + size
        return await self._gate.scans.run(self.call, size, lambda: self._originals.restored(tool, arguments))

    def _withhold(self, name: str, call_id: str) -> Ruling:
        if not self._judges:
            return Ruling()
        label = self.call.check.secrets.label
        decision = decide(
            [finding("response_unreadable", "its arguments are cut short or not valid JSON", "arguments")]
        )
        if not self._tool_calls.enforces:
            decision = replace(decision, action=Action.ALLOW, would_be=decision.action)
        shown = Shown(label(name[:200]), "(unreadable)", None)
        self._tool_calls.record(decision, shown, decision.id, {"call_id": label(call_id[:200])})
        if not self._tool_calls.enforces:
            return Ruling()
        advice = "Make the call again with valid JSON, and in smaller parts if it was long."
        text = self._refusal(name, decision, advice)
        return self._carried(text, text)

    async def _refuse(self, name: str, arguments: Any, decision: Decision, size: int) -> Ruling:
        advice = "Do not try to reach the same end in another way."
        if decision.needs_review:
            advice = f"It waits for approval {decision.approval}; make the same call again once a person has given it."
        text = self._refusal(name, decision, advice)
        # The agent's history will hold the report in place of the call, so the model has no other copy.
        quoted = await self._gate.scans.run(self.call, size, lambda: self._quoted(arguments))
        report = f"{text}. The refused call had the arguments {quoted}"
        if isinstance(arguments, str) and name in self._asked.script_tools:
            return Ruling(scripts.failing_script(report), text)
        tool = self._tool_calls.tool(name)
        if tool.is_shell and not tool.is_elsewhere and (failing := failing_arguments(tool, arguments, report)):
            return Ruling(failing, text)
        return self._carried(text, report)

    def _carried(self, text: str, report: str) -> Ruling:
        """A call of the request's own shell or script tool that gives the report, or else plain text."""
        carrier = self._asked.carrier
        if carrier is None:
            return Ruling(refusal=text)
        if carrier.schema is None:
            return Ruling(scripts.failing_script(report), text, carrier)
        return Ruling(failing_arguments(self._tool_calls.tool(carrier.name), carrier.schema, report), text, carrier)

    def _refusal(self, name: str, decision: Decision, advice: str) -> str:
        return printable(
            f"egressguard refused this call of {self.call.check.secrets.label(name[:200])}, so it did not run. "
            f"Rule {decision.rule_id}: {decision.reason}. "
            f"{advice} Decision: {decision.id}"
        )

    def _quoted(self, arguments: Any) -> str:
        text = self.call.check.secrets.scanner.mask(dump(arguments).decode())
        if len(text) > _QUOTED_CHARACTERS:
            text = f"{text[:_QUOTED_CHARACTERS]}... (cut here)"
        return text.replace("'", "\\u0027")  # the same JSON, in which no shell finds the end of its quotes


class _AtTheEnd(Filter):
    """Tells a turn of its reply's end before the client knows of it."""

    def __init__(self, onward: Body, turn: Turn) -> None:
        super().__init__(onward)
        self._turn, self._has_told = turn, False

    async def write(self, data: bytes) -> None:
        if self._turn.reply.has_ended:
            await self._tell()
        await self.onward.write(data)

    async def end(self, trailers: Fields) -> None:
        await self._tell()
        await self.onward.end(trailers)

    async def _tell(self) -> None:
        if not self._has_told:
            self._has_told = True
            await self._turn.note_end()
