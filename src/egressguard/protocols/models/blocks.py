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

    def replace(self, events: list[Event]) -> None:
        for event in self.events:
            event.instead = []
        self.events[0].instead = events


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

    def discard_block(self, index: int) -> None:
        """The provider has withdrawn it. A client that does not know of that must not be left with a call."""
        self.provider_blocks.discard(index)
        if block := self._calls.pop(index, None):
            block.replace(self.text_events(index, "The model did not finish a tool call here."))

    async def stop_block(self, index: int) -> None:
        self.provider_blocks.discard(index)
        if (block := self._calls.get(index)) is None:
            return
        text = "".join(block.pieces)
        if text and block.given:
            raise Unreadable("a tool call's input is given twice")
        ruling = await self.judge(block.id, block.name, block.given or decoded_arguments(text))
        del self._calls[index]
        if ruling.refusal:
            block.replace(self.text_events(index, ruling.refusal))
        elif ruling.changes:
            block.replace(self.call_events(index, block.events[0], dump(ruling.arguments).decode()))
