"""Where a Guard's decisions go: its own audit log, the proxy, and whoever answers reviews."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from egressguard.core.decision import Decision, failed
from egressguard.core.errors import UsageError
from egressguard.policy import Policy
from egressguard.tools.check import Shown, ToolCall
from egressguard.tools.engine import Engine

if TYPE_CHECKING:
    from egressguard.audit.writer import AuditLog
    from egressguard.sessions.reporter import Reporter

OnReview = Callable[[Decision, ToolCall], bool]


class Oversight:
    def __init__(
        self,
        engine: Engine,
        policy: Policy,
        agent: str | None,
        audit_log: str | os.PathLike[str] | None,
        report: bool | str,
        on_review: OnReview | None,
        hold_until: float,
    ) -> None:
        if on_review is not None and not callable(on_review):
            raise TypeError("on_review must be a function of a decision and a call")
        self._engine, self._policy, self._agent, self._on_review = engine, policy, agent, on_review
        self._hold_until = hold_until  # on the monotonic clock, for a caller that has a deadline of its own
        self._log: AuditLog | None = None
        self._reporter: Reporter | None = None
        # Imported only when they are used, since a hook's process pays for every import.
        if audit_log is not None:
            from egressguard.audit import writer

            self._log = writer.AuditLog(audit_log)
        if report:
            from egressguard.sessions import reporter

            self._reporter = reporter.Reporter(report if isinstance(report, str) else None)

    @property
    def is_active(self) -> bool:
        return bool(self._log or self._reporter or self._on_review)

    def review(self, decision: Decision, call: ToolCall, shown: Shown) -> Decision:
        """The callback answers if there is one, or else the proxy's queue. With neither, it stays a review."""
        if self._on_review:
            return self._ask(self._on_review, decision, call, shown)
        if self._reporter is None:
            return decision
        try:
            # Without a host, the approval covers this resource and no other.
            answered = self._reporter.review(
                self._masked(decision),
                tool=shown.tool,
                resource=shown.resource,
                evidence=shown.evidence,
                content=shown.content,
                agent=self._agent,
                hold_seconds=max(0, min(self._policy.review.hold_seconds, self._hold_until - time.monotonic())),
            )
        except UsageError as error:
            return failed(decision, str(error))
        return replace(answered, session=decision.session)

    def record(self, decision: Decision, shown: Shown) -> Decision:
        """What can't be recorded is refused."""
        call = {"tool": shown.tool, "resource": shown.resource, "host": shown.host, "agent": self._agent}
        policy = self._policy.hash if self._log or self._reporter else None
        try:
            if self._reporter:
                self._reporter.report(self._masked(decision), policy=policy, **call)  # type: ignore[arg-type]
        except UsageError as error:
            decision = failed(decision, str(error))
        try:
            if self._log:
                session = self._masked(decision).session
                identity = "label" if session or self._agent else "none"
                labels = {"session": session, "identity": identity, "tool_call": decision.id, "policy": policy}
                self._log.decision(decision, source="library", **call, **labels)  # type: ignore[arg-type]
        except OSError as error:
            decision = failed(decision, str(error))
        return decision

    def close(self) -> None:
        if self._log:
            self._log.close()

    def _ask(self, callback: OnReview, decision: Decision, call: ToolCall, shown: Shown) -> Decision:
        try:
            answer = callback(decision, call)
        except Exception as error:
            return failed(decision, f"on_review raised {type(error).__name__}")
        if not isinstance(answer, bool):
            getattr(answer, "close", str)()  # a coroutine that nobody will await
            return failed(decision, f"on_review must return True or False, and returned {type(answer).__name__}")
        return self.settle(decision, shown, decision.id, answer, by="on_review")

    def settle(self, decision: Decision, shown: Shown, approval: str, answer: bool, *, by: str) -> Decision:
        state = "approved" if answer else "denied"
        try:
            if self._log:
                self._log.event(
                    "approval",
                    id=decision.id,
                    approval=approval,
                    answer=state,
                    by=by,
                    session=self._masked(decision).session,
                    tool=shown.tool,
                    rule=decision.rule_id,
                )
        except OSError as error:
            return failed(replace(decision, approval=approval), str(error))
        return decision.answered(state, approval)

    def _masked(self, decision: Decision) -> Decision:
        return replace(decision, session=decision.session and self._engine.secrets.label(decision.session))
