"""The process that watches over the files. It has a session of its own, so it outlasts a stopped or killed `run`."""

import json
import os
import socket
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from egressguard.core import syscalls
from egressguard.sandbox.guarding import Guarding
from egressguard.sandbox.network.ports import in_background
from egressguard.sandbox.overlays import overlay
from egressguard.sandbox.overlooking import overlooked
from egressguard.sandbox.watch import Watch

_READY = b"."


class Keeper:
    def __init__(self, guarding: Guarding, aside: Path) -> None:
        """Call this before adopting orphans, since the keeper is not to be ended with them."""
        self._channel, theirs = socket.socketpair()
        self._report = b""
        self._reading: threading.Thread | None = None
        if not (child := os.fork()):
            try:
                os.setsid()
                if not os.fork():
                    self._channel.close()
                    _keep(theirs, guarding, aside)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        theirs.close()
        os.waitpid(child, 0)

    def watch(self, sandbox_pid: int) -> None:
        """Returns once the originals are known."""
        descriptors = [syscalls.pidfd_open(sandbox_pid), os.open(f"/proc/{sandbox_pid}/ns/mnt", os.O_RDONLY)]
        socket.send_fds(self._channel, [_READY], descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        if self._channel.recv(1) != _READY:
            raise OSError("the keeper of the sandbox's files could not start")

    def stop_if_it_dies(self, stop: Callable[[], None]) -> None:
        def read() -> None:
            with suppress(OSError), self._channel.makefile("rb") as stream:
                self._report = stream.readline()
            if not self._report:
                stop()

        self._reading = in_background(read)

    def note_nesting(self) -> None:
        with suppress(OSError):
            self._channel.send(_READY)

    def finish(self) -> dict[str, Any]:
        """Its report, once the sandbox has ended."""
        if self._reading is None:
            with suppress(OSError):
                self._channel.shutdown(socket.SHUT_WR)
                self._channel.recv(1)
            return {}
        self._reading.join()
        return json.loads(self._report) if self._report else {"stopped": "the keeper of its files has died"}


def _keep(channel: socket.socket, guarding: Guarding, aside: Path) -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1):  # these are the command's
        os.dup2(nothing, stream)
    os.chdir("/proc")  # a link through /proc/self/cwd must not look to us like one into the project
    report = None
    with overlooked(guarding.view.repository, guarding.overlooked, aside.parents[1] / "overlooked"):
        watch = Watch(guarding, aside)
        _, descriptors, _, _ = socket.recv_fds(channel, 1, 2)
        if descriptors:
            syscalls.become_owner_of(descriptors[1])  # to mount there, and so that no file's mode can keep us out
            overlay(descriptors[1], guarding.view.overlaid())
            channel.send(_READY)
            report = watch.keep(channel, *descriptors)
    with suppress(OSError):
        channel.sendall(json.dumps(report).encode() + b"\n")
