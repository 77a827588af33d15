"""The store that several machines share. Each change is one script, so it is atomic."""

import math
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from egressguard.core.errors import UsageError
from egressguard.policy import Limits
from egressguard.state.folder import without_password
from egressguard.state.store import (
    FORMAT_VERSION,
    MAX_APPROVALS,
    MAX_APPROVALS_EACH,
    RATE_SECONDS,
    Store,
    StoreError,
    TooManyApprovals,
    as_key,
)

_TIMEOUT_SECONDS = 2
_PREFIX = b"egressguard:"
_REVOKED, _APPROVALS = _PREFIX + b"revoked", _PREFIX + b"approvals"
_NOTE = f"{_PREFIX.decode()}note:"

# These two scripts use the server's clock, since the proxies' clocks may differ. A limit of -1 is no limit.
_NOW = "local time = redis.call('TIME'); local now = time[1] * 1000 + math.floor(time[2] / 1000)\n"
_KEEP = (
    "local function keep(ms) if redis.call('PTTL', KEYS[1]) < ms + 0 then redis.call('PEXPIRE', KEYS[1], ms) end end"
)
_SPEND = f"""{_NOW}{_KEEP}
keep(ARGV[7])
local requests, bytes = tonumber(ARGV[1]), tonumber(ARGV[2])
local max_requests, max_bytes, rate = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local used = redis.call('HMGET', KEYS[1], 'requests', 'upload_bytes')
if requests > 0 and max_requests >= 0 and (used[1] or 0) + requests > max_requests then return 'max_requests' end
if bytes > 0 and max_bytes >= 0 and (used[2] or 0) + bytes > max_bytes then return 'max_upload_bytes' end
if requests > 0 and rate >= 0 then
    redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', now - {RATE_SECONDS * 1000})
    redis.call('ZREMRANGEBYSCORE', KEYS[2], now + 1, '+inf')
    if redis.call('ZCARD', KEYS[2]) >= rate then return 'requests_per_minute' end
    redis.call('ZADD', KEYS[2], now, ARGV[6])
    redis.call('EXPIRE', KEYS[2], {RATE_SECONDS})
end
redis.call('HINCRBY', KEYS[1], 'requests', ARGV[1])
redis.call('HINCRBY', KEYS[1], 'upload_bytes', ARGV[2])
keep(ARGV[7])
"""
_ADD = f"""{_KEEP}
local total = redis.call('INCRBY', KEYS[1], ARGV[1])
keep(ARGV[2])
return total
"""
_SWAP = f"""{_NOW}
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 'changed' end
for index, most in pairs({{[2] = {MAX_APPROVALS}, [3] = {MAX_APPROVALS_EACH}}}) do
    redis.call('ZREMRANGEBYSCORE', KEYS[index], '-inf', now)
    if ARGV[1] == '' and redis.call('ZCARD', KEYS[index]) >= most then return 'full' end
end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
for index = 2, 3 do
    redis.call('ZADD', KEYS[index], now + ARGV[3], KEYS[1])
    if redis.call('PTTL', KEYS[index]) < tonumber(ARGV[3]) then redis.call('PEXPIRE', KEYS[index], ARGV[3]) end
end
return 'done'
"""
_SWAP_NOTE = """
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return 1
"""


class RedisStore(Store):
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            # redis-py takes any other path as database 0, and a password's unescaped / or ? would be shown.
            is_database = parts.scheme == "unix" or re.fullmatch(r"(?:/[0-9]*)?/?", parts.path)
            if (
                not is_database
                or parts.fragment
                or any("@" in part.partition("=")[0] for part in parts.query.split("&"))
            ):
                raise ValueError
            self._name = without_password(url)
            self._client: Any = redis.Redis.from_url(
                url,
                decode_responses=True,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 0),  # a script that timed out may have run, and must not count twice
            )
            pool = self._client.connection_pool
            pool.connection_class(**pool.connection_kwargs)  # does not connect, and refuses an unknown option
        except (ValueError, TypeError, redis.RedisError):
            message = "expected redis://HOST:PORT/NUMBER, with redis-py's options alone and a percent-encoded password"
            raise UsageError(f"--store: the Redis URL is not valid; {message}") from None
        self._spend_script = self._client.register_script(_SPEND)
        self._add_script = self._client.register_script(_ADD)
        self._swap_script = self._client.register_script(_SWAP)
        self._swap_note_script = self._client.register_script(_SWAP_NOTE)
        self._is_checked = False

    def approval(self, slot: str) -> str | None:
        with self._redis() as client:
            document: str | None = client.get(_slot_key(slot))
            return document

    def approvals(self) -> list[str]:
        with self._redis() as client:
            keys = client.zrange(_APPROVALS, 0, -1)
            return [document for document in client.mget(keys) if document] if keys else []

    def swap_approval(self, slot: str, old: str | None, new: str, owner: str, expires: float) -> bool:
        keys = [_slot_key(slot), _APPROVALS, b"%s:%s" % (_APPROVALS, owner.encode())]
        with self._redis():
            result: str = self._swap_script(keys, [old or "", new, max(1, round((expires - time.time()) * 1000))])
        if result == "full":
            raise TooManyApprovals
        return result == "done"

    def notes(self, keys: Sequence[str]) -> list[str | None]:
        with self._redis() as client:
            return list(client.mget([_NOTE + key for key in keys])) if keys else []

    def set_notes(self, notes: Mapping[str, str | None], seconds: float) -> None:
        with self._redis() as client, client.pipeline(transaction=False) as batch:
            for key, value in notes.items():
                if value is None:
                    batch.delete(_NOTE + key)
                else:
                    batch.set(_NOTE + key, value, px=max(1, round(seconds * 1000)))
            batch.execute()

    def swap_note(self, key: str, old: str | None, new: str, seconds: float) -> bool:
        with self._redis():
            return bool(self._swap_note_script([_NOTE + key], [old or "", new, max(1, round(seconds * 1000))]))

    def add(self, key: str, amount: int, seconds: float = math.inf) -> int:
        with self._redis() as client:
            if seconds == math.inf:
                return int(client.incrby(_NOTE + key, amount))
            return int(self._add_script([_NOTE + key], [amount, math.ceil(seconds * 1000)]))

    def close(self) -> None:
        self._client.close()

    def _spend(self, key: bytes, limits: Limits, upload_bytes: int, requests: int, seconds: float) -> str | None:
        ceilings = (limits.max_requests, limits.max_upload_bytes, limits.requests_per_minute)
        arguments: list[int | bytes] = [
            requests,
            upload_bytes,
            *(-1 if most is None else most for most in ceilings),
            os.urandom(8),
            math.ceil(seconds * 1000),
        ]
        with self._redis():
            exceeded: str | None = self._spend_script(
                [_PREFIX + b"usage:" + key, _PREFIX + b"recent:" + key], arguments
            )
            return exceeded

    def usage(self, key: str) -> tuple[int, int]:
        with self._redis() as client:
            requests, upload_bytes = client.hmget(_PREFIX + b"usage:" + as_key(key), "requests", "upload_bytes")
        return int(requests or 0), int(upload_bytes or 0)

    def revoke(self, session: str) -> None:
        with self._redis() as client:
            client.sadd(_REVOKED, as_key(session))

    def unrevoke(self, session: str) -> None:
        with self._redis() as client:
            client.srem(_REVOKED, as_key(session))

    def _are_revoked(self, sessions: list[bytes]) -> list[bool]:
        with self._redis() as client:
            return [bool(answer) for answer in client.smismember(_REVOKED, sessions)]

    @contextmanager
    def _redis(self) -> Iterator[Any]:
        try:
            if not self._is_checked:
                self._check_server()
                self._is_checked = True
            yield self._client
        except redis.RedisError as error:
            self._is_checked = False
            # After a failover the same name leads to another server, and only a new connection gets there.
            self._client.connection_pool.disconnect(inuse_connections=False)
            hint = "; give --store with its password" if isinstance(error, redis.AuthenticationError) else ""
            raise StoreError(f"the store {self._name} can't be used: {error}{hint}") from None

    def _check_server(self) -> None:
        self._client.set(_PREFIX + b"format", FORMAT_VERSION, nx=True)
        if (version := self._client.get(_PREFIX + b"format")) != str(FORMAT_VERSION):
            raise redis.DataError(f"its format is {version}, and this release reads {FORMAT_VERSION}; upgrade")
        memory = {}
        with suppress(redis.ResponseError):  # a managed service's user may lack INFO
            memory = self._client.info("memory")
        if memory.get("maxmemory") and memory.get("maxmemory_policy", "noeviction") != "noeviction":
            raise redis.DataError("it may evict keys, which would reset counters; set maxmemory-policy to noeviction")


def _slot_key(slot: str) -> bytes:
    return _PREFIX + b"approval:" + as_key(slot)
