"""One tool call's findings, in the order in which they are reported: tool lists, built-in rules, then the policy's."""

import re
from dataclasses import replace

from egressguard.core.decision import Action, Finding, Severity, finding
from egressguard.policy import Outcome, PathResource, Resource, Ruleset, resolve_path
from egressguard.policy.ruleset import NAMED_ONLY
from egressguard.shell.destinations import Destination
from egressguard.shell.model import locate
from egressguard.tools.arguments.capabilities import Tool
from egressguard.tools.arguments.flatten import Arguments
from egressguard.tools.arguments.targets import find_targets
from egressguard.tools.engine import Engine, ToolCheck
from egressguard.tools.places import Place
from egressguard.tools.rules.commands import judge_code, judge_command_line, judge_possible_command
from egressguard.tools.rules.effects import Effects
from egressguard.tools.rules.network import judge_destination, judge_url
from egressguard.tools.rules.risky import destroys_data
from egressguard.tools.rules.secrets import judge_contents, judge_taint

_MAX_PATH_LENGTH = 4096
_SEARCHES_CONTENT = re.compile(r"(?i)grep|search_file_content")


def judge_call(engine: Engine, judgement: ToolCheck, tool: Tool, arguments: Arguments) -> None:
    """Raises ContentError for arguments past a limit."""
    if judgement.trace is not None:
        kind = "untagged, so it has every capability" if tool.is_untagged else ", ".join(sorted(tool.capabilities))
        kind = kind or "declared harmless"
        if tool.is_remote:
            kind += "; remote"
        judgement.note(f"tool {tool.name}: {kind}")
    if tool.acts and not (tool.is_shell or tool.http_method):
        judgement.raise_risk(Severity.HIGH if tool.deletes else Severity.MEDIUM)
    requests = _judge_arguments(engine, judgement, tool, arguments)
    if tool.acts or tool.is_remote:
        judge_contents(engine, judgement, tool, arguments, requests)
        judge_taint(engine, judgement)
    for capability, action in engine.ruleset.policy.capability_actions.items():
        if capability in tool.capabilities and action is not Action.ALLOW:
            message = f"the tool has the capability {capability}, which capability_actions sets to {action}"
            judgement.findings.append(finding("capability_action", message, "tool", action=action))
    if engine.has_patterns:
        judgement.findings[:0] = _judge_tool_lists(engine, judgement, tool, has_requests=bool(requests))
    if judgement.trace is not None and not requests:
        adjusted = dict.fromkeys(engine.ruleset.adjust(judgement.findings))
        judgement.trace += [f"{item.rule} ({item.action}): {item.message}" for item in adjusted] or [
            "no tool list or built-in rule objects"
        ]
    _judge_rules(engine, judgement)


def _judge_arguments(engine: Engine, judgement: ToolCheck, tool: Tool, arguments: Arguments) -> list[str]:
    """Returns the URLs that were judged whole, as the proxy would judge them."""
    targets = find_targets(tool, arguments)
    if not targets.is_content:
        judgement.resource = "\n".join(targets.commands + targets.urls + targets.paths + targets.texts + targets.code)
    if not tool.capabilities:
        judgement.subjects += [(tool.name, resolve_path(path, engine.root)) for path in targets.paths]
        judgement.subjects += [(tool.name, text) for text in targets.urls + targets.texts]
        return []
    findings, folder = judgement.findings, targets.folder
    for text in targets.commands:
        judge_command_line(engine, judgement, tool, text, folder)
    if tool.is_shell and not targets.commands:
        findings.append(finding("command_unparsed", "the call has no command to judge", "command"))
    for text in targets.possible_commands:
        judge_possible_command(engine, judgement, text, tool.dialect, folder)
    for code in targets.code:
        judge_code(engine, judgement, code, folder)
    if targets.sql and any(map(destroys_data, targets.sql)):
        findings.append(finding("risky_command", "the SQL destroys data", "arguments"))
    for path in targets.paths:
        _judge_path(engine, judgement, tool, locate(path, folder))
        if _SEARCHES_CONTENT.search(tool.name):
            findings += engine.places.judge_sweep(locate(path, folder))
    for path in targets.possible_paths:
        place = Place.of(locate(path, folder), engine.root)
        is_regex = ".*" in path.rstrip("*")
        findings += engine.places.judge(path, place, writes="write" in tool.capabilities, is_glob=not is_regex)
    parsed = [text for text in targets.urls if judge_url(engine, judgement, tool, text, arguments)]
    if tool.is_remote:
        for text in targets.possible_urls + targets.hosts:
            judge_destination(engine, judgement, Destination(text, is_certain=False))
    if (tool.http_method and not targets.urls) or (tool.takes_path and not targets.paths):
        what = "URL" if tool.http_method else "path"
        findings.append(finding("command_unparsed", f"the call has no {what} to judge", "arguments"))
    if targets.texts:
        judgement.subjects += [(tool.name, text) for text in targets.texts]
    if not judgement.subjects and not (tool.http_method and parsed):
        judgement.subjects.append((tool.name, ""))
    return parsed if tool.http_method else []


def _judge_path(engine: Engine, judgement: ToolCheck, tool: Tool, path: str) -> None:
    if "\0" in path or len(path) > _MAX_PATH_LENGTH:
        message = f"a path has a NUL character or more than {_MAX_PATH_LENGTH} characters"
        judgement.findings.append(finding("request_unreadable", message, "path"))
        return
    resource = resolve_path(path.encode(errors="replace").decode(), engine.root)
    judgement.subjects.append((tool.name, resource))
    for spelling in dict.fromkeys([path.strip(), resource.path]):  # a link's own name, and its target
        place = Place.of(spelling, engine.root)
        judgement.findings += engine.places.judge(path, place, writes="write" in tool.capabilities)
        if tool.deletes and place.is_vital:
            judgement.findings.append(finding("destructive_command", f"it deletes {path}", "path"))
        elif tool.deletes and place.covers(Place.of(".", engine.root)):
            judgement.findings.append(finding("risky_command", f"it deletes {path}, and so the project", "path"))
        if place.is_system and not _is_inside(resource):
            judgement.raise_risk(Severity.CRITICAL)
    if "write" in tool.capabilities and (tool.takes_path or not tool.is_elsewhere):
        # Under any name, it is bound by the rules for files.
        if "fs.write" not in tool.canonical:
            judgement.side_effects.append(("fs.write", resource))
        if tool.deletes:
            judgement.side_effects.append(("fs.delete", resource))
            Effects(engine, judgement).delete_folder(resource.unresolved)


def _is_inside(resource: PathResource) -> bool:
    return f"{resource.path}/".startswith(f"{resource.root}/")


def _judge_tool_lists(engine: Engine, judgement: ToolCheck, tool: Tool, *, has_requests: bool) -> list[Finding]:
    ruleset = engine.ruleset
    if not (engine.tool_policy or ruleset.policy.allowed_tools or ruleset.policy.blocked_tools):
        return []
    own: list[Resource] = [resource for name, resource in judgement.subjects if name == tool.name]
    findings = [] if has_requests and not own else ruleset.judge_tool_lists(tool.name, own)
    others = [(name, resource) for name, resource in judgement.subjects if name != tool.name] + judgement.side_effects
    for name, resource in others:
        judgement.check_time()
        is_named = name in NAMED_ONLY
        listed = (
            ruleset.judge_named(name, str(resource)).findings
            if is_named
            else ruleset.judge_tool_lists(name, [resource])
        )
        findings += [item for item in listed if item.rule == "tool_denied"]
    return findings + (engine.tool_policy.judge_tool(tool.name, own + judgement.urls) if engine.tool_policy else [])


def _judge_by_rules(ruleset: Ruleset, tool: str, resource: Resource, trace: list[str] | None = None) -> Outcome:
    if tool.lower() not in NAMED_ONLY:
        return ruleset.judge_call(tool, resource, trace)
    outcome = ruleset.judge_named(tool.lower(), str(resource).strip(), trace)
    passes = finding("policy_rule", f"no rule for {tool} refuses it", action=Action.ALLOW)
    return outcome if outcome.findings else Outcome((passes,))


def _for_part(outcome: Outcome, tool: str, resource: Resource) -> Outcome:
    """Says which command or file of the call a rule was about."""
    findings = [
        replace(item, message=f"{item.message} (for {tool} {resource})", tool=str(tool), resource=str(resource))
        for item in outcome.findings
    ]
    return Outcome(tuple(findings), outcome.rule)


def _judge_rules(engine: Engine, judgement: ToolCheck) -> None:
    outcomes: list[Outcome] = []
    for name, resource in judgement.subjects:
        judgement.check_time()
        if judgement.trace is not None:
            judgement.note(f"rules for {name} {resource}")
        outcome = _judge_by_rules(engine.ruleset, name, resource, judgement.trace)
        if len(judgement.subjects) > 1 and outcome.findings[0].action is not Action.ALLOW:
            outcome = _for_part(outcome, name, resource)
        outcomes.append(outcome)
    for name, resource in dict.fromkeys(judgement.side_effects):
        judgement.check_time()
        outcome = _judge_by_rules(engine.ruleset, name, resource)
        # A rule for every tool has had its say on the call itself.
        if outcome.rule and outcome.rule.tool != "*" and outcome.action is not Action.ALLOW:
            judgement.note(f"as {name} {resource}, it is {outcome.findings[0].message}")
            outcomes.append(outcome if name in NAMED_ONLY else _for_part(outcome, name, resource))
    if outcomes:
        # Among equals a rule that matched says more than the default does.
        if outcomes[1:]:
            outcomes.sort(key=lambda outcome: (outcome.findings[0].action.rank, outcome.rule is not None), reverse=True)
        judgement.rule = outcomes[0].rule or judgement.rule
        judgement.findings += [item for outcome in outcomes for item in outcome.findings]
