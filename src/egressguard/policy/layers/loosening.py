"""The ways in which one file's keys would loosen a base: as each key declares, or as weighed here."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

from egressguard.core.decision import Action
from egressguard.core.rules import BUILTIN_RULES
from egressguard.destinations import HostList, HostPattern, parse_url
from egressguard.policy.document import Location
from egressguard.policy.keys import PolicyKeys
from egressguard.policy.layers import Layer
from egressguard.policy.patterns import ToolPattern
from egressguard.policy.presets import known_models
from egressguard.policy.sandbox import Openings
from egressguard.policy.tool_names import TOOL_NAMES, AgentTools, canonical_tools
from egressguard.policy.values import OWN, merge_of

_CAPABILITY_OF = {
    "shell": "exec",
    "shell.input": "exec",
    "wrapper": "exec",
    "fs.read": "read",
    "fs.write": "write",
    "fs.delete": "write",
}
_INSIDE_A_REQUEST = ("git.push", "graphql.query", "graphql.mutation")


class Loosening(NamedTuple):
    location: Location
    in_base: Location
    says: str
    base: Layer | None = None  # the file, where the location alone does not tell


def is_set(value: Any, location: Location) -> bool:
    """The last step may also be an entry of a list."""
    for step in location:
        if isinstance(value, BaseModel) and step in value.model_fields_set:
            value = getattr(value, str(step))
        elif isinstance(value, dict) and step in value:
            value = value[step]
        else:
            return isinstance(value, list) and step in value
    return True


def loosenings(base: PolicyKeys, files: Sequence[Layer], layer: Layer) -> Iterator[Loosening]:
    """`base` is what `files` come to."""
    own = layer.keys
    yield from _as_declared(base, own, [])
    yield from _of_settings(base, own)
    yield from _of_budgets(base, own)
    yield from _of_openings(base, files, own)
    yield from _of_roles(base, own)
    yield from _of_hosts(base, files, layer)
    yield from _of_secrets(base, own)
    yield from _of_exceptions(base, layer)
    yield from _of_tools(base, files, own)
    yield from _of_reading(base, files, own)
    yield from _of_servers(base, files, own)


def _as_declared(base: BaseModel, own: BaseModel, section: Location) -> Iterator[Loosening]:
    for name, wanted in own:
        if name not in own.model_fields_set:
            continue
        merge, standing, location = merge_of(type(own), name), getattr(base, name), [*section, name]
        if merge is OWN:
            continue
        if isinstance(standing, BaseModel) and isinstance(wanted, BaseModel):
            yield from _as_declared(standing, wanted, location)
        if not (merge and merge.loosens and (merge.default_binds or name in base.model_fields_set)):
            continue
        if isinstance(wanted, list):
            for index, entry in enumerate(wanted):
                if merge.loosens(standing, entry):
                    yield Loosening([*location, index], section or location, f"does not have {entry} under {name}")
        elif merge.loosens(standing, wanted):
            yield Loosening(location, location, f"has {name}: {standing}")


def _of_settings(base: PolicyKeys, own: PolicyKeys) -> Iterator[Loosening]:
    if is_set(base, limit := ["limits", "max_body_bytes"]):
        for location, entry in _entries(own, "stream_uploads"):
            if entry not in base.stream_uploads:
                yield Loosening(location, limit, f"has max_body_bytes: {base.limits.max_body_bytes}")
    if base.sandbox and own.sandbox is False:
        yield Loosening(["sandbox"], ["sandbox"], "contains files")
    location = ["identity", "require"]
    if base.requires_identity and is_set(own, location) and not own.identity.require:
        yield Loosening(location, location if base.identity.require else ["agents"], "requires an identity")
    # An issuer says who its callers are, and so whose role and budget they get.
    grounds: list[Location] = [["identity", "issuers"], ["limits", "per_user_daily"], ["identity", "require"]]
    ground = next((item for item in grounds if is_set(base, item)), ["agents"])
    for location, issuer in _entries(own.identity, "issuers", "identity"):
        if issuer not in base.identity.issuers and (base.requires_identity or ground in grounds[:2]):
            yield Loosening(location, ground, "goes by who a caller is, and does not trust this issuer")
    for rule, action in own.rule_actions.items():
        if action < (standing := base.rule_actions.get(rule, BUILTIN_RULES[rule].action)):
            yield Loosening(["rule_actions", rule], ["rule_actions", rule], f"has {rule} at {standing}")
    for name, action in own.capability_actions.items():
        if action < (standing := base.capability_actions.get(name, Action.ALLOW)):
            yield Loosening(["capability_actions", name], ["capability_actions", name], f"has {name} at {standing}")


def _of_budgets(base: PolicyKeys, own: PolicyKeys) -> Iterator[Loosening]:
    if base.limits.max_cost is None and base.limits.per_user_daily.max_cost is None:
        return
    for model, price in own.models.prices.items():
        if price != base.models.prices.get(model):
            yield Loosening(["models", "prices", model], ["limits"], "has a max_cost, so it alone sets prices")


def _of_openings(base: PolicyKeys, files: Sequence[Layer], own: PolicyKeys) -> Iterator[Loosening]:
    """Each base that has a sandbox must have the opening, or allow it."""
    if not (base.sandbox and own.sandbox):
        return
    for key in Openings.model_fields:
        for location, entry in _entries(own.sandbox, key, "sandbox"):
            if entry in getattr(base.sandbox, key):
                continue
            for file in files:
                if file.keys.sandbox and not file.keys.sandbox.may_add.covers(key, entry):
                    yield Loosening(location, ["sandbox"], f"does not have {entry} under {key} or may_add", file)


def _of_roles(base: PolicyKeys, own: PolicyKeys) -> Iterator[Loosening]:
    for name, role in own.agents.items():
        known = base.agents.get(name)
        mode = known and known.mode
        for key in role.models.model_fields_set:
            location: Location = ["agents", name, "models", key]
            own_to_role = known and getattr(known.models, key)
            standing = own_to_role or getattr(base.models, key)
            if standing and getattr(role.models, key) != standing:
                yield Loosening(location, location if own_to_role else location[2:], f"has {key}: {standing}")
        if is_set(role, ["mode"]) and (role.mode or base.mode, mode or base.mode) == ("monitor", "enforce"):
            yield Loosening(
                ["agents", name, "mode"], ["agents", name, "mode"] if mode else ["mode"], "has mode: enforce"
            )
        for index, entry in enumerate(role.sources):
            if known is None or entry in known.sources:
                continue  # the base's roles are tried first
            location = ["agents", name, "sources", index]
            if (role.mode or mode, base.mode) == ("monitor", "enforce"):
                yield Loosening(location, ["mode"], f"has mode: enforce for that address, and {name} is only monitored")
            for other, rival in base.agents.items():
                if other != name and (taken := _overlapping(entry, rival.sources)):
                    yield Loosening(location, ["agents", other, "sources", taken], f"gives {taken} the role {other}")


def _of_hosts(base: PolicyKeys, files: Sequence[Layer], layer: Layer) -> Iterator[Loosening]:
    if not base.blocked_domains:
        return
    own = layer.keys
    added = _entries(own, "allowed_domains") + _entries(own, "tcp_hosts")
    for name, role in own.agents.items():
        added += _entries(role, "allowed_domains", "agents", name)
    for location, preset in layer.placed_presets():
        added += [(location, entry) for entry in preset.allowed_domains + preset.shared_domains]
    allowed = _allowed(base, files)
    blocked = {entry: HostPattern.parse(entry) for entry in base.blocked_domains}
    for location, entry in added:
        wanted = HostPattern.parse(entry)
        for written, pattern in blocked.items():
            is_covered = pattern.covers_host(wanted.host.partition("/")[0].replace("*", "x"))
            if not (is_covered and pattern.port in (None, wanted.port)):
                continue
            # "*" blocks only what the base does not allow, so with it any further host is a loosening.
            listed = base.tcp_hosts if location[0] == "tcp_hosts" else allowed
            if location[0] == "agents" and location[1] in base.agents:
                listed = [*allowed, *base.agents[str(location[1])].allowed_domains]
            is_lifted = not _is_within(wanted, listed) if pattern.host == "*" else location[0] != "presets"
            if is_lifted:
                yield Loosening(location, ["blocked_domains", written], f"blocks {written}")


def _of_secrets(base: PolicyKeys, own: PolicyKeys) -> Iterator[Loosening]:
    kept: list[tuple[str | None, Location]] = [
        (name, ["secrets", "protect_env", name]) for name in base.secrets.protect_env
    ]
    kept += [(_whole(path), ["secrets", "protect_files", path]) for path in base.secrets.protect_files]
    for lent in base.credentials:
        kept += [(name, ["credentials"]) for name in (lent.placeholder_env, lent.from_env, _whole(lent.from_file))]
    for location, entry in _entries(own, "credentials"):
        if entry in base.credentials:
            continue
        names, path = (entry.placeholder_env, entry.from_env), _whole(entry.from_file)
        for name, in_base in kept:
            is_taken = name == entry.from_env or (name in names and in_base == ["credentials"])
            if name and (is_taken or (path and f"{path}/".startswith(f"{name}/"))):
                yield Loosening(location, in_base, f"protects {name}")
        for lent in base.credentials:
            if entry.command and entry.command == lent.command:
                yield Loosening(location, ["credentials"], f"lends what that command prints as {lent.placeholder_env}")
            if entry.allow_other and not lent.allow_other and any(_overlapping(host, lent.to) for host in entry.to):
                yield Loosening(location, ["credentials"], f"lets only {lent.placeholder_env} go to that host")
    for index, pattern in enumerate(own.secrets.patterns):
        if any(other.id == pattern.id and other != pattern for other in base.secrets.patterns):
            yield Loosening(
                ["secrets", "patterns", index], ["secrets", "patterns"], f"has another pattern {pattern.id}"
            )


def _of_exceptions(base: PolicyKeys, layer: Layer) -> Iterator[Loosening]:
    entries = _entries(layer.keys.secrets, "allow", "secrets")
    entries += [(location, entry) for location, preset in layer.placed_presets() for entry in preset.secrets.allow]
    standing = base.rule_actions.get("secret_in_egress", BUILTIN_RULES["secret_in_egress"].action)
    for location, entry in entries:
        if standing <= Action.WARN or entry in base.secrets.allow or entry.fingerprint:
            continue
        if any(pattern.id == entry.kind for pattern in base.secrets.patterns):
            yield Loosening(location, ["secrets", "patterns"], f"protects what matches {entry.kind}")
        if any(HostPattern.parse(host).host == "*" for host in entry.to):
            yield Loosening(location, ["rule_actions", "secret_in_egress"], f"has secret_in_egress at {standing}")
    if not base.secrets.patterns:
        return
    for location, preset in layer.placed_presets():
        if any(entry.opaque + entry.credentials and entry not in known_models() for entry in preset.fields):
            yield Loosening(location, ["secrets", "patterns"], "has patterns, which unscanned fields would escape")


def _of_reading(base: PolicyKeys, files: Sequence[Layer], own: PolicyKeys) -> Iterator[Loosening]:
    """Nothing binds what is relayed unread. A rule that names the host is a conflict, as within one file."""
    unread = _entries(own, "passthrough")
    unread += [found for found in _entries(own, "tcp_hosts") if HostPattern.parse(found[1]).port in (80, 443)]
    for location, entry in unread:
        if entry in (*base.passthrough, *base.tcp_hosts):
            continue
        is_the_base_s = HostPattern.parse(entry).host == "*" or _overlapping(entry, _allowed(base, files))
        for file in files:
            for place, rule in file.placed_rules():
                for_any_host = rule.tool.name.startswith("http") and rule.needs_the_request and not rule.named_host
                if rule.refuses and (for_any_host or (is_the_base_s and any(map(rule.is_about, _INSIDE_A_REQUEST)))):
                    yield Loosening(location, place, f"has a rule that needs {entry} read ({rule})", file)
        for name in ("protect_env", "protect_files", "patterns"):
            if is_the_base_s and getattr(base.secrets, name):
                yield Loosening(location, ["secrets", name], f"protects values, which needs {entry} read")


def _of_servers(base: PolicyKeys, files: Sequence[Layer], own: PolicyKeys) -> Iterator[Loosening]:
    """A named MCP server is spared the rules that don't name its host."""
    for name, text in own.mcp.servers.items():
        if name in base.mcp.servers:
            continue
        url = parse_url(text)
        for file in files:
            for role in (None, *file.keys.agents):
                rules = (found for found in file.placed_rules() if found[0][0] != "agents" or found[0][1] == role)
                found = next((found for found in rules if found[1].matches("http.post", url)), None)
                if found and found[1].refuses and not found[1].named_host:
                    yield Loosening(["mcp", "servers", name], found[0], f"refuses posts to it ({found[1]})", file)


def _of_tools(base: PolicyKeys, files: Sequence[Layer], own: PolicyKeys) -> Iterator[Loosening]:
    for name, url in own.mcp.servers.items():
        for known, other in base.mcp.servers.items():
            if (name == known) != (parse_url(url) == parse_url(other)):
                yield Loosening(
                    ["mcp", "servers", name], ["mcp", "servers", known], f"names {other} as {known} for its rules"
                )
    standing = {
        name: {_CAPABILITY_OF.get(meaning, "network") for meaning in meanings}
        for meanings, names in TOOL_NAMES.items()
        for name in (*meanings, *names)
    }
    for name, meaning in AgentTools([profile for file in files for profile in file.profiles]).acting().items():
        standing[name] = {_CAPABILITY_OF.get(meaning, "network")}
    standing |= {name: set(listed) for name, listed in base.capabilities.items()}
    for text, listed in own.capabilities.items():
        compared = {text: standing[text]} if text in base.capabilities else standing
        for name, needed in compared.items():
            is_same = (
                name in (text, *canonical_tools(text))
                or ToolPattern(text, refuses=True).matches_name(name)
                or (name in base.capabilities and ToolPattern(name, refuses=True).matches_name(text))
            )
            if is_same and (lost := needed - set(listed)):
                yield Loosening(
                    ["capabilities", text], ["capabilities", name], f"has {name} judged as {', '.join(sorted(lost))}"
                )


def _whole(path: str | None) -> str | None:
    return path and os.path.realpath(os.path.expanduser(path))


def _entries(section: BaseModel, key: str, *above: str) -> list[tuple[Location, Any]]:
    return [([*above, key, index], entry) for index, entry in enumerate(getattr(section, key))]


def _allowed(base: PolicyKeys, files: Sequence[Layer]) -> list[str]:
    presets = [preset for file in files for preset in file.presets.values()]
    return [*base.allowed_domains, *(host for item in presets for host in item.allowed_domains + item.shared_domains)]


def _overlapping(entry: str, others: Sequence[str]) -> str | None:
    pattern = HostPattern.parse(entry)
    return next((other for other in others if pattern.overlaps(HostPattern.parse(other))), None)


def _is_within(wanted: HostPattern, entries: Sequence[str]) -> bool:
    is_one_host = "*" not in wanted.host and "/" not in wanted.host and not wanted.any_port
    hosts = HostList(entries)
    ports = [wanted.port] if wanted.port else [80, 443]
    return wanted in hosts.patterns or (is_one_host and all(hosts.matches(wanted.host, port) for port in ports))
