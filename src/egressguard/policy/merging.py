"""How a file adds to its bases. It may add hosts, rules and roles, and may only tighten what they set."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel

from egressguard.core.decision import Action
from egressguard.core.rules import BUILTIN_RULES
from egressguard.destinations import HostPattern, parse_url
from egressguard.policy.document import Location
from egressguard.policy.keys import Keys
from egressguard.policy.layers import Layer
from egressguard.policy.models import TOOL_CALL_SETTINGS
from egressguard.policy.patterns import ToolPattern
from egressguard.policy.schema import Role
from egressguard.policy.tool_names import TOOL_NAMES

_OWN = ("rules", "extends")  # each file's rules are matched apart, so these stay the last file's own
_OPENINGS = ("write", "show", "host_ports", "publish", "sockets")
_CAPABILITY_OF = {"shell": "exec", "fs.read": "read", "fs.write": "write", "fs.delete": "write"}

Loosening = tuple[Location, Location, str]  # its place in the file and in the base, and what the base says


def merged(layers: Sequence[Layer]) -> dict[str, Any]:
    """The keys in force. Raises PolicyError, naming both places, where a file would loosen one before it."""
    keys = layers[0].keys
    for count, layer in enumerate(layers[1:], 1):
        for location, in_base, says in _loosenings(keys, layer):
            # A default stands too, and is the first base's.
            setting = next((item for item in reversed(layers[:count]) if _is_set(item.keys, in_base)), layers[0])
            layer.fail(location, f"this would loosen the base, where {setting.place(in_base)} {says}")
        keys = _joined(keys, layer.keys)
    return {name: getattr(keys, name) for name in keys.model_fields_set}


def _joined(base: Any, own: Any) -> Any:
    if isinstance(base, list):
        return [*own, *(item for item in base if item not in own)]  # so that an index holds in the last file
    if isinstance(base, dict):
        joined = {key: _joined(base[key], item) if key in base else item for key, item in own.items()}
        return {key: _joined(item, Role()) if isinstance(item, Role) else item for key, item in base.items()} | joined
    if not (isinstance(base, BaseModel) and isinstance(own, BaseModel)):
        return own
    names = own.model_fields_set | (type(own).model_fields.keys() & {*_OWN, "agents"})
    return base.model_copy(
        update={
            name: getattr(own, name) if name in _OWN else _joined(getattr(base, name), getattr(own, name))
            for name in names
        }
    )


def _is_set(value: Any, location: Location) -> bool:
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


def _loosenings(base: Keys, layer: Layer) -> Iterator[Loosening]:
    own = layer.keys
    yield from _of_settings(base, own)
    yield from _of_actions(base, own)
    yield from _of_hosts(base, layer)
    yield from _of_secrets(base, own)
    yield from _of_tools(base, own)


def _of_settings(base: Keys, own: Keys) -> Iterator[Loosening]:
    if _is_set(own, ["mode"]) and (own.mode, base.mode) == ("monitor", "enforce"):
        yield ["mode"], ["mode"], "has mode: enforce"
    for name, role in own.agents.items():
        known = base.agents[name].mode if name in base.agents else None
        if _is_set(role, ["mode"]) and (role.mode or base.mode, known or base.mode) == ("monitor", "enforce"):
            yield ["agents", name, "mode"], ["agents", name, "mode"] if known else ["mode"], "has mode: enforce"
    counts = [([name], getattr(base, name), getattr(own, name)) for name in ("max_tool_calls", "max_executions")]
    counts += [(["limits", name], most, getattr(own.limits, name)) for name, most in base.limits]
    for location, most, wanted in counts:
        if (
            _is_set(base, location)
            and _is_set(own, location)
            and most is not None
            and (wanted is None or wanted > most)
        ):
            yield location, location, f"has {location[-1]}: {most}"
    location, setting = ["models", "tool_calls"], base.models.tool_calls
    if _is_set(own, location) and TOOL_CALL_SETTINGS.index(own.models.tool_calls) < TOOL_CALL_SETTINGS.index(setting):
        yield location, location, f"has tool_calls: {setting}"
    if base.models.root and _is_set(own, location := ["models", "root"]) and own.models.root != base.models.root:
        yield location, location, f"has root: {base.models.root}, from which its rules' paths start"
    location = ["identity", "require"]
    is_required = bool(base.agents) if base.identity.require is None else base.identity.require
    if is_required and _is_set(own, location) and not own.identity.require:
        yield location, location if base.identity.require else ["agents"], "requires an identity"
    for name in _OPENINGS if base.sandbox and own.sandbox else ():
        for index, entry in enumerate(getattr(own.sandbox, name)):
            if entry not in getattr(base.sandbox, name):
                yield ["sandbox", name, index], ["sandbox"], f"sets the sandbox, and does not open {entry}"


def _of_actions(base: Keys, own: Keys) -> Iterator[Loosening]:
    location = ["default_action"]
    if _is_set(base, location) and _is_set(own, location) and own.default_action < base.default_action:
        yield location, location, f"has default_action: {base.default_action}"
    for rule, action in own.rule_actions.items():
        if action < (standing := base.rule_actions.get(rule, BUILTIN_RULES[rule].action)):
            yield ["rule_actions", rule], ["rule_actions", rule], f"has {rule} at {standing}"
    for name, action in own.capability_actions.items():
        if action < (standing := base.capability_actions.get(name, Action.ALLOW)):
            yield ["capability_actions", name], ["capability_actions", name], f"has {name} at {standing}"


def _of_hosts(base: Keys, layer: Layer) -> Iterator[Loosening]:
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
    for name, preset in layer.presets.items():
        added += [
            (["presets"], entry) for entry in preset.allowed_domains + preset.shared_domains if name not in base.presets
        ]
    blocked = {entry: HostPattern.parse(entry) for entry in base.blocked_domains}
    for location, entry in added if blocked else ():
        wanted = HostPattern.parse(entry)
        for written, pattern in blocked.items():
            is_covered = pattern.covers_host(wanted.host.partition("/")[0].replace("*", "x"))
            # "*" blocks only what the base does not allow, so with it any further host is a loosening.
            is_lifted = entry not in base.allowed_domains if pattern.host == "*" else location != ["presets"]
            if is_covered and is_lifted and pattern.port in (None, wanted.port):
                yield location, ["blocked_domains", written], f"blocks {written}"


def _of_secrets(base: Keys, own: Keys) -> Iterator[Loosening]:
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
    for index, pattern in enumerate(own.secrets.patterns):
        if any(other.id == pattern.id and other != pattern for other in base.secrets.patterns):
            yield ["secrets", "patterns", index], ["secrets", "patterns"], f"has another pattern {pattern.id}"


def _of_tools(base: Keys, own: Keys) -> Iterator[Loosening]:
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
        for name, needed in standing.items():
            is_same = ToolPattern(text, refuses=True).matches_name(name) or (
                name in base.capabilities and ToolPattern(name, refuses=True).matches_name(text)
            )
            if is_same and (lost := needed - set(listed)):
                yield ["capabilities", text], ["capabilities", name], f"has {name} judged as {', '.join(sorted(lost))}"


def _whole(path: str | None) -> str | None:
    return path and os.path.realpath(os.path.expanduser(path))
