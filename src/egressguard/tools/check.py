"""One check of a call or a result: what the rules find, and the decision that it comes to."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from egressguard.audit.masking import without_query_values
from egressguard.content.errors import ContentError, TooLarge
from egressguard.content.secrets.scanner import Scanner
from egressguard.core.decision import Action, Decision, Finding, Severity, decide, finding
from egressguard.policy import PathResource, Resource, Rule
from egressguard.policy.patterns.resources import resolve_from
from egressguard.shell import Deadline
from egressguard.shell.options import words
from egressguard.tools.arguments.capabilities import Tool
from egressguard.tools.arguments.evidence import content_digest, evidence
from egressguard.tools.arguments.flatten import Arguments
from egressguard.tools.engine import Engine

MAX_CPU_SECONDS = 3  # to judge one call, its parsing included

_MAX_FINDINGS = 100
_MATTERS_OF_POLICY = words("""
    policy_rule default_action limit_exceeded tool_denied tool_not_allowed capability_action egress_not_allowed
    egress_blocked_domain
""")


@dataclass(frozen=True, slots=True)
class ToolCall:
    tool: str
    resource: str = ""  # a command, a path, a URL or plain text; left empty, it is found among the arguments
    arguments: Any = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Shown:
    """A call as it may be recorded, with secrets masked."""

    tool: str
    resource: str
    host: str | None
    evidence: str = ""
    content: str = ""  # a digest of the whole call, which is all that an answer given once covers


@dataclass(slots=True)
class ToolCheck:
    """A caller may add findings of its own before it asks for the decision."""

    engine: Engine
    session: str | None
    trace: list[str] | None = None
    tool: Tool | None = None
    arguments: Arguments | None = None
    is_wrapper: bool = False  # it only makes other calls
    findings: list[Finding] = field(default_factory=list)
    notices: list[Finding] = field(default_factory=list)  # warnings that `rule_actions` does not change
    deadline: Deadline = field(default_factory=Deadline)
    risk: Severity = Severity.LOW
    rule: Rule | None = None
    resource: str = ""  # for the record, and not yet masked
    urls: list[Resource] = field(default_factory=list)  # judged whole, as the proxy would
    hosts: list[tuple[str, int | None]] = field(default_factory=list)
    secret_hosts: dict[str, str] = field(default_factory=dict)  # a host that spells a secret, and its marker
    subjects: list[tuple[str, Resource]] = field(default_factory=list)  # each tool and resource for the ordered rules
    side_effects: list[tuple[str, Resource]] = field(default_factory=list)  # those that rules can only refuse
    _resolved: dict[str, PathResource] = field(default_factory=dict)
    _scanner: Scanner | None = None

    def report(self, rule: str, message: str, where: str) -> None:
        self.findings.append(finding(rule, message, where))

    def resolve(self, path: str) -> PathResource:
        """Each path's links are followed once in a check. The shell ends a word at a NUL."""
        if path not in self._resolved:
            encodable = path.partition("\0")[0].encode(errors="replace").decode()
            self._resolved[path] = resolve_from(self.engine.root, encodable)
        return self._resolved[path]

    def note(self, step: str) -> None:
        if self.trace is not None:
            self.trace.append(step)

    def check_time(self) -> None:
        """A few words can stand for many files, and each meets every rule."""
        if self.deadline.seconds() > MAX_CPU_SECONDS:
            raise TooLarge(f"judging it takes more than {MAX_CPU_SECONDS} s of processor time")

    def raise_risk(self, risk: Severity) -> None:
        if risk.rank > self.risk.rank:
            self.risk = risk

    @property
    def runs(self) -> bool:
        return self.tool is not None and "exec" in self.tool.capabilities and not self.is_wrapper

    def decision(self) -> Decision:
        ruleset = self.engine.ruleset
        findings = list(dict.fromkeys([*ruleset.weigh(self.findings), *self.notices]))
        if ruleset.policy.rule_exceptions:
            findings = [self._with_exceptions(item) for item in findings]
        if len(findings) > _MAX_FINDINGS:
            findings = sorted(findings, key=lambda item: item.action.rank, reverse=True)[:_MAX_FINDINGS]
        for index, item in enumerate(findings):
            if item.action is not Action.ALLOW or self.secret_hosts:
                part = item.resource and _shortened(without_query_values(self.mask(item.resource)))
                findings[index] = replace(item, message=_shortened(self.mask(item.message)), resource=part)
        risk = overall_risk(self.risk, self.findings)
        decision = decide(findings, risk=risk, rule=self.rule, monitor=ruleset.monitor, session=self.session)
        if decision.risk is not risk:  # raised by a finding that is a matter of policy
            return replace(decision, risk=risk)
        return decision

    def _with_exceptions(self, item: Finding) -> Finding:
        if item.action is not Action.REVIEW or self.tool is None:
            return item
        ruleset = self.engine.ruleset
        for exception in ruleset.policy.rule_exceptions:
            if exception.rule == item.rule and exception.covers(self.tool.name, self.resource, ruleset.role):
                return replace(item, action=Action.WARN, message=f"{item.message} (listed in rule_exceptions)")
        return item

    def mask(self, text: str) -> str:
        for host, marker in self.secret_hosts.items():
            text = text.replace(host, marker)
        return self._scanner_for_masking().mask(text)

    def _scanner_for_masking(self) -> Scanner:
        """A password may be recognised only by its argument's name, and then be quoted without it."""
        if self._scanner is None and self.arguments:
            named = "\n".join(item.with_name for item in self.arguments.fields if item.is_short)
            self._scanner = self.engine.secrets.scanner
            with suppress(ContentError):  # the rules block such a call
                self._scanner = self._scanner.having_read(named.encode(errors="replace"))
        return self._scanner or self.engine.secrets.scanner

    def shown(self, decision: Decision) -> Shown:
        host = next((host for host, _ in self.hosts if host), None)
        text = content = ""
        if decision.needs_review and self.arguments:
            text, content = evidence(self.arguments, self.mask), content_digest(self.arguments)
        name = self.engine.secrets.label(self.tool.name) if self.tool else "(unreadable)"
        return Shown(name, self.mask(self.resource), host and self.mask(host), text, content)


def request_risk(method: str) -> Severity:
    if method.upper() in ("GET", "HEAD", "OPTIONS"):
        return Severity.LOW
    return Severity.HIGH if method.upper() == "DELETE" else Severity.MEDIUM


def overall_risk(risk: Severity, findings: Iterable[Finding]) -> Severity:
    """A built-in rule that sees harm raises the risk. A policy's own lists, rules and limits say nothing about it."""
    for item in findings:
        if item.rule not in _MATTERS_OF_POLICY:
            risk = max(risk, item.severity)
    return risk


def _shortened(message: str) -> str:
    """Only after masking: half of a secret would not be recognised."""
    return message if len(message) <= 400 else f"{message[:250]}…{message[-150:]}"
