"""What every request to a model goes through: what it tells the provider to fetch, and the tool results in it."""

import re
from itertools import islice
from typing import Any, NamedTuple

from egressguard.content.decoding.codings import Body
from egressguard.content.errors import Unreadable
from egressguard.conversation.history import History
from egressguard.conversation.tool_calls import ToolCalls, ledger_of
from egressguard.conversation.tool_results import read_results
from egressguard.conversation.turn import Asked, Turn, enforces, is_read, refuse_past_budget
from egressguard.core.decision import Action, Finding, finding
from egressguard.gate.calls import Call
from egressguard.gate.gate import Gate
from egressguard.gate.inspector import Inspector
from egressguard.protocols.events import dump, load
from egressguard.protocols.models import Route, fields_in
from egressguard.protocols.models.base import Format
from egressguard.protocols.models.prompt import Declared, Prompt
from egressguard.state.store import StoreError
from egressguard.tools.refusals import blank_arguments
from egressguard.tools.unredact import Originals
from egressguard.traffic.body import Content
from egressguard.traffic.pipeline import RequestCheck
from egressguard.traffic.provider import judge_prompt

_MAY_FETCH = re.compile(rb"(?i)ur[li]|fetch|\\")  # Google takes JSON that Python does not
_MAX_TOOLS = 1000  # that are tried as the carrier of a refusal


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
    history: History
    content: Content | None


class Conversation(Inspector):
    def __init__(self, gate: Gate, call: Call, route: Route) -> None:
        self._gate, self._call, self._route = gate, call, route
        self.needs_whole_body = route.format is not None
        self._originals = Originals()
        self._script_tools: set[str] = set()  # on a WebSocket, only the first turn may declare them
        self._carrier: Declared | None = None  # likewise
        self._read: _Read | None = None

    def check(self, check: RequestCheck, content: Content) -> None:
        self._read = None
        try:
            history = History(content.decoded, content.outline, self._route.format, check.secrets.scanner.memory)
        except Unreadable:
            if self._route.takes_files and self._call.request.content_type.lower().startswith("multipart/form-data"):
                return
            if self._route.format and (enforces(self._call) or _MAY_FETCH.search(content.decoded)):
                raise
            return
        route = self._route.given(history.document)
        if route.is_unread and not self._route.is_unread:
            check.seen += unread_route(self._call)
        judge_prompt(check, history.prompt)
        self._read = _Read(route, history, content)

    async def _begin(self, call: Call, body: bytes) -> tuple[Turn | None, bytes]:
        """The turn that a cleared request starts, and the request to send."""
        read, self._read = self._read, None
        if not self._route.spends_tokens:
            return None, body
        scanner = call.check.secrets.scanner
        route, history, content = read or _Read(self._route, History(b"{}", None, None, scanner.memory), None)
        if not route.format:
            return None, body
        fields, prompt, markers = fields_in(history.document), history.prompt, history.markers
        continued = route.thread or route.format.continues(fields)
        size = text_bytes = 0
        if content:
            size = len(content.decoded)
            if call.enforced.policy.limits.has_budget:
                text_bytes = history.text_bytes
            if body != content.data:
                self._originals.add(content.decoded, scanner)
        # An earlier marker may be in a summary of the conversation, or in the part of it that the provider stores.
        has_markers = bool(self._originals or markers or (continued and scanner.known_count))
        if not (has_markers or is_read(call)):
            return None, body
        self._script_tools |= prompt.script_tools
        is_fetch = call.request.method == "GET" and not call.part_of
        if not is_fetch:
            await refuse_past_budget(self._gate, call)
        await self._read_results(call, history, size)
        stores_tools = bool(route.thread) or route.format.stores_tools(fields)
        paid = None
        if enforces(call) or has_markers:
            await self._find_carrier(call, prompt, continued, stores_tools)
            if content and not call.request.has_signed_body:
                owed = await self._owed(call, continued)
                if owed:
                    paid = continued
                if owed or prompt.needs_mending:
                    body = _mended(call, route.format, body, owed)
        asked = Asked(
            model=fields.get("model") or route.model,
            size=size,
            text_bytes=text_bytes,
            script_tools=self._script_tools,
            carrier=self._carrier,
            stores_tools=stores_tools,
            thread=route.thread,
            paid=paid,
            has_calls=route.has_calls,
            is_fetch=is_fetch,
            has_markers=has_markers,
            edits_in_text=has_markers and not prompt.tools and _asks_for_edits_in_text(call, content),
            own_markers=markers,
        )
        return Turn(self._gate, call, route.format, self._originals, asked), body

    async def _read_results(self, call: Call, history: History, size: int) -> None:
        if call.enforced.policy.models.tool_calls == "ignore":
            return
        try:
            tool_calls = ToolCalls(self._gate, call, "model")
            await read_results(tool_calls, history.prompt.results, history.content_of, size, self._script_tools)
        except StoreError:
            if enforces(call):
                raise

    async def _owed(self, call: Call, continued: str | None) -> list[Any]:
        """The answers to calls that the provider has stored and the agent never saw."""
        if not continued:
            return []
        return await self._gate.store.ask(ledger_of(self._gate, call).owed, continued)

    async def _find_carrier(self, call: Call, prompt: Prompt, continued: str | None, stores_tools: bool) -> None:
        if carrier := _carrier_among(prompt, ToolCalls(self._gate, call, "model")):
            self._carrier = carrier
        elif continued and stores_tools:
            if kept := await self._gate.store.ask(ledger_of(self._gate, call).carrier, continued):
                self._carrier = Declared(*kept)
        elif prompt.tools and not self._script_tools:
            self._carrier = None


def _asks_for_edits_in_text(call: Call, content: Content | None) -> bool:
    """By the request's own words, since `serve` is not told which agent it serves."""
    profiles = call.enforced.policy.known_profiles
    phrases = [dump(phrase)[1:-1] for profile in profiles for phrase in profile.edits_in_text]
    return content is not None and any(phrase in content.decoded for phrase in phrases)


def _carrier_among(prompt: Prompt, tool_calls: ToolCalls) -> Declared | None:
    """The first tool that can report a refusal: one that runs a script, or a command on the agent's machine."""
    for declared in islice(prompt.tools.values(), _MAX_TOOLS):
        if declared.name in prompt.script_tools:
            return declared
        if declared.namespace.startswith("mcp__"):
            continue
        if blank := blank_arguments(tool_calls.tool(declared.name), declared.schema):
            return declared._replace(schema=blank)
    return None


def _mended(call: Call, format: type[Format], body: bytes, owed: list[Any]) -> bytes:
    """`body` is redacted, unlike the request that was read."""
    encoded = Body.decoded(body, call.request.content_encoding, call.enforced.secrets.max_body_bytes)
    document = load(encoded.data, "the request")
    if not format.mend_prompt(document, owed):
        return body
    return encoded.encoded(dump(document))
