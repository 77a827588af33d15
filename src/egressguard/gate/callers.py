"""Who is asking, where a listener may have one known client, and an issuer's keys may have to be fetched."""

import asyncio
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from egressguard.gate.calls import Arrival
from egressguard.policy import Policy
from egressguard.sessions.identity import Identity, identify, jwt_in
from egressguard.sessions.tokens import Claims, read_token

if TYPE_CHECKING:
    from egressguard.sessions.issuers import Issuers

_KEYS_SECONDS = 2  # how long a client waits for its issuer's keys


class Callers:
    def __init__(
        self, token_key: bytes, only_token: str = "", ca_file: Path | None = None, parent: str | None = None
    ) -> None:
        """With `only_token`, every request is that token's, whatever it says. The last two are for reaching issuers."""
        self._token_key, self._only_token, self._ca_file, self._parent = token_key, only_token, ca_file, parent

    def identify(self, arrival: Arrival, policy: Policy) -> Identity:
        """Raises NotIdentified."""
        return identify(arrival.client, arrival.labels, policy, self._token_key, self._only_token, self._verify_jwt)

    def wait_for_keys(self, arrival: Arrival, policy: Policy) -> asyncio.Future[Any] | None:
        """What to wait for before `identify`, if the caller's key is on its way."""
        if self._only_token or not policy.identity.issuers or not (token := jwt_in(arrival.labels)):
            return None
        if fetch := self._issuers.awaited(token, policy.identity.issuers):
            return asyncio.ensure_future(asyncio.wait([asyncio.wrap_future(fetch)], timeout=_KEYS_SECONDS))
        return None

    def only_client(self, arrival: Arrival) -> Identity | None:
        """For the record of a request that is refused before it is identified."""
        claims = read_token(self._token_key, self._only_token)
        if claims is None:
            return None
        session = claims.session
        return Identity("token", session, None, None, None, arrival.client, f"session:{session}", user=claims.user)

    def _verify_jwt(self, token: str, policy: Policy) -> Claims:
        return self._issuers.verify(token, policy.identity.issuers)

    @cached_property
    def _issuers(self) -> "Issuers":
        from egressguard.sessions.issuers import Issuers

        return Issuers(self._ca_file, self._parent)
