"""mitmproxy's HTTP/2 connections, with back-pressure: a stream gets more window only while its data moves on."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import h2.events
import h2.exceptions
from h2.errors import ErrorCodes
from hyperframe.frame import Frame, GoAwayFrame
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import CommandGenerator
from mitmproxy.proxy.layers.http import _http2
from mitmproxy.proxy.layers.http._base import HttpEvent, ReceiveHttp
from mitmproxy.proxy.layers.http._events import ErrorCode, RequestHeaders, RequestProtocolError, ResponseProtocolError

from egressguard.core.decision import finding
from egressguard.proxy.wire.http1 import Listener

_WINDOW_BYTES = 1024 * 1024
_STREAMS_BEFORE_PRUNING = 512
_HIGHEST_STREAM_ID = 2**31 - 1


class NotTaken(ResponseProtocolError):
    def __init__(self, stream_id: int) -> None:
        super().__init__(stream_id, "the origin did not take the request", ErrorCode.GENERIC_SERVER_ERROR)


@dataclass
class Consumed(events.Event):
    """All that has come on a stream has moved on, so its peer may send more."""

    stream_id: int


@dataclass
class _Retiring(h2.events.Event):
    last_stream_id: int


class FlowControlled(_http2.Http2Connection):
    def control_flow(self) -> None:
        self._owed: Counter[int] = Counter()
        self._owed_on_connection = 0
        self.h2_conn.local_settings.initial_window_size = _WINDOW_BYTES
        self.h2_conn.local_settings.acknowledge()
        self.h2_conn.acknowledge_received_data = self._note_received  # type: ignore[method-assign, assignment]
        self.h2_conn._frame_dispatch_table[GoAwayFrame] = self._receive_goaway

    def _receive_goaway(self, frame: GoAwayFrame) -> tuple[list[Frame], list[h2.events.Event]]:
        """h2 takes any GOAWAY for the end, but after a graceful one the open streams go on (RFC 9113 section 6.8)."""
        if frame.error_code != ErrorCodes.NO_ERROR:
            return self.h2_conn._receive_goaway_frame(frame)
        return [], [_Retiring(frame.last_stream_id)]

    def has_backlog(self, stream_id: int) -> bool:
        return bool(self.h2_conn.stream_buffers.get(self._id_on_the_wire(stream_id))) and not self.is_closed(
            self._id_on_the_wire(stream_id)
        )

    def _id_on_the_wire(self, stream_id: int) -> int:
        return stream_id

    def _forget(self, stream_id: int) -> None:
        self.streams.pop(stream_id, None)
        self._owed.pop(stream_id, None)

    def _known_streams(self) -> list[int]:
        return [*self.streams, *self._owed]

    def _note_received(self, size: int, stream_id: int) -> None:
        self._owed[stream_id] += size
        self._owed_on_connection += size

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        if isinstance(event, Consumed):
            stream_id = self._id_on_the_wire(event.stream_id)
            if self._owed[stream_id] >= _WINDOW_BYTES // 2:
                yield from self._grant(self._owed.pop(stream_id), stream_id)
            return
        yield from super()._handle_event(event)
        if isinstance(event, events.DataReceived):
            if self._owed_on_connection > _WINDOW_BYTES:
                owed, self._owed_on_connection = self._owed_on_connection, 0
                yield from self._grant(owed, None)
            if len(known := self._known_streams()) > _STREAMS_BEFORE_PRUNING:
                for stream_id in filter(self.is_closed, known):
                    self._forget(stream_id)

    def done(self, _: events.Event) -> CommandGenerator[None]:
        yield from ()

    def _grant(self, size: int, stream_id: int | None) -> CommandGenerator[None]:
        if size and (stream_id is None or not self.is_closed(stream_id)):
            with suppress(h2.exceptions.ProtocolError):  # the connection closed in the meantime
                self.h2_conn.increment_flow_control_window(size, stream_id)
            yield commands.SendData(self.conn, self.h2_conn.data_to_send())


class FromClientLayer(FlowControlled, _http2.Http2Server):
    def __init__(self, context: Context, listener: Listener) -> None:
        super().__init__(context)
        self._listener = listener
        self._said_goodbye = False
        self.control_flow()

    def handle_h2_event(self, event: h2.events.Event) -> CommandGenerator[bool]:
        if isinstance(event, _Retiring):
            return False
        if isinstance(event, h2.events.RequestReceived) and self._listener.is_last_request and not self._said_goodbye:
            self._said_goodbye = True
            goodbye = GoAwayFrame(last_stream_id=_HIGHEST_STREAM_ID).serialize()
            yield commands.SendData(self.conn, self.h2_conn.data_to_send() + goodbye)
        return (yield from super().handle_h2_event(event))

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        if not isinstance(event, NotTaken):
            yield from super()._handle_event(event)
        elif not self.is_closed(event.stream_id):
            self.h2_conn.reset_stream(event.stream_id, ErrorCodes.REFUSED_STREAM)
            yield commands.SendData(self.conn, self.h2_conn.data_to_send())

    def protocol_error(self, message: str, *code: Any) -> CommandGenerator[None]:
        self._listener.on_malformed(
            finding("request_unreadable", "the client broke the HTTP/2 protocol", "request"), None
        )
        return super().protocol_error("not valid HTTP/2", *code)


class ToOriginLayer(FlowControlled, _http2.Http2Client):
    provisional_max_concurrency = 1  # until the origin's settings say how many streams it takes

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.is_retiring = False  # it finishes the requests that it has, and takes no more
        self._unsent: list[int] = []  # requests that waited for a free stream, and will now get none
        self.control_flow()

    def has_backlog(self, stream_id: int) -> bool:
        return stream_id in self.stream_queue or super().has_backlog(stream_id)

    def handle_h2_event(self, event: h2.events.Event) -> CommandGenerator[bool]:
        if isinstance(event, _Retiring):
            self.is_retiring = True
            self._unsent += self.stream_queue
            self.stream_queue.clear()
            refused = [stream_id for stream_id in self.streams if stream_id > event.last_stream_id]
        elif isinstance(event, h2.events.StreamReset) and event.error_code == ErrorCodes.REFUSED_STREAM:
            refused = [event.stream_id] if event.stream_id in self.streams else []
        else:
            return (yield from super().handle_h2_event(event))
        for stream_id in refused:
            del self.streams[stream_id]
            yield ReceiveHttp(NotTaken(stream_id))
        return False

    def close_connection(self, msg: str) -> CommandGenerator[None]:
        self._unsent += self.stream_queue
        self.stream_queue.clear()
        return super().close_connection(msg)

    def _id_on_the_wire(self, stream_id: int) -> int:
        return self.our_stream_id.get(stream_id, 0)

    def _known_streams(self) -> list[int]:
        return list(self.their_stream_id)

    def _forget(self, stream_id: int) -> None:
        super()._forget(stream_id)
        del self.our_stream_id[self.their_stream_id.pop(stream_id)]

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        if isinstance(event, HttpEvent) and not isinstance(event, RequestHeaders):
            forgotten = event.stream_id not in self.our_stream_id and event.stream_id not in self.stream_queue
            if forgotten:
                return
            if isinstance(event, RequestProtocolError) and event.stream_id in self.stream_queue:
                del self.stream_queue[event.stream_id]  # withdrawn before its turn, so the origin never hears of it
                return
        yield from super()._handle_event(event)
        while self._unsent:
            yield ReceiveHttp(NotTaken(self._unsent.pop(0)))
