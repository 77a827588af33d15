"""Signed, expiring tokens: a session's for the proxy, and a reviewer's for the console."""

import base64
import hmac
import json
import math
import time
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from egressguard.core.errors import UsageError
from egressguard.sessions.taints import note_key
from egressguard.state.folder import Keys
from egressguard.state.store import Store

MAX_LABEL_LENGTH = 256
MAX_NAME_LENGTH = 64
DEFAULT_TTL_SECONDS = 12 * 3600
LONGEST_TTL_SECONDS = 10 * 366 * 24 * 3600

_PREFIX = "eg1"
_READ_ONLY = "read-only"
_MAX_TOKEN_LENGTH = 8192


class Claims(NamedTuple):
    session: str
    agent: str | None
    expires: int
    user: str | None = None


def issue_token(
    key: bytes, session: str, agent: str | None = None, ttl: float = DEFAULT_TTL_SECONDS, user: str | None = None
) -> str:
    if not 0 < len(session) <= MAX_LABEL_LENGTH:
        raise UsageError(f"a session's name has 1 to {MAX_LABEL_LENGTH} characters")
    if user is not None and not (0 < len(user) <= MAX_LABEL_LENGTH and user.isprintable() and user == user.strip()):
        raise UsageError(f"a user's name has 1 to {MAX_LABEL_LENGTH} printable characters, and no space at an end")
    claims = Claims(session, agent, math.ceil(time.time() + ttl), user)
    return _seal(key, claims)


def read_token(key: bytes, token: str) -> Claims | None:
    """The claims, if this key signed them. They may have expired."""
    fields = _unseal(key, token)
    return Claims(*fields) if fields else None


def run_key(keys: Keys) -> bytes:
    """Of its own, so that a run's token opens no other proxy."""
    return hmac.digest(keys.token, b"run", "sha256")


class Reviewer(NamedTuple):
    name: str | None = None  # None for the admin token
    read_only: bool = False
    expires: int | None = None
    issued: float = 0
    users: tuple[str, ...] = ()
    roles: tuple[str, ...] = ()

    @property
    def is_confined(self) -> bool:
        return bool(self.users or self.roles)

    def may_see(self, record: Mapping[str, Any]) -> bool:
        """`record` is from the log, or an approval's fields. An agent's name for itself is no role."""
        if not self.is_confined or record.get("user") in self.users:
            return True
        return record.get("agent") in self.roles and record.get("identity") in ("token", "address")


def reviewer_key(keys: Keys) -> bytes:
    """Of its own, so that neither an agent's token nor the admin token can stand for a name."""
    return hmac.digest(keys.token, b"reviewer", "sha256")


def issue_reviewer_token(
    key: bytes, name: str, ttl: float, *, read_only: bool = False, users: Sequence[str] = (), roles: Sequence[str] = ()
) -> str:
    name, now = name.strip(), time.time()
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise UsageError(f"a reviewer's name has 1 to {MAX_NAME_LENGTH} printable characters")
    return _seal(key, [name, _READ_ONLY if read_only else None, math.ceil(now + ttl), now, users, roles])


def read_reviewer_token(key: bytes, token: str) -> Reviewer | None:
    """The reviewer, if this key signed the token. It may have expired, or been recalled."""
    fields = _unseal(key, token)
    if not fields:
        return None
    reviewer = Reviewer(*fields)  # a link of an earlier release has only the first three
    return reviewer._replace(
        read_only=fields[1] == _READ_ONLY, users=tuple(reviewer.users), roles=tuple(reviewer.roles)
    )


def recall_links(store: Store, name: str) -> None:
    """End every link that this reviewer has been given so far."""
    store.set_notes({note_key("recalled", name.strip()): str(time.time())}, LONGEST_TTL_SECONDS)


def is_recalled(store: Store, reviewer: Reviewer) -> bool:
    recalled = store.note(note_key("recalled", reviewer.name))
    return recalled is not None and reviewer.issued <= float(recalled)


def _seal(key: bytes, fields: Sequence[object]) -> str:
    token = _signed(key, _encode(json.dumps(fields, separators=(",", ":")).encode()))
    if len(token) > _MAX_TOKEN_LENGTH:
        raise UsageError(f"the token would be over {_MAX_TOKEN_LENGTH} characters; give fewer or shorter names")
    return token


def _unseal(key: bytes, token: str) -> list[Any] | None:
    is_shaped = token.startswith(_PREFIX) and len(token) <= _MAX_TOKEN_LENGTH and token.isascii()
    return _verify(key, token) if is_shaped else None


@lru_cache(maxsize=1024)
def _verify(key: bytes, token: str) -> list[Any] | None:
    payload = token.partition(".")[2].partition(".")[0]
    if not hmac.compare_digest(token, _signed(key, payload)):
        return None
    return list(json.loads(base64.urlsafe_b64decode(payload + "==")))


def _signed(key: bytes, payload: str) -> str:
    message = f"{_PREFIX}.{payload}"
    return f"{message}.{_encode(hmac.digest(key, message.encode(), 'sha256')[:24])}"


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
