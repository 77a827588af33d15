"""The proxy of one `run`, in a forked process outside the sandbox."""

import os
import select
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

from egressguard.core import log
from egressguard.core.errors import UsageError
from egressguard.core.forks import fork

_PASSED = b"\0"
_DYING_SECONDS = 2  # that a killed parent may take to close its files


class PrivateProxy:
    def __init__(self, serve: Callable[[Callable[[], None]], None], on_abandoned: Callable[[], None]) -> None:
        """`serve` calls its argument when its checks have passed, and again when it accepts connections.

        `on_abandoned` runs in the child if this process is killed.
        """
        reader, writer = os.pipe()
        # A killed parent's SIGTERM comes once for each of its threads, the first while it is still the parent.
        lifeline, self._lifeline = os.pipe()

        def finish() -> None:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            if select.select([lifeline], [], [], _DYING_SECONDS)[0] and not os.read(lifeline, 1):
                on_abandoned()

        def stop_loading(*_: object) -> None:
            try:
                finish()
            finally:
                os._exit(0)  # an import could swallow an exception

        def run() -> None:
            os.close(reader)
            os.close(self._lifeline)
            signal.signal(signal.SIGTERM, stop_loading)  # until the server has its own handler
            try:
                with open(writer, "wb", buffering=0) as report:
                    _serve(serve, report)
            finally:
                finish()

        self.pid = fork(run, name="the proxy", ends_with_parent=True)
        os.close(writer)
        os.close(lifeline)
        self._running = True
        self._is_accepting = False
        self._report = open(reader, "rb", buffering=0)  # noqa: SIM115

    def wait_until_checked(self) -> None:
        """Raises UsageError if it can't start. From then on, a connection waits in the listener's queue."""
        first = self._report.read(1)
        if first != _PASSED:
            cause = (first + self._report.read()).decode(errors="replace")
            raise UsageError(cause or "the proxy ended while it was starting")

    def wait_until_accepting(self) -> None:
        if not self._is_accepting:
            self._is_accepting = self._report.read(1) == _PASSED

    def has_just_died(self) -> bool:
        if self._running and os.waitpid(self.pid, os.WNOHANG)[0]:
            self._running = False
            return True
        return False

    def stop(self) -> None:
        """One that is still loading has nothing to finish."""
        if self._running:
            self._running = False
            if select.select([self._report], [], [], 0)[0]:
                self.wait_until_accepting()
            with suppress(ProcessLookupError, BrokenPipeError):
                os.write(self._lifeline, _PASSED)
                os.kill(self.pid, signal.SIGTERM if self._is_accepting else signal.SIGKILL)
            os.waitpid(self.pid, 0)
        self._report.close()
        os.close(self._lifeline)


def _serve(serve: Callable[[Callable[[], None]], None], report: BinaryIO) -> None:
    os.setsid()  # the command may still need the network after a Ctrl-C
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1):  # these are the command's
        os.dup2(nothing, stream)
    is_checked = False

    def on_passed() -> None:
        nonlocal is_checked
        is_checked = True
        report.write(_PASSED)

    try:
        serve(on_passed)
    except UsageError as error:
        if is_checked:
            log.error(str(error))
        else:
            report.write(str(error).encode(errors="replace"))
    except Exception as error:  # before the report closes, since `run` then kills us
        log.crash("the proxy has failed", error)
