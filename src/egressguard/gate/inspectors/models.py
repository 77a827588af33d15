"""A request to a model: what it tells the provider to fetch, the tool results in it, and the calls in its reply."""

import re
from collections import deque
from contextlib import suppress
from dataclasses import replace
from typing import Any

from egressguard.content.errors import ContentError, Unreadable
from egressguard.content.secrets.bodies import Body as EncodedBody
from egressguard.core.decision import finding
from egressguard.gate.calls import Call, Progress
from egressguard.gate.gate import Gate
from egressguard.gate.inspector import Filter, Inspector
from egressguard.gate.tool_desk import ToolDesk, ledger_of
from egressguard.gate.turn import Turn, is_read, refuse_past_budget
from egressguard.protocols.events import dump, load, load_unambiguous
from egressguard.protocols.http import Body, Fields, ResponseHead
from egressguard.protocols.models import Route, route_at
from egressguard.protocols.models.base import Format
from egressguard.protocols.models.prompt import Prompt
from egressguard.protocols.models.responses import Responses
from egressguard.protocols.providers import provider_at
from egressguard.state.store import StoreError
from egressguard.tools.restoring import Originals
from egressguard.traffic.body import Content
from egressguard.traffic.pipeline import Judging
from egressguard.traffic.provider import judge_prompt

_UNREAD = finding(
    "request_unreadable",
    "a model's tool calls can come back on this route, in a form that egressguard can't read, "
    "and models.tool_calls is enforce",
    "URL",
)
_MAY_FETCH = re.compile(rb"(?i)ur[li]|fetch|\\")  # Google takes JSON that Python does not
_MAX_OPEN_TURNS = 64


def inspect(gate: Gate, call: Call) -> Inspector | None:
    url, method = call.request.url, call.request.method.upper()
    if method in ("CONNECT", "OPTIONS", "HEAD", "DELETE"):
        return None
    if not (provider_at(url.host) or call.judging.ruleset.is_model_host(url.host, url.port)):
        return None
    route = route_at(url.path)
    if call.request.is_websocket and route.format is Responses:
        return _Socket(gate, call, route)
    if call.request.is_websocket and route.has_calls:
        route = Route(is_unread=True)
    if route.is_unread and _enforces(call):
        call.judging.seen.append(_UNREAD)
    return _Request(gate, call, route) if route.format or _enforces(call) else None


def _enforces(call: Call) -> bool:
    return call.enforced.policy.models.tool_calls == "enforce"


class _Conversation(Inspector):
    def __init__(self, gate: Gate, call: Call, route: Route) -> None:
        self._gate, self._call, self._route = gate, call, route
        self.needs_whole_body = route.format is not None
        self._originals = Originals()
        self._asked: tuple[Route, Any, Prompt, Content] | None = None

    def check(self, judging: Judging, content: Content) -> None:
        self._asked = None
        try:
            document = load_unambiguous(content.decoded, "the request to the model")
        except Unreadable:
            if self._route.format and (_enforces(self._call) or _MAY_FETCH.search(content.decoded)):
                raise
            return
        route = self._route.given(document)
        if route.is_unread and _enforces(self._call) and _UNREAD not in self._call.judging.seen:
            judging.seen.append(_UNREAD)
        prompt = self._route.format.read_prompt(document) if self._route.format else Prompt()
        judge_prompt(judging, prompt)
        self._asked = route, document, prompt, content

    async def _begin(self, call: Call, body: bytes) -> tuple[Turn | None, bytes]:
        """The turn that a cleared request starts, and the request to send."""
        asked, self._asked = self._asked, None
        route, document, prompt, content = asked or (self._route, {}, Prompt(), None)
        if not (route.format and route.has_calls and is_read(call)):
            return None, body
        size = len(content.decoded) if content else 0
        if call.request.method != "GET" or call.part_of:  # fetching a stored reply spends nothing
            await refuse_past_budget(self._gate, call)
        if content and body != content.data:
            self._originals.add(document, call.enforced.secrets.scanner)
        fields = document if isinstance(document, dict) else {}
        if call.enforced.policy.models.tool_calls != "ignore":
            with suppress(*() if _enforces(call) else (StoreError,)):
                await ToolDesk(self._gate, call, "model").read_results(prompt.results, size)
        if content and _enforces(call) and not call.request.has_signed_body:
            body = await self._mended(call, route.format, fields, body)
        return Turn(self._gate, call, route.format, self._originals, fields.get("model") or route.model, size), body

    async def _mended(self, call: Call, format: type[Format], fields: dict[str, Any], body: bytes) -> bytes:
        conversation, ledger = format.continues(fields), ledger_of(self._gate, call)
        owed = await self._gate.shared.ask(ledger.owed, conversation) if conversation else []
        if not format.mend_prompt(dict(fields), owed):
            return body
        if owed and "conversation" in fields:  # it keeps them from now on, whereas a response can be continued again
            await self._gate.shared.ask(ledger.owe, conversation, None)
        encoded = EncodedBody.decoded(body, call.request.content_encoding, call.enforced.secrets.max_body_bytes)
        format.mend_prompt(redacted := load(encoded.data, "the request"), owed)
        return encoded.encoded(dump(redacted))


class _Request(_Conversation):
    _turn: Turn | None = None

    async def sending(self, body: bytes) -> bytes:
        self._turn, body = await self._begin(self._call, body)
        return body

    def response(self, head: ResponseHead, onward: Body) -> Body:
        if self._turn is None or not (head.has_body and 200 <= head.status < 300):
            return onward
        return self._turn.read(_Charging(onward, self._turn), head)

    def last_words(self, status: int, code: str, message: str) -> tuple[bytes, Fields] | None:
        return self._turn.reading.last_words(status, code, message) if self._turn and self._turn.reading else None


class _Charging(Filter):
    def __init__(self, onward: Body, turn: Turn) -> None:
        super().__init__(onward)
        self._turn = turn

    async def write(self, data: bytes) -> None:
        if self._turn.reply.has_ended and b"[DONE]" in data:  # a client may leave as soon as it has this
            await self._turn.charge_by_size()
        await self.onward.write(data)

    async def end(self, trailers: Fields) -> None:
        await self._turn.charge_by_size()
        await self.onward.end(trailers)


class _Socket(_Conversation):
    """Many turns on one WebSocket. Each is on record as a request of its own."""

    def __init__(self, gate: Gate, call: Call, route: Route) -> None:
        super().__init__(gate, call, route)
        self._turns: dict[str, deque[Turn]] = {}  # by stream, oldest first

    def check(self, judging: Judging, content: Content) -> None:
        if content.data.lstrip().startswith(b"{") or len(content.data) > 125:  # anything else is a ping's payload
            super().check(judging, content)

    async def sending(self, body: bytes) -> bytes:
        fields = self._asked[1] if self._asked and isinstance(self._asked[1], dict) else None
        if fields is None:
            return body
        call = self._call.sequel()
        call.progress = Progress(address=self._call.progress.address, bytes_sent=len(body))
        turn, body = await self._begin(call, body)
        await self._gate.scans.run(self._call, len(body), self._originals.read)  # so that no request is kept
        if turn and fields.get("type") == "response.create":
            if sum(map(len, self._turns.values())) >= _MAX_OPEN_TURNS:
                self._gate.refuse(
                    call, finding("request_too_large", f"more than {_MAX_OPEN_TURNS} turns are open at once")
                )
            self._gate.record_pass(call)
            self._turns.setdefault(str(fields.get("stream_id")), deque()).append(turn)
        return body

    def messages(self, onward: Body) -> Body:
        return _Messages(onward, self)

    async def deliver(self, message: bytes, onward: Body) -> None:
        self._gate.reconsider(self._call)
        if not (self._turns or is_read(self._call)):
            await onward.write(message)
            return
        stream = "None"
        if b'"stream_id"' in message:
            with suppress(ContentError, AttributeError):  # its turn will say that it can't be read
                stream = str(load(message, "a message").get("stream_id"))
        if stream not in self._turns:  # the server began this by itself
            unasked = replace(self._call, progress=Progress())
            self._turns[stream] = deque([Turn(self._gate, unasked, Responses, self._originals, None, 0)])
        turn = self._turns[stream][0]
        turn.call.progress.bytes_received += len(message)
        self._call.progress.waits += 1
        try:
            await (turn.reading or turn.read(_Closing(onward, self, stream), None)).write(message)
        finally:
            self._call.progress.waits -= 1

    def close_turn(self, stream: str, error: str | None = None) -> None:
        turns = self._turns.get(stream)
        if turns and (error or turns[0].reply.has_ended):
            call = turns.popleft().call
            if call.id != self._call.id:
                call.progress.status = None if error else 200
                self._gate.recorder.completed(call, error)
            if not turns:
                del self._turns[stream]

    def last_words(self, status: int, code: str, message: str) -> tuple[bytes, Fields]:
        return dump(Responses.failure(status, code, message, 0).data), ()

    def finished(self, error: str | None) -> None:
        while self._turns:
            self.close_turn(next(iter(self._turns)), error or "the WebSocket closed")


class _Messages(Filter):
    def __init__(self, onward: Body, socket: _Socket) -> None:
        super().__init__(onward)
        self._socket = socket

    async def write(self, data: bytes) -> None:
        await self._socket.deliver(data, self.onward)


class _Closing(Filter):
    """Puts a turn on record before its last message goes on."""

    def __init__(self, onward: Body, socket: _Socket, stream: str) -> None:
        super().__init__(onward)
        self._socket, self._stream = socket, stream

    async def write(self, data: bytes) -> None:
        self._socket.close_turn(self._stream)
        await self.onward.write(data)
