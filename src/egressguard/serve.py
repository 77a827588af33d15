"""Runs a proxy, for `serve` or for a `run`: one worker, or a supervisor with workers, the console and the shipper."""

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
from contextlib import ExitStack, closing, suppress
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
    from egressguard.console.monitoring import Monitoring

_SWITCH_SECONDS = 0.0005  # the loop waits this long for a scanning thread after each of its system calls
_REUSED_BYTES = 4 * 1024 * 1024


class Owner(Protocol):
    """The `run` whose private proxy this is."""

    handovers: socket.socket  # brings the connections of clients that ignore the proxy variables

    def wait_for_listener(self) -> socket.socket:
        """It is made inside the sandbox."""

    def on_checked(self) -> None:
        """No UsageError comes after this, so the command may start."""

    def on_accepting(self) -> None: ...


def serve(settings: Settings, owner: Owner | None = None) -> None:
    """Run until SIGTERM or SIGINT."""
    log.adopt_libraries()
    with ExitStack() as cleanup:
        monitoring = None
        if settings.admin or settings.webhook:
            from egressguard.console.monitoring import Monitoring  # most runs have no console, and need not load it

            monitoring = cleanup.enter_context(closing(Monitoring(settings)))
        setup = Setup.prepare(settings)
        if owner:
            listener = owner.wait_for_listener()
        else:
            _, listener = bind("--listen", settings.listen or DEFAULT_LISTEN)
        cleanup.enter_context(listener)
        _Server(setup, listener, monitoring, owner).run()


class _Server:
    def __init__(
        self, setup: Setup, listener: socket.socket, monitoring: "Monitoring | None", owner: Owner | None
    ) -> None:
        self._setup, self._settings = setup, setup.settings
        self._listener, self._monitoring, self._owner = listener, monitoring, owner
        self._address: tuple[str, int] = listener.getsockname()[:2]
        self._pid = os.getpid()

    @property
    def _console_link(self) -> str | None:
        return self._monitoring.link if self._monitoring else None

    @property
    def _console_address(self) -> str | None:
        """The link without its token."""
        return self._console_link and self._console_link.partition("#")[0]

    def run(self) -> None:
        self._publish()
        collector = collector_or_warning(self._settings.audit_path)
        if self._owner and self._console_link:
            lines = [f"egressguard: the console is at {self._console_link}"]
            log.show(lines, "the console is listening", console=self._console_address)
        if self._owner:
            self._owner.on_checked()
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
        own_addresses, observer = [self._address], None
        if self._monitoring:
            own_addresses += self._monitoring.own_addresses
            observer = self._monitoring.observer()
        worker = self._make_worker(
            self._setup,
            own_addresses,
            observer,
            on_reload=self._reloaded if alone else None,
            show_decisions=sys.stdout.isatty() and not self._owner and self._settings.audit_log != "-",
        )
        sys.setswitchinterval(_SWITCH_SECONDS)
        # Once glibc has freed a block this large, it reuses smaller ones and maps no new pages for each: mallopt(3).
        bytes(_REUSED_BYTES)
        loop = asyncio.get_running_loop()
        stop, hurry = asyncio.Event(), asyncio.Event()

        def on_stop_signal() -> None:
            if stop.is_set():
                hurry.set()
            stop.set()

        loop.add_signal_handler(signal.SIGTERM, on_stop_signal)
        if alone:  # otherwise the supervisor hears Ctrl-C, and passes it on
            loop.add_signal_handler(signal.SIGINT, on_stop_signal)
        loop.add_signal_handler(signal.SIGHUP, worker.reload)
        server = await loop.create_server(worker.accept, sock=self._listener, backlog=socket.SOMAXCONN)
        if self._owner:
            handovers = self._owner.handovers
            handovers.setblocking(False)
            loop.add_reader(handovers, worker.take_over, handovers)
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
        if self._owner:  # `run` ships the rest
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
        if policy.poll(is_asked=hangup) and policy.apply(policy.read()):
            self._reloaded()

    def _reloaded(self) -> None:
        self._setup.announce_reload()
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
        if self._owner:
            self._owner.on_accepting()
        else:
            self._greet()

    def _greet(self) -> None:
        policy, address = self._setup.policy.current.policy, authority(*self._address)
        lines = [
            f"egressguard is listening on http://{address}",
            f"  policy     {policy.name} ({policy.mode}, {policy.hash[:12]})",
            f"  audit log  {self._settings.audit_path}",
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
            audit_log=self._settings.audit_path,
            console=self._console_address,
        )


def _env_command(state_dir: Path) -> str:
    words = ["egressguard", "env"]
    if sys.argv[0].endswith("/egressguard") and shutil.which("egressguard") != sys.argv[0]:
        words[0] = sys.argv[0]
    words += state_dir_option(state_dir)
    return shlex.join(words)
