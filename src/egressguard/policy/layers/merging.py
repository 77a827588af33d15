"""How a file adds to its bases. It may add hosts, rules and roles, and may only tighten what they set.

The built-in policy of `run` is no base. The project's and the user's files may loosen it, and it yields to every base.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from pydantic import BaseModel

from egressguard.core.decision import Action
from egressguard.policy.document import Location
from egressguard.policy.keys import PolicyKeys
from egressguard.policy.layers import BUILT_IN, PROJECT, USER, Layer
from egressguard.policy.layers.loosening import Loosening, is_set, loosenings
from egressguard.policy.values import OWN, merge_of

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


def merged(layers: Sequence[Layer]) -> tuple[dict[str, Any], list[Layer]]:
    """The keys and the files in force. Raises PolicyError, naming both places, where a file would loosen a base."""
    built_in = next((layer for layer in layers if layer.kind == BUILT_IN), None)
    if built_in is None:
        keys = _under_bases(layers)
    else:
        bases = [layer for layer in layers if layer.kind not in (BUILT_IN, PROJECT, USER)]
        additions = [layer for layer in layers if layer.kind in (PROJECT, USER)]
        for layer in additions:
            _under_bases([*bases, layer])
        layers = [*bases, _yielding(built_in, bases), *additions]
        keys = reduce(_joined, (layer.keys for layer in layers))
    return {name: getattr(keys, name) for name in keys.model_fields_set}, list(layers)


def _yielding(layer: Layer, bases: Sequence[Layer]) -> Layer:
    """Without whatever would loosen the bases."""
    if not bases:
        return layer
    dropped = {tuple(found.location) for found in loosenings(_under_bases(bases), bases, layer)}
    keys = PolicyKeys.model_validate(_without(layer.keys.model_dump(by_alias=True, exclude_unset=True), dropped))
    return replace(layer, keys=keys, presets={name: layer.presets[name] for name in keys.presets})


def _without(value: Any, dropped: set[tuple[str | int, ...]], here: tuple[str | int, ...] = ()) -> Any:
    if isinstance(value, list):
        return [item for index, item in enumerate(value) if (*here, index) not in dropped]
    if isinstance(value, dict):
        kept = [key for key in value if (*here, key) not in dropped]
        return {key: _without(value[key], dropped, (*here, key)) for key in kept}
    return value


def _under_bases(layers: Sequence[Layer]) -> PolicyKeys:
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
    return keys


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
