"""The policy file, and what it says about a call."""

from egressguard.policy.document import PolicyError
from egressguard.policy.model import Policy
from egressguard.policy.patterns.resources import CommandResource, PathResource, Resource, resolve_path
from egressguard.policy.ruleset import Outcome, Ruleset
from egressguard.policy.schema import Limits, Rule
from egressguard.policy.tool_names import canonical_tools

__all__ = [
    "CommandResource",
    "Limits",
    "Outcome",
    "PathResource",
    "Policy",
    "PolicyError",
    "Resource",
    "Rule",
    "Ruleset",
    "canonical_tools",
    "resolve_path",
]
