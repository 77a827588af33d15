"""The proxy's side of the report endpoint. It records and queues; nothing here can approve."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from egressguard.audit.writer import MAX_FINDINGS, AuditLog
from egressguard.core.decision import Action, Decision, Finding, Severity
from egressguard.policy import Limits
from egressguard.sessions.approvals import Approvals
from egressguard.sessions.identity import Identity
from egressguard.sessions.ledger import Ledger
from egressguard.sessions.reporter import DECISIONS_PATH, REVIEWS_PATH
from egressguard.state.store import Store, TooManyApprovals

MAX_REPORTS_PER_MINUTE = 1200

_Id = Annotated[str, Field(pattern=r"^[0-9a-f]{8,32}$")]
_Mask = Callable[[str], str]


class _Report(BaseModel):
    model_config = ConfigDict(defer_build=True)

    id: _Id
    action: Action
    would_be: Action | None = None
    rule: str | None = None
    reason: str = ""
    risk: Severity = Severity.LOW
    findings: Annotated[list[Finding], Field(max_length=MAX_FINDINGS)] = []
    approval: _Id | None = None
    tool: str
    resource: str = ""
    host: str | None = None
    policy: _Id | None = None
    evidence: str = ""
    content: str = ""
    hold_seconds: Annotated[float, Field(ge=0, le=3600)] = 0


class ReportEndpoint:
    def __init__(self, audit: AuditLog, approvals: Approvals, store: Store) -> None:
        self._audit, self._approvals, self._store = audit, approvals, store
        self._rate = Limits(requests_per_minute=MAX_REPORTS_PER_MINUTE)

    def handle(
        self, method: str, path: str, body: bytes, identity: Identity, mask: _Mask, policy_hash: str
    ) -> tuple[int, dict[str, Any]]:
        if self._store.spend(f"reports:{identity.key}", self._rate, 0, 1):
            return 429, {"error": f"a session may send {MAX_REPORTS_PER_MINUTE} reports a minute"}
        if method != "POST" or path not in (DECISIONS_PATH, REVIEWS_PATH):
            return 404, {"error": f"only POST {DECISIONS_PATH} and POST {REVIEWS_PATH} are here"}
        try:
            report = _Report.model_validate_json(body)
        except ValidationError as error:
            problem = error.errors()[0]
            return 400, {"error": f"{'.'.join(map(str, problem['loc'])) or 'the body'}: {problem['msg']}"}
        decision = _masked_decision(report, mask)
        session, agent = identity.session and mask(identity.session), identity.agent and mask(identity.agent)
        tool, resource, host = mask(report.tool), mask(report.resource), report.host and mask(report.host)
        if path == DECISIONS_PATH:
            self._audit.decision(
                decision,
                source="library",
                tool=tool,
                resource=resource,
                host=host,
                client=identity.client,
                identity=identity.kind,
                session=session,
                user=identity.user and mask(identity.user),
                agent=agent,
                tool_call=decision.id,
                policy=report.policy or policy_hash,
                reported=True,
            )
            return 200, {"id": decision.id}
        if not any(item.action is Action.REVIEW for item in decision.findings):
            return 400, {"error": "findings: none of them asks for a review"}
        if given := Ledger(self._store, identity.key).take_over("hook", tool, resource):  # in the model's reply
            return 200, {"approval": given, "state": "approved"}
        try:
            approval = self._approvals.request(
                decision,
                replace(identity, session=session, agent=agent, tool_call=decision.id),
                tool=tool,
                resource=resource,
                # The agent words all of this, so it must never come to equal a proxied request's destination.
                destination=f"tool {tool}: {host or resource}",
                evidence=mask(report.evidence),
                content=report.content and f"{resource} {report.content}",
                hold_seconds=report.hold_seconds,
            )
        except TooManyApprovals:
            return 429, {"error": "too many approvals are waiting"}
        return 200, {"approval": approval.id, "state": approval.state}


def _masked_decision(report: _Report, mask: _Mask) -> Decision:
    findings = tuple(
        Finding(
            mask(item.rule),
            item.severity,
            item.action,
            mask(item.message),
            mask(item.where),
            item.kind and mask(item.kind),
            item.fingerprint and mask(item.fingerprint),
            resource=item.resource and mask(item.resource),
        )
        for item in report.findings
    )
    rule_id = report.rule and mask(report.rule)
    reason = mask(report.reason)
    return Decision(
        report.action,
        reason,
        report.risk,
        None,
        rule_id,
        findings,
        report.would_be,
        report.id,
        approval=report.approval,
    )
