"""One tool call's findings, in the order in which they are reported: tool lists, built-in rules, then the policy's."""

import re
from collections.abc import Iterator
from dataclasses import replace

from egressguard.core.decision import Action, Finding, Severity, finding
from egressguard.policy import Outcome, PathResource, Resource, Ruleset
from egressguard.policy.ruleset import NAMED_ONLY
from egressguard.shell.destinations import Destination
from egressguard.shell.model import locate
from egressguard.tools.arguments.capabilities import Tool
from egressguard.tools.arguments.flatten import Arguments
from egressguard.tools.arguments.targets import find_targets
from egressguard.tools.check import ToolCheck
from egressguard.tools.places import Place
from egressguard.tools.rules.commands import judge_code, judge_command_line, judge_possible_command
from egressguard.tools.rules.effects import Effects
from egressguard.tools.rules.network import judge_destination, judge_url
from egressguard.tools.rules.risky import destroys_data
from egressguard.tools.rules.secrets import judge_contents, judge_taint

_MAX_PATH_LENGTH = 4096
_FILE_FILTERS = {"glob", "include", "include_pattern"}
_SEARCHES_CONTENT = re.compile(r"(?i)grep|search_file_content")


def judge_call(check: ToolCheck, tool: Tool, arguments: Arguments) -> None:
    """Raises ContentError for arguments past a limit."""
    if check.trace is not None:
        kind = "untagged, so it has every capability" if tool.is_untagged else ", ".join(sorted(tool.capabilities))
        kind = kind or "declared harmless"
        if tool.is_remote:
            kind += "; remote"
        check.note(f"tool {tool.name}: {kind}")
    if tool.acts and not (tool.is_shell or tool.http_method):
        check.raise_risk(Severity.HIGH if tool.deletes else Severity.MEDIUM)
    requests = _judge_arguments(check, tool, arguments)
    if tool.acts or tool.is_remote:
        judge_contents(check, tool, arguments, requests)
        judge_taint(check)
    for capability, action in check.engine.ruleset.policy.capability_actions.items():
        if capability in tool.capabilities and action is not Action.ALLOW:
            message = f"the tool has the capability {capability}, which capability_actions sets to {action}"
            check.findings.append(finding("capability_action", message, "tool", action=action))
    if check.engine.has_patterns:
        check.findings[:0] = _judge_tool_lists(check, tool, has_requests=bool(requests))
    if check.trace is not None and not requests:
        adjusted = dict.fromkeys(check.engine.ruleset.adjust(check.findings))
        check.trace += [f"{item.rule} ({item.action}): {item.message}" for item in adjusted] or [
            "no tool list or built-in rule objects"
        ]
    _judge_rules(check)


def _judge_arguments(check: ToolCheck, tool: Tool, arguments: Arguments) -> list[str]:
    """Returns the URLs that were judged whole, as the proxy would judge them."""
    targets = find_targets(tool, arguments)
    if not targets.is_content:
        check.resource = "\n".join(targets.commands + targets.urls + targets.paths + targets.texts + targets.code)
    if not tool.capabilities:
        check.subjects += [(tool.name, check.resolve(path)) for path in targets.paths]
        check.subjects += [(tool.name, text) for text in targets.urls + targets.texts]
        return []
    places, folder = check.engine.places, targets.folder
    for text in targets.commands:
        judge_command_line(check, tool, text, folder)
    if tool.is_shell and not targets.commands:
        check.report("command_unparsed", "the call has no command to judge", "command")
    for text in targets.possible_commands:
        judge_possible_command(check, text, tool.dialect, folder)
    for code in targets.code:
        judge_code(check, code, folder)
    if targets.sql and any(map(destroys_data, targets.sql)):
        check.report("risky_command", "the SQL destroys data", "arguments")
    for path in targets.paths:
        _judge_path(check, tool, locate(path, folder))
        if _SEARCHES_CONTENT.search(tool.name):
            check.findings += places.judge_folder_read(locate(path, folder), arguments.named(_FILE_FILTERS))
    for path in targets.possible_paths:
        place = Place.of(locate(path, folder), check.engine.root)
        is_regex = ".*" in path.rstrip("*")
        check.findings += places.judge(path, place, writes="write" in tool.capabilities, is_glob=not is_regex)
    parsed = [text for text in targets.urls if judge_url(check, tool, text, arguments)]
    if tool.is_remote:
        for text in targets.possible_urls + targets.hosts:
            judge_destination(check, Destination(text, is_certain=False))
    if (tool.http_method and not targets.urls) or (tool.takes_path and not targets.paths):
        what = "URL" if tool.http_method else "path"
        check.report("command_unparsed", f"the call has no {what} to judge", "arguments")
    check.subjects += [(tool.name, text) for text in targets.texts]
    if not check.subjects and not (tool.http_method and parsed):
        check.subjects.append((tool.name, ""))
    return parsed if tool.http_method else []


def _judge_path(check: ToolCheck, tool: Tool, path: str) -> None:
    if "\0" in path or len(path) > _MAX_PATH_LENGTH:
        message = f"a path has a NUL character or more than {_MAX_PATH_LENGTH} characters"
        check.report("request_unreadable", message, "path")
        return
    resource = check.resolve(path)
    check.subjects.append((tool.name, resource))
    for spelling in dict.fromkeys([path.strip(), resource.path]):  # a link's own name, and its target
        place = Place.of(spelling, check.engine.root)
        check.findings += check.engine.places.judge(path, place, writes="write" in tool.capabilities)
        if tool.deletes and place.is_system_or_home:
            check.report("destructive_command", f"it deletes {path}", "path")
        elif tool.deletes and place.covers(Place.of(".", check.engine.root)):
            check.report("risky_command", f"it deletes {path}, and so the project", "path")
        if place.is_in_system and not _is_inside(resource):
            check.raise_risk(Severity.CRITICAL)
    if "write" in tool.capabilities and (tool.takes_path or not tool.is_elsewhere):
        # Under any name, it is bound by the rules for files.
        if "fs.write" not in tool.canonical:
            check.side_effects.append(("fs.write", resource))
        if tool.deletes:
            check.side_effects.append(("fs.delete", resource))
            Effects(check).delete_folder(resource.unresolved)


def _is_inside(resource: PathResource) -> bool:
    return f"{resource.path}/".startswith(f"{resource.root}/")


def _judge_tool_lists(check: ToolCheck, tool: Tool, *, has_requests: bool) -> list[Finding]:
    ruleset = check.engine.ruleset
    if not (check.engine.tool_policy or ruleset.policy.allowed_tools or ruleset.policy.blocked_tools):
        return []
    own: list[Resource] = [resource for name, resource in check.subjects if name == tool.name]
    findings = [] if has_requests and not own else ruleset.judge_tool_lists(tool.name, own)
    others = [(name, resource) for name, resource in check.subjects if name != tool.name] + check.side_effects
    for name, resource in others:
        check.check_time()
        if name in NAMED_ONLY:
            listed = list(ruleset.judge_named(name, str(resource)).findings)
        else:
            listed = ruleset.judge_tool_lists(name, [resource])
        findings += [item for item in listed if item.rule == "tool_denied"]
    if check.engine.tool_policy:
        findings += check.engine.tool_policy.judge_tool(tool.name, own + check.urls)
    return findings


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


def _judge_rules(check: ToolCheck) -> None:
    ruleset, outcomes = check.engine.ruleset, []
    for name, resource in check.subjects:
        check.check_time()
        if check.trace is not None:
            check.note(f"rules for {name} {resource}")
        outcome = _judge_by_rules(ruleset, name, resource, check.trace)
        if len(check.subjects) > 1 and outcome.findings[0].action is not Action.ALLOW:
            outcome = _for_part(outcome, name, resource)
        outcomes.append(outcome)
    if check.side_effects:
        outcomes += _refused_side_effects(check)
    if not outcomes:
        return
    # Among equals a rule that matched says more than the default does.
    outcomes.sort(key=lambda outcome: (outcome.findings[0].action.rank, outcome.rule is not None), reverse=True)
    check.rule = outcomes[0].rule or check.rule
    for outcome in outcomes:
        check.findings += outcome.findings


def _refused_side_effects(check: ToolCheck) -> Iterator[Outcome]:
    subjects, resources = set(check.subjects), {resource for _, resource in check.subjects}
    for name, resource in dict.fromkeys(check.side_effects):
        if (name, resource) in subjects:
            continue
        check.check_time()
        outcome = _judge_by_rules(check.engine.ruleset, name, resource)
        if outcome.rule is None or outcome.action is Action.ALLOW:
            continue
        # A rule for every tool has had its say on the call and its resources. Only one that picks out others counts.
        if outcome.rule.tool == "*" and (outcome.rule.resource == "*" or resource in resources):
            continue
        check.note(f"as {name} {resource}, it is {outcome.findings[0].message}")
        yield outcome if name in NAMED_ONLY else _for_part(outcome, name, resource)
