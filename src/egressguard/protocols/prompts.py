"""How a request to a model is known on a host that nobody has named as a model's: by its route and its shape."""

import re
from functools import lru_cache

from egressguard.content.decoding.json_text import parse_json
from egressguard.protocols.http import route_of
from egressguard.protocols.models import route_at

# No call comes back from these, but they take the same text as a conversation does.
_PLAIN_ROUTES = re.compile(r"(?i)/(?:completions|embeddings|api/generate|api/embed)$")
# With no body to go by, only a route that nothing but a model has counts.
_SURE_ROUTES = re.compile(r"/v1/re(?:sponses|altime)$|/responses/resp_|/chatcmpl-|BidiGenerateContent")
_PROMPT_FIELDS = ("input", "prompt", "request", "previous_response_id", "conversation", "tools")


@lru_cache(maxsize=1024)
def is_model_route(path: str) -> bool:
    """Other services have a /responses or an /api/chat too, so on a host that nobody named, see `is_prompt`."""
    route = route_at(path)
    return bool(route.format or route.is_unread or _PLAIN_ROUTES.search(route_of(path)))


def is_surely_model_route(path: str) -> bool:
    return bool(_SURE_ROUTES.search(route_of(path)))


def is_prompt(body: bytes) -> bool:
    """Raises TooLarge."""
    try:
        fields = parse_json(body)
    except (ValueError, RecursionError):
        return False
    if not isinstance(fields, dict):
        return False
    if isinstance(fields.get("messages"), list) or isinstance(fields.get("contents"), list):
        return True
    return "model" in fields and any(name in fields for name in _PROMPT_FIELDS)
