"""Turns an admitted request into the one that the origin gets, and the origin's response into the client's."""

import re

from mitmproxy import http

from egressguard.content.decoding.codings import decode
from egressguard.content.errors import TooLarge, Unreadable
from egressguard.proxy.network import authority
from egressguard.traffic.credentials import Credential, insert_credentials
from egressguard.traffic.echo import EchoMask
from egressguard.traffic.request import GRPC_PREFIX_BYTES, Request

_GRPC_TYPE = re.compile(r"application/grpc(?:$|[+;])")


def is_websocket(request: Request) -> bool:
    return request.method == "GET" and request.values.get("upgrade", "").lower() == "websocket"


def for_origin(
    message: http.Request, request: Request, credentials: list[Credential], size: int | None, *, http2: bool
) -> http.Request:
    """`size` is the body's length, or None while it streams or has trailers. Only the judged headers go on."""
    values, url = request.values, request.url
    outgoing = http.Request(
        url.host,
        url.port,
        message.data.method,
        url.scheme.encode(),
        message.data.authority if message.is_http2 else b"",
        message.data.path,
        message.data.http_version,
        http.Headers(insert_credentials(request.headers, credentials) if url.scheme == "https" else request.headers),
        None,
        None,
        message.timestamp_start,
        None,
    )
    headers = outgoing.headers
    if "host" not in values and not outgoing.data.authority:
        headers["host"] = authority(url.host, url.port).removesuffix(":443" if url.scheme == "https" else ":80")
    if "expect" in values and not request.is_aws_signed:
        del headers["expect"]
    if "upgrade" in values:
        dropped = ("sec-websocket-extensions",) if is_websocket(request) else ("upgrade", "http2-settings")
        for name in dropped:
            headers.pop(name, None)
        options = [option.strip() for option in values.get("connection", "").split(",")]
        if (kept := [option for option in options if option.lower() not in dropped]) != options:
            headers.set_all("connection", [", ".join(kept)] if kept else [])
    if credentials and not request.is_aws_signed:
        headers["accept-encoding"] = "identity"  # so that an echo of the credential can be masked as it streams
    if "content-length" in values:
        if size is not None:
            headers["content-length"] = str(size)
    elif message.is_http2 and not http2 and size != 0:
        # HTTP/2 needs no length. Without one, an HTTP/1 origin would read the body as a request of its own.
        headers.insert(
            len(headers.fields), *(("content-length", str(size)) if size else ("transfer-encoding", "chunked"))
        )
    return outgoing


class MaskedResponse:
    """Masks real credentials in a response. A compressed one has to be buffered, and goes on uncompressed."""

    def __init__(self, mask: EchoMask, response: http.Response, max_bytes: int, *, has_body: bool) -> None:
        self._mask = mask
        self._max_bytes = max_bytes
        self._compressed = bytearray()
        self._response = response
        self.mask_fields(response.headers)
        response.data.reason = mask.whole(response.data.reason)
        self._coding = response.headers.get("content-encoding", "identity").lower() if has_body else "identity"
        self.buffers = self._coding not in ("identity", "")
        self._is_grpc = response.is_http2 and bool(_GRPC_TYPE.match(response.headers.get("content-type", "")))
        self._grpc_pending = bytearray()
        if self._is_grpc:
            response.headers.pop("content-length", None)

    def mask_fields(self, headers: http.Headers) -> None:
        headers.fields = tuple((self._mask.whole(name), self._mask.whole(value)) for name, value in headers.fields)

    def feed(self, data: bytes) -> bytes:
        if not self.buffers:
            return self._feed_grpc(data) if self._is_grpc else self._mask.feed(data)
        self._compressed += data
        if len(self._compressed) > self._max_bytes:
            raise TooLarge(f"the compressed response is larger than {self._max_bytes} bytes")
        return b""

    def finish(self) -> bytes:
        if not self.buffers:
            if self._grpc_pending:
                raise Unreadable("the last gRPC message is cut short")
            return self._mask.finish()
        body = self._mask.whole(decode(bytes(self._compressed), self._coding, self._max_bytes))
        headers = self._response.headers
        del headers["content-encoding"]
        if "content-length" in headers:
            headers["content-length"] = str(len(body))
        return body

    def _feed_grpc(self, data: bytes) -> bytes:
        """Whole messages, uncompressed. No byte of one is held back, since the client may be waiting for it."""
        masked: list[bytes] = []
        pending = self._grpc_pending
        pending += data
        while len(pending) >= GRPC_PREFIX_BYTES:
            length = int.from_bytes(pending[1:GRPC_PREFIX_BYTES])
            if length > self._max_bytes:
                raise TooLarge(f"a gRPC message is larger than {self._max_bytes} bytes")
            if (end := GRPC_PREFIX_BYTES + length) > len(pending):
                break
            message = bytes(pending[GRPC_PREFIX_BYTES:end])
            if pending[0]:
                message = decode(message, self._response.headers.get("grpc-encoding", "unnamed"), self._max_bytes)
            masked += (b"\0", len(message).to_bytes(4), self._mask.whole(message))
            del pending[:end]
        return b"".join(masked)
