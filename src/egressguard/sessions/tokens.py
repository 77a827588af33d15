"""Signed, expiring tokens: a session's for the proxy, and a reviewer's for the console."""

import base64
import hmac
import json
import math
import time
from functools import lru_cache
from typing import NamedTuple

from egressguard.core.errors import UsageError
from egressguard.state.folder import Keys

MAX_LABEL_LENGTH = 256
MAX_NAME_LENGTH = 64
DEFAULT_TTL_SECONDS = 12 * 3600

_PREFIX = "eg1"
_READ_ONLY = "read-only"
_MAX_TOKEN_LENGTH = 8192


class Claims(NamedTuple):
    session: str
    agent: str | None
    expires: int


def issue_token(key: bytes, session: str, agent: str | None = None, ttl: float = DEFAULT_TTL_SECONDS) -> str:
    if not 0 < len(session) <= MAX_LABEL_LENGTH:
        raise UsageError(f"a session's name has 1 to {MAX_LABEL_LENGTH} characters")
    claims = Claims(session, agent, math.ceil(time.time() + ttl))
    return _signed(key, _encode(json.dumps(claims, separators=(",", ":")).encode()))


def read_token(key: bytes, token: str) -> Claims | None:
    """The claims, if this key signed them. They may have expired."""
    is_shaped = token.startswith(_PREFIX) and len(token) <= _MAX_TOKEN_LENGTH and token.isascii()
    return _verify(key, token) if is_shaped else None


class Reviewer(NamedTuple):
    name: str | None = None  # None for the admin token
    read_only: bool = False
    expires: int | None = None


def reviewer_key(keys: Keys) -> bytes:
    """Of its own, so that neither an agent's token nor the admin token can stand for a name."""
    return hmac.digest(keys.token, b"reviewer", "sha256")


def issue_reviewer_token(key: bytes, name: str, ttl: float, *, read_only: bool = False) -> str:
    name = name.strip()
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise UsageError(f"a reviewer's name has 1 to {MAX_NAME_LENGTH} printable characters")
    return issue_token(key, name, _READ_ONLY if read_only else None, ttl)


def read_reviewer_token(key: bytes, token: str) -> Reviewer | None:
    """The reviewer, if this key signed the token. It may have expired."""
    claims = read_token(key, token)
    return Reviewer(claims.session, claims.agent == _READ_ONLY, claims.expires) if claims else None


@lru_cache(maxsize=1024)
def _verify(key: bytes, token: str) -> Claims | None:
    payload = token.partition(".")[2].partition(".")[0]
    if not hmac.compare_digest(token, _signed(key, payload)):
        return None
    return Claims(*json.loads(base64.urlsafe_b64decode(payload + "==")))


def _signed(key: bytes, payload: str) -> str:
    message = f"{_PREFIX}.{payload}"
    return f"{message}.{_encode(hmac.digest(key, message.encode(), 'sha256')[:24])}"


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
