"""From a call to a decision, for the library and the proxy alike. It counts nothing, and does no I/O."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import unified_diff
from functools import lru_cache
from hashlib import sha256
from typing import Any

from egressguard.audit.masking import without_query_values
from egressguard.content.decoding.json_text import parse_json
from egressguard.content.errors import ContentError
from egressguard.core.decision import RESULT, Action, Decision, Finding, decide, finding
from egressguard.policy import Policy
from egressguard.policy.tool_names import ToolName
from egressguard.tools.arguments.capabilities import Tool, describe
from egressguard.tools.arguments.flatten import ARGV_WORD, MAX_CHARACTERS, MAX_DEPTH, Arguments, Field
from egressguard.tools.call import ToolCall
from egressguard.tools.engine import Engine, ToolCheck
from egressguard.tools.judge import judge_call
from egressguard.tools.oversight import Shown
from egressguard.tools.rules.risk import overall_risk
from egressguard.tools.rules.secrets import judge_result
from egressguard.traffic.body import unscannable

_MAX_NAME_LENGTH = 256
_MAX_FINDINGS = 100
_MAX_COMPARED_LINES = 1000  # the time to compare them can grow with their square


@dataclass(slots=True)
class Checked:
    """A call or a result with its findings. A caller may add to those before it asks for the decision."""

    engine: Engine
    judgement: ToolCheck
    tool: Tool | None = None
    arguments: Arguments | None = None
    is_wrapper: bool = False  # it only makes other calls

    @property
    def runs(self) -> bool:
        return self.tool is not None and "exec" in self.tool.capabilities and not self.is_wrapper

    def decision(self) -> Decision:
        ruleset, judgement = self.engine.ruleset, self.judgement
        findings = list(dict.fromkeys([*ruleset.weigh(judgement.findings), *judgement.notices]))
        if ruleset.policy.rule_exceptions:
            findings = [self._with_exceptions(item) for item in findings]
        if len(findings) > _MAX_FINDINGS:
            findings = sorted(findings, key=lambda item: item.action.rank, reverse=True)[:_MAX_FINDINGS]
        for index, item in enumerate(findings):
            if item.action is not Action.ALLOW or judgement.secret_hosts:
                part = item.resource and _shortened(without_query_values(self.mask(item.resource)))
                findings[index] = replace(item, message=_shortened(self.mask(item.message)), resource=part)
        risk = overall_risk(judgement.risk, judgement.findings)
        decision = decide(findings, risk=risk, rule=judgement.rule, monitor=ruleset.monitor, session=judgement.session)
        if decision.risk is not risk:  # raised by a finding that is a matter of policy
            return replace(decision, risk=risk)
        return decision

    def _with_exceptions(self, item: Finding) -> Finding:
        if item.action is not Action.REVIEW or self.tool is None:
            return item
        ruleset = self.engine.ruleset
        for exception in ruleset.policy.rule_exceptions:
            if exception.rule == item.rule and exception.covers(self.tool.name, self.judgement.resource, ruleset.role):
                return replace(item, action=Action.WARN, message=f"{item.message} (listed in rule_exceptions)")
        return item

    def mask(self, text: str) -> str:
        for host, marker in self.judgement.secret_hosts.items():
            text = text.replace(host, marker)
        return self.engine.secrets.scanner.mask(text)

    def shown(self, decision: Decision) -> Shown:
        host = next((host for host, _ in self.judgement.hosts if host), None)
        evidence = content = ""
        if decision.needs_review and self.arguments:
            fields = self.arguments.fields
            evidence = _as_text(fields, self.mask)
            content = sha256(ascii(sorted(fields, key=lambda item: (item.parent, item.key))).encode()).hexdigest()
        name = self.engine.secrets.label(self.tool.name) if self.tool else "(unreadable)"
        return Shown(name, self.mask(self.judgement.resource), host and self.mask(host), evidence, content)


class Checker:
    def __init__(self, policy: Policy) -> None:
        self.tool: Callable[[str], Tool] = lru_cache(1024)(lambda name: describe(name, policy))

    def call(self, engine: Engine, judgement: ToolCheck, call: ToolCall) -> Checked:
        checked = Checked(engine, judgement)
        if not call.resource:
            name, arguments, _ = self.unwrap(call.tool, call.arguments)
            if arguments is not call.arguments or name is not call.tool:
                call = ToolCall(name, call.resource, arguments)
        if not _is_a_name(call.tool):
            message = f"a tool's name is text of 1 to {_MAX_NAME_LENGTH} characters"
            judgement.findings.append(finding("request_unreadable", message, "tool"))
            return checked
        tool = checked.tool = self.tool(call.tool.strip())

        def judge() -> None:
            checked.arguments = _arguments_of(call, tool)
            judge_call(engine, judgement, tool, checked.arguments)

        _attempt(judgement, judge)
        return checked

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

    def result(self, engine: Engine, session: str | None, name: str, result: object) -> Checked:
        """Also notes, in the engine's memory, what the session has now seen."""
        judgement, tool = ToolCheck(session, resource=RESULT), self.tool(name if _is_a_name(name) else "")
        _attempt(judgement, lambda: judge_result(engine, judgement, tool, result))
        return Checked(engine, judgement, tool)


def used_up(policy: Policy, limit: str) -> Finding:
    return finding("limit_exceeded", f"{limit} is {getattr(policy, limit)}, and that is used up", "tool", limit=limit)


def _as_text(fields: list[Field], mask: Callable[[str], str]) -> str:
    """All of the arguments. Where old_string is followed by new_string, or the like, they are shown as a diff."""
    lines, diffs, waiting = [], [], fields[::-1]
    while waiting:
        item = waiting.pop()
        if item.key.startswith("old") and waiting and waiting[-1].key == f"new{item.key[3:]}":
            diffs += _diff(mask(item.text).split("\n"), mask(waiting.pop().text).split("\n"))
        elif item.key:
            lines.append(f"{item.key}: {item.text}")
        else:
            lines.append(item.text)
    return "\n".join([mask("\n".join(lines)), *diffs])


def _diff(old: list[str], new: list[str]) -> list[str]:
    if old == new or len(old) + len(new) > _MAX_COMPARED_LINES:
        return ["@@", *(f"-{line}" for line in old), *(f"+{line}" for line in new)]
    return ["@@", *list(unified_diff(old, new, n=_MAX_COMPARED_LINES, lineterm=""))[3:]]


def _as_object(arguments: Any) -> dict[str, Any]:
    if isinstance(arguments, str) and len(arguments) <= MAX_CHARACTERS:
        with suppress(ValueError, RecursionError, ContentError):
            arguments = parse_json(arguments)
    return arguments if isinstance(arguments, dict) else {}


def _arguments_of(call: ToolCall, tool: Tool) -> Arguments:
    is_argv = tool.is_shell and isinstance(call.arguments, list | tuple)
    arguments = Arguments.of_call({"command": call.arguments} if is_argv else call.arguments)
    if type(call.resource) is str and len(call.resource) <= MAX_CHARACTERS:
        if call.resource:
            arguments.fields.insert(0, Field("", call.resource))
    else:
        resource = Arguments({"command": call.resource} if tool.is_shell else call.resource)
        arguments.fields[:0] = [Field("", item.text) for item in resource.fields if item.text and item.key != ARGV_WORD]
    return arguments


def _attempt(judgement: ToolCheck, step: Callable[[], None]) -> None:
    try:
        step()
    except ContentError as error:
        judgement.findings.append(unscannable(error, "arguments"))
    except Exception as error:  # its message is left out, because it could quote the arguments
        judgement.findings.insert(0, finding("internal_error", f"the check failed with {type(error).__name__}"))


def _shortened(message: str) -> str:
    """Only after masking: half of a secret would not be recognised."""
    return message if len(message) <= 400 else f"{message[:250]}…{message[-150:]}"


def _is_a_name(name: object) -> bool:
    return isinstance(name, str) and 0 < len(name.strip()) <= _MAX_NAME_LENGTH
