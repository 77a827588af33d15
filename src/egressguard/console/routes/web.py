"""What every route needs to read a request and answer it."""

import json
from datetime import datetime
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse

from egressguard.audit.read.search_terms import as_timestamp
from egressguard.core.errors import UsageError

MAX_BODY_BYTES = 4096


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return json.dumps(content, separators=(",", ":")).encode()  # escaped, since a lone surrogate has no UTF-8


class Posted(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


_Posted = TypeVar("_Posted", bound=Posted)


async def body_of(request: Request, kind: type[_Posted], expected: str) -> _Posted:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"the body is over {MAX_BODY_BYTES} bytes")
    try:
        return kind.model_validate_json(body)
    except ValidationError:
        raise UsageError(f"expected a JSON object with {expected}") from None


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
    """`since` and `until`. A date with no time stands for all of that day."""
    since, until = _moment(request, "since", "T00:00"), _moment(request, "until", "T23:59:59.999")
    if since and until and since > until:
        raise UsageError("since is later than until")
    return since, until


def _moment(request: Request, name: str, time_of_day: str) -> str | None:
    if not (text := request.query_params.get(name)):
        return None
    try:
        return as_timestamp(datetime.fromisoformat(text + time_of_day if len(text) <= 10 else text))
    except (ValueError, OverflowError):
        raise UsageError(f"{name} must be a time such as 2027-01-31T09:00:00Z") from None
