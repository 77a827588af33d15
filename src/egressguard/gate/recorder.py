"""The one place where the proxy's decisions reach the audit log, the terminal and the metrics."""

import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol

from egressguard.audit.display import format_decision
from egressguard.audit.masking import without_query_values
from egressguard.audit.writer import MAX_FINDINGS, AuditError, AuditLog, bounded, timestamp
from egressguard.core import log
from egressguard.core.decision import Decision, failed
from egressguard.gate.calls import Arrival, Call, Progress, Refusal
from egressguard.gate.live_policy import Enforced
from egressguard.sessions.identity import Identity
from egressguard.traffic.pipeline import RequestCheck

_COMPLAINT_SECONDS = 10
RECORDED_IN_FULL = 50  # of a kind, until none of it has come for a minute
_QUIET_SECONDS = 60
_REPORT_SECONDS = 5
_MAX_KINDS = 10_000
# These refuse a request whatever it is for.
_ABOUT_THE_CALLER = frozenset({"limit_exceeded", "proxy_overloaded", "identity_required", "identity_invalid"})


class Observer(Protocol):
    def decided(self, action: str, rule: str | None, scan_seconds: float) -> None: ...
    def completed(self, seconds: float) -> None: ...
    def tokens(self, input_tokens: int, output_tokens: int) -> None: ...
    def connections(self, delta: int) -> None: ...
    def policy(self, source: str, hash: str, error: str | None) -> None: ...


# Told of each exchange once it is over: its record's fields, its decision, its check and how far it came.
Viewer = Callable[[dict[str, Any], Decision, RequestCheck, Progress | None], None]


@dataclass(slots=True)
class _Kind:
    like: dict[str, Any]  # names the last one that was recorded in full
    seen: int = 0
    unreported: int = 0
    last: float = 0
    reported: float = 0


class _Repeats:
    """Counts refusals that repeat, so that a client in a loop can't fill the disk."""

    def __init__(self) -> None:
        self._kinds: dict[Hashable, _Kind] = {}

    def counted_under(self, decision: Decision, fields: Mapping[str, Any]) -> str | None:
        """The id of the record that stands for this refusal, or None if it is to be recorded itself."""
        caller = {name: fields.get(name) for name in ("client", "session", "user", "agent")}
        rules = {item.rule for item in decision.findings}
        target = () if rules <= _ABOUT_THE_CALLER else (fields["tool"], fields["resource"], decision.approval)
        key = (*caller.values(), hash((decision.findings, target)))
        if key not in self._kinds and len(self._kinds) >= _MAX_KINDS:
            return None
        kind = self._kinds.setdefault(key, _Kind({}))
        kind.seen, kind.last = kind.seen + 1, time.monotonic()
        if kind.seen <= RECORDED_IN_FULL:
            kind.like, kind.reported = {"id": decision.id, **caller, **_searched_by(decision, fields)}, kind.last
            return None
        kind.unreported += 1
        return str(kind.like["id"])

    def due(self, *, everything: bool = False) -> Iterator[dict[str, Any]]:
        """The fields of each `refusals_repeated` record to write now."""
        now = time.monotonic()
        for key, kind in list(self._kinds.items()):
            if kind.unreported and (everything or now - kind.reported > _REPORT_SECONDS):
                count, kind.unreported, kind.reported = kind.unreported, 0, now
                yield {**kind.like, "count": count}
            elif now - kind.last > _QUIET_SECONDS:
                del self._kinds[key]


def _searched_by(decision: Decision, fields: Mapping[str, Any]) -> dict[str, Any]:
    """So that a filter that finds the refusals in full also finds their count."""
    call = {name: fields.get(name) for name in ("source", "identity", "tool", "host")}
    verdict = {"action": decision.action, "rule": decision.rule_id, "reason": decision.reason}
    return {**call, "resource": without_query_values(fields["resource"]), **verdict, "approval": decision.approval}


class Recorder:
    def __init__(self, audit: AuditLog, observer: Observer | None, viewer: Viewer | None, *, show: bool) -> None:
        self.audit = audit
        self.observer = observer
        self.viewer = viewer
        self._show = show
        self._repeats = _Repeats()
        self._last_complaint = float("-inf")
        self._unrecorded = 0

    def decision(self, decision: Decision, fields: dict[str, Any], scan_seconds: float = 0) -> Decision:
        """Put a decision on record, and return it as it then stands. What can't be recorded is refused."""
        if decision.denied and (earlier := self._repeats.counted_under(decision, fields)):
            decision = replace(decision, id=earlier)
        else:
            decision = self._write(decision, fields)
        if log.is_on("debug"):
            _log_decision(decision, fields)
        if self.observer:
            self.observer.decided(decision.action.value, decision.rule_id, scan_seconds)
        return decision

    def refusal(
        self, decision: Decision, fields: dict[str, Any], check: RequestCheck | None, scan_seconds: float = 0
    ) -> Refusal:
        """Put a refusal on record, and return it in the form that its client is told."""
        decision = self.decision(decision, fields, scan_seconds)
        if self.viewer and check:
            self.viewer(fields, decision, check, None)
        return as_refusal(decision, fields, check)

    def completed(self, call: Call, error: str | None) -> None:
        progress = call.progress
        seconds = time.monotonic() - progress.started
        try:
            self.audit.completed(
                call.id,
                status=progress.status,
                bytes_sent=progress.bytes_sent,
                bytes_received=progress.bytes_received,
                duration_ms=round(seconds * 1000, 1),
                error=error,
                address=progress.address,
                user=call.identity.user and call.check.secrets.label(call.identity.user),
                **progress.facts,
            )
        except AuditError as failure:
            self._complain(failure)
        if self.observer:
            self.observer.completed(seconds)
            if "input_tokens" in progress.facts:
                self.observer.tokens(progress.facts["input_tokens"] or 0, progress.facts["output_tokens"] or 0)
        if self.viewer:
            self.viewer(fields_of(call), call.verdict(), call.check, progress)

    def report_repeats(self, *, everything: bool = False) -> None:
        for fields in self._repeats.due(everything=everything):
            self.event("refusals_repeated", **fields)

    def event(self, name: str, **fields: Any) -> None:
        try:
            self.audit.event(name, **fields)
        except AuditError as error:
            self._complain(error)

    def _write(self, decision: Decision, fields: dict[str, Any]) -> Decision:
        try:
            if self._unrecorded:
                self.audit.event("log_resumed", refused=self._unrecorded)
                self._unrecorded = 0
            self.audit.decision(decision, **fields)
        except AuditError as error:
            self._unrecorded += 1
            self._complain(error)
            decision = failed(decision, "the audit log can't be written")
        if self._show:  # the audit trail on standard output, as `log` shows it, and so no matter for core.log
            with suppress(OSError):
                resource = fields["resource"].partition("?")[0]
                print(
                    format_decision({"ts": timestamp(), **fields, **decision.to_dict(), "resource": resource}),
                    flush=True,
                )
        return decision

    def _complain(self, error: AuditError) -> None:
        if time.monotonic() - self._last_complaint > _COMPLAINT_SECONDS:
            self._last_complaint = time.monotonic()
            log.error(f"refusing every request until the audit log can be written: {error}")


def _log_decision(decision: Decision, fields: dict[str, Any]) -> None:
    action, resource = decision.action.value, without_query_values(fields["resource"])
    log.debug(f"{action} {fields['tool']} {resource}", decision=decision.id, action=action, rule=decision.rule_id)


def as_refusal(decision: Decision, fields: dict[str, Any], check: RequestCheck | None) -> Refusal:
    if check is None:
        return Refusal(decision, None, "")
    method, url = fields["tool"].removeprefix("http.").upper(), fields["resource"].partition("?")[0]
    return Refusal(decision, check.request, f"{method} {url}")


def fields_of(call: Call) -> dict[str, Any]:
    fields = record_fields(call.arrival, call.enforced, call.identity, call.check)
    if call.part_of:
        fields["part_of"] = call.part_of
    if call.is_inferred:
        fields["inferred"] = True
    return fields


def record_fields(
    arrival: Arrival, enforced: Enforced, identity: Identity | None, check: RequestCheck | None
) -> dict[str, Any]:
    label = (check or enforced).secrets.label
    fields: dict[str, Any] = {
        "source": "proxy",
        "client": arrival.client,
        "tool": f"http.{label(check.request.method).lower()}" if check else "http",
        "resource": check.resource if check else "",
        "host": check and check.host,
        "policy": enforced.hash,
    }
    if check and check.calls:
        fields["calls"] = [
            {"tool": tool, "resource": bounded(resource[:512])} for tool, resource in check.calls[:MAX_FINDINGS]
        ]
    if identity:
        fields["identity"] = identity.kind
        fields["session"] = identity.session and label(identity.session)
        fields["user"] = identity.user and label(identity.user)
        fields["agent"] = identity.agent and label(identity.agent)
        fields["tool_call"] = identity.tool_call and label(identity.tool_call)
        if identity.label:
            fields["label"] = label(identity.label)
    if traceparent := arrival.labels.get("traceparent"):
        fields["traceparent"] = label(traceparent)[:128]
    return fields
