"""A Guard for the function tools of the OpenAI Agents SDK. A review becomes one of the run's interruptions."""

import asyncio
import copy
from collections.abc import Callable, Iterable
from typing import Any

try:
    from agents import FunctionTool, RunContextWrapper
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

__all__ = ["guarded_tools"]

_MAX_OPEN_CALLS = 1000

_Session = str | Callable[[RunContextWrapper[Any]], str | None] | None


def guarded_tools(tools: Iterable[FunctionTool], guard: Guard, *, session: _Session = None) -> list[Any]:
    """Copies of `tools` that ask `guard` first. `session` is a name, or a function of the run's context."""
    if not isinstance(guard, Guard):
        raise TypeError(f"expected a Guard, not {type(guard).__name__}")
    return [_Gate(tool, guard, session).guarded_copy() for tool in tools]


class _Gate:
    """The SDK asks whether a call needs approval, then runs its guardrails. It can skip the first step."""

    def __init__(self, tool: FunctionTool, guard: Guard, session: _Session) -> None:
        if not isinstance(tool, FunctionTool):
            raise TypeError(f"only a FunctionTool can be guarded, not a {type(tool).__name__}")
        self._tool, self._guard, self._session = tool, guard, session
        # With its own invoker, the SDK asks a person about every call that has a default or a model among its
        # arguments. A tool that came with an approval function relies on that, so it keeps the invoker.
        self._wraps_invoker = not callable(tool.needs_approval)
        # Carries a decision from one step of a call to the next, so that the call is counted once.
        self._open: dict[tuple[str | None, str], tuple[Any, Decision]] = {}

    def guarded_copy(self) -> FunctionTool:
        tool = copy.copy(self._tool)
        tool.needs_approval = self._needs_approval
        before = ToolInputGuardrail[Any](self._before, "egressguard")
        after = ToolOutputGuardrail[Any](self._after, "egressguard")
        tool.tool_input_guardrails = [before, *(tool.tool_input_guardrails or ())]
        tool.tool_output_guardrails = [after, *(tool.tool_output_guardrails or ())]
        if self._wraps_invoker:
            tool.on_invoke_tool = self._invoke
        return tool

    async def _needs_approval(self, context: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str) -> bool:
        decision = await self._decide(context, call_id, arguments)
        if decision.denied:
            return decision.needs_review  # nobody is asked about a call that is blocked anyway
        own: Any = self._tool.needs_approval
        answer = own(context, arguments, call_id) if callable(own) else own
        return bool(await answer if hasattr(answer, "__await__") else answer)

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
            call = ToolCall(self._tool.name, arguments=arguments)
            decision = await asyncio.to_thread(self._guard.answer_review, decision, call, approved=True)
            self._open[self._key(context, call_id)] = (arguments, decision)
        return decision

    def _forget(self, context: ToolContext[Any]) -> None:
        self._open.pop(self._key(context, context.tool_call_id), None)

    async def _after(self, data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
        self._forget(data.context)
        session, _ = self._key(data.context, data.context.tool_call_id)
        decision = await asyncio.to_thread(self._guard.scan_tool_result, self._tool.name, data.output, session)
        return ToolGuardrailFunctionOutput.allow(decision.to_dict())

    async def _decide(self, context: RunContextWrapper[Any], call_id: str, arguments: Any) -> Decision:
        key = self._key(context, call_id)
        if (known := self._open.get(key)) and known[0] == arguments:
            return known[1]
        decision = await asyncio.to_thread(self._guard.scan_tool_call, self._tool.name, arguments, key[0])
        self._open[key] = (copy.deepcopy(arguments), decision)
        for stale in list(self._open)[:-_MAX_OPEN_CALLS]:
            self._open.pop(stale, None)
        return decision

    def _key(self, context: RunContextWrapper[Any], call_id: str) -> tuple[str | None, str]:
        return self._session(context) if callable(self._session) else self._session, call_id


def _parsed(arguments: str) -> Any:
    try:
        return parse_json(arguments or "{}")
    except (ValueError, RecursionError, TooLarge):
        return arguments
