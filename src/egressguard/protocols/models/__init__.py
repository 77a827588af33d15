"""The formats in which agents talk to models, each known by its routes."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from egressguard.protocols.http import route_of
from egressguard.protocols.models.anthropic import Anthropic
from egressguard.protocols.models.base import Format
from egressguard.protocols.models.chat import Chat
from egressguard.protocols.models.converse import Converse
from egressguard.protocols.models.gemini import Gemini
from egressguard.protocols.models.responses import Responses

FORMATS: tuple[type[Format], ...] = (Anthropic, Chat, Responses, Gemini, Converse)

# A model's tool calls can come back from these, in a form that no format reads.
_UNREAD = re.compile(
    r"(?i)/(?:realtime|live|interactions|batches)(?:/|$)|/threads/(?:[^/]+/)?runs"
    r"|/v1/agents/sessions|/v1/sessions/[^/]+/(?:events|threads)"
    r"|BidiGenerateContent|:batchGenerateContent|Service/\w*(?:GenerateContent|RawPredict)$|bidirectional-stream$"
    r"|/api/chat$|/agentAliases/"
)
_ANY_VENDOR = re.compile(r"(?i)(?:/invoke(?:-with-response-stream)?|RawPredict)$")  # each model has its own format
_MODEL_IN_PATH = re.compile(r"/models?/(.+?)(?::\w*(?:Content|Predict)|/(?:converse|invoke)[\w-]*)$")
_THREAD_IN_PATH = re.compile(r"(?i)/messages/threads/([^/]+)/messages$")
_TOOL_FIELDS = ("tools", "toolConfig", "tool_config", "functions")


class Route(NamedTuple):
    format: type[Format] | None = None
    has_calls: bool = False  # whether `format` reads its reply
    is_unread: bool = False  # calls may come back that nothing reads
    takes_any_vendor: bool = False
    model: str | None = None
    thread: str | None = None  # the stored conversation that it adds to
    spends_tokens: bool = False
    takes_files: bool = False  # in a form, in place of JSON that names them by URL

    def given(self, document: Any) -> "Route":
        """The route as it stands for this request's body."""
        fields = fields_in(document)
        if self.format and ("anthropic_version" in fields or not self.takes_any_vendor):
            return self
        return Route(is_unread=self.is_unread or any(map(fields.get, _TOOL_FIELDS)))


@lru_cache(maxsize=1024)
def route_at(path: str) -> Route:
    path = route_of(path)
    is_unread = bool(_UNREAD.search(path))
    for format in FORMATS:
        if _ends_with(format.routes, path):
            return Route(
                format,
                has_calls=True,
                takes_any_vendor=bool(_ANY_VENDOR.search(path)),
                model=_part_of(path, _MODEL_IN_PATH),
                thread=_part_of(path, _THREAD_IN_PATH),
                spends_tokens=True,
            )
        if _ends_with(format.prompt_routes, path):
            spends_tokens = _ends_with(format.spending_routes, path)
            return Route(format, is_unread=is_unread, spends_tokens=spends_tokens, takes_files="/images/" in path)
    return Route(is_unread=is_unread)


def fields_in(document: Any) -> dict[str, Any]:
    if isinstance(document, dict):
        return document
    return {}


def _ends_with(routes: str, path: str) -> bool:
    return bool(re.search(f"(?i)(?:{routes})$", path))


def _part_of(path: str, pattern: re.Pattern[str]) -> str | None:
    found = pattern.search(path)
    return found and found[1]
