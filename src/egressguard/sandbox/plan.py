"""What one `run` is asked to do, and the settings that follow from it. Nothing here starts a process."""

import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from egressguard.audit.read.cursor import log_files
from egressguard.catalog.profiles import Profile
from egressguard.checkpoints.runs import Journal
from egressguard.core.errors import UsageError
from egressguard.policy import Policy
from egressguard.policy.stack import Stack
from egressguard.proxy.settings import RunContext, Settings
from egressguard.sandbox.files.git import Repository
from egressguard.sandbox.own_ports import own_ports
from egressguard.sandbox.trust.environment import ProxyAddress, client_environment
from egressguard.state.folder import Runtime, default_state_dir

if TYPE_CHECKING:
    from egressguard.traffic.secrets import Secrets

_DRAIN_SECONDS = 1  # the command has ended by then, so nobody waits for an answer
# These may hold a password, and mean nothing to a client.
_PROXY_ONLY_VARIABLES = {"EGRESSGUARD_STORE", "EGRESSGUARD_UPSTREAM_PROXY", "EGRESSGUARD_WEBHOOK"}


@dataclass(frozen=True, slots=True)
class Plan:
    settings: Settings
    policy: Policy
    stack: Stack  # where the policy came from
    session: str
    role: str | None
    token_seconds: int
    isolated: bool = True
    writable_python: bool = False
    learning: bool = False
    profile: Profile | None = None  # of the agent that the command starts
    takes_checkpoints: bool = True
    fails_on_refusal: bool = False
    log_command: str = ""  # what the user can type to read this session's records

    @property
    def audit_log(self) -> Path:
        return Path(self.settings.audit_path).resolve()

    @property
    def keys_dir(self) -> Path:
        return self.settings.keys_path.resolve()

    @property
    def is_monitored(self) -> bool:
        role = self.policy.agents.get(self.role or "")
        return ((role and role.mode) or self.policy.mode) == "monitor"

    @property
    def withholds_secrets(self) -> bool:
        """Whether there are values that the command is to be kept from."""
        section = self.policy.secrets
        return bool(section.protect_env or section.protect_files or self.policy.credentials)

    @property
    def hidden_files(self) -> list[Path]:
        """egressguard's own, which the command must not read."""
        settings = self.settings
        hidden = [settings.state_dir, default_state_dir(), self.keys_dir, *log_files(self.audit_log)]
        if settings.ca_key:
            hidden.append(settings.ca_key)
        if served := Runtime.load(settings.state_dir):  # `serve` uses this state folder too
            hidden += [Path(served.keys_dir), *log_files(Path(served.audit_log))]
        return hidden

    def load_secrets(self, key: bytes, *, runs_commands: bool = True) -> "Secrets":
        """The scanner's imports take as long as making the sandbox, so they are left to the proxy where they can be."""
        from egressguard.content.secrets.patterns import PatternSet
        from egressguard.traffic.lending.leases import Leases
        from egressguard.traffic.secrets import Secrets
        from egressguard.traffic.user_secrets import values_at_hand

        PatternSet.cache = self.settings.state_dir.resolve() / "patterns"
        leases = None
        if runs_commands:
            repository = Repository.of_project(Path.cwd())
            leases = Leases.under_run(self.policy, repository.trees() if repository else ())
        return Secrets.load(self.policy, key, strict=True, leases=leases).knowing(values_at_hand())

    def port(self) -> int:
        """Any free one unless the user chose, since the command's own servers may want the usual 8080."""
        listen = self.settings.listen
        if listen is None:
            return 0
        host, _, port = listen.rpartition(":")
        if host not in ("", "127.0.0.1", "localhost") or not port.isdecimal() or int(port) > 65535:
            raise UsageError(f"--listen {listen}: run's proxy is private, so expected 127.0.0.1:PORT")
        return int(port)

    def create_log(self) -> None:
        """What doesn't exist yet can't be mounted over."""
        try:
            self.settings.state_dir.mkdir(parents=True, exist_ok=True)
            self.audit_log.parent.mkdir(parents=True, exist_ok=True)
            if self.audit_log.exists() and not self.audit_log.is_file():
                raise UsageError(f"--audit-log {self.audit_log}: run reads its log back, so it needs a plain file")
            os.close(os.open(self.audit_log, os.O_WRONLY | os.O_CREAT, 0o640))
        except OSError as error:
            raise UsageError(f"can't write {error.filename}: {error.strerror}") from None

    def proxy_settings(self, private: Path, token: str, secrets: "Secrets | None", journal: Journal | None) -> Settings:
        """Each path is resolved now, since the command may later put a link in its way."""
        settings = self.settings
        state = settings.state_dir.resolve()
        leases = secrets.leases if secrets else None
        served = tuple((host, port) for port in own_ports(settings) for host in ("0.0.0.0", "::"))
        return replace(
            settings,
            state_dir=state,
            policy=settings.policy and settings.policy.absolute(),
            keys_dir=self.keys_dir,
            ca_cert=settings.ca_cert and settings.ca_cert.resolve(),
            ca_key=settings.ca_key and settings.ca_key.resolve(),
            audit_log=str(self.audit_log),
            # Outside the hidden state folder, the file that a rotation starts would be the command's to write.
            audit_max_bytes=settings.audit_max_bytes if self.audit_log.is_relative_to(state) else sys.maxsize,
            drain_seconds=min(settings.drain_seconds, _DRAIN_SECONDS),
            workers=1,  # which secrets and keys are known is in one process's memory
            run=RunContext(
                session=self.session,
                token=token,
                policy=self.policy,
                folder=private,
                is_isolated=self.isolated,
                learning=self.learning,
                other_own_ports=served,
                leases=leases,
                checkpoints=journal,
                profile=self.profile,
                stack=self.stack,
            ),
        )


def command_environment(secrets: "Secrets | None", address: ProxyAddress, trust: Path) -> dict[str, str]:
    withheld = {name for name in os.environ if name.startswith("OTEL_") and name.endswith("_HEADERS")}
    withheld |= _PROXY_ONLY_VARIABLES
    values, placeholders = [], {}
    if secrets:
        withheld |= secrets.withheld_variables
        placeholders = secrets.placeholders
        # A credential is often exported twice, or sits inside a URL.
        values = [os.environb[os.fsencode(name)].strip() for name in secrets.withheld_variables]
        values += [credential.value for credential in secrets.credentials]
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in withheld and not any(secret in os.fsencode(value) for secret in values)
    }
    return {**inherited, **client_environment(address, trust, inherited), **placeholders}
