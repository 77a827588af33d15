"""One run's sandbox: planned, then made, then opened where the policy says."""

import ipaddress
import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from egressguard.catalog.autorun import AUTORUN, autorun_of
from egressguard.core import log
from egressguard.core.errors import UsageError
from egressguard.policy import Policy, PolicyError, Ruleset
from egressguard.policy.stack import user_file
from egressguard.sandbox.copies import held, review
from egressguard.sandbox.copies.copies import ApprovedWrites, Copies
from egressguard.sandbox.copies.keeper import FilesReport, Keeper
from egressguard.sandbox.copies.places import Places
from egressguard.sandbox.copies.tracked import TrackedFiles
from egressguard.sandbox.exposure import Exposure
from egressguard.sandbox.files.git import Repository
from egressguard.sandbox.files.mounts import Access, real
from egressguard.sandbox.files.view import OwnFiles, View
from egressguard.sandbox.files.workspace import Workspace
from egressguard.sandbox.network.dns import SERVERS
from egressguard.sandbox.network.loopback import Loopback
from egressguard.sandbox.own_ports import own_ports, own_sockets
from egressguard.sandbox.plan import Plan
from egressguard.sandbox.process.command import CommandProcess
from egressguard.sandbox.process.machine import NO_BROKER
from egressguard.sandbox.record import SessionLog
from egressguard.sandbox.trust.certificates import Trust
from egressguard.state.folder import Runtime

if TYPE_CHECKING:
    from egressguard.traffic.secrets import Secrets

_HOSTS, _RESOLVER = Path("/etc/hosts"), Path("/etc/resolv.conf")


class Isolation:
    def __init__(self, plan: Plan, command: Sequence[str], secrets: "Secrets | None", scratch: Path | None) -> None:
        """Without `scratch`, a private folder, this is a rehearsal, which changes nothing on the machine."""
        self._plan, self._settings, self._scratch, self._command = plan, plan.settings, scratch, command
        policy, own = plan.policy, _own_files(plan, secrets, scratch)
        self._workspace = workspace = Workspace(plan.settings.state_dir)
        self._check_policy(own.policy)
        if scratch:
            workspace.take()
        links = (scratch or workspace.folder).with_name("git")
        self.view = View(policy.containment, own, command, plan.profile, workspace.folder, links)
        self._check_openings(policy)
        autorun = [*AUTORUN, *(row for profile in policy.own_profiles for row in autorun_of(profile))]
        self.places = Places(self.view, own.policy, autorun, scratch and workspace.shared / "scan")
        self.tracked = TrackedFiles(self.places.copies)
        self._ruleset = (policy.opened() if plan.learning else policy).ruleset(plan.role)
        Exposure.of(self.view.mounts, self.places.read_only).guard(plan.stack)
        self._stamps = plan.stack.stamps()

    @classmethod
    def rehearsal(cls, plan: Plan, command: Sequence[str]) -> Self:
        """The sandbox that the command would get."""
        return cls(plan, command, plan.load_secrets(os.urandom(32), runs_commands=False), None)

    def start(self, trust: Trust, trust_dir: Path, trail: SessionLog) -> list[str]:
        """Bubblewrap's options. From here on, `finish` must be called."""
        assert self._scratch
        view, is_monitored = self.view, self._plan.is_monitored
        for entry in view.missing:
            log.warning(f"{entry}; going on without it")
        view.cover_sockets()
        view.replace_ssh_settings()
        _replace_name_servers(view)
        trust.install(view, self._scratch)
        view.mounts.put(trust_dir, Access.READ)
        is_typed = view.agent is not None and view.agent.changes_settings(self._command)
        approvals = ApprovedWrites(trail.records, covers_all=is_typed)
        copies = Copies(self.places, self._workspace, approvals, is_monitored=is_monitored)
        try:
            copies.start()
            view.mounts.prepare(view.folder)
        except OSError as error:
            raise UsageError(f"can't prepare the sandbox's files: {error}") from None
        self._keeper = Keeper(self.places, copies, self._workspace, is_monitored=is_monitored)
        return [*view.mounts.arguments(), "--chdir", os.getcwd()]

    def connect(self, command: CommandProcess, handovers: socket.socket) -> Loopback:
        if command.notifications is None:
            if self.view.listed["sockets"]:
                raise UsageError(f"sandbox.sockets: {NO_BROKER}")
            log.warning(NO_BROKER)
        self._keeper.watch(command.first_pid, has_broker=command.notifications is not None)
        network = Loopback(
            command,
            self._current_ruleset,
            handovers,
            sockets=self.view.listed["sockets"],
            is_own_port=lambda port: port in own_ports(self._settings),  # a `serve` may start later
            on_nested=self._keeper.note_nesting,
            tracked=self.tracked,
        )
        self._keeper.stop_if_it_dies(command.kill)
        return network

    def _current_ruleset(self) -> Ruleset:
        """The proxy reloads in its own process. This one decides which ports are closed, and must keep up."""
        plan = self._plan
        if not plan.learning and (stamps := plan.stack.stamps()) != self._stamps:
            self._stamps = stamps
            with suppress(UsageError):  # the proxy reports it
                self._ruleset = plan.stack.reloaded(plan.policy).ruleset(plan.role)
        return self._ruleset

    def finish(self) -> FilesReport:
        """The keeper's report, once the sandbox has ended."""
        return self._keeper.finish()

    def conclude(self, report: FilesReport, status: int) -> None:
        """With the terminal back: ask about what has no known author, and add to the report."""
        if status and self.view.is_contained:
            report["advice"] = self.view.advice(self._command)
        if not review.can_ask():
            return
        items = {item["path"]: item for item in report.get("held", ())}
        for change in held.load(self._workspace.shared):
            if change.state == held.UNCONFIRMED and str(change.path) in items:
                state = items[str(change.path)]["state"] = review.ask_about(change)
                if state == held.UNCONFIRMED:  # Ctrl-C ends all the questions
                    break
        report["held"] = [item for item in items.values() if item["state"]]

    def _check_policy(self, files: Sequence[Path]) -> None:
        """A policy can be without a mount: it is behind a link, or is tracked and there is no broker."""
        for change in held.load(self._workspace.shared):
            if change.state == held.UNCONFIRMED and real(change.path) in map(real, files):
                raise UsageError(
                    f"{change.path} was changed during an earlier run, perhaps by its command. Read it, then run: "
                    f"egressguard changes --accept {change.path}"
                )

    def _check_openings(self, policy: Policy) -> None:
        if not (section := policy.sandbox):
            return
        ours = own_ports(self._settings)
        for port in section.host_ports:
            if port in ours:
                raise UsageError(f"sandbox.host_ports: {port} is egressguard's own {ours[port]}, which no policy opens")
            if port in section.publish:
                raise UsageError(f"sandbox.publish: {port} is in host_ports too, and a port can lead only one way")
        for path in set(self.view.listed["sockets"]) & set(own_sockets(self._settings)):
            raise UsageError(f"sandbox.sockets: {path} is egressguard's own store, which no policy opens")


def _own_files(plan: Plan, secrets: "Secrets | None", private: Path | None) -> OwnFiles:
    settings, policy, stack = plan.settings, plan.policy, plan.stack
    read_only = [settings.ca_cert, settings.upstream_ca]
    withheld: list[Path] = []
    if secrets:
        read_only += secrets.command_files
        withheld += secrets.withheld_files
    if private and _may_write(policy, user_file()):
        with suppress(OSError):  # a mount needs something to stand on
            user_file().parent.mkdir(parents=True, exist_ok=True)
    read_only += [user_file().parent, real(user_file())]
    if (served := Runtime.load(settings.state_dir)) and served.policy:  # `serve` would load a change at once
        read_only.append(Path(served.policy))
        with suppress(PolicyError):
            read_only += Policy.from_file(served.policy).files
    return OwnFiles(
        [*filter(None, [private, *plan.hidden_files])],
        withheld,
        [*filter(None, read_only)],
        [path for path in policy.files if stack.counts_on_disk(path)],
        plan.writable_python,
        [path for profile in policy.own_profiles for path in profile.login.files],
    )


def _may_write(policy: Policy, path: Path) -> bool:
    section = policy.containment
    if section is None:
        return True
    folders = [Path.cwd()]
    if repository := Repository.of_project(Path.cwd()):
        folders += repository.trees()
    folders += [Path(os.path.expanduser(os.path.expandvars(entry))) for entry in section.write]
    return any(real(path).is_relative_to(real(folder)) for folder in folders)


def _replace_name_servers(view: View) -> None:
    view.replace(_RESOLVER, f"nameserver {SERVERS[0]}\n".encode())
    with suppress(OSError):  # any other name is the proxy's to resolve, and to judge as a name
        lines = _HOSTS.read_bytes().splitlines(keepends=True)
        if (local := list(filter(_is_local, lines))) != lines:
            view.replace(_HOSTS, b"".join(local))


def _is_local(line: bytes) -> bool:
    try:
        address = ipaddress.ip_address(line.split()[0].decode())
    except (ValueError, IndexError):
        return True
    return address.is_loopback or address.is_unspecified
