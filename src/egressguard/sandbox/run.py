"""One `run`: a private proxy, and a command that can reach nothing else."""

import shutil
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING

from egressguard.core import log
from egressguard.proxy.handover import open_channel
from egressguard.proxy.settings import Settings
from egressguard.sandbox.files.proxy_code import import_only_from_proxy_code
from egressguard.sandbox.github import Remotes, git_variables
from egressguard.sandbox.plan import Plan, command_environment
from egressguard.sandbox.process import signals
from egressguard.sandbox.process.command import CommandProcess
from egressguard.sandbox.process.private_proxy import PrivateProxy
from egressguard.sandbox.record import RunRecord, account_name
from egressguard.sandbox.report import SessionLog
from egressguard.sandbox.trust.certificates import Trust
from egressguard.sandbox.trust.environment import ProxyAddress
from egressguard.sessions.tokens import issue_token
from egressguard.state.folder import Keys

if TYPE_CHECKING:
    from egressguard.sandbox.terminal.questions import Questions


def execute(
    plan: Plan, arguments: Sequence[str], start: Callable[..., None], record: RunRecord, questions: "Questions | None"
) -> int:
    """The command's exit status. `start` is what runs a proxy, given its settings."""
    keys = Keys.load(plan.keys_dir)
    secrets = None
    if plan.policy.secrets.protect_files or plan.policy.credentials:  # the sandbox must know which files to hide
        secrets = plan.load_secrets(keys.fingerprint)
    token = issue_token(keys.token, plan.session, plan.role, plan.token_seconds, account_name())
    port = plan.port()
    plan.create_log()
    remotes = Remotes(plan.settings.state_dir.resolve())
    signals.hold_signals()
    with remotes.watched(), ExitStack() as cleanup:
        folder = Path(mkdtemp(prefix="egressguard-run-")).resolve()
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        private, trust_dir = folder / "proxy", folder / "trust"
        private.mkdir()
        trust_dir.mkdir()
        settings = plan.proxy_settings(private, token, secrets)

        isolation = mounts = None
        if plan.isolated:
            isolation = plan.isolation(arguments, secrets, private)
        trust = Trust(plan.settings, plan.keys_dir)
        trust.copy_to(trust_dir)
        if isolation:
            import_only_from_proxy_code()
            trail = SessionLog(plan.audit_log, plan.session)
            mounts = isolation.start(trust, trust_dir, trail, is_monitored=plan.is_monitored)
            cleanup.callback(lambda: record.files.update(isolation.finish()))

        orphans = signals.Orphans()
        cleanup.callback(orphans.end)
        command = CommandProcess(port, mounts)
        secrets = secrets or plan.load_secrets(keys.fingerprint)
        record.describe(plan.session, plan.role, arguments, secrets)
        command.wait_until_made()

        settings = _knowing_the_user(settings, keys, cleanup)
        proxy, handovers = _start_proxy(start, settings, command, folder)
        cleanup.callback(proxy.stop)
        address = ProxyAddress("127.0.0.1", command.port, plan.session, token, is_in_sandbox=plan.isolated)
        environment = command_environment(secrets, address, trust_dir)
        environment |= git_variables(remotes.found, plan.policy, secrets.placeholders, is_isolated=plan.isolated)
        network = None
        if isolation:
            if plan.profile:
                environment = plan.profile.environment | environment
            policy = plan.policy.opened() if plan.learning else plan.policy
            network = isolation.connect(command, policy.ruleset(plan.role), handovers)
        else:  # a sandbox ends whole
            cleanup.callback(orphans.end, spare=[proxy.pid])
        proxy.wait_until_checked()

        record.start(settings, keys.audit, plan.policy, is_isolated=plan.isolated)
        if questions:
            questions.start(network)
            cleanup.callback(questions.stop)
        command.release(arguments, environment)
        status = _wait(command, proxy, orphans)
        if network is None or network.may_have_been_used:
            proxy.wait_until_accepting()  # it has attempts to record
    signals.reclaim_terminal()
    if isolation:
        isolation.conclude(record.files, status)
    return status


def _knowing_the_user(settings: Settings, keys: Keys, cleanup: ExitStack) -> Settings:
    """Here and not in the proxy, which a short command may not wait for."""
    from egressguard.traffic.added_keys import AddedKeys  # the sandbox is begun before the scanner is loaded
    from egressguard.traffic.user_secrets import UserSecrets

    assert settings.run
    user = UserSecrets(settings.run.policy.own_profiles)
    added_keys = AddedKeys(settings.state_dir, keys.fingerprint, user)
    cleanup.enter_context(added_keys.watched())
    return replace(settings, run=replace(settings.run, user=user, added_keys=added_keys))


def _start_proxy(
    start: Callable[..., None], settings: Settings, command: CommandProcess, folder: Path
) -> tuple[PrivateProxy, socket.socket]:
    """The proxy, and the channel for handing it connections."""
    handovers, its_end = open_channel()

    def serve(on_passed: Callable[[], None]) -> None:
        command.disown()
        handovers.close()
        start(settings, listener=command.listener, handovers=its_end, on_checked=on_passed, on_ready=on_passed)

    def finish_for_a_killed_run() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        if settings.run and settings.run.checkpoints:
            settings.run.checkpoints.end()

    with command.listener, its_end:  # once only the proxy holds them, connections fail at once if it dies
        return PrivateProxy(serve, finish_for_a_killed_run), handovers


def _wait(command: CommandProcess, proxy: PrivateProxy, orphans: signals.Orphans) -> int:
    while (status := command.exit_status()) is None:
        if number := signals.next_signal():
            command.send_signal(number)
        if proxy.has_just_died():
            log.error("the proxy has died, and the command's requests will fail")
        orphans.reap(spare=[command.child_pid, proxy.pid])
    return status
