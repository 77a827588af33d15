"""Judges and redacts values by what they hold: secrets, personal data, prompt injection, or a user's own patterns."""

from egressguard.contentguard.detector import Detector
from egressguard.contentguard.engine import ContentGuard
from egressguard.contentguard.errors import (
    ContentGuardError,
    ContentPolicyError,
    DetectorExecutionError,
    ModelError,
    PolicyEvaluationError,
    RedactionError,
)
from egressguard.contentguard.records import (
    DetectionResult,
    EventType,
    ExecutionStrategy,
    FailBehavior,
    Match,
    SecurityEvent,
    SecurityMode,
    SourceClass,
)
from egressguard.contentguard.severity_policy import (
    ContentPolicy,
    SeverityPolicy,
    default_policy,
    permissive_policy,
    strict_policy,
)

__all__ = [
    "ContentGuard",
    "ContentGuardError",
    "ContentPolicy",
    "ContentPolicyError",
    "DetectionResult",
    "Detector",
    "DetectorExecutionError",
    "EventType",
    "ExecutionStrategy",
    "FailBehavior",
    "Match",
    "ModelError",
    "PolicyEvaluationError",
    "RedactionError",
    "SecurityEvent",
    "SecurityMode",
    "SeverityPolicy",
    "SourceClass",
    "default_policy",
    "permissive_policy",
    "strict_policy",
]
