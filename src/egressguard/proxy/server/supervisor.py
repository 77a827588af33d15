"""Keeps child processes alive: the workers, and the console."""

import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from egressguard.core import log
from egressguard.core.forks import fork

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_RESTART_SECONDS = 1  # between starts of one child, so that a crash loop stays cheap


@dataclass(slots=True)
class Child:
    name: str
    run: Callable[[], None]
    is_worker: bool = True
    pid: int | None = None
    started: float = float("-inf")


class Supervisor:
    def __init__(
        self,
        children: Sequence[Child],
        *,
        on_poll: Callable[[bool], None],
        on_exit: Callable[[Child, int, int], None],
        on_stop: Callable[[], None],
    ) -> None:
        """`on_poll` is told whether SIGHUP came; `on_exit` gets a child that died, its pid and its exit code."""
        self._children = children
        self._on_poll, self._on_exit, self._on_stop = on_poll, on_exit, on_stop
        self._received: list[int] = []

    def start(self) -> None:
        for number in _SIGNALS:
            signal.signal(number, lambda received, _frame: self._received.append(received))
        for child in self._children:
            self._spawn(child)

    def run(self, poll_seconds: float) -> None:
        while not self._asked_to_stop():
            time.sleep(poll_seconds)
            hangup = signal.SIGHUP in self._received
            if hangup:
                self._received.remove(signal.SIGHUP)
                self._signal(signal.SIGHUP, workers=True)
            self._on_poll(hangup)
            for child, pid, code in self._reap():
                log.error(f"{child.name} (pid {pid}) ended with status {code}; starting another")
                self._on_exit(child, pid, code)
            for child in self._children:
                if child.pid is None and time.monotonic() - child.started > _RESTART_SECONDS:
                    self._spawn(child)
        self._on_stop()
        # The console goes last, so that held requests can still be approved while the workers drain.
        for workers in (True, False):
            self._received.append(signal.SIGTERM)
            while any(child.pid for child in self._children if child.is_worker is workers):
                if self._asked_to_stop():
                    self._received.clear()
                    self._signal(signal.SIGTERM, workers=workers)
                time.sleep(0.01)
                self._reap()

    def _asked_to_stop(self) -> bool:
        return signal.SIGTERM in self._received or signal.SIGINT in self._received

    def _signal(self, number: int, *, workers: bool) -> None:
        for child in self._children:
            if child.pid and child.is_worker is workers:
                with suppress(ProcessLookupError):
                    os.kill(child.pid, number)

    def _reap(self) -> list[tuple[Child, int, int]]:
        ended = []
        for child in self._children:
            pid, status = os.waitpid(child.pid, os.WNOHANG) if child.pid else (0, 0)
            if pid:
                child.pid = None
                ended.append((child, pid, os.waitstatus_to_exitcode(status)))
        return ended

    def _spawn(self, child: Child) -> None:
        child.started = time.monotonic()
        sys.stdout.flush()
        # Held back until the child has its own handlers: ours would swallow a SIGTERM that is sent only once.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)

        def run() -> None:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            # A terminal sends these to the whole group; children hear of them from us, once.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            child.run()

        child.pid = fork(run, name=child.name)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
