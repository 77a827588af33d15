"""OpenAI's Responses API, over HTTP and over WebSocket."""

import re
from typing import Any

from egressguard.content.errors import Unreadable
from egressguard.protocols.events import Event
from egressguard.protocols.models import response_items as items
from egressguard.protocols.models.base import Format, Judge, ModelCall, decoded_arguments, refuse_unknown_call
from egressguard.protocols.models.chat import read_sources
from egressguard.protocols.models.prompt import Node, Prompt, nodes
from egressguard.protocols.providers import error_fields

_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.done", "response.cancelled")
_STREAMED = {"function_call": "response.function_call_arguments", "custom_tool_call": "response.custom_tool_call_input"}
_SCRIPT_TOOL = re.compile(r"(?s)JavaScript.*\btools\.\w")
_NOT_RUN = "egressguard refused a tool call here, so it did not run."


class Responses(Format):
    provider = "openai"
    routes = r"/responses(?:/(?!compact$|input_tokens$)[\w-]+(?:/cancel)?)?"
    prompt_routes = r"/responses/(?:compact|input_tokens)|/conversations(?:/[\w-]+/items)?"
    free_fields = frozenset({"parameters", "schema", "output_schema", "input_schema", "metadata", "arguments"})

    def __init__(self, judge: Judge) -> None:
        super().__init__(judge)
        self._open: dict[object, list[Event]] = {}  # by output index
        self._judged: dict[str, tuple[ModelCall, Node | None]] = {}  # each call, and the item that replaces it
        self._answers: list[Node] = []
        self._conversations: list[str] = []
        self._is_renumbering, self._number = False, -1

    @staticmethod
    def read_node(prompt: Prompt, key: str, node: Node) -> None:
        read_sources(prompt, key, node)
        kind = str(node.get("type"))
        if kind in items.KINDS:
            prompt.called(node.get("call_id"), items.tool_name(node))
        elif kind.endswith("_call_output"):
            prompt.returned(node.get("call_id") or node.get("id"), node.get("output"))
        elif kind == "mcp_call":
            prompt.returned(node.get("id"), node.get("output"), "provider.mcp")
        elif key == "tools" and kind == "custom" and _SCRIPT_TOOL.search(str(node.get("description"))[:2000]):
            prompt.script_tools.add(str(node.get("name")))
        elif key == "variables":  # a stored prompt's, which may have a free field's name
            for value in node.values():
                read_sources(prompt, "", value if isinstance(value, dict) else {})
        elif key == "environment" and kind.startswith("container"):
            prompt.provider_tool("code_execution")
        elif key == "network_policy" and isinstance(node.get("allowed_domains"), list):
            for domain in node["allowed_domains"]:
                prompt.fetch(f"https://{domain}", "a container's host", "POST")

    @staticmethod
    def continues(document: Node) -> str | None:
        named = document.get("previous_response_id") or document.get("conversation")
        named = named.get("id") if isinstance(named, dict) else named
        return named if isinstance(named, str) else None

    @staticmethod
    def mend_prompt(document: Node, owed: list[Node]) -> bool:
        given = document.get("input") or []
        listed = [{"role": "user", "content": given}] if isinstance(given, str) else given
        if not isinstance(listed, list) or not all(isinstance(item, dict) for item in listed):
            return False
        answered = {str(item.get("call_id")) for item in listed if "call_id" in item}
        mended = [answer for answer in owed if answer.get("call_id") not in answered] + _without_our_ids(listed)
        if is_changed := mended != listed:
            document["input"] = mended
        return is_changed

    async def whole(self, document: Any) -> bool:
        get = (document.get("usage") or {}).get
        self.count(document.get("model"), input_tokens=get("input_tokens"), output_tokens=get("output_tokens"))
        self._conversations = [
            name
            for name in (document.get("id"), self.continues({"conversation": document.get("conversation")}))
            if name
        ]
        if "output" not in document:
            refuse_unknown_call(document)
        output, changed = document.get("output") or [], False
        for index, item in enumerate(output):
            if items.is_call(item) and (replacement := await self._replacement(item)):
                output[index], changed = replacement, True
        return changed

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
            raise Unreadable("a piece of a tool call's input belongs to no open call")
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
        return bool(self._conversations or self._open)

    def is_error(self, event: Event) -> bool:
        is_aside = str(event.data.get("type")).startswith(("response.steer.", "response.inject."))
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
                id = events[0].data["item"].get("id")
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
        if replacement:
            for event in events:
                event.instead = []
            shared = {name: events[0].data[name] for name in ("sequence_number", "stream_id") if name in events[0].data}
            made = [{**data, "output_index": index, **shared} for data in _events_for(replacement)]
            events[0].instead, self._is_renumbering = [Event(data, data["type"]) for data in made], True

    async def _replacement(self, item: Node) -> Node | None:
        """A call comes again in the summary at the end, and is judged once."""
        call = items.call_of(item)
        known = self._judged.get(call.id)
        if known is None or known[0] != call:
            ruling, replacement = await self.judge(*call), None
            if ruling.refusal:
                replacement = items.message(ruling.refusal)
                self._answers.append(items.answer(item, ruling.refusal))
                self.owed, self.is_unsettled = dict.fromkeys(self._conversations, self._answers), True
            elif ruling.changes:
                replacement = items.with_arguments(item, ruling.arguments)
            known = self._judged[call.id] = call, replacement
        return known[1]


def _without_our_ids(listed: list[Node]) -> list[Node]:
    """OpenAI has not stored our message, and takes a reasoning item only together with the item that followed it."""
    mended: list[Node] = []
    is_unpaired = False
    for item in listed:
        if str(item.get("id")).startswith(items.OWN_ID):
            while mended and mended[-1].get("type") == "reasoning" and "id" in mended[-1]:
                mended.pop()
                is_unpaired = True
            said = "".join(str(part.get("text", "")) for _, part in nodes(item.get("content")))
            item = {"role": "assistant", "content": said or _NOT_RUN}
        elif is_unpaired := is_unpaired and str(item.get("type")) in _STREAMED:
            item = {name: value for name, value in item.items() if name != "id"}
        mended.append(item)
    return mended


def _require_agreement(events: list[Event], item: Node) -> None:
    """A client may take a call from its first event, its deltas or its last event, and only the last is judged."""
    opening = events[0].data["item"]
    if not (
        items.is_call(item)
        and opening.get("type") == item["type"]
        and opening.get("name") in (None, "", item.get("name"))
    ):
        raise Unreadable("a tool call's events disagree about what it is")
    if item["type"] not in _STREAMED:
        return
    kind = items.KINDS[item["type"]]
    pieces = "".join(event.data.get("delta") or "" for event in events)
    readings = {pieces or opening.get(kind.field), *(event.data.get(kind.field) for event in events)}
    for text in readings - {None, "", item.get(kind.field)}:
        if not kind.is_json_text or decoded_arguments(text) != decoded_arguments(item.get(kind.field)):
            raise Unreadable("a tool call's events disagree about its input")


def _events_for(item: Node) -> list[Node]:
    place, opening, between = {"item_id": item.get("id")}, {**item, "status": "in_progress"}, []
    if item["type"] == "message":
        [part], opening["content"], place["content_index"] = item["content"], [], 0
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
