"""One process's share of the proxy: its gate, its clients, and their upkeep."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from egressguard.core import VERSION, log
from egressguard.core.decision import finding
from egressguard.core.errors import UsageError
from egressguard.gate.async_store import AsyncStore
from egressguard.gate.budget import STALL_SECONDS, BodyBudget
from egressguard.gate.callers import Callers
from egressguard.gate.calls import Arrival, Call, Refused
from egressguard.gate.gate import REVOKED, Gate
from egressguard.gate.live_policy import FileWatch
from egressguard.gate.recorder import Observer, Recorder, Viewer
from egressguard.gate.reviews import Reviews
from egressguard.gate.scanning import Scans
from egressguard.proxy import handover
from egressguard.proxy.call_task import CallTask, Failed
from egressguard.proxy.client import Client, Services
from egressguard.proxy.intake import Malformed, read_tunnel, unreadable
from egressguard.proxy.network import Surroundings
from egressguard.proxy.origins import Origins
from egressguard.proxy.server.connection_limits import ConnectionLimits, room_for_clients
from egressguard.proxy.server.inspectors import INSPECTORS
from egressguard.proxy.server.setup import POLL_SECONDS, Setup
from egressguard.proxy.wire.link import Link
from egressguard.proxy.wire.tls import Interception
from egressguard.sessions.approvals import Approvals
from egressguard.sessions.reports import ReportEndpoint
from egressguard.sessions.tokens import run_key
from egressguard.state.store import StoreError
from egressguard.state.stores import open_store
from egressguard.traffic.own_keys import OwnKeys

_MAX_IDLE_ORIGINS = 256
_SANDBOX = "127.0.0.1"  # the address that a sandbox's other connections come from
_EXPIRED = finding("identity_invalid", "the session's token has expired")


class Worker:
    def __init__(
        self,
        setup: Setup,
        own_ports: Iterable[tuple[str, int]],
        observer: Observer | None = None,
        *,
        on_reload: Callable[[], None] | None = None,
        viewer: Viewer | None = None,
        show_decisions: bool = False,
    ) -> None:
        self._settings = settings = setup.settings
        self._setup, self._on_reload = setup, on_reload
        self._recorder = recorder = Recorder(setup.open_audit_log(), observer, viewer, show=show_decisions)
        store = AsyncStore(open_store(settings.store, settings.state_dir))
        approvals = Approvals(store.blocking, recorder.audit)
        callers = Callers(setup.keys.token, "", settings.upstream_ca, settings.upstream_proxy)
        checkpoints = own_keys = None
        if run := settings.run:
            callers, checkpoints = Callers(run_key(setup.keys), run.token), run.checkpoints
            own_ports = [*own_ports, *run.other_own_ports]
            if run.user:
                own_keys = OwnKeys(run.user.own_entries(), run.profile, run.policy.own_profiles, run.added_keys)
        self._gate = Gate(
            policy=setup.policy,
            callers=callers,
            network=Surroundings(setup.resolver, own_ports),
            store=store,
            reviews=Reviews(approvals, store),
            recorder=recorder,
            reports=ReportEndpoint(recorder.audit, approvals, store.blocking),
            budget=BodyBudget(settings.max_buffered_bytes),
            scans=Scans(),
            inspectors=INSPECTORS,
            checkpoints=checkpoints,
            own_keys=own_keys,
        )
        max_idle = min(_MAX_IDLE_ORIGINS, room_for_clients() // 4)
        origins = Origins(
            setup.dialer,
            setup.verification,
            max_idle,
            lambda error: log.error(f"an origin's connection failed: {log.describe(error)}"),
        )
        self._services = Services(self._gate, origins, Interception(setup.load_authority()))
        self._clients = ConnectionLimits(settings.max_client_connections, observer.connections if observer else None)
        self._authority_files = FileWatch(self._services.interception.authority.watch)
        self._adoptions: set[asyncio.Task[object]] = set()
        self._is_reload_asked = False
        self._show_policy()

    def accept(self) -> Link:
        return Client(self._services, self._clients.welcome).link

    def take_over(self, channel: socket.socket) -> None:
        """Serve what a sandbox has handed over as if each had come by CONNECT."""
        try:
            for authority, connection in handover.waiting(channel):
                self._adopt(authority, connection)
        except EOFError:
            asyncio.get_running_loop().remove_reader(channel)

    def _adopt(self, authority: bytes, connection: socket.socket | None) -> None:
        try:
            tunnel = read_tunnel(authority)
        except Malformed as error:
            self._gate.reject(Arrival(_SANDBOX, {}, None, [unreadable(str(error))]))
            if connection:
                connection.close()
            return
        if connection is None:
            self._gate.reject(Arrival(_SANDBOX, {}, tunnel.as_request()))
            return

        def enter(client: Client) -> None:
            self._clients.welcome(client)
            if not client.link.is_closing:
                client.enter(tunnel, b"")

        loop = asyncio.get_running_loop()
        task = loop.create_task(loop.connect_accepted_socket(lambda: Client(self._services, enter).link, connection))
        self._adoptions.add(task)
        task.add_done_callback(self._adoptions.discard)

    async def keep_up(self) -> None:
        """Run until cancelled. Each has its own loop, so that a slow store or a long policy delays nothing else."""
        steps = (self._watch_policy, self._renew_credentials, self._watch_clocks, self._watch_sessions)
        await asyncio.gather(self._gate.reviews.watch(), *map(self._repeat, steps))

    def reload(self) -> None:
        self._is_reload_asked = True

    async def drain(self, hurry: asyncio.Event) -> None:
        """Let requests in flight finish, for as long as the settings allow, and cut what is left."""
        self._services.is_draining = True
        deadline = time.monotonic() + self._settings.drain_seconds
        while True:
            await asyncio.sleep(0.02)  # first, so that a connection just accepted can bring its request
            for client in self._clients:
                if client.is_idle:
                    client.link.close()
            if all(client.is_idle for client in self._clients) or hurry.is_set() or time.monotonic() > deadline:
                break
        for task, _ in self._calls():
            task.interrupt(Failed("the proxy is shutting down", "proxy_internal_response"))
        await asyncio.sleep(0.02)
        for client in self._clients:
            client.link.transport.abort()
        self._services.origins.close_idle(0)
        await asyncio.sleep(0)
        self._recorder.report_repeats(everything=True)
        self._recorder.audit.close()

    def _calls(self) -> list[tuple[CallTask, Call]]:
        return [
            (task, task.call) for client in self._clients for task in client.tasks if task.call and not task.is_ending
        ]

    def _show_policy(self) -> None:
        if self._recorder.observer:
            live = self._setup.policy
            self._recorder.observer.policy(live.current.policy.source, live.current.hash, live.error)

    async def _repeat(self, step: Callable[[], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                await step()
            except Exception as error:  # one failure must not end reloads and revocations for good
                log.error(f"upkeep failed: {log.describe(error)}")

    async def _watch_policy(self) -> None:
        policy = self._setup.policy
        is_asked, self._is_reload_asked = self._is_reload_asked, False
        if not policy.poll(is_asked=is_asked):
            return
        if not policy.apply(await asyncio.to_thread(policy.read)):
            return
        if policy.error:
            self._recorder.event("policy_rejected", policy=policy.current.hash, error=policy.error)
        elif policy.was_unchanged:
            self._recorder.event("policy_unchanged", policy=policy.current.hash)
        else:
            self._recorder.event("policy_loaded", policy=policy.current.hash, version=VERSION)
        self._show_policy()
        for task, call in self._calls():
            try:
                if call.is_on_record:
                    self._gate.reconsider(call)
            except Refused as refused:
                task.interrupt(refused)
        if self._on_reload:
            self._on_reload()

    async def _renew_credentials(self) -> None:
        policy = self._setup.policy
        if not policy.has_credentials_due:
            return
        renewed = known = None
        while policy.current is not known:  # a reload meanwhile has the old values
            known = policy.current
            renewed, failures = await asyncio.to_thread(policy.renewed, known)
            for failure in failures:
                log.warning(f"a credential can't be renewed: {failure}")
        policy.current = renewed or known

    async def _watch_clocks(self) -> None:
        if self._authority_files.changed():
            try:
                self._services.interception = Interception(self._setup.load_authority())
            except UsageError as error:
                log.warning(f"keeping the CA in use: {error}")
        idle_seconds = self._settings.idle_timeout
        for task, call in self._calls():
            if stall := self._gate.budget.stall(call, min(STALL_SECONDS, idle_seconds)):
                task.interrupt(Refused(self._gate.record_refusal(call, stall)))
        now = time.monotonic()
        for client in self._clients:
            client.enforce_deadlines(now, idle_seconds)
        self._services.origins.close_idle()
        self._recorder.report_repeats()

    async def _watch_sessions(self) -> None:
        sessions = {name for _, call in self._calls() for name in call.identity.revocable_names}
        revoked: set[str] = set()
        if sessions:
            with suppress(StoreError):  # what is under way goes on; new requests are refused
                revoked = await self._gate.store.revoked_among(sessions)
        for task, call in self._calls():
            if revoked.intersection(call.identity.revocable_names):
                task.interrupt(Refused(self._gate.record_refusal(call, REVOKED)))
            elif call.identity.expires is not None and call.identity.expires < time.time():
                task.interrupt(Refused(self._gate.record_refusal(call, _EXPIRED)))
