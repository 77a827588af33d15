"""The one place where the proxy's decisions reach the audit log, the terminal and the metrics."""

import sys
import time
import traceback
from contextlib import suppress
from typing import Any, Protocol

from egressguard.audit.display import format_decision, printable
from egressguard.audit.writer import AuditError, AuditLog
from egressguard.core.decision import Decision, finding
from egressguard.proxy.call import Call

_COMPLAINT_SECONDS = 10


class Observer(Protocol):
    def decided(self, action: str, rule: str | None, scan_seconds: float) -> None: ...
    def completed(self, seconds: float) -> None: ...
    def connections(self, delta: int) -> None: ...
    def policy(self, source: str, hash: str, error: str | None) -> None: ...


def say(message: str) -> None:
    with suppress(OSError):  # standard error may sit on the same full disk
        print(f"egressguard: {printable(message)}", file=sys.stderr, flush=True)


def describe(error: BaseException) -> str:
    """An unexpected error's type and place. Its message is left out, because it could quote the traffic."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {frame.name} ({frame.filename.rpartition('/')[2]}:{frame.lineno})"


class Recorder:
    def __init__(self, audit: AuditLog, observer: Observer | None, *, show: bool) -> None:
        self.audit = audit
        self.observer = observer
        self._show = show
        self._last_complaint = float("-inf")
        self._unrecorded = 0

    def decision(self, call: Call) -> Decision:
        """Put the call's verdict on record. What can't be recorded is refused."""
        decision = call.verdict()
        fields = _fields(call)
        try:
            if self._unrecorded:
                self.audit.event("log_resumed", refused=self._unrecorded)
                self._unrecorded = 0
            self.audit.decision(decision, **fields)
        except AuditError as error:
            self._unrecorded += 1
            self._complain(error)
            call.findings.insert(0, finding("internal_error", "the audit log can't be written"))
            decision = call.verdict()
        call.decision = decision
        if self.observer:
            self.observer.decided(decision.action.value, decision.rule_id, call.scan_seconds)
        if self._show:
            with suppress(OSError):
                now = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime())
                resource = call.resource.partition("?")[0]
                print(format_decision({"ts": now, **fields, **decision.to_dict(), "resource": resource}), flush=True)
        return decision

    def completed(self, call: Call, error: str | None) -> None:
        seconds = time.monotonic() - call.started
        try:
            self.audit.completed(
                call.id,
                status=call.status,
                bytes_sent=call.bytes_sent,
                bytes_received=call.bytes_received,
                duration_ms=round(seconds * 1000, 1),
                error=error,
                address=call.address,
            )
        except AuditError as failure:
            self._complain(failure)
        if self.observer:
            self.observer.completed(seconds)

    def event(self, name: str, **fields: Any) -> None:
        try:
            self.audit.event(name, **fields)
        except AuditError as error:
            self._complain(error)

    def _complain(self, error: AuditError) -> None:
        if time.monotonic() - self._last_complaint > _COMPLAINT_SECONDS:
            self._last_complaint = time.monotonic()
            say(f"refusing every request until the audit log can be written: {error}")


def _fields(call: Call) -> dict[str, Any]:
    label = call.enforced.secrets.label
    fields: dict[str, Any] = {
        "source": "proxy",
        "client": call.client,
        "tool": call.tool,
        "resource": call.resource,
        "host": call.host,
        "policy": call.enforced.policy.hash,
    }
    if identity := call.identity:
        fields["identity"] = identity.kind
        fields["session"] = identity.session and label(identity.session)
        fields["agent"] = identity.agent and label(identity.agent)
        fields["tool_call"] = identity.tool_call and label(identity.tool_call)
    if traceparent := call.labels.get("traceparent"):
        fields["traceparent"] = label(traceparent)[:128]
    if call.part_of:
        fields["part_of"] = call.part_of
    return fields
