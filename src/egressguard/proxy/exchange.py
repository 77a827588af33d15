"""One request and its response. The only way to an origin is with the Pass that the gate returns."""

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from io import BytesIO

from egressguard.content.errors import ContentError
from egressguard.core.rules import builtin_rule
from egressguard.destinations import authority
from egressguard.gate.answers import failure_answer, json_answer, refusal_answer, summary
from egressguard.gate.calls import Arrival, Call, Pass, Refusal, Refused
from egressguard.gate.gate import Gate
from egressguard.gate.inspector import Inspector, Upload
from egressguard.gate.uploads import ScannedUpload
from egressguard.protocols.http import WRITTEN, Answer, Body, Fields, RequestHead, ResponseHead
from egressguard.proxy.call_task import CallTask, Failed, Left
from egressguard.proxy.intake import split_labels, unreadable, valid_fields
from egressguard.proxy.origins import Origins
from egressguard.proxy.websocket import WebSocketRelay
from egressguard.proxy.wire.stream import BadFraming, Broken, Stream, Unprocessed
from egressguard.sessions.reporter import MAX_REPORT_BYTES, REPORT_HOST
from egressguard.traffic.body import too_large
from egressguard.traffic.request import Request

# A refused request's body is still read up to this size, so that the record has all of its findings.
_REPORTED_BODY_BYTES = 64 * 1024
_SLICE_BYTES = 1024 * 1024  # encrypting a large body in one go would hold up every other connection
_IDEMPOTENT = ("GET", "HEAD", "OPTIONS")


def send_answer(stream: Stream, answer: Answer, *, is_head: bool = False) -> None:
    body = b"" if is_head else answer.body
    stream.send_head(answer.head, has_body=bool(body))
    stream.send(body)
    stream.send_end()


class _ToClient:
    """The end of a chain of inspectors."""

    def __init__(self, stream: Stream, head: ResponseHead, origin: Stream) -> None:
        self._stream, self._head, self._origin = stream, head, origin
        self.has_started = False
        self.trailers: Fields = ()

    async def start(self) -> None:
        self.has_started = True
        self._stream.send_head(self._head, has_body=self._head.has_body)

    def write(self, data: bytes) -> Awaitable[None]:
        # A stated length's last byte ends the response for the client, so it waits until the exchange is on record.
        if self._origin.is_complete and self._head.get(b"content-length"):
            self._stream.send(data)
            return WRITTEN
        return self._stream.write(data)

    async def end(self, trailers: Fields) -> None:
        self.trailers = trailers


class Exchange(CallTask):
    def __init__(
        self,
        gate: Gate,
        origins: Origins,
        arrival: Arrival,
        tasks: set[CallTask],
        client: Stream,
        head: RequestHead,
        *,
        tunnelled: bool,
    ) -> None:
        super().__init__(gate, arrival, tasks)
        self._origins, self._client, self._head, self._tunnelled = origins, client, head, tunnelled
        self._origin: Stream | None = None
        self._to_client: _ToClient | None = None
        self._websocket: WebSocketRelay | None = None
        self._body = b""  # what is cleared to leave, until the origin answers
        self._unsent: memoryview | None = None  # the rest of a whole body, while it goes out in slices
        self._is_handed_back = self._closes_only_client = False

    async def serve(self, call: Call) -> None:
        if self._client.error:
            raise self._ending_for(call, self._client.error)
        self._client.on_failure = self._client_failed
        upload = await self._receive(call)
        if call.request.url.host == REPORT_HOST and upload is None:
            answer = json_answer(*await self._gate.report(call, self._body))
            self.finish()
            send_answer(self._client, answer)
            return
        if upload is None:
            passed, self._body = await self._gate.admit(call, self._body, self._trailers(call))
        else:
            passed, _ = await self._gate.admit(call, b"")
            self._body = await upload.feed(self._body)
        try:
            origin, response = await self._ask(passed, upload)
            await self._relay(call, origin, response)
        except Broken as error:
            self._is_handed_back = isinstance(error, Unprocessed) and self._to_client is None
            raise Failed(str(error), "connection_terminated") from None
        except ContentError as error:
            raise Failed(f"its response can't be inspected: {error}", "http_response_content_coding") from None

    async def _receive(self, call: Call) -> Upload | None:
        """Buffer the body. If it has to go on before it ends, this returns what will clear it."""
        values, is_report = call.request.values, call.request.url.host == REPORT_HOST
        if self._client.is_complete and not self._client.bytes_received:
            return None
        limit = MAX_REPORT_BYTES if is_report else call.enforced.secrets.max_body_bytes
        declared = int(values.get("content-length", -1))
        expects = values.get("expect", "").lower() == "100-continue" and self._head.version != b"HTTP/1.0"
        if (expects or not 0 <= declared <= _REPORTED_BODY_BYTES) and call.verdict().is_blocked:
            self._gate.refuse(call)
        upload = self._oversized(call, limit) if declared > limit else None
        if expects:
            self._client.send_head(ResponseHead(b"HTTP/1.1", [], 100, b"Continue"), has_body=False)
            self._client.flush()
        must_be_whole = any(inspector.needs_whole_body for inspector in call.inspectors)
        streamer = next((item for item in call.inspectors if item.streams_after and not must_be_whole), None)
        with BytesIO() as buffer:
            with suppress(TimeoutError):
                async with asyncio.timeout(streamer.streams_after if streamer else None):
                    while upload is None and (data := await self._from_client()):
                        buffer.write(data)
                        upload = self._oversized(call, limit) if buffer.tell() > limit else None
                        self._gate.buffer(call, min(buffer.tell(), limit))
                    streamer = None
            self._body = buffer.getvalue()
        return streamer.upload() if streamer else upload

    def _oversized(self, call: Call, limit: int) -> Upload:
        url = call.request.url
        must_be_whole = url.host == REPORT_HOST or any(inspector.needs_whole_body for inspector in call.inspectors)
        if must_be_whole or not call.check.ruleset.streams_uploads(url.host, url.port):
            self._gate.refuse(call, too_large("body", limit))
        return ScannedUpload(self._gate, call)

    async def _from_client(self) -> bytes:
        try:
            return await self._client.read()
        except Broken:
            raise Left from None

    def _trailers(self, call: Call) -> Fields:
        trailers = split_labels(self._client.trailers)[0] if self._client.trailers else ()
        if trailers and not valid_fields(trailers):
            self._gate.refuse(call, unreadable("a trailer has a line break or a NUL in it"))
        return trailers

    async def _ask(self, passed: Pass, upload: Upload | None) -> tuple[Stream, ResponseHead]:
        call, fresh = passed.call, False
        trailers = self._trailers(call)
        is_whole = upload is None and not trailers
        repeatable = is_whole and not self._body and call.request.method in _IDEMPOTENT
        size = len(self._body) if upload is None and (is_whole or "content-length" in call.request.values) else None
        # Such a client, as urllib is, ends only its own connection. The next one may have the origin's.
        self._closes_only_client = repeatable and _only_says_close(call.request)
        while True:
            route, origin = await self._origins.open(passed, self._client.link, repeatable=repeatable, fresh=fresh)
            self._origin = origin
            head = _head_for_origin(self._head, call, size, http2=origin.is_http2)
            if self._closes_only_client:
                head.remove(b"connection")
            route.address_request(head)
            origin.send_head(
                head, has_body=not is_whole or bool(self._body) or "transfer-encoding" in call.request.values
            )
            if upload is None and len(self._body) <= _SLICE_BYTES:
                origin.send(self._body)
                origin.send_end(trailers)
                call.progress.bytes_sent = len(self._body)
            else:
                self.beside(self._send_gradually(call, origin, upload))
            try:
                return origin, await origin.response()
            except Broken:
                if fresh or upload or not route.turned_out_stale(repeatable=repeatable):
                    raise
            if self._helper:
                self._helper.cancel()
            origin.release()
            fresh, call.progress.bytes_sent = True, 0

    async def _send_gradually(self, call: Call, origin: Stream, upload: Upload | None) -> None:
        async def send(data: bytes) -> None:
            for start in range(0, len(data) or 1, _SLICE_BYTES):
                origin.send(piece := data[start : start + _SLICE_BYTES])
                origin.flush()
                call.progress.bytes_sent += len(piece)
                self._unsent = None if upload else memoryview(data)[start + _SLICE_BYTES :]
                self._client.link.last_activity = origin.link.last_activity
                if origin.keeps_up:
                    await asyncio.sleep(0)
                else:
                    await origin.drain()

        await send(self._body)
        if upload:
            self._body = b""
            while data := await self._from_client():
                await send(await upload.feed(data))
            rest = await upload.finish()
            await self._gate.admit_part(call, trailers=self._trailers(call))
            await send(rest)
        self._unsent = None
        origin.send_end(self._trailers(call))

    async def _relay(self, call: Call, origin: Stream, head: ResponseHead) -> None:
        client = self._client
        if head.status == 101 and not (call.request.is_websocket and client.is_complete and not client.is_http2):
            raise Failed("the origin switched to a protocol that can't be checked", "http_upgrade_failed")
        call.progress.status = head.status
        if self._closes_only_client:
            head.remove(b"keep-alive")
            head.set(b"Connection", b"close")
        if self._helper is None or self._helper.done():
            self._body = b""
            self._gate.budget.release(call)
        onward: Body
        onward = last = self._to_client = _ToClient(client, head, origin)
        for inspector in reversed(call.inspectors):
            onward = inspector.response(head, onward)
        await onward.start()
        if head.status == 101:
            self._websocket = WebSocketRelay(self._gate, call, client.upgrade(), origin.upgrade())
            self.beside(self._websocket.from_client())
            await self._websocket.from_origin()
            return
        try:
            if not origin.has_data:
                client.flush()
            await origin.feed_to(onward.write)
        finally:
            call.progress.bytes_received = origin.bytes_received
        await onward.end(origin.trailers)
        if self._unsent is not None and head.status < 300:  # an origin may accept a body before it reads it
            call.progress.bytes_sent += len(self._unsent)
            origin.send(bytes(self._unsent))
            origin.send_end(self._trailers(call))
        self.finish()
        client.send_end(last.trailers)

    def _client_failed(self, error: Broken) -> None:
        if self.call and not self.is_ending:
            self.interrupt(self._ending_for(self.call, error))

    def _ending_for(self, call: Call, error: Broken) -> Refused | Left:
        if isinstance(error, BadFraming):
            return Refused(self._gate.record_refusal(call, unreadable(str(error))))
        return Left()

    def tell(self, outcome: Refusal | Failed | Left, inspectors: Sequence[Inspector]) -> None:
        client, is_head = self._client, self._head.method == b"HEAD"
        if isinstance(outcome, Left) or self._is_handed_back:
            client.abort(unprocessed=self._is_handed_back)
        elif not (self._to_client and self._to_client.has_started):
            send_answer(client, self._answer(outcome, inspectors), is_head=is_head)
        else:
            if isinstance(outcome, Refusal):
                rule, message = outcome.decision.rule_id or "", summary(outcome.decision)
            else:
                rule, message = "", f"egressguard: {outcome.cause}"
            status = builtin_rule(rule).status if rule else 502
            ending = next(filter(None, (item.last_words(status, rule, message) for item in inspectors)), None)
            if self._websocket:
                self._websocket.close(rule, message, ending[0] if ending else b"")
            elif ending:
                client.send(ending[0])
                client.send_end(ending[1])
            else:
                client.abort()

    def _answer(self, outcome: Refusal | Failed, inspectors: Sequence[Inspector]) -> Answer:
        if isinstance(outcome, Failed):
            assert self.call  # only a call can fail
            return failure_answer(self.call, outcome.cause, outcome.error_type)
        answer = refusal_answer(outcome, tunnelled=self._tunnelled)
        for inspector in inspectors:
            answer = inspector.refusal(outcome.decision, answer)
        return answer

    def release(self) -> None:
        self._body, self._unsent = b"", None
        if self._websocket:
            self._websocket.release()
        if self._origin:
            self._origin.release()
        self._client.release()


def _only_says_close(request: Request) -> bool:
    """Whether its Connection header is just `close`, and no signature may cover that."""
    return request.values.get("connection", "").lower() == "close" and not request.has_signed_body


def _head_for_origin(sent: RequestHead, call: Call, size: int | None, *, http2: bool) -> RequestHead:
    """The head that the origin gets, with only the judged headers. `size` is None if it streams or has trailers."""
    request = call.request
    values, url = request.values, request.url
    version = b"HTTP/1.1" if sent.is_http2 and not http2 else sent.version
    head = RequestHead(version, list(request.headers), sent.method, url.scheme.encode(), sent.authority, sent.target)
    if "host" not in values and not (http2 and sent.authority):
        own = authority(url.host, url.port).removesuffix(":443" if url.scheme == "https" else ":80").encode()
        head.fields.insert(0, (b"Host", sent.authority if sent.is_http2 and sent.authority else own))
    if "expect" in values and not request.is_aws_signed:
        head.remove(b"expect")
    if "upgrade" in values:
        dropped = (b"sec-websocket-extensions",) if request.is_websocket else (b"upgrade", b"http2-settings")
        options = [option.strip() for option in head.get(b"connection").split(b",")]
        kept = [option for option in options if option.lower() not in dropped]
        head.remove(*dropped)
        if not kept:
            head.remove(b"connection")
        elif kept != options:
            head.set(b"connection", b", ".join(kept))
    if "content-length" in values:
        if size is not None and values["content-length"] != str(size):
            head.set(b"content-length", b"%d" % size)
    elif sent.is_http2 and not http2 and size != 0:
        # HTTP/2 needs no length. Without one, an HTTP/1 origin would read the body as a request of its own.
        head.fields.append((b"content-length", b"%d" % size) if size else (b"transfer-encoding", b"chunked"))
    if sent.is_http2 and not http2 and "cookie" in values:  # RFC 9113 section 8.2.3
        head.set(b"cookie", b"; ".join(value for name, value in head.fields if name == b"cookie"))
    for inspector in call.inspectors:
        inspector.request_head(head)
    return head
