"""One `run`: a private proxy, and a command that can reach nothing else."""

import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING, Any

from egressguard.checkpoints.runs import Journal
from egressguard.core import log
from egressguard.core.errors import UsageError
from egressguard.core.imports import importing
from egressguard.sandbox.checkpointing import Changed, journal_for, take_first
from egressguard.sandbox.exposure import Exposure
from egressguard.sandbox.files.proxy_code import import_only_from_proxy_code
from egressguard.sandbox.github import Remotes, git_variables
from egressguard.sandbox.plan import Plan, command_environment
from egressguard.sandbox.process import signals
from egressguard.sandbox.process.command import CommandProcess
from egressguard.sandbox.process.private_proxy import PrivateProxy
from egressguard.sandbox.process.seccomp import FileCalls
from egressguard.sandbox.record import RunRecord, account_name, description
from egressguard.sandbox.report import Report
from egressguard.sandbox.trust.certificates import Trust
from egressguard.sandbox.trust.environment import ProxyAddress
from egressguard.sessions.tokens import issue_token, run_key
from egressguard.state.folder import Keys

if TYPE_CHECKING:
    from egressguard.sandbox.isolation import Isolation
    from egressguard.sandbox.terminal.questions import Questions


class Run:
    """`execute` starts everything, in order, and ends it in reverse."""

    def __init__(self, plan: Plan, arguments: Sequence[str], remotes: Remotes, questions: "Questions | None") -> None:
        self._plan, self._arguments, self._remotes, self._questions = plan, arguments, remotes, questions
        plan.policy.ruleset(plan.role)  # compiled before the fork, since the proxy needs it too
        self._keys = keys = Keys.load(plan.keys_dir)
        self._secrets = None
        if plan.withholds_secrets:
            self._secrets = plan.load_secrets(keys.fingerprint)
        self._token = issue_token(run_key(keys), plan.session, plan.role, plan.token_seconds, account_name())
        self._port = plan.port()
        plan.create_log()
        self.record = RunRecord(plan, keys.audit)
        self._cleanup = ExitStack()
        self._journal: Journal | None = None
        self._isolation: Isolation | None = None

    def execute(self) -> Report:
        try:
            with self._cleanup:
                status = self._run()
        except UsageError:
            self.record.end(status=2)
            if self._journal:
                self._journal.discard()
            raise
        signals.reclaim_terminal()
        if self._isolation:
            self._isolation.conclude(self.record.files, status)
        changed = Changed(self._journal, self._plan.settings.state_dir)
        report = Report(self._plan, self.record, changed, status)
        report.show()
        self.record.end(**report.for_the_record())
        return report

    def _run(self) -> int:
        plan, cleanup = self._plan, self._cleanup
        folder = Path(mkdtemp(prefix="egressguard-run-")).resolve()
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        private, trust_dir = folder / "proxy", folder / "trust"
        private.mkdir()
        trust_dir.mkdir()
        self._journal = journal_for(plan, folder)
        settings = plan.proxy_settings(private, self._token, self._secrets, self._journal)
        if plan.isolated:
            import_only_from_proxy_code()
        orphans = signals.Orphans()
        proxy = PrivateProxy(settings, self._keys, self._describe)
        cleanup.callback(proxy.stop)

        take_first(self._journal, plan.session)
        signals.hold_signals()
        cleanup.enter_context(self._remotes.watched())
        mounts = self._prepare_files(private, trust_dir)
        orphans.adopt()
        cleanup.callback(orphans.end, spare=[proxy.pid])
        file_calls = self._isolation.tracked.calls if self._isolation else FileCalls.NONE
        command = CommandProcess(self._port, mounts, file_calls)
        command.wait_until_made()
        exposure = None
        if self._isolation:
            exposure = Exposure.of(self._isolation.view.mounts, self._isolation.places.read_only)
        proxy.join(command.listener, exposure)

        network = None
        if self._isolation:  # a sandbox ends whole, whereas a stray process may use the proxy until it is ended
            cleanup.callback(proxy.ask_to_stop)
            network = self._isolation.connect(command, proxy.handovers)
        environment = self._environment(command, trust_dir)
        self.record.start(proxy.wait_until_checked())
        if self._questions:
            self._questions.start(network)
            cleanup.callback(self._questions.stop)
        command.release(self._arguments, environment)
        status = _wait(command, proxy, orphans)
        if network is None or network.may_have_been_used:
            proxy.wait_until_accepting()  # it has attempts to record
        return status

    def _describe(self) -> dict[str, Any]:
        plan = self._plan
        secrets = self._secrets or plan.load_secrets(self._keys.fingerprint)
        return description(plan.session, plan.role, self._arguments, secrets)

    def _prepare_files(self, private: Path, trust_dir: Path) -> list[str] | None:
        """Bubblewrap's options, if there is to be a sandbox."""
        plan = self._plan
        if plan.isolated:
            with importing():  # by now the proxy is loading too, on another core
                from egressguard.sandbox.isolation import Isolation
            self._isolation = Isolation(plan, self._arguments, self._secrets, private)
        trust = Trust(plan.settings, plan.keys_dir)
        trust.copy_to(trust_dir)
        if not (isolation := self._isolation):
            return None
        mounts = isolation.start(trust, trust_dir, self.record.trail)
        self._cleanup.callback(lambda: self.record.files.update(isolation.finish()))
        return mounts

    def _environment(self, command: CommandProcess, trust_dir: Path) -> dict[str, str]:
        plan, secrets = self._plan, self._secrets
        address = ProxyAddress("127.0.0.1", command.port, plan.session, self._token, is_in_sandbox=plan.isolated)
        environment = command_environment(secrets, address, trust_dir)
        if command.notifications is not None and "NODE_USE_ENV_PROXY" not in os.environ:
            # The broker catches Node's connections anyway, and with this Node 22 warns at every start.
            del environment["NODE_USE_ENV_PROXY"]
        placeholders = secrets.placeholders if secrets else {}
        environment |= git_variables(self._remotes.found, plan.policy, placeholders, is_isolated=plan.isolated)
        if plan.isolated and plan.profile:
            return plan.profile.environment | environment
        return environment


def _wait(command: CommandProcess, proxy: PrivateProxy, orphans: signals.Orphans) -> int:
    while (status := command.exit_status()) is None:
        if number := signals.next_signal():
            command.send_signal(number)
        if proxy.has_just_died():
            log.error("the proxy has died, and the command's requests will fail")
        orphans.reap(spare=[command.child_pid, proxy.pid])
    return status
