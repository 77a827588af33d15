"""The interface of a model format. A format turns bytes into calls and back, and does no I/O."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from egressguard.content.errors import Unreadable
from egressguard.protocols.aws_events import EXCEPTION
from egressguard.protocols.events import Event, Reply, load
from egressguard.protocols.models.prompt import Declared, Node, Prompt, nodes
from egressguard.protocols.providers import Provider, error_fields

_CALL_TYPE = re.compile(r"(?:tool_use|_call)$")
_CALL_FIELD = re.compile(r"(?i)(?:tool|function)_?(?:use|calls?)$")
# These describe tools, count their use or repeat the request.
_QUOTED = frozenset(
    ["tools", "tool_choice", "parameters", "schema", "input_schema", "output_schema", "metadata", "usage", "input"]
)


@dataclass(frozen=True, slots=True)
class Malformed:
    """Arguments that are cut short or not valid JSON. Clients repair them in different ways, so none may get them."""

    text: str


class ModelCall(NamedTuple):
    id: str
    name: str
    arguments: Any  # decoded, or Malformed; text for a tool that takes free-form input


class Ruling(NamedTuple):
    """With no field, the call goes on as it is."""

    arguments: Any = None  # it goes on with these
    refusal: str = ""  # why it is refused. Unless `arguments` report that, this text goes on in its place
    carrier: Declared | None = None  # it goes on as a call of this other tool

    @property
    def changes(self) -> bool:
        return self.arguments is not None or bool(self.refusal)

    @property
    def removes(self) -> bool:
        return self.arguments is None and bool(self.refusal)

    def name_for(self, name: Any) -> Any:
        if self.carrier:
            return self.carrier.name
        return name


Judge = Callable[[ModelCall], Awaitable[Ruling]]


@dataclass(slots=True)
class Usage:
    """The counts are the provider's own. The first four do not overlap, and add up to the total."""

    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_tokens: int | None = None  # only if the provider leaves them out of the input
    thinking_tokens: int | None = None  # only if it leaves them out of the output
    cache_read_tokens: int | None = None  # these two have prices of their own, and are part of the counts above
    cache_write_tokens: int | None = None
    cache_write_1h_tokens: int | None = None  # the part of those that is kept for an hour, at a higher price
    # Where the provider ran several passes, each is priced by itself. An advisor's has another model.
    steps: list["Usage"] = field(default_factory=list, compare=False)

    @property
    def total(self) -> int:
        return sum(filter(None, (self.input_tokens, self.output_tokens, self.cache_tokens, self.thinking_tokens)))


class Format(Reply):
    """An instance reads one reply."""

    provider: ClassVar[Provider]
    routes: ClassVar[str]  # a regex for the end of a path whose reply may hold calls
    prompt_routes: ClassVar[str] = "(?!)"  # those that take the same request, and answer with no call
    spending_routes: ClassVar[str] = "(?!)"  # those of them that use tokens
    place_field: ClassVar[str] = ""  # in which an event gives the number of its block
    free_fields: ClassVar[frozenset[str]]  # hold a user's own JSON, which tells the provider nothing

    def __init__(self, judge: Judge) -> None:
        self.usage = Usage()
        self.has_ended = False
        self.is_background = False  # its counts may come only when it is fetched
        self.stored_as: list[str] = []  # the ids by which a later request may continue it
        self.owed: list[Node] = []  # what such a request must add, since the client never had some calls
        self._judge = judge
        self._queue: list[Event] = []
        self._kept = self._removed = 0
        self._gaps: list[int] = []  # the numbers of blocks that were left out

    @staticmethod
    def read_node(prompt: Prompt, key: str, node: Node) -> None:
        raise NotImplementedError

    @staticmethod
    def continues(document: Node) -> str | None:
        """The id of the conversation that a request adds to, if the provider stores it."""
        return None

    @staticmethod
    def stores_tools(document: Node) -> bool:
        """Whether the request that continues this one will declare no tools."""
        return False

    @staticmethod
    def mend_prompt(document: Node, owed: list[Node]) -> bool:
        """Make a request agree with what the provider has stored, and say whether that changed it."""
        return False

    async def read(self, event: Event) -> None:
        """Change or replace this event, or others that are still held."""
        raise NotImplementedError

    async def take(self, event: Event) -> list[Event]:
        if self.is_error(event):
            refuse_unknown_call(event.data)
            self.count_error(event.data or {})
            self.has_ended = True
            self._queue.clear()  # a call that the provider broke off
            self.abandon()
            return [event]
        self._queue.append(event)
        if event.data is not None or event.name:
            await self.read(event)
        if self.is_holding:
            return []
        ready = []
        for held in self._queue:
            if held.instead is None:
                ready.append(held)
            else:
                ready += held.instead
        self._queue.clear()
        if self._gaps:
            self._close_gaps(ready)
        return ready

    def _close_gaps(self, events: list[Event]) -> None:
        for event in events:
            place = (event.data or {}).get(self.place_field)
            if isinstance(place, int):
                event.changed().data[self.place_field] -= sum(gap < place for gap in self._gaps)

    def is_error(self, event: Event) -> bool:
        data = event.data or {}
        return event.name in ("error", EXCEPTION) or data.get("type") == "error" or bool(data.get("error"))

    def count(self, model: object = None, **counts: object) -> None:
        if model and isinstance(model, str) and model != self.usage.model:
            self.usage.model, self.is_unsettled = model, True
        for name, count in counts.items():
            if type(count) is int and 0 <= count < 2**40 and count != getattr(self.usage, name):
                setattr(self.usage, name, count)
                self.is_unsettled = True

    def count_openai(self, model: object, usage: Node | None, input: str, output: str) -> None:
        """OpenAI's two formats differ only in their words for input and output."""
        usage = usage or {}
        details = usage.get(f"{input}_tokens_details") or {}
        used, made = usage.get(f"{input}_tokens"), usage.get(f"{output}_tokens")
        self.count(
            model,
            input_tokens=used,
            output_tokens=made,
            cache_read_tokens=details.get("cached_tokens"),
            cache_write_tokens=details.get("cache_write_tokens"),
        )
        if used is not None and made is not None:  # xAI and Google have reasoning only in the total
            self.count(thinking_tokens=(usage.get("total_tokens") or 0) - used - made)

    def count_error(self, data: Node) -> None:
        """Take the token counts from an error that has them."""

    def abandon(self) -> None:
        """Forget the calls that are held."""
        raise NotImplementedError

    def finish(self) -> None:
        if self.is_holding:
            raise Unreadable("the reply is cut off in a tool call")
        if not self.has_ended:
            raise Unreadable("the reply is cut off")

    def error(self, status: int, code: str, message: str) -> Event:
        return Event(error_fields(self.provider, status, code, message))

    async def judge(self, id: object, name: object, arguments: Any) -> Ruling:
        if not isinstance(name, str) or not name:
            raise Unreadable("a tool call has no name")
        ruling = await self._judge(ModelCall(str(id or ""), name, arguments))
        if ruling.removes:
            self._removed += 1
        else:
            self._kept += 1
        return ruling

    @property
    def lost_every_call(self) -> bool:
        """If so, the reason to stop must no longer say that calls follow."""
        return self._removed > 0 and not self._kept


def decoded_arguments(text: Any) -> Any:
    if text is None:
        return {}
    if not isinstance(text, str):
        return text
    if not text.strip():
        return {}
    try:
        return load(text, "the text of a tool call's arguments")
    except Unreadable:
        return Malformed(text)


def insert_before_calls(parts: list[Node], text: Node, is_call: Callable[[Node], object]) -> None:
    """Anthropic, also behind a gateway, rejects a conversation in which text follows a call."""
    for position, part in enumerate(parts):
        if is_call(part):
            parts.insert(position, text)
            return
    parts.append(text)


def is_filled(value: Any) -> bool:
    """Servers that are written in Go send a call with every field empty where there is none."""
    if isinstance(value, dict):
        return any(value.values())
    return isinstance(value, list) and bool(value)


def refuse_unknown_call(value: Any) -> None:
    """For a part of a reply that its format does not know. It may pass unless it looks like a call."""
    for _, node in nodes(value, _QUOTED):
        kind = node.get("type")
        has_input = not node.keys().isdisjoint(("input", "arguments", "args", "action", "partial_json"))
        is_addressed = not node.keys().isdisjoint(("name", "call_id", "partial_json"))
        fields = [name for name, item in node.items() if _CALL_FIELD.search(name) and is_filled(item)]
        if fields or (has_input and is_addressed) or (isinstance(kind, str) and _CALL_TYPE.search(kind)):
            named = next(iter(fields), kind)
            raise Unreadable(f"the reply holds a kind of call that this release does not know ({str(named)[:60]})")
