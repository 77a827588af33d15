"""What Anthropic's and Bedrock's streams share: numbered blocks, of which a call's input comes in pieces."""

from dataclasses import dataclass, field
from typing import Any

from egressguard.content.errors import Unreadable
from egressguard.protocols.events import Event, dump
from egressguard.protocols.models.base import Format, Judge, decoded_arguments


@dataclass(slots=True)
class _Block:
    id: object
    name: object
    given: Any  # the input, if it came with the block's start
    events: list[Event]
    pieces: list[str] = field(default_factory=list)


class BlockFormat(Format):
    def __init__(self, judge: Judge) -> None:
        super().__init__(judge)
        self._calls: dict[int, _Block] = {}
        self.provider_blocks: set[int] = set()  # open blocks of tools that the provider runs itself

    def text_events(self, index: int, text: str) -> list[Event]:
        """A text block, up to its stop."""
        raise NotImplementedError

    def call_events(self, index: int, start: Event, arguments: str) -> list[Event]:
        raise NotImplementedError

    @property
    def is_holding(self) -> bool:
        return bool(self._calls)

    def abandon(self) -> None:
        self._calls.clear()

    def start_call(self, index: int, event: Event, id: object, name: object, given: Any = None) -> None:
        if index in self._calls:
            raise Unreadable("two tool calls share one place in the reply")
        self._calls[index] = _Block(id, name, given, [event])

    def add_input(self, index: int, event: Event, piece: str) -> None:
        if block := self._calls.get(index):
            block.events.append(event)
            block.pieces.append(piece)
        elif index not in self.provider_blocks:
            raise Unreadable("a piece of a tool call's input belongs to no open call")

    async def stop_block(self, index: int) -> None:
        self.provider_blocks.discard(index)
        if (block := self._calls.get(index)) is None:
            return
        text = "".join(block.pieces)
        if text and block.given:
            raise Unreadable("a tool call's input is given twice")
        ruling = await self.judge(block.id, block.name, block.given or decoded_arguments(text))
        del self._calls[index]
        if not ruling.changes:
            return
        start = block.events[0]
        for event in block.events:
            event.instead = []
        if ruling.refusal:
            start.instead = self.text_events(index, ruling.refusal)
        else:
            start.instead = self.call_events(index, start, dump(ruling.arguments).decode())
