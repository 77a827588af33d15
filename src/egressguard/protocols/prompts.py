"""The shape of a request to a model: how one is known on any host, and where its history can be cut into pieces."""

import re
import secrets
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from egressguard.content.decoding.json_text import MAX_JSON_VALUES, parse_json
from egressguard.content.errors import Unreadable
from egressguard.content.memory import Memory
from egressguard.protocols.events import load_unambiguous
from egressguard.protocols.http import route_of
from egressguard.protocols.models import route_at

# No call comes back from these, but they take the same text as a conversation does.
_PLAIN_ROUTES = re.compile(r"(?i)/(?:completions|embeddings|api/generate|api/embed)$")
# With no body to go by, only a route that nothing but a model has counts.
_SURE_ROUTES = re.compile(r"/v1/re(?:sponses|altime)$|/responses/resp_|/chatcmpl-|BidiGenerateContent")
_PROMPT_FIELDS = ("input", "prompt", "request", "previous_response_id", "conversation", "tools")

PIECE_BYTES = 32 * 1024  # at least; a smaller piece costs more to look up than it saves
_UNSETTLED_CUTS = 2  # a cache mark moves within the last messages
_CUT_BYTES = 40  # of memory
_AFTER_A_MESSAGE = re.compile(rb"[ \t\r\n]*,?[ \t\r\n]*")


class _Histories(msgspec.Struct):
    """The fields in which the formats keep their messages. No value is built for a Raw."""

    messages: list[msgspec.Raw] | None = None
    contents: list[msgspec.Raw] | None = None
    input: list[msgspec.Raw] | str | None = None


_HISTORIES = msgspec.json.Decoder(_Histories)


class Outline(NamedTuple):
    """A request whose history has not been read."""

    document: dict[str, Any]  # with `gap` in place of the messages in `field`
    field: str
    gap: object
    cuts: list[int]  # where each piece of whole messages starts in the body, and where the last ends


@lru_cache(maxsize=1024)
def is_model_route(path: str) -> bool:
    """Other services have a /responses or an /api/chat too, so on a host that nobody named, see `is_prompt`."""
    route = route_at(path)
    return bool(route.format or route.is_unread or _PLAIN_ROUTES.search(route_of(path)))


def is_surely_model_route(path: str) -> bool:
    return bool(_SURE_ROUTES.search(route_of(path)))


def outline_of(body: bytes, memory: Memory) -> Outline | None:
    """None for a body that is small or unusual, and must be read whole. The cuts stay put as a history grows."""
    if len(body) < PIECE_BYTES:
        return None
    view, outline = memoryview(body), None
    conversation = memory.key(view[:PIECE_BYTES], "cuts")
    known, opening = memory.recall(conversation) or ([], None)
    if known and memory.key(view[: known[-1]], None) == opening:
        outline = _cut_past(body, known)
    if outline and outline.cuts[:-_UNSETTLED_CUTS] == known:
        return outline
    outline = outline or _cut(body)
    if outline and (cuts := outline.cuts[:-_UNSETTLED_CUTS]):
        memory.keep(conversation, (cuts, memory.key(view[: cuts[-1]], None)), _CUT_BYTES * len(cuts))
    return outline


def _cut_past(body: bytes, known: list[int]) -> Outline | None:
    """For a body that is the same up to the last of an earlier one's cuts."""
    rest = _cut(body[: known[0]] + body[known[-1] :])
    if not rest or rest.cuts[0] != known[0]:
        return None
    skipped = known[-1] - known[0]
    return rest._replace(cuts=known + [cut + skipped for cut in rest.cuts[1:]])


def _cut(body: bytes) -> Outline | None:
    field, messages = _history_in(body)
    if not messages:
        return None
    position = body.find(messages[0])
    cuts = [position]
    for size in map(len, messages):
        if position - cuts[-1] >= PIECE_BYTES:
            cuts.append(position)
        position = _AFTER_A_MESSAGE.match(body, position + size).end()  # type: ignore[union-attr]
    cuts.append(position)
    # msgspec takes the last of two fields with one name, and the first message may also stand somewhere else. So the
    # strict parser has to find a name that no agent can guess just where the history was taken out.
    name = secrets.token_hex(16)
    try:
        document = load_unambiguous(b'%s{"%s":0}%s' % (body[: cuts[0]], name.encode(), body[position:]), "it")
    except Unreadable:
        return None
    if document.get(field) != [{name: 0}]:
        return None
    return Outline(document, field, document[field][0], cuts)


def _history_in(body: bytes) -> tuple[str, list[Any]]:
    if len(body) > 4 * MAX_JSON_VALUES and body.count(b",") > MAX_JSON_VALUES:  # even a Raw takes memory
        return "", []
    try:
        histories = _HISTORIES.decode(body)
    except (ValueError, RecursionError):
        return "", []
    for field, messages in msgspec.structs.asdict(histories).items():
        if messages and isinstance(messages, list):
            return field, messages
    return "", []


def is_prompt(body: bytes, outline: Outline | None) -> bool:
    """Raises TooLarge."""
    try:
        fields = outline.document if outline else parse_json(body)
    except (ValueError, RecursionError):
        return False
    if not isinstance(fields, dict):
        return False
    if isinstance(fields.get("messages"), list) or isinstance(fields.get("contents"), list):
        return True
    return "model" in fields and any(name in fields for name in _PROMPT_FIELDS)
