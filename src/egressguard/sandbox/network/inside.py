"""Sockets on the sandbox's loopback, for `run`, which is outside it."""

import errno
import os
import socket
import struct
import threading
from contextlib import suppress

from egressguard.core import syscalls
from egressguard.core.forks import fork

_REQUEST = struct.Struct("ii")


class Inside:
    """Only a process with one thread can join a namespace, so a child does, and sends out the sockets that it makes."""

    def __init__(self, sandbox_pid: int) -> None:
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._lock = threading.Lock()

        def serve() -> None:
            self._channel.close()
            with suppress(OSError):  # `make` reports it
                namespace = os.open(f"/proc/{sandbox_pid}/ns/net", os.O_RDONLY)
                syscalls.become_owner_of(namespace)
                syscalls.setns(namespace)
                while request := theirs.recv(_REQUEST.size):
                    _make(theirs, *_REQUEST.unpack(request))

        fork(serve, ends_with_parent=True)
        theirs.close()

    def make(self, family: int, kind: int = socket.SOCK_STREAM) -> socket.socket:
        """It may bind any port, since the sandbox's user namespace is ours."""
        with self._lock:
            self._channel.send(_REQUEST.pack(family, kind))
            message, descriptors, _, _ = socket.recv_fds(self._channel, 1, 1)
        if not descriptors:
            code = message[0] if message else errno.EPERM
            raise OSError(code, os.strerror(code))
        return socket.socket(fileno=descriptors[0])

    def close(self) -> None:
        """The child ends, and is collected with the orphans."""
        self._channel.close()


def _make(channel: socket.socket, family: int, kind: int) -> None:
    try:
        with socket.socket(family, kind) as made:
            socket.send_fds(channel, [b"\0"], [made.fileno()])
    except OSError as error:
        channel.send(bytes([error.errno or errno.EPERM]))
