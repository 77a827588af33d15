"""`serve`: prepares, listens, and runs one worker or supervises several."""

import asyncio
import gc
import os
import shlex
import shutil
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import uvloop

from egressguard.audit.shipping import Collector, collector_or_warning
from egressguard.audit.writer import AuditError
from egressguard.core import log
from egressguard.core.errors import UsageError
from egressguard.destinations import authority
from egressguard.proxy.server.listener import bind
from egressguard.proxy.server.setup import POLL_SECONDS, Setup
from egressguard.proxy.server.supervisor import Child, Supervisor
from egressguard.proxy.settings import DEFAULT_LISTEN, Settings
from egressguard.state.folder import state_dir_option

if TYPE_CHECKING:
    from egressguard.gate.recorder import Observer

_SWITCH_SECONDS = 0.0005  # the loop waits this long for a scanning thread after each of its system calls
_REUSED_BYTES = 4 * 1024 * 1024


class Monitoring(Protocol):
    """The console, as far as the proxy needs to know it."""

    @property
    def link(self) -> str | None: ...
    @property
    def own_addresses(self) -> Sequence[tuple[str, int]]: ...
    def run(self) -> None: ...
    def stop_listening(self) -> None: ...
    def observer(self) -> "Observer": ...
    def worker_exited(self, pid: int) -> None: ...


def serve(
    settings: Settings,
    *,
    listen: Callable[[], socket.socket] | None = None,
    handovers: socket.socket | None = None,
    on_checked: Callable[[], None] | None = None,
    on_ready: Callable[[], None] | None = None,
    monitoring: Monitoring | None = None,
) -> None:
    """Run until SIGTERM or SIGINT. A UsageError comes before `on_checked`, and nothing is accepted until `on_ready`."""
    log.adopt_libraries()
    setup = Setup.prepare(settings)
    with listen() if listen else bind("--listen", settings.listen or DEFAULT_LISTEN)[1] as listener:
        _Server(setup, listener, handovers, monitoring, on_ready).run(on_checked)


def announce_reload(setup: Setup) -> None:
    policy = setup.policy.current.policy
    if setup.policy.error:
        log.error(f"keeping the last good policy: {setup.policy.error}")
    elif not setup.settings.run:
        named = f"the policy {policy.name} ({policy.hash[:12]})"
        if setup.policy.was_unchanged:
            log.info(f"{named} is unchanged", policy=policy.hash)
        else:
            log.info(f"reloaded {named}", policy=policy.hash)


class _Server:
    def __init__(
        self,
        setup: Setup,
        listener: socket.socket,
        handovers: socket.socket | None,
        monitoring: Monitoring | None,
        on_ready: Callable[[], None] | None,
    ) -> None:
        self._setup = setup
        self._settings = setup.settings
        self._listener, self._handovers = listener, handovers
        self._monitoring = monitoring
        self._on_ready = on_ready
        self._address: tuple[str, int] = listener.getsockname()[:2]
        self._pid = os.getpid()

    @property
    def _console_link(self) -> str | None:
        return self._monitoring.link if self._monitoring else None

    @property
    def _console_address(self) -> str | None:
        """The link without its token."""
        return self._console_link and self._console_link.partition("#")[0]

    def run(self, on_checked: Callable[[], None] | None) -> None:
        self._publish()
        collector = collector_or_warning(self._setup.audit_path)
        if self._settings.run and self._console_link:
            lines = [f"egressguard: the console is at {self._console_link}"]
            log.show(lines, "the console is listening", console=self._console_address)
        if on_checked:
            on_checked()
        # This is half of the time that a start takes, and the command of a `run` starts meanwhile.
        from egressguard.proxy.server.worker import Worker

        self._make_worker = Worker
        gc.freeze()  # what start-up made lives for good, so collections need not visit it, nor workers copy it
        gc.enable()
        if self._settings.workers == 1 and self._monitoring is None and collector is None:
            uvloop.run(self._work(alone=True))
            return
        children = [Child("a worker", self._run_child_worker) for _ in range(self._settings.workers)]
        if self._monitoring:
            children.append(Child("the console", self._run_console, is_worker=False))
        if collector:
            children.append(Child("the log shipper", lambda: self._run_shipper(collector), is_worker=False))
        supervisor = Supervisor(children, on_poll=self._poll, on_exit=self._child_died, on_stop=self._listener.close)
        supervisor.start()
        self._ready()
        supervisor.run(POLL_SECONDS)

    def _publish(self) -> None:
        self._setup.publish(self._address, self._pid, self._console_address)

    async def _work(self, *, alone: bool) -> None:
        log.bind(worker=os.getpid())
        monitoring = self._monitoring
        worker = self._make_worker(
            self._setup,
            [self._address, *(monitoring.own_addresses if monitoring else ())],
            monitoring.observer() if monitoring else None,
            on_reload=self._reloaded if alone else None,
            show_decisions=sys.stdout.isatty() and not self._settings.run and self._settings.audit_log != "-",
        )
        sys.setswitchinterval(_SWITCH_SECONDS)
        # Once glibc has freed a block this large, it reuses smaller ones and maps no new pages for each: mallopt(3).
        bytes(_REUSED_BYTES)
        loop = asyncio.get_running_loop()
        stop, hurry = asyncio.Event(), asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT) if alone else (signal.SIGTERM,):
            loop.add_signal_handler(number, lambda: (hurry if stop.is_set() else stop).set())
        loop.add_signal_handler(signal.SIGHUP, worker.reload)
        server = await loop.create_server(worker.accept, sock=self._listener, backlog=socket.SOMAXCONN)
        if self._handovers:
            self._handovers.setblocking(False)
            loop.add_reader(self._handovers, worker.take_over, self._handovers)
        upkeep = asyncio.create_task(worker.keep_up())
        if alone:
            self._ready()
        await stop.wait()
        server.close()
        await worker.drain(hurry)
        upkeep.cancel()

    def _run_child_worker(self) -> None:
        if self._monitoring:
            self._monitoring.stop_listening()  # or a draining worker would keep the console's port from a restart
        self._follow_parent()
        uvloop.run(self._work(alone=False))

    def _run_console(self) -> None:
        self._listener.close()
        self._follow_parent()
        if self._monitoring:
            self._monitoring.run()

    def _run_shipper(self, collector: Collector) -> None:
        stop = threading.Event()
        if self._settings.run:  # `run` ships the rest
            signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        else:
            signal.signal(signal.SIGTERM, lambda *_: stop.set())
        self._listener.close()
        if self._monitoring:
            self._monitoring.stop_listening()
        self._follow_parent()
        with suppress(SystemExit):
            self._setup.shipper(collector).run(stop)

    def _follow_parent(self) -> None:
        """Stop when the supervisor is gone: nothing would pass on its signals."""

        def watch() -> None:
            while os.getppid() == self._pid:
                time.sleep(POLL_SECONDS)
            os.kill(os.getpid(), signal.SIGTERM)

        threading.Thread(target=watch, daemon=True).start()

    def _poll(self, hangup: bool) -> None:
        # The supervisor keeps up too, so that a new worker inherits the last good policy.
        policy = self._setup.policy
        if (is_news := policy.changed() or hangup) or policy.is_due_a_retry:
            last_error = policy.error
            policy.apply(policy.read())
            if is_news or policy.error != last_error:
                self._reloaded()

    def _reloaded(self) -> None:
        announce_reload(self._setup)
        with suppress(OSError, UsageError):  # only `env` would miss a new placeholder
            self._publish()

    def _child_died(self, child: Child, pid: int, status: int) -> None:
        if not child.is_worker:
            return
        if self._monitoring:
            self._monitoring.worker_exited(pid)
        with suppress(AuditError, UsageError):
            audit = self._setup.open_audit_log()
            audit.event("worker_exited", pid=pid, status=status)
            audit.close()

    def _ready(self) -> None:
        if not self._settings.run:
            self._greet()
        if self._on_ready:
            self._on_ready()

    def _greet(self) -> None:
        policy, address = self._setup.policy.current.policy, authority(*self._address)
        lines = [
            f"egressguard is listening on http://{address}",
            f"  policy     {policy.name} ({policy.mode}, {policy.hash[:12]})",
            f"  audit log  {self._setup.audit_path}",
        ]
        if self._console_link:
            lines.append(f"  console    {self._console_link}")
        lines.append(f'Point a shell at it with:  eval "$({_env_command(self._settings.state_dir)})"')
        log.show(
            lines,
            "the proxy is listening",
            listen=address,
            policy=policy.hash,
            mode=policy.mode,
            audit_log=self._setup.audit_path,
            console=self._console_address,
        )


def _env_command(state_dir: Path) -> str:
    words = ["egressguard", "env"]
    if sys.argv[0].endswith("/egressguard") and shutil.which("egressguard") != sys.argv[0]:
        words[0] = sys.argv[0]
    words += state_dir_option(state_dir)
    return shlex.join(words)
