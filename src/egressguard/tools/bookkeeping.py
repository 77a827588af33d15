"""The tools with which coding agents keep their own plans and lists. A default of deny would stop them planning."""

from egressguard.core.decision import Action
from egressguard.policy import Ruleset
from egressguard.shell.options import words

BOOKKEEPING_TOOLS = words("""
    AskUserQuestion EnterPlanMode ExitPlanMode ToolSearch BashOutput TodoWrite TaskCreate TaskGet TaskList TaskOutput
    TaskUpdate update_plan request_user_input write_todos update_topic enter_plan_mode exit_plan_mode ask_user
""")


def is_bookkeeping(ruleset: Ruleset, tool: str) -> bool:
    """Whether the call needs no judging: it is of such a tool, and no tool list or rule refuses that."""
    if tool not in BOOKKEEPING_TOOLS:
        return False
    outcome = ruleset.judge_call(tool, "")
    return not ruleset.judge_tool_lists(tool) and (outcome.rule is None or outcome.action < Action.REVIEW)
