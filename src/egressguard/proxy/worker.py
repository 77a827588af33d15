"""One process's share of the proxy: its gate, its clients, and their upkeep."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from egressguard.core.decision import Finding, finding
from egressguard.core.errors import UsageError
from egressguard.proxy.call import Call, Refused
from egressguard.proxy.checks import REVOKED, Checks
from egressguard.proxy.client import Client
from egressguard.proxy.gate import Gate
from egressguard.proxy.live_policy import FileWatch
from egressguard.proxy.network import OwnPorts
from egressguard.proxy.recorder import Observer, Recorder, describe, say
from egressguard.proxy.setup import Setup
from egressguard.proxy.tls import Interception
from egressguard.sessions.approvals import Approvals
from egressguard.sessions.reports import ReportDesk
from egressguard.state.store import StoreError, open_store

POLL_SECONDS = 0.2
_EXPIRED = finding("identity_invalid", "the session's token has expired")


class Worker:
    def __init__(
        self,
        setup: Setup,
        own_ports: Iterable[tuple[str, int]],
        observer: Observer | None = None,
        *,
        on_reload: Callable[[], None] | None = None,
        show_decisions: bool = False,
    ) -> None:
        self.settings = settings = setup.settings
        self.dialer, self.verification = setup.dialer, setup.verification
        self.interception = Interception(setup.load_authority())
        self.draining = False
        self.clients: set[Client] = set()
        self._setup = setup
        self._on_reload = on_reload
        self._connections_by_address: Counter[str] = Counter()
        self._authority_files = FileWatch(self.interception.authority.watch)
        self._recorder = Recorder(setup.open_audit_log(), observer, show=show_decisions)
        store = open_store(settings.store, settings.state_dir)
        approvals = Approvals(store, self._recorder.audit)
        checks = Checks(
            setup.keys.token, store, approvals, setup.resolver, OwnPorts(own_ports), settings.default_session
        )
        reports = ReportDesk(self._recorder.audit, approvals, store)
        self.gate = Gate(setup.policy, checks, self._recorder, reports, settings.max_buffered_bytes)
        self._show_policy()

    def accept(self) -> asyncio.Protocol:
        return Client(self).front

    def welcome(self, client: Client) -> bool:
        """Count a new connection. False if its address has too many already."""
        self.clients.add(client)
        self._count(client, +1)
        return self._connections_by_address[client.address] <= self.settings.max_client_connections

    def farewell(self, client: Client) -> None:
        self.clients.remove(client)
        self._count(client, -1)

    async def keep_up(self) -> None:
        """Run until cancelled. The store has a loop of its own, so that a slow one delays no reload."""
        await asyncio.gather(self._repeat(self._watch_files_and_clocks), self._repeat(self._watch_sessions))

    def reload(self) -> None:
        policy = self._setup.policy
        policy.reload()
        if policy.error:
            self._recorder.event("policy_rejected", policy=policy.current.policy.hash, error=policy.error)
        else:
            self._recorder.event(
                "policy_unchanged" if policy.was_unchanged else "policy_loaded", policy=policy.current.policy.hash
            )
        self._show_policy()
        for client, call in self._calls():
            if call.decision and call.enforced is not policy.current:
                try:
                    self.gate.reconsider(call)
                except Refused as refused:
                    client.interrupt(call, refused.call)
        if self._on_reload:
            self._on_reload()

    async def drain(self, hurry: asyncio.Event) -> None:
        """Let requests in flight finish, for as long as the settings allow, and cut what is left."""
        self.draining = True
        deadline = time.monotonic() + self.settings.drain_seconds
        while True:
            await asyncio.sleep(0.02)  # first, so that a connection just accepted can bring its request
            for client in list(self.clients):
                if client.is_idle:
                    client.front.close()
            if all(client.is_idle for client in self.clients) or hurry.is_set() or time.monotonic() > deadline:
                break
        for client, call in self._calls():
            client.interrupt(call, cause="the proxy is shutting down")
        for client in list(self.clients):
            client.front.transport.abort()
        await asyncio.sleep(0)
        self._recorder.audit.close()

    def _count(self, client: Client, change: int) -> None:
        self._connections_by_address[client.address] += change
        if not self._connections_by_address[client.address]:
            del self._connections_by_address[client.address]
        if self._recorder.observer:
            self._recorder.observer.connections(change)

    def _calls(self) -> list[tuple[Client, Call]]:
        return [(client, call) for client in self.clients for call in client.calls]

    def _show_policy(self) -> None:
        if self._recorder.observer:
            live = self._setup.policy
            self._recorder.observer.policy(live.current.policy.source, live.current.policy.hash, live.error)

    async def _repeat(self, step: Callable[[], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                await step()
            except Exception as error:  # one failure must not end reloads and revocations for good
                say(f"upkeep failed: {describe(error)}")

    async def _watch_files_and_clocks(self) -> None:
        if self._setup.policy.changed():
            self.reload()
        if self._authority_files.changed():
            try:
                self.interception = Interception(self._setup.load_authority())
            except UsageError as error:
                say(f"keeping the CA in use: {error}")
        now = time.monotonic()
        for client in list(self.clients):
            client.enforce_deadlines(now, self.settings.idle_timeout)

    async def _watch_sessions(self) -> None:
        sessions = {call.identity.session for _, call in self._calls() if call.identity and call.identity.session}
        revoked: set[str] = set()
        if sessions:
            with suppress(StoreError):  # what is under way goes on; new requests are refused
                revoked = await self.gate.checks.in_store_thread(self.gate.checks.store.revoked_among, sessions)
        for client, call in self._calls():
            cause: Finding | None = REVOKED if call.identity and call.identity.session in revoked else None
            if call.identity and call.identity.expires and call.identity.expires < time.time():
                cause = cause or _EXPIRED
            if cause and not call.finished:
                client.interrupt(call, self.gate.record_refusal(call, cause))
