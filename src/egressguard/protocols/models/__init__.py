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
_TOOL_FIELDS = ("tools", "toolConfig", "tool_config", "functions")


class Route(NamedTuple):
    format: type[Format] | None = None
    has_calls: bool = False  # whether `format` reads its reply
    is_unread: bool = False  # calls may come back that nothing reads
    takes_any_vendor: bool = False
    model: str | None = None

    def given(self, document: Any) -> "Route":
        """The route as it stands for this request's body."""
        fields = document if isinstance(document, dict) else {}
        if self.format and not (self.takes_any_vendor and "anthropic_version" not in fields):
            return self
        return Route(is_unread=self.is_unread or any(map(fields.get, _TOOL_FIELDS)))


@lru_cache(maxsize=1024)
def route_at(path: str) -> Route:
    path = route_of(path)
    is_unread, model = bool(_UNREAD.search(path)), _MODEL_IN_PATH.search(path)
    for format in FORMATS:
        if re.search(f"(?i)(?:{format.routes})$", path):
            return Route(format, True, False, bool(_ANY_VENDOR.search(path)), model[1] if model else None)
        if re.search(f"(?i)(?:{format.prompt_routes})$", path):
            return Route(format, False, is_unread)
    return Route(is_unread=is_unread)
