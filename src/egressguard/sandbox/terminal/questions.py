"""What waits for this run's user, and what an answer settles besides."""

import signal
import termios
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from egressguard.audit.writer import AuditError, AuditLog
from egressguard.core import log
from egressguard.core.errors import UsageError
from egressguard.sandbox.copies import held
from egressguard.sandbox.files.contents import version
from egressguard.sandbox.network.asking import HostPorts
from egressguard.sandbox.network.loopback import Loopback
from egressguard.sandbox.network.ports import in_background
from egressguard.sandbox.plan import Plan
from egressguard.sandbox.record import account_name
from egressguard.sandbox.terminal.channel import Channel, Question
from egressguard.sessions.approval import READS, Approval, Scope
from egressguard.sessions.approvals import Approvals
from egressguard.state.folder import Keys
from egressguard.state.store import StoreError
from egressguard.state.stores import open_store

if TYPE_CHECKING:
    from egressguard.sandbox.terminal.permanent import PolicyChange

_POLL_SECONDS = 0.15
_FILES_SECONDS = 0.6
_CALL_SECONDS = 600  # for how long an approved call may go on making its requests
_UNFILED_SECONDS = 60  # the same where calls overlap, so that a request is filed under none
_FAILURES = (UsageError, StoreError, AuditError, OSError)


class Questions:
    """It works in a thread, from `start` to `stop`."""

    def __init__(self, plan: Plan, channel: Channel) -> None:
        self._plan, self._channel = plan, channel
        self._store = open_store(plan.settings.store, plan.settings.state_dir)
        # Resolved now, since the command may later put a link in the way of these paths.
        key, state_dir = Keys.load(plan.keys_dir).audit, plan.settings.state_dir.resolve()
        self._open_audit_log = partial(AuditLog, plan.audit_log, key, state_dir=state_dir)
        self._asked: dict[str, Question] = {}
        self._pending: dict[str, Approval] = {}
        self._drafts: dict[str, PolicyChange] = {}
        self._earlier: list[Approval] = []  # answered by a person, here or elsewhere
        self._held: dict[str, list[held.Change]] = {}
        self._held_before = set(map(_name, self._held_changes()))
        self._files_seen_at = 0.0
        self._mode = termios.tcgetattr(0)

    def start(self, network: Loopback | None) -> None:
        plan = self._plan
        if network:
            network.ask_about(HostPorts(plan.policy.ruleset(plan.role), plan.stack, plan.session, plan.settings))
        self._thread = in_background(self._work)

    def stop(self) -> None:
        """An answer that was given is still carried out."""
        self._channel.stop_listening()
        self._thread.join()
        self._channel.send([])
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTOU})  # a shell in the sandbox may have the terminal
        with suppress(termios.error):  # an agent that crashes leaves it raw, and we may have more to ask
            termios.tcsetattr(0, termios.TCSANOW, self._mode)

    def _work(self) -> None:
        while True:
            for id, key in self._channel.receive(_POLL_SECONDS):
                self._carry_out(id, key)
                self._channel.send(list(self._asked.values()))
            if self._channel.is_closed:
                return
            with suppress(*_FAILURES):  # the proxy reports an outage
                self._look()

    def _carry_out(self, id: str, key: str) -> None:
        if not (question := self._asked.pop(id, None)):
            return
        try:
            if id in self._held:
                conclude = held.accept if key == "a" else held.discard
                for change in self._held[id]:
                    conclude(change)
                del self._held[id]
                return
            if key == "p":
                self._drafts.pop(id).write()
            self._decide(id, key != "d", "once" if key == "a" else "session")
        except _FAILURES as error:
            reasons = [*question.reasons, f"Your answer failed: {error}"]
            self._asked = {id: replace(question, reasons=reasons, change=[], is_drafted=False), **self._asked}

    def _decide(self, id: str, approve: bool, scope: Scope) -> None:
        with closing(self._open_audit_log()) as audit:
            Approvals(self._store, audit).answer(id, approve, scope, f"terminal:{account_name()}")

    def _look(self) -> None:
        self._look_at_the_queue()
        if time.monotonic() - self._files_seen_at > _FILES_SECONDS:
            self._look_at_the_files()
            self._files_seen_at = time.monotonic()
        current: dict[str, Callable[[], Question]] = {id: partial(_about, item) for id, item in self._pending.items()}
        current |= {id: partial(_about_files, id, changes) for id, changes in self._held.items()}
        if current.keys() != self._asked.keys():
            self._asked = {id: self._asked.get(id) or make() for id, make in current.items()}
            self._channel.send(list(self._asked.values()))
        first = next(iter(self._asked.values()), None)
        if first and first.id in self._pending and not first.is_drafted:
            self._asked[first.id] = replace(self._drafted(first), is_drafted=True)
            self._channel.send(list(self._asked.values()))

    def _look_at_the_queue(self) -> None:
        approvals = Approvals(self._store, None)
        pending = {item.id: item for item in approvals.pending() if item.session == self._plan.session}
        for id in self._pending.keys() - pending.keys():
            self._drafts.pop(id, None)
            with suppress(UsageError):  # it has expired
                self._earlier.insert(0, approvals.find(id))
        self._pending = {id: item for id, item in pending.items() if not self._settle(item, approvals)}

    def _held_changes(self) -> list[held.Change]:
        """Not those in the agent's own folders, where it updates itself. The summary lists them."""
        agent = self._plan.profile
        folders = [agent.locate(folder) for folder in agent.folders] if agent else []
        changes = held.list_held(self._plan.settings.state_dir, Path.cwd())
        return [item for item in changes if item.state == held.HELD and not any(map(item.path.is_relative_to, folders))]

    def _look_at_the_files(self) -> None:
        """One question for each folder, since a tool may install a dozen hooks."""
        by_folder: dict[Path, list[held.Change]] = {}
        for change in self._held_changes():
            if _name(change) not in self._held_before:
                by_folder.setdefault(change.path.parent, []).append(change)
        self._held = {" ".join(sorted(map(_name, changes))): changes for changes in by_folder.values()}

    def _settle(self, approval: Approval, approvals: Approvals) -> bool:
        """Whether an earlier answer has settled it."""
        for earlier in self._earlier:
            is_denied = earlier.state == "denied" and _is_denied_by(earlier, approval)
            scope = earlier.state == "approved" and _scope_under(earlier, approval)
            with suppress(UsageError):  # one of the two has just ended
                if (is_denied or scope) and _still_counts(approvals.find(earlier.id)):
                    self._decide(approval.id, not is_denied, scope or "once")
                    return True
        return False

    def _drafted(self, question: Question) -> Question:
        from egressguard.sandbox.terminal.permanent import draft

        question = replace(question, call=_about(Approvals(self._store, None).in_full(self._pending[question.id])).call)
        try:
            change = self._drafts[question.id] = draft(self._plan.stack, self._plan.role, self._pending[question.id])
        except Exception as error:  # the other answers must go on working
            cause = str(error) if isinstance(error, UsageError) else log.describe(error)
            return replace(question, reasons=[*question.reasons, f"There is no permanent answer. {cause}"])
        return replace(question, change=change.shown)


def _about(approval: Approval) -> Question:
    reasons = []
    for item in approval.findings:
        reasons.append(f"{item['message']} ({item['rule']})")
        if item.get("resource") not in (None, approval.resource):  # the part of the call that is held
            reasons.append(f"  {item['resource']}")
    call = approval.evidence or approval.resource
    if approval.is_call:
        call = f"{approval.tool}\n{call}"
    if approval.is_about_hosts and not _sends(approval):
        reasons.append("s and p open the host for reading only.")
    elif approval.is_about_a_tool:
        reasons.append("s and p allow this tool with any arguments.")
    return Question(approval.id, f"{approval.tool} {approval.resource}", reasons, call)


def _about_files(id: str, changes: list[held.Change]) -> Question:
    reasons = ["The command has changed its copy of what could start a program outside:", *map(str, changes)]
    diff = "\n".join(line for change in changes for line in change.diff())
    title = f"accept the change to {', '.join(change.path.name for change in changes)}?"
    return Question(id, title, reasons, diff, {"a": "Accept it for the real files", "d": "Discard it"})


def _name(change: held.Change) -> str:
    return f"{change.path} {version(change.new)}"


def _still_counts(answer: Approval) -> bool:
    """A denial lasts for the run, though the queue forgets it sooner."""
    if answer.ended == "withdrawn":
        return False
    return not isinstance(answer.scope, int) or time.time() < answer.expires


def _is_denied_by(earlier: Approval, approval: Approval) -> bool:
    if approval.subject == earlier.subject:
        return True
    if not earlier.is_about_hosts or (_sends(earlier) and not _sends(approval)):
        return False
    return earlier.unlisted <= approval.unlisted


def _scope_under(earlier: Approval, approval: Approval) -> Scope | None:
    """A host is one thing, whether a call names it or a request goes there. So is a tool that no rule names."""
    lasting = None
    if earlier.is_standing:
        lasting = earlier.scope if earlier.scope == "session" else "once"
    if earlier.is_about_a_tool and approval.is_about_a_tool and earlier.tool == approval.tool:
        return lasting
    if not (approval.is_about_hosts and approval.unlisted <= earlier.unlisted):
        return None
    if lasting and (_sends(earlier) or not _sends(approval)):
        return lasting
    if not earlier.is_call or approval.is_call:
        return None
    age = time.time() - (earlier.answered or 0)
    if approval.tool_call:
        is_its_request = approval.tool_call == earlier.tool_call and age < _CALL_SECONDS
    else:
        is_its_request = not _sends(approval) and age < _UNFILED_SECONDS
    return "once" if is_its_request else None


def _sends(approval: Approval) -> bool:
    return not approval.is_call and approval.tool not in READS
