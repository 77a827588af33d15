"""The tools with which coding agents keep their own plans and lists. A default of deny would stop them planning."""

from egressguard.core.decision import Action
from egressguard.policy import Ruleset


def is_bookkeeping(ruleset: Ruleset, tool: str) -> bool:
    """Whether the call needs no judging: it is of such a tool, and no tool list or rule refuses that."""
    if not ruleset.book.tools.is_plan(tool):
        return False
    tool = ruleset.book.tools.explain(tool)
    outcome = ruleset.judge_call(tool, "")
    return not ruleset.judge_tool_lists(tool) and (outcome.rule is None or outcome.action < Action.REVIEW)
