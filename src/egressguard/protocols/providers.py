"""Which provider's API a request is for, and an error in the shape that its SDKs show."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from egressguard.policy.presets import known_models

Provider = str  # one of the shapes under `errors` in a preset

_ERRORS_BY_ROUTE = {
    "openai": re.compile(r"/chat/completions$|/v1/responses$"),
    "google": re.compile(r":(?:streamG|g)enerateContent$"),
}
_ANTHROPIC_TYPES = {400: "invalid_request_error", 403: "permission_error", 413: "request_too_large"}
_GOOGLE_STATUSES = {400: "INVALID_ARGUMENT", 403: "PERMISSION_DENIED", 429: "RESOURCE_EXHAUSTED", 500: "INTERNAL"}
_BEDROCK_TYPES = {400: "ValidationException", 403: "AccessDeniedException", 429: "ThrottlingException"}


@lru_cache(maxsize=1024)
def provider_at(host: str) -> Provider | None:
    """The shape of the errors at a host that a shipped preset knows as a model's."""
    return next((entry.errors for entry in known_models() if entry.host_list.matches(host)), None)


def provider_of(host: str, path: str, headers: Mapping[str, str]) -> Provider | None:
    if "/oauth/" in path:  # RFC 6749 section 5.2 has `error` as text
        return None
    if "anthropic-version" in headers:
        return "anthropic"
    return next((name for name, route in _ERRORS_BY_ROUTE.items() if route.search(path)), None) or provider_at(host)


def error_fields(provider: Provider, status: int, code: str, message: str) -> dict[str, Any]:
    """The top-level fields of an error's JSON. `code` is our rule's id."""
    if provider == "bedrock":
        return {"__type": _BEDROCK_TYPES.get(status, "ServiceUnavailableException"), "message": message}
    if provider == "google":
        return {"error": {"code": status, "message": message, "status": _GOOGLE_STATUSES.get(status, "UNAVAILABLE")}}
    kind = "rate_limit_error" if status == 429 else _ANTHROPIC_TYPES.get(status, "api_error")
    if provider == "openai":
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}
    return {"type": "error", "error": {"type": kind, "message": message}}
