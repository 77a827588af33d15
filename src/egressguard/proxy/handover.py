"""The channel on which a sandbox gives the proxy connections that were meant to go straight to a host."""

import socket
from collections.abc import Iterator

from egressguard.destinations import authority

_MAX_MESSAGE = 4096


def open_channel() -> tuple[socket.socket, socket.socket]:
    """The sandbox's end, and the proxy's. Each message goes whole to one worker."""
    return socket.socketpair(type=socket.SOCK_SEQPACKET)


def hand_over(channel: socket.socket, host: str, port: int, connection: socket.socket | None) -> None:
    """Without a connection, the attempt was refused already and is only to be recorded."""
    message = authority(host, port).encode()
    socket.send_fds(channel, [message], [connection.fileno()] if connection else [])


def waiting(channel: socket.socket) -> Iterator[tuple[bytes, socket.socket | None]]:
    """Each `host:port` on a channel that doesn't block, with its connection. Raises EOFError once it is closed."""
    while True:
        try:
            message, descriptors, flags, _ = socket.recv_fds(channel, _MAX_MESSAGE, 1)
        except BlockingIOError:
            return
        if not message:
            raise EOFError
        if not flags & socket.MSG_CTRUNC:  # with no descriptor to spare, the kernel has closed the connection
            yield message, socket.socket(fileno=descriptors[0]) if descriptors else None
