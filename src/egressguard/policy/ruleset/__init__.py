"""A policy compiled for one role. Judging does no I/O, apart from resolving the links in a path pattern."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from egressguard.catalog.profiles import is_telemetry
from egressguard.core.decision import Action, Finding, finding, unredacted
from egressguard.destinations import HostList, Url, bracketed, parse_url
from egressguard.policy.accounts import Accounts, repositories_written
from egressguard.policy.compiled import VERBS, CompiledRule, Outcome
from egressguard.policy.downloads import IS_A_DOWNLOAD, Downloads
from egressguard.policy.keys import PolicyKeys
from egressguard.policy.layers import Layer
from egressguard.policy.patterns import ToolPattern
from egressguard.policy.patterns.resources import CommandResource, Resource
from egressguard.policy.patterns.urls import readings
from egressguard.policy.presets import SpecialFields, known_models, special_fields, spelled_out
from egressguard.policy.ruleset.hosts import HostRules
from egressguard.policy.ruleset.rulebook import RuleBook, RuleIndex
from egressguard.policy.schema import Rule
from egressguard.policy.tool_names import canonical_tools

__all__ = ["MUTATION_TOOL", "NAMED_ONLY", "PUSH_TOOL", "QUERY_TOOL", "Outcome", "Ruleset"]

PUSH_TOOL, QUERY_TOOL, MUTATION_TOOL = "git.push", "graphql.query", "graphql.mutation"
# Calls that a request stands for, beside its method and URL.
NAMED_ONLY = frozenset({PUSH_TOOL, QUERY_TOOL, MUTATION_TOOL, "provider.web_search", "provider.code_execution"})
Trace = list[str] | None
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_ASKING_SECONDS = 3600


class RunFacts(NamedTuple):
    """What `run` adds to its policy."""

    host_ports: tuple[int, ...] = ()
    remotes: tuple[str, ...] = ()  # on GitHub, as OWNER/REPOSITORY
    asks: bool = False  # it has a terminal, where a person can answer
    downloads: Downloads = Downloads()


class Ruleset:
    def __init__(
        self, policy: PolicyKeys, layers: Sequence[Layer], role: str | None, run: RunFacts, *, is_open: bool = False
    ) -> None:
        own = policy.agents[role] if role is not None else None
        self.policy, self.role, self.layers = policy, role, layers
        self.monitor = ((own and own.mode) or policy.mode) == "monitor"
        self.book = book = RuleBook(layers, role, is_open=is_open)
        self.role_rules = [item for file in book.files for item in file.of_role]
        self.shared_rules = [item for file in book.files for item in file.shared]
        self.rules = self.role_rules + self.shared_rules
        allowed = [*policy.allowed_domains, *(own.allowed_domains if own else ())]
        listed, sections = HostList(allowed), [policy.secrets, *(preset.secrets for preset in book.presets)]
        yielding = {
            item
            for item, preset in book.preset_of.items()
            if item.named_host
            and item.named_host.host in preset.shared_domains
            and listed.matches(item.named_host.host)
        }
        allowed += [entry for preset in book.presets for entry in preset.allowed_domains + preset.shared_domains]
        host_ports = [f"{bracketed(name)}:{port}" for name in LOOPBACK_NAMES for port in run.host_ports]
        self._host_ports, private = HostList(host_ports), [*policy.private_hosts, *host_ports]
        self.hosts = HostRules(allowed, policy.blocked_domains, private, is_open, policy.tcp_hosts)
        self.remotes, self.accounts = run.remotes, Accounts([*policy.accounts.github, *run.remotes])
        self.downloads = run.downloads
        self.asks, self.hold_seconds = run.asks, policy.review.hold_seconds
        if run.asks and "hold_seconds" not in policy.review.model_fields_set:
            self.hold_seconds = _ASKING_SECONDS
        default = Action.ALLOW if is_open else policy.default_action
        message = f"{VERBS[default]} by default_action, since no rule matches"
        self._default = Outcome((finding("default_action", message, action=default),))
        narrowing = [
            item
            for item in self.rules
            if item.rule.action is Action.ALLOW and item.named_host and not is_open and item not in yielding
        ]
        self._narrowing = RuleIndex(narrowing, lambda item: item.named_host)
        self._allowed_tools = [ToolPattern(text, refuses=False) for text in policy.allowed_tools if not is_open]
        self._blocked_tools = [ToolPattern(text, refuses=True) for text in policy.blocked_tools]
        self._passthrough = HostList(policy.passthrough, all_ports=True)
        self._streamed = HostList(policy.stream_uploads, all_ports=True)
        self._redacted = HostList([host for section in sections for host in section.redact_for], all_ports=True)
        self._fields = [entry for preset in book.presets for entry in preset.fields]
        self.token_routes = tuple(spelled_out(*(route for preset in book.presets for route in preset.token_routes)))
        self.token_routes += tuple(route for profile in book.profiles for route in profile.login.token_routes)
        self.special_fields = lru_cache(1024)(self._special_fields)
        self._models = HostList(policy.models.hosts, all_ports=True)
        self._servers = {_endpoint(parse_url(url)): name for name, url in policy.mcp.servers.items()}
        self._named = {tool: [item for item in self.rules if item.is_about(tool)] for tool in NAMED_ONLY}
        self.has_named_rules = any(map(self.binds, NAMED_ONLY))
        self._allowances = [
            (entry, HostList(entry.to, all_ports=True))
            for section in sections
            for entry in section.allow
            if not entry.agents or role in entry.agents
        ]
        self._destination = lru_cache(1024)(self._judge_destination)
        self._addresses = lru_cache(1024)(lambda *where: tuple(self.hosts.judge_addresses(*where)))

    def judge_destination(self, host: str, port: int | None = None) -> list[Finding]:
        """The host lists and the built-in rules that need no lookup. They can refuse, and never allow."""
        return list(self._destination(host, port))

    def _judge_destination(self, host: str, port: int | None) -> tuple[Finding, ...]:
        findings = self.hosts.judge(host, port)
        if not self.asks or is_telemetry(host, self.book.profiles):
            return tuple(findings)
        return tuple(
            replace(item, action=Action.REVIEW) if item.rule == "egress_not_allowed" else item for item in findings
        )

    def judge_addresses(self, host: str, port: int, addresses: Sequence[str]) -> list[Finding]:
        return list(self._addresses(host, port, tuple(addresses)))

    def judge_request_addresses(self, method: str, url: Url, addresses: Sequence[str]) -> list[Finding]:
        findings = self.judge_addresses(url.host, url.port, addresses)
        if findings and self.downloads.may_be_private(method, url):
            return [item for item in findings if item.rule != "egress_private_address"]
        return findings

    def judge_http(self, method: str, url: Url, trace: Trace = None, *, tool: str | None = None) -> Outcome:
        """All that the policy says about a request: tool lists, destination and rules.

        `tool` is a framework's own name for the call, such as WebFetch, so that rules can use that too.
        """
        name = f"http.{method.lower()}"
        name = tool if tool and canonical_tools(tool) == (name,) else name
        if self.is_host_port(url):
            return self._as_host_port(name, url, trace)
        # Nobody is asked about a tunnel, since what it would carry can't be shown.
        judge_host = self.hosts.judge if method == "CONNECT" else self.judge_destination
        refusals = [*judge_host(url.host, url.port), *self.judge_tool_lists(name, [url])]
        for repository in repositories_written(method, url):
            refusals += self.accounts.judge(repository, "URL")
        if self.downloads.covers(method, url):
            return self._as_download(name, url, refusals, trace)
        if self._servers and (outcome := self._as_mcp(name, url, refusals, trace)):
            return outcome
        if trace is not None:
            trace += [f"{item.rule}: {item.message}" for item in refusals] or [f"{url.host} passes the host lists"]
        outcome = self.judge_call(name, url, trace)
        if not refusals:
            return outcome
        if outcome is self._default and any(map(self._stands_for_the_default, self.adjust(refusals))):
            return Outcome(tuple(refusals))  # the default follows from the host being off the list
        return Outcome((*refusals, *outcome.findings), outcome.rule)

    def _stands_for_the_default(self, item: Finding) -> bool:
        is_asked = self.asks and item.rule == "egress_not_allowed" and item.action is Action.REVIEW
        return is_asked or item.action is Action.BLOCK

    def judge_tunnel(self, host: str, port: int) -> Outcome:
        return self.judge_http("CONNECT", Url("https", host, port, "/", ""))

    def judge_call(self, tool: str, resource: Resource, trace: Trace = None) -> Outcome:
        """The ordered rules and then the default, for one resource."""
        if not isinstance(resource, Url):
            return self._first_match(tool, resource, trace) or self._fall_back(trace)
        first, *others = [self._judge_reading(tool, url, trace) for url in readings(resource)]
        return max([first, *others], key=lambda outcome: outcome.action) if others else first

    def judge_named(
        self, tool: str, text: str, trace: Trace = None, *, admitted_by: Sequence[Rule | None] = ()
    ) -> Outcome:
        """For one of NAMED_ONLY. Only rules that name the tool count, so that a catch-all does not stop every push.

        For a request, `admitted_by` holds the rule that matched its URL: a preset limits only what it lets through.
        """
        resource, what = CommandResource(text), f"{tool} {text}".strip()
        if tool == PUSH_TOOL:
            text = text if text.startswith("refs/") else f"refs/heads/{text}"  # as git sends a branch
            # A refusing pattern may say main for refs/heads/main.
            resource, what = CommandResource(text, (text.split("/", 2)[-1],)), f"pushing {text}"
        call: dict[str, Any] = {"where": text, "tool": tool, "resource": text}
        if any(item.name != "*" and item.matches(tool, resource) for item in self._blocked_tools):
            return Outcome((finding("tool_denied", f"{what} is in blocked_tools", **call),))
        rules = self.rules_about(tool, admitted_by)
        if outcome := self._first_match(tool, resource, trace, among=rules):
            named = [replace(item, message=f"{what} is {item.message}", **call) for item in outcome.findings]
            return Outcome(tuple(named), outcome.rule)
        if any(item.rule.action is Action.ALLOW and item not in self.book.exceptions for item in rules):
            some = "pushing some refs" if tool == PUSH_TOOL else f"some calls of {tool}"
            return Outcome((finding("policy_rule", f"rules allow {some}, and {text} is not one", **call),))
        return Outcome(())

    def rules_about(self, tool: str, admitted_by: Sequence[Rule | None] = ()) -> list[CompiledRule]:
        return [
            item
            for item in self._named[tool]
            if (preset := self.book.preset_of.get(item)) is None
            or all(self.book.lets_through(preset, rule) for rule in admitted_by)
        ]

    def binds(self, tool: str, admitted_by: Sequence[Rule | None] = ()) -> bool:
        """Whether anything is said about one of NAMED_ONLY."""
        return bool(self.rules_about(tool, admitted_by)) or any(
            item.name != "*" and item.matches_name(tool) for item in self._blocked_tools
        )

    def could_allow(self, tool: str) -> bool:
        """Whether the tool lists and the rules leave any call of this tool a way through, if only by a review."""
        refusals = [
            finding("tool_denied", "")
            for item in self._blocked_tools
            if item.matches_name(tool) and (item.resource is None or item.resource.text == "*")
        ]
        if self._allowed_tools and not any(item.matches_name(tool) for item in self._allowed_tools):
            refusals.append(finding("tool_not_allowed", ""))
        rule = self.book.deciding(
            lambda item: (
                item.tool.matches_name(tool) and (item.takes_any_resource or item.rule.action is not Action.BLOCK)
            )
        )
        actions = [(rule.outcome if rule else self._default).action, *(item.action for item in self.adjust(refusals))]
        return self.monitor or Action.BLOCK not in actions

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
        return self._passthrough.matches(host, port) or self.hosts.tcp.matches(host, port)

    def is_host_port(self, url: Url) -> bool:
        return self._host_ports.matches(url.host, url.port)

    def is_model_host(self, host: str, port: int) -> bool:
        return self._models.matches(host, port) or any(entry.host_list.matches(host) for entry in self._fields)

    def mcp_server_at(self, url: Url) -> str | None:
        """The server's name, if any way to read the path leads to it."""
        if not self._servers:
            return None
        return next(filter(None, (self._servers.get(_endpoint(item)) for item in readings(url))), None)

    def has_mcp_server_beside(self, url: Url) -> bool:
        """Whether a named server is on the same host and port, under another path."""
        is_on_its_host = any((host, port) == (url.host, url.port) for host, port, _ in self._servers)
        return is_on_its_host and not self.mcp_server_at(url)

    def redacts_for(self, host: str, port: int | None) -> bool:
        return self._redacted.matches(host, port)

    def streams_uploads(self, host: str, port: int) -> bool:
        return self._streamed.matches(host, port)

    def _special_fields(self, host: str, port: int) -> SpecialFields:
        """Only where the policy names the provider, since any other host could read a secret out of such a field."""
        entries = [entry for entry in self._fields if entry.host_list.matches(host)]
        if not entries and self._models.matches(host, port):
            entries = known_models()  # a gateway may stand for any of them
        return special_fields(entries)

    def allows_secret(self, kind: str, fingerprint: str, host: str, port: int | None) -> bool:
        return any(
            entry.kind in (None, kind)
            and entry.fingerprint in (None, fingerprint)
            and hosts.matches(host, port)
            and (entry.expires is None or entry.expires > datetime.now(UTC))
            for entry, hosts in self._allowances
        )

    def _as_mcp(self, tool: str, url: Url, refusals: list[Finding], trace: Trace) -> Outcome | None:
        """A named server's protocol needs no rule of its own. A rule that names its host still binds it."""
        server = self._servers.get(_endpoint(url))
        if not server or tool not in ("http.post", "http.get", "http.delete"):
            return None
        naming = self._naming(url.host)
        is_allowed = (
            self.hosts.allowed.matches(url.host, url.port)
            or self._default.action < Action.REVIEW
            or any(not item.refuses for item in naming)
        )
        if not is_allowed or self._first_match(tool, url, None, among=naming):
            return None
        passes = finding("policy_rule", f"it is the MCP server {server}", action=Action.ALLOW)
        if trace is not None:
            trace.append(passes.message)
        return Outcome((*(item for item in refusals if item.rule != "tool_not_allowed"), passes))

    def _as_download(self, tool: str, url: Url, refusals: list[Finding], trace: Trace) -> Outcome:
        """It stands for a listed host with a last rule that allows it, so every other rule comes first."""
        passes = Outcome((finding("policy_rule", IS_A_DOWNLOAD, action=Action.ALLOW),))
        outcomes = [self._first_match(tool, reading, trace) or passes for reading in readings(url)]
        outcome = max(outcomes, key=lambda item: item.action)
        standing = [item for item in refusals if item.rule != "egress_not_allowed"]
        return Outcome((*standing, *outcome.findings), outcome.rule)

    def _as_host_port(self, tool: str, url: Url, trace: Trace) -> Outcome:
        """The port is open anyway, and only a model's requests come this way. A rule that names its host binds it."""
        passes = finding("policy_rule", f"port {url.port} is in sandbox.host_ports", action=Action.ALLOW)
        return self._first_match(tool, url, trace, among=self._naming(url.host)) or Outcome((passes,))

    def _naming(self, host: str) -> list[CompiledRule]:
        return [item for item in self.rules if item.named_host and item.named_host.covers_host(host)]

    def _judge_reading(self, tool: str, url: Url, trace: Trace) -> Outcome:
        if outcome := self._first_match(tool, url, trace):
            return outcome
        if not any(name.startswith("http.") for name in canonical_tools(tool)):
            return self._fall_back(trace)
        if tool == "http.connect" and self.hosts.tcp.matches(url.host, url.port):
            result = finding("policy_rule", f"{url.host}:{url.port} is in tcp_hosts", action=Action.ALLOW)
        elif any(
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

    def _first_match(
        self, tool: str, resource: Resource, trace: Trace, among: Sequence[CompiledRule] | None = None
    ) -> Outcome | None:
        rule = self.book.first_match(tool, resource, trace, among)
        return rule.outcome if rule else None

    def _fall_back(self, trace: Trace) -> Outcome:
        if trace is not None:
            trace.append(self._default.findings[0].message)
        return self._default


def _endpoint(url: Url) -> tuple[str, int, str]:
    return url.host, url.port, url.path.rstrip("/").lower()
