"""How a run at a terminal begins."""

import sys
from dataclasses import replace

from egressguard.core import log
from egressguard.sandbox.plan import Plan
from egressguard.sandbox.report import resume_lines
from egressguard.sandbox.terminal.questions import Questions
from egressguard.sandbox.terminal.relay import relay_terminal


def start_asking(plan: Plan, command: list[str]) -> tuple[Plan, Questions]:
    """Returns in the job."""

    def say_how_to_resume(output: str) -> None:
        run = ["egressguard", *sys.argv[1 : -len(command)]]
        if plan.profile and (lines := resume_lines(plan.profile, run, command, output)):
            log.show(lines, "the agent can be resumed", command=lines[-1].strip())

    channel = relay_terminal(say_how_to_resume)
    asking = replace(plan, policy=plan.policy.asking())
    return asking, Questions(asking, channel)
