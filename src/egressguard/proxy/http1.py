"""mitmproxy's HTTP/1 connections, with bounded header blocks, trailers and interim responses."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import h11
from mitmproxy import http
from mitmproxy.net.http import http1
from mitmproxy.net.http.validate import validate_headers
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import CommandGenerator
from mitmproxy.proxy.layers.http import _events as messages
from mitmproxy.proxy.layers.http import _http1
from mitmproxy.proxy.layers.http._base import HttpEvent, ReceiveHttp

from egressguard.core.decision import Finding
from egressguard.proxy.call import Refused
from egressguard.proxy.intake import MAX_HEAD_BYTES, Malformed, head_too_large, read_connect, unreadable
from egressguard.proxy.refusal import json_response, refusal

if TYPE_CHECKING:
    from egressguard.proxy.client import Client

_MAX_RESPONSE_HEAD_BYTES = 256 * 1024
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_REQUEST_START = re.compile(rb"[A-Za-z_-]{1,32}(?: |\Z)")
_ABSOLUTE_FORM = re.compile(rb"(?!CONNECT )(\S+) ((?i:https?))://([^/?\s]+)(?=[/? ])/?(\S* \S+)")
_FIELD_NAME = re.compile(rb"[\w!#$%&'*+.^`|~-]+")
_INTERIM_RESPONSE = re.compile(rb"HTTP/1\.\d 1(?!01)\d\d")
_LAST_CHUNK = b"0\r\n\r\n"

# A debugging aid that checks each message's field types, at an eighth of a request's cost. `python -O` drops it too.
http.MessageData.__post_init__ = lambda self: None  # type: ignore[method-assign]


def _read_request_head(lines: list[bytes]) -> http.Request:
    """mitmproxy refuses URLs that it takes as paths: those with no slash before the query, or with non-ASCII bytes."""
    absolute = _ABSOLUTE_FORM.fullmatch(lines[0])
    if absolute is None:
        return http1.read_request_head(lines)
    method, scheme, authority, rest = absolute.groups()
    request = http1.read_request_head([b"%s /%s" % (method, rest), *lines[1:]])
    request.data.scheme, request.data.authority = scheme.lower(), authority
    return request


def _repair(response: http.Response) -> None:
    """Make a sloppy head that clients accept into a valid one (RFC 9112 sections 5.1 and 6.3)."""
    headers = response.headers
    fields = ((name.rstrip(b" \t"), value) for name, value in headers.fields)
    headers.fields = tuple(field for field in fields if _FIELD_NAME.fullmatch(field[0]))
    for name in ("transfer-encoding", "content-length"):
        if len(values := {value.strip().lower() for value in headers.get(name, "").split(",")} - {""}) == 1:
            headers[name] = values.pop().lstrip("0") or "0"
    if "transfer-encoding" in headers and "content-length" in headers:
        del headers["content-length"]
        headers["connection"] = "close"  # what follows on this connection can't be trusted


class _ChunkedWithTrailers:
    """Keeps a chunked body's trailers from mitmproxy, which can't take them, and bounds their size."""

    def __init__(self) -> None:
        self._reader = _http1.make_body_reader(None)
        self.trailers: list[tuple[bytes, bytes]] = []

    def __call__(self, buffer: Any) -> Any:
        event = self._reader(buffer)
        if event is None and len(buffer) > MAX_HEAD_BYTES:
            raise h11.RemoteProtocolError("a chunk header or the trailers are too long")
        if isinstance(event, h11.EndOfMessage) and event.headers:
            self.trailers = event.headers.raw_items()
            return h11.EndOfMessage()
        return event

    def read_eof(self) -> Any:
        return self._reader.read_eof()


class _WithTrailers(_http1.Http1Connection):
    ReceiveTrailers: type[messages.RequestTrailers | messages.ResponseTrailers]
    _trailers_to_send = b""

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        if isinstance(event, messages.RequestTrailers | messages.ResponseTrailers):
            self._trailers_to_send = bytes(event.trailers)
        elif self._trailers_to_send and isinstance(event, HttpEvent):
            trailers, self._trailers_to_send = self._trailers_to_send, b""
            for command in self.send(event):
                if isinstance(command, commands.SendData) and command.data == _LAST_CHUNK:
                    command.data = b"0\r\n" + trailers + b"\r\n"
                yield command
        else:
            yield from super()._handle_event(event)

    def read_body(self, event: events.Event) -> CommandGenerator[None]:
        if isinstance(self.body_reader, _http1.ChunkedReader):  # type: ignore[attr-defined]
            self.body_reader = _ChunkedWithTrailers()  # type: ignore[assignment]
        reader: object = self.body_reader
        if isinstance(reader, _ChunkedWithTrailers):
            return self._with_trailers(reader, super().read_body(event))
        return super().read_body(event)

    def _with_trailers(self, reader: _ChunkedWithTrailers, read: Iterable[commands.Command]) -> CommandGenerator[None]:
        for command in read:
            if reader.trailers and isinstance(command, ReceiveHttp):
                trailers, reader.trailers = http.Headers(reader.trailers), []
                yield ReceiveHttp(self.ReceiveTrailers(command.event.stream_id, trailers))
            yield command


class Http1FromClient(_WithTrailers, _http1.Http1Server):
    ReceiveTrailers = messages.RequestTrailers

    def __init__(self, context: Context, client: "Client") -> None:
        super().__init__(context)
        self._client = client

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        if not isinstance(event, events.Wakeup):
            yield from super()._handle_event(event)
        elif self.state == self.read_headers:
            yield from self._read_head()

    def read_headers(self, event: events.ConnectionEvent) -> CommandGenerator[None]:
        if not isinstance(event, events.DataReceived):
            yield commands.CloseConnection(self.conn)
        elif event.data:
            yield from self._read_head()
        else:
            # A pipelined request: let the origin's side of the last one finish before it starts.
            yield commands.RequestWakeup(0)

    def read_body(self, event: events.Event) -> CommandGenerator[None]:
        for command in super().read_body(event):
            broken = isinstance(command, commands.CloseConnection) and not (self.request_done or self.response_done)
            if broken and isinstance(event, events.DataReceived):
                self.state = self.done  # the exchange answers first, and closes after that
            else:
                yield command

    def wait(self, event: events.Event) -> CommandGenerator[None]:
        if len(self.buf) > MAX_HEAD_BYTES:
            self._client.pause_while(self.conn, lambda: self.state == self.wait)
        return super().wait(event)

    def done(self, event: events.ConnectionEvent) -> CommandGenerator[None]:
        self.buf.maybe_extract_at_most(len(self.buf))
        yield from ()

    def _read_head(self) -> CommandGenerator[None]:
        pending = self.buf._data
        if pending.startswith((b"\r", b"\n")):  # RFC 9112 section 2.2
            self.buf.maybe_extract_at_most(len(pending) - len(pending.lstrip(b"\r\n")))
        if not pending:
            return
        if not _REQUEST_START.match(pending):
            yield from self._reject(unreadable("only HTTP and TLS can cross the proxy"))
        elif _END_OF_HEAD.search(pending, 0, MAX_HEAD_BYTES):
            yield from self._start([bytes(line) for line in self.buf.maybe_extract_lines() or ()])
        elif len(pending) > MAX_HEAD_BYTES:
            yield from self._reject(head_too_large())

    def _start(self, lines: list[bytes]) -> CommandGenerator[None]:
        try:
            request = _read_request_head(lines)
            body_size = http1.expected_http_body_size(request)
        except ValueError:
            yield from self._reject(unreadable("the request line, a header or the body's length is not valid HTTP"))
            return
        data = request.data
        if not data.http_version.startswith(b"HTTP/1."):
            yield from self._reject(unreadable("HTTP/2 can cross the proxy only inside TLS"))
        elif self._client.tunnel is None and data.method == b"CONNECT" and body_size == 0:
            yield from self._connect(request)
        elif self._client.tunnel is None and not data.authority and data.path == b"/healthz":
            yield from self._answer_and_close(json_response(200, {"status": "ok"}))
        else:
            self.request = request
            self.body_reader = _http1.make_body_reader(body_size)
            self.state = self.read_body
            yield ReceiveHttp(messages.RequestHeaders(self.stream_id, request, body_size == 0))
            yield from self.state(events.DataReceived(self.conn, b""))

    def _connect(self, request: http.Request) -> CommandGenerator[None]:
        try:
            tunnel = read_connect(request)
            self._client.gate.admit_connect(self._client.address, tunnel.labels, tunnel.as_request())
        except Malformed as error:
            yield from self._reject(unreadable(str(error)))
        except Refused as refused:
            # git answers a 407 on the same connection.
            yield commands.SendData(self.conn, http1.assemble_response(refusal(refused.call, tunnelled=False)))
            if self.buf:
                yield commands.RequestWakeup(0)
        else:
            yield commands.SendData(self.conn, b"HTTP/1.1 200 Connection established\r\n\r\n")
            self.state = self.done
            self._client.open_tunnel(tunnel, bytes(self.buf).lstrip(b"\r\n"))

    def _reject(self, cause: Finding) -> CommandGenerator[None]:
        call = self._client.reject(cause)
        yield from self._answer_and_close(refusal(call, tunnelled=self._client.tunnel is not None))

    def _answer_and_close(self, response: http.Response) -> CommandGenerator[None]:
        response.headers["Connection"] = "close"
        self.state = self.done
        yield commands.SendData(self.conn, http1.assemble_response(response))
        # Closing with input unread would reset the connection, and the answer could be lost.
        yield commands.CloseTcpConnection(self.conn, half_close=True)
        self._client.linger()


class Http1ToOrigin(_WithTrailers, _http1.Http1Client):
    ReceiveTrailers = messages.ResponseTrailers

    def read_headers(self, event: events.ConnectionEvent) -> CommandGenerator[None]:
        if isinstance(event, events.DataReceived) and self.stream_id is not None:
            pending = self.buf._data
            # Interim responses are dropped: the proxy sends its own 100, and many clients take a 103 for the answer.
            while _INTERIM_RESPONSE.match(pending) and _END_OF_HEAD.search(pending):
                self.buf.maybe_extract_lines()
            if len(pending) > _MAX_RESPONSE_HEAD_BYTES and not _END_OF_HEAD.search(
                pending, 0, _MAX_RESPONSE_HEAD_BYTES
            ):
                yield from self._give_up(self.stream_id, "the response's header block is too large")
            elif self.request and (lines := self.buf.maybe_extract_lines()):
                yield from self._start(self.stream_id, self.request, [bytes(line) for line in lines])
        else:
            yield from super().read_headers(event)

    def _start(self, stream_id: int, request: http.Request, lines: list[bytes]) -> CommandGenerator[None]:
        try:
            response = self.response = http1.read_response_head(lines)
            try:
                validate_headers(response)
            except ValueError:
                _repair(response)
                if response.status_code in (204, 304):
                    response.headers.pop("transfer-encoding", None)
                validate_headers(response)
            body_size = http1.expected_http_body_size(request, response)
        except ValueError:
            yield from self._give_up(stream_id, "the response's head is not valid HTTP")
            return
        yield ReceiveHttp(messages.ResponseHeaders(stream_id, response, body_size == 0))
        self.body_reader = _http1.make_body_reader(body_size)
        self.state = self.read_body
        yield from self.state(events.DataReceived(self.conn, b""))

    def _give_up(self, stream_id: int, cause: str) -> CommandGenerator[None]:
        self.state = self.done
        yield commands.CloseConnection(self.conn)
        yield ReceiveHttp(messages.ResponseProtocolError(stream_id, cause, messages.ErrorCode.GENERIC_SERVER_ERROR))

    def read_body(self, event: events.Event) -> CommandGenerator[None]:
        if isinstance(event, events.ConnectionClosed) and self.conn.error and self.stream_id is not None:
            # A reset is no end, even for a body that ends with its connection.
            code = messages.ErrorCode.GENERIC_SERVER_ERROR
            yield ReceiveHttp(messages.ResponseProtocolError(self.stream_id, self.conn.error, code))
        else:
            yield from super().read_body(event)
