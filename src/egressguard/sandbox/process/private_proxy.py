"""The proxy of one `run`, in a forked process outside the sandbox."""

import os
import select
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

from egressguard.core import log
from egressguard.core.errors import UsageError
from egressguard.sandbox.process.signals import stop_with_parent

_READY = b"\0"


class PrivateProxy:
    def __init__(self, serve: Callable[[Callable[[], None]], None], on_abandoned: Callable[[], None]) -> None:
        """`serve` calls its argument once it is ready. `on_abandoned` runs in the child if this process is killed."""
        parent = os.getpid()
        reader, writer = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            status = 1
            try:
                os.close(reader)
                stop_with_parent(parent)
                with open(writer, "wb", buffering=0) as report:
                    _serve(serve, report)
                status = 0
            except SystemExit:
                status = 0
            except BaseException as error:
                log.crash("the proxy has failed", error)
            finally:
                if os.getppid() != parent:
                    on_abandoned()
                os._exit(status)
        os.close(writer)
        self._running = True
        self._report: int | None = reader

    def wait_until_ready(self) -> None:
        """Raises UsageError if it could not start."""
        if self._report is None:
            return
        with open(self._report, "rb") as report:
            self._report = None
            first = report.read(1)
            if first != _READY:
                cause = (first + report.read()).decode(errors="replace")
                raise UsageError(cause or "the proxy ended while it was starting")

    def has_just_died(self) -> bool:
        if self._running and os.waitpid(self.pid, os.WNOHANG)[0]:
            self._running = False
            return True
        return False

    def stop(self) -> None:
        if self._running:
            self._running = False
            is_starting = self._report is not None and not select.select([self._report], [], [], 0)[0]
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL if is_starting else signal.SIGTERM)
            os.waitpid(self.pid, 0)


def _serve(serve: Callable[[Callable[[], None]], None], report: BinaryIO) -> None:
    os.setsid()  # the command may still need the network after a Ctrl-C
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # until the server has its own handler
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1):  # these are the command's
        os.dup2(nothing, stream)
    ready = False

    def on_ready() -> None:
        nonlocal ready
        ready = True
        report.write(_READY)

    try:
        serve(on_ready)
    except UsageError as error:
        if ready:
            log.error(str(error))
        else:
            report.write(str(error).encode(errors="replace"))
