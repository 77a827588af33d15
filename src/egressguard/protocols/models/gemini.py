"""Gemini's generateContent, also as Vertex and Code Assist serve it. Each field has a snake-case spelling too."""

import re
from dataclasses import dataclass, field
from typing import Any

from egressguard.content.errors import Unreadable
from egressguard.protocols.events import Event
from egressguard.protocols.models.base import Format, Judge, refuse_unknown_call
from egressguard.protocols.models.prompt import Node, Prompt

_OWN_STORE = re.compile(
    r"gs://|https://generativelanguage\.googleapis\.com/(?:download/)?v1\w*/files/[\w-]+(?::download)?(?:\?|$)"
)
_PATH_STEP = re.compile(r"""\.([^.\[]+)|\[(\d{1,6})\]|\[['"](.*?)['"]\]""")
_VALUE_FIELDS = ("stringValue", "numberValue", "boolValue", "nullValue")
_COUNTS = {
    "input_tokens": "promptTokenCount",
    "output_tokens": "candidatesTokenCount",
    "thinking_tokens": "thoughtsTokenCount",
}
_SIGNATURES = ("thoughtSignature", "thought_signature")


@dataclass(slots=True)
class _Call:
    """Vertex can send one call's arguments in many parts."""

    first: Node
    arguments: Any
    parts: list[tuple[Event, Node]] = field(default_factory=list)


class Gemini(Format):
    provider = "google"
    routes = r":(?:stream)?GenerateContent"
    prompt_routes = (
        r":(?:countTokens|embedContent|batchEmbedContents|batchGenerateContent)|/cachedContents|/interactions"
    )
    free_fields = frozenset(
        [
            "args",
            "response",
            "parameters",
            "parametersJsonSchema",
            "parameters_json_schema",
            "responseSchema",
            "response_schema",
            "responseJsonSchema",
            "response_json_schema",
            "labels",
        ]
    )

    def __init__(self, judge: Judge) -> None:
        super().__init__(judge)
        self._calls: dict[int, _Call] = {}  # by candidate
        self._signatures: dict[int, Node] = {}  # of calls that were taken out
        self._is_wrapped = False

    @staticmethod
    def read_node(prompt: Prompt, key: str, node: Node) -> None:
        if key in ("fileData", "file_data"):
            for uri in (node.get("fileUri"), node.get("file_uri")):
                if not _OWN_STORE.match(str(uri)):
                    prompt.fetch(uri, "a file")
        elif key in ("functionResponse", "function_response"):
            prompt.returned(node.get("id"), node.get("response"), node.get("name"))
        elif key in ("streamableHttpTransport", "streamable_http_transport"):
            prompt.fetch(node.get("url"), "an MCP server", "POST")
        elif key in ("externalApi", "external_api"):
            prompt.fetch(node.get("endpoint"), "a search API", "POST")
        elif "uri" in node and node.get("type") in ("image", "audio", "video", "document"):  # as in an interaction
            if not _OWN_STORE.match(str(node["uri"])):
                prompt.fetch(node["uri"], "a file")
        elif key == "tools":
            prompt.fetch(node.get("url"), "an MCP server", "POST")
            for name, settings in node.items():
                if settings is not None:
                    prompt.provider_tool(settings if name == "type" else name)

    async def whole(self, document: Any) -> bool:
        event = Event(document, raw=b"")
        await self.read(event)
        if self.is_holding:
            raise Unreadable("the reply is cut off in a tool call")
        return event.raw is None

    async def read(self, event: Event) -> None:
        data = event.data or {}
        self._is_wrapped |= "response" in data
        response = data.get("response", data)
        usage = response.get("usageMetadata") or {}
        # Each report replaces the last, and leaves out a count that is zero.
        counts = {ours: usage.get(theirs, 0) for ours, theirs in _COUNTS.items() if "promptTokenCount" in usage}
        self.count(response.get("modelVersion"), **counts)
        self.has_ended |= bool((response.get("promptFeedback") or {}).get("blockReason"))
        if "candidates" not in response:
            refuse_unknown_call(data)
        for candidate in response.get("candidates") or ():
            self.has_ended |= bool(candidate.get("finishReason"))
            parts = (candidate.get("content") or {}).get("parts") or []
            for part in parts:
                await self._read_part(event, candidate.get("index", 0), part)

    @property
    def is_holding(self) -> bool:
        return bool(self._calls)

    def abandon(self) -> None:
        self._calls.clear()

    def heartbeat(self) -> Event:
        return Event({"response": {}} if self._is_wrapped else {})  # Google's SDK can't read a comment

    async def _read_part(self, event: Event, candidate: int, part: Node) -> None:
        if "function_call" in part and "functionCall" not in part:
            part["functionCall"] = part.pop("function_call")
        refuse_unknown_call(
            {n: value for n, value in part.items() if n not in ("functionCall", "toolCall", "toolResponse")}
        )
        if (piece := part.get("functionCall")) is None:
            return
        call = self._calls.get(candidate)
        if call is None:
            call = self._calls[candidate] = _Call(piece, piece.get("args") or {})
        elif piece.get("args") or piece.get("name") not in (None, "", call.first.get("name")):
            raise Unreadable("a tool call begins inside another")
        call.parts.append((event, part))
        for argument in piece.get("partialArgs") or ():
            _assign(call.arguments, argument)
        if not piece.get("willContinue"):
            await self._settle(candidate, call)

    async def _settle(self, candidate: int, call: _Call) -> None:
        ruling = await self.judge(call.first.get("id"), call.first.get("name"), call.arguments)
        del self._calls[candidate]
        event, first = call.parts[0]
        signature = {name: part[name] for _, part in call.parts for name in _SIGNATURES if name in part}
        if ruling.changes:
            for holder, part in call.parts:
                holder.changed()
                part.clear()
                part["text"] = ""
        if ruling.refusal:
            first["text"] = f"{ruling.refusal}\n"
            self._signatures[candidate] = self._signatures.get(candidate) or signature
            return
        if ruling.changes:
            named: Node = {name: call.first[name] for name in ("id", "name") if name in call.first}
            del first["text"]
            first.update(signature, functionCall={**named, "args": ruling.arguments})
        # Only a turn's first call is signed, and the next request is invalid if its first call is not.
        if (inherited := self._signatures.pop(candidate, None)) and not signature:
            first |= inherited
            event.changed()


def _assign(arguments: Any, piece: Node) -> None:
    path = piece["jsonPath"].removeprefix("$")
    if _PATH_STEP.sub("", path):
        raise Unreadable("a piece of a tool call has a path that can't be read")
    steps = [int(index) if index else name or quoted for name, index, quoted in _PATH_STEP.findall(path)]
    value = next((piece[name] for name in _VALUE_FIELDS if name in piece), "")
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        if isinstance(step, int) and step == len(arguments):
            arguments.append(None)
        known = arguments[step] if isinstance(step, int) else arguments.get(step)
        if following is None and isinstance(known, str):
            arguments[step] = None  # with no other reference, Python extends the text and does not copy it
            known += value
            arguments[step] = known
        elif following is None:
            arguments[step] = value
        else:
            arguments[step] = known if known is not None else [] if isinstance(following, int) else {}
            arguments = arguments[step]
