"""The egress firewall for AI agents. Names load on first use, so importing the package costs almost nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from egressguard.contentguard import ContentGuard, Detector, default_policy, permissive_policy, strict_policy
    from egressguard.core.decision import Action, Decision, Finding, Severity
    from egressguard.policy import Policy, PolicyError, Rule
    from egressguard.tools.check import ToolCall
    from egressguard.tools.guard import Guard, GuardStats, PolicyViolation
    from egressguard.tools.tool_policy import ToolPolicy

__all__ = [
    "Action",
    "ContentGuard",
    "Decision",
    "Detector",
    "Finding",
    "Guard",
    "GuardStats",
    "Policy",
    "PolicyError",
    "PolicyViolation",
    "Rule",
    "Severity",
    "ToolCall",
    "ToolPolicy",
    "default_policy",
    "permissive_policy",
    "strict_policy",
]

_MODULES = {
    "contentguard": ("ContentGuard", "Detector", "default_policy", "permissive_policy", "strict_policy"),
    "core.decision": ("Action", "Decision", "Finding", "Severity"),
    "policy": ("Policy", "PolicyError", "Rule"),
    "tools.check": ("ToolCall",),
    "tools.guard": ("Guard", "GuardStats", "PolicyViolation"),
    "tools.tool_policy": ("ToolPolicy",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            value = globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
