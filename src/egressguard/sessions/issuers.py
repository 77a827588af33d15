"""A workload's own OIDC token as its identity.

An issuer's keys are fetched in a thread, and `verify` uses only what is at hand. So a request waits for an issuer only
if its token names a key that we have not seen, and not even then once the issuer is known to be down.
"""

import json
import ssl
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple
from urllib.request import HTTPRedirectHandler, HTTPSHandler, ProxyHandler, Request, build_opener

import certifi
import jwt

from egressguard.core import VERSION, log
from egressguard.core.recent import Recent
from egressguard.policy.schema import CLAIM, Issuer, safe_url
from egressguard.sessions.identity import NotIdentified
from egressguard.sessions.tokens import MAX_LABEL_LENGTH, Claims

_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)] + ["EdDSA"]
_CLOCK_SKEW_SECONDS = 60  # for a token from a clock that is ahead
_FRESH_SECONDS = 300  # then the keys are fetched again, so that a withdrawn one stops counting
_STALE_SECONDS = 24 * 3600  # how long keys outlast their issuer's outage
_RETRY_SECONDS = 2  # between fetches, however many unknown keys clients name
_FETCH_SECONDS = 5
_MAX_DOCUMENT_BYTES = 1024 * 1024
_MAX_TOKEN_LENGTH = 16 * 1024
_REMEMBERED = 4096
_CAUSES: dict[type[Exception], str] = {
    jwt.InvalidSignatureError: "the token's signature is not by its issuer's key",
    jwt.InvalidAlgorithmError: "the token's algorithm is not that of its issuer's key",
    jwt.ImmatureSignatureError: "the token is not valid yet; check the clocks",
    jwt.ExpiredSignatureError: "the session's token has expired",
}


def _refusal(cause: str) -> NotIdentified:
    return NotIdentified("identity_invalid", cause)


def _signing_keys(key_set: Any) -> list[jwt.PyJWK]:
    try:
        keys = jwt.PyJWKSet.from_dict(key_set).keys
    except jwt.PyJWKSetError:  # its own message blames the installation
        raise ValueError('no entry under "keys" is a valid key; check each one\'s kty, alg and numbers') from None
    return [key for key in keys if key.algorithm_name in _ALGORITHMS and key.public_key_use != "enc"]


class _KeySet:
    def __init__(self, issuer: Issuer, ca_file: Path | None, proxy: str | None) -> None:
        self._issuer, self._ca_file, self._proxy = issuer, ca_file, proxy
        self._keys: list[jwt.PyJWK] = []
        self._fetched_at = self._tried_at = float("-inf")
        self.fetch: Future[None] | None = None  # while one is under way
        self.failure: str | None = None  # of the last one

    def named(self, key_id: object) -> list[jwt.PyJWK]:
        """Starts a fetch if that key is not known, or the keys are old."""
        now, keys = time.monotonic(), []
        if now - self._fetched_at < _STALE_SECONDS:
            keys = [key for key in self._keys if key_id in (None, key.key_id)]
        is_wanted = not keys or now - self._fetched_at > _FRESH_SECONDS
        if is_wanted and not self.fetch and now - self._tried_at > _RETRY_SECONDS:
            self.fetch = Future()
            self.fetch.set_running_or_notify_cancel()  # so that a client that leaves can't cancel it for the others
            threading.Thread(target=self._renew, args=[self.fetch], daemon=True).start()
        return keys

    def _renew(self, done: Future[None]) -> None:
        try:
            self._keys = _signing_keys(self._read())
            self._fetched_at, self.failure = time.monotonic(), None
        except Exception as error:  # whatever the issuer sends, the known keys stay
            if not self.failure:
                source = self._issuer.jwks_file or self._issuer.url
                cause = f"not valid JSON: {error}" if isinstance(error, json.JSONDecodeError) else error
                log.warning(f"the keys of the issuer can't be read from {source}: {cause}")
            self.failure = type(error).__name__
        finally:
            self._tried_at, self.fetch = time.monotonic(), None
            done.set_result(None)

    def _read(self) -> Any:
        if self._issuer.jwks_file:
            return json.loads(Path(self._issuer.jwks_file).read_bytes())
        url = self._issuer.url
        discovered = self._get(f"{url.rstrip('/')}/.well-known/openid-configuration")
        if discovered.get("issuer") != url:
            raise ValueError(f"it calls itself {str(discovered.get('issuer'))[:200]!r}")
        return self._get(safe_url(discovered["jwks_uri"]))

    def _get(self, url: str) -> Any:
        trust = ssl.create_default_context()
        trust.load_verify_locations(certifi.where())
        if self._ca_file:
            trust.load_verify_locations(self._ca_file)
        parent = ProxyHandler({"https": self._proxy} if self._proxy else {})
        opener = build_opener(HTTPSHandler(context=trust), parent, _SafeRedirects)
        with opener.open(Request(url, headers={"User-Agent": f"egressguard/{VERSION}"}), None, _FETCH_SECONDS) as reply:
            return json.loads(reply.read(_MAX_DOCUMENT_BYTES))


class _SafeRedirects(HTTPRedirectHandler):
    def redirect_request(self, *arguments: Any) -> Request | None:
        safe_url(arguments[-1])
        return super().redirect_request(*arguments)


class _Verified(NamedTuple):
    claims: Claims
    issuers: Sequence[Issuer]  # of the policy that it was verified under
    key_set: _KeySet
    key: jwt.PyJWK


class Issuers:
    def __init__(self, ca_file: Path | None = None, proxy: str | None = None) -> None:
        self._ca_file, self._proxy = ca_file, proxy
        self._key_sets: dict[tuple[str, str | None], _KeySet] = {}
        self._verified: Recent[str, _Verified] = Recent(_REMEMBERED)

    def awaited(self, token: str, issuers: Sequence[Issuer]) -> Future[None] | None:
        """The fetch that may bring this token's key."""
        if self._known(token, issuers):
            return None
        with suppress(NotIdentified):
            key_id, entries = _entries_for(token, issuers)
            for key_set in map(self._key_set, entries):
                if not key_set.named(key_id) and not key_set.failure and (fetch := key_set.fetch):
                    return fetch
        return None

    def verify(self, token: str, issuers: Sequence[Issuer]) -> Claims:
        """By the first entry that accepts it. It may have expired since. Raises NotIdentified."""
        if claims := self._known(token, issuers):
            return claims
        key_id, entries = _entries_for(token, issuers)
        refusals = []
        for entry in entries:
            try:
                key, payload = self._decode(token, key_id, entry)
                claims = _claims_under(entry, payload)
            except NotIdentified as refusal:
                refusals.append(refusal.finding.message)
                continue
            self._verified[token] = _Verified(claims, issuers, self._key_set(entry), key)
            return claims
        raise _refusal("; ".join(dict.fromkeys(refusals)))

    def _known(self, token: str, issuers: Sequence[Issuer]) -> Claims | None:
        """A signature is checked once, and again only under a new policy or newly fetched keys."""
        known = self._verified.get(token)
        if known and known.issuers is issuers and known.key in known.key_set.named(known.key.key_id):
            return known.claims
        return None

    def _key_set(self, issuer: Issuer) -> _KeySet:
        source = issuer.url, issuer.jwks_file
        if source not in self._key_sets:
            self._key_sets[source] = _KeySet(issuer, self._ca_file, self._proxy)
        return self._key_sets[source]

    def _decode(self, token: str, key_id: object, issuer: Issuer) -> tuple[jwt.PyJWK, dict[str, Any]]:
        key_set = self._key_set(issuer)
        cause = f"the token's key is not one of {issuer.url}"
        if key_set.failure or key_set.fetch:
            cause = f"the token's key is not known, and the keys of {issuer.url} can't be read just now"
        for key in key_set.named(key_id):
            try:
                return key, jwt.decode(
                    token,
                    key,
                    [key.algorithm_name],
                    {"require": ["exp"]},
                    audience=issuer.audience,
                    issuer=issuer.url,
                    leeway=_CLOCK_SKEW_SECONDS,
                )
            except jwt.InvalidAudienceError:
                raise _refusal(f"the token's audience is not {issuer.audience}") from None
            except jwt.MissingRequiredClaimError as error:
                raise _refusal(f"the token has no claim {error.claim}") from None
            except (jwt.PyJWTError, TypeError, OverflowError) as error:
                cause = _CAUSES.get(type(error), "the token is not a valid JWT")
        raise _refusal(cause)


def _entries_for(token: str, issuers: Sequence[Issuer]) -> tuple[object, list[Issuer]]:
    """The id of the key that it names, and the policy's entries for the issuer that it names."""
    try:
        if len(token) > _MAX_TOKEN_LENGTH:
            raise ValueError
        unchecked = jwt.decode_complete(token, options={"verify_signature": False})
    except (jwt.PyJWTError, ValueError, RecursionError):
        raise _refusal("the password in the proxy URL is neither a token of this proxy nor a JWT") from None
    entries = [entry for entry in issuers if entry.url == unchecked["payload"].get("iss")]
    if not entries:
        raise _refusal("the token's issuer is not under identity.issuers")
    return unchecked["header"].get("kid"), entries


def _claims_under(issuer: Issuer, payload: dict[str, Any]) -> Claims:
    values = dict(_flattened(payload))
    for name, glob in issuer.claims.items():
        if name not in values:
            raise _refusal(f"the token has no claim {name}")
        if not any(fnmatchcase(value, glob) for value in values[name]):
            raise _refusal(f"the token's claim {name} does not match the policy")
    user = issuer.user and _filled(issuer.user, values)
    return Claims(_filled(issuer.session, values), issuer.agent, int(payload["exp"]), user)


def _flattened(claims: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, list[str]]]:
    """Nested names are joined by dots, as in kubernetes.io.pod.name."""
    for name, value in claims.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif value is not None:
            items = value if isinstance(value, list) else [value]
            yield prefix + name, [item if isinstance(item, str) else json.dumps(item) for item in items]


def _filled(pattern: str, values: dict[str, list[str]]) -> str:
    for name in CLAIM.findall(pattern):
        if len(values.get(name, ())) != 1 or not values[name][0]:
            raise _refusal(f"the token has no claim {name} with one value, which {pattern} needs")
    text = CLAIM.sub(lambda found: values[found[1]][0], pattern)
    if len(text) > MAX_LABEL_LENGTH or not text.isprintable():
        raise _refusal(f"{pattern} comes to a name that is not 1 to {MAX_LABEL_LENGTH} printable characters")
    return text
