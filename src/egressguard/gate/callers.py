"""Who is asking, where a listener may have one known client."""

from egressguard.gate.calls import Arrival
from egressguard.policy import Policy
from egressguard.sessions.identity import Identity, identify


class Callers:
    def __init__(self, token_key: bytes, only_session: str | None = None, its_token: str = "") -> None:
        """With `only_session`, every request is that session's, whatever it says."""
        self._token_key, self._only_session, self._its_token = token_key, only_session, its_token

    def identify(self, arrival: Arrival, policy: Policy) -> Identity:
        """Raises NotIdentified."""
        return identify(arrival.client, arrival.labels, policy, self._token_key, self._its_token)

    def only_client(self, arrival: Arrival) -> Identity | None:
        """For the record of a request that is refused before it is identified."""
        if self._only_session is None:
            return None
        return Identity("token", self._only_session, None, None, None, arrival.client, f"session:{self._only_session}")
