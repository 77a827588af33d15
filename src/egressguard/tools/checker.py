"""From a call to a decision, for the library and the proxy alike. It counts nothing, and does no I/O."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from egressguard.content.decoding.json_text import parse_json
from egressguard.content.errors import ContentError
from egressguard.core.decision import RESULT, Action, Finding, finding
from egressguard.policy import Policy, Ruleset
from egressguard.policy.tool_names import ToolName
from egressguard.tools.arguments.capabilities import Tool, describe
from egressguard.tools.arguments.flatten import ARGV_WORD, MAX_CHARACTERS, MAX_DEPTH, Arguments, Field
from egressguard.tools.check import ToolCall, ToolCheck
from egressguard.tools.engine import Engine
from egressguard.tools.judge import judge_call
from egressguard.tools.rules.secrets import judge_result
from egressguard.traffic.body import unscannable

_MAX_NAME_LENGTH = 256


class Checker:
    def __init__(self, policy: Policy) -> None:
        self.tool: Callable[[str], Tool] = lru_cache(1024)(lambda name: describe(name, policy))

    def call(self, check: ToolCheck, call: ToolCall) -> None:
        name, arguments = call.tool, call.arguments
        if not call.resource:
            name, arguments, _ = self.unwrap(name, arguments)
        if not _is_a_name(name):
            check.report("request_unreadable", f"a tool's name is text of 1 to {_MAX_NAME_LENGTH} characters", "tool")
            return
        check.tool = tool = self.tool(name.strip())
        try:
            check.arguments = _arguments_of(tool, call.resource, arguments)
            judge_call(check, tool, check.arguments)
        except Exception as error:
            _report_error(check, error)

    def unwrap(self, name: str, arguments: Any) -> tuple[str, Any, Callable[[Any], Any]]:
        """The call inside a wrapper, or else the call itself, and what puts changed arguments back in their place."""
        around: list[tuple[dict[str, Any], str]] = []
        while _is_a_name(name) and (tool := self.tool(name.strip())).canonical == ("wrapper",):
            assert isinstance(tool.name, ToolName)
            keys = {role: key for key, role in tool.name.own.arguments.items()}
            outer = _as_object(arguments)
            if len(around) > MAX_DEPTH or not _is_a_name(outer.get(keys["tool"])):
                break
            around.append((outer, keys["arguments"]))
            name, arguments = outer[keys["tool"]], outer.get(keys["arguments"], {})

        def wrap(inner: Any) -> Any:
            for outer, key in reversed(around):
                inner = {**outer, key: inner}
            return inner

        return name, arguments, wrap

    def result(self, engine: Engine, session: str | None, name: str, result: object) -> ToolCheck:
        """Also notes, in the engine's memory, what the session has now seen."""
        tool = self.tool(name if _is_a_name(name) else "")
        check = ToolCheck(engine, session, tool=tool, resource=RESULT)
        try:
            judge_result(check, tool, result)
        except Exception as error:
            _report_error(check, error)
        return check


def is_bookkeeping(ruleset: Ruleset, tool: str) -> bool:
    """Whether it only keeps an agent's own plans, and nothing names it. A default of deny would stop it planning."""
    if not ruleset.book.tools.is_plan(tool):
        return False
    tool = ruleset.book.tools.explain(tool)
    outcome = ruleset.judge_call(tool, "")
    return not ruleset.judge_tool_lists(tool) and (outcome.rule is None or outcome.action < Action.REVIEW)


def used_up(policy: Policy, limit: str) -> Finding:
    return finding("limit_exceeded", f"{limit} is {getattr(policy, limit)}, and that is used up", "tool", limit=limit)


def _as_object(arguments: Any) -> dict[str, Any]:
    if isinstance(arguments, str) and len(arguments) <= MAX_CHARACTERS:
        with suppress(ValueError, RecursionError, ContentError):
            arguments = parse_json(arguments)
    return arguments if isinstance(arguments, dict) else {}


def _arguments_of(tool: Tool, resource: object, given: object) -> Arguments:
    is_argv = tool.is_shell and isinstance(given, list | tuple)
    arguments = Arguments.of_call({"command": given} if is_argv else given)
    if resource != "":
        fields = Arguments({"command": resource} if tool.is_shell else resource).fields
        texts = [item.text for item in fields if item.text and item.key != ARGV_WORD]
        arguments.fields[:0] = [Field("", text) for text in texts]
        arguments.parts[:0] = texts
    return arguments


def _report_error(check: ToolCheck, error: Exception) -> None:
    if isinstance(error, ContentError):
        check.findings.append(unscannable(error, "arguments"))
    else:  # its message is left out, because it could quote the arguments
        check.findings.insert(0, finding("internal_error", f"the check failed with {type(error).__name__}"))


def _is_a_name(name: object) -> bool:
    return isinstance(name, str) and 0 < len(name.strip()) <= _MAX_NAME_LENGTH
