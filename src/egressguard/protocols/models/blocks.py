"""What Anthropic's and Bedrock's streams share: numbered blocks, of which a call's input comes in pieces."""

from dataclasses import dataclass, field
from typing import Any

from egressguard.content.errors import Unreadable
from egressguard.protocols.events import Event
from egressguard.protocols.models.base import (
    Format,
    Judge,
    Malformed,
    ModelCall,
    Ruling,
    decoded_arguments,
    insert_before_calls,
)
from egressguard.protocols.models.prompt import Node


@dataclass(slots=True)
class _Block:
    start: Node  # the call as its first event has it
    events: list[Event]
    pieces: list[str] = field(default_factory=list)

    def replace(self, events: list[Event]) -> None:
        for event in self.events:
            event.instead = []
        self.events[0].instead = events


class BlockFormat(Format):
    def __init__(self, judge: Judge) -> None:
        super().__init__(judge)
        self._calls: dict[int, _Block] = {}
        self.provider_blocks: set[int] = set()  # open blocks of tools that the provider runs itself

    def call_in(self, block: Node) -> ModelCall | None:
        """None if the block is no call for the client."""
        raise NotImplementedError

    def text_block(self, text: str) -> Node:
        raise NotImplementedError

    def call_block(self, block: Node, ruling: Ruling) -> Node:
        """The block, changed as the ruling says."""
        raise NotImplementedError

    def text_events(self, index: int, text: str) -> list[Event]:
        """A text block, up to its stop."""
        raise NotImplementedError

    def call_events(self, index: int, block: Node) -> list[Event]:
        """A call's block, up to its stop."""
        raise NotImplementedError

    def stop_event(self, index: int) -> Event:
        raise NotImplementedError

    @property
    def is_holding(self) -> bool:
        return bool(self._calls)

    def abandon(self) -> None:
        self._calls.clear()

    async def judge_blocks(self, blocks: list[Node]) -> bool:
        """Change a whole reply's blocks as needed, and say whether they were changed."""
        mended: list[Node] = []
        for block in blocks:
            ruling = Ruling()
            if call := self.call_in(block):
                ruling = await self.judge(*call)
            if ruling.removes:
                insert_before_calls(mended, self.text_block(ruling.refusal), self.call_in)
            elif ruling.changes:
                mended.append(self.call_block(block, ruling))
            else:
                mended.append(block)
        is_changed = mended != blocks
        blocks[:] = mended
        return is_changed

    def mend_stop(self, holder: Node, field: str) -> bool:
        if not self.lost_every_call or holder.get(field) != "tool_use":
            return False
        holder[field] = "end_turn"
        return True

    def count_cache(self) -> None:
        """Both providers leave the cache out of their count of input."""
        self.count(cache_tokens=(self.usage.cache_read_tokens or 0) + (self.usage.cache_write_tokens or 0))

    def start_call(self, index: int, event: Event, block: Node) -> None:
        if index in self._calls:
            raise Unreadable("two tool calls share one place in the reply")
        self._calls[index] = _Block(block, [event])

    def add_input(self, index: int, event: Event, piece: str) -> None:
        if block := self._calls.get(index):
            block.events.append(event)
            block.pieces.append(piece)
        elif index not in self.provider_blocks:
            raise Unreadable("a piece of a tool call's input belongs to no open call")

    def discard_block(self, index: int, stop: Event) -> None:
        """The provider has withdrawn it. A client that does not know of that must not be left with a call."""
        self.provider_blocks.discard(index)
        block = self._calls.pop(index, None)
        if block and self._kept:
            block.events.append(stop)
            block.replace([])
        elif block:
            block.replace(self.text_events(index, "The model did not finish a tool call here."))

    async def stop_block(self, index: int, stop: Event) -> None:
        self.provider_blocks.discard(index)
        if block := self._calls.get(index):
            block.events.append(stop)
            await self._settle(index, decoded_arguments("".join(block.pieces)))

    async def end_blocks(self) -> None:
        """The model has stopped, so a call that is still open was cut short."""
        for index, block in list(self._calls.items()):
            await self._settle(index, Malformed("".join(block.pieces)))

    async def _settle(self, index: int, arguments: Any) -> None:
        block = self._calls[index]
        call = self.call_in(block.start)
        assert call
        if call.arguments and any(block.pieces):
            raise Unreadable("a tool call's input is given twice")
        ruling = await self.judge(call.id, call.name, call.arguments or arguments)
        del self._calls[index]
        if ruling.removes and self._kept:  # text may not follow a call, and that call has gone on
            block.replace([])
            self._gaps.append(index)
        elif ruling.removes:
            block.replace([*self.text_events(index, ruling.refusal), self.stop_event(index)])
        elif ruling.changes:
            block.replace([*self.call_events(index, self.call_block(block.start, ruling)), self.stop_event(index)])
