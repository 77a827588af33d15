"""The one way to fork. Except from `hand_on`, a child never returns into its parent's code, whatever it raises."""

import os
import resource
import signal
from collections.abc import Callable
from contextlib import suppress

from egressguard.core import log, syscalls

_MANY_DESCRIPTORS = 65536


def fork(work: Callable[[], object], *, name: str = "a child process", ends_with_parent: bool = False) -> int:
    """The pid of a child that does `work`. Its status is 1 if that raises.

    With `ends_with_parent`, it gets SIGTERM when the thread that forked it has ended.
    """
    parent = os.getpid()
    if child := os.fork():
        return child
    status = 1
    try:
        if ends_with_parent:
            syscalls.signal_at_parents_end(signal.SIGTERM)
            if os.getppid() != parent:
                raise SystemExit(1)
        work()
        status = 0
    except SystemExit as stop:
        status = 1 if stop.code else 0
    except BaseException as error:
        log.crash(f"{name} has failed", error)
    finally:
        os._exit(status)


def hand_on() -> int:
    """0 in a child that goes on with this process's work, and is killed when its parent ends. Otherwise its pid."""
    parent = os.getpid()
    if child := os.fork():
        return child
    syscalls.signal_at_parents_end(signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)
    return 0


def succeeds_in_child(work: Callable[[], object]) -> bool:
    """For work that changes its process for good, such as joining a namespace. An OSError is a quiet failure."""

    def attempt() -> None:
        try:
            work()
        except OSError:
            raise SystemExit(1) from None

    return os.waitpid(fork(attempt), 0)[1] == 0


def is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return pid > 0  # 0 would stand for our own process group


def allow_many_descriptors() -> None:
    """For this process and its later children. The usual soft limit is 1024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MANY_DESCRIPTORS
    if hard != resource.RLIM_INFINITY:
        wanted = min(hard, wanted)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
