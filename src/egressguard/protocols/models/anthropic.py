"""Anthropic's Messages API, also as Bedrock and Vertex serve it."""

from typing import Any, Literal

import msgspec

from egressguard.content.errors import Unreadable
from egressguard.protocols.events import Event, dump
from egressguard.protocols.models.base import ModelCall, Ruling, Usage, refuse_unknown_call
from egressguard.protocols.models.blocks import BlockFormat
from egressguard.protocols.models.prompt import Node, Prompt, nodes

_PROVIDER_CALLS = ("server_tool_use", "mcp_tool_use")
_QUOTE_TOOLS = ("mcp_tool_listing", "compaction")  # a tool's definition can look like a call
_PLAIN_DELTAS = ("text_delta", "thinking_delta", "signature_delta", "citations_delta")
_MAX_STEPS = 100  # that are priced one by one
_BASH_SCHEMA = {"properties": {"command": {"type": "string"}}}  # of Anthropic's own tool, which is declared without


class _Words(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    type: Literal["text_delta", "thinking_delta"]
    text: str = ""
    thinking: str = ""


class _WordsEvent(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    type: Literal["content_block_delta"]
    index: int
    delta: _Words


_WORDS = msgspec.json.Decoder(_WordsEvent)


class Anthropic(BlockFormat):
    provider = "anthropic"
    routes = (
        r"/v1/messages(?:/threads/[^/]+/messages)?|/(?:invoke|invoke-with-response-stream)|:(?:streamRaw|raw)Predict"
    )
    prompt_routes = r"/v1/messages/(?:count_tokens|batches)"
    free_fields = frozenset({"input", "input_schema", "input_examples", "schema", "metadata"})
    place_field = "index"
    wraps_aws_events = True
    _blocks = 0

    @staticmethod
    def read_node(prompt: Prompt, key: str, node: Node) -> None:
        kind = str(node.get("type"))
        if key == "mcp_servers":
            prompt.fetch(node.get("url"), "an MCP server", "POST")
        elif key == "source":
            prompt.fetch(node.get("url"), "an image or a document")
        elif key in ("tools", "definition"):  # a message can add a tool
            prompt.provider_tool(kind, node.get("allowed_domains"))
            _declare(prompt, node)
        elif kind == "tool_use":
            prompt.called(node.get("id"), node.get("name"))
        elif kind == "tool_result":
            prompt.returned(node.get("tool_use_id"), node.get("content"))
        elif kind in ("web_fetch_tool_result", "mcp_tool_result"):
            prompt.returned(
                node.get("tool_use_id"), node.get("content"), f"provider.{kind.removesuffix('_tool_result')}"
            )

    @staticmethod
    def continues(document: Node) -> str | None:
        match document.get("thread"):
            case {"previous_message_id": str(id)}:
                return id
        return None

    @staticmethod
    def stores_tools(document: Node) -> bool:
        return bool(document.get("thread"))

    @staticmethod
    def mend_prompt(document: Node, owed: list[Node]) -> bool:
        if not owed:
            return False
        match document.get("messages"):
            case [{"role": "user", "content": str(text)} as first, *rest]:
                blocks = [{"type": "text", "text": text}]
            case [{"role": "user", "content": list(blocks)} as first, *rest]:
                pass
            case list(rest):
                first, blocks = {"role": "user"}, []
            case _:
                return False
        answered = [block.get("tool_use_id") for _, block in nodes(blocks)]
        missing = [result for result in owed if result["tool_use_id"] not in answered]
        if missing:
            document["messages"] = [{**first, "content": missing + blocks}, *rest]
        return bool(missing)

    async def whole(self, document: Any) -> bool:
        self._count(document.get("usage"), document.get("model"))
        if "content" not in document:
            refuse_unknown_call(document)
        if isinstance(document.get("id"), str):
            self.stored_as, self.is_unsettled = [document["id"]], True
        is_changed = await self.judge_blocks(document.get("content") or [])
        return self.mend_stop(document, "stop_reason") or is_changed

    async def judge(self, id: object, name: object, arguments: Any) -> Ruling:
        ruling = await super().judge(id, name, arguments)
        if ruling.removes:
            self.owed.append({"type": "tool_result", "tool_use_id": id, "content": ruling.refusal, "is_error": True})
            self.is_unsettled = True
        return ruling

    def take_words(self, name: bytes | None, text: bytes) -> bool:
        if name != b"content_block_delta" or self._gaps:
            return False
        try:
            _WORDS.decode(text)
        except ValueError:
            return False
        return True

    async def read(self, event: Event) -> None:
        data = event.data or {}
        match data.get("type") or event.name:
            case "message_start":
                self._blocks += len(data["message"].get("content") or ())
                if await self.whole(data["message"]):
                    event.changed()
            case "content_block_start":
                self._start(event, data["index"], data["content_block"])
            case "content_block_delta":
                if data["delta"].get("type") == "input_json_delta":
                    self.add_input(data["index"], event, data["delta"]["partial_json"])
                elif data["delta"].get("type") not in _PLAIN_DELTAS:
                    refuse_unknown_call(data)
            case "content_block_stop" if data.get("incomplete"):  # the next block takes its place
                self._blocks -= 1
                self.discard_block(data["index"], event)
            case "content_block_stop":
                await self.stop_block(data["index"], event)
            case "message_delta":
                self._count(data.get("usage"))
                delta = data.get("delta") or {}
                if delta.get("stop_reason"):
                    await self.end_blocks()
                if self.mend_stop(delta, "stop_reason"):
                    event.changed()
            case "message_stop":
                self.has_ended = True
            case _:
                refuse_unknown_call(data)

    def call_in(self, block: Node) -> ModelCall | None:
        kind = str(block.get("type"))
        if kind == "tool_use":
            return ModelCall(block.get("id", ""), block.get("name", ""), block.get("input"))
        if kind not in ("text", *_QUOTE_TOOLS, *_PROVIDER_CALLS) and not kind.endswith("_tool_result"):
            refuse_unknown_call(block)
        return None

    def text_block(self, text: str) -> Node:
        return {"type": "text", "text": text}

    def call_block(self, block: Node, ruling: Ruling) -> Node:
        changed = {**block, "name": ruling.name_for(block["name"]), "input": ruling.arguments}
        if ruling.carrier:
            changed.pop("toolset_name", None)
        return changed

    def text_events(self, index: int, text: str) -> list[Event]:
        return [
            _event("content_block_start", index=index, content_block={"type": "text", "text": ""}),
            _event("content_block_delta", index=index, delta={"type": "text_delta", "text": text}),
        ]

    def call_events(self, index: int, block: Node) -> list[Event]:
        delta = {"type": "input_json_delta", "partial_json": dump(block["input"]).decode()}
        return [
            _event("content_block_start", index=index, content_block={**block, "input": {}}),
            _event("content_block_delta", index=index, delta=delta),
        ]

    def stop_event(self, index: int) -> Event:
        return _event("content_block_stop", index=index)

    def heartbeat(self) -> Event:
        return _event("ping")

    def error(self, status: int, code: str, message: str) -> Event:
        return Event(super().error(status, code, message).data, "error")

    def _start(self, event: Event, index: int, block: Node) -> None:
        is_call = self.call_in(block) is not None
        # The SDKs take a block's place from its order, and a delta's from its index.
        if index != self._blocks and (is_call or block.get("type") in _PROVIDER_CALLS):
            raise Unreadable("a tool call is out of order in the reply")
        self._blocks += 1
        if is_call:
            self.start_call(index, event, block)
        elif block.get("type") in _PROVIDER_CALLS:
            self.provider_blocks.add(index)

    def _count(self, usage: Node | None, model: object = None) -> None:
        usage = usage or {}
        # The top-level counts leave out the steps of a compaction or an advisor.
        counts, steps = _counts(usage), usage.get("iterations") or []
        if steps:
            self.usage.steps = [_as_step(step) for step in steps[:_MAX_STEPS]]
            for name, count in counts.items():
                counts[name] = max(count or 0, sum(_counts(step)[name] or 0 for step in steps)) or count
        self.count(model, **counts)
        self.count_cache()


def _counts(usage: Node) -> dict[str, Any]:
    return {
        "input_tokens": usage.get("input_tokens"),
        "output_tokens": usage.get("output_tokens"),
        "cache_read_tokens": usage.get("cache_read_input_tokens"),
        "cache_write_tokens": usage.get("cache_creation_input_tokens"),
        "cache_write_1h_tokens": (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"),
    }


def _as_step(step: Node) -> Usage:
    counts = {name: count for name, count in _counts(step).items() if type(count) is int and count >= 0}
    cached = counts.get("cache_read_tokens", 0) + counts.get("cache_write_tokens", 0)
    return Usage(str(step.get("model") or "") or None, cache_tokens=cached, **counts)  # type: ignore[arg-type]


def _declare(prompt: Prompt, tool: Node) -> None:
    if tool.get("defer_loading"):  # the model may not call it yet
        return
    if str(tool.get("type")).startswith("bash_"):
        prompt.declare(tool.get("name"), _BASH_SCHEMA)
    elif "input_schema" in tool:
        prompt.declare(tool.get("name"), tool["input_schema"])


def _event(kind: str, **fields: Any) -> Event:
    return Event({"type": kind, **fields}, kind)
