"""The values that go into and come out of a Guard."""

from dataclasses import dataclass, field
from typing import Any

from egressguard.core.decision import Decision


@dataclass(frozen=True, slots=True)
class ToolCall:
    tool: str
    resource: str = ""  # a command, a path, a URL or plain text; left empty, it is found among the arguments
    arguments: Any = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class GuardStats:
    tool_call_count: int
    execution_count: int
    max_tool_calls: int | None
    max_executions: int | None


@dataclass(frozen=True, slots=True)
class SessionState:
    untrusted: bool  # it has seen a remote tool's result
    tainted: bool  # one such result held injection text, or could not be read


class PolicyViolation(Exception):
    """A call was denied, and `raise_on_deny` was set."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.decision = decision

    def __str__(self) -> str:
        return self.decision.reason
