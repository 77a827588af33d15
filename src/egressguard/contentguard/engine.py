"""ContentGuard: runs detectors over a value, and asks a policy what to do about their results."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from enum import StrEnum
from functools import partial
from typing import Any, Self, TypeVar

from egressguard.contentguard.detector import Detector, Found, locate, replace_matches
from egressguard.contentguard.errors import (
    DetectorExecutionError,
    ModelError,
    PolicyEvaluationError,
    RedactionError,
    Uninspectable,
)
from egressguard.contentguard.records import (
    DetectionResult,
    EventType,
    ExecutionStrategy,
    FailBehavior,
    SecurityEvent,
    SecurityMode,
    SourceClass,
)
from egressguard.contentguard.severity_policy import ContentPolicy, SeverityPolicy, default_policy
from egressguard.core.decision import Action, Decision, Severity, finding, new_id
from egressguard.core.locks import ForkSafeLock

_Choice = TypeVar("_Choice", bound=StrEnum)
_Callback = Callable[[SecurityEvent], object]

MAX_EVENTS = 10_000


class EventLog:
    def __init__(self) -> None:
        self.events: list[SecurityEvent] = []
        self._callbacks: list[_Callback] = []
        self._lock = ForkSafeLock()

    def subscribe(self, callback: _Callback) -> None:
        if not callable(callback):
            raise TypeError(f"an event callback must be callable, not {type(callback).__name__}")
        if inspect.iscoroutinefunction(callback):
            raise TypeError("an event callback can't be async: nothing would await it")
        self._callbacks.append(callback)

    def emit(self, event: SecurityEvent) -> None:
        self._keep(event)
        for callback in tuple(self._callbacks):
            try:
                callback(event)
            except Exception as error:
                # Kept but not delivered, since the same callback would fail on it again.
                message = f"Callback '{getattr(callback, '__name__', type(callback).__name__)}' failed: {error}"
                failure = replace(event, event_type=EventType.CALLBACK_FAILURE, severity=Severity.MEDIUM)
                self._keep(replace(failure, message=message, id=new_id()))

    def _keep(self, event: SecurityEvent) -> None:
        with self._lock:
            self.events.append(event)
            del self.events[:-MAX_EVENTS]


class ContentGuard:
    """Judges the values that an agent stores, reads or passes on. One guard can serve many threads."""

    _default_fail_behavior = FailBehavior.FAIL_CLOSED

    def __init__(
        self,
        detectors: Detector | list[Detector] | tuple[Detector, ...],
        policy: ContentPolicy | None = None,
        fail_behavior: FailBehavior | str | None = None,
        security_mode: SecurityMode | str = SecurityMode.ENFORCE,
        execution_strategy: ExecutionStrategy | str = ExecutionStrategy.EXHAUSTIVE,
        event_callbacks: Iterable[_Callback] | None = None,
    ) -> None:
        if not isinstance(detectors, Detector | list | tuple):
            raise TypeError(f"detectors must be a Detector or a list of them, not {type(detectors).__name__}")
        if policy is not None and (isinstance(policy, type) or not callable(getattr(policy, "evaluate", None))):
            raise TypeError("policy must be an object with an evaluate(results) method")
        if event_callbacks is not None and not isinstance(event_callbacks, Iterable):
            raise TypeError(f"event_callbacks must be a list of callables, not {type(event_callbacks).__name__}")
        self.policy = default_policy() if policy is None else policy
        if fail_behavior is None:
            fail_behavior = self._default_fail_behavior
        self.fail_behavior = _choose(FailBehavior, "fail_behavior", fail_behavior)
        self.security_mode = _choose(SecurityMode, "security_mode", security_mode)
        self.execution_strategy = _choose(ExecutionStrategy, "execution_strategy", execution_strategy)
        self._lock = ForkSafeLock()
        self._detectors: dict[str, Detector] = {}
        self._disabled: set[str] = set()
        self._log = EventLog()
        if isinstance(detectors, Detector):
            detectors = [detectors]
        for detector in detectors:
            self.register_detector(detector)
        for callback in event_callbacks or ():
            self.register_callback(callback)

    @classmethod
    def create(
        cls,
        detectors: Detector | list[Detector],
        policy: ContentPolicy | None = None,
        policy_path: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> Self:
        """As the constructor, but reads the policy from `policy_path` if `policy` is not given."""
        if policy_path is not None:
            if not isinstance(policy_path, str | os.PathLike):
                raise TypeError(f"policy_path must be a string or a Path, not {type(policy_path).__name__}")
            if policy is None:
                policy = SeverityPolicy.from_file(policy_path)
        return cls(detectors, policy, **settings)

    @property
    def detectors(self) -> list[Detector]:
        with self._lock:
            return list(self._detectors.values())

    @property
    def events(self) -> list[SecurityEvent]:
        """The latest events, oldest first. `events.clear()` empties the list."""
        return self._log.events

    def register_callback(self, callback: _Callback) -> None:
        self._log.subscribe(callback)

    def register_detector(self, detector: Detector) -> None:
        if not isinstance(detector, Detector):
            raise TypeError(f"expected a Detector, not {type(detector).__name__}")
        with self._lock:
            if detector.name in self._detectors:
                raise ValueError(f"Duplicate detector name '{detector.name}'. Each detector must have a unique name.")
            self._detectors[detector.name] = detector

    def unregister_detector(self, name: str) -> None:
        with self._lock:
            del self._detectors[self._registered(name)]
            self._disabled.discard(name)

    def disable_detector(self, name: str) -> None:
        with self._lock:
            self._disabled.add(self._registered(name))

    def enable_detector(self, name: str) -> None:
        with self._lock:
            self._disabled.discard(self._registered(name))

    def inspect(
        self,
        key: str,
        value: object,
        operation: str,
        source_class: SourceClass | str = SourceClass.UNKNOWN,
        emit_events: bool = False,
        request_metadata: Mapping[str, Any] | None = None,
    ) -> Decision:
        return self.inspect_with_results(key, value, operation, source_class, emit_events, request_metadata)[0]

    def check(
        self,
        key: str,
        value: object,
        operation: str,
        source_class: SourceClass | str = SourceClass.UNKNOWN,
        emit_events: bool = True,
        request_metadata: Mapping[str, Any] | None = None,
    ) -> tuple[Decision, list[DetectionResult]]:
        """`inspect_with_results`, with detection events on."""
        return self.inspect_with_results(key, value, operation, source_class, emit_events, request_metadata)

    def inspect_with_results(
        self,
        key: str,
        value: object,
        operation: str,
        source_class: SourceClass | str = SourceClass.UNKNOWN,
        emit_events: bool = False,
        request_metadata: Mapping[str, Any] | None = None,
    ) -> tuple[Decision, list[DetectionResult]]:
        _require_text(key=key, operation=operation)
        source = _choose(SourceClass, "source_class", source_class, TypeError)
        if not isinstance(request_metadata, Mapping | None):
            raise TypeError(f"request_metadata must be a dict, not {type(request_metadata).__name__}")

        def emit(event_type: EventType, severity: Severity, message: str, **fields: Any) -> None:
            context: dict[str, Any] = {"key": key, "operation": operation, "source_class": source}
            metadata = dict(request_metadata or {})
            self._log.emit(SecurityEvent(event_type, severity, message, metadata=metadata, **context, **fields))

        errors: list[DetectorExecutionError] = []
        results = self._run(key, value, operation, errors)
        decision = self._refusal(errors)
        try:
            decision = decision or self._evaluate(results)
        except Exception as error:
            message = f"Policy evaluation failed: {error}"
            emit(EventType.POLICY_FAILURE, Severity.HIGH, message, action=self._failure_action)
            if self.fail_behavior is FailBehavior.FAIL_CLOSED:
                raise PolicyEvaluationError(message) from error
            decision = Decision(Action.ALLOW, message, rule_id="internal_error")
        if errors and not results and decision.action is Action.ALLOW:
            decision = replace(decision, reason=f"Not fully inspected: {errors[0]}")
        decision = self._apply_mode(decision)

        report = partial(emit, action=decision.action, would_be=decision.would_be)
        for failure in errors:
            report(EventType.SYSTEM_FAILURE, Severity.HIGH, str(failure), detector=failure.detector)
        if emit_events:
            for result in results:
                report(EventType.DETECTION, result.severity, result.message, detector=result.detector)
        return decision, results

    def run_detectors(
        self, key: str, value: object, operation: str, errors: list[DetectorExecutionError] | None = None
    ) -> list[DetectionResult]:
        """The results of the enabled detectors that matched, with no policy applied.

        Failures are added to `errors`. Without that list they are events, and under `fail_closed` they are raised.
        """
        _require_text(key=key, operation=operation)
        if errors is not None:
            return self._run(key, value, operation, errors)
        failures: list[DetectorExecutionError] = []
        results = self._run(key, value, operation, failures)
        for failure in failures:
            self._report_failure(str(failure), failure.detector)
            if self.fail_behavior is FailBehavior.FAIL_CLOSED or isinstance(failure.__cause__, Uninspectable):
                raise failure
        return results

    def apply_redactions(
        self,
        value: Any,
        severity_threshold: Severity | str | None = None,
        detections: Iterable[DetectionResult] | None = None,
    ) -> Any:
        """A copy of `value`, in the same shape, with `[REDACTED:kind]` in place of each match."""
        threshold = Severity.INFO
        if severity_threshold is not None:
            threshold = _choose(Severity, "severity_threshold", severity_threshold)
        detectors = self._active()
        if detections is not None:
            chosen = {result.detector for result in detections if result.severity >= threshold}
            detectors = [detector for detector in detectors if detector.name in chosen]
            threshold = Severity.INFO

        located: list[Found] = []
        custom: list[Detector] = []
        for detector in detectors:
            try:
                if type(detector).redact is Detector.redact:
                    found = locate(detector, value)
                    if any(match.severity >= threshold for matches in found.values() for match in matches):
                        located.append(found)
                elif threshold is Severity.INFO or _result(detector, "value", value, "redact").severity >= threshold:
                    custom.append(detector)
            except ModelError:
                raise
            except Exception as error:
                self._redaction_failed(detector, error)
        try:
            value = replace_matches(value, located)
        except Exception as error:
            raise RedactionError(f"Redaction failed: copying the value raised {type(error).__name__}") from error
        for detector in custom:
            try:
                value = detector.redact(value)
            except Exception as error:
                self._redaction_failed(detector, error)
        return value

    def _registered(self, name: str) -> str:
        if name not in self._detectors:
            raise ValueError(f"No detector named {name!r}. Registered: {', '.join(self._detectors) or 'none'}.")
        return name

    def _active(self) -> list[Detector]:
        with self._lock:
            return [detector for name, detector in self._detectors.items() if name not in self._disabled]

    def _run(
        self, key: str, value: object, operation: str, errors: list[DetectorExecutionError]
    ) -> list[DetectionResult]:
        results = []
        for detector in self._active():
            try:
                result = _result(detector, key, value, operation)
                if not result.matched:
                    continue
                results.append(result)
            except ModelError:
                raise
            except Exception as error:
                errors.append(DetectorExecutionError(f"Detector '{detector.name}' failed: {error}", detector.name))
                errors[-1].__cause__ = error
            if self.execution_strategy is ExecutionStrategy.FAIL_FAST:
                break
        return results

    def _refusal(self, errors: list[DetectorExecutionError]) -> Decision | None:
        for error in errors:
            if isinstance(error.__cause__, Uninspectable):
                found = finding(error.__cause__.rule, f"Not inspected: {error.__cause__}")
            elif self.fail_behavior is FailBehavior.FAIL_CLOSED:
                found = finding("internal_error", str(error))
            else:
                continue
            return Decision(Action.BLOCK, found.message, found.severity, rule_id=found.rule, findings=(found,))
        return None

    def _evaluate(self, results: list[DetectionResult]) -> Decision:
        decision = self.policy.evaluate(list(results))
        if not isinstance(decision, Decision):
            raise TypeError(f"evaluate returned {type(decision).__name__}, not a Decision")
        return replace(decision, action=Action(decision.action))

    def _apply_mode(self, decision: Decision) -> Decision:
        if self.security_mode is SecurityMode.MONITOR and decision.action > Action.WARN:
            return replace(decision, action=Action.ALLOW, would_be=decision.action)
        return decision

    @property
    def _failure_action(self) -> Action:
        return Action.BLOCK if self.fail_behavior is FailBehavior.FAIL_CLOSED else Action.ALLOW

    def _report_failure(self, message: str, detector: str) -> None:
        self._log.emit(SecurityEvent(EventType.SYSTEM_FAILURE, Severity.HIGH, message, detector=detector))

    def _redaction_failed(self, detector: Detector, error: Exception) -> None:
        message = f"Redaction by detector '{detector.name}' failed: {error}"
        self._report_failure(message, detector.name)
        if self.fail_behavior is FailBehavior.FAIL_CLOSED or isinstance(error, Uninspectable):
            raise RedactionError(message) from error


def _result(detector: Detector, key: str, value: object, operation: str) -> DetectionResult:
    result = detector.inspect(key, value, operation=operation)
    if not isinstance(result, DetectionResult):
        raise TypeError(f"inspect returned {type(result).__name__}, not a DetectionResult")
    return result


def _choose(choices: type[_Choice], name: str, value: Any, error: type[Exception] = ValueError) -> _Choice:
    try:
        return choices(value)
    except ValueError:
        raise error(f"{name} must be one of {', '.join(choices)}, not {value!r}") from None


def _require_text(**arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, str):
            raise TypeError(f"{name} must be a string, not {type(value).__name__}")
        if not value.strip():
            raise ValueError(f"{name} must not be empty")
