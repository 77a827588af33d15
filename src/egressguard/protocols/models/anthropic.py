"""Anthropic's Messages API, also as Bedrock and Vertex serve it."""

from typing import Any

from egressguard.content.errors import Unreadable
from egressguard.protocols.events import Event
from egressguard.protocols.models.base import refuse_unknown_call
from egressguard.protocols.models.blocks import BlockFormat
from egressguard.protocols.models.prompt import Node, Prompt

_PROVIDER_CALLS = ("server_tool_use", "mcp_tool_use")
_QUOTE_TOOLS = ("mcp_tool_listing", "compaction")  # a tool's definition can look like a call
_PLAIN_DELTAS = ("text_delta", "thinking_delta", "signature_delta", "citations_delta")


class Anthropic(BlockFormat):
    provider = "anthropic"
    routes = r"/v1/messages|/(?:invoke|invoke-with-response-stream)|:(?:streamRaw|raw)Predict"
    prompt_routes = r"/v1/messages/(?:count_tokens|batches)"
    free_fields = frozenset({"input", "input_schema", "input_examples", "schema", "metadata"})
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
        elif kind == "tool_use":
            prompt.called(node.get("id"), node.get("name"))
        elif kind == "tool_result":
            prompt.returned(node.get("tool_use_id"), node.get("content"))
        elif kind in ("web_fetch_tool_result", "mcp_tool_result"):
            prompt.returned(
                node.get("tool_use_id"), node.get("content"), f"provider.{kind.removesuffix('_tool_result')}"
            )

    async def whole(self, document: Any) -> bool:
        self._count(document.get("usage"), document.get("model"))
        if "content" not in document:
            refuse_unknown_call(document)
        blocks, changed = document.get("content") or [], False
        for index, block in enumerate(blocks):
            if _is_call(block):
                ruling = await self.judge(block.get("id"), block.get("name"), block.get("input"))
                if ruling.changes:
                    text = {"type": "text", "text": ruling.refusal}
                    blocks[index], changed = text if ruling.refusal else {**block, "input": ruling.arguments}, True
        return self._mend_stop(document) or changed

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
                self.discard_block(data["index"])
            case "content_block_stop":
                await self.stop_block(data["index"])
            case "message_delta":
                self._count(data.get("usage"))
                if self._mend_stop(data.get("delta") or {}):
                    event.changed()
            case "message_stop":
                self.has_ended = True
            case _:
                refuse_unknown_call(data)

    def text_events(self, index: int, text: str) -> list[Event]:
        return [
            _event("content_block_start", index=index, content_block={"type": "text", "text": ""}),
            _event("content_block_delta", index=index, delta={"type": "text_delta", "text": text}),
        ]

    def call_events(self, index: int, start: Event, arguments: str) -> list[Event]:
        return [
            _event("content_block_start", index=index, content_block={**start.data["content_block"], "input": {}}),
            _event("content_block_delta", index=index, delta={"type": "input_json_delta", "partial_json": arguments}),
        ]

    def heartbeat(self) -> Event:
        return _event("ping")

    def error(self, status: int, code: str, message: str) -> Event:
        return Event(super().error(status, code, message).data, "error")

    def _start(self, event: Event, index: int, block: Node) -> None:
        is_call = _is_call(block)
        # The SDKs take a block's place from its order, and a delta's from its index.
        if index != self._blocks and (is_call or block.get("type") in _PROVIDER_CALLS):
            raise Unreadable("a tool call is out of order in the reply")
        self._blocks += 1
        if is_call:
            self.start_call(index, event, block.get("id"), block.get("name"), block.get("input"))
        elif block.get("type") in _PROVIDER_CALLS:
            self.provider_blocks.add(index)

    def _mend_stop(self, holder: Node) -> bool:
        if is_wrong := self.lost_every_call and holder.get("stop_reason") == "tool_use":
            holder["stop_reason"] = "end_turn"
        return is_wrong

    def _count(self, usage: Node | None, model: object = None) -> None:
        get = (usage or {}).get
        cached = (get("cache_read_input_tokens") or 0) + (get("cache_creation_input_tokens") or 0)
        self.count(
            model, input_tokens=get("input_tokens"), output_tokens=get("output_tokens"), cache_tokens=cached or None
        )


def _is_call(block: Node) -> bool:
    kind = str(block.get("type"))
    if kind not in ("tool_use", "text", *_QUOTE_TOOLS, *_PROVIDER_CALLS) and not kind.endswith("_tool_result"):
        refuse_unknown_call(block)
    return kind == "tool_use"


def _event(kind: str, **fields: Any) -> Event:
    return Event({"type": kind, **fields}, kind)
