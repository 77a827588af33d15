"""`run --explain`: what a command could write, what it couldn't see, and what is open to it."""

from collections.abc import Iterable
from pathlib import Path

from egressguard.core.log import printable
from egressguard.policy import Ruleset
from egressguard.sandbox.isolation import Isolation
from egressguard.sandbox.mounts import Access
from egressguard.sandbox.record import openings

_OPENINGS = {
    "host_ports": "localhost:{} of this machine",
    "publish": "the command's localhost:{}, from this machine",
    "sockets": "the socket {}",
    "tcp_hosts": "{}",
}
_WHAT_GIT_CANNOT_DO = """\
Git can't add a worktree in a read-only place: for one beside the project, list ".." under sandbox.write.
A pull can't update a file that is read-only or whose changes are undone: pull outside, or list it there too."""


def explain(isolation: Isolation, ruleset: Ruleset) -> list[str]:
    view, guarding = isolation.view, isolation.guarding
    layers = view.mounts.layers

    def having(*kinds: Access) -> list[Path]:
        return [layer.path for layer in layers if layer.access in kinds]

    outer = {layer.path: view.mounts.over(layer.path.parent).access for layer in layers}
    watched = sorted(point for point in guarding.found.points if guarding.is_watched(point))
    anywhere = ["new git hooks, git settings that name a program, agents' settings, .mcp.json and shell profiles"]
    opened = {**openings(ruleset.policy), "sockets": view.listed["sockets"]}
    hosts = [
        pattern.host + f":{'*' if pattern.any_port else pattern.port}" * bool(pattern.port or pattern.any_port)
        for pattern in ruleset.hosts.allowed.patterns
    ]
    sections: dict[str, Iterable[object]] = {
        "Writable": having(Access.WRITE)
        if view.is_contained
        else ["all that you can write: the policy has no `sandbox`"],
        "Writable, and private to the run": sorted([*having(Access.PRIVATE), *view.overlaid()]),
        "Read-only": [
            *(path for path in having(Access.READ) if outer[path] is Access.WRITE or path in view.listed["read_only"]),
            *["everything else"] * view.is_contained,
        ],
        "Changes are undone": [*watched, *anywhere * view.is_contained],
        "Hidden": having(Access.EMPTIED, Access.HIDDEN),
        "Shown": dict.fromkeys(
            [*view.listed["show"], *(path for path in having(Access.READ) if outer[path] >= Access.EMPTIED)]
        ),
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
    return lines + [_WHAT_GIT_CANNOT_DO] * (view.is_contained and view.repository is not None)
