"""A request at each stage of the gate: an Arrival becomes a Call or a Refusal, and a Call a Pass or a Refusal."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from egressguard.core.decision import Decision, Finding, new_id
from egressguard.gate.inspector import Inspector
from egressguard.gate.live_policy import Enforced
from egressguard.sessions.identity import Identity
from egressguard.traffic.pipeline import RequestCheck
from egressguard.traffic.request import Request


class Arrival(NamedTuple):
    """What the transport read."""

    client: str
    labels: Mapping[str, str]  # the headers that say who is asking, with those of the CONNECT
    request: Request | None  # None if it was too malformed to have a URL
    faults: Sequence[Finding] = ()  # what is wrong with it as HTTP
    is_http2: bool = False


@dataclass(slots=True)
class Progress:
    """What the `completed` record will say."""

    started: float = field(default_factory=time.monotonic)
    address: str | None = None
    status: int | None = None
    bytes_sent: int = 0
    bytes_received: int = 0
    scan_seconds: float = 0
    facts: dict[str, Any] = field(default_factory=dict)  # further fields, from inspectors
    waits: int = 0  # while the proxy itself keeps the request waiting, its client is not idle


@dataclass(slots=True, eq=False)
class Call:
    """A readable request from a known caller, while it is judged."""

    arrival: Arrival
    enforced: Enforced
    identity: Identity
    check: RequestCheck
    progress: Progress = field(default_factory=Progress)
    inspectors: Sequence[Inspector] = ()
    id: str = field(default_factory=new_id)
    part_of: str | None = None  # for a message or a later verdict, the id of the request that it belongs to
    approval: str | None = None
    approved: frozenset[Finding] = frozenset()
    is_denied: bool = False  # by a reviewer
    is_on_record: bool = False
    is_inferred: bool = False  # its tool call was worked out, and not told by the client
    addresses: tuple[str, ...] | None = None  # set once it has passed, for a new policy to judge again

    @property
    def request(self) -> Request:
        return self.check.request

    @property
    def owner(self) -> tuple[str, str | None]:
        """Whose share of the proxy's memory, scanning and lookups it uses."""
        return self.identity.key, self.identity.session

    def sequel(self, request: Request | None = None) -> "Call":
        """A further call on behalf of this one, which is on record already."""
        check = self.check.sequel(request)
        return Call(
            self.arrival,
            self.enforced,
            self.identity,
            check,
            self.progress,
            self.inspectors,
            part_of=self.id,
            is_inferred=self.is_inferred,
        )

    def verdict(self) -> Decision:
        """What the findings so far come to."""
        decision = self.check.decision(self.id)
        if decision.needs_review and self.is_denied:
            return decision.answered("denied", self.approval)
        if decision.needs_review and self.approved:
            return decision.answered("approved", self.approval, self.approved)
        return replace(decision, approval=self.approval) if self.approval else decision


class Pass(NamedTuple):
    """A call that is on record as allowed. Only the gate makes one, and only with one can an origin be reached."""

    call: Call
    addresses: tuple[str, ...]  # the checked ones, and the only ones to dial
    unreachable: OSError | None  # why there are none


class Refusal(NamedTuple):
    """On record as refused. Its client is owed the reason."""

    decision: Decision
    request: Request | None
    what: str  # the method and the URL, masked


class Refused(Exception):
    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal
