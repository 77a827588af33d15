"""Puts real values back into a reply's plain text, for an agent that takes its edits from there."""

import re
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from egressguard.protocols.events import Event, Reply
from egressguard.protocols.models.base import Format
from egressguard.protocols.models.prompt import Node, nodes

_PATCH_START = re.compile(r"(?m)^(?:@@|\*\*\* Begin Patch)")
_NOT_SAID = ("tools", "tool_calls", "input", "args", "instructions", "reasoning_details", "reasoningContent", "summary")
_PIECE_HOLDERS = ("delta", "parts")
_CUT_MARKER = re.compile(r"\[(?:RED[ACTE]{0,4}|REDACTED[^\s\[\]]*)\Z")

Restore = Callable[[str, bool], Awaitable[str]]  # given whole lines, and whether they are a patch's


class TextEdits(Reply):
    """A marker may be split over many events. So each piece of text waits for the next, and gives it its open line."""

    def __init__(self, reply: Format, restore: Restore) -> None:
        self._reply, self._restore = reply, restore
        self.wraps_aws_events = reply.wraps_aws_events
        self._held: list[Event] = []  # the latest piece's event, and all since
        self._latest: tuple[Node, str] | None = None
        self._line: list[str] = []
        self._is_patch = False

    @property
    def is_holding(self) -> bool:
        return bool(self._line) or self._reply.is_holding

    async def whole(self, document: Any) -> bool:
        is_changed = await self._reply.whole(document)
        for node, field, _ in list(_texts_in(document)):
            is_changed |= await self._restore_at(node, field)
        return is_changed

    async def take(self, event: Event) -> list[Event]:
        ready: list[Event] = []
        for item in await self._reply.take(event):
            for node, field, is_piece in list(_texts_in(item.data)):
                if is_piece:
                    ready += self._held
                    self._held, self._latest = [], (node, field)
                    item.changed()
                    node[field] = await self._whole_lines(node[field])
                elif await self._restore_at(node, field):
                    item.changed()
            self._held.append(item)
        if self._latest and self._line and self._reply.has_ended:
            node, field = self._latest
            # An agent asks for the rest of a reply that was cut short, and would join the two halves of a marker.
            node[field] += await self._restored(_CUT_MARKER.sub("", "".join(self._line)))
            self._line = []
        if not self._line:
            ready += self._held
            self._held = []
        self.is_unsettled = self._reply.is_unsettled
        return ready

    def finish(self) -> None:
        self._reply.finish()

    def heartbeat(self) -> Event:
        return self._reply.heartbeat()

    def error(self, status: int, code: str, message: str) -> Event | None:
        return self._reply.error(status, code, message)

    async def _whole_lines(self, piece: str) -> str:
        lines, newline, rest = piece.rpartition("\n")
        if newline:
            lines, self._line = await self._restored("".join([*self._line, lines, newline])), []
        if rest:
            self._line.append(rest)
        return lines

    async def _restore_at(self, node: Node, field: str) -> bool:
        given = node[field]
        node[field] = await self._restored(given)
        return bool(node[field] != given)

    async def _restored(self, text: str) -> str:
        self._is_patch |= bool(_PATCH_START.search(text))
        return await self._restore(text, self._is_patch)


def _texts_in(data: Any) -> Iterator[tuple[Node, str, bool]]:
    """Where the model's words are, in any format, and whether each is a piece of a stream. Its thinking is signed."""
    for key, node in nodes(data, _NOT_SAID):
        kind = str(node.get("type"))
        if node.get("thought") or "reasoning" in kind:
            continue
        if kind == "response.output_text.delta":
            yield node, "delta", True
        for field in ("text", "content"):
            if node.get(field) and isinstance(node[field], str):
                yield node, field, key in _PIECE_HOLDERS
