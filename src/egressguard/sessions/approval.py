"""One request for a person's answer, and what became of it."""

import hashlib
import json
import re
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from egressguard.core.rules import NOT_LISTED

Scope = Literal["once", "session"] | int  # or a number of seconds
READS = ("http.get", "http.head")
PENDING_SECONDS = 3600  # after its hold
EXCERPT_CHARACTERS = 4000

_UNLISTED = re.compile(rf"(\S+) {NOT_LISTED}")
_INTERNAL = ("owner", "subject", "grant", "session_ends", "answering", "polled", "holder")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


@dataclass(frozen=True)
class Approval:
    id: str
    state: str  # pending, approved or denied; and to a caller that waits for it, used or expired
    scope: Scope | None
    created: float
    expires: float
    held_until: float
    decision: str
    session: str | None
    agent: str | None
    client: str
    identity: str
    tool_call: str | None
    tool: str
    resource: str
    destination: str
    rule: str | None
    reason: str
    findings: list[dict[str, str]]
    evidence: str  # only its start if it is long; `Approvals.in_full` gives the rest
    owner: str
    subject: str  # a digest of this very call, which is all that "once" covers
    grant: str  # a digest of the session, the destination and the findings, which a longer scope covers
    session_ends: float | None
    answering: bool = False
    polled: float = 0  # when a held call last asked for the answer
    holder: str = ""  # the worker that holds the call, and vouches for all of its holds at once in place of polling
    by: str | None = None
    answered: float | None = None
    covered: list[str] = field(default_factory=list)  # the other waiting approvals that this answer settled
    under: str | None = None  # the longer approval that settled this one
    ended: str | None = None  # why the answer is no longer in force: used, expired, withdrawn, covered or outdated
    withdrawn_by: str | None = None
    user: str | None = None

    @classmethod
    def read(cls, document: str) -> Self:
        fields = json.loads(document)
        # The first release knew a call by its URL alone. No retry finds such an answer, which says nothing of a body.
        is_by_url = "holder" not in fields or fields["subject"] == digest(
            *map(fields.get, ("grant", "tool", "resource"))
        )
        approval = cls(**fields)
        if is_by_url and approval.is_in_force and not approval.is_standing:
            return replace(approval, ended="outdated")
        return approval

    @property
    def document(self) -> str:
        return json.dumps(vars(self))

    @property
    def is_in_force(self) -> bool:
        return self.state in ("approved", "denied") and not self.ended

    @property
    def is_standing(self) -> bool:
        return self.state == "approved" and self.scope != "once"

    @property
    def was_left(self) -> bool:
        """Whether the agent went away before its hold ran out."""
        return self.state == "pending" and self.expires - self.held_until > PENDING_SECONDS + 0.001

    @property
    def is_cut(self) -> bool:
        return len(self.evidence) > EXCERPT_CHARACTERS

    @property
    def is_call(self) -> bool:
        """Of a tool, and not a request on the wire."""
        return self.destination.startswith("tool ")

    @property
    def unlisted(self) -> set[str]:
        """The hosts that it needs, and that allowed_domains lacks."""
        messages = [item["message"] for item in self.findings if item["rule"] == "egress_not_allowed"]
        return {found[1] for found in map(_UNLISTED.search, messages) if found}

    @property
    def is_about_hosts(self) -> bool:
        return bool(self.unlisted) and all(item["rule"] == "egress_not_allowed" for item in self.findings)

    @property
    def is_about_a_tool(self) -> bool:
        """Whether all that holds it is that no rule names this tool of an MCP server."""
        return self.tool.startswith("mcp__") and {item["rule"] for item in self.findings} == {"default_action"}

    def to_dict(self) -> dict[str, Any]:
        shown = {name: value for name, value in vars(self).items() if name not in _INTERNAL}
        return {**shown, "in_force": self.is_in_force, "was_left": self.was_left, "group": self.grant[:16]}
