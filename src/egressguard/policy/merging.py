"""How a file adds to its bases. It may add hosts, rules and roles, and may only tighten what they set."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from pydantic import BaseModel

from egressguard.core.decision import Action
from egressguard.policy.document import Location
from egressguard.policy.keys import PolicyKeys
from egressguard.policy.layers import Layer
from egressguard.policy.loosening import Loosening, is_set, loosenings
from egressguard.policy.merges import OWN, merge_of

_ADDING = {
    "name",
    "description",
    "extends",
    "rules",
    "presets",
    "allowed_domains",
    "private_hosts",
    "passthrough",
    "tcp_hosts",
}


def merged(layers: Sequence[Layer]) -> dict[str, Any]:
    """The keys in force. Raises PolicyError, naming both places, where a file would loosen a base."""
    keys = layers[0].keys
    for count, layer in enumerate(layers[1:], 1):
        for found in loosenings(keys, layers[:count], layer):
            _refuse(layer, found, layers[:count], layers[0])
        keys = _joined(keys, layer.keys)
    for count, base in enumerate(layers[:-1]):
        if not _only_adds(base.keys):
            files = [item for item in layers[:count] if item.name in base.bases] + [base]
            for earlier in (item for item in layers[:count] if item.name not in base.bases):
                for found in _left_in_force(earlier, files, keys):
                    _refuse(earlier, found, files, base, f"; if that is meant, have {base.name} extend this file")
    return {name: getattr(keys, name) for name in keys.model_fields_set}


def _refuse(layer: Layer, found: Loosening, files: Sequence[Layer], by_default: Layer, advice: str = "") -> None:
    base = found.base or next((item for item in reversed(files) if is_set(item.keys, found.in_base)), by_default)
    layer.fail(found.location, f"this would loosen the base, where {base.place(found.in_base)} {found.says}{advice}")


def _only_adds(keys: PolicyKeys) -> bool:
    """Such a file is a list of hosts and permissions, and leaves the settings to others."""
    return keys.model_fields_set <= _ADDING and all(rule.action is Action.ALLOW for rule in keys.rules)


def _left_in_force(earlier: Layer, files: Sequence[Layer], final: PolicyKeys) -> Iterator[Loosening]:
    """How a file loosens a base that is listed after it, unless something later has tightened that again."""
    for found in loosenings(reduce(_joined, (item.keys for item in files)), files, earlier):
        if found.in_base[0] == "blocked_domains" and found.in_base[1] != "*":
            continue  # blocked beats allowed
        is_an_entry = any(isinstance(step, int) for step in found.location)
        if is_an_entry or _at(final, found.location) == _at(earlier.keys, found.location):
            yield found


def _at(value: Any, location: Location) -> Any:
    for step in location:
        value = dict(value)[step]
    return value


def _joined(base: Any, own: Any) -> Any:
    if isinstance(base, list):
        return [*own, *(item for item in base if item not in own)]  # so that an index holds in the last file
    if isinstance(base, dict):
        joined = {**base, **own}
        for key, item in base.items():
            if key in own:
                joined[key] = _joined(item, own[key])
            elif isinstance(item, BaseModel):
                joined[key] = _joined(item, type(item)())  # it leaves behind what is never inherited
        return joined
    if not (isinstance(base, BaseModel) and isinstance(own, BaseModel)):
        return own
    changes = {}
    for name, value in own:
        if merge_of(type(own), name) is OWN:
            changes[name] = value
        elif name in own.model_fields_set or name == "agents":
            changes[name] = _joined(getattr(base, name), value)
    return base.model_copy(update=changes)
