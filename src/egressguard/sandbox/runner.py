"""One `run`: a private proxy, and a command that can reach nothing else."""

import os
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp

from egressguard.audit.reader import log_files
from egressguard.core.errors import UsageError
from egressguard.policy import Policy
from egressguard.proxy.settings import Settings
from egressguard.sandbox import processes
from egressguard.sandbox.command import Command
from egressguard.sandbox.environment import ProxyAddress, client_environment, write_trust_files
from egressguard.sandbox.mounts import Mounts, import_only_from_proxy_code, proxy_code
from egressguard.sandbox.private_proxy import PrivateProxy
from egressguard.sessions.tokens import issue_token
from egressguard.state.folder import Keys, Runtime, default_state_dir
from egressguard.traffic.secrets import Secrets

_STORE = "store.sqlite3"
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

    @property
    def audit_log(self) -> Path:
        return Path(self.settings.audit_log or self.settings.state_dir / "audit.jsonl").resolve()

    @property
    def keys_dir(self) -> Path:
        return (self.settings.keys_dir or self.settings.state_dir / "keys").resolve()

    def execute(self, arguments: Sequence[str], start: Callable[..., None]) -> int:
        """The command's exit status. `start` is what runs a proxy, given its settings."""
        keys = Keys.load(self.keys_dir)
        secrets = Secrets.load(self.policy, keys.fingerprint, strict=True)
        token = issue_token(keys.token, self.session, self.role, self.token_seconds)
        self._create_log()
        processes.hold_signals()
        orphans = processes.Orphans()
        with ExitStack() as cleanup:
            folder = Path(mkdtemp(prefix="egressguard-run-")).resolve()
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            cleanup.callback(orphans.end)
            private, trust = folder / "proxy", folder / "trust"
            private.mkdir()
            trust.mkdir()
            settings = self._proxy_settings(private)
            command = Command(self._port(), self._mounts(secrets, private, trust) if self.isolated else None)

            def serve(on_ready: Callable[[], None]) -> None:
                def finish_starting() -> None:
                    write_trust_files(private, trust)
                    on_ready()

                command.disown()
                if self.isolated:
                    import_only_from_proxy_code()
                start(settings, listener=command.listener, on_ready=finish_starting)

            with command.listener:  # once only the proxy holds it, connections fail at once if the proxy dies
                proxy = PrivateProxy(serve, lambda: shutil.rmtree(folder, ignore_errors=True))
            cleanup.callback(proxy.stop)
            cleanup.callback(orphans.end, spare=[proxy.pid])
            address = ProxyAddress("127.0.0.1", command.port, self.session, token)
            command.release(arguments, _environment(secrets, address, trust))
            status = _wait(command, proxy, orphans)
        processes.reclaim_terminal()
        return status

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

    def _proxy_settings(self, private: Path) -> Settings:
        """The keys, log and store are the usual ones. The state folder isn't, or `env` would find this proxy."""
        settings = self.settings
        state = settings.state_dir.resolve()
        (private / _STORE).symlink_to(state / _STORE)  # SQLite follows it, for its side files too
        return replace(
            settings,
            state_dir=private,
            # A mount guards a file only until an editor replaces it, so the proxy reads a copy.
            policy=settings.policy and Path(shutil.copyfile(settings.policy, private / "policy.yaml")),
            keys_dir=self.keys_dir,
            ca_cert=settings.ca_cert and settings.ca_cert.resolve(),
            ca_key=settings.ca_key and settings.ca_key.resolve(),
            audit_log=str(self.audit_log),
            # Outside the hidden state folder, the file that a rotation starts would be the command's to write.
            audit_max_bytes=settings.audit_max_bytes if self.audit_log.is_relative_to(state) else sys.maxsize,
            drain_seconds=min(settings.drain_seconds, _DRAIN_SECONDS),
            default_session=self.session,
            given=settings,
            quiet=True,
        )

    def _mounts(self, secrets: Secrets, private: Path, trust: Path) -> Mounts:
        settings = self.settings
        hidden = [private, settings.state_dir, default_state_dir(), self.keys_dir, settings.ca_key]
        hidden += log_files(self.audit_log)
        read_only = [trust, settings.policy, settings.ca_cert, settings.upstream_ca]
        if served := Runtime.load(settings.state_dir):  # `serve` uses this state folder too
            hidden += [Path(served.keys_dir), *log_files(Path(served.audit_log))]
            read_only.append(Path(served.policy) if served.policy else None)
        return Mounts(
            hidden=[*filter(None, hidden), *secrets.withheld_files],
            read_only=[*filter(None, read_only), *(() if self.writable_python else proxy_code())],
        )


def _environment(secrets: Secrets, address: ProxyAddress, trust: Path) -> dict[str, str]:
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


def _wait(command: Command, proxy: PrivateProxy, orphans: processes.Orphans) -> int:
    while (status := command.exit_status()) is None:
        if number := processes.next_signal():
            command.send_signal(number)
        if proxy.has_just_died():
            print("egressguard: the proxy has died, and the command's requests will fail", file=sys.stderr)
        orphans.reap(spare=[command.child_pid, proxy.pid])
    return status
