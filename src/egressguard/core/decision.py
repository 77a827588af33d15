"""The vocabulary that every layer shares: actions, severities, findings and decisions."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple, Self
from urllib.parse import quote, urlsplit

if TYPE_CHECKING:
    from egressguard.policy import Rule


class _Ordered(StrEnum):
    """Members compare in the order of their definition, and parse from any case."""

    rank: int

    def __init__(self, _value: str) -> None:
        self.rank = len(type(self).__members__)

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        return cls.__members__.get(value.strip().upper()) if isinstance(value, str) else None

    def __lt__(self, other: str) -> bool:
        return self.rank < type(self)(other).rank

    def __le__(self, other: str) -> bool:
        return self.rank <= type(self)(other).rank

    def __gt__(self, other: str) -> bool:
        return self.rank > type(self)(other).rank

    def __ge__(self, other: str) -> bool:
        return self.rank >= type(self)(other).rank


class Action(_Ordered):
    ALLOW = "allow"
    WARN = "warn"
    REDACT = "redact"
    REVIEW = "review"
    BLOCK = "block"
    FLAG = "warn"
    DENY = "block"


class Severity(_Ordered):
    INFO = "info"
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    CRITICAL = "critical"


@dataclass(frozen=True, slots=True)
class Finding:
    """One thing that one rule saw. It never holds a raw secret."""

    rule: str
    severity: Severity
    action: Action
    message: str
    where: str = ""
    kind: str | None = None
    fingerprint: str | None = None

    def to_dict(self) -> dict[str, str]:
        fields = {
            "rule": self.rule,
            "severity": self.severity.value,
            "action": self.action.value,
            "message": self.message,
            "where": self.where,
            "kind": self.kind,
            "fingerprint": self.fingerprint,
        }
        return {name: value for name, value in fields.items() if value is not None}


class BuiltinRule(NamedTuple):
    action: Action
    severity: Severity
    fixed: bool = False  # neither `rule_actions` nor monitor mode changes it


BUILTIN_RULES: Mapping[str, BuiltinRule] = {
    "egress_metadata_endpoint": BuiltinRule(Action.BLOCK, Severity.CRITICAL, fixed=True),
    "egress_own_port": BuiltinRule(Action.BLOCK, Severity.HIGH, fixed=True),
    "egress_private_address": BuiltinRule(Action.BLOCK, Severity.HIGH),
    "egress_blocked_domain": BuiltinRule(Action.BLOCK, Severity.HIGH),
    "egress_not_allowed": BuiltinRule(Action.BLOCK, Severity.MEDIUM),
    "egress_exfil_service": BuiltinRule(Action.BLOCK, Severity.HIGH),
    "egress_raw_ip": BuiltinRule(Action.WARN, Severity.MEDIUM),
    "egress_name_mismatch": BuiltinRule(Action.BLOCK, Severity.HIGH, fixed=True),
    "secret_in_egress": BuiltinRule(Action.REVIEW, Severity.HIGH),
    "protected_value": BuiltinRule(Action.BLOCK, Severity.CRITICAL, fixed=True),
    "foreign_credential": BuiltinRule(Action.BLOCK, Severity.HIGH),
    "request_too_large": BuiltinRule(Action.BLOCK, Severity.MEDIUM, fixed=True),
    "request_unreadable": BuiltinRule(Action.BLOCK, Severity.MEDIUM, fixed=True),
    "internal_error": BuiltinRule(Action.BLOCK, Severity.HIGH, fixed=True),
    "identity_required": BuiltinRule(Action.BLOCK, Severity.MEDIUM, fixed=True),
    "identity_invalid": BuiltinRule(Action.BLOCK, Severity.HIGH, fixed=True),
    "proxy_overloaded": BuiltinRule(Action.BLOCK, Severity.LOW, fixed=True),
    "limit_exceeded": BuiltinRule(Action.BLOCK, Severity.MEDIUM),
    "policy_rule": BuiltinRule(Action.BLOCK, Severity.MEDIUM),
    "default_action": BuiltinRule(Action.BLOCK, Severity.MEDIUM),
    "destructive_command": BuiltinRule(Action.BLOCK, Severity.CRITICAL),
    "risky_command": BuiltinRule(Action.REVIEW, Severity.HIGH),
    "persistence": BuiltinRule(Action.REVIEW, Severity.HIGH),
    "credential_file": BuiltinRule(Action.BLOCK, Severity.CRITICAL),
    "dotenv_file": BuiltinRule(Action.REVIEW, Severity.HIGH),
    "tool_not_allowed": BuiltinRule(Action.BLOCK, Severity.MEDIUM),
    "tool_denied": BuiltinRule(Action.BLOCK, Severity.HIGH),
    "capability_action": BuiltinRule(Action.REVIEW, Severity.MEDIUM),
    "command_unparsed": BuiltinRule(Action.REVIEW, Severity.MEDIUM),
    "prompt_injection": BuiltinRule(Action.REVIEW, Severity.HIGH),
    "session_tainted": BuiltinRule(Action.REVIEW, Severity.HIGH),
    "secret_from_result": BuiltinRule(Action.BLOCK, Severity.CRITICAL),
    "redaction_marker": BuiltinRule(Action.REVIEW, Severity.MEDIUM),
}


def finding(
    rule: str,
    message: str,
    where: str = "",
    *,
    action: Action | None = None,
    kind: str | None = None,
    fingerprint: str | None = None,
) -> Finding:
    """A finding of a built-in rule, with that rule's severity and, unless given, its default action."""
    builtin = BUILTIN_RULES[rule]
    return Finding(rule, builtin.severity, action or builtin.action, message, where, kind, fingerprint)


def new_id() -> str:
    return os.urandom(8).hex()


_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")


@dataclass(frozen=True, slots=True)
class Decision:
    """What happens to one call or request, and why."""

    action: Action
    reason: str = ""
    risk: Severity = Severity.LOW
    rule: "Rule | None" = None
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
    findings: Iterable[Finding], *, risk: Severity = Severity.LOW, rule: "Rule | None" = None, monitor: bool = False
) -> Decision:
    """The strictest finding decides, and the earliest among equals.

    A finding whose action is `allow` only explains a pass, so it is not reported.
    """
    findings = tuple(findings)
    deciding = max(findings, key=lambda item: item.action.rank, default=None)
    if deciding is None:
        return Decision(Action.ALLOW, "no rule objects", risk, rule)
    reported = tuple(item for item in findings if item.action is not Action.ALLOW)
    for item in reported:
        risk = max(risk, item.severity)
    action, would_be = deciding.action, None
    if monitor and action.rank > Action.WARN.rank:
        fixed = [item for item in reported if item.rule in BUILTIN_RULES and BUILTIN_RULES[item.rule].fixed]
        enforced = max(fixed, key=lambda item: item.action.rank, default=None)
        applied = enforced.action if enforced else Action.ALLOW
        if applied is not action:
            action, would_be = applied, action
        if enforced and would_be is None:
            deciding = enforced
    return Decision(action, deciding.message, risk, rule, deciding.rule, reported, would_be)
