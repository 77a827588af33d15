"""The interface of a model format. A format turns bytes into calls and back, and does no I/O."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from egressguard.content.errors import Unreadable
from egressguard.protocols.aws_events import EXCEPTION
from egressguard.protocols.events import Event, load
from egressguard.protocols.models.prompt import Node, Prompt, nodes
from egressguard.protocols.providers import Provider, error_fields
from egressguard.protocols.replies import Reply

_CALL_TYPE = re.compile(r"(?:tool_use|_call)$")
_CALL_FIELD = re.compile(r"(?i)(?:tool|function)_?(?:use|calls?)$")
# These describe tools, count their use or repeat the request.
_QUOTED = frozenset(
    ["tools", "tool_choice", "parameters", "schema", "input_schema", "output_schema", "metadata", "usage", "input"]
)


class ModelCall(NamedTuple):
    id: str
    name: str
    arguments: Any  # decoded; text for a tool that takes free-form input


class Ruling(NamedTuple):
    """With neither field, the call goes on as it is."""

    arguments: Any = None  # it goes on with these
    refusal: str = ""  # this text goes on in its place

    @property
    def changes(self) -> bool:
        return self.arguments is not None or bool(self.refusal)


Judge = Callable[[ModelCall], Awaitable[Ruling]]


@dataclass(slots=True)
class Usage:
    """The counts are the provider's own. The last two are those that it leaves out of the first two."""

    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_tokens: int | None = None
    thinking_tokens: int | None = None

    @property
    def total(self) -> int:
        return sum(filter(None, (self.input_tokens, self.output_tokens, self.cache_tokens, self.thinking_tokens)))


class Format(Reply):
    """An instance reads one reply."""

    provider: ClassVar[Provider]
    routes: ClassVar[str]  # a regex for the end of a path whose reply may hold calls
    prompt_routes: ClassVar[str] = "(?!)"  # those that take the same request, and answer with no call
    free_fields: ClassVar[frozenset[str]]  # hold a user's own JSON, which tells the provider nothing

    def __init__(self, judge: Judge) -> None:
        self.usage = Usage()
        self.has_ended = False
        self.owed: dict[str, list[Node]] = {}  # by a stored conversation's id, what its next request must add
        self._judge = judge
        self._queue: list[Event] = []
        self._kept = self._removed = 0

    @classmethod
    def read_prompt(cls, document: Any) -> Prompt:
        prompt = Prompt()
        for key, node in nodes(document, cls.free_fields):
            cls.read_node(prompt, key, node)
        return prompt

    @staticmethod
    def read_node(prompt: Prompt, key: str, node: Node) -> None:
        raise NotImplementedError

    @staticmethod
    def continues(document: Node) -> str | None:
        """The id of the conversation that a request adds to, if the provider stores it."""
        return None

    @staticmethod
    def mend_prompt(document: Node, owed: list[Node]) -> bool:
        """Make a request agree with what the provider has stored, and say whether that changed it."""
        return False

    async def read(self, event: Event) -> None:
        """Change or replace this event, or others that are still held."""
        raise NotImplementedError

    async def take(self, event: Event) -> list[Event]:
        if event.data is not None and self.is_error(event):
            refuse_unknown_call(event.data)
            self.count_error(event.data)
            self.has_ended = True
            self._queue.clear()  # a call that the provider broke off
            self.abandon()
            return [event]
        self._queue.append(event)
        if event.data is not None or event.name:
            await self.read(event)
        if self.is_holding:
            return []
        ready, self._queue = self._queue, []
        return [each for item in ready for each in ([item] if item.instead is None else item.instead)]

    def is_error(self, event: Event) -> bool:
        return event.name in ("error", EXCEPTION) or event.data.get("type") == "error" or bool(event.data.get("error"))

    def count(self, model: object = None, **counts: object) -> None:
        if model and isinstance(model, str) and model != self.usage.model:
            self.usage.model, self.is_unsettled = model, True
        for name, count in counts.items():
            if type(count) is int and 0 <= count < 2**40 and count != getattr(self.usage, name):
                setattr(self.usage, name, count)
                self.is_unsettled = True

    def count_error(self, data: Node) -> None:
        """Take the token counts from an error that has them."""

    def abandon(self) -> None:
        """Forget the calls that are held."""
        raise NotImplementedError

    def finish(self) -> None:
        if self.is_holding or not self.has_ended:
            raise Unreadable(f"the reply is cut off{' in a tool call' if self.is_holding else ''}")

    def error(self, status: int, code: str, message: str) -> Event:
        return Event(error_fields(self.provider, status, code, message))

    async def judge(self, id: object, name: object, arguments: Any) -> Ruling:
        if not isinstance(name, str) or not name:
            raise Unreadable("a tool call has no name")
        ruling = await self._judge(ModelCall(str(id or ""), name, arguments))
        self._removed += bool(ruling.refusal)
        self._kept += not ruling.refusal
        return ruling

    @property
    def lost_every_call(self) -> bool:
        """If so, the reason to stop must no longer say that calls follow."""
        return self._removed > 0 and not self._kept


def decoded_arguments(text: Any) -> Any:
    """Clients repair broken JSON in different ways, so it can't be judged."""
    if not isinstance(text, str):
        return {} if text is None else text
    return load(text, "the text of a tool call's arguments") if text.strip() else {}


def is_filled(value: Any) -> bool:
    """Servers that are written in Go send a call with every field empty where there is none."""
    return any(value.values()) if isinstance(value, dict) else isinstance(value, list) and bool(value)


def refuse_unknown_call(value: Any) -> None:
    """For a part of a reply that its format does not know. It may pass unless it looks like a call."""
    for _, node in nodes(value, _QUOTED):
        kind = node.get("type")
        has_input = not node.keys().isdisjoint(("input", "arguments", "args", "action", "partial_json"))
        is_addressed = not node.keys().isdisjoint(("name", "call_id", "partial_json"))
        fields = [name for name, item in node.items() if _CALL_FIELD.search(name) and is_filled(item)]
        if fields or (has_input and is_addressed) or (isinstance(kind, str) and _CALL_TYPE.search(kind)):
            named = fields[0] if fields else kind
            raise Unreadable(f"the reply holds a kind of call that this release does not know ({str(named)[:60]})")
