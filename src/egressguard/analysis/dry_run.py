"""What a policy says about one call, with nothing run, sent or counted."""

import os
import warnings
from dataclasses import replace
from pathlib import Path

from egressguard.core.decision import Action, Decision, Severity, decide, finding
from egressguard.core.errors import UsageError
from egressguard.core.home import at_home
from egressguard.destinations import BadDestination, is_address, parse_url
from egressguard.policy import Policy, Ruleset
from egressguard.policy.ruleset import NAMED_ONLY, PUSH_TOOL
from egressguard.tools.check import ToolCall, overall_risk, request_risk
from egressguard.tools.guard import Guard
from egressguard.tools.rules.network import typed_host
from egressguard.traffic.pipeline import RequestCheck
from egressguard.traffic.request import Request
from egressguard.traffic.secrets import Secrets


class DryRun:
    def __init__(self, policy: Policy, root: Path | None = None, key: bytes | None = None) -> None:
        """`key` is the one for fingerprints."""
        if root and not root.is_dir():
            raise UsageError(f"--root {root}: there is no such folder")
        self._policy, self._root = policy, root
        self._key = key or os.urandom(32)
        self._secrets = Secrets.load(policy, self._key, strict=False)
        self._guards: dict[str | None, Guard] = {}
        self.warnings, self.mask = self._secrets.warnings, self._secrets.scanner.mask

    def judge(self, call: ToolCall, role: str | None) -> tuple[Decision, list[str]]:
        """The decision and each step. A request is judged as the proxy would, unless it has arguments."""
        root, home = self._policy.folders(role)
        if role not in self._guards:
            with warnings.catch_warnings(action="ignore"), at_home(home):
                self._guards[role] = Guard(self._policy, agent=role, root=self._root or root, fingerprint_key=self._key)
        ruleset, name = self._policy.ruleset(role), call.tool.strip().lower()
        if name in NAMED_ONLY:
            return _named_as_the_proxy(ruleset, name, call.resource.strip(), self._secrets)
        with at_home(home):
            decision, steps = self._guards[role].explain(call)
        family, _, method = name.partition(".")
        if family != "http" or not method.isalpha() or call.arguments:
            return decision, steps
        proxied = _as_the_proxy(ruleset, method.upper(), call.resource, self._secrets)
        if (proxied.action, proxied.rule_id) != (decision.action, decision.rule_id):
            steps.append(f"in the agent's process, the library would {decision.action} it ({decision.rule_id})")
        return proxied, steps


def _named_as_the_proxy(ruleset: Ruleset, tool: str, text: str, secrets: Secrets) -> tuple[Decision, list[str]]:
    """A ref, a GraphQL field or a provider's tool alone. The request that carries it is judged as http.post."""
    if tool == PUSH_TOOL and not text:
        raise UsageError("the resource is empty; name the ref to push, such as main or refs/tags/v1")
    if tool == PUSH_TOOL and not text.startswith("refs/"):
        text = f"refs/heads/{text}"  # as git sends a branch
    mask = secrets.scanner.mask
    steps = [f"rules that name {tool}, for {text or 'any resource'}"]
    outcome = ruleset.judge_named(tool, text, steps)
    findings = [item.masked(mask) for item in ruleset.weigh(outcome.findings)]
    findings = findings or [finding("policy_rule", f"no rule for {tool} refuses it", action=Action.ALLOW)]
    decision = decide(findings, rule=outcome.rule, monitor=ruleset.monitor)
    return replace(decision, risk=Severity.MEDIUM), [mask(step) for step in steps]


def _as_the_proxy(ruleset: Ruleset, method: str, text: str, secrets: Secrets) -> Decision:
    """All that the proxy checks before it looks a name up."""
    limits = ruleset.policy.limits
    try:
        url = parse_url(text, "https")
    except BadDestination as error:
        return decide([finding("request_unreadable", str(error), "URL")])
    check = RequestCheck(Request(method, url, typed_host=typed_host(text) or None), ruleset, secrets)
    if is_address(url.host):
        check.addresses([url.host])
    check.head()
    if 0 in (limits.max_requests, limits.requests_per_minute):
        check.seen.append(finding("limit_exceeded", "limits allows no request"))
    if f".{url.host}".endswith(".localhost"):  # RFC 6761 fixes what these names resolve to
        check.addresses(["127.0.0.1"])
    return replace(check.decision(), risk=overall_risk(request_risk(method), check.findings))
