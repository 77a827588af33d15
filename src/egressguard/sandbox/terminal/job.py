"""The rest of `run`, as the foreground job of a new terminal.

The kernel discards Ctrl-Z for a group that has no parent in its session. So a leader stands where a shell would: it
passes signals down, and stops and ends when the job does.
"""

import fcntl
import os
import select
import signal
import termios
import tty
from contextlib import suppress
from typing import NoReturn

from egressguard.core.forks import hand_on
from egressguard.sandbox.process.signals import PASSED_ON

RELAYED = {*PASSED_ON, signal.SIGTSTP, signal.SIGCONT, signal.SIGCHLD}
_TYPED_AHEAD_BYTES = 4000  # a terminal holds 4096


def open_terminal() -> tuple[int, int]:
    """The relay's end and the job's, set up as the user's terminal is."""
    ours, theirs = os.openpty()
    _copy_mode_and_input(ours, theirs)
    copy_size(0, theirs)
    return ours, theirs


def _copy_mode_and_input(ours: int, theirs: int) -> None:
    """What was typed ahead has had its echo, and a Ctrl-D in it would be lost in raw mode."""
    mode, typed = termios.tcgetattr(0), b""
    while len(typed) < _TYPED_AHEAD_BYTES and select.select([0], [], [], 0)[0]:
        typed += os.read(0, _TYPED_AHEAD_BYTES - len(typed)) or mode[tty.CC][termios.VEOF]
    silent = mode.copy()
    silent[tty.LFLAG] &= ~termios.ECHO
    termios.tcsetattr(theirs, termios.TCSANOW, silent)
    os.write(ours, typed)
    select.select([theirs], [], [], 0)  # the kernel takes the input in before it answers
    termios.tcsetattr(theirs, termios.TCSANOW, mode)


def size_of(terminal: int) -> bytes:
    return fcntl.ioctl(terminal, termios.TIOCGWINSZ, bytes(8))


def copy_size(source: int, target: int) -> None:
    fcntl.ioctl(target, termios.TIOCSWINSZ, size_of(source))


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
