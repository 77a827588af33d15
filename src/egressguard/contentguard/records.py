"""ContentGuard's settings, results and events. None of them holds the text that matched."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from egressguard.core.decision import Action, Severity, new_id


class FailBehavior(StrEnum):
    FAIL_OPEN = "fail_open"
    FAIL_CLOSED = "fail_closed"


class SecurityMode(StrEnum):
    ENFORCE = "enforce"
    MONITOR = "monitor"


class ExecutionStrategy(StrEnum):
    EXHAUSTIVE = "exhaustive"
    FAIL_FAST = "fail_fast"


class SourceClass(StrEnum):
    EXTERNAL_TOOL = "external_tool"
    USER_INPUT = "user_input"
    AGENT_AUTHORED = "agent_authored"
    SYSTEM = "system"
    UNKNOWN = "unknown"


class EventType(StrEnum):
    DETECTION = "detection"
    SYSTEM_FAILURE = "system_failure"
    POLICY_FAILURE = "policy_failure"
    CALLBACK_FAILURE = "callback_failure"


@dataclass(frozen=True, slots=True)
class Match:
    """`start` and `end` are offsets into the one string of the value in which the match was found."""

    kind: str
    severity: Severity
    start: int = 0
    end: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "severity", Severity(self.severity))


@dataclass(frozen=True, slots=True)
class DetectionResult:
    """What one detector found in one value."""

    detector: str
    matches: tuple[Match, ...] = ()

    @property
    def matched(self) -> bool:
        return bool(self.matches)

    @property
    def severity(self) -> Severity:
        """That of the most severe match."""
        return max((match.severity for match in self.matches), key=lambda level: level.rank, default=Severity.INFO)

    @property
    def kinds(self) -> list[str]:
        return list(dict.fromkeys(match.kind for match in self.matches))

    @property
    def message(self) -> str:
        return f"Detector '{self.detector}' found {', '.join(self.kinds) or 'nothing'}"


@dataclass(frozen=True, slots=True)
class SecurityEvent:
    event_type: EventType
    severity: Severity
    message: str
    action: Action | None = None
    would_be: Action | None = None
    detector: str | None = None
    key: str = ""
    operation: str = ""
    source_class: SourceClass = SourceClass.UNKNOWN
    metadata: dict[str, Any] = field(default_factory=dict)  # the caller's `request_metadata`
    id: str = field(default_factory=new_id)
    timestamp: datetime = field(default_factory=lambda: datetime.now(UTC))

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__slots__} | {"timestamp": self.timestamp.isoformat()}
