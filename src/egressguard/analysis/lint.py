"""Finds what a policy's author probably did not mean."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from egressguard.analysis.overlap import MADE_UP, covers, earlier_overlapping, examples, is_exception_to, shared_call
from egressguard.core.decision import Action, Finding
from egressguard.core.rules import BUILTIN_RULES
from egressguard.destinations import HostPattern, Url, parse_url, registrable_domain
from egressguard.policy import Policy, Rule, Ruleset, canonical_tools
from egressguard.policy.compiled import CompiledRule
from egressguard.policy.ruleset import NAMED_ONLY

_LOCAL_TOOLS = ("shell", "fs.read", "fs.write", "fs.delete")
_WRITING_METHODS = ("POST", "PUT", "PATCH", "DELETE")


class Problem(NamedTuple):
    kind: str  # shadowed, dead, gap, public_suffix, any_method, unseen or unscanned
    where: str
    message: str


def lint(policy: Policy) -> list[Problem]:
    shared = policy.ruleset()
    roles = [policy.ruleset(role) for role in policy.agents]
    everyone = [shared, *roles]
    problems = [*_gaps(policy, everyone), *_wildcards(policy, everyone), *_unused_entries(policy, everyone)]
    own = shared.book.files[-1]  # a base's rules are for its own audit
    problems += _hidden(own.shared, own.own_count)
    for rule in own.shared[: own.own_count]:
        problems += [*_dead(rule, everyone), *_unseen(rule, policy)]
    problems += _open_hosts(policy.allowed_domains, shared, "allowed_domains")
    for entry in policy.blocked_tools:
        as_rule = CompiledRule(Rule(Action.BLOCK, tool=entry), "blocked_tools")
        if as_rule.binds_requests:
            problems += _unseen(as_rule, policy)
    for role, ruleset in zip(policy.agents, roles, strict=True):
        role_rules = ruleset.book.files[-1].of_role
        problems += _hidden(role_rules, len(role_rules))
        problems += _open_hosts(policy.agents[role].allowed_domains, ruleset, f"role {role}, allowed_domains")
        for rule in role_rules:
            problems += [*_dead(rule, [ruleset]), *_unseen(rule, policy)]
    return [*problems, *_openings(policy)]


def allows_a_local_tool(ruleset: Ruleset) -> bool:
    rules = [rule for rule in ruleset.rules if rule.rule.action is not Action.BLOCK]
    return ruleset.policy.default_action is not Action.BLOCK or any(
        any(map(rule.tool.matches_name, _LOCAL_TOOLS)) or set(canonical_tools(rule.tool.name)) & set(_LOCAL_TOOLS)
        for rule in rules
    )


def _hidden(rules: list[CompiledRule], own: int) -> Iterator[Problem]:
    """Rules that earlier ones hide. Past the first `own` rules come the presets', which the author can't reorder."""
    for index, (rule, earlier) in enumerate(zip(rules, earlier_overlapping(rules, own), strict=True)):
        if hider := next((other for other in earlier if covers(other, rule)), None):
            if index < own or (rule.refuses and not hider.refuses):
                yield Problem("shadowed", rule.label, f"`{rule}` never applies: {hider.label} (`{hider}`) comes first")
            continue
        if not rule.refuses or index >= own:
            continue
        # An allow that lies wholly within a later deny is an exception that its author meant.
        for other in earlier:
            if other.refuses or is_exception_to(other, rule):
                continue
            call = shared_call(other, rule)
            if call and next(item for item in earlier if item.matches(*call)) is other:
                message = f"`{rule}` is hidden in part: {other.label} (`{other}`) comes first and allows some of it"
                yield Problem("shadowed", rule.label, message)


def _dead(rule: CompiledRule, rulesets: list[Ruleset]) -> Iterator[Problem]:
    if rule.tool.name.startswith("http.") and rule.rule.resource.startswith(("/", "./")):
        yield Problem("dead", rule.label, f"`{rule}` matches no URL; for that path on any host, start with https://*/")
        return
    calls = examples(rule)
    if rule.refuses or not calls:
        return
    causes = [_refusal(ruleset, rule, tool, resource) for ruleset in rulesets for tool, resource in calls]
    if all(causes):
        yield Problem("dead", rule.label, f"`{rule}` can allow nothing: {causes[0]}")


def _refusal(ruleset: Ruleset, rule: CompiledRule, tool: str, resource: object) -> str | None:
    if tool in NAMED_ONLY:
        return None
    findings = ruleset.judge_tool_lists(tool, [resource])  # type: ignore[list-item]
    if "*" in rule.tool.name and any(item.rule == "tool_not_allowed" for item in findings):
        return None  # the wildcard may cover a listed tool that no example names
    if isinstance(resource, Url) and rule.named_host:
        listed = any(rule.named_host.overlaps(pattern) for pattern in ruleset.hosts.allowed.patterns)
        if not ("*" in rule.named_host.host and listed):
            findings += ruleset.judge_destination(resource.host, resource.port)
    if cause := _first_block(ruleset, findings):
        return cause.replace(MADE_UP, "*")
    first = ruleset.book.first_match(tool, resource, None)  # type: ignore[arg-type]
    if first and first.refuses:
        own = ruleset.book.files[-1]
        if first not in own.of_role + own.shared:
            return f"the base's rule stands ({first.label}: `{first}`)"
        if rule in own.of_role and first in own.shared:
            return f"the shared {first.label} denies it"
    return None


def _first_block(ruleset: Ruleset, findings: Iterable[Finding]) -> str | None:
    return next((item.message for item in ruleset.adjust(findings) if item.action is Action.BLOCK), None)


def _unseen(rule: CompiledRule, policy: Policy) -> Iterator[Problem]:
    is_http = rule.binds_requests
    if rule.url and not is_http and policy.models.tool_calls == "ignore" and not rule.tool.name.startswith("mcp__"):
        message = f"`{rule}` binds only the library: the proxy sees a request as http.<method>, not as {rule.tool.name}"
        yield Problem("unseen", rule.label, message)
    reads_requests = is_http and (rule.needs_the_request or rule.rule.resource != "*")
    if reads_requests and rule.refuses and policy.passthrough and not rule.named_host:
        message = f"`{rule}` does not bind {', '.join(policy.passthrough)}: the proxy can't read a passthrough"
        yield Problem("unseen", rule.label, message)


def _openings(policy: Policy) -> Iterator[Problem]:
    for entry in policy.tcp_hosts:
        yield Problem("unscanned", "tcp_hosts", f"what is sent to {entry} is relayed unread")
    unread = {
        "host_ports": "what is sent to the host's port {} is not read, unless it is for a model",
        "publish": "what the command serves on port {} is not read",
        "sockets": "what is sent to the socket {} is not read",
    }
    for key, message in unread.items():
        for entry in getattr(policy.sandbox, key, ()):
            yield Problem("unscanned", f"sandbox.{key}", message.format(entry))


def _gaps(policy: Policy, rulesets: list[Ruleset]) -> Iterator[Problem]:
    if policy.default_action < Action.REVIEW:
        yield Problem("gap", "default_action", "every call that no rule matches is allowed")
    for where, mode in [("mode", policy.mode), *((f"role {name}", role.mode) for name, role in policy.agents.items())]:
        if mode == "monitor":
            yield Problem("gap", where, "monitor mode enforces only the fixed rules")
    for name, action in policy.rule_actions.items():
        if action < Action.REDACT <= BUILTIN_RULES[name].action:
            yield Problem("gap", "rule_actions", f"{name} is set to {action}, so it stops nothing")
    if policy.models.tool_calls == "record":
        yield Problem("gap", "models.tool_calls", "record judges a model's tool calls, and stops none")
    if policy.agents and not policy.requires_identity:
        yield Problem("gap", "identity", "an agent can drop its token, and with it the deny rules of its role")
    if not any(map(allows_a_local_tool, rulesets)):
        message = "no local tool is allowed, so the library and the hook refuse every file and shell call"
        yield Problem("gap", "rules", message)
    for ruleset in rulesets:
        own_rules = ruleset.role_rules if ruleset.role else ruleset.shared_rules
        for rule in own_rules:
            if not rule.refuses and rule.rule.resource == "*" and not rule.tool.resource:
                if rule.tool.name == "*":
                    yield Problem("gap", rule.label, "it allows every call of every tool")
                elif rule.tool.name.startswith("http.") and not ruleset.hosts.allowed:
                    yield Problem("gap", rule.label, f"`{rule}` opens every public host, and a URL can carry data")


def _wildcards(policy: Policy, rulesets: list[Ruleset]) -> Iterator[Problem]:
    lists = {
        "allowed_domains": policy.allowed_domains,
        "passthrough": policy.passthrough,
        "tcp_hosts": policy.tcp_hosts,
    }
    lists |= {f"role {name}, allowed_domains": role.allowed_domains for name, role in policy.agents.items()}
    lists |= {f"credentials, {entry.placeholder_env}": entry.to for entry in policy.credentials}
    hosts = [(where, HostPattern.parse(entry).host) for where, entries in lists.items() for entry in entries]
    rules = [*rulesets[0].shared_rules, *(rule for ruleset in rulesets for rule in ruleset.role_rules)]
    hosts += [(rule.label, rule.url.host.host) for rule in rules if rule.url and not rule.refuses]
    for where, host in hosts:
        if "*" in host and MADE_UP in (registrable_domain(host.replace("*", MADE_UP)) or MADE_UP):
            yield Problem("public_suffix", where, f"anyone can register a name that {host} covers")


def _unused_entries(policy: Policy, rulesets: list[Ruleset]) -> Iterator[Problem]:
    def refusal(ruleset: Ruleset, pattern: HostPattern) -> str | None:
        return _first_block(ruleset, ruleset.judge_destination(pattern.host, pattern.port))

    lists = {name: getattr(policy, name) for name in ("allowed_domains", "passthrough", "tcp_hosts", "stream_uploads")}
    lists |= {"private_hosts": [entry for entry in policy.private_hosts if not HostPattern.parse(entry).network]}
    lists |= {"secrets.redact_for": policy.secrets.redact_for, "models.hosts": policy.models.hosts}
    lists |= {f"credentials, {entry.placeholder_env}": entry.to for entry in policy.credentials}
    for where, entries in lists.items():
        for pattern in map(HostPattern.parse, entries):
            if not {"*", "/"} & set(pattern.host) and all(causes := [refusal(item, pattern) for item in rulesets]):
                yield Problem("dead", where, f"no request can reach {pattern.host}: {causes[0]}")
    for name, text in policy.mcp.servers.items():
        causes = [_first_block(item, item.judge_http("POST", parse_url(text)).findings) for item in rulesets]
        if all(causes):
            yield Problem("dead", f"mcp.servers, {name}", f"no request can reach it: {causes[0]}")
    for number, allowance in enumerate(policy.secrets.allow, 1):
        if allowance.expires and allowance.expires < datetime.now(UTC):
            yield Problem("dead", f"secrets.allow, entry {number}", f"it expired on {allowance.expires:%F}")


def _open_hosts(entries: list[str], ruleset: Ruleset, where: str) -> Iterator[Problem]:
    for entry in entries:
        pattern = HostPattern.parse(entry)
        url = Url("https", pattern.host.partition("/")[0].replace("*", MADE_UP), pattern.port or 443, f"/{MADE_UP}", "")
        if all(ruleset.judge_http(method, url).action < Action.REVIEW for method in _WRITING_METHODS):
            yield Problem("any_method", where, f"{entry} takes every method and path; an allow rule would narrow it")
