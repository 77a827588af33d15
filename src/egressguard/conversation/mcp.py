"""A named MCP server: each tools/call is judged as a tool call, and what the server says as a tool's result."""

from collections.abc import Sequence

from egressguard.conversation.reply_filter import Reading
from egressguard.conversation.tool_calls import Proposed, ToolCalls, marker_in
from egressguard.conversation.tool_results import read_results
from egressguard.core.decision import Action, Decision
from egressguard.core.rules import builtin_rule
from egressguard.gate.answers import summary
from egressguard.gate.calls import Call, Refusal, Refused
from egressguard.gate.gate import Gate
from egressguard.gate.inspector import Inspector
from egressguard.protocols.events import dump
from egressguard.protocols.http import Answer, Body, Fields, ResponseHead
from egressguard.protocols.mcp import Batch, ServerMessages, read_batch
from egressguard.protocols.models.prompt import Result
from egressguard.traffic.body import Content
from egressguard.traffic.pipeline import RequestCheck

_TO_RETRY = (407, 429, 503)  # the client's transport acts on these, so they stay HTTP's


def inspect(gate: Gate, call: Call) -> Inspector | None:
    server = call.judging.ruleset.mcp_server_at(call.request.url)
    return _Server(gate, call, server) if server and call.request.method != "CONNECT" else None


class _Server(Inspector):
    needs_whole_body = True

    def __init__(self, gate: Gate, call: Call, server: str) -> None:
        self._gate, self._call, self._prefix = gate, call, f"mcp__{server}__"
        self._desk = ToolCalls(gate, call, "mcp")
        self._asked, self._size = Batch([], False), 0
        self._reading: Reading | None = None

    def check(self, judging: RequestCheck, content: Content) -> None:
        self._asked, self._size = read_batch(content.decoded), len(content.decoded)

    async def sending(self, body: bytes) -> bytes:
        call = self._call
        for _, tool, arguments in self._asked.requests:
            if tool is None:
                continue
            proposed = Proposed(self._prefix + tool, arguments, marker_in(arguments))
            decision = await self._desk.judge([proposed], self._size)
            if decision.denied:
                call.is_on_record = True
                raise Refused(Refusal(decision, call.request, call.enforced.secrets.label(self._prefix + tool)))
        return body

    def response(self, head: ResponseHead, onward: Body) -> Body:
        is_json_rpc = head.get(b"content-type").lower().startswith((b"application/json", b"text/event-stream"))
        if not (head.has_body and head.status == 200 and is_json_rpc) or head.get(b"content-length") == b"0":
            return onward
        messages = ServerMessages(self._asked, self._is_listed, self._read)
        self._reading = Reading(
            onward, self._gate, self._call, messages, head, enforces=not self._call.judging.ruleset.monitor
        )
        return self._reading

    def refusal(self, decision: Decision, usual: Answer) -> Answer:
        details = {"rule": decision.rule_id, "decision": decision.id, "approval": decision.approval}
        answer = self._asked.refusal(f"{summary(decision)}. {builtin_rule(decision.rule_id or '').remedy}", details)
        if answer is None or usual.head.status in _TO_RETRY:
            return usual
        head, body = usual.head, dump(answer)
        head.status, head.reason = 200, b"OK"  # clients read no body of a failure
        head.set(b"Content-Type", b"application/json")
        head.set(b"Content-Length", b"%d" % len(body))
        return Answer(head, body)

    def last_words(self, status: int, code: str, message: str) -> tuple[bytes, Fields] | None:
        return self._reading.last_words(status, code, message) if self._reading else None

    def _is_listed(self, tool: str) -> bool:
        ruleset, name = self._call.judging.ruleset, self._prefix + tool
        actions = map(ruleset.policy.capability_actions.get, self._desk.tool(name).capabilities)
        return ruleset.could_allow(self._desk.tool(name).name) and (ruleset.monitor or Action.BLOCK not in actions)

    async def _read(self, results: Sequence[Result]) -> None:
        named = [result._replace(name=self._prefix + result.name) for result in results]
        await read_results(self._desk, named, self._reading.bytes_read if self._reading else 0)
