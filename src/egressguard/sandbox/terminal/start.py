"""How a run at a terminal begins: the fork, and the one question that can't wait for the command to start."""

import os
import re
import shlex
import socket
import sys
import termios
import tty
from contextlib import suppress
from dataclasses import replace
from functools import partial

import yaml

from egressguard.analysis.policy_edit import PolicyEdit, alone, edited
from egressguard.catalog.profiles import Profile, find_profile
from egressguard.core import log
from egressguard.core.files import write_whole
from egressguard.policy import Policy, PolicyError
from egressguard.policy.accounts import LOGIN_ENTRY
from egressguard.policy.schema import CredentialEntry
from egressguard.sandbox.files.proxy_code import import_only_from_proxy_code
from egressguard.sandbox.plan import Plan
from egressguard.sandbox.terminal import is_in_foreground
from egressguard.sandbox.terminal.channel import Channel, Question
from egressguard.sandbox.terminal.job import open_terminal, start_job
from egressguard.sandbox.terminal.questions import Questions

_CONVERSATION = r"""(\w[\w-]{0,99}(?=\s)|"\w[\w .-]{0,99}"|'\w[\w .-]{0,99}')"""  # its id, or its name
_LENDING = [PolicyEdit(("credentials",), LOGIN_ENTRY)]
_CHOICES = {"s": "For this run", "p": "Permanently", "d": "Deny, and don't ask again"}
_REASONS = [
    "This project is on GitHub, and you are signed in there. To pull, push and use gh, the agent needs your login.",
    "It gets a placeholder, and never the token. It can read all that you can, and write to this project's remotes.",
]


def start_asking(plan: Plan, command: list[str]) -> tuple[Plan, Questions]:
    """Returns in the job."""
    channel = _fork_the_job(plan, command)
    if plan.profile and not plan.settings.policy:
        plan = _offer_to_lend_the_login(plan, channel)
    asking = replace(plan, policy=plan.policy.asking())
    return asking, Questions(asking, channel)


def _fork_the_job(plan: Plan, command: list[str]) -> Channel:
    """Returns in a child that has a new terminal. This process serves that child, and exits with its status."""
    ours, theirs = open_terminal()
    our_end, their_end = socket.socketpair()
    notes, their_notes = socket.socketpair(type=socket.SOCK_DGRAM)
    leader = start_job(theirs, [stream for stream in (0, 1, 2) if is_in_foreground(stream)], closing=ours)
    if not leader:
        our_end.close()
        notes.close()
        if os.isatty(2):
            log.divert_with(partial(_send_note, their_notes))
        os.close(theirs)
        return Channel(their_end)
    their_end.close()
    if plan.isolated:
        import_only_from_proxy_code()
    from egressguard.sandbox.terminal.relay import Relay  # the job does not wait for the model of a screen to load

    # We keep `theirs` open, so that reading never fails and the job's last words are not lost.
    relay = Relay(ours, leader, Channel(our_end), notes)
    status = relay.run()
    if relay.notes:
        log.show(list(relay.notes), "these came while the command had the screen", notes=list(relay.notes))
    run = ["egressguard", *sys.argv[1 : -len(command)]]
    if plan.profile and (lines := resume_lines(plan.profile, run, command, relay.last_text)):
        log.show(lines, "the agent can be resumed", command=lines[-1].strip())
    os._exit(status)  # as the job does, without unloading the modules


def resume_lines(profile: Profile, run: list[str], command: list[str], output: str) -> list[str]:
    """An agent may print how to resume, which would be with no sandbox. `run` is what came before `command`."""
    if not (profile.resume and profile.commands):
        return []
    program, resume = re.escape(profile.commands[0]), re.escape(profile.resume)
    printed = re.findall(rf"{program} ((?:\S+ ){{0,8}}){resume}[\s│]+{_CONVERSATION}", output)
    if not printed:
        return []
    options, name = printed[-1]
    starts = (command[:length] for length in range(1, len(command) + 1))
    start = next((words for words in starts if find_profile(words, [profile])), None)
    if not start or " " in start[-1]:  # a script, to which no argument can be added
        start = profile.commands[:1]
    kept = [word for word in options.split() if word in command]  # the agent's text adds none
    words = [*run, *start, *kept, *profile.resume.split(), name.strip("\"'")]
    return ["egressguard: to resume in the sandbox, run:", f"  {shlex.join(words)}"]


def _send_note(notes: socket.socket, text: str) -> bool:
    """A line of ours would spoil the screen of a program that draws its own, which reads in raw mode."""
    with suppress(OSError, termios.error):
        if not termios.tcgetattr(2)[tty.LFLAG] & termios.ICANON:
            notes.send(text.encode(errors="replace"), socket.MSG_DONTWAIT)
            return True
    return False


def _offer_to_lend_the_login(plan: Plan, channel: Channel) -> Plan:
    """The placeholder has to be in the command's environment from its start."""
    stack, declined = plan.stack, plan.settings.state_dir / "login-declined"
    entry = CredentialEntry.model_validate(yaml.safe_load(LOGIN_ENTRY))
    is_lent = any(item.placeholder_env == entry.placeholder_env for item in plan.policy.credentials)
    if is_lent or declined.exists() or not plan.policy.ruleset().remotes:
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
