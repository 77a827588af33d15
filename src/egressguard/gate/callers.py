"""Who is asking, where a listener may have one known client."""

import base64
from urllib.parse import quote

from egressguard.gate.calls import Arrival
from egressguard.policy import Policy
from egressguard.sessions.identity import Identity, identify


class Callers:
    def __init__(self, token_key: bytes, default_session: str | None = None, default_token: str = "") -> None:
        self._default_token = default_token
        self._token_key, self._default_session = token_key, default_session

    def identify(self, arrival: Arrival, policy: Policy) -> Identity:
        """Raises NotIdentified."""
        labels, session = arrival.labels, self._default_session
        if session and "proxy-authorization" not in labels:
            pair = base64.b64encode(f"{quote(session, safe='')}:{self._default_token}".encode()).decode()
            labels = {**labels, "proxy-authorization": f"Basic {pair}"}
        return identify(arrival.client, labels, policy, self._token_key)
