"""One `run`: a private proxy, and a command that can reach nothing else."""

import os
import select
import shutil
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING

from egressguard.audit.reader import log_files
from egressguard.core import log
from egressguard.core.errors import UsageError
from egressguard.policy import Policy, PolicyError
from egressguard.proxy.handover import open_channel
from egressguard.proxy.settings import Settings
from egressguard.sandbox.isolation import Isolation
from egressguard.sandbox.network.own_ports import own_ports
from egressguard.sandbox.process import signals
from egressguard.sandbox.process.command import CommandProcess
from egressguard.sandbox.process.private_proxy import PrivateProxy
from egressguard.sandbox.proxy_code import import_only_from_proxy_code
from egressguard.sandbox.record import RunRecord
from egressguard.sandbox.trust.certificates import Trust
from egressguard.sandbox.trust.environment import ProxyAddress, client_environment
from egressguard.sandbox.view import OwnFiles
from egressguard.sessions.tokens import issue_token
from egressguard.state.folder import Keys, Runtime, default_state_dir
from egressguard.state.stores import open_store

if TYPE_CHECKING:
    from egressguard.traffic.secrets import Secrets

_STORE = "store.sqlite3"
_HEAD_START_SECONDS = 0.05
_DRAIN_SECONDS = 1  # the command has ended by then, so nobody waits for an answer
# These may hold a password, and mean nothing to a client.
_PROXY_ONLY_VARIABLES = {"EGRESSGUARD_STORE", "EGRESSGUARD_UPSTREAM_PROXY", "EGRESSGUARD_WEBHOOK"}


@dataclass(frozen=True, slots=True)
class Run:
    settings: Settings
    policy: Policy
    session: str
    role: str | None
    token_seconds: int
    isolated: bool = True
    writable_python: bool = False
    record: RunRecord = field(default_factory=RunRecord)

    @property
    def audit_log(self) -> Path:
        return Path(self.settings.audit_log or self.settings.state_dir / "audit.jsonl").resolve()

    @property
    def keys_dir(self) -> Path:
        return (self.settings.keys_dir or self.settings.state_dir / "keys").resolve()

    def rehearse(self, arguments: Sequence[str]) -> Isolation:
        """The sandbox that the command would get."""
        secrets = self._load_secrets(os.urandom(32))
        return Isolation(self.settings, self.policy, self._own_files(secrets, None), arguments, None)

    def execute(self, arguments: Sequence[str], start: Callable[..., None]) -> int:
        """The command's exit status. `start` is what runs a proxy, given its settings."""
        keys = Keys.load(self.keys_dir)
        names_files = self.policy.secrets.protect_files or self.policy.credentials
        secrets = self._load_secrets(keys.fingerprint) if names_files else None
        token = issue_token(keys.token, self.session, self.role, self.token_seconds)
        port = self._port()
        self._create_log()
        signals.hold_signals()
        with ExitStack() as cleanup:
            folder = Path(mkdtemp(prefix="egressguard-run-")).resolve()
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            private, trust_dir = folder / "proxy", folder / "trust"
            private.mkdir()
            trust_dir.mkdir()
            settings = self._proxy_settings(private, token)
            isolation = mounts = None
            if self.isolated:
                isolation = Isolation(self.settings, self.policy, self._own_files(secrets, private), arguments, private)
            trust = Trust(self.settings, self.keys_dir)
            trust.copy_to(trust_dir)
            if isolation:
                import_only_from_proxy_code()
                aside = self.settings.state_dir.resolve() / "set-aside" / folder.name.removeprefix("egressguard-")
                mounts = isolation.start(trust, trust_dir, aside)
                cleanup.callback(lambda: self.record.files.update(isolation.finish()))
            orphans = signals.Orphans()
            cleanup.callback(orphans.end)
            command = CommandProcess(port, mounts)
            secrets = secrets or self._load_secrets(keys.fingerprint)
            self.record.describe(self.session, self.role, arguments, secrets)
            with closing(open_store(settings.store, private)) as store:
                store.check()
            command.wait_until_made()
            is_awaited = command.notifications is None or _may_fail_to_start(settings, self.policy)
            proxy, handovers = _start_proxy(start, settings, command, folder, is_awaited=is_awaited)
            cleanup.callback(proxy.stop)
            if not isolation:  # a sandbox ends whole
                cleanup.callback(orphans.end, spare=[proxy.pid])
            policy = self.policy.opened() if settings.learning else self.policy
            network = isolation.connect(command, policy.ruleset(self.role), handovers) if isolation else None
            if is_awaited:
                proxy.wait_until_ready()
            self.record.start(settings, keys.audit, self.policy, is_isolated=self.isolated)
            address = ProxyAddress("127.0.0.1", command.port, self.session, token)
            environment = _environment(secrets, address, trust_dir)
            command.release(arguments, environment | (isolation.variables if isolation else {}))
            status = _wait(command, proxy, orphans)
            if network and network.may_have_been_used:
                proxy.wait_until_ready()  # it has attempts to record
        signals.reclaim_terminal()
        return status

    def _load_secrets(self, key: bytes) -> "Secrets":
        """The scanner's imports take as long as making the sandbox, so the two go side by side where they can."""
        from egressguard.content.secrets.patterns import PatternSet
        from egressguard.traffic.secrets import Secrets

        PatternSet.cache = self.settings.state_dir.resolve() / "patterns"
        return Secrets.load(self.policy, key, strict=True)

    def _port(self) -> int:
        """Any free one unless the user chose, since the command's own servers may want the usual 8080."""
        listen = self.settings.listen
        if listen == Settings(Path()).listen:
            return 0
        host, _, port = listen.rpartition(":")
        if host not in ("", "127.0.0.1", "localhost") or not port.isdecimal() or int(port) > 65535:
            raise UsageError(f"--listen {listen}: run's proxy is private, so expected 127.0.0.1:PORT")
        return int(port)

    def _create_log(self) -> None:
        """What doesn't exist yet can't be mounted over."""
        try:
            self.settings.state_dir.mkdir(parents=True, exist_ok=True)
            self.audit_log.parent.mkdir(parents=True, exist_ok=True)
            if self.audit_log.exists() and not self.audit_log.is_file():
                raise UsageError(f"--audit-log {self.audit_log}: run reads its log back, so it needs a plain file")
            os.close(os.open(self.audit_log, os.O_WRONLY | os.O_CREAT, 0o640))
        except OSError as error:
            raise UsageError(f"can't write {error.filename}: {error.strerror}") from None

    def _proxy_settings(self, private: Path, token: str) -> Settings:
        """The keys, log and store are the usual ones. The state folder isn't, or `env` would find this proxy."""
        settings = self.settings
        state = settings.state_dir.resolve()
        (private / _STORE).symlink_to(state / _STORE)  # SQLite follows it, for its side files too
        return replace(
            settings,
            state_dir=private,
            policy=settings.policy and settings.policy.absolute(),
            fixed_policy=self.policy,  # a branch switch may replace its files
            keys_dir=self.keys_dir,
            ca_cert=settings.ca_cert and settings.ca_cert.resolve(),
            ca_key=settings.ca_key and settings.ca_key.resolve(),
            audit_log=str(self.audit_log),
            # Outside the hidden state folder, the file that a rotation starts would be the command's to write.
            audit_max_bytes=settings.audit_max_bytes if self.audit_log.is_relative_to(state) else sys.maxsize,
            drain_seconds=min(settings.drain_seconds, _DRAIN_SECONDS),
            default_session=self.session,
            default_token=token,
            other_own_ports=tuple((host, port) for port in own_ports(settings) for host in ("0.0.0.0", "::")),
            given=settings,
            quiet=True,
        )

    def _own_files(self, secrets: "Secrets | None", private: Path | None) -> OwnFiles:
        settings = self.settings
        hidden = [private, settings.state_dir, default_state_dir(), self.keys_dir, settings.ca_key]
        hidden += log_files(self.audit_log)
        read_only = [settings.ca_cert, settings.upstream_ca, *(secrets.command_files if secrets else ())]
        if served := Runtime.load(settings.state_dir):  # `serve` uses this state folder too
            hidden += [Path(served.keys_dir), *log_files(Path(served.audit_log))]
            if served.policy:  # it would load a change at once
                read_only.append(Path(served.policy))
                with suppress(PolicyError):
                    read_only += Policy.from_file(served.policy).files
        return OwnFiles(
            [*filter(None, hidden)],
            [*secrets.withheld_files] if secrets else [],
            [*filter(None, read_only)],
            self.policy.files,
            self.writable_python,
        )


def _may_fail_to_start(settings: Settings, policy: Policy) -> bool:
    """Only the proxy can check these. Without any, the command need not wait for it."""
    given = (settings.resolve, settings.upstream_ca, settings.upstream_proxy, settings.ca_cert, settings.ca_key)
    served = (settings.admin, settings.admin_url, settings.webhook, settings.upstream_proxy_by_name)
    is_shipped = any(name.startswith("OTEL_") for name in os.environ)
    return any((*given, *served, settings.workers > 1, policy.credentials, is_shipped))


def _start_proxy(
    start: Callable[..., None], settings: Settings, command: CommandProcess, folder: Path, *, is_awaited: bool
) -> tuple[PrivateProxy, socket.socket]:
    """The proxy, and the channel for handing it connections. It removes `folder` if `run` is killed."""
    handovers, its_end = open_channel()

    def serve(on_ready: Callable[[], None]) -> None:
        command.disown()
        handovers.close()
        if not is_awaited:  # our imports would slow the command's own start
            select.select([command.listener, its_end], [], [], _HEAD_START_SECONDS)
        start(settings, listener=command.listener, handovers=its_end, on_ready=on_ready)

    with command.listener, its_end:  # once only the proxy holds them, connections fail at once if it dies
        return PrivateProxy(serve, lambda: shutil.rmtree(folder, ignore_errors=True)), handovers


def _environment(secrets: "Secrets", address: ProxyAddress, trust: Path) -> dict[str, str]:
    withheld = secrets.withheld_variables | _PROXY_ONLY_VARIABLES
    # A credential is often exported twice, or sits inside a URL.
    values = [os.environb[os.fsencode(name)].strip() for name in secrets.withheld_variables]
    values += [credential.value for credential in secrets.credentials]
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in withheld and not any(secret in os.fsencode(value) for secret in values)
    }
    return {**inherited, **client_environment(address, trust, inherited), **secrets.placeholders}


def _wait(command: CommandProcess, proxy: PrivateProxy, orphans: signals.Orphans) -> int:
    while (status := command.exit_status()) is None:
        if number := signals.next_signal():
            command.send_signal(number)
        if proxy.has_just_died():
            proxy.wait_until_ready()  # if it never started, that ends the run
            log.error("the proxy has died, and the command's requests will fail")
        orphans.reap(spare=[command.child_pid, proxy.pid])
    return status
