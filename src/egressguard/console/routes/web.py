"""What every route needs to read a request and answer it."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from egressguard.audit.read.search_terms import timestamp_of
from egressguard.core.errors import UsageError

MAX_BODY_BYTES = 4096


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return json.dumps(content, separators=(",", ":")).encode()  # escaped, since a lone surrogate has no UTF-8


class Posted(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


_Posted = TypeVar("_Posted", bound=Posted)


def post_route(path: str, handle: Callable[[Request, _Posted], Any], kind: type[_Posted], expected: str) -> Route:
    """`handle` gets the checked body, runs in a thread, and returns what is sent as JSON."""

    async def endpoint(request: Request) -> Json:
        body = b""
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise HTTPException(413, f"the body is over {MAX_BODY_BYTES} bytes")
        try:
            posted = kind.model_validate_json(body)
        except ValidationError:
            raise UsageError(f"expected a JSON object with {expected}") from None
        return Json(await run_in_threadpool(handle, request, posted))

    return Route(path, endpoint, methods=["POST"])


def actor(request: Request) -> str:
    """Who acts, for the audit trail."""
    address = request.client.host if request.client else "unknown"
    return f"reviewer:{request.user.name} ({address})" if request.user.name else f"console:{address}"


def refuse_unknown(request: Request, *known: str) -> None:
    """A misspelt filter would otherwise look like one that matches everything."""
    if any(name not in known for name in request.query_params):
        raise UsageError(f"unknown parameter; the known ones are {', '.join(known)}")


def number(request: Request, name: str, default: int, highest: int) -> int:
    text = request.query_params.get(name) or str(default)
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= highest):
        raise UsageError(f"{name} must be a whole number from 1 to {highest}")
    return int(text)


def choice(request: Request, name: str, *choices: str) -> str:
    """The first is the default."""
    text = request.query_params.get(name) or choices[0]
    if text not in choices:
        raise UsageError(f"{name} must be {' or '.join(choices)}")
    return text


def flag(request: Request, name: str) -> bool:
    return choice(request, name, "false", "true") == "true"


def time_range(request: Request) -> tuple[str | None, str | None]:
    since, until = (timestamp_of(request.query_params.get(name) or None, name) for name in ("since", "until"))
    if since and until and since > until:
        raise UsageError("since is later than until")
    return since, until
