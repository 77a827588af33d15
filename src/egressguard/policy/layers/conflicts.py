"""Values that are fine alone and wrong beside each other."""

from collections.abc import Iterator, Sequence

from egressguard.core.decision import Action
from egressguard.destinations import HostPattern, bracketed, parse_url
from egressguard.policy.compiled import CompiledRule
from egressguard.policy.document import Location, nearest
from egressguard.policy.keys import PolicyKeys
from egressguard.policy.layers import Layer
from egressguard.policy.presets import known_models
from egressguard.policy.schema import Rule


def refuse_conflicts(policy: PolicyKeys, layers: Sequence[Layer]) -> None:
    read = _hosts_that_are_read(policy, layers) if policy.passthrough or policy.tcp_hosts else []
    for layer in layers:
        for location, message in (*_within(layer.keys, policy), *_unread(layer.keys, read)):
            layer.fail(location, message)


def no_role(role: str, policy: PolicyKeys) -> str:
    return f"there is no role {role!r} under agents; {nearest(role, policy.agents) if policy.agents else 'it is empty'}"


def _within(own: PolicyKeys, policy: PolicyKeys) -> Iterator[tuple[Location, str]]:
    for rule, action in own.rule_actions.items():
        if action is Action.REDACT and rule != "secret_in_egress":
            yield ["rule_actions", rule], "only secret_in_egress can be set to redact"
    for index, allowance in enumerate(own.secrets.allow):
        for role in set(allowance.agents) - set(policy.agents):
            yield ["secrets", "allow", index, "agents"], no_role(role, policy)
    for index, issuer in enumerate(own.identity.issuers):
        if issuer.agent and issuer.agent not in policy.agents:
            yield ["identity", "issuers", index, "agent"], no_role(issuer.agent, policy)
    yield from _repeats(["secrets", "patterns"], [pattern.id for pattern in own.secrets.patterns])
    yield from _repeats(["credentials"], [entry.placeholder_env for entry in own.credentials])


def _repeats(location: list[str], names: list[str]) -> Iterator[tuple[Location, str]]:
    seen: set[str] = set()
    for index, name in enumerate(names):
        if name in seen:
            yield [*location, index], f"{name} is listed twice"
        seen.add(name)


def _unread(own: PolicyKeys, read: list[tuple[str, HostPattern]]) -> Iterator[tuple[Location, str]]:
    for index, entry in enumerate(own.passthrough):
        for what, pattern in read:
            if HostPattern.parse(entry).overlaps(pattern):
                yield ["passthrough", index], f"{entry} is tunnelled unread, so it can't have {what}"
    for index, entry in enumerate(own.tcp_hosts):
        relayed = HostPattern.parse(entry)
        for what, pattern in read:
            if relayed.overlaps(pattern) and relayed.port in ((pattern.port,) if pattern.port else (80, 443)):
                yield ["tcp_hosts", index], f"{entry} is relayed unread, so it can't have {what}"


def _hosts_that_are_read(policy: PolicyKeys, layers: Sequence[Layer]) -> list[tuple[str, HostPattern]]:
    presets = [preset for layer in layers for preset in layer.presets.values()]
    rules = [rule for layer in layers for _, rule in layer.placed_rules()]
    rules += [CompiledRule(Rule(Action.BLOCK, tool=entry)) for entry in policy.blocked_tools]
    sections = [policy.secrets, *(preset.secrets for preset in presets)]
    hosts = [("redaction", host) for section in sections for host in section.redact_for]
    hosts += [("its model's replies read", host) for host in policy.models.hosts]
    servers = map(parse_url, policy.mcp.servers.values())
    hosts += [("an MCP server", bracketed(url.host)) for url in servers]
    if policy.models.tool_calls != "ignore" or policy.limits.has_budget:
        hosts += [("its model's replies read", host) for entry in known_models() for host in entry.hosts]
    hosts += [("a credential", host) for entry in policy.credentials for host in entry.to]
    read = [(what, HostPattern.parse(host)) for what, host in hosts]
    for rule in rules:
        if rule.named_host and rule.needs_the_request:
            read.append((f"a rule by path or method ({rule.rule})", rule.named_host))
    return read
