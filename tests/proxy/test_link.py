import asyncio
import socket
from unittest.mock import Mock

from egressguard.proxy.wire.link import Link


def test_small_writes_are_not_held_back_by_nagle_s_algorithm():
    async def no_delay():
        with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
            accepted, _ = listener.accept()
            loop = asyncio.get_running_loop()
            transport, _ = await loop.connect_accepted_socket(lambda: Link(Mock()), accepted)
            try:
                return accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
            finally:
                transport.abort()

    assert asyncio.run(no_delay())
