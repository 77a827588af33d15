"""The framings that carry JSON events. Each event keeps the bytes that it came in, so it can go on unchanged."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from egressguard.content.decoding.json_text import MAX_JSON_VALUES, limit_values, parse_json
from egressguard.content.errors import Unreadable

MISSHAPEN = (TypeError, AttributeError, LookupError, ValueError, RecursionError)

_END_OF_EVENT = re.compile(rb"(?:\r\n|\n|\r(?!\n))(?:\r\n|\n|\r)")
USUAL_EVENT = re.compile(rb"(?:event: ([\w.]+)\n)?data: (\{[^\r\n]*)\n\n")
_BEFORE_ELEMENT = re.compile(r"\s*[\[,]\s*")
_BOM = b"\xef\xbb\xbf"
_LONG_ELEMENT_BYTES = 256 * 1024
_DECODER = json.JSONDecoder()


def load(text: bytes | str, what: str) -> Any:
    try:
        return parse_json(text)
    except (ValueError, RecursionError):
        raise Unreadable(f"{what} is cut off, nested too deeply or not valid JSON") from None


def load_unambiguous(text: bytes | str, what: str) -> Any:
    """For what an agent wrote: servers differ in which of two fields with one name they take."""

    def members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise Unreadable(f"{what} has two fields with one name")
        return found

    try:
        return parse_json(text, object_pairs_hook=members)
    except (ValueError, RecursionError):
        raise Unreadable(f"{what} is cut off, nested too deeply or not valid JSON") from None


def dump(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


@dataclass(slots=True, eq=False)
class Event:
    data: Any = None  # None if it carries no JSON, as with a comment
    name: str = ""
    raw: bytes | None = None  # None once `data` has changed, and for an event of our own
    lead: bytes = b""  # what its framing keeps in front of changed data
    instead: "list[Event] | None" = None  # what goes on in its place

    def changed(self) -> "Event":
        self.raw = None
        return self


class Reply:
    """Reads a reply on its way to the client, whole or event by event.

    Its methods raise Unreadable, or any of MISSHAPEN where a field is not what its format says.
    """

    wraps_aws_events = False
    is_unsettled = False  # it has said something that must be on record before the client has it

    async def whole(self, document: Any) -> bool:
        """Change a whole reply as needed, and say whether it was changed."""
        raise NotImplementedError

    async def take(self, event: Event) -> list[Event]:
        """The events that may go on now."""
        raise NotImplementedError

    def take_words(self, name: bytes | None, text: bytes) -> bool:
        """Take an event if it has the exact shape of a piece of the model's words, and say whether it had.

        It is tried while nothing is held. Such an event goes on as it is, and one with any other field goes to `take`.
        """
        return False

    @property
    def is_holding(self) -> bool:
        """Whether a call has begun that is not yet judged."""
        return False

    def finish(self) -> None:
        """The stream has ended."""

    def heartbeat(self) -> Event:
        return Event()

    def error(self, status: int, code: str, message: str) -> Event | None:
        """What ends a stream that can't go on, in the format's own words."""
        return None


class Framing:
    """By itself, a WebSocket's: each piece is one event."""

    def __init__(self) -> None:
        self.pending = bytearray()

    def feed(self, data: bytes) -> Iterable[Event]:
        yield Event(load(data, "a message"), raw=data)

    def finish(self) -> Iterator[Event]:
        """Raises Unreadable if an event is cut off."""
        yield from ()

    def encode(self, event: Event) -> bytes:
        return dump(event.data)

    def heartbeat(self, event: Event) -> bytes:
        """Bytes that a client ignores. `event` is what the reply's format offers for that."""
        return self.encode(event)

    def last_words(self, event: Event) -> bytes:
        return self.encode(event)


class ServerSentEvents(Framing):
    def __init__(self) -> None:
        super().__init__()
        self._line_end = b"\n"

    def feed(self, data: bytes) -> Iterable[Event]:
        event = None if self.pending else _usual_event(data)
        return [event] if event else self._split(data)

    def _split(self, data: bytes) -> Iterator[Event]:
        pending, start = self.pending, 0
        position = max(0, len(pending) - 3)
        pending += data
        while (end := _END_OF_EVENT.search(pending, position)) and not (
            end[0] == b"\r\n\r" and end.end() == len(pending)
        ):
            self._line_end = b"\r\n" if end[0] == b"\r\n\r\n" else b"\n"
            yield _read_event(bytes(pending[start : end.end()]))
            start = position = end.end()
        del pending[:start]

    def finish(self) -> Iterator[Event]:
        if self.pending:  # some clients take an event that lacks its blank line
            yield _read_event(bytes(self.pending))

    def encode(self, event: Event) -> bytes:
        if event.data is None:
            return b":" + 2 * self._line_end
        name = [b"event: " + event.name.encode()] if event.name else []
        return self._line_end.join([*name, *event.lead.splitlines(), b"data: " + dump(event.data), b"", b""])


def _usual_event(piece: bytes) -> Event | None:
    """A call's input comes one event to a piece, up to thousands of times. This is five times as quick.

    None leaves it to `_read_event`.
    """
    if len(piece) > MAX_JSON_VALUES:
        return None
    usual = USUAL_EVENT.fullmatch(piece)
    try:
        return usual and Event(from_json(usual[2]), (usual[1] or b"").decode(), piece)
    except ValueError:  # this parser is quicker than json, and stricter
        return None


def as_list(value: Any) -> list[Any]:
    """For JSON that may hold one value or a list of them."""
    return value if isinstance(value, list) else [value]


def _read_event(raw: bytes) -> Event:
    event = Event(raw=raw)
    lines, strays = [], []
    for line in raw.removeprefix(_BOM).splitlines():
        field, _, value = line.partition(b":")
        if field == b"data":
            lines.append(value)
        elif field == b"event":
            event.name = value.strip().decode(errors="replace")
        elif field in (b"id", b"retry"):
            event.lead += line + b"\n"
        elif field:
            strays.append(line)  # Gemini reports an error as bare JSON, and its SDK reads any such lines
    if not lines and len(strays) == 1 and strays[0].startswith(b"error:"):  # as llama.cpp ends a stream
        event.name, strays = "error", [strays[0].removeprefix(b"error:")]
    if not lines or any(b"{" in line for line in strays):
        lines += strays
    text = b"\n".join(lines)
    if b"{" in text:
        event.data = load(text, "an event")
    elif text.strip() == b"[DONE]":
        event.name = "[DONE]"
    return event


class JsonArray(Framing):
    """One array, whose elements arrive one by one. They can be changed, but none can be added or left out."""

    _unfinished_bytes = 0

    def feed(self, data: bytes) -> Iterator[Event]:
        self.pending += data
        # Each try reads the element from its start, so a long one is tried only as it grows by a quarter.
        is_due = b"}" in data
        if self._unfinished_bytes > _LONG_ELEMENT_BYTES:
            is_due = len(self.pending) > 1.25 * self._unfinished_bytes
        if is_due:
            yield from self._elements()

    def _elements(self) -> Iterator[Event]:
        text, start = self.pending.decode("latin-1"), 0  # so that a position in the text is one in the bytes
        limit_values(text)
        while (lead := _BEFORE_ELEMENT.match(text, start)) and text.startswith("{", lead.end()):
            try:
                _, end = _DECODER.raw_decode(text, lead.end())
            except (ValueError, RecursionError):
                break
            element = load(bytes(self.pending[lead.end() : end]), "an element")
            yield Event(element, raw=bytes(self.pending[start:end]), lead=lead[0].encode("latin-1"))
            start = end
        del self.pending[:start]
        self._unfinished_bytes = len(self.pending)

    def finish(self) -> Iterator[Event]:
        yield from self._elements()
        if b"".join(self.pending.split()) not in (b"]", b"[]"):
            raise Unreadable("the reply's array is cut off or not valid JSON")
        yield Event(raw=bytes(self.pending))

    def encode(self, event: Event) -> bytes:
        return event.lead + dump(event.data)

    def heartbeat(self, event: Event) -> bytes:
        return b"\n"

    def last_words(self, event: Event) -> bytes:
        return b",%s]" % dump(event.data)
