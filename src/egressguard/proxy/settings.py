"""How one proxy is started."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from egressguard.catalog.profiles import Profile
from egressguard.checkpoints.runs import Journal
from egressguard.policy import Policy
from egressguard.policy.stack import Stack

if TYPE_CHECKING:
    from egressguard.traffic.added_keys import AddedKeys
    from egressguard.traffic.lending.leases import Leases
    from egressguard.traffic.user_secrets import UserSecrets

DEFAULT_LISTEN = "127.0.0.1:8080"


@dataclass(frozen=True, slots=True)
class RunContext:
    """What the private proxy of a `run` knows, and that of `serve` doesn't."""

    session: str  # of every request, since the listener has one client
    token: str  # that session's, which gives a request its role
    policy: Policy  # as it was at the start
    stack: Stack  # where a changed policy comes from
    folder: Path  # for the CA's certificates, since those in the state folder are `serve`'s
    is_isolated: bool  # whether the command has a sandbox
    learning: bool = False  # open the host lists and keep the built-in rules
    other_own_ports: tuple[tuple[str, int], ...] = ()  # those of a `serve` beside this proxy
    leases: "Leases | None" = None  # what the credentials' commands have printed, so that none runs twice
    checkpoints: Journal | None = None
    profile: Profile | None = None  # of the agent that the command starts
    user: "UserSecrets | None" = None
    added_keys: "AddedKeys | None" = None


@dataclass(frozen=True, slots=True)
class Settings:
    state_dir: Path
    policy: Path | None = None
    listen: str | None = None  # `serve` then takes DEFAULT_LISTEN, and `run` a free port
    audit_log: str | None = None  # a path, or "-" for standard output
    audit_max_bytes: int = 256 * 1024 * 1024
    audit_keep: int | None = None  # rotated files to keep; None keeps all
    resolve: tuple[str, ...] = ()
    upstream_ca: Path | None = None
    upstream_proxy: str | None = None
    upstream_proxy_by_name: bool = False
    keys_dir: Path | None = None
    ca_cert: Path | None = None
    ca_key: Path | None = None
    workers: int = 1
    store: str | None = None
    admin: str | None = None
    admin_url: str | None = None  # how people reach the console, where that is not at --admin
    webhook: str | None = None
    max_buffered_bytes: int = 512 * 1024 * 1024
    max_client_connections: int = 2048
    idle_timeout: float = 900
    drain_seconds: float = 30
    run: RunContext | None = None

    @property
    def audit_path(self) -> str:
        """Absolute, or "-"."""
        if self.audit_log == "-":
            return "-"
        return os.path.abspath(self.audit_log or self.state_dir / "audit.jsonl")

    @property
    def keys_path(self) -> Path:
        return self.keys_dir or self.state_dir / "keys"

    @property
    def certificates_dir(self) -> Path:
        if self.run:
            return self.run.folder
        return self.state_dir
