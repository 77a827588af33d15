"""One socket, with TLS once that is established. What arrives goes straight to its receiver."""

import asyncio
import os
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import cast

from egressguard.proxy.wire.tls_records import SLICE_BYTES, Records

_WRITE_BUFFER_BYTES = 256 * 1024
# Origins are paused long before this, so only replies that a client provokes and never reads can reach it.
_UNREAD_REPLY_BYTES = 4 * 1024 * 1024
_FLUSH_SECONDS = 10
_SMALL_BYTES = 4096
_TURN_SECONDS = 0.005  # of parsing for one connection, before the others get a turn
_BYTES_ACKED = slice(120, 128)  # in Linux's struct tcp_info


class Receiver:
    """Takes what a link reads. This one drops it."""

    slice_bytes = 256 * 1024  # the most to hand over at once, so that no input takes long
    stays_half_open = False

    def received(self, data: bytes) -> None:
        pass

    def closed(self, error: str | None) -> None:
        """The peer has finished sending, or with an error has gone."""


class _Unclaimed(Receiver):
    """Keeps what a peer says before anyone listens, such as an ssh server's greeting."""

    stays_half_open = True
    data = b""

    def received(self, data: bytes) -> None:
        self.data += data


class Link(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, on_crash: Callable[[Exception], object], on_open: Callable[[], None] | None = None) -> None:
        self.receiver: Receiver = _Unclaimed()
        self.tls: Records | None = None
        self.on_lost: Callable[[], None] | None = None
        self.is_congested = self.is_closing = self.has_ended = self.is_lost = False
        self.last_activity = monotonic()
        self.acknowledged_at_end: int | None = None
        self._on_crash, self._on_open = on_crash, on_open
        self._pauses: set[str] = set()
        self._backlog = b""
        self._waiters: list[asyncio.Future[None]] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(_WRITE_BUFFER_BYTES)
        self._socket = transport.get_extra_info("socket")
        # asyncio does this only for sockets that it made. Without it, the second piece of a response waits 40 ms.
        with suppress(OSError):  # the peer may have left already
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        on_open, self._on_open = self._on_open, None
        if on_open:
            on_open()

    def data_received(self, data: bytes) -> None:
        self.last_activity = monotonic()
        tls = self.tls
        try:
            if tls:
                data = tls.decrypt(data)
            if len(data) > _SMALL_BYTES or self._backlog:
                self._deliver(self._backlog + data, self.last_activity + _TURN_SECONDS)
            elif data:
                self.receiver.received(data)
            if tls and tls.is_closed:
                self._end("the TLS session broke" if tls.is_broken else None)
                self.close()
            elif self.is_congested and self.unsent_bytes > _UNREAD_REPLY_BYTES:
                self.pause("unread replies")
        except Exception as error:
            self._crash(error)

    def eof_received(self) -> bool:
        self._end(None)
        if not self.receiver.stays_half_open:
            self.close()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_lost, self.is_closing, self.is_congested = True, True, False
        if exc is not None:
            # asyncio stops reading when a write fails, though the peer may have answered before it hung up.
            with suppress(OSError, ValueError):
                while not self.has_ended and (data := os.read(self._socket.fileno(), 65536)):
                    self.data_received(data)
        self._end("the connection was reset" if exc else "the connection was closed")
        self.wake()
        on_lost, self.on_lost, self.receiver = self.on_lost, None, Receiver()
        if on_lost:
            on_lost()

    def pause_writing(self) -> None:
        self.is_congested = True

    def resume_writing(self) -> None:
        self.is_congested, self.last_activity = False, monotonic()
        self.resume("unread replies")
        self.wake()

    def take_unclaimed(self) -> bytes:
        return self.receiver.data if isinstance(self.receiver, _Unclaimed) else b""

    def send(self, data: bytes) -> None:
        if not data or self.is_closing or self.transport.is_closing():
            return
        self.last_activity = monotonic()
        if self.tls is None:
            self.transport.write(data)
        elif len(data) <= SLICE_BYTES:
            self.transport.write(self.tls.encrypt(data))
        else:
            for records in self.tls.encrypt_large(data):
                if not self.transport.is_closing():  # a write may find that the peer has gone
                    self.transport.write(records)

    def pause(self, reason: str) -> None:
        if not self._pauses and not self.transport.is_closing():
            self.transport.pause_reading()
        self._pauses.add(reason)

    def resume(self, reason: str) -> None:
        if reason in self._pauses:
            self._pauses.remove(reason)
            if not (self._pauses or self.has_ended or self.transport.is_closing()):
                self.transport.resume_reading()

    def next_change(self) -> asyncio.Future[None]:
        """Done when there may be room to send again."""
        self._waiters.append(asyncio.get_running_loop().create_future())
        return self._waiters[-1]

    def wake(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    def finish_sending(self) -> None:
        if not self.is_closing and not self.transport.is_closing():
            self.is_closing = True
            with suppress(OSError):
                self.transport.write(self.tls.goodbye() if self.tls else b"")
                self.transport.write_eof()

    def close(self, patience: float = _FLUSH_SECONDS) -> None:
        """What is unsent has `patience` seconds to leave."""
        if self.transport.is_closing():
            return
        if self.tls and not self.is_closing:
            self.transport.write(self.tls.goodbye())
        self.is_closing = True
        self.transport.close()
        if self.unsent_bytes:
            asyncio.get_running_loop().call_later(patience, self.transport.abort)

    def reset(self) -> None:
        """End the connection in a way that the peer can't take for a complete message."""
        self.is_closing = True
        with suppress(OSError, ValueError):
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.transport.abort()

    @property
    def unsent_bytes(self) -> int:
        return self.transport.get_write_buffer_size()

    def acknowledged(self) -> int | None:
        """How many of our bytes the peer's system has taken, where that can be known."""
        if sys.platform == "linux":
            with suppress(OSError, ValueError):
                info = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_ACKED.stop)
                return int.from_bytes(info[_BYTES_ACKED], sys.byteorder) or None
        return None

    def _deliver(self, data: bytes, deadline: float) -> None:
        position, self._backlog = 0, b""
        while position < len(data) and (not position or monotonic() < deadline):
            position, start = position + self.receiver.slice_bytes, position
            self.receiver.received(data[start:position])
        self._backlog = data[position:]
        if (self._backlog or monotonic() > deadline) and "turn" not in self._pauses:
            self.pause("turn")
            asyncio.get_running_loop().call_later(0.001, self._take_turn)

    def _take_turn(self) -> None:
        self.resume("turn")
        try:
            self._deliver(self._backlog, monotonic() + _TURN_SECONDS)
        except Exception as error:
            self._crash(error)

    def _end(self, error: str | None) -> None:
        if self.has_ended:
            return
        self.has_ended, self.acknowledged_at_end = True, self.acknowledged()
        try:
            self._deliver(self._backlog, float("inf"))
            self.receiver.closed(error)
        except Exception as failure:
            self._crash(failure)

    def _crash(self, error: Exception) -> None:
        self._backlog = b""
        self.reset()
        self._on_crash(error)
