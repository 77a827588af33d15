"""`run --explain`: what a command could write, what it couldn't see, and what is open to it."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from egressguard.core.log import printable
from egressguard.policy import Ruleset
from egressguard.policy.layers import BUILT_IN, Layer
from egressguard.sandbox.files.mounts import Access, real
from egressguard.sandbox.files.view import View
from egressguard.sandbox.isolation import Isolation
from egressguard.sandbox.plan import Plan
from egressguard.sandbox.record import openings
from egressguard.traffic.user_secrets import UserSecrets

_OPENINGS = {
    "host_ports": "localhost:{} of this machine",
    "publish": "the command's localhost:{}, from this machine",
    "sockets": "the socket {}",
    "tcp_hosts": "{}",
}
_COVERED = (Access.PRIVATE, Access.EMPTIED, Access.HIDDEN)


def explain(plan: Plan, command: Sequence[str]) -> list[str]:
    isolation, ruleset = Isolation.rehearsal(plan, command), plan.policy.ruleset(plan.role)
    view = isolation.view
    layers = view.mounts.layers

    def having(*kinds: Access) -> list[Path]:
        return [layer.path for layer in layers if layer.access in kinds]

    outer = {layer.path: view.mounts.over(layer.path.parent).access for layer in layers}
    writable: list[object] = ["all that you can write: the policy has `sandbox: false`"]
    read_only: list[object] = [
        path for path in having(Access.READ) if outer[path] is Access.WRITE or path in view.listed["read_only"]
    ]
    reviewed: list[object] = [*sorted(isolation.places.uncopied)]
    if view.is_contained:
        writable = [*having(Access.WRITE)]
        read_only.append("everything else")
        reviewed.append("any new file that runs later, such as .mcp.json")
    sections: dict[str, Iterable[object]] = {
        "Writable": writable,
        f"Hidden, with the sandbox's own in its place, kept in {view.folder}": [
            layer.path for layer in layers if layer.access is Access.PRIVATE and not layer.lower
        ],
        "Caches, whose changes stay in the sandbox": [layer.path for layer in layers if layer.lower],
        "Read-only": read_only,
        "Private copies, whose changes may be held": [place.real for place in isolation.places.copies],
        "Looked at when the run ends": reviewed,
        "Hidden": having(Access.EMPTIED, Access.HIDDEN),
        "Shown": dict.fromkeys(
            [*view.listed["show"], *(path for path in having(Access.READ) if outer[path] in _COVERED)]
        ),
        "Left out": view.missing,
        "Open through the proxy": _hosts(ruleset) or ["what the policy's rules and default_action allow"],
        "Open for downloads, since your package managers use them": ruleset.downloads.areas,
        "Accounts on GitHub that take writes": [
            *(f"{name}, a remote of the project" for name in ruleset.remotes),
            *(_from(layer, name, ruleset) for layer in ruleset.layers for name in layer.keys.accounts.github),
        ]
        or ["none"],
        "Secrets that are known by value": UserSecrets(plan.policy.own_profiles).names() or ["none"],
        "Open, and unscanned": _openings(ruleset, view) or ["nothing"],
    }
    if len(ruleset.layers) > 1:
        sections = {"Layers": _layers(ruleset), **sections}
    listed: dict[object, Layer] = {
        _path(text): layer
        for layer in reversed(ruleset.layers)
        for key in ("write", "read_only", "hide", "show")
        for text in getattr(layer.keys.sandbox, key, ())
    }
    lines = []
    if view.agent and view.is_contained:
        lines.append(f"The agent is {view.agent}, so its folder and login are open to it.")
    for heading, items in sections.items():
        rows = [printable(f"  {_from(listed.get(item), item, ruleset)}") for item in items]
        if rows:
            lines += [f"{heading}:", *rows]
    return lines


def _from(layer: Layer | None, item: object, ruleset: Ruleset) -> str:
    if layer is None or len(ruleset.layers) == 1:
        return str(item)
    return f"{item}  ({layer.title})"


def _layers(ruleset: Ruleset) -> list[str]:
    rows = []
    for layer in ruleset.layers:
        if layer.kind == BUILT_IN:
            rows.append(f"{layer.title}: the coding-agent template")
        elif layer.kind:
            rows.append(f"{layer.title}: {layer.name}")
        else:
            rows.append(layer.name)
    return rows


def _hosts(ruleset: Ruleset) -> list[str]:
    first: dict[str, Layer] = {}
    for layer in ruleset.layers:
        entries = list(layer.keys.allowed_domains)
        if role := layer.keys.agents.get(ruleset.role or ""):
            entries += role.allowed_domains
        for preset in layer.presets.values():
            entries += preset.allowed_domains + preset.shared_domains
        for entry in entries:
            first.setdefault(entry, layer)
    return [_from(layer, entry, ruleset) for entry, layer in first.items()]


def _openings(ruleset: Ruleset, view: View) -> list[str]:
    rows = []
    for layer in ruleset.layers:
        opened = openings(layer.keys)
        opened["sockets"] = [path for path in map(_path, opened.get("sockets", ())) if path in view.listed["sockets"]]
        rows += [_from(layer, _OPENINGS[key].format(item), ruleset) for key, items in opened.items() for item in items]
    return rows


def _path(text: str) -> Path:
    return real(os.path.expanduser(os.path.expandvars(text)))
