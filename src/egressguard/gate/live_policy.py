"""The policy in force, and its replacement when the file changes."""

import asyncio
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path

from egressguard.content.secrets.known import KnownValues
from egressguard.core import log
from egressguard.core.errors import UsageError
from egressguard.core.files import stamp
from egressguard.core.recent import Recent
from egressguard.gate.learned import LearnedValues
from egressguard.policy import Policy
from egressguard.policy.stack import Stack
from egressguard.traffic.lending.leases import Leases
from egressguard.traffic.secrets import Secrets
from egressguard.traffic.user_secrets import UserSecrets

_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.5, 8.0
_MAX_SESSIONS = 10_000  # whose known values are kept


class FileWatch:
    """Polls, since that also sees a rename, a swapped symlink and a network mount."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._applied = self._seen = {path: stamp(path) for path in paths}

    def watch(self, paths: Iterable[Path]) -> None:
        """Watch these from now on. A change to one that was watched already is not lost."""
        self._applied = self._seen = {path: self._applied.get(path) or stamp(path) for path in paths}

    def changed(self) -> bool:
        """True once for each change, after the files have rested for one poll: half a policy can be a valid one."""
        previous, self._seen = self._seen, {path: stamp(path) for path in self._seen}
        if self._seen != previous or self._seen == self._applied:
            return False
        self._applied = self._seen
        return True


def _needing_a_restart(old: Policy, new: Policy) -> list[str]:
    """The command's mounts, ports and variables are made from these when it starts."""
    keys = ("credentials", "secrets.protect_env", "secrets.protect_files", "package_managers")
    changed = [key for key in keys if attrgetter(key)(old) != attrgetter(key)(new)]
    before, after = (item.containment and item.containment.model_dump(exclude={"may_add"}) for item in (old, new))
    if old.ruleset().asks and before and after and set(before["host_ports"]) <= set(after["host_ports"]):
        before["host_ports"] = after["host_ports"]  # at a terminal, a further port is opened by its first connection
    if before != after:
        changed.insert(0, "sandbox")
    return changed


@dataclass(frozen=True, slots=True)
class Enforced:
    policy: Policy
    secrets: Secrets
    hash: str


class LivePolicy:
    def __init__(
        self,
        path: Path | None,
        fingerprint_key: bytes,
        *,
        learning: bool = False,
        first: Policy | None = None,
        stack: Stack | None = None,
        leases: Leases | None = None,
        user: UserSecrets | None = None,
        learned: LearnedValues | None = None,
    ) -> None:
        """A run gives its `first` policy, and the `stack` from which later ones come."""
        self._first, self._stack = first, stack
        self._leases = leases or (Leases.under_run(first) if first else Leases())
        self._path = path
        self.user, self._following = user, asyncio.Lock()
        self._learned = learned
        self._key = fingerprint_key
        self._learning = learning
        self.error: str | None = None
        self._files = FileWatch([path.absolute()] if path and not first else [])
        self._retry_at, self._retry_seconds = math.inf, _FIRST_RETRY_SECONDS
        self._is_retry = False
        self._sessions: Recent[str, tuple[Secrets, Secrets]] = Recent(_MAX_SESSIONS)  # the policy's, and the session's
        self.current = self._load(first or self._from_files())
        self.was_unchanged = False  # whether the last reload read what was in force already

    def secrets_of(self, session: str, enforced: Enforced) -> Secrets:
        """Each session has its own known values, so that none can learn or spoil what another has seen."""
        self._hear_other_workers()
        return self._secrets_of(session, enforced)

    def _secrets_of(self, session: str, enforced: Enforced) -> Secrets:
        if self.user:  # a run is one session
            return enforced.secrets
        shared, own = self._sessions.pop(session, (None, enforced.secrets))
        if shared is not enforced.secrets:
            known = own.scanner.known or KnownValues()
            if self._learned:
                known.on_learned = partial(self._learned.tell, session)
            shared, own = enforced.secrets, enforced.secrets.knowing(known)
        self._sessions[session] = shared, own
        return own

    def _hear_other_workers(self) -> None:
        if not self._learned:
            return
        for session, values in self._learned.news().items():
            if known := self._secrets_of(session, self.current).scanner.known:
                known.add(values)

    async def follow_secrets(self, *, is_for_a_model: bool) -> None:
        """Before a request, since a command may fetch a new password and print it at once."""
        self._hear_other_workers()
        if self.user and (self.user.is_due or is_for_a_model):
            await asyncio.shield(self._follow(self.user, is_for_a_model))

    async def _follow(self, user: UserSecrets, is_for_a_model: bool) -> None:
        async with self._following:
            if not (user.is_due or is_for_a_model):  # the request ahead of this one has just looked
                return
            before = user.known.count
            await asyncio.to_thread(user.follow)
            if user.known.count != before:
                self.current = replace(self.current)  # so that each head is judged again

    def poll(self, *, is_asked: bool) -> bool:
        """Whether to `read` and `apply` now.

        A rejected file is tried again, since the cause may pass while it stays the same, as a lack of descriptors does.
        """
        self._is_retry = not (self._files.changed() or is_asked)
        return not self._is_retry or time.monotonic() > self._retry_at

    def read(self) -> Enforced | str:
        """The file's policy, or why it is rejected. This is the slow part, and any thread may run it."""
        try:
            return self._load(self._from_files())
        except (UsageError, OSError) as error:
            return str(error)

    def apply(self, loaded: Enforced | str) -> bool:
        """Put it in force, or keep the last good policy and set `error`. False if a retry has failed as before."""
        if isinstance(loaded, str):
            is_same_error = loaded == self.error
            if is_same_error:
                self._retry_seconds = min(2 * self._retry_seconds, _LAST_RETRY_SECONDS)
            else:
                self._retry_seconds = _FIRST_RETRY_SECONDS
            self.error, self.was_unchanged, self._retry_at = loaded, False, time.monotonic() + self._retry_seconds
            return not (self._is_retry and is_same_error)
        known = self.current
        is_same_policy = loaded.policy.source == known.policy.source and loaded.hash == known.hash
        is_same = is_same_policy and loaded.secrets.are_those_of(known.secrets)
        if self._first and (waiting := _needing_a_restart(known.policy, loaded.policy)):
            log.warning(f"the change to {', '.join(waiting)} needs a restart of this run; the rest is in force")
        self.current = known if is_same else loaded
        self.error, self.was_unchanged, self._retry_at = None, is_same and not self.error, math.inf
        return True

    @property
    def has_credentials_due(self) -> bool:
        """Also if a slow reload has put older values back in force."""
        lent = self.current.secrets.credentials
        is_behind = not all(self._leases.is_current(item.entry, item.expires) for item in lent)
        return is_behind or self._leases.are_due(self.current.policy.credentials)

    def renewed(self, known: Enforced) -> tuple[Enforced, list[str]]:
        """The same policy with fresh credentials, and what failed. Any thread may run it."""
        failures = self._leases.renew(known.policy.credentials)
        secrets = known.secrets.renewed(self._leases)
        log.mask_with(secrets.scanner.mask)
        return replace(known, secrets=secrets), failures

    def _from_files(self) -> Policy:
        if self._first and self._stack:
            return self._stack.reloaded(self._first)
        if self._first:
            return self._first
        return Policy.from_file(self._path) if self._path else Policy.builtin()

    def _load(self, policy: Policy) -> Enforced:
        if self._learning:
            policy = policy.opened()
        secrets = Secrets.load(policy, self._key, strict=True, leases=self._leases)
        if self.user:
            secrets = secrets.knowing(self.user.known)
        log.mask_with(secrets.scanner.mask)
        policy_files = self._stack.watched if self._stack else policy.files
        for notice in secrets.notices:
            log.warning(notice)
        self._files.watch([*policy_files, *secrets.withheld_files])
        for role in (None, *policy.agents):  # compiled here, or the first request would wait for it
            policy.ruleset(role)
        return Enforced(policy, secrets, policy.hash)
