"""The command's process: made first, so that the proxy can take its listener, and released once the proxy is ready."""

import marshal
import os
import shutil
import socket
import struct
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from egressguard.core.errors import UsageError
from egressguard.sandbox import launcher
from egressguard.sandbox.mounts import Mounts
from egressguard.sandbox.seccomp import build_filter

# No new session, so the terminal stays the command's own; the filter keeps it from typing there.
_ISOLATION = "--unshare-user --unshare-net --unshare-pid --unshare-ipc --cap-drop ALL --die-with-parent"
_CREDENTIALS = struct.Struct("iII")  # struct ucred
_DESCRIPTOR = struct.Struct("i")


class NoIsolation(UsageError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"isolation is not available: {cause}. --env-only runs the command without it")


def find_bubblewrap() -> str:
    if sys.platform != "linux":
        raise NoIsolation("it needs Linux")
    if program := shutil.which("bwrap"):
        return program
    raise NoIsolation("bwrap is not on PATH (install the package bubblewrap)")


class Command:
    """`listener` is on the command's loopback. With `mounts` that is a sandbox's, and otherwise this machine's."""

    def __init__(self, port: int, mounts: Mounts | None) -> None:
        self._channel, theirs = socket.socketpair()
        if mounts:
            self._channel.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        with theirs:
            self._process = _spawn(theirs, port, mounts)
        self._pid = self._process.pid
        assert self._process.stderr
        with self._process.stderr as errors:
            listener = self._receive_listener()
            if listener is None:
                lines = errors.read().decode(errors="replace").strip().splitlines()
                cause = lines[-1].rstrip(".") if lines else f"the launcher ended with status {self._process.wait()}"
                raise NoIsolation(cause) if mounts else UsageError(cause)
        self.listener = listener
        self.port: int = listener.getsockname()[1]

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

    def disown(self) -> None:
        """For a forked process: the command starts only when every copy of the channel is closed."""
        self._channel.close()

    def send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self._pid, number)

    def exit_status(self) -> int | None:
        """As a shell gives it, or None while the command runs."""
        code = self._process.poll()
        return code if code is None or code >= 0 else 128 - code

    def _receive_listener(self) -> socket.socket | None:
        space = socket.CMSG_SPACE(_CREDENTIALS.size) + socket.CMSG_SPACE(_DESCRIPTOR.size)
        message, ancillary, _, _ = self._channel.recvmsg(1, space)
        listener = None
        for _, kind, data in ancillary if message else ():
            if kind == socket.SCM_RIGHTS:
                listener = socket.socket(fileno=_DESCRIPTOR.unpack(data)[0])
            else:  # bubblewrap passes no signal on, so we need the command's own pid, as our namespace numbers it
                self._pid = _CREDENTIALS.unpack(data)[0]
        return listener


def _spawn(channel: socket.socket, port: int, mounts: Mounts | None) -> "subprocess.Popen[bytes]":
    abi = launcher.landlock_abi() if mounts else 0
    arguments = [sys.executable, "-I", "-S", launcher.__file__, str(channel.fileno()), str(port), str(abi)]
    descriptors = [channel.fileno()]
    environment = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "LANG", "LC_ALL") if name in os.environ}
    with ExitStack() as stack:
        if mounts:
            try:
                program = build_filter(unix_sockets=abi >= launcher.UNIX_SOCKET_ABI)
            except UsageError as error:
                raise NoIsolation(str(error)) from None
            reader, writer = os.pipe()
            stack.callback(os.close, reader)
            with open(writer, "wb") as pipe:
                pipe.write(program)
            descriptors.append(reader)
            options = [*_ISOLATION.split(), *mounts.arguments(), "--seccomp", str(reader), "--chdir", os.getcwd()]
            arguments = [find_bubblewrap(), *options, "--", *arguments]
        return subprocess.Popen(arguments, env=environment, stderr=subprocess.PIPE, pass_fds=descriptors)
