"""What every request to a model goes through: what it tells the provider to fetch, and the tool results in it."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

from egressguard.content.errors import Unreadable
from egressguard.content.secrets.bodies import Body as EncodedBody
from egressguard.conversation.tool_calls import ToolCalls, ledger_of
from egressguard.conversation.tool_results import read_results
from egressguard.conversation.turn import Asked, Turn, enforces, is_read, refuse_past_budget
from egressguard.core.decision import Action, Finding, finding
from egressguard.gate.calls import Call
from egressguard.gate.gate import Gate
from egressguard.gate.inspector import Inspector
from egressguard.protocols.events import dump, load, load_unambiguous
from egressguard.protocols.models import Route
from egressguard.protocols.models.base import Format
from egressguard.protocols.models.prompt import Prompt
from egressguard.state.store import StoreError
from egressguard.tools.unredact import Originals
from egressguard.traffic.body import Content
from egressguard.traffic.pipeline import RequestCheck
from egressguard.traffic.provider import judge_prompt

_MAY_FETCH = re.compile(rb"(?i)ur[li]|fetch|\\")  # Google takes JSON that Python does not
_ENCODED = re.compile(rb"(?<![\w+/])[\w+/]{1024,}")  # an image costs far fewer tokens than its size suggests


def unread_route(call: Call) -> list[Finding]:
    """What to say of a route on which calls could come back unread."""
    if call.enforced.policy.models.tool_calls == "ignore":
        return []
    message = "a model's tool calls can come back on this route, in a form that egressguard can't read"
    if enforces(call):
        return [finding("request_unreadable", f"{message}, and models.tool_calls is enforce", "URL")]
    return [finding("request_unreadable", message, "URL", action=Action.WARN)]


class _Read(NamedTuple):
    """A request between its check and its sending."""

    route: Route
    document: Any
    prompt: Prompt
    content: Content | None


class Conversation(Inspector):
    def __init__(self, gate: Gate, call: Call, route: Route) -> None:
        self._gate, self._call, self._route = gate, call, route
        self.needs_whole_body = route.format is not None
        self._originals, self._text_bytes = Originals(), 0
        self._script_tools: set[str] = set()  # on a WebSocket, only the first turn may declare them
        self._read: _Read | None = None

    def check(self, judging: RequestCheck, content: Content) -> None:
        self._read = None
        try:
            document = load_unambiguous(content.decoded, "the request to the model")
        except Unreadable:
            if self._route.format and (enforces(self._call) or _MAY_FETCH.search(content.decoded)):
                raise
            return
        route = self._route.given(document)
        if route.is_unread and not self._route.is_unread:
            judging.seen += unread_route(self._call)
        prompt = self._route.format.read_prompt(document) if self._route.format else Prompt()
        judge_prompt(judging, prompt)
        self._read = _Read(route, document, prompt, content)
        if judging.ruleset.policy.limits.max_tokens is not None:
            self._text_bytes = len(_ENCODED.sub(b"", content.decoded))

    async def _begin(self, call: Call, body: bytes) -> tuple[Turn | None, bytes]:
        """The turn that a cleared request starts, and the request to send."""
        read, self._read = self._read, None
        route, document, prompt, content = read or _Read(self._route, {}, Prompt(), None)
        if not (route.format and route.has_calls and is_read(call)):
            return None, body
        self._script_tools |= prompt.script_tools
        size = len(content.decoded) if content else 0
        if call.request.method != "GET" or call.part_of:  # fetching a stored reply spends nothing
            await refuse_past_budget(self._gate, call)
        if content and body != content.data:
            self._originals.add(document, call.enforced.secrets.scanner)
        fields = document if isinstance(document, dict) else {}
        if call.enforced.policy.models.tool_calls != "ignore":
            with suppress(*() if enforces(call) else (StoreError,)):
                await read_results(ToolCalls(self._gate, call, "model"), prompt.results, size, self._script_tools)
        if content and enforces(call) and not call.request.has_signed_body:
            body = await self._mended(call, route.format, fields, body)
        asked = Asked(fields.get("model") or route.model, size, self._text_bytes, self._script_tools)
        return Turn(self._gate, call, route.format, self._originals, asked), body

    async def _mended(self, call: Call, format: type[Format], fields: dict[str, Any], body: bytes) -> bytes:
        conversation, ledger = format.continues(fields), ledger_of(self._gate, call)
        owed = await self._gate.shared.ask(ledger.owed, conversation) if conversation else []
        if not format.mend_prompt(dict(fields), owed):
            return body
        if owed and fields.get("conversation"):  # it keeps them from now on, whereas a response can be continued again
            await self._gate.shared.ask(ledger.owe, conversation, None)
        encoded = EncodedBody.decoded(body, call.request.content_encoding, call.enforced.secrets.max_body_bytes)
        format.mend_prompt(redacted := load(encoded.data, "the request"), owed)
        return encoded.encoded(dump(redacted))
