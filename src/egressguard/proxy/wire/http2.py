"""HTTP/2 connections, with a client and with an origin: mitmproxy's layers, seen as streams."""

from itertools import count

from mitmproxy import http
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.layers.http import _events as messages
from mitmproxy.proxy.layers.http._base import ReceiveHttp

from egressguard.protocols.http import Fields, RequestHead, ResponseHead
from egressguard.proxy.wire.http1 import Listener
from egressguard.proxy.wire.http2_layers import Consumed, FlowControlled, FromClientLayer, NotTaken, ToOriginLayer
from egressguard.proxy.wire.layers import LayerRunner, new_context
from egressguard.proxy.wire.link import Link
from egressguard.proxy.wire.stream import Broken, Stream, Unprocessed

_VERSION = b"HTTP/2.0"


class _Connection(LayerRunner):
    slice_bytes = 4096  # a frame can be nine bytes, and h2 is slow
    Data: type[messages.RequestData | messages.ResponseData]
    Trailers: type[messages.RequestTrailers | messages.ResponseTrailers]
    End: type[messages.RequestEndOfMessage | messages.ResponseEndOfMessage]

    def __init__(self, link: Link, layer: FlowControlled) -> None:
        super().__init__(link, layer, layer.conn)
        self.layer = layer
        self.streams: dict[int, _Stream] = {}
        self.feed(events.Start())

    def received(self, data: bytes) -> None:
        super().received(data)
        self.link.wake()  # a window may have opened

    def closed(self, error: str | None) -> None:
        super().closed(error)
        for stream in list(self.streams.values()):
            stream.failed(Broken(error or "peer closed connection"))

    def run(self, command: commands.Command) -> None:
        if not isinstance(command, ReceiveHttp):
            raise TypeError(f"unexpected command {type(command).__name__}")
        event = command.event
        stream = self.streams.get(event.stream_id)
        if isinstance(event, messages.RequestData | messages.ResponseData):
            if stream is None or stream.takes_at_once(event.data):
                self.feed(Consumed(event.stream_id))
        elif isinstance(event, messages.RequestHeaders | messages.ResponseHeaders):
            self._read_head(event, stream)
        elif stream is None:
            return
        elif isinstance(event, messages.RequestTrailers | messages.ResponseTrailers):
            stream.trailers = event.trailers.fields
        elif isinstance(event, messages.RequestProtocolError | messages.ResponseProtocolError):
            cause = event.message.partition(":")[0]  # past the colon, mitmproxy quotes the peer's bytes
            stream.failed(Unprocessed(cause) if isinstance(event, NotTaken) else Broken(cause))
        else:
            stream.ended(trailers=stream.trailers)

    def _read_head(self, event: messages.RequestHeaders | messages.ResponseHeaders, stream: "_Stream | None") -> None:
        if stream and isinstance(event, messages.ResponseHeaders):
            fields = list(event.response.headers.fields)
            stream.head = ResponseHead(_VERSION, fields, event.response.status_code, has_body=not event.end_stream)
            stream.wake()

    def abort(self, stream_id: int, *, unprocessed: bool) -> None:
        raise NotImplementedError


class _Stream(Stream):
    is_http2 = True

    def __init__(self, connection: _Connection, stream_id: int) -> None:
        super().__init__(connection.link)
        self._connection, self._id = connection, stream_id
        self._is_sent = False
        connection.streams[stream_id] = self

    def takes_at_once(self, data: bytes) -> bool:
        if data:
            self.received(data)
        return not self._pieces

    @property
    def keeps_up(self) -> bool:
        is_over = self.link.is_closing or self.error is not None
        return is_over or not (self.link.is_congested or self._connection.layer.has_backlog(self._id))

    def send_head(self, head: RequestHead | ResponseHead, *, has_body: bool) -> None:
        fields = http.Headers(head.fields)
        if isinstance(head, RequestHead):
            parts = (head.method, head.scheme, head.authority, head.target, head.version)
            request = http.Request("", 0, *parts, fields, None, None, 0, None)
            self._connection.feed(messages.RequestHeaders(self._id, request, not has_body))
        else:
            response = http.Response(head.version, head.status, b"", fields, None, None, 0, None)
            self._connection.feed(messages.ResponseHeaders(self._id, response, not has_body and head.status >= 200))

    def send(self, data: bytes) -> None:
        if data:
            self._connection.feed(self._connection.Data(self._id, data))

    def send_end(self, trailers: Fields = ()) -> None:
        self._is_sent = True
        if trailers:
            lowered = http.Headers([(name.lower(), value) for name, value in trailers])
            self._connection.feed(self._connection.Trailers(self._id, lowered))
        self._connection.feed(self._connection.End(self._id))

    def abort(self, *, unprocessed: bool = False) -> None:
        self._is_sent = self.is_complete = True
        self._connection.abort(self._id, unprocessed=unprocessed)

    def release(self) -> None:
        super().release()
        if self._connection.streams.pop(self._id, None):
            self._let_flow()
            if not self._is_sent or (self._connection.Data is messages.RequestData and not self.is_complete):
                self.abort()

    def _hold_back(self) -> None:
        """Its window does that, so the connection's other streams go on."""

    def _let_flow(self) -> None:
        self._connection.feed(Consumed(self._id))


class Http2FromClient(_Connection):
    Data, Trailers, End = messages.ResponseData, messages.ResponseTrailers, messages.ResponseEndOfMessage

    def __init__(self, link: Link, listener: Listener) -> None:
        self._listener = listener
        super().__init__(link, FromClientLayer(new_context(), listener))

    def _read_head(self, event: messages.RequestHeaders | messages.ResponseHeaders, stream: _Stream | None) -> None:
        if isinstance(event, messages.RequestHeaders):
            stream, data = _Stream(self, event.stream_id), event.request.data
            stream.is_complete = event.end_stream
            head = RequestHead(_VERSION, list(data.headers.fields), data.method, data.scheme, data.authority, data.path)
            self._listener.on_request(stream, head)

    def abort(self, stream_id: int, *, unprocessed: bool) -> None:
        self.feed(
            NotTaken(stream_id)
            if unprocessed
            else messages.ResponseProtocolError(stream_id, "", messages.ErrorCode.KILL)
        )


class Http2ToOrigin(_Connection):
    Data, Trailers, End = messages.RequestData, messages.RequestTrailers, messages.RequestEndOfMessage

    def __init__(self, link: Link) -> None:
        self._own_layer, self._ids = ToOriginLayer(new_context()), count(1)
        super().__init__(link, self._own_layer)

    @property
    def takes_requests(self) -> bool:
        return not (self._own_layer.is_retiring or self.link.is_closing)

    def open_stream(self) -> Stream:
        return _Stream(self, next(self._ids))

    def abort(self, stream_id: int, *, unprocessed: bool) -> None:
        self.feed(messages.RequestProtocolError(stream_id, "", messages.ErrorCode.CANCEL))
