"""One rule of a policy, ready to be matched."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from egressguard.core.decision import Action, Finding, finding
from egressguard.destinations import HostPattern
from egressguard.policy.patterns import ResourcePattern, ToolPattern
from egressguard.policy.patterns.resources import Resource
from egressguard.policy.schema import Rule

VERBS = {Action.ALLOW: "allowed", Action.WARN: "flagged", Action.REVIEW: "held for review", Action.BLOCK: "denied"}
_HTTP_TOOLS = tuple(f"http.{method}" for method in ("get", "head", "post", "put", "patch", "delete", "options"))


class Outcome(NamedTuple):
    findings: tuple[Finding, ...]  # a pass carries one finding whose action is allow
    rule: Rule | None = None

    @property
    def action(self) -> Action:
        return max((item.action for item in self.findings), default=Action.ALLOW)


class CompiledRule:
    def __init__(self, rule: Rule, label: str = "", notes: Sequence[str] = ()) -> None:
        self.rule = rule
        self.label = label  # where it is written, such as "rule 3" or "preset github, rule 1"
        self.refuses = rule.action >= Action.REVIEW
        self.tool = ToolPattern(rule.tool, refuses=self.refuses)
        self.resource = ResourcePattern(rule.resource, refuses=self.refuses, notes=notes)
        target = self.tool.resource or self.resource
        # For a rule on every tool, a.example/v1/* is a URL, and *.md is more likely a file.
        is_url = target.has_scheme or self.tool.name.startswith("http.")
        self.url = target.url if is_url or (target.url and target.url.path and self.binds_requests) else None
        self.named_host = self.url.host if self.url and self.url.host.host != "*" else None
        self.outcome = Outcome(
            (finding("policy_rule", f"{VERBS[rule.action]} by rule: {rule}", action=rule.action),), rule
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

    def is_about(self, tool: str) -> bool:
        """Whether it names the tool. A rule for every tool names none."""
        return self.tool.name != "*" and self.tool.matches_name(tool)

    @property
    def takes_any_resource(self) -> bool:
        return self.rule.resource == "*" and not self.tool.resource

    def only_host(self) -> HostPattern | None:
        pattern = self.resource
        return pattern.url.host if pattern.url and (pattern.has_scheme or not self.refuses) else None

    def matches(self, tool: str, resource: Resource) -> bool:
        return self.tool.matches(tool, resource) and self.resource.matches(resource)


def compile_rules(rules: Iterable[Rule], owner: str, notes: Sequence[str] = ()) -> list[CompiledRule]:
    return [CompiledRule(rule, f"{owner}rule {number}", notes) for number, rule in enumerate(rules, 1)]
