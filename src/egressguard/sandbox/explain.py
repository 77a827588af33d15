"""`run --explain`: what a command could write, what it couldn't see, and what is open to it."""

from collections.abc import Iterable
from pathlib import Path

from egressguard.core.log import printable
from egressguard.policy import Ruleset
from egressguard.sandbox.files.mounts import Access
from egressguard.sandbox.isolation import Isolation
from egressguard.sandbox.record import openings

_OPENINGS = {
    "host_ports": "localhost:{} of this machine",
    "publish": "the command's localhost:{}, from this machine",
    "sockets": "the socket {}",
    "tcp_hosts": "{}",
}
_COVERED = (Access.PRIVATE, Access.EMPTIED, Access.HIDDEN)


def explain(isolation: Isolation, ruleset: Ruleset) -> list[str]:
    view = isolation.view
    layers = view.mounts.layers

    def having(*kinds: Access) -> list[Path]:
        return [layer.path for layer in layers if layer.access in kinds]

    outer = {layer.path: view.mounts.over(layer.path.parent).access for layer in layers}
    anywhere = ["any new file that runs later, such as .mcp.json"]
    opened = {**openings(ruleset.policy), "sockets": view.listed["sockets"]}
    hosts = [
        pattern.host + f":{'*' if pattern.any_port else pattern.port}" * bool(pattern.port or pattern.any_port)
        for pattern in ruleset.hosts.allowed.patterns
    ]
    sections: dict[str, Iterable[object]] = {
        "Writable": having(Access.WRITE)
        if view.is_contained
        else ["all that you can write: the policy has `sandbox: false`"],
        f"Hidden, with the sandbox's own in its place, kept in {view.folder}": [
            layer.path for layer in layers if layer.access is Access.PRIVATE and not layer.lower
        ],
        "Caches, whose changes stay in the sandbox": [layer.path for layer in layers if layer.lower],
        "Read-only": [
            *(path for path in having(Access.READ) if outer[path] is Access.WRITE or path in view.listed["read_only"]),
            *["everything else"] * view.is_contained,
        ],
        "Private copies, whose changes may be held": [place.real for place in isolation.places.copies],
        "Looked at when the run ends": [*sorted(isolation.places.uncopied), *anywhere * view.is_contained],
        "Hidden": having(Access.EMPTIED, Access.HIDDEN),
        "Shown": dict.fromkeys(
            [*view.listed["show"], *(path for path in having(Access.READ) if outer[path] in _COVERED)]
        ),
        "Left out": view.missing,
        "Open through the proxy": dict.fromkeys(hosts or ["what the policy's rules and default_action allow"]),
        "Accounts on GitHub that take writes": [
            *(f"{name}, a remote of the project" for name in ruleset.remotes),
            *ruleset.policy.accounts.github,
        ]
        or ["none"],
        "Open, and unscanned": [_OPENINGS[key].format(item) for key, items in opened.items() for item in items]
        or ["nothing"],
    }
    lines = [f"The agent is {view.agent}, so its folder and login are open to it."] * bool(
        view.agent and view.is_contained
    )
    for heading, items in sections.items():
        rows = [printable(f"  {item}") for item in items]
        lines += [f"{heading}:", *rows] * bool(rows)
    return lines
