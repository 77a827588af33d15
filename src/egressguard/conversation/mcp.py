"""A named MCP server: each tools/call is judged as a tool call, and what the server says as a tool's result."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import parse_qsl, urljoin

from egressguard.content.errors import Unreadable
from egressguard.conversation.reply_filter import ReplyFilter
from egressguard.conversation.tool_calls import Proposed, ToolCalls, digest_of, ledger_of, marker_in
from egressguard.conversation.tool_results import read_results
from egressguard.conversation.turn import in_background
from egressguard.core.decision import Action, Decision, finding
from egressguard.core.rules import builtin_rule
from egressguard.destinations import Url, parse_url
from egressguard.gate.answers import summary
from egressguard.gate.calls import Call, Refusal, Refused
from egressguard.gate.gate import Gate
from egressguard.gate.inspector import Inspector
from egressguard.protocols.events import Event, dump
from egressguard.protocols.http import Answer, Body, Fields, ResponseHead, route_of
from egressguard.protocols.mcp import Batch, RpcMessage, ServerMessages, read_batch
from egressguard.protocols.models.prompt import Result
from egressguard.state.store import StoreError
from egressguard.traffic.body import Content
from egressguard.traffic.pipeline import RequestCheck

_TO_RETRY = (407, 429, 503)  # the client's transport acts on these, so they stay HTTP's
_REPEAT = "mcp repeat"
_POLL_SECONDS = 0.25
_NO_ENDPOINT = "it is no message for an endpoint that the MCP server has given"


def inspect(gate: Gate, call: Call) -> Inspector | None:
    ruleset, url, method = call.check.ruleset, call.request.url, call.request.method.upper()
    server = ruleset.mcp_server_at(url)
    if server and method != "CONNECT":
        return _Server(gate, call, server)
    if method == "POST" and ruleset.has_mcp_server_beside(url):
        return _Server(gate, call, None)
    return None


class _Server(Inspector):
    def __init__(self, gate: Gate, call: Call, server: str | None) -> None:
        """With no `server`, the request is one's only if it goes to an endpoint of the SSE transport."""
        self._gate, self._call, self._server = gate, call, server
        self.needs_whole_body = server is not None
        self._tool_calls, self._ledger = ToolCalls(gate, call, "mcp"), ledger_of(gate, call)
        self._asked, self._size = Batch([], False), 0
        self._approvals: dict[str, str] = {}  # by the digest of a request
        self._endpoint: str | None = None  # that it is posted to
        self._reply_filter: ReplyFilter | None = None
        self._answering: asyncio.Task[None] | None = None

    async def arriving(self, body: bytes) -> None:
        if self._call.request.method.upper() != "POST":
            return
        endpoint, route = _spellings(self._call.request.url)
        server, on_its_route = await self._gate.store.ask(self._ledger.servers_at, [endpoint, route])
        # Another query may reach the same session. A body is missing here if it is too large to be read whole.
        if on_its_route and not self._server and not (server and body):
            self._gate.refuse(self._call, finding("request_unreadable", _NO_ENDPOINT, "URL"))
        if server:
            self._server, self._endpoint = server, endpoint

    def check(self, check: RequestCheck, content: Content) -> None:
        if self._server:
            self._asked, self._size = read_batch(content.decoded), len(content.decoded)

    async def sending(self, body: bytes) -> bytes:
        for request in self._asked.requests:
            if request.tool is not None:
                await self._judge(request)
        return body

    async def _judge(self, request: RpcMessage) -> None:
        call, ask, name = self._call, self._gate.store.ask, self._name(request.tool)
        label, digest = call.enforced.secrets.label(name), digest_of(request.arguments)
        if request.is_repeat and (approval := await ask(self._ledger.take_over, _REPEAT, label, digest)) is not None:
            await ask(self._ledger.hand_over, "mcp", label, [digest], approval)
        proposed = Proposed(name, request.arguments, marker_in(request.arguments))
        decision = await self._tool_calls.judge([proposed], self._size)
        if decision.denied:
            call.is_on_record = True
            raise Refused(Refusal(decision, call.request, label))
        self._approvals[digest_of(request)] = decision.approval or ""

    def response(self, head: ResponseHead, onward: Body) -> Body:
        is_json_rpc = head.get(b"content-type").lower().startswith((b"application/json", b"text/event-stream"))
        has_body = head.has_body and head.get(b"content-length") != b"0"
        if not (self._server and has_body and head.status == 200 and is_json_rpc):
            return onward
        enforces = not self._call.check.ruleset.monitor
        self._reply_filter = ReplyFilter(
            onward, self._gate, self._call, ServerMessages(self._asked, self), head, enforces=enforces
        )
        return self._reply_filter

    def refusal(self, decision: Decision, usual: Answer) -> Answer:
        details = {"rule": decision.rule_id, "decision": decision.id, "approval": decision.approval}
        answer = self._asked.refusal(f"{summary(decision)}. {builtin_rule(decision.rule_id or '').remedy}", details)
        if answer is None or usual.head.status in _TO_RETRY:
            return usual
        if self._endpoint:  # on the SSE transport, clients read answers only from the stream
            in_background(self._gate.store.ask(self._ledger.leave_answer, self._endpoint, answer))
        return usual.as_success(b"application/json", dump(answer))

    def last_words(self, status: int, code: str, message: str) -> tuple[bytes, Fields] | None:
        if self._reply_filter is None:
            return None
        return self._reply_filter.last_words(status, code, message)

    def finished(self, error: str | None) -> None:
        if self._answering:
            self._answering.cancel()

    def is_listed(self, tool: str) -> bool:
        ruleset, described = self._call.check.ruleset, self._tool_calls.tool(self._name(tool))
        actions = map(ruleset.policy.capability_actions.get, described.capabilities)
        return ruleset.could_allow(described.name) and (ruleset.monitor or Action.BLOCK not in actions)

    async def read(self, results: Sequence[Result]) -> None:
        assert self._reply_filter
        named = [Result(result.id, self._name(result.name), digest_of(result.content)) for result in results]
        contents = {item.content: result.content for item, result in zip(named, results, strict=True)}
        await read_results(self._tool_calls, named, contents.__getitem__, self._reply_filter.bytes_read)

    async def expect_repeat(self, call: RpcMessage) -> None:
        label, approval = self._call.enforced.secrets.label(self._name(call.tool)), self._approvals[digest_of(call)]
        await self._gate.store.ask(self._ledger.hand_over, _REPEAT, label, [digest_of(call.arguments)], approval)

    async def open_endpoint(self, reference: str) -> None:
        stream = self._call.request.url
        url = parse_url(urljoin(str(stream), reference))
        if (url.host, url.port) != (stream.host, stream.port):  # the SDKs refuse that too
            raise Unreadable("the MCP server's endpoint is on another host or port")
        endpoint, route = _spellings(url)
        await self._gate.store.ask(self._ledger.name_endpoints, [endpoint, route], self._server)
        self.finished(None)
        self._answering = asyncio.create_task(self._answer_refusals(endpoint))

    async def _answer_refusals(self, endpoint: str) -> None:
        """A refused message never reaches the server, and may have come to another worker."""
        assert self._reply_filter
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            with suppress(StoreError):
                for answer in await self._gate.store.ask(self._ledger.take_answers, endpoint):
                    await self._reply_filter.interject(Event(answer, "message"))

    def _name(self, tool: str | None) -> str:
        return f"mcp__{self._server}__{tool}"


def _spellings(url: Url) -> tuple[str, str]:
    """An endpoint, and its route alone."""
    route = f"{url.host}:{url.port}{route_of(url.path).lower()}"
    return f"{route}?{sorted(parse_qsl(url.query, keep_blank_values=True))}", route
