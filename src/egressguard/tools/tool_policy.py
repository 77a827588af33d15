"""Tool settings written in Python, for use with or without a policy file."""

from collections.abc import Iterable, Mapping
from typing import Any

from egressguard.core.decision import Action, Finding, finding
from egressguard.destinations import BadDestination, HostList, HostPattern, is_exfil_service
from egressguard.policy import Policy, PolicyError, Resource


class ToolPolicy:
    """Alone, it allows whatever no built-in rule objects to. Beside a policy file, both sets of lists apply.

    For `allowlist` and `egress_allowlist`, None means no list, and an empty list allows nothing.
    """

    def __init__(
        self,
        *,
        allowlist: Iterable[str] | None = None,
        denylist: Iterable[str] = (),
        egress_allowlist: Iterable[str] | None = None,
        capabilities: Mapping[str, Iterable[str]] | None = None,
        capability_actions: Mapping[str, Action | str] | None = None,
        remote_tools: Iterable[str] = (),
        rule_actions: Mapping[str, Action | str] | None = None,
    ) -> None:
        self.allowlist = None if allowlist is None else _listed("allowlist", allowlist)
        self.denylist = _listed("denylist", denylist)
        self.egress_allowlist = None if egress_allowlist is None else _listed("egress_allowlist", egress_allowlist)
        self._own = Policy(
            name="tool-policy",
            default_action=Action.ALLOW,
            allowed_tools=self.allowlist,
            blocked_tools=self.denylist,
            capabilities={
                tool: _listed(f"capabilities[{tool!r}]", listed) for tool, listed in (capabilities or {}).items()
            },
            capability_actions=capability_actions,
            remote_tools=_listed("remote_tools", remote_tools),
            rule_actions=rule_actions,
        )
        entries = [wide for entry in self.egress_allowlist or () for wide in _with_subdomains(entry)]
        self._hosts = HostList(entries, all_ports=True)
        self._services = HostList([e for e in entries if is_exfil_service(HostPattern.parse(e).host)], all_ports=True)

    def merged_into(self, policy: Policy | None) -> Policy:
        """The policy with these capabilities and actions. Where both set an action, the stricter one stands."""
        own = self._own
        base = policy or Policy(name=own.name, default_action=Action.ALLOW)
        keys: dict[str, Any] = {"capabilities": own.capabilities | base.capabilities}
        keys["remote_tools"] = [*own.remote_tools, *base.remote_tools]
        for name in ("capability_actions", "rule_actions"):
            theirs = getattr(base, name)
            keys[name] = theirs | {key: max(item, theirs.get(key, item)) for key, item in getattr(own, name).items()}
        return base.model_copy(update=keys)

    def judge_tool(self, tool: str, resources: list[Resource]) -> list[Finding]:
        findings = self._own.ruleset().judge_tool_lists(tool, resources)
        if self.allowlist == ():
            findings.append(finding("tool_not_allowed", "the allowlist is empty", "tool"))
        return findings

    def allows_host(self, host: str, port: int | None) -> bool:
        return self.egress_allowlist is None or self._hosts.matches(host, port)

    def names_service(self, host: str) -> bool:
        return self._services.matches(host)


def _listed(name: str, values: Iterable[str]) -> tuple[str, ...]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise PolicyError(f"{name}: expected a list, such as [{values!r}]")
    return tuple(values)


def _with_subdomains(entry: str) -> list[str]:
    try:
        pattern = HostPattern.parse(str(entry))
    except BadDestination as error:
        raise PolicyError(f"egress_allowlist: {entry!r}: {error}") from None
    if pattern.network or pattern.host.startswith("*"):
        return [entry]
    return [entry, f"*.{pattern.host}:{pattern.port or '*'}"]
