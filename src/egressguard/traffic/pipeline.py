"""The one pipeline that judges a request, for the proxy, the library, `check` and `replay`. It does no I/O."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

from egressguard.content.errors import ContentError
from egressguard.core.decision import Decision, Finding, decide
from egressguard.policy import Rule, Ruleset
from egressguard.policy.accounts import WRITE_TOOL
from egressguard.protocols.http import Fields
from egressguard.traffic.body import Content, unscannable
from egressguard.traffic.head import judge_head, judge_trailers
from egressguard.traffic.request import Request
from egressguard.traffic.secrets import Secrets

BodyCheck = Callable[["RequestCheck", Content], None]


@dataclass(slots=True, eq=False)
class RequestCheck:
    """A caller runs the stages that it has the material for. Each adds what it sees, and none decides."""

    request: Request
    ruleset: Ruleset
    secrets: Secrets
    resource: str = ""  # the URL and the host, as they may be logged
    host: str = ""
    rule: Rule | None = None
    seen: list[Finding] = field(default_factory=list)  # with each rule's default action
    outcomes: dict[Finding, Finding] = field(default_factory=dict)  # what redaction, or a reviewer, made of some
    calls: list[tuple[str, str]] = field(default_factory=list)  # those that it stands for, as they may be logged

    def head(self, tool: str | None = None, trace: list[str] | None = None) -> Self:
        """`tool` is a framework's own name for the call, such as WebFetch."""
        outcome, self.resource, self.host = judge_head(self.request, self.ruleset, self.secrets, tool, trace)
        self.seen += outcome.findings
        self.rule = outcome.rule
        return self

    def body(self, data: bytes, checks: Iterable[BodyCheck] = ()) -> bytes:
        """Returns the body to forward, if the decision lets anything through."""
        content = Content(data, self.request, self.ruleset, self.secrets)
        try:
            for check in checks:
                check(self, content)
            lasting, leaks = content.find_secrets()
            self.seen += lasting
            adjusted = {item: again for item in leaks for again in self.ruleset.adjust([item])}
            data, outcomes = content.redacted(list(adjusted.values())) if adjusted else (data, [])
            self.seen += adjusted
            self.outcomes.update(zip(adjusted, outcomes, strict=True))
        except ContentError as error:
            self.seen.append(unscannable(error))
        return data

    def trailers(self, fields: Fields) -> None:
        self.seen += judge_trailers(fields, self.request, self.ruleset, self.secrets)

    def addresses(self, addresses: Sequence[str]) -> None:
        self.seen += self.ruleset.judge_request_addresses(self.request.method, self.request.url, addresses)

    def named(self, tool: str, resource: str) -> None:
        """A further call that the request stands for, such as pushing a ref."""
        self.calls.append((tool, self.secrets.label(resource)))
        found = self.ruleset.judge_named(tool, resource, admitted_by=[self.rule]).findings
        self.seen += [item.masked(self.secrets.scanner.mask) for item in found]

    def writes_to(self, repository: str) -> None:
        """A repository on GitHub that the body writes to."""
        self.calls.append((WRITE_TOOL, self.secrets.label(repository)))
        self.seen += [
            item.masked(self.secrets.scanner.mask) for item in self.ruleset.accounts.judge(repository, "body")
        ]

    def sequel(self, request: Request | None = None) -> "RequestCheck":
        """For a later part of the same request, such as a message."""
        return RequestCheck(request or self.request, self.ruleset, self.secrets, self.resource, self.host, self.rule)

    def weighed(self, seen: Finding) -> list[Finding]:
        """The finding as it counts, or nothing if `rule_actions` silences it."""
        return [self.outcomes[seen]] if seen in self.outcomes else self.ruleset.weigh([seen])

    @property
    def findings(self) -> list[Finding]:
        if not self.outcomes:
            return self.ruleset.weigh(self.seen)
        return [item for seen in self.seen for item in self.weighed(seen)]

    def decision(self, id: str | None = None) -> Decision:
        return decide(self.findings, rule=self.rule, monitor=self.ruleset.monitor, id=id)
