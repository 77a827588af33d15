"""How a run at a terminal begins: the fork, and the one question that can't wait for the command to start."""

import os
import sys
from dataclasses import replace

import yaml

from egressguard.analysis.policy_edit import PolicyEdit, alone, edited
from egressguard.core import log
from egressguard.core.files import write_whole
from egressguard.policy import Policy, PolicyError
from egressguard.policy.accounts import LOGIN_ENTRY
from egressguard.policy.schema import CredentialEntry
from egressguard.sandbox.plan import Plan
from egressguard.sandbox.report import resume_lines
from egressguard.sandbox.terminal.channel import Channel, Question
from egressguard.sandbox.terminal.questions import Questions
from egressguard.sandbox.terminal.relay import relay_terminal

_LENDING = [PolicyEdit(("credentials",), LOGIN_ENTRY)]
_CHOICES = {"s": "For this run", "p": "Permanently", "d": "Deny, and don't ask again"}
_REASONS = [
    "This project is on GitHub, and you are signed in there. To pull, push and use gh, the agent needs your login.",
    "It gets a placeholder, and never the token. It can read all that you can, and write to this project's remotes.",
]


def start_asking(plan: Plan, command: list[str]) -> tuple[Plan, Questions]:
    """Returns in the job."""

    def say_how_to_resume(output: str) -> None:
        run = ["egressguard", *sys.argv[1 : -len(command)]]
        if plan.profile and (lines := resume_lines(plan.profile, run, command, output)):
            log.show(lines, "the agent can be resumed", command=lines[-1].strip())

    channel = relay_terminal(say_how_to_resume)
    if plan.profile and not plan.settings.policy:
        plan = _offer_to_lend_the_login(plan, channel)
    asking = replace(plan, policy=plan.policy.asking())
    return asking, Questions(asking, channel)


def _offer_to_lend_the_login(plan: Plan, channel: Channel) -> Plan:
    """The placeholder has to be in the command's environment from its start."""
    stack, declined = plan.stack, plan.settings.state_dir / "login-declined"
    entry = CredentialEntry.model_validate(yaml.safe_load(LOGIN_ENTRY))
    is_lent = any(item.placeholder_env == entry.placeholder_env for item in plan.policy.credentials)
    if not stack or is_lent or declined.exists() or not plan.policy.ruleset().remotes:
        return plan
    from egressguard.sandbox.terminal.permanent import change_of

    def lending(policy: Policy) -> Policy:
        return policy.revised(edited(policy.source, _LENDING))

    try:
        lent = replace(plan, policy=lending(plan.policy).in_place_of(plan.policy))
        change = change_of(stack, plan.policy, edited(plan.policy.source, _LENDING), alone(_LENDING))
    except PolicyError:  # a base forbids it
        return plan
    if entry.placeholder_env not in lent.load_secrets(os.urandom(32)).placeholders:  # there is no login
        return plan
    log.info("there is a question before the agent starts; press Ctrl-]")
    title = "lend the agent your GitHub login?"
    channel.send([Question("login", title, _REASONS, "", _CHOICES, change.shown, is_drafted=True)])
    [(_, key)] = channel.receive(None)
    if key == "d":
        write_whole(declined, b"")
        return plan
    if key == "p":
        change.write()
    else:
        stack.for_this_run = lending
    return lent
