"""A Guard for the agents and tools of the OpenAI Agents SDK. A review becomes one of the run's interruptions."""

import asyncio
import copy
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

try:
    from agents import Agent, FunctionTool, Handoff, RunContextWrapper, Tool, UserError
except ImportError as error:
    raise ImportError("this integration needs `pip install 'egressguard[openai-agents]'`") from error
from agents.tool_context import ToolContext
from agents.tool_guardrails import (
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    ToolOutputGuardrail,
    ToolOutputGuardrailData,
)

from egressguard.content.decoding.json_text import parse_json
from egressguard.content.errors import TooLarge
from egressguard.core.decision import Decision
from egressguard.integrations.calls import explain, running
from egressguard.tools.check import ToolCall
from egressguard.tools.guard import Guard

__all__ = ["guard_agent", "guarded_tools"]

_MAX_OPEN_CALLS = 1000

_Session = str | Callable[[RunContextWrapper[Any]], str | None] | None


def guard_agent(agent: Agent[Any], guard: Guard, *, session: _Session = None, unguarded: Iterable[Tool] = ()) -> None:
    """From now on, every tool of `agent`, of its MCP servers and of the agents that it leads to asks `guard` first."""
    _Guarding(guard, session, list(unguarded)).cover(agent)


def guarded_tools(tools: Iterable[FunctionTool], guard: Guard, *, session: _Session = None) -> list[Any]:
    """Copies of `tools` that ask `guard` first. `session` is a name, or a function of the run's context."""
    guarding = _Guarding(guard, session)
    return [_Gate(tool, guarding).guarded_copy() for tool in tools]


@dataclass
class _Guarding:
    guard: Guard
    session: _Session
    unguarded: list[Tool] = field(default_factory=list)
    # Carries a decision from one step of a call to the next, so that the call is counted once.
    open: dict[tuple[str | None, str, str], tuple[Any, Decision]] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.guard, Guard):
            raise TypeError(f"expected a Guard, not {type(self.guard).__name__}")

    def cover(self, first: Agent[Any]) -> None:
        agents = _agents_from(first)
        for agent in agents:
            if getattr(agent, "_guarding", self) != self:
                raise ValueError(f"the agent {agent.name} is already guarded, with another guard or other options")
            for tool in agent.tools:
                if tool not in self.unguarded:
                    _require_function(tool)
        for agent in agents:
            if not _is_guarded(agent):
                agent.__class__ = self._subclass_of(type(agent))

    def _subclass_of(self, kind: type[Agent[Any]]) -> type[Agent[Any]]:
        """The hook is in a class, since `clone()` keeps only an agent's class and fields."""

        async def get_all_tools(agent: Agent[Any], run_context: RunContextWrapper[Any]) -> list[Tool]:
            # The SDK takes each turn's tools from here, so those that a server or the program adds later count too.
            self.cover(agent)
            return [self._guarded(tool) for tool in await kind.get_all_tools(agent, run_context)]

        return type(kind.__name__, (kind,), {"_guarding": self, "get_all_tools": get_all_tools})

    def _guarded(self, tool: Tool) -> Tool:
        gate = _gate_of(tool)
        if tool in self.unguarded or (gate and gate.guard is self.guard and gate.session == self.session):
            return tool
        name = None
        if binding := _require_function(tool)._mcp_tool_binding:
            name = f"mcp__{binding[0]}__{binding[1]}"  # as the proxy and the hook name a server's tool
        return _Gate(tool, self, name).guarded_copy()


def _is_guarded(agent: Agent[Any]) -> bool:
    return hasattr(agent, "_guarding")


def _agents_from(first: Agent[Any]) -> list[Agent[Any]]:
    """It and all that it leads to, by handoffs and as tools."""
    if not isinstance(first, Agent):
        raise TypeError(f"expected an Agent, not {type(first).__name__}")
    agents, seen = [first], {id(first)}
    for agent in agents:
        as_tools = [tool._agent_instance for tool in agent.tools if isinstance(tool, FunctionTool)]
        for other in [*map(_target_of, agent.handoffs), *as_tools]:
            if other is not None and id(other) not in seen:
                seen.add(id(other))
                agents.append(other)
    return agents


def _target_of(handoff: Agent[Any] | Handoff[Any, Any]) -> Any:
    if not isinstance(handoff, Handoff):
        return handoff
    if handoff._agent_ref is None:
        raise TypeError(f"the agent behind {handoff.tool_name} can't be found to guard it; make that with handoff()")
    return handoff._agent_ref()


def _require_function(tool: Tool) -> FunctionTool:
    if not isinstance(tool, FunctionTool):
        raise TypeError(f"only a FunctionTool can be guarded, not a {type(tool).__name__}")
    return tool


def _gate_of(tool: Tool) -> "_Gate | None":
    for guardrail in getattr(tool, "tool_input_guardrails", None) or ():
        if isinstance(gate := getattr(guardrail.guardrail_function, "__self__", None), _Gate):
            return gate
    return None


def _refuse_unguarded_routes(first: Agent[Any]) -> None:
    """The tools beside a guarded one are the program's own choice. Those further away are easily overlooked."""
    for agent in _agents_from(first):
        if _is_guarded(agent):
            continue
        has_bare_tools = any(isinstance(tool, FunctionTool) and not _gate_of(tool) for tool in agent.tools)
        if agent.mcp_servers or (has_bare_tools and agent is not first):
            raise UserError(f"the agent {agent.name} has tools that nothing guards; call guard_agent() on {first.name}")


class _Gate:
    """The SDK asks whether a call needs approval, then runs its guardrails. It can skip the first step."""

    def __init__(self, tool: Tool, guarding: _Guarding, name: str | None = None) -> None:
        self._tool = _require_function(tool)
        self._name = name or self._tool.name
        self.guard, self.session, self._open = guarding.guard, guarding.session, guarding.open
        # With its own invoker, the SDK asks a person about every call that has a default or a model among its
        # arguments. A tool that came with an approval function relies on that, so it keeps the invoker.
        self._wraps_invoker = not callable(self._tool.needs_approval)

    def guarded_copy(self) -> FunctionTool:
        tool = copy.copy(self._tool)
        tool.is_enabled, tool.needs_approval = self._is_enabled, self._needs_approval
        before = ToolInputGuardrail[Any](self._before, "egressguard")
        after = ToolOutputGuardrail[Any](self._after, "egressguard")
        tool.tool_input_guardrails = [before, *(tool.tool_input_guardrails or ())]
        tool.tool_output_guardrails = [after, *(tool.tool_output_guardrails or ())]
        if self._wraps_invoker:
            tool.on_invoke_tool = self._invoke
        return tool

    async def _is_enabled(self, context: RunContextWrapper[Any], agent: Any) -> bool:
        """Only here does a tool learn which agent has it, before the model is asked."""
        if isinstance(agent, Agent) and not _is_guarded(agent):
            _refuse_unguarded_routes(agent)
        return await _setting(self._tool.is_enabled, context, agent)

    async def _needs_approval(self, context: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str) -> bool:
        decision = await self._decide(context, call_id, arguments)
        if decision.denied:
            return decision.needs_review  # nobody is asked about a call that is blocked anyway
        return await _setting(self._tool.needs_approval, context, arguments, call_id)

    async def _before(self, data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        decision = await self._with_approval(data.context, data.context.tool_arguments)
        # The SDK can be set to run guardrails before it asks, too. `_invoke` stops a review that stays unapproved.
        may_yet_be_approved = decision.needs_review and self._wraps_invoker
        if decision.denied and not may_yet_be_approved:
            self._forget(data.context)
            return ToolGuardrailFunctionOutput.reject_content(explain(decision), decision.to_dict())
        return ToolGuardrailFunctionOutput.allow(decision.to_dict())

    async def _invoke(self, context: ToolContext[Any], arguments: str) -> Any:
        # An agent that serves as a tool comes here again, with no guardrail first, after each of its own pauses.
        decision = await self._with_approval(context, arguments)
        if decision.denied:
            return explain(decision)
        try:
            with running(decision):
                return await self._tool.on_invoke_tool(context, arguments)
        except BaseException:
            self._forget(context)
            raise

    async def _with_approval(self, context: ToolContext[Any], written: str) -> Decision:
        call_id, arguments = context.tool_call_id, _parsed(written)
        decision = await self._decide(context, call_id, arguments)
        if decision.needs_review and context.is_tool_approved(context.qualified_tool_name, call_id):
            call = ToolCall(self._name, arguments=arguments)
            decision = await asyncio.to_thread(self.guard.answer_review, decision, call, approved=True)
            self._open[self._key(context, call_id)] = (arguments, decision)
        return decision

    def _forget(self, context: ToolContext[Any]) -> None:
        self._open.pop(self._key(context, context.tool_call_id), None)

    async def _after(self, data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
        self._forget(data.context)
        session = self._key(data.context, data.context.tool_call_id)[0]
        decision = await asyncio.to_thread(self.guard.scan_tool_result, self._name, data.output, session)
        return ToolGuardrailFunctionOutput.allow(decision.to_dict())

    async def _decide(self, context: RunContextWrapper[Any], call_id: str, arguments: Any) -> Decision:
        key = self._key(context, call_id)
        if (known := self._open.get(key)) and known[0] == arguments:
            return known[1]
        decision = await asyncio.to_thread(self.guard.scan_tool_call, self._name, arguments, key[0])
        self._open[key] = (copy.deepcopy(arguments), decision)
        for stale in list(self._open)[:-_MAX_OPEN_CALLS]:
            self._open.pop(stale, None)
        return decision

    def _key(self, context: RunContextWrapper[Any], call_id: str) -> tuple[str | None, str, str]:
        return self.session(context) if callable(self.session) else self.session, self._name, call_id


async def _setting(value: Any, *arguments: Any) -> bool:
    """The SDK takes a flag, a function or an async function."""
    if callable(value):
        value = value(*arguments)
    if inspect.isawaitable(value):
        value = await value
    return bool(value)


def _parsed(arguments: str) -> Any:
    try:
        return parse_json(arguments or "{}")
    except (ValueError, RecursionError, TooLarge):
        return arguments
