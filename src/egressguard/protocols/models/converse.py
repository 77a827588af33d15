"""Bedrock's Converse API."""

from typing import Any

from egressguard.protocols.events import Event, dump
from egressguard.protocols.models.anthropic import Anthropic
from egressguard.protocols.models.base import ModelCall, Ruling, refuse_unknown_call
from egressguard.protocols.models.blocks import BlockFormat
from egressguard.protocols.models.prompt import Node, Prompt


class Converse(BlockFormat):
    provider = "bedrock"
    routes = r"/converse(?:-stream)?"
    place_field = "contentBlockIndex"
    free_fields = frozenset({"input", "json", "inputSchema", "input_schema", "requestMetadata"})

    @staticmethod
    def read_node(prompt: Prompt, key: str, node: Node) -> None:
        if key == "toolUse":
            prompt.called(node.get("toolUseId"), node.get("name"))
        elif key == "toolResult":
            prompt.returned(node.get("toolUseId"), node.get("content"))
        elif key == "toolSpec" and isinstance(node.get("inputSchema"), dict):
            prompt.declare(node.get("name"), node["inputSchema"].get("json", {}))
        elif key == "systemTool":
            prompt.provider_tool(node.get("name"))
        elif key in ("tools", "mcp_servers", "source"):  # additionalModelRequestFields go to the model as they are
            Anthropic.read_node(prompt, key, node)

    async def whole(self, document: Any) -> bool:
        self._count(document.get("usage"))
        message = (document.get("output") or {}).get("message")
        if message is None:
            refuse_unknown_call(document)
            return False
        is_changed = await self.judge_blocks(message.get("content") or [])
        return self.mend_stop(document, "stopReason") or is_changed

    async def read(self, event: Event) -> None:
        data: Any = event.data
        index = data.get("contentBlockIndex")
        match event.name:
            case "contentBlockStart":
                if self.call_in(data["start"]):
                    self.start_call(index, event, data["start"])
                elif "toolUse" in data["start"]:
                    self.provider_blocks.add(index)
            case "contentBlockDelta" if "toolUse" in data["delta"]:
                self.add_input(index, event, data["delta"]["toolUse"].get("input", ""))
            case "contentBlockDelta":
                self.call_in(data["delta"])
            case "contentBlockStop":
                await self.stop_block(index, event)
            case "messageStop":
                self.has_ended = True
                await self.end_blocks()
                if self.mend_stop(data, "stopReason"):
                    event.changed()
            case "metadata":
                self._count(data.get("usage"))
            case _:
                refuse_unknown_call(data)

    def call_in(self, block: Node) -> ModelCall | None:
        refuse_unknown_call({name: value for name, value in block.items() if name not in ("toolUse", "toolResult")})
        use = block.get("toolUse")
        if not use or use.get("type") == "server_tool_use":
            return None
        return ModelCall(use.get("toolUseId"), use.get("name"), use.get("input"))

    def text_block(self, text: str) -> Node:
        return {"text": text}

    def call_block(self, block: Node, ruling: Ruling) -> Node:
        use = block["toolUse"]
        return {"toolUse": {**use, "name": ruling.name_for(use["name"]), "input": ruling.arguments}}

    def text_events(self, index: int, text: str) -> list[Event]:
        return [Event({"contentBlockIndex": index, "delta": {"text": text}}, "contentBlockDelta")]

    def call_events(self, index: int, block: Node) -> list[Event]:
        arguments = dump(block["toolUse"].pop("input")).decode()
        return [
            Event({"contentBlockIndex": index, "start": block}, "contentBlockStart"),
            Event({"contentBlockIndex": index, "delta": {"toolUse": {"input": arguments}}}, "contentBlockDelta"),
        ]

    def stop_event(self, index: int) -> Event:
        return Event({"contentBlockIndex": index}, "contentBlockStop")

    def _count(self, usage: Node | None) -> None:
        get = (usage or {}).get
        self.count(
            input_tokens=get("inputTokens"),
            output_tokens=get("outputTokens"),
            cache_read_tokens=get("cacheReadInputTokens"),
            cache_write_tokens=get("cacheWriteInputTokens"),
        )
        self.count_cache()
