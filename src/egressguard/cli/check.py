"""`check` and `explain`: what a policy says about one call, with nothing run and nothing sent."""

import json
import os
import sys
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from egressguard.audit.display import printable
from egressguard.cli.options import AsJson, KeysDir, State, StateDir
from egressguard.core.decision import Action, Decision, Severity, decide, finding
from egressguard.core.errors import UsageError
from egressguard.destinations import BadDestination, is_address, parse_url
from egressguard.policy import Policy, Ruleset
from egressguard.policy.ruleset import NAMED_ONLY, PUSH_TOOL
from egressguard.state.folder import Keys
from egressguard.tools.call import ToolCall
from egressguard.tools.guard import Guard
from egressguard.tools.network import typed_host
from egressguard.tools.risk import overall_risk, request_risk
from egressguard.traffic.pipeline import Judging
from egressguard.traffic.request import Request
from egressguard.traffic.secrets import Secrets

File = Annotated[Path, Argument(metavar="FILE", help="The policy.")]
ToolName = Annotated[str, Option(metavar="T", help="Such as shell, fs.read, http.get or git.push.")]
Target = Annotated[str, Option(metavar="R", help="The command, path, URL or ref.")]
Role = Annotated[str | None, Option(metavar="ROLE", help="A role under `agents` in the policy.")]
Root = Annotated[
    Path | None, Option(metavar="DIR", help="Where relative paths start. Default: models.root, or the working folder.")
]


def check(
    file: File,
    tool: ToolName,
    resource: Target = "",
    agent: Role = None,
    root: Root = None,
    as_json: AsJson = False,
    state_dir: StateDir = None,
    keys_dir: KeysDir = None,
) -> None:
    """Judge one tool call or request. Exits 0 if it is allowed and 1 if it is not."""
    decision, _ = _judge(file, ToolCall(tool, resource), agent, root, _key(state_dir, keys_dir))
    _finish(decision, None, as_json)


def explain(
    file: File,
    tool: ToolName,
    resource: Target = "",
    agent: Role = None,
    root: Root = None,
    as_json: AsJson = False,
    state_dir: StateDir = None,
    keys_dir: KeysDir = None,
) -> None:
    """Judge one call and show each step that was tried. Exits as `check` does."""
    _finish(*_judge(file, ToolCall(tool, resource), agent, root, _key(state_dir, keys_dir)), as_json)


def _key(state_dir: Path | None, keys_dir: Path | None) -> bytes:
    """With the proxy's key, fingerprints are the proxy's too. Without one, they hold for this run alone."""
    try:
        keys = Keys.find(State(state_dir, keys_dir).keys_dir)
    except UsageError:
        if state_dir or keys_dir:
            raise
        keys = None
    return keys.fingerprint if keys else os.urandom(32)


def _judge(file: Path, call: ToolCall, role: str | None, root: Path | None, key: bytes) -> tuple[Decision, list[str]]:
    if not call.tool.strip():
        raise UsageError("--tool is empty; name a tool, such as shell, fs.read or http.get")
    if root and not root.is_dir():
        raise UsageError(f"--root {root}: there is no such folder")
    policy = Policy.from_file(file)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        guard = Guard(policy, agent=role, root=root or policy.models.root, fingerprint_key=key)
    for warning in caught:
        print(f"egressguard: warning: {printable(str(warning.message))}", file=sys.stderr)
    decision, steps = guard.explain(call)
    name = call.tool.strip().lower()
    family, _, method = name.partition(".")
    if name not in NAMED_ONLY and not (family == "http" and method.isalpha()):
        return decision, steps
    ruleset, secrets = policy.ruleset(role), Secrets.load(policy, key, strict=False)
    if name in NAMED_ONLY:
        return _named_as_the_proxy(ruleset, name, call.resource.strip(), secrets)
    proxied = _as_the_proxy(ruleset, method.upper(), call.resource, secrets)
    if (proxied.action, proxied.rule_id) != (decision.action, decision.rule_id):
        steps.append(f"in the agent's process, the library would {decision.action} it ({decision.rule_id})")
    return proxied, steps


def _named_as_the_proxy(ruleset: Ruleset, tool: str, text: str, secrets: Secrets) -> tuple[Decision, list[str]]:
    """A ref, a GraphQL field or a provider's tool alone. The request that carries it is judged as http.post."""
    if tool == PUSH_TOOL and not text:
        raise UsageError("--resource is empty; name the ref to push, such as main or refs/tags/v1")
    if tool == PUSH_TOOL and not text.startswith("refs/"):
        text = f"refs/heads/{text}"  # as git sends a branch
    steps, mask = [f"rules that name {tool}, for {text or 'any resource'}"], secrets.scanner.mask
    outcome = ruleset.judge_named(tool, text, steps)
    findings = ruleset.weigh(outcome.findings)
    findings = [item.masked(mask) for item in findings]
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
    judging = Judging(Request(method, url, typed_host=typed_host(text) or None), ruleset, secrets)
    if is_address(url.host):
        judging.addresses([url.host])
    judging.head()
    if 0 in (limits.max_requests, limits.requests_per_minute):
        judging.seen.append(finding("limit_exceeded", "limits allows no request"))
    if f".{url.host}".endswith(".localhost"):  # RFC 6761 fixes what these names resolve to
        judging.addresses(["127.0.0.1"])
    return replace(judging.decision(), risk=overall_risk(request_risk(method), judging.findings))


def _finish(decision: Decision, steps: list[str] | None, as_json: bool) -> None:
    if as_json:
        print(json.dumps(decision.to_dict() | ({} if steps is None else {"steps": steps}), indent=2))
    else:
        lines = [f"{number:>3}. {step}" for number, step in enumerate(steps or (), 1)] + [""] * bool(steps)
        verdict = "allowed" if decision.allowed else "needs review" if decision.needs_review else "denied"
        monitored = f" in monitor mode (enforcing would {decision.would_be} it)" if decision.would_be else ""
        lines += [f"{verdict}{monitored}: {decision.reason}", f"  rule: {decision.rule_id}", f"  risk: {decision.risk}"]
        others = [item for item in decision.findings if item.message != decision.reason]
        lines += [f"  also: {item.rule} ({item.action}): {item.message}" for item in others]
        print("\n".join(map(printable, lines)))
    raise Exit(0 if decision.allowed else 1)
