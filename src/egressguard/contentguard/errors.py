"""What ContentGuard raises."""

from egressguard.core.errors import UsageError


class ContentGuardError(Exception):
    """The base of the errors below."""


class DetectorExecutionError(ContentGuardError):
    """A detector raised. The original error is its `__cause__`."""

    def __init__(self, message: str, detector: str = "") -> None:
        super().__init__(message)
        self.detector = detector


class PolicyEvaluationError(ContentGuardError):
    """The policy raised, or returned something other than a decision."""


class RedactionError(ContentGuardError):
    """A value could not be redacted."""


class ContentPolicyError(ContentGuardError, UsageError, ValueError):
    """A content policy is not valid, or its file can't be read."""


class ModelError(ContentGuardError, UsageError):
    """A detector's model can't be used. It is a fault of the set-up, so it is raised even under `fail_open`."""


class Uninspectable(ContentGuardError):
    """A value is past a limit or can't be read. Its sender controls that, so it is refused even under `fail_open`."""

    def __init__(self, message: str, rule: str = "request_too_large") -> None:
        super().__init__(message)
        self.rule = rule
