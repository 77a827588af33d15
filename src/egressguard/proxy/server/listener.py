"""Opens the socket that `--listen` or `--admin` names."""

import os
import socket
from urllib.parse import urlsplit

from egressguard.core.errors import UsageError

_BACKLOG = 2048


def bind(option: str, text: str) -> tuple[str, socket.socket]:
    """The host as it was written, and a socket that listens there."""
    try:
        address = urlsplit(f"//:{text}" if text.isdigit() else f"//{text}")
        host, port = address.hostname or "127.0.0.1", address.port
    except ValueError:
        port = None
    if port is None:
        raise UsageError(f"{option} {text}: expected PORT or HOST:PORT, such as 127.0.0.1:8080")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::")
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "the host does not resolve"
        raise UsageError(f"{option}: can't listen on {text}: {cause}") from None
    # Connections inherit this. asyncio would not set it on them, and each answer would wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return host, listener
