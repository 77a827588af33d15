"""The vocabulary that every layer shares: findings, and the decision that they come to."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol
from urllib.parse import quote, urlsplit

from egressguard.core.levels import Action, Severity
from egressguard.core.rules import BUILTIN_RULES

__all__ = ["RESULT", "Action", "Decision", "Finding", "MatchedRule", "Severity", "decide", "finding", "new_id"]


@dataclass(frozen=True, slots=True)
class Finding:
    """One thing that one rule saw. It never holds a raw secret. `message` is for people; code reads the fields."""

    rule: str
    severity: Severity
    action: Action
    message: str
    where: str = ""
    kind: str | None = None
    fingerprint: str | None = None
    host: str | None = None  # set where it is not the call's own, as for a URL that a provider is told to fetch
    address: str | None = None  # what the host resolved to
    limit: str | None = None  # the key under `limits` that was reached
    tool: str | None = None  # with `resource`, a further call that this one stands for, such as git.push of a ref
    resource: str | None = None

    def masked(self, mask: Callable[[str], str]) -> "Finding":
        """For a finding that quotes the traffic."""
        quoted = {
            name: mask(text) for name in ("message", "where", "host", "resource") if (text := getattr(self, name))
        }
        return replace(self, **quoted)  # type: ignore[arg-type]

    def to_dict(self) -> dict[str, str]:
        fields = {name: value for name in self.__slots__ if (value := getattr(self, name)) is not None}
        return {**fields, "severity": self.severity.value, "action": self.action.value}


def finding(rule: str, message: str, where: str = "", *, action: Action | None = None, **fields: str | None) -> Finding:
    """A finding of a built-in rule, with that rule's severity and, unless given, its default action."""
    builtin = BUILTIN_RULES[rule]
    return Finding(rule, builtin.severity, action or builtin.action, message, where, **fields)


def unredacted(findings: Iterable[Finding]) -> list[Finding]:
    """Where nothing can be redacted, a rule that `rule_actions` set to redact acts as it does by default."""
    return [
        replace(item, action=max(BUILTIN_RULES[item.rule].action, Action.REVIEW))
        if item.action is Action.REDACT
        else item
        for item in findings
    ]


class MatchedRule(Protocol):
    """The rule of a policy that decided a call."""

    @property
    def action(self) -> Action: ...
    @property
    def tool(self) -> str: ...
    @property
    def resource(self) -> str: ...
    @property
    def description(self) -> str: ...


RESULT = "(result)"  # the resource of a decision about what a tool returned


def new_id() -> str:
    return os.urandom(8).hex()


_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")


@dataclass(frozen=True, slots=True)
class Decision:
    """What happens to one call or request, and why."""

    action: Action
    reason: str = ""
    risk: Severity = Severity.LOW
    rule: MatchedRule | None = None
    rule_id: str | None = None
    findings: tuple[Finding, ...] = ()
    would_be: Action | None = None  # set in monitor mode, where enforcing would have done something else
    id: str = field(default_factory=new_id)
    session: str | None = None
    approval: str | None = None  # the id of the approval that this decision waits for, or used

    @property
    def allowed(self) -> bool:
        return self.action.rank < Action.REVIEW.rank

    @property
    def denied(self) -> bool:
        return not self.allowed

    @property
    def is_blocked(self) -> bool:
        return self.action is Action.BLOCK

    @property
    def needs_review(self) -> bool:
        return self.action is Action.REVIEW

    @property
    def verdict(self) -> Action:
        return self.action

    @property
    def detections(self) -> tuple[Finding, ...]:
        return self.findings

    @classmethod
    def from_verdict(cls, verdict: "Decision") -> "Decision":
        return verdict

    def answered(self, state: str, approval: str | None, covered: Collection[Finding] | None = None) -> "Decision":
        """What a reviewer's answer makes of it. Any state but approved and denied changes nothing, nor does a block.

        `covered` are the findings that were approved, where more can have come since. By default that is all.
        """
        decision = replace(self, approval=approval)
        if self.is_blocked or state not in ("approved", "denied"):
            return decision
        if state == "denied":
            return replace(decision, action=Action.BLOCK, reason=f"a reviewer denied it: {self.reason}")
        rest = decide(item for item in self.findings if covered is not None and item not in covered)
        if rest.denied:
            return replace(decision, action=rest.action, reason=rest.reason)
        return replace(decision, action=rest.action, reason=f"approved: {self.reason}")

    def to_dict(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "allowed": self.allowed,
            "action": self.action.value,
            "would_be": self.would_be and self.would_be.value,
            "rule": self.rule_id,
            "reason": self.reason,
            "risk": self.risk.value,
            "findings": [item.to_dict() for item in self.findings],
        }

    def egress_headers(self) -> dict[str, str]:
        """Headers that make the proxy record a request under this tool call."""
        headers = {"X-Agent-Tool-Call": self.id}
        if self.session:
            headers["X-Agent-Session"] = quote(self.session, safe="")
        return headers

    def egress_env(self, environ: Mapping[str, str] | None = None) -> dict[str, str]:
        """The proxy variables of `environ` (default: this process's), relabelled with this tool call.

        Add them to a subprocess's environment. The result is empty where no proxy variable is set.
        """
        environ = os.environ if environ is None else environ
        return {name: self._relabel(environ[name]) for name in _PROXY_VARIABLES if environ.get(name)}

    def _relabel(self, proxy_url: str) -> str:
        url = urlsplit(proxy_url if "://" in proxy_url else f"http://{proxy_url}")
        session = quote(self.session, safe="") if self.session else (url.username or "").rsplit("~", 1)[0]
        return f"{url.scheme}://{session}~{self.id}:{url.password or ''}@{url.netloc.rpartition('@')[2]}"


def decide(
    findings: Iterable[Finding],
    *,
    risk: Severity = Severity.LOW,
    rule: MatchedRule | None = None,
    monitor: bool = False,
    id: str | None = None,
    session: str | None = None,
) -> Decision:
    """The strictest finding decides, and the earliest among equals.

    A finding whose action is `allow` only explains a pass, so it is not reported.
    """
    findings = tuple(findings)
    deciding = max(findings, key=lambda item: item.action.rank, default=None)
    if deciding is None:
        return Decision(Action.ALLOW, "no rule objects", risk, rule, id=id or new_id(), session=session)
    reported = tuple(item for item in findings if item.action is not Action.ALLOW)
    for item in reported:
        risk = max(risk, item.severity)
    action, would_be = deciding.action, None
    if monitor and action.rank > Action.WARN.rank:
        enforced = max(filter(_holds_in_monitor_mode, reported), key=lambda item: item.action.rank, default=None)
        applied = enforced.action if enforced else Action.ALLOW
        if applied is not action:
            action, would_be = applied, action
        if enforced and would_be is None:
            deciding = enforced
    return Decision(action, deciding.message, risk, rule, deciding.rule, reported, would_be, id or new_id(), session)


def _holds_in_monitor_mode(item: Finding) -> bool:
    builtin = BUILTIN_RULES.get(item.rule)
    return item.action is Action.REDACT or bool(builtin and (builtin.fixed or builtin.despite_monitor))


def failed(decision: Decision, cause: str) -> Decision:
    fault = finding("internal_error", cause)
    findings = (fault, *decision.findings)
    return replace(decision, action=Action.BLOCK, reason=cause, rule_id=fault.rule, findings=findings, would_be=None)
