"""Actions and severities, each in order from the mildest."""

from enum import StrEnum
from typing import Self


class _Ordered(StrEnum):
    """Members compare in the order of their definition, and parse from any case."""

    rank: int

    def __init__(self, _value: str) -> None:
        self.rank = len(type(self).__members__)

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        return cls.__members__.get(value.strip().upper()) if isinstance(value, str) else None

    def __lt__(self, other: str) -> bool:
        return self.rank < type(self)(other).rank

    def __le__(self, other: str) -> bool:
        return self.rank <= type(self)(other).rank

    def __gt__(self, other: str) -> bool:
        return self.rank > type(self)(other).rank

    def __ge__(self, other: str) -> bool:
        return self.rank >= type(self)(other).rank


class Action(_Ordered):
    ALLOW = "allow"
    WARN = "warn"
    REDACT = "redact"
    REVIEW = "review"
    BLOCK = "block"
    FLAG = "warn"
    DENY = "block"


class Severity(_Ordered):
    INFO = "info"
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    CRITICAL = "critical"
