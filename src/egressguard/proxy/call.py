"""One request on its way through the gate."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from egressguard.content.decoding.git import Push
from egressguard.core.decision import Action, Decision, Finding, decide, new_id
from egressguard.policy import Rule, Ruleset
from egressguard.proxy.live_policy import Enforced
from egressguard.sessions.identity import Identity
from egressguard.traffic.request import Request


@dataclass(slots=True, eq=False)
class Call:
    client: str
    labels: Mapping[str, str]  # the headers that say who is asking, with those of the CONNECT
    request: Request | None  # None if it was too malformed to have a URL
    enforced: Enforced
    faults: tuple[Finding, ...] = ()  # what the transport saw wrong with it
    id: str = field(default_factory=new_id)
    part_of: str | None = None  # for a message or a later verdict, the id of the request that it belongs to

    identity: Identity | None = None
    ruleset: Ruleset | None = None
    resource: str = ""
    host: str | None = None
    rule: Rule | None = None
    findings: list[Finding] = field(default_factory=list)
    approved: set[Finding] = field(default_factory=set)
    approval: str | None = None
    push: Push | None = None
    decision: Decision | None = None  # set once it is on record

    addresses: tuple[str, ...] = ()
    unreachable: OSError | None = None
    address: str | None = None
    status: int | None = None
    buffered_bytes: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    scan_seconds: float = 0
    started: float = field(default_factory=time.monotonic)
    finished: bool = False

    @property
    def tool(self) -> str:
        if self.request is None:
            return "http"
        return f"http.{self.enforced.secrets.label(self.request.method).lower()}"

    def verdict(self) -> Decision:
        """What the findings so far come to."""
        monitor = self.ruleset is not None and self.ruleset.monitor
        decision = decide(self.findings, rule=self.rule, monitor=monitor)
        action, reason = decision.action, decision.reason
        if action is Action.REVIEW and self.approved:
            rest = decide([item for item in self.findings if item not in self.approved])
            action, reason = rest.action, (rest.reason if rest.denied else f"approved: {reason}")
        return Decision(
            action,
            reason,
            decision.risk,
            decision.rule,
            decision.rule_id,
            decision.findings,
            decision.would_be,
            self.id,
            approval=self.approval,
        )


class Refused(Exception):
    """The call is on record as refused, and its client is owed the reason."""

    def __init__(self, call: Call) -> None:
        self.call = call
