"""One run's sandbox: planned, then made, then opened where the policy says."""

import os
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from egressguard.core import log
from egressguard.core.errors import UsageError
from egressguard.policy import Policy, Ruleset
from egressguard.proxy.settings import Settings
from egressguard.sandbox.guarding import Guarding
from egressguard.sandbox.keeper import Keeper
from egressguard.sandbox.mounts import Access
from egressguard.sandbox.network.loopback import Loopback
from egressguard.sandbox.network.own_ports import own_ports, own_sockets
from egressguard.sandbox.process.command import CommandProcess
from egressguard.sandbox.process.machine import NO_BROKER
from egressguard.sandbox.substitute_files import (
    ClaudeState,
    lend_gemini_its_trust_list,
    replace_network_settings,
    show_pnpm_its_store,
)
from egressguard.sandbox.trust.certificates import Trust
from egressguard.sandbox.view import OwnFiles, View


class Isolation:
    def __init__(
        self, settings: Settings, policy: Policy, own: OwnFiles, command: Sequence[str], scratch: Path | None
    ) -> None:
        """This only plans. Without `scratch`, a private folder, it changes nothing on the machine."""
        self._settings, self._scratch = settings, scratch
        self.view = view = View(policy.sandbox, own, command, scratch)
        self.variables: dict[str, str] = {}  # for the command
        self._check_openings(policy)
        self._claude = ClaudeState(view) if view.is_contained and view.agent == "claude" else None
        self.guarding = Guarding(view, own.policy)

    def start(self, trust: Trust, trust_dir: Path, aside: Path) -> list[str]:
        """Bubblewrap's options. From here on, `finish` must be called."""
        assert self._scratch
        view = self.view
        view.cover_sockets()
        replace_network_settings(view)
        trust.install(view, self._scratch)
        view.mounts.put(trust_dir, Access.READ)
        if view.is_contained:
            show_pnpm_its_store(view)
        if view.is_contained and view.agent == "gemini":
            self.variables = lend_gemini_its_trust_list(view, trust_dir.with_name("gemini"))
        self._keeper = Keeper(self.guarding, aside)
        return [*view.mounts.arguments(), "--chdir", os.getcwd()]

    def connect(self, command: CommandProcess, ruleset: Ruleset, handovers: socket.socket) -> Loopback:
        if command.notifications is None:
            if self.view.listed["sockets"]:
                raise UsageError(f"sandbox.sockets: {NO_BROKER}")
            log.warning(NO_BROKER)
        self._keeper.watch(command.first_pid)
        network = Loopback(
            command,
            ruleset,
            handovers,
            self.view.listed["sockets"],
            lambda port: port in own_ports(self._settings),  # a `serve` may start later
            self._keeper.note_nesting,
        )
        self._keeper.stop_if_it_dies(command.kill)
        return network

    def finish(self) -> dict[str, Any]:
        report = self._keeper.finish()
        if self._claude:
            self._claude.keep_sign_in()
        return report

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
