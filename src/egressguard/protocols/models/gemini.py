"""Gemini's generateContent, also as Vertex and Code Assist serve it. Each field has a snake-case spelling too."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from egressguard.content.errors import Unreadable
from egressguard.protocols.events import Event, dump
from egressguard.protocols.models.base import Format, Judge, Malformed, insert_before_calls, refuse_unknown_call
from egressguard.protocols.models.prompt import Node, Prompt

_OWN_STORE = re.compile(
    r"gs://|https://generativelanguage\.googleapis\.com/(?:download/)?v1\w*/files/[\w-]+(?::download)?(?:\?|$)"
)
_PATH_STEP = re.compile(r"""\.([^.\[]+)|\[(\d{1,6})\]|\[['"](.*?)['"]\]""")
_VALUE_FIELDS = ("stringValue", "numberValue", "boolValue", "nullValue")
_NO_TEXT = {"text": ""}
_SIGNATURES = ("thoughtSignature", "thought_signature")


class _Piece(NamedTuple):
    event: Event
    parts: list[Node]  # all of that event's
    part: Node


@dataclass(slots=True)
class _Call:
    """Vertex can send one call's arguments in many parts."""

    first: Node
    arguments: Any
    follows_call: bool  # of an earlier event, which has gone on
    pieces: list[_Piece] = field(default_factory=list)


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
        elif key in ("functionDeclarations", "function_declarations"):
            schema = node.get("parameters") or node.get("parametersJsonSchema") or node.get("parameters_json_schema")
            prompt.declare(node.get("name"), schema or {})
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
                if name == "type":
                    prompt.provider_tool(settings)
                elif settings is not None:
                    prompt.provider_tool(name)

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
        self._count(response.get("usageMetadata") or {}, response.get("modelVersion"))
        self.has_ended |= bool((response.get("promptFeedback") or {}).get("blockReason"))
        if "candidates" not in response:
            refuse_unknown_call(data)
        follows_call = self._kept > 0
        for candidate in response.get("candidates") or ():
            index = candidate.get("index", 0)
            parts = (candidate.get("content") or {}).get("parts") or []
            for part in list(parts):
                await self._read_part(_Piece(event, parts, part), index, follows_call)
            if candidate.get("finishReason"):
                self.has_ended = True
                if cut := self._calls.get(index):
                    await self._settle(index, Malformed(dump(cut.arguments).decode()))

    @property
    def is_holding(self) -> bool:
        return bool(self._calls)

    def abandon(self) -> None:
        self._calls.clear()

    def heartbeat(self) -> Event:
        if self._is_wrapped:
            return Event({"response": {}})
        return Event({})  # Google's SDK can't read a comment

    def _count(self, usage: Node, model: object) -> None:
        self.count(model)
        if "promptTokenCount" in usage:  # each report replaces the last, and leaves out a count that is zero
            self.count(
                input_tokens=usage["promptTokenCount"] + usage.get("toolUsePromptTokenCount", 0),
                output_tokens=usage.get("candidatesTokenCount", 0),
                thinking_tokens=usage.get("thoughtsTokenCount", 0),
                cache_read_tokens=usage.get("cachedContentTokenCount", 0),
            )

    async def _read_part(self, place: _Piece, candidate: int, follows_call: bool) -> None:
        part = place.part
        if "function_call" in part and "functionCall" not in part:
            part["functionCall"] = part.pop("function_call")
        refuse_unknown_call(
            {n: value for n, value in part.items() if n not in ("functionCall", "toolCall", "toolResponse")}
        )
        if (piece := part.get("functionCall")) is None:
            return
        call = self._calls.get(candidate)
        if call is None:
            call = self._calls[candidate] = _Call(piece, piece.get("args") or {}, follows_call)
        elif piece.get("args") or piece.get("name") not in (None, "", call.first.get("name")):
            raise Unreadable("a tool call begins inside another")
        call.pieces.append(place)
        for argument in piece.get("partialArgs") or ():
            _assign(call.arguments, argument)
        if not piece.get("willContinue"):
            await self._settle(candidate, call.arguments)

    async def _settle(self, candidate: int, arguments: Any) -> None:
        call = self._calls[candidate]
        ruling = await self.judge(call.first.get("id"), call.first.get("name"), arguments)
        del self._calls[candidate]
        event, parts, first = call.pieces[0]
        signature = {name: part[name] for _, _, part in call.pieces for name in _SIGNATURES if name in part}
        if ruling.changes:
            for piece in call.pieces:
                piece.event.changed()
                piece.part.clear()
                piece.part.update(_NO_TEXT)
        if ruling.removes:
            self._signatures[candidate] = self._signatures.get(candidate) or signature
            if not call.follows_call:
                insert_before_calls(parts, {"text": f"{ruling.refusal}\n"}, lambda part: "functionCall" in part)
            parts[:] = [part for part in parts if part is not first] or [first]
            return
        if ruling.changes:
            changed = {"name": ruling.name_for(call.first["name"]), "args": ruling.arguments}
            if "id" in call.first:
                changed["id"] = call.first["id"]
            first.clear()
            first.update(signature, functionCall=changed)
        # Only a turn's first call is signed, and the next request is invalid if its first call is not.
        inherited = self._signatures.pop(candidate, None)
        if inherited and not signature:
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
            if known is None:
                arguments[step] = [] if isinstance(following, int) else {}
            arguments = arguments[step]
