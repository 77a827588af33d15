"""The ways in which one file's keys would loosen a base."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

from egressguard.core.decision import Action
from egressguard.core.rules import BUILTIN_RULES
from egressguard.destinations import HostList, HostPattern, parse_url
from egressguard.policy.compiled import CompiledRule
from egressguard.policy.conversations import TOOL_CALL_SETTINGS
from egressguard.policy.document import Location
from egressguard.policy.keys import PolicyKeys
from egressguard.policy.layers import Layer
from egressguard.policy.patterns import ToolPattern
from egressguard.policy.presets import Preset
from egressguard.policy.schema import SecretAllowance
from egressguard.policy.tool_names import TOOL_NAMES, canonical_tools

_OPENINGS = ("write", "show", "host_ports", "publish", "sockets")
_CAPABILITY_OF = {"shell": "exec", "fs.read": "read", "fs.write": "write", "fs.delete": "write"}
_INSIDE_A_REQUEST = ("git.push", "graphql.query", "graphql.mutation")


_Found = tuple[Location, Location, str]


class Loosening(NamedTuple):
    location: Location
    in_base: Location
    says: str
    base: Layer | None = None  # the file, where the location alone does not tell


def is_set(value: Any, location: Location) -> bool:
    """The last step may also be an entry of a list."""
    for step in location:
        if step not in (value.model_fields_set if isinstance(value, BaseModel) else value or ()):
            return False
        value = (
            getattr(value, str(step))
            if isinstance(value, BaseModel)
            else value[step]
            if isinstance(value, dict)
            else None
        )
    return True


def loosenings(base: PolicyKeys, files: Sequence[Layer], layer: Layer) -> Iterator[Loosening]:
    """`base` is what `files` come to."""
    own = layer.keys
    for found in (
        *_of_settings(base, own),
        *_of_roles(base, own),
        *_of_actions(base, own),
        *_of_hosts(base, files, layer),
        *_of_secrets(base, own),
        *_of_exceptions(base, layer),
        *_of_tools(base, own),
    ):
        yield Loosening(*found)
    yield from _of_reading(base, files, own)
    yield from _of_servers(base, files, own)


def _of_settings(base: PolicyKeys, own: PolicyKeys) -> Iterator[_Found]:
    if is_set(own, ["mode"]) and (own.mode, base.mode) == ("monitor", "enforce"):
        yield ["mode"], ["mode"], "has mode: enforce"
    counts = [([name], getattr(base, name), getattr(own, name)) for name in ("max_tool_calls", "max_executions")]
    counts += [(["limits", name], most, getattr(own.limits, name)) for name, most in base.limits]
    for location, most, wanted in counts:
        if is_set(base, location) and is_set(own, location) and most is not None and (wanted is None or wanted > most):
            yield location, location, f"has {location[-1]}: {most}"
    if is_set(base, location := ["limits", "max_body_bytes"]):
        for index, entry in enumerate(own.stream_uploads):
            if entry not in base.stream_uploads:
                yield ["stream_uploads", index], location, f"has max_body_bytes: {base.limits.max_body_bytes}"
    location, setting = ["models", "tool_calls"], base.models.tool_calls
    if is_set(own, location) and TOOL_CALL_SETTINGS.index(own.models.tool_calls) < TOOL_CALL_SETTINGS.index(setting):
        yield location, location, f"has tool_calls: {setting}"
    if base.models.root and is_set(own, location := ["models", "root"]) and own.models.root != base.models.root:
        yield location, location, f"has root: {base.models.root}, from which its rules' paths start"
    location = ["identity", "require"]
    is_required = bool(base.agents) if base.identity.require is None else base.identity.require
    if is_required and is_set(own, location) and not own.identity.require:
        yield location, location if base.identity.require else ["agents"], "requires an identity"
    for name in _OPENINGS if base.sandbox and own.sandbox else ():
        for index, entry in enumerate(getattr(own.sandbox, name)):
            if entry not in getattr(base.sandbox, name):
                yield ["sandbox", name, index], ["sandbox"], f"sets the sandbox, and does not open {entry}"


def _of_roles(base: PolicyKeys, own: PolicyKeys) -> Iterator[_Found]:
    for name, role in own.agents.items():
        known = base.agents.get(name)
        mode = known and known.mode
        if is_set(role, ["mode"]) and (role.mode or base.mode, mode or base.mode) == ("monitor", "enforce"):
            yield ["agents", name, "mode"], ["agents", name, "mode"] if mode else ["mode"], "has mode: enforce"
        for index, entry in enumerate(role.sources):
            if known is None or entry in known.sources:
                continue  # the base's roles are tried first
            location: Location = ["agents", name, "sources", index]
            if (role.mode or mode, base.mode) == ("monitor", "enforce"):
                yield location, ["mode"], f"has mode: enforce for that address, and {name} is only monitored"
            for other, rival in base.agents.items():
                if other != name and (taken := _overlapping(entry, rival.sources)):
                    yield location, ["agents", other, "sources", taken], f"gives {taken} the role {other}"


def _of_actions(base: PolicyKeys, own: PolicyKeys) -> Iterator[_Found]:
    location = ["default_action"]
    if is_set(base, location) and is_set(own, location) and own.default_action < base.default_action:
        yield location, location, f"has default_action: {base.default_action}"
    for rule, action in own.rule_actions.items():
        if action < (standing := base.rule_actions.get(rule, BUILTIN_RULES[rule].action)):
            yield ["rule_actions", rule], ["rule_actions", rule], f"has {rule} at {standing}"
    for name, action in own.capability_actions.items():
        if action < (standing := base.capability_actions.get(name, Action.ALLOW)):
            yield ["capability_actions", name], ["capability_actions", name], f"has {name} at {standing}"


def _of_hosts(base: PolicyKeys, files: Sequence[Layer], layer: Layer) -> Iterator[_Found]:
    own = layer.keys
    added: list[tuple[Location, str]] = [
        ([name, index], entry)
        for name in ("allowed_domains", "tcp_hosts")
        for index, entry in enumerate(getattr(own, name))
    ]
    for name, role in own.agents.items():
        added += [
            (["agents", name, "allowed_domains", index], entry) for index, entry in enumerate(role.allowed_domains)
        ]
    for index, preset in _presets(layer):
        added += [(["presets", index], entry) for entry in preset.allowed_domains + preset.shared_domains]
    allowed = _allowed(base, files)
    blocked = {entry: HostPattern.parse(entry) for entry in base.blocked_domains}
    for location, entry in added if blocked else ():
        wanted = HostPattern.parse(entry)
        for written, pattern in blocked.items():
            is_covered = pattern.covers_host(wanted.host.partition("/")[0].replace("*", "x"))
            if not (is_covered and pattern.port in (None, wanted.port)):
                continue
            # "*" blocks only what the base does not allow, so with it any further host is a loosening.
            of_role = base.agents.get(str(location[1])) if location[0] == "agents" else None
            listed = (
                base.tcp_hosts
                if location[0] == "tcp_hosts"
                else [*allowed, *(of_role.allowed_domains if of_role else ())]
            )
            is_lifted = not _is_within(wanted, listed) if pattern.host == "*" else location[0] != "presets"
            if is_lifted:
                yield location, ["blocked_domains", written], f"blocks {written}"


def _of_secrets(base: PolicyKeys, own: PolicyKeys) -> Iterator[_Found]:
    kept: list[tuple[str | None, Location]] = [
        (name, ["secrets", "protect_env", name]) for name in base.secrets.protect_env
    ]
    kept += [(_whole(path), ["secrets", "protect_files", path]) for path in base.secrets.protect_files]
    for lent in base.credentials:
        kept += [(name, ["credentials"]) for name in (lent.placeholder_env, lent.from_env, _whole(lent.from_file))]
    for index, entry in enumerate(own.credentials):
        names, path = (entry.placeholder_env, entry.from_env), _whole(entry.from_file)
        for name, in_base in kept if entry not in base.credentials else ():
            is_taken = name == entry.from_env or (name in names and in_base == ["credentials"])
            if name and (is_taken or (path and f"{path}/".startswith(f"{name}/"))):
                yield ["credentials", index], in_base, f"protects {name}"
        for lent in base.credentials if entry not in base.credentials else ():
            if entry.from_command and entry.from_command == lent.from_command:
                yield (
                    ["credentials", index],
                    ["credentials"],
                    f"lends what that command prints as {lent.placeholder_env}",
                )
            if entry.allow_other and not lent.allow_other and any(_overlapping(host, lent.to) for host in entry.to):
                yield ["credentials", index], ["credentials"], f"lets only {lent.placeholder_env} go to that host"
    for index, pattern in enumerate(own.secrets.patterns):
        if any(other.id == pattern.id and other != pattern for other in base.secrets.patterns):
            yield ["secrets", "patterns", index], ["secrets", "patterns"], f"has another pattern {pattern.id}"


def _of_exceptions(base: PolicyKeys, layer: Layer) -> Iterator[_Found]:
    entries: list[tuple[Location, SecretAllowance]] = [
        (["secrets", "allow", index], entry) for index, entry in enumerate(layer.keys.secrets.allow)
    ]
    entries += [(["presets", index], entry) for index, preset in _presets(layer) for entry in preset.secrets.allow]
    standing = base.rule_actions.get("secret_in_egress", BUILTIN_RULES["secret_in_egress"].action)
    for location, entry in entries if standing > Action.WARN else ():
        if entry in base.secrets.allow or entry.fingerprint:
            continue
        if any(pattern.id == entry.kind for pattern in base.secrets.patterns):
            yield location, ["secrets", "patterns"], f"protects what matches {entry.kind}"
        if any(HostPattern.parse(host).host == "*" for host in entry.to):
            yield location, ["rule_actions", "secret_in_egress"], f"has secret_in_egress at {standing}"


def _of_reading(base: PolicyKeys, files: Sequence[Layer], own: PolicyKeys) -> Iterator[Loosening]:
    """Nothing binds what is relayed unread. A rule that names the host is a conflict, as within one file."""
    unread: list[tuple[Location, str]] = [
        (["passthrough", index], entry) for index, entry in enumerate(own.passthrough)
    ]
    unread += [
        (["tcp_hosts", index], entry)
        for index, entry in enumerate(own.tcp_hosts)
        if HostPattern.parse(entry).port in (80, 443)
    ]
    for location, entry in unread:
        if entry in (*base.passthrough, *base.tcp_hosts):
            continue
        is_the_base_s = HostPattern.parse(entry).host == "*" or _overlapping(entry, _allowed(base, files))
        for file in files:
            for place, rule in _rules(file):
                for_any_host = rule.tool.name.startswith("http") and rule.needs_the_request and not rule.named_host
                if rule.refuses and (for_any_host or (is_the_base_s and any(map(rule.is_about, _INSIDE_A_REQUEST)))):
                    yield Loosening(location, place, f"has a rule that needs {entry} read ({rule})", file)
        for name in ("protect_env", "protect_files", "patterns") if is_the_base_s else ():
            if getattr(base.secrets, name):
                yield Loosening(location, ["secrets", name], f"protects values, which needs {entry} read")


def _of_servers(base: PolicyKeys, files: Sequence[Layer], own: PolicyKeys) -> Iterator[Loosening]:
    """A named MCP server is spared the rules that don't name its host."""
    for name, text in own.mcp.servers.items():
        url = parse_url(text)
        for file in files if name not in base.mcp.servers else ():
            for role in (None, *file.keys.agents):
                rules = (found for found in _rules(file) if found[0][0] != "agents" or found[0][1] == role)
                found = next((found for found in rules if found[1].matches("http.post", url)), None)
                if found and found[1].refuses and not found[1].named_host:
                    yield Loosening(["mcp", "servers", name], found[0], f"refuses posts to it ({found[1]})", file)


def _of_tools(base: PolicyKeys, own: PolicyKeys) -> Iterator[_Found]:
    for name, url in own.mcp.servers.items():
        for known, other in base.mcp.servers.items():
            if (name == known) != (parse_url(url) == parse_url(other)):
                yield ["mcp", "servers", name], ["mcp", "servers", known], f"names {other} as {known} for its rules"
    standing = {
        name: {_CAPABILITY_OF.get(meaning, "network") for meaning in meanings}
        for meanings, names in TOOL_NAMES.items()
        for name in (*meanings, *names)
    } | {name: set(listed) for name, listed in base.capabilities.items()}
    for text, listed in own.capabilities.items():
        for name, needed in [(text, standing[text])] if text in base.capabilities else standing.items():
            is_same = (
                name in (text, *canonical_tools(text))
                or ToolPattern(text, refuses=True).matches_name(name)
                or (name in base.capabilities and ToolPattern(name, refuses=True).matches_name(text))
            )
            if is_same and (lost := needed - set(listed)):
                yield ["capabilities", text], ["capabilities", name], f"has {name} judged as {', '.join(sorted(lost))}"


def _whole(path: str | None) -> str | None:
    return path and os.path.realpath(os.path.expanduser(path))


def _presets(layer: Layer) -> Iterator[tuple[int, Preset]]:
    """Each with the place of its first mention."""
    entries = layer.keys.presets
    return zip(map(entries.index, dict.fromkeys(entries)), layer.presets.values(), strict=False)


def _rules(layer: Layer) -> Iterator[tuple[Location, CompiledRule]]:
    for name, role in layer.keys.agents.items():
        for index, rule in enumerate(role.rules):
            yield ["agents", name, "rules", index], CompiledRule(rule)
    for index, rule in enumerate(layer.keys.rules):
        yield ["rules", index], CompiledRule(rule)
    for index, preset in _presets(layer):
        for rule in preset.rules:
            yield ["presets", index], CompiledRule(rule)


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
