"""Signals, the terminal and stray processes, for as long as `run` stands between a shell and a command."""

import os
import signal
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from egressguard.core import syscalls

PASSED_ON = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGWINCH,
}
_SI_KERNEL = 0x80
_PEEK = os.WEXITED | os.WNOHANG | os.WNOWAIT


def hold_signals() -> None:
    """Keep signals for `next_signal`. Children inherit this, which is how bubblewrap survives a Ctrl-C."""
    signal.signal(signal.SIGCHLD, lambda *_: None)  # one that is ignored would never be seen
    signal.pthread_sigmask(signal.SIG_BLOCK, {*PASSED_ON, signal.SIGCHLD})


def next_signal() -> int | None:
    """Wait for a signal. Returns it if the command should be sent it, which is not so if it has had its own."""
    awaited = {*PASSED_ON, signal.SIGCHLD}
    if sys.platform == "linux":
        received = signal.sigwaitinfo(awaited)
        number = received.si_signo
        # A terminal signals the whole group, except that only a session's leader is told of a hang-up.
        told_alone = number == signal.SIGHUP and os.getsid(0) == os.getpid()
        from_terminal = received.si_code == _SI_KERNEL and not told_alone
    else:
        number = signal.sigwait(awaited)
        from_terminal = number in (signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH) and os.isatty(0)
    return None if from_terminal or number == signal.SIGCHLD else number


def reclaim_terminal() -> None:
    """A shell in the sandbox takes the terminal, and can't name our group to give it back."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTOU})
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        try:
            os.killpg(os.tcgetpgrp(terminal.fileno()), 0)
        except ProcessLookupError:
            os.tcsetpgrp(terminal.fileno(), os.getpgrp())


class Orphans:
    """Adopts what the command leaves behind, on Linux, so that all of it can be ended."""

    def __init__(self) -> None:
        self._not_ours = _children()  # a shell that ran `exec` leaves us its jobs

    def adopt(self) -> None:
        """From here on. What was detached before is left alone."""
        syscalls.adopt_orphans()

    def reap(self, spare: Collection[int]) -> None:
        """Collect those that have ended."""
        with suppress(ChildProcessError):
            while sys.platform == "linux" and (ended := os.waitid(os.P_ALL, 0, _PEEK)) and ended.si_pid not in spare:
                os.waitpid(ended.si_pid, 0)

    def end(self, spare: Collection[int] = ()) -> None:
        while pids := _children() - self._not_ours - set(spare):
            for pid in pids:
                try:
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)
                except PermissionError:  # without isolation, it may have become another user's
                    self._not_ours.add(pid)


def _children() -> set[int]:
    try:
        if sys.platform == "linux":
            os.waitid(os.P_ALL, 0, _PEEK)  # far quicker than reading /proc
    except ChildProcessError:
        return set()
    children, own_pid = set(), os.getpid()
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):  # it has just ended
            if int(status.read_bytes().rpartition(b")")[2].split()[1]) == own_pid:
                children.add(int(status.parent.name))
    return children
