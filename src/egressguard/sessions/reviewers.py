"""Named, expiring tokens for the console."""

import hmac
from typing import NamedTuple

from egressguard.core.errors import UsageError
from egressguard.sessions.tokens import issue_token, read_token
from egressguard.state.folder import Keys

MAX_NAME_LENGTH = 64

_READ_ONLY = "read-only"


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
