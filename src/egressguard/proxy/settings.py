"""How one proxy is started."""

from dataclasses import dataclass
from pathlib import Path

from egressguard.policy import Policy


@dataclass(frozen=True, slots=True)
class Settings:
    state_dir: Path
    policy: Path | None = None
    listen: str = "127.0.0.1:8080"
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
    default_session: str | None = None  # for requests that carry no session, where the listener has one client
    default_token: str | None = None  # that session's, which gives such requests its role
    other_own_ports: tuple[tuple[str, int], ...] = ()  # those of a `serve` beside this proxy
    given: "Settings | None" = None  # what the user asked for, where `run` has put the state and the policy elsewhere
    fixed_policy: Policy | None = None  # in place of the files, which an agent under `run` may be able to replace
    learning: bool = False  # open the host lists and keep the built-in rules
    quiet: bool = False  # print neither the greeting nor decisions
