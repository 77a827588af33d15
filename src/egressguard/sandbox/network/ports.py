"""`host_ports` and `publish`: one loopback's port, relayed to the same port on the other's."""

import errno
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress

Maker = Callable[[int], socket.socket]  # a TCP socket of this family, in one network namespace
# Given a client and the bytes that it has sent and nobody has read, whether another has taken the connection over.
Divert = Callable[[socket.socket, bytes], bool]

_LOOPBACKS = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
_MAX_CONNECTIONS = 1024  # at one port
_CHUNK_BYTES = 256 * 1024
_PEEK_BYTES = 8192


def in_background(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


class Forward:
    def __init__(
        self, port: int, near: Maker, far: Maker, may_pass: Callable[[int], bool] = bool, divert: Divert | None = None
    ) -> None:
        """Listens on `near`'s loopback. Raises OSError."""
        self._port, self._far, self._may_pass, self._divert = port, far, may_pass, divert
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
        relay(client, self._port, self._far, self._may_pass, self._divert)
        self._room.release()


def relay(client: socket.socket, port: int, far: Maker, may_pass: Callable[[int], bool], divert: Divert | None) -> None:
    with client:
        if server := may_pass(port) and _dial(far, port):
            with server:
                _Relay(client, server, divert).run()
        else:  # the nearest thing to a refused connection
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def _dial(far: Maker, port: int) -> socket.socket | None:
    for family, address in _LOOPBACKS.items():
        with suppress(OSError):
            server = far(family)
            if server.connect_ex((address, port)) == 0:
                return server
            server.close()
    return None


class _Relay:
    def __init__(self, client: socket.socket, server: socket.socket, divert: Divert | None) -> None:
        self._client, self._server, self._divert = client, server, divert
        self._is_diverted = False
        self._ending = threading.Lock()

    def run(self) -> None:
        upload = in_background(self._copy, self._client, self._server)
        self._copy(self._server, self._client)
        upload.join()

    def _copy(self, source: socket.socket, target: socket.socket) -> None:
        try:
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while not (source is self._client and self._diverts()) and (data := source.recv(_CHUNK_BYTES)):
                target.sendall(data)
            self._shut(target, socket.SHUT_WR)
        except OSError:
            self._shut(source, socket.SHUT_RDWR)
            self._shut(target, socket.SHUT_RDWR)

    def _diverts(self) -> bool:
        """Asked before each read, since a client keeps a connection for its next request."""
        if self._divert:
            waiting = self._client.recv(_PEEK_BYTES, socket.MSG_PEEK)
            with self._ending:
                self._is_diverted = self._divert(self._client, waiting)
        return self._is_diverted

    def _shut(self, end: socket.socket, how: int) -> None:
        with self._ending, suppress(OSError):
            if not self._is_diverted:
                end.shutdown(how)
            elif end is self._server:  # the client is another's now
                end.shutdown(socket.SHUT_RDWR)
