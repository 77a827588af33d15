"""The rest of `run`, as the foreground job of a new terminal.

The kernel discards Ctrl-Z for a group that has no parent in its session. So a leader stands where a shell would: it
passes signals down, and stops and ends when the job does.
"""

import fcntl
import os
import signal
import termios
from contextlib import suppress
from typing import NoReturn

from egressguard.core.forks import hand_on
from egressguard.sandbox.process.signals import PASSED_ON

RELAYED = {*PASSED_ON, signal.SIGTSTP, signal.SIGCONT, signal.SIGCHLD}


def start_job(terminal: int, streams: list[int], *, closing: int) -> int:
    """Returns twice, as fork does: the leader's pid, and 0 in the job, which has `terminal` as its `streams`."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*RELAYED, signal.SIGTTOU})
    if leader := hand_on():
        return leader
    os.close(closing)
    os.setsid()
    fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    for stream in streams:
        os.dup2(terminal, stream)
    if job := hand_on():
        _lead(job)
    os.setpgid(0, 0)
    os.tcsetpgrp(terminal, os.getpid())
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return 0


def exit_code(status: int) -> int:
    """As a shell gives it."""
    if os.WIFSIGNALED(status):
        return 128 + os.WTERMSIG(status)
    return os.WEXITSTATUS(status)


def _lead(job: int) -> NoReturn:
    signal.signal(signal.SIGCHLD, lambda *_: None)  # one that is ignored may never be seen
    while True:
        changed, status = os.waitpid(job, os.WNOHANG | os.WUNTRACED)
        if changed and not os.WIFSTOPPED(status):
            os._exit(exit_code(status))
        if changed:
            os.kill(os.getpid(), signal.SIGSTOP)
        number = signal.sigwait(RELAYED)
        with suppress(ProcessLookupError):
            if number in (signal.SIGTSTP, signal.SIGCONT):
                os.killpg(job, number)
            elif number != signal.SIGCHLD:
                os.kill(job, number)
