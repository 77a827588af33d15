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

Restore = Callable[[str, bool], Awaitable[str]]  # given a text, and whether it is a patch


class TextEdits(Reply):
    """A stream is held whole, since an agent would write the first half of a file whose second half was refused."""

    def __init__(self, reply: Format, restore: Restore) -> None:
        self._reply, self._restore = reply, restore
        self.wraps_aws_events = reply.wraps_aws_events
        self._held: list[Event] = []
        self._pieces: list[tuple[Event, Node, str]] = []  # of the streamed text, each with its field

    @property
    def is_holding(self) -> bool:
        return bool(self._pieces) or self._reply.is_holding

    async def whole(self, document: Any) -> bool:
        is_changed = await self._reply.whole(document)
        for node, field, _ in list(_texts_in(document)):
            is_changed |= await self._restore_at([(Event(), node, field)])
        return is_changed

    async def take(self, event: Event) -> list[Event]:
        for item in await self._reply.take(event):
            self._held.append(item)
            for node, field, is_piece in list(_texts_in(item.data)):
                if is_piece:
                    self._pieces.append((item, node, field))
                else:
                    await self._restore_at([(item, node, field)])
        self.is_unsettled = self._reply.is_unsettled
        if self._pieces and not self._reply.has_ended:
            return []
        await self._restore_at(self._pieces)
        ready, self._held, self._pieces = self._held, [], []
        return ready

    def finish(self) -> None:
        self._reply.finish()

    def heartbeat(self) -> Event:
        return self._reply.heartbeat()

    def error(self, status: int, code: str, message: str) -> Event | None:
        return self._reply.error(status, code, message)

    async def _restore_at(self, pieces: list[tuple[Event, Node, str]]) -> bool:
        """A marker may be split over pieces, so if the text changes, the first gets all of it."""
        given = "".join(node[field] for _, node, field in pieces)
        if not given:
            return False
        # An agent asks for the rest of a reply that was cut short, and would join the two halves of a marker.
        text = await self._restore(_CUT_MARKER.sub("", given), bool(_PATCH_START.search(given)))
        if text == given:
            return False
        for event, node, field in pieces:
            node[field], text = text, ""
            event.changed()
        return True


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
