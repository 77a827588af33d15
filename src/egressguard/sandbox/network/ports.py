"""`host_ports` and `publish`: one loopback's port, relayed unread to the same port on the other's."""

import errno
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress

Maker = Callable[[int], socket.socket]  # a TCP socket of this family, in one network namespace

_LOOPBACKS = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
_MAX_CONNECTIONS = 1024  # at one port
_CHUNK_BYTES = 256 * 1024


def in_background(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


class Forward:
    def __init__(self, port: int, near: Maker, far: Maker, may_pass: Callable[[int], bool] = bool) -> None:
        """Listens on `near`'s loopback. Raises OSError."""
        self._port, self._far, self._may_pass = port, far, may_pass
        self._room = threading.Semaphore(_MAX_CONNECTIONS)
        self._listeners = []
        for family, address in _LOOPBACKS.items():
            try:
                listener = near(family)
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                listener.bind((address, port))
                listener.listen(socket.SOMAXCONN)
                self._listeners.append(listener)
            except OSError as error:
                if family == socket.AF_INET or error.errno not in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                    raise

    def start(self) -> None:
        for listener in self._listeners:
            in_background(self._accept, listener)

    def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                client, _ = listener.accept()
            except OSError:  # no descriptor is free just now
                time.sleep(0.1)
                continue
            if self._room.acquire(blocking=False):
                in_background(self._relay, client)
            else:
                client.close()

    def _relay(self, client: socket.socket) -> None:
        with client:
            if server := self._may_pass(self._port) and self._dial():
                with server:
                    upload = in_background(_copy, client, server)
                    _copy(server, client)
                    upload.join()
            else:  # the nearest thing to a refused connection
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._room.release()

    def _dial(self) -> socket.socket | None:
        for family, address in _LOOPBACKS.items():
            with suppress(OSError):
                server = self._far(family)
                if server.connect_ex((address, self._port)) == 0:
                    return server
                server.close()
        return None


def _copy(source: socket.socket, target: socket.socket) -> None:
    try:
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(_CHUNK_BYTES):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)
    except OSError:
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
