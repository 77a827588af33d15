"""Everything that can go wrong before the proxy listens. Each failure is a UsageError."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from egressguard.audit.shipping import Collector, Shipper, retention_for
from egressguard.audit.writer import AuditLog
from egressguard.core import log
from egressguard.core.errors import UsageError
from egressguard.core.forks import allow_many_descriptors
from egressguard.destinations import authority
from egressguard.gate.learned import LearnedValues
from egressguard.gate.live_policy import LivePolicy
from egressguard.proxy.network import Dialer, Resolver
from egressguard.proxy.parent import Parent
from egressguard.proxy.settings import Settings
from egressguard.proxy.wire.tls import Verification
from egressguard.state.ca import Authority, ensure_authority
from egressguard.state.folder import Keys, Runtime
from egressguard.state.stores import open_store

POLL_SECONDS = 0.2  # between looks at the policy's files and the CA's
_LOG_PATIENCE_SECONDS = 1  # the event loop waits for this long, once in an outage


@dataclass(slots=True)
class Setup:
    """What workers inherit. It holds no thread, socket or open file, so it is safe across a fork."""

    settings: Settings
    keys: Keys
    policy: LivePolicy
    resolver: Resolver
    dialer: Dialer
    verification: Verification

    @classmethod
    def prepare(cls, settings: Settings) -> "Setup":
        try:
            settings.state_dir.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"the state folder {settings.state_dir} can't be made: {error.strerror}") from None
        keys = Keys.load(settings.keys_path)
        setup = cls(
            settings,
            keys,
            _live_policy(settings, keys),
            Resolver(settings.resolve, uses_dns=not settings.upstream_proxy_by_name),
            Dialer(Parent.of(settings)),
            Verification(settings.upstream_ca),
        )
        setup.load_authority()
        setup.open_audit_log().close()
        with closing(open_store(settings.store, settings.state_dir)) as store:
            store.check()
        allow_many_descriptors()  # each proxied connection takes two
        return setup

    def open_audit_log(self) -> AuditLog:
        settings = self.settings
        return AuditLog(
            settings.audit_path,
            self.keys.audit,
            max_bytes=settings.audit_max_bytes,
            retention=retention_for(settings.audit_path, settings.state_dir, settings.audit_keep),
            state_dir=settings.state_dir,
            patience=_LOG_PATIENCE_SECONDS,
        )

    def shipper(self, collector: Collector) -> Shipper:
        settings = self.settings
        return Shipper(Path(settings.audit_path), settings.state_dir, collector, self.keys.audit, settings.audit_keep)

    def load_authority(self) -> Authority:
        settings = self.settings
        return ensure_authority(settings.certificates_dir, settings.keys_path, settings.ca_cert, settings.ca_key)

    def announce_reload(self) -> None:
        """A run stays quiet about a good one, since the terminal is its command's."""
        if self.policy.error:
            log.error(f"keeping the last good policy: {self.policy.error}")
            return
        if self.settings.run:
            return
        policy = self.policy.current.policy
        named = f"the policy {policy.name} ({policy.hash[:12]})"
        if self.policy.was_unchanged:
            log.info(f"{named} is unchanged", policy=policy.hash)
        else:
            log.info(f"reloaded {named}", policy=policy.hash)

    def publish(self, address: tuple[str, int], pid: int, console: str | None = None) -> None:
        """Tell `env`, `token`, `log` and `approvals` how this proxy runs. That of a `run` is not theirs to find."""
        settings = self.settings
        if settings.run:
            return
        Runtime(
            listen=authority(*address),
            pid=pid,
            policy=str(settings.policy.absolute()) if settings.policy else None,
            keys_dir=str(settings.keys_path.absolute()),
            store=settings.store,
            audit_log=settings.audit_path,
            placeholders=self.policy.current.secrets.placeholders,
            console=console,
            resolve=list(settings.resolve),
        ).save(settings.state_dir)


def _live_policy(settings: Settings, keys: Keys) -> LivePolicy:
    if run := settings.run:
        return LivePolicy(
            settings.policy,
            keys.fingerprint,
            learning=run.learning,
            first=run.policy,
            stack=run.stack,
            leases=run.leases,
            user=run.user,
        )
    learned = LearnedValues(settings.state_dir) if settings.workers > 1 else None
    return LivePolicy(settings.policy, keys.fingerprint, learned=learned)
