"""A Guard for LangChain agents and LangGraph graphs. A review becomes an interrupt."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypedDict

try:
    from langchain.agents.middleware import AgentMiddleware
except ImportError as error:
    raise ImportError("this integration needs `pip install 'egressguard[langchain]'`") from error
from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.errors import GraphBubbleUp
from langgraph.graph import END, START, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, interrupt

from egressguard.core.decision import Action, Decision, Severity
from egressguard.integrations.calls import explain, running
from egressguard.tools import check
from egressguard.tools.guard import Guard

__all__ = ["GuardMiddleware", "guarded_tool_node"]

_Handler = Callable[[ToolCallRequest], Any]
_AsyncHandler = Callable[[ToolCallRequest], Awaitable[Any]]
_Saved = dict[str, Any]  # a Decision in the plain values that any checkpointer stores


class _Turn(TypedDict):
    calls: list[ToolCall]
    decisions: list[_Saved]


class GuardMiddleware(AgentMiddleware[Any, Any]):
    """For `create_agent`. List it last, so that it sees each call as other middleware left it."""

    def __init__(self, guard: Guard) -> None:
        super().__init__()
        self._gate = _Gate(guard)

    def wrap_tool_call(self, request: ToolCallRequest, handler: _Handler) -> Any:
        return self._gate.run(self._gate.decide([request.tool_call]), request, handler)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: _AsyncHandler) -> Any:
        return await self._gate.arun(await self._gate.adecide([request.tool_call]), request, handler)


def guarded_tool_node(tools: Sequence[Any], guard: Guard, **options: Any) -> Runnable[Any, Any]:
    """In place of `ToolNode(tools, **options)`. No call of a turn runs until its reviews are answered.

    A ToolNode runs its calls in parallel, so an interrupt inside one could be given the answer meant for another.
    """
    gate = _Gate(guard)
    turn: ContextVar[_Turn] = ContextVar("egressguard_turn")
    node = ToolNode(
        tools,
        wrap_tool_call=lambda request, handler: gate.run(turn.get(), request, handler),
        awrap_tool_call=lambda request, handler: gate.arun(turn.get(), request, handler),
        **options,
    )
    messages_key = options.get("messages_key", "messages")

    def run(state: Any, config: RunnableConfig) -> Any:
        turn.set(gate.decide(_calls_in(state, messages_key)))
        return node.invoke(state, config)

    async def arun(state: Any, config: RunnableConfig) -> Any:
        turn.set(await gate.adecide(_calls_in(state, messages_key)))
        return await node.ainvoke(state, config)

    return RunnableLambda(run, arun, name=node.name)


def _calls_in(state: Any, key: str) -> list[ToolCall]:
    if isinstance(state, Mapping) and state.get("__type") == "tool_call_with_context":  # one call, by Send
        return [state["tool_call"]]
    if isinstance(state, list) and state and isinstance(state[-1], dict) and state[-1].get("type") == "tool_call":
        return state
    messages = state
    if isinstance(state, Mapping):
        messages = state[key]
    elif not isinstance(state, list):
        messages = getattr(state, key)
    return next((message.tool_calls for message in reversed(messages) if isinstance(message, AIMessage)), [])


class _Gate:
    def __init__(self, guard: Guard) -> None:
        if not isinstance(guard, Guard):
            raise TypeError(f"expected a Guard, not {type(guard).__name__}")
        self._guard = guard
        # A resumed node starts again from its top, perhaps in another process. A subgraph's steps are checkpointed,
        # so each call is counted once, and an answer meets the review that it was given for. A @task would do the
        # same, but it deadlocks when the calls that wait for it fill the graph's thread pool.
        steps = StateGraph(_Turn).add_node("judge", self._judge).add_node("review", self._review)
        steps.add_edge(START, "judge").add_conditional_edges("judge", lambda turn: "review" if _waiting(turn) else END)
        self._steps: Runnable[Any, Any] = steps.compile(name="egressguard")

    def decide(self, calls: list[ToolCall]) -> _Turn:
        turn: _Turn = self._steps.invoke({"calls": calls})
        return turn

    async def adecide(self, calls: list[ToolCall]) -> _Turn:
        turn: _Turn = await self._steps.ainvoke({"calls": calls})
        return turn

    def run(self, turn: _Turn, request: ToolCallRequest, handler: _Handler) -> Any:
        decision = _decision_for(turn, request.tool_call)
        if decision.denied:
            return _refusal(decision, request)
        with self._watching(decision, request):
            result = handler(request)
        return self._note(decision, request, result)

    async def arun(self, turn: _Turn, request: ToolCallRequest, handler: _AsyncHandler) -> Any:
        decision = _decision_for(turn, request.tool_call)
        if decision.denied:
            return _refusal(decision, request)
        with self._watching(decision, request):
            result = await handler(request)
        return await asyncio.to_thread(self._note, decision, request, result)

    def _judge(self, state: _Turn, config: RunnableConfig) -> dict[str, list[_Saved]]:
        session = config.get("configurable", {}).get("thread_id")
        decisions = [self._guard.scan_tool_call(call["name"], call["args"], session) for call in state["calls"]]
        return {"decisions": list(map(_save, decisions))}

    def _review(self, state: _Turn) -> dict[str, list[_Saved]]:
        decisions = list(state["decisions"])
        for index, approved in _ask(state).items():
            call = check.ToolCall(state["calls"][index]["name"], arguments=state["calls"][index]["args"])
            decisions[index] = _save(self._guard.answer_review(_load(decisions[index]), call, approved=approved))
        return {"decisions": decisions}

    @contextmanager
    def _watching(self, decision: Decision, request: ToolCallRequest) -> Iterator[None]:
        with running(decision):
            try:
                yield
            except GraphBubbleUp:
                raise
            except Exception as error:
                self._note(decision, request, str(error))  # other middleware may show it to the model
                raise

    def _note(self, decision: Decision, request: ToolCallRequest, result: Any) -> Any:
        self._guard.scan_tool_result(request.tool_call["name"], _contents(result), decision.session)
        return result


def _contents(result: Any) -> Any:
    if isinstance(result, list):
        return [_contents(item) for item in result]
    if isinstance(result, Command):
        return result.update
    return result.content if isinstance(result, ToolMessage) else result


def _decision_for(turn: _Turn, call: ToolCall) -> Decision:
    # Calls that can't be told apart all get the strictest of their decisions.
    decisions = [
        _load(saved)
        for judged, saved in zip(turn["calls"], turn["decisions"], strict=True)
        if all(judged.get(key) == call.get(key) for key in ("id", "name", "args"))
    ]
    unjudged = Decision(Action.BLOCK, "the call changed after it was judged", rule_id="internal_error")
    return max(decisions, key=lambda decision: decision.action.rank, default=unjudged)


def _waiting(turn: _Turn) -> list[int]:
    return [index for index, saved in enumerate(turn["decisions"]) if saved["action"] == Action.REVIEW]


def _ask(turn: _Turn) -> dict[int, bool]:
    """Interrupts in the format of LangChain's HumanInTheLoopMiddleware. Only a plain approval approves."""
    calls, saved, waiting = turn["calls"], turn["decisions"], _waiting(turn)
    requests = [
        {"name": calls[index]["name"], "args": calls[index]["args"], "description": explain(_load(saved[index]))}
        for index in waiting
    ]
    configs = [{"action_name": item["name"], "allowed_decisions": ["approve", "reject"]} for item in requests]
    reply = interrupt({"action_requests": requests, "review_configs": configs})
    answers = reply.get("decisions") if isinstance(reply, Mapping) else None
    if not isinstance(answers, list) or len(answers) != len(waiting):
        answers = [None] * len(waiting)
    return {
        index: isinstance(answer, Mapping) and answer.get("type") == "approve"
        for index, answer in zip(waiting, answers, strict=True)
    }


def _refusal(decision: Decision, request: ToolCallRequest) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(explain(decision), tool_call_id=call["id"], name=call["name"], status="error")


def _save(decision: Decision) -> _Saved:
    fields = {name: getattr(decision, name) for name in ("id", "reason", "rule_id", "session", "approval")}
    return fields | {"action": decision.action.value, "risk": decision.risk.value}


def _load(saved: _Saved) -> Decision:
    fields: _Saved = {**saved, "action": Action(saved["action"]), "risk": Severity(saved["risk"])}
    return Decision(**fields)
