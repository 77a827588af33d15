"""OpenAI's Chat Completions, which most gateways and local servers speak too."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from egressguard.content.errors import Unreadable
from egressguard.protocols.events import Event, dump
from egressguard.protocols.models.base import (
    Format,
    Judge,
    Malformed,
    Ruling,
    decoded_arguments,
    is_filled,
    refuse_unknown_call,
)
from egressguard.protocols.models.prompt import Node, Prompt

_URL_FIELDS = ("image_url", "video_url", "audio_url", "document_url", "file_url", "file_data", "file_id")
_INPUT_FIELDS = {"function": "arguments", "custom": "input"}
_FUNCTION_TYPES = ("function", "builtin_function")  # the second is Moonshot's
_CALL_FIELDS = ("tool_calls", "function_call")  # the second is the API's older form, for a single call
_REPORTS = ("executed_tools", "reasoning_details", "provider_specific_fields")  # of what a gateway's own tools did


class _Words(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    content: str
    role: str | None = None


class _WordsChoice(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    index: int
    delta: _Words
    logprobs: None = None
    finish_reason: None = None


class _WordsEvent(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    model: str
    choices: tuple[_WordsChoice]
    id: str = ""
    object: str = ""
    created: int = 0
    service_tier: str | None = None
    system_fingerprint: str | None = None
    obfuscation: str = ""
    usage: None = None


_WORDS = msgspec.json.Decoder(_WordsEvent)


def read_sources(prompt: Prompt, key: str, node: Node) -> None:
    """The fields in which both of OpenAI's formats name something to fetch."""
    for name in node.keys() & _URL_FIELDS:
        prompt.fetch(node[name], "an image or a file")
    if key in _URL_FIELDS or key in ("source", "image", "images", "mask"):
        prompt.fetch(node.get("url"), "an image or a file")
    elif key == "tools":
        prompt.fetch(node.get("server_url"), "an MCP server", "POST")
        settings = node.get("parameters")  # where OpenRouter's own tools have theirs
        if not isinstance(settings, dict):
            settings = node
        prompt.provider_tool(node.get("type"), settings.get("allowed_domains"))


@dataclass(slots=True)
class _Choice:
    """A choice's calls, gathered into the form that a whole message has."""

    message: Node = field(default_factory=dict)
    latest: dict[object, Node] = field(default_factory=dict)  # by index
    deltas: list[tuple[Event, Node]] = field(default_factory=list)
    delivered: int = 0
    has_text: bool = False
    is_renumbered: bool = False


class Chat(Format):
    provider = "openai"
    routes = r"/chat/completions(?:/chatcmpl-[\w-]+)?"
    prompt_routes = r"/moderations|/images/(?:edits|generations)|/v1/ocr"
    free_fields = frozenset({"parameters", "schema", "metadata"})

    def __init__(self, judge: Judge) -> None:
        super().__init__(judge)
        self._choices: dict[object, _Choice] = {}

    @staticmethod
    def read_node(prompt: Prompt, key: str, node: Node) -> None:
        read_sources(prompt, key, node)
        if key == "tool_calls":
            called = node.get("function") or node.get("custom")
            if isinstance(called, dict):
                prompt.called(node.get("id"), called.get("name"))
        elif key in ("function", "functions") and "parameters" in node:
            prompt.declare(node.get("name"), node["parameters"])
        elif node.get("role") == "tool":
            prompt.returned(node.get("tool_call_id"), node.get("content"))
        elif node.get("role") == "function":
            prompt.returned("", node.get("content"), node.get("name"))
        elif key == "mcp_servers":
            prompt.fetch(node.get("url"), "an MCP server", "POST")
        elif key == "web_search_options" or (key == "plugins" and node.get("id") == "web"):
            prompt.provider_tool("web_search")

    async def whole(self, document: Any) -> bool:
        self._count(document)
        if "choices" not in document:
            refuse_unknown_call(document)
        changes = [await self._judge_choice(choice) for choice in document.get("choices") or ()]
        return any(changes)

    def take_words(self, name: bytes | None, text: bytes) -> bool:
        try:
            event = _WORDS.decode(text)
        except ValueError:
            return False
        state = self._choices.get(event.choices[0].index)
        return name is None and event.model == self.usage.model and state is not None and state.has_text

    async def read(self, event: Event) -> None:
        if event.name == "[DONE]":
            self.has_ended = True
            for state in self._choices.values():
                await self._settle(state, None)
            return
        if await self.whole(event.data or {}):  # some servers repeat the whole message beside each delta
            event.changed()
        for choice in (event.data or {}).get("choices") or ():
            state = self._choices.setdefault(choice.get("index", 0), _Choice())
            delta = choice.get("delta") or {}
            _refuse_other_calls(delta)
            state.has_text |= bool(delta.get("content"))
            if _has_calls(delta):
                _gather(state, event, delta)
            if choice.get("finish_reason"):
                self.has_ended = True
                await self._settle(state, (event, choice))

    @property
    def is_holding(self) -> bool:
        return any(state.deltas for state in self._choices.values())

    def abandon(self) -> None:
        self._choices.clear()

    def count_error(self, data: Node) -> None:
        self._count(data)

    async def _judge_choice(self, choice: Node) -> bool:
        message = choice.get("message") or {}
        _refuse_other_calls(message)
        changed, refusals = await self._judge_message(message)
        if refusals:
            said = message.get("content") or ""
            if isinstance(said, list):
                message["content"] = [*said, {"type": "text", "text": refusals}]
            else:
                message["content"] = f"{said}\n\n{refusals}".lstrip()
            _mend_finish(choice, _has_calls(message))
        return changed

    async def _judge_message(self, message: Node) -> tuple[bool, str]:
        """Takes refused calls out. Returns whether anything changed, and the text that stands for them."""
        kept: list[Node] = []
        rulings, signature = [], None
        for call in message.get("tool_calls") or ():
            ruling = await self._judge_tool_call(call)
            rulings.append(ruling)
            if ruling.removes:
                signature = signature or call.get("extra_content")  # Gemini signs only a turn's first call
                continue
            if signature and not kept:
                call.setdefault("extra_content", signature)
            kept.append(call)
        if kept:
            message["tool_calls"] = kept
        elif rulings:  # an empty list is not valid in the next request
            del message["tool_calls"]
        if is_filled(message.get("function_call")):
            rulings.append(await self._judge_function("", message["function_call"]))
            if rulings[-1].removes:
                del message["function_call"]
        refusals = [ruling.refusal for ruling in rulings if ruling.removes]
        return any(ruling.changes for ruling in rulings), "\n\n".join(refusals)

    async def _judge_tool_call(self, call: Node) -> Ruling:
        stated = call.get("type") or "function"
        if stated in _FUNCTION_TYPES:
            return await self._judge_function(call.get("id"), call["function"])
        if stated != "custom" or is_filled(call.get("function")):
            raise Unreadable(f"the reply holds a kind of call that this release does not know ({str(stated)[:60]})")
        ruling = await self.judge(call.get("id"), call["custom"].get("name"), call["custom"].get("input"))
        if ruling.carrier:
            del call["custom"]
            call["type"] = "function"
            call["function"] = {"name": ruling.carrier.name, "arguments": dump(ruling.arguments).decode()}
        elif ruling.arguments is not None:
            call["custom"]["input"] = ruling.arguments
        return ruling

    async def _judge_function(self, id: object, function: Node) -> Ruling:
        given = function.get("arguments")
        ruling = await self.judge(id, function.get("name"), decoded_arguments(given))
        if ruling.arguments is not None:
            function["name"], function["arguments"] = ruling.name_for(function["name"]), ruling.arguments
            if not isinstance(given, dict):  # as a few servers have it
                function["arguments"] = dump(ruling.arguments).decode()
        return ruling

    async def _settle(self, state: _Choice, ending: tuple[Event, Node] | None) -> None:
        if not state.deltas:
            return
        message, deltas = state.message, state.deltas
        changed, refusals = await self._judge_message(message)
        state.message, state.latest, state.deltas = {}, {}, []
        calls = [{**call, "index": state.delivered + at} for at, call in enumerate(message.get("tool_calls", ()))]
        state.delivered += len(calls)
        state.is_renumbered |= changed
        if not state.is_renumbered:
            return
        for event, delta in deltas:
            event.changed()
            for name in _CALL_FIELDS:
                delta.pop(name, None)
        first = deltas[0][1]
        first |= message
        if calls:
            first["tool_calls"] = calls
        if refusals and state.has_text:
            refusals = f"\n\n{refusals}"
        if refusals:
            first["content"] = (first.get("content") or "") + refusals
        if ending and _mend_finish(ending[1], bool(state.delivered or message)):
            ending[0].changed()

    def _count(self, document: Node) -> None:
        usage = document.get("usage") or (document.get("x_groq") or {}).get("usage")
        self.count_openai(document.get("model"), usage, "prompt", "completion")


def _has_calls(message: Node) -> bool:
    return any(is_filled(message.get(name)) for name in _CALL_FIELDS)


def _refuse_other_calls(message: Node) -> None:
    refuse_unknown_call({name: value for name, value in message.items() if name not in (*_CALL_FIELDS, *_REPORTS)})


def _mend_finish(choice: Node, has_calls: bool) -> bool:
    if has_calls or choice.get("finish_reason") not in _CALL_FIELDS:
        return False
    choice["finish_reason"] = "stop"
    return True


def _gather(state: _Choice, event: Event, delta: Node) -> None:
    state.deltas.append((event, delta))
    if is_filled(piece := delta.get("function_call", {})):
        _extend(state.message.setdefault("function_call", {}), piece)
    for piece in delta.get("tool_calls") or ():
        call = state.latest.get(piece.get("index"))
        if call is None or _begins_another(call, piece):
            call = state.latest[piece.get("index")] = {}
            state.message.setdefault("tool_calls", []).append(call)
        for name, value in piece.items():
            if name in _INPUT_FIELDS:
                if is_filled(value):
                    _extend(call.setdefault(name, {}), value)
            elif value:
                call.setdefault(name, value)


def _begins_another(call: Node, piece: Node) -> bool:
    """Some servers give every call the same index, or none, and some give no ids either."""
    function = piece.get("function") or {}
    if not function.get("name"):
        return False
    known = call.get("function", {})
    so_far = known.get("arguments", "")
    if piece.get("id") and piece["id"] != call.get("id"):
        if not so_far:
            raise Unreadable("a tool call begins inside another")
        return True
    if function["name"] == known.get("name") and not str(function.get("arguments")).lstrip().startswith("{"):
        return False  # others repeat the name in every piece
    return so_far.rstrip().endswith("}") and not isinstance(decoded_arguments(so_far), Malformed)


def _extend(called: Node, piece: Node) -> None:
    name = piece.get("name")
    if name and called.setdefault("name", name) != name:  # one SDK joins the two, and another takes the last
        raise Unreadable("a tool call has two names")
    for field_name in piece.keys() & _INPUT_FIELDS.values():
        if (text := piece[field_name]) is not None:
            if not isinstance(text, str):
                text = dump(text).decode()
            known = called.pop(field_name, "")  # with no other reference, Python extends it and does not copy it
            known += text
            called[field_name] = known
