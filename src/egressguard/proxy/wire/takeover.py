"""Takes a connection that mitmproxy has accepted away from its handler."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import cast

from mitmproxy import connection
from mitmproxy.master import Master

from egressguard.proxy.wire.link import Link


async def take_over(master: Master, client: connection.Client, accept: Callable[[], Awaitable[Link]]) -> None:
    """Call from `client_connected`. It returns when the connection has ended."""
    streams = master.addons.get("proxyserver").connections[client.id].transports[client]
    transport = cast(asyncio.Transport, streams.writer.transport)
    transport.pause_reading()
    streams.reader.feed_eof()
    early, link = await streams.reader.read(), await accept()
    if transport.is_closing():
        return
    transport.set_protocol(link)
    transport.resume_reading()
    link.connection_made(transport)
    if early:
        link.data_received(early)
    while not link.is_lost:
        await link.next_change()
