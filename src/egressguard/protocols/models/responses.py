"""OpenAI's Responses API, over HTTP and over WebSocket."""

import re
from typing import Any, Literal

import msgspec

from egressguard.content.errors import Unreadable
from egressguard.protocols.events import Event
from egressguard.protocols.models import response_items as items
from egressguard.protocols.models.base import (
    Format,
    Judge,
    Malformed,
    ModelCall,
    decoded_arguments,
    insert_before_calls,
    refuse_unknown_call,
)
from egressguard.protocols.models.chat import read_sources
from egressguard.protocols.models.prompt import Node, Prompt, nodes
from egressguard.protocols.providers import error_fields

_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.done", "response.cancelled")
_STREAMED = {"function_call": "response.function_call_arguments", "custom_tool_call": "response.custom_tool_call_input"}
_SCRIPT_TOOL = re.compile(r"(?s)JavaScript.*\btools\.\w")
_SHELL_SCHEMA = {"properties": {"commands": {"type": "array"}}}  # of OpenAI's own tool, which is declared without
_NOT_RUN = "egressguard refused a tool call here, so it did not run."


class _WordsEvent(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    type: Literal["response.output_text.delta", "response.reasoning_summary_text.delta"]
    sequence_number: int
    output_index: int
    item_id: str
    delta: str
    content_index: int = 0
    summary_index: int = 0
    logprobs: tuple[()] = ()
    obfuscation: str = ""


_WORDS = msgspec.json.Decoder(_WordsEvent)


class Responses(Format):
    provider = "openai"
    routes = r"/responses(?:/(?!compact$|input_tokens$)[\w-]+(?:/cancel)?)?"
    prompt_routes = r"/responses/(?:compact|input_tokens)|/conversations(?:/[\w-]+/items)?"
    spending_routes = r"/responses/compact"
    place_field = "output_index"
    free_fields = frozenset({"parameters", "schema", "output_schema", "input_schema", "metadata", "arguments"})

    def __init__(self, judge: Judge) -> None:
        super().__init__(judge)
        self._open: dict[object, list[Event]] = {}  # by output index
        self._judged: dict[str, tuple[ModelCall, Node | None]] = {}  # each call, and the item that replaces it
        self._left_out: list[Node] = []  # replacements that the stream had no place for
        self._is_renumbering, self._number = False, -1

    @staticmethod
    def read_node(prompt: Prompt, key: str, node: Node) -> None:
        read_sources(prompt, key, node)
        kind = str(node.get("type"))
        if key == "input" and items.is_own(node):
            prompt.needs_mending = True
        if kind in items.KINDS:
            prompt.called(node.get("call_id"), items.tool_name(node))
        elif kind.endswith("_call_output"):
            prompt.returned(node.get("call_id") or node.get("id"), node.get("output"))
        elif kind == "mcp_call":
            prompt.returned(node.get("id"), node.get("output"), "provider.mcp")
        elif key == "tools":
            _declare(prompt, node)
        elif key == "variables":  # a stored prompt's, which may have a free field's name
            for value in node.values():
                if isinstance(value, dict):
                    read_sources(prompt, "", value)
        elif key == "environment" and kind.startswith("container"):
            prompt.provider_tool("code_execution")
        elif key == "network_policy" and isinstance(node.get("allowed_domains"), list):
            for domain in node["allowed_domains"]:
                prompt.fetch(f"https://{domain}", "a container's host", "POST")

    @staticmethod
    def continues(document: Node) -> str | None:
        match document.get("previous_response_id") or document.get("conversation"):
            case str(id) | {"id": str(id)}:
                return id
        return None

    @staticmethod
    def mend_prompt(document: Node, owed: list[Node]) -> bool:
        given = document.get("input") or []
        if isinstance(given, str):
            given = [{"role": "user", "content": given}]
        if not isinstance(given, list) or not all(isinstance(item, dict) for item in given):
            return False
        # The client may have answered a call of another type than the one that is stored.
        settled = list(filter(None, map(items.answered_call, owed)))
        mended = owed + [item for item in _without_our_ids(given) if items.answered_call(item) not in settled]
        if mended == given:
            return False
        document["input"] = mended
        return True

    async def whole(self, document: Any) -> bool:
        self.count_openai(document.get("model"), document.get("usage"), "input", "output")
        self.is_background |= document.get("background") is True
        names = (document.get("id"), self.continues({"conversation": document.get("conversation")}))
        self.stored_as = [name for name in names if isinstance(name, str)]
        self.is_unsettled = True
        if "output" not in document:
            refuse_unknown_call(document)
        output = document.get("output") or []
        mended: list[Node] = []
        for item in output:
            replacement = None
            if items.is_call(item):
                replacement = await self._replacement(item)
            if replacement is None or replacement["type"] != "message":
                mended.append(replacement or item)
            elif replacement not in self._left_out:
                insert_before_calls(mended, replacement, items.is_call)
        if mended == output:
            return False
        document["output"] = mended
        return True

    def take_words(self, name: bytes | None, text: bytes) -> bool:
        if self._gaps or self._is_renumbering or (name and not name.endswith(b".delta")):
            return False
        try:
            self._number = _WORDS.decode(text).sequence_number
        except ValueError:
            return False
        return True

    async def take(self, event: Event) -> list[Event]:
        ready = await super().take(event)
        for item in ready:
            if item.data and "sequence_number" in item.data:
                if self._is_renumbering:
                    item.changed().data["sequence_number"] = self._number + 1
                self._number = item.data["sequence_number"]
        return ready

    async def read(self, event: Event) -> None:
        data = event.data or {}
        kind, index = data.get("type") or event.name, data.get("output_index")
        if kind.startswith("response.output_item.") and (index in self._open or items.is_call(data["item"])):
            self._open.setdefault(index, []).append(event)
            if kind.endswith(".done"):
                await self._settle(index, data["item"])
        elif index in self._open:
            self._open[index].append(event)
        elif kind.startswith(tuple(_STREAMED.values())):
            if self.stored_as or self._judged:
                raise Unreadable("a piece of a tool call's input belongs to no open call")
            self._open[index] = [event]  # the client has resumed the stream in the middle of a call
        elif isinstance(data.get("response"), dict):
            await self._read_snapshot(event, kind)
        elif not kind.startswith("response.output_item."):
            refuse_unknown_call(data)

    @property
    def is_holding(self) -> bool:
        return bool(self._open)

    @property
    def has_begun(self) -> bool:
        """Between responses, a WebSocket carries events that belong to none."""
        return bool(self.stored_as or self._open)

    def is_error(self, event: Event) -> bool:
        is_aside = str((event.data or {}).get("type")).startswith(("response.steer.", "response.inject."))
        return not is_aside and super().is_error(event)

    def abandon(self) -> None:
        self._open.clear()

    def heartbeat(self) -> Event:
        return Event({"type": "keepalive", "sequence_number": self._number}, "keepalive")

    def error(self, status: int, code: str, message: str) -> Event:
        return self.failure(status, code, message, self._number + 1)

    @staticmethod
    def failure(status: int, code: str, message: str, number: int) -> Event:
        # The SDKs raise on `error`, the documented event has the rest, and over WebSocket Codex needs `status`.
        flat = {"code": code, "message": message, "param": None, "sequence_number": number, "status": status}
        return Event({"type": "error", **error_fields("openai", status, code, message), **flat}, "error")

    async def _read_snapshot(self, event: Event, kind: str) -> None:
        response = event.data["response"]
        if kind in _ENDINGS:
            self.has_ended = True
            for index, events in list(self._open.items()):
                id = events[0].data.get("item_id") or events[0].data["item"].get("id")
                final = [item for item in response.get("output") or () if item.get("id") == id]
                if final:
                    await self._settle(index, final[0])
                elif kind != "response.completed":  # the provider broke it off
                    for held in self._open.pop(index):
                        held.instead = []
        if await self.whole(response):
            event.changed()

    async def _settle(self, index: object, item: Node) -> None:
        events = self._open[index]
        _require_agreement(events, item)
        replacement = await self._replacement(item)
        del self._open[index]
        if replacement is None:
            return
        for event in events:
            event.instead = []
        # A client resumes by the provider's numbers, so a stream that can be resumed keeps them.
        self._is_renumbering = bool(self.stored_as) and not self.is_background
        if replacement["type"] == "message" and self._kept:  # text may not follow a call, and that call has gone on
            self._left_out.append(replacement)
            if isinstance(index, int):
                self._gaps.append(index)
            return
        first, last = events[0].data, events[-1].data
        shared = {name: first[name] for name in ("sequence_number", "stream_id") if name in first}
        made = [{**data, "output_index": index, **shared} for data in _events_for(replacement)]
        if "sequence_number" in last:
            made[-1]["sequence_number"] = last["sequence_number"]
        events[0].instead = [Event(data, data["type"]) for data in made]

    async def _replacement(self, item: Node) -> Node | None:
        """A call comes again in the summary at the end, and is judged once."""
        call = items.call_of(item)
        known = self._judged.get(call.id)
        if known and known[0] == call:
            return known[1]
        ruling, replacement = await self.judge(*call), None
        if ruling.changes:
            replacement = items.changed(item, ruling)
        if replacement and replacement["type"] != item["type"]:  # the client will not answer the call that is stored
            self.owed.append(items.answer(item, ruling.refusal))
            self.is_unsettled = True
        self._judged[call.id] = call, replacement
        return replacement


def _declare(prompt: Prompt, tool: Node, namespace: str = "") -> None:
    if tool.get("defer_loading"):  # the model may not call it yet
        return
    match tool:
        case {"type": "namespace", "name": str(group), "tools": list(members)} if not namespace:
            for member in members:
                if isinstance(member, dict):
                    _declare(prompt, member, group)
        case {"type": "function"}:
            prompt.declare(tool.get("name"), tool.get("parameters") or {}, namespace=namespace)
        case {"type": "custom"} if _SCRIPT_TOOL.search(str(tool.get("description"))[:2000]):
            prompt.script_tools.add(str(tool.get("name")))
            prompt.declare(tool.get("name"), None, "custom_tool_call", namespace)
        case {"type": "shell"} if tool.get("environment") in (None, {"type": "local"}):
            prompt.declare("shell", _SHELL_SCHEMA, "shell_call")


def _without_our_ids(listed: list[Node]) -> list[Node]:
    """OpenAI has not stored our items, and takes a reasoning item only together with the item that followed it."""
    mended: list[Node] = []
    is_unpaired = False
    for item in listed:
        is_own, is_call = items.is_own(item), str(item.get("type")) in (*_STREAMED, "shell_call")
        while is_own and mended and mended[-1].get("type") == "reasoning" and "id" in mended[-1]:
            mended.pop()
            is_unpaired = True
        if is_own and not is_call:
            said = "".join(str(part.get("text", "")) for _, part in nodes(item.get("content")))
            item = {"role": "assistant", "content": said or _NOT_RUN}
        elif is_call and (is_own or is_unpaired):
            item = {name: value for name, value in item.items() if name != "id"}
        else:
            is_unpaired = False
        mended.append(item)
    return mended


def _require_agreement(events: list[Event], item: Node) -> None:
    """A client may take a call from its first event, its deltas or its last event, and only the last is judged."""
    is_resumed = "item" not in events[0].data
    opening = events[0].data.get("item", item)
    is_same_tool = opening.get("type") == item["type"] and opening.get("name") in (None, "", item.get("name"))
    if not (items.is_call(item) and is_same_tool):
        raise Unreadable("a tool call's events disagree about what it is")
    arguments = items.call_of(item).arguments
    if item["type"] not in _STREAMED or isinstance(arguments, Malformed):  # no event of a malformed call goes on
        return
    kind = items.KINDS[item["type"]]
    pieces = "".join(event.data.get("delta") or "" for event in events)
    if is_resumed and item[kind.field].endswith(pieces):
        pieces = item[kind.field]
    readings = {pieces or opening.get(kind.field), *(event.data.get(kind.field) for event in events)}
    for text in readings - {None, "", item.get(kind.field)}:
        if not kind.is_json_text or decoded_arguments(text) != arguments:
            raise Unreadable("a tool call's events disagree about its input")


def _events_for(item: Node) -> list[Node]:
    place = {"item_id": item.get("id")}
    opening = {**item, "status": "in_progress"}
    between = []
    if item["type"] == "message":
        [part] = item["content"]
        opening["content"] = []
        place["content_index"] = 0
        between = [
            {"type": "response.content_part.added", **place, "part": {**part, "text": ""}},
            {"type": "response.output_text.delta", **place, "delta": part["text"], "logprobs": []},
            {"type": "response.output_text.done", **place, "text": part["text"], "logprobs": []},
            {"type": "response.content_part.done", **place, "part": part},
        ]
    elif stem := _STREAMED.get(item["type"]):
        name = items.KINDS[item["type"]].field
        opening[name] = ""
        between = [
            {"type": f"{stem}.delta", **place, "delta": item[name]},
            {"type": f"{stem}.done", **place, "name": item["name"], name: item[name]},
        ]
    added, done = "response.output_item.added", "response.output_item.done"
    return [{"type": added, "item": opening}, *between, {"type": done, "item": item}]
