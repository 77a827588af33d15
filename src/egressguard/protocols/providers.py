"""Which provider's API a request is for, and an error in the shape that its SDKs show."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal

Provider = Literal["anthropic", "openai", "google", "bedrock"]

_HOSTS: dict[Provider, str] = {
    "anthropic": r"api\.anthropic\.com",
    "openai": r"(?:[\w-]+\.)?api\.openai\.com|chatgpt\.com",
    "google": r"(?:generativelanguage|cloudcode-pa|(?:[\w-]+-)?aiplatform|aiplatform\.\w+\.rep)\.googleapis\.com",
    "bedrock": r"bedrock(?:-runtime|-agent-runtime)?(?:-fips)?\.[a-z]{2}-[\w-]+\.amazonaws\.com",
}
# A gateway or a local model is known by these alone.
_ROUTES: dict[Provider, re.Pattern[str]] = {
    "openai": re.compile(r"/chat/completions$|/v1/responses$"),
    "google": re.compile(r":(?:streamG|g)enerateContent$"),
}
_ANTHROPIC_TYPES = {400: "invalid_request_error", 403: "permission_error", 413: "request_too_large"}
_GOOGLE_STATUSES = {400: "INVALID_ARGUMENT", 403: "PERMISSION_DENIED", 429: "RESOURCE_EXHAUSTED", 500: "INTERNAL"}
_BEDROCK_TYPES = {400: "ValidationException", 403: "AccessDeniedException", 429: "ThrottlingException"}


@lru_cache(maxsize=1024)
def provider_at(host: str) -> Provider | None:
    return next((provider for provider, hosts in _HOSTS.items() if re.fullmatch(hosts, host)), None)


def provider_of(host: str, path: str, headers: Mapping[str, str]) -> Provider | None:
    if "/oauth/" in path:  # RFC 6749 section 5.2 has `error` as text
        return None
    if "anthropic-version" in headers:
        return "anthropic"
    return next((provider for provider, route in _ROUTES.items() if route.search(path)), None) or provider_at(host)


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
