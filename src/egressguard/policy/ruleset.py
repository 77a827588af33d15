"""A policy compiled for one role. Judging does no I/O, apart from resolving the links in a path pattern."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from egressguard.core.decision import Action, Finding, finding, unredacted
from egressguard.destinations import HostList, HostPattern, Url
from egressguard.policy.fields import FORMAT_FIELDS, SpecialFields
from egressguard.policy.host_rules import HostRules
from egressguard.policy.keys import Keys
from egressguard.policy.patterns import ResourcePattern, ToolPattern
from egressguard.policy.presets import load_preset
from egressguard.policy.resources import CommandResource, Resource
from egressguard.policy.rule_index import RuleIndex
from egressguard.policy.schema import Rule
from egressguard.policy.tool_names import canonical_tools
from egressguard.policy.url_patterns import readings

PUSH_TOOL = "git.push"
NAMED_ONLY = frozenset({PUSH_TOOL})  # calls that a request stands for, beside its method and URL
Trace = list[str] | None

_HTTP_TOOLS = tuple(f"http.{method}" for method in ("get", "head", "post", "put", "patch", "delete", "options"))
_VERBS = {Action.ALLOW: "allowed", Action.WARN: "flagged", Action.REVIEW: "held for review", Action.BLOCK: "denied"}


class Outcome(NamedTuple):
    findings: tuple[Finding, ...]  # a pass carries one finding whose action is allow
    rule: Rule | None = None

    @property
    def action(self) -> Action:
        return max((item.action for item in self.findings), default=Action.ALLOW)


class CompiledRule:
    def __init__(self, rule: Rule, label: str = "") -> None:
        self.rule = rule
        self.label = label  # where it is written, such as "rule 3" or "preset github, rule 1"
        self.refuses = rule.action >= Action.REVIEW
        self.tool = ToolPattern(rule.tool, refuses=self.refuses)
        self.resource = ResourcePattern(rule.resource, refuses=self.refuses)
        target = self.tool.resource or self.resource
        # For a rule on every tool, a.example/v1/* is a URL, and *.md is more likely a file.
        is_url = target.has_scheme or self.tool.name.startswith("http.")
        self.url = target.url if is_url or (target.url and target.url.path and self.binds_requests) else None
        self.named_host = self.url.host if self.url and self.url.host.host != "*" else None
        self.outcome = Outcome(
            (finding("policy_rule", f"{_VERBS[rule.action]} by rule: {rule}", action=rule.action),), rule
        )

    def __str__(self) -> str:
        return str(replace(self.rule, description="") if self.rule.description else self.rule)

    @property
    def binds_requests(self) -> bool:
        return self.tool.name.startswith("http.") or any(map(self.tool.matches_name, _HTTP_TOOLS))

    @property
    def refuses_every_request(self) -> bool:
        return (
            self.refuses and self.rule.resource == "*" and not self.tool.resource and self.tool.name in ("*", "http.*")
        )

    @property
    def needs_the_request(self) -> bool:
        """Whether it tells requests to one host apart, by path or by method."""
        by_method = self.binds_requests and not self.tool.matches_name("http.connect")
        return by_method or bool(self.url and (self.url.path or self.url.query is not None))

    def only_host(self) -> HostPattern | None:
        pattern = self.resource
        return pattern.url.host if pattern.url and (pattern.has_scheme or not self.refuses) else None

    def matches(self, tool: str, resource: Resource) -> bool:
        return self.tool.matches(tool, resource) and self.resource.matches(resource)


def _compile(rules: Iterable[Rule], owner: str = "") -> list[CompiledRule]:
    return [CompiledRule(rule, f"{owner}rule {number}") for number, rule in enumerate(rules, 1)]


class Ruleset:
    def __init__(self, policy: Keys, role: str | None, *, is_open: bool = False) -> None:
        own = policy.agents[role] if role is not None else None
        presets = {name: load_preset(name) for name in policy.presets}
        self.policy, self.role = policy, role
        self.monitor = ((own and own.mode) or policy.mode) == "monitor"
        self.role_rules = _compile(own.rules, f"role {role}, ") if own else []
        self.shared_rules = _compile(policy.rules)
        allowed = [*policy.allowed_domains, *(own.allowed_domains if own else ())]
        sections, listed = [policy.secrets], HostList(allowed)
        yielding: set[CompiledRule] = set()
        for name, preset in presets.items():
            rules = _compile(preset.rules, f"preset {name}, ")
            kept_whole = set(filter(listed.matches, preset.shared_domains))
            yielding.update(item for item in rules if item.named_host and item.named_host.host in kept_whole)
            self.shared_rules += rules
            allowed += preset.allowed_domains + preset.shared_domains
            sections.append(preset.secrets)
        if is_open:
            self.role_rules, self.shared_rules = (
                [item for item in rules if not item.refuses_every_request]
                for rules in (self.role_rules, self.shared_rules)
            )
        self.hosts = HostRules(allowed, policy.blocked_domains, policy.private_hosts, is_open)
        default = Action.ALLOW if is_open else policy.default_action
        message = f"{_VERBS[default]} by default_action, since no rule matches"
        self._default = Outcome((finding("default_action", message, action=default),))
        narrowing = [
            item
            for item in self.role_rules + self.shared_rules
            if item.rule.action is Action.ALLOW and item.named_host and not is_open and item not in yielding
        ]
        self._narrowing = RuleIndex(narrowing, lambda item: item.named_host)
        self._indexes = [RuleIndex(rules, CompiledRule.only_host) for rules in (self.role_rules, self.shared_rules)]
        self._allowed_tools = [ToolPattern(text, refuses=False) for text in policy.allowed_tools if not is_open]
        self._blocked_tools = [ToolPattern(text, refuses=True) for text in policy.blocked_tools]
        self._passthrough = HostList(policy.passthrough, all_ports=True)
        self._streamed = HostList(policy.stream_uploads, all_ports=True)
        self._redacted = HostList([host for section in sections for host in section.redact_for], all_ports=True)
        self._fields = [
            (HostList(entry.hosts), FORMAT_FIELDS[name])
            for preset in presets.values()
            for entry in preset.fields
            for name in entry.formats
        ]
        self._allowances = [
            (entry, HostList(entry.to, all_ports=True))
            for section in sections
            for entry in section.allow
            if not entry.agents or role in entry.agents
        ]
        self._destination = lru_cache(1024)(lambda host, port: tuple(self.hosts.judge(host, port)))
        self._addresses = lru_cache(1024)(lambda *where: tuple(self.hosts.judge_addresses(*where)))

    def judge_destination(self, host: str, port: int | None = None) -> list[Finding]:
        """The host lists and the built-in rules that need no lookup. They can refuse, and never allow."""
        return list(self._destination(host, port))

    def judge_addresses(self, host: str, port: int, addresses: Sequence[str]) -> list[Finding]:
        return list(self._addresses(host, port, tuple(addresses)))

    def judge_http(self, method: str, url: Url, trace: Trace = None, *, tool: str | None = None) -> Outcome:
        """All that the policy says about a request: tool lists, destination and rules.

        `tool` is a framework's own name for the call, such as WebFetch, so that rules can use that too.
        """
        name = f"http.{method.lower()}"
        name = tool if tool and canonical_tools(tool) == (name,) else name
        refusals = [*self.judge_destination(url.host, url.port), *self.judge_tool_lists(name, [url])]
        if trace is not None:
            trace += [f"{item.rule}: {item.message}" for item in refusals] or [f"{url.host} passes the host lists"]
        outcome = self.judge_call(name, url, trace)
        if not refusals:
            return outcome
        if outcome is self._default and any(item.action is Action.BLOCK for item in self.adjust(refusals)):
            return Outcome(tuple(refusals))  # the default follows from the host being off the list
        return Outcome((*refusals, *outcome.findings), outcome.rule)

    def judge_tunnel(self, host: str, port: int) -> Outcome:
        return self.judge_http("CONNECT", Url("https", host, port, "/", ""))

    def judge_call(self, tool: str, resource: Resource, trace: Trace = None) -> Outcome:
        """The ordered rules and then the default, for one resource."""
        if not isinstance(resource, Url):
            return self._first_match(tool, resource, trace) or self._fall_back(trace)
        first, *others = [self._judge_reading(tool, url, trace) for url in readings(resource)]
        return max([first, *others], key=lambda outcome: outcome.action) if others else first

    def judge_named(self, tool: str, text: str, trace: Trace = None) -> Outcome:
        """For one of NAMED_ONLY. Only rules that name the tool count, so that a catch-all does not stop every push."""
        resource, what = CommandResource(text), f"{tool} {text}".strip()
        if tool == PUSH_TOOL:
            text = text if text.startswith("refs/") else f"refs/heads/{text}"  # as git sends a branch
            # A refusing pattern may say main for refs/heads/main.
            resource, what = CommandResource(text, (text.split("/", 2)[-1],)), f"pushing {text}"
        call: dict[str, Any] = {"where": text, "tool": tool, "resource": text}
        if any(item.name != "*" and item.matches(tool, resource) for item in self._blocked_tools):
            return Outcome((finding("tool_denied", f"{what} is in blocked_tools", **call),))
        if outcome := self._first_match(tool, resource, trace, by_name_only=True):
            named = [replace(item, message=f"{what} is {item.message}", **call) for item in outcome.findings]
            return Outcome(tuple(named), outcome.rule)
        if any(
            item.rule.action is Action.ALLOW and item.tool.name != "*" and item.tool.matches_name(tool)
            for item in self.role_rules + self.shared_rules
        ):
            some = "pushing some refs" if tool == PUSH_TOOL else f"some calls of {tool}"
            return Outcome((finding("policy_rule", f"rules allow {some}, and {text} is not one", **call),))
        return Outcome(())

    def judge_push(self, ref: str) -> Outcome:
        return self.judge_named(PUSH_TOOL, ref)

    def judge_tool_lists(self, tool: str, resources: Sequence[Resource] = ()) -> list[Finding]:
        """Any blocked resource refuses the call, and every one must be allowed."""
        if not (self._blocked_tools or self._allowed_tools):
            return []
        each = [form for item in resources or [""] for form in (readings(item) if isinstance(item, Url) else [item])]
        findings = [
            finding("tool_denied", f"the call matches {pattern.text} in blocked_tools", "tool")
            for pattern in self._blocked_tools
            if any(pattern.matches(tool, resource) for resource in each)
        ][:1]
        if self._allowed_tools and not all(any(p.matches(tool, item) for p in self._allowed_tools) for item in each):
            findings.append(finding("tool_not_allowed", "the call matches nothing in allowed_tools", "tool"))
        return findings

    def adjust(self, findings: Iterable[Finding]) -> list[Finding]:
        """Apply `rule_actions`. A rule that is set to allow reports nothing."""
        actions = self.policy.rule_actions
        return [
            replace(item, action=actions[item.rule]) if item.rule in actions else item
            for item in findings
            if actions.get(item.rule) is not Action.ALLOW
        ]

    def weigh(self, findings: Iterable[Finding]) -> list[Finding]:
        """`adjust`, for findings in a place where nothing can be redacted."""
        return unredacted(self.adjust(findings)) if self.policy.rule_actions else list(findings)

    def is_passthrough(self, host: str, port: int) -> bool:
        return self._passthrough.matches(host, port)

    def redacts_for(self, host: str, port: int | None) -> bool:
        return self._redacted.matches(host, port)

    def streams_uploads(self, host: str, port: int) -> bool:
        return self._streamed.matches(host, port)

    def special_fields(self, host: str) -> SpecialFields:
        known = [fields for hosts, fields in self._fields if hosts.matches(host)]
        return SpecialFields(*(sum(paths, ()) for paths in zip(*known, strict=True)))

    def allows_secret(self, kind: str, fingerprint: str, host: str, port: int | None) -> bool:
        return any(
            entry.kind in (None, kind)
            and entry.fingerprint in (None, fingerprint)
            and hosts.matches(host, port)
            and (entry.expires is None or entry.expires > datetime.now(UTC))
            for entry, hosts in self._allowances
        )

    def _judge_reading(self, tool: str, url: Url, trace: Trace) -> Outcome:
        if outcome := self._first_match(tool, url, trace):
            return outcome
        if not any(name.startswith("http.") for name in canonical_tools(tool)):
            return self._fall_back(trace)
        if any(
            item.named_host and item.named_host.covers_host(url.host) for item in self._narrowing.for_host(url.host)
        ):
            result = finding("policy_rule", f"allow rules name {url.host}, and none of them matches this request")
        elif self.hosts.allowed.matches(url.host, url.port):
            result = finding("policy_rule", f"{url.host} is in allowed_domains", action=Action.ALLOW)
        else:
            return self._fall_back(trace)
        if trace is not None:
            trace.append(result.message)
        return Outcome((result,))

    def _first_match(self, tool: str, resource: Resource, trace: Trace, by_name_only: bool = False) -> Outcome | None:
        found = []
        lists = [self.role_rules, self.shared_rules]
        if trace is None and isinstance(resource, Url):
            lists = [index.for_host(resource.host) for index in self._indexes]
        for rules in lists:
            for item in rules:
                matched = not (by_name_only and item.tool.name == "*") and item.matches(tool, resource)
                if trace is not None:
                    step = "matches" if matched else "other resource" if item.tool.matches_name(tool) else "other tool"
                    trace.append(f"{item.label} ({item}): {step}")
                if matched:
                    found.append(item)
                    break
        if not found:
            return None
        # A role's rule comes first, but it can't lift a shared deny.
        return (found[-1] if found[-1].rule.action is Action.BLOCK else found[0]).outcome

    def _fall_back(self, trace: Trace) -> Outcome:
        if trace is not None:
            trace.append(self._default.findings[0].message)
        return self._default
