"""The command's process: made first, so that the proxy can take its listener, and released once all is in place."""

import marshal
import os
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from egressguard.core import syscalls
from egressguard.core.errors import UsageError
from egressguard.sandbox.process import launcher
from egressguard.sandbox.process.machine import NoIsolation, find_bubblewrap
from egressguard.sandbox.process.seccomp import FileCalls, build_filter, system_calls

# No new session, so the terminal stays the command's own; the filter keeps it from typing there.
_ISOLATION = "--unshare-user --unshare-net --unshare-pid --unshare-ipc --as-pid-1 --cap-drop ALL --die-with-parent"
_CREDENTIALS = struct.Struct("iII")  # struct ucred


class CommandProcess:
    """`mounts` are bubblewrap's options for a sandbox. Without them, the command runs on this machine as it is."""

    listener: socket.socket  # on the command's loopback
    port: int
    first_pid: int  # the sandbox's process 1, as our namespace numbers it
    notifications: int | None = None  # where the kernel asks a broker

    def __init__(self, port: int, mounts: Sequence[str] | None, file_calls: FileCalls = FileCalls.NONE) -> None:
        self._channel, theirs = socket.socketpair()
        self._is_isolated = mounts is not None
        if self._is_isolated:
            self._channel.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        with theirs:
            self._process = _spawn(theirs, port, mounts, file_calls)

    def wait_until_made(self) -> None:
        assert self._process.stderr
        with self._process.stderr as errors:
            self.first_pid, descriptors = self._receive()
            if not descriptors:
                lines = errors.read().decode(errors="replace").strip().splitlines()
                cause = lines[-1].rstrip(".") if lines else f"the launcher ended with status {self._process.wait()}"
                raise NoIsolation(cause) if self._is_isolated else UsageError(cause)
        self.listener = socket.socket(fileno=descriptors[0])
        self.port = self.listener.getsockname()[1]
        self.notifications = descriptors[1] if descriptors[1:] else None
        self._pid, _ = self._receive()  # bubblewrap passes no signal on, so we need the command's own

    @property
    def child_pid(self) -> int:
        """The child of this process whose exit status is the command's."""
        return self._process.pid

    def release(self, arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        # These go over the channel because the command can read bubblewrap's own arguments and environment.
        encoded = {os.fsencode(name): os.fsencode(value) for name, value in environment.items()}
        with self._channel, suppress(ConnectionError):  # if it was killed, its exit status says so
            socket.send_fds(self._channel, [b"."], [2])
            self._channel.sendall(marshal.dumps((list(arguments), encoded)))
            self._channel.shutdown(socket.SHUT_WR)  # another forked process may hold a copy

    def send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self._pid, number)

    def kill(self) -> None:
        self._process.send_signal(signal.SIGKILL)

    def exit_status(self) -> int | None:
        """As a shell gives it, or None while the command runs."""
        code = self._process.poll()
        return code if code is None or code >= 0 else 128 - code

    def _receive(self) -> tuple[int, list[int]]:
        """Who sent the next message, and its descriptors."""
        message, ancillary, _, _ = self._channel.recvmsg(1, socket.CMSG_SPACE(_CREDENTIALS.size) + socket.CMSG_SPACE(8))
        pid, descriptors = self._process.pid, []
        if not message:
            return pid, []
        for _, kind, data in ancillary:
            if kind == socket.SCM_RIGHTS:
                descriptors = list(memoryview(data).cast("i"))
            else:
                pid = _CREDENTIALS.unpack(data)[0]
        return pid, descriptors


def _spawn(
    channel: socket.socket, port: int, mounts: Sequence[str] | None, file_calls: FileCalls
) -> "subprocess.Popen[bytes]":
    arguments = [sys.executable, "-I", "-S", launcher.__file__, str(channel.fileno()), str(port)]
    environment = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "LANG", "LC_ALL") if name in os.environ}
    if mounts is not None:
        bubblewrap = find_bubblewrap()
        try:
            filters = [build_filter(brokered=True, file_calls=file_calls), build_filter(brokered=False)]
        except UsageError as error:
            raise NoIsolation(str(error)) from None
        arguments += [str(syscalls.landlock_abi()), str(system_calls().seccomp), *map(bytes.hex, filters)]
        options = _ISOLATION.split()
        if os.getuid() == 0:  # or Linux won't let root map itself into the user namespace of an agent's own sandbox
            options += ["--cap-add", "CAP_SETFCAP"]
        arguments = [bubblewrap, *options, *mounts, "--", *arguments]
    return subprocess.Popen(arguments, env=environment, stderr=subprocess.PIPE, pass_fds=[channel.fileno()])
