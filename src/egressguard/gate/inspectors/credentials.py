"""Puts real credentials in place of placeholders on the way out, and masks them in what comes back."""

import time
from collections.abc import Awaitable

from egressguard.content.decoding.codings import decode
from egressguard.content.errors import TooLarge
from egressguard.core.decision import finding
from egressguard.gate.calls import Call
from egressguard.gate.gate import Gate
from egressguard.gate.inspector import Filter, Inspector
from egressguard.protocols import grpc
from egressguard.protocols.http import Body, Fields, RequestHead, ResponseHead
from egressguard.traffic.body import Content
from egressguard.traffic.lending import aws
from egressguard.traffic.lending.echo import EchoMask
from egressguard.traffic.lending.placeholders import Credential, insert_credentials, insert_into_target
from egressguard.traffic.pipeline import RequestCheck


def inspect(_gate: Gate, call: Call) -> Inspector | None:
    credentials = call.enforced.secrets.credentials_for(call.request.url.host, call.request.url.port)
    return _Lending(call, credentials) if credentials else None


class _Lending(Inspector):
    def __init__(self, call: Call, credentials: list[Credential]) -> None:
        self._call, self._request, self._credentials = call, call.request, credentials
        self._max_bytes = call.enforced.secrets.max_body_bytes
        self._mask = EchoMask(value for item in credentials for value in (item.value, item.previous) if value)
        self._signer, self._body = aws.signer_for(call.request, credentials), b""
        self._is_changed = False
        states_its_hash = "x-amz-content-sha256" in call.request.values
        if self._signer:
            self.needs_whole_body = self._signer.can_mint or (self._signer.hashes_the_body and not states_its_hash)

    async def arriving(self, body: bytes) -> None:
        self._body = body if self._signer else b""
        for item in self._credentials:
            if item.expires < time.time():
                message = f"the credential for {item.variable} has expired, and its command has not given a new one"
                self._call.check.seen.append(finding("internal_error", message, "credentials"))
        if not body and self._signer and self._signer.can_mint:
            self._call.check.seen += aws.minting(self._request, self._signer, b"")

    def check(self, check: RequestCheck, content: Content) -> None:
        if self._signer and self._signer.can_mint:
            check.seen += aws.minting(self._request, self._signer, content.decoded)

    async def sending(self, body: bytes) -> bytes:
        if self._body and body != self._body:  # it was redacted
            self._body, self._is_changed = body, True
        return body

    def request_head(self, head: RequestHead) -> None:
        if self._signer:
            self._signer.sign(head, self._body, is_changed=self._is_changed)
        elif self._request.url.scheme == "https":
            head.fields = list(insert_credentials(head.fields, self._credentials))
            head.target = insert_into_target(head.target, self._credentials)
        if not self._request.is_aws_signed:
            head.set(b"accept-encoding", b"identity")  # so that an echo of the credential can be masked as it streams

    def response(self, head: ResponseHead, onward: Body) -> Body:
        self._body = b""
        head.fields, head.reason = _masked(self._mask, head.fields), self._mask.whole(head.reason)
        if head.has_body and head.encoding.lower() not in ("identity", ""):
            return _Compressed(onward, self._mask, head, self._max_bytes)
        if head.is_http2 and grpc.CONTENT_TYPE.match(head.get(b"content-type")):
            head.remove(b"content-length")
            return _GrpcMessages(onward, self._mask, head, self._max_bytes)
        return _Masking(onward, self._mask, head, self._max_bytes)

    def messages(self, onward: Body) -> Body:
        return _WholeMessages(onward, self._mask)

    def aside(self, payload: bytes) -> bytes:
        return self._mask.whole(payload)


def _masked(mask: EchoMask, fields: Fields) -> list[tuple[bytes, bytes]]:
    return [(mask.whole(name), mask.whole(value)) for name, value in fields]


class _WholeMessages(Filter):
    def __init__(self, onward: Body, mask: EchoMask) -> None:
        super().__init__(onward)
        self._mask = mask

    async def write(self, data: bytes) -> None:
        await self.onward.write(self._mask.whole(data))


class _Masking(Filter):
    def __init__(self, onward: Body, mask: EchoMask, head: ResponseHead, max_bytes: int) -> None:
        super().__init__(onward)
        self._mask, self._head, self._max_bytes = mask, head, max_bytes

    def write(self, data: bytes) -> Awaitable[None]:
        return self.onward.write(self._mask.feed(data))

    async def end(self, trailers: Fields) -> None:
        await self.onward.write(self._mask.finish())
        await self.onward.end(_masked(self._mask, trailers))


class _Compressed(_Masking):
    """It has to be buffered, and goes on uncompressed."""

    async def start(self) -> None:
        self._compressed = bytearray()

    async def write(self, data: bytes) -> None:
        self._compressed += data
        if len(self._compressed) > self._max_bytes:
            raise TooLarge(f"the compressed response is larger than {self._max_bytes} bytes")

    async def end(self, trailers: Fields) -> None:
        body = decode(bytes(self._compressed), self._head.encoding, self._max_bytes)
        self._head.restate_length(len(body))
        await self.onward.start()
        await self.onward.write(self._mask.whole(body))
        await super().end(trailers)


class _GrpcMessages(_Masking):
    """Whole messages, uncompressed. No byte of one is held back, since the client may be waiting for it."""

    async def start(self) -> None:
        self._messages = grpc.Messages(self._max_bytes)
        await super().start()

    async def write(self, data: bytes) -> None:
        for framed in self._messages.feed(data):
            message = framed[grpc.PREFIX_BYTES :]
            if framed[0]:
                message = decode(
                    message, self._head.get(b"grpc-encoding").decode("latin-1") or "unnamed", self._max_bytes
                )
            await self.onward.write(b"\0" + len(message).to_bytes(4) + self._mask.whole(message))

    async def end(self, trailers: Fields) -> None:
        self._messages.finish()
        await super().end(trailers)
