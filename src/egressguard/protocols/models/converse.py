"""Bedrock's Converse API."""

from typing import Any

from egressguard.protocols.events import Event
from egressguard.protocols.models.anthropic import Anthropic
from egressguard.protocols.models.base import refuse_unknown_call
from egressguard.protocols.models.blocks import BlockFormat
from egressguard.protocols.models.prompt import Node, Prompt


class Converse(BlockFormat):
    provider = "bedrock"
    routes = r"/converse(?:-stream)?"
    free_fields = frozenset({"input", "json", "inputSchema", "input_schema", "requestMetadata"})

    @staticmethod
    def read_node(prompt: Prompt, key: str, node: Node) -> None:
        if key == "toolUse":
            prompt.called(node.get("toolUseId"), node.get("name"))
        elif key == "toolResult":
            prompt.returned(node.get("toolUseId"), node.get("content"))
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
        blocks, changed = message.get("content") or [], False
        for index, block in enumerate(blocks):
            if use := _call_in(block):
                ruling = await self.judge(use.get("toolUseId"), use.get("name"), use.get("input"))
                if ruling.changes:
                    call = {"toolUse": {**use, "input": ruling.arguments}}
                    blocks[index], changed = {"text": ruling.refusal} if ruling.refusal else call, True
        return self._mend_stop(document) or changed

    async def read(self, event: Event) -> None:
        data = event.data
        index = data.get("contentBlockIndex")
        match event.name:
            case "contentBlockStart":
                if use := _call_in(data["start"]):
                    self.start_call(index, event, use.get("toolUseId"), use.get("name"), use.get("input"))
                elif "toolUse" in data["start"]:
                    self.provider_blocks.add(index)
            case "contentBlockDelta" if "toolUse" in data["delta"]:
                self.add_input(index, event, data["delta"]["toolUse"].get("input", ""))
            case "contentBlockDelta":
                _call_in(data["delta"])
            case "contentBlockStop":
                await self.stop_block(index)
            case "messageStop":
                self.has_ended = True
                if self._mend_stop(data):
                    event.changed()
            case "metadata":
                self._count(data.get("usage"))
            case _:
                refuse_unknown_call(data)

    def text_events(self, index: int, text: str) -> list[Event]:
        return [Event({"contentBlockIndex": index, "delta": {"text": text}}, "contentBlockDelta")]

    def call_events(self, index: int, start: Event, arguments: str) -> list[Event]:
        start.data["start"]["toolUse"].pop("input", None)
        delta = {"contentBlockIndex": index, "delta": {"toolUse": {"input": arguments}}}
        return [Event(start.data, start.name), Event(delta, "contentBlockDelta")]

    def _mend_stop(self, holder: Node) -> bool:
        if is_wrong := self.lost_every_call and holder.get("stopReason") == "tool_use":
            holder["stopReason"] = "end_turn"
        return is_wrong

    def _count(self, usage: Node | None) -> None:
        get = (usage or {}).get
        cached = (get("cacheReadInputTokens") or 0) + (get("cacheWriteInputTokens") or 0)
        self.count(input_tokens=get("inputTokens"), output_tokens=get("outputTokens"), cache_tokens=cached or None)


def _call_in(block: Node) -> Node | None:
    refuse_unknown_call({name: value for name, value in block.items() if name not in ("toolUse", "toolResult")})
    use: Node | None = block.get("toolUse")
    return use if use and use.get("type") != "server_tool_use" else None
