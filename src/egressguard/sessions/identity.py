"""Who is asking. A header is only a label; a role needs a token or a listed address."""

import base64
import ipaddress
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import unquote

from egressguard.core.decision import finding
from egressguard.destinations import normalize_host
from egressguard.policy import Policy
from egressguard.sessions.tokens import LONGEST_TTL_SECONDS, MAX_LABEL_LENGTH, Claims, read_token
from egressguard.state.store import KEPT_SECONDS

_JWT_START = "eyJ"


@dataclass(frozen=True, slots=True)
class Identity:
    kind: str  # token, address, label or none
    session: str | None
    agent: str | None
    role: str | None
    tool_call: str | None
    client: str
    key: str  # what limits and approvals are keyed on
    expires: float | None = None
    label: str | None = None  # the session that it named, where that is not its token's
    user: str | None = None  # only a token gives one

    @property
    def kept_seconds(self) -> float:
        """How long its counts must last. A budget can't be renewed by waiting while the token is valid."""
        return KEPT_SECONDS + min(max(0, (self.expires or 0) - time.time()), LONGEST_TTL_SECONDS)

    @property
    def revocable_names(self) -> list[str]:
        """Revoking any of these stops it. A client with no token can change its label, but not its address."""
        names = [self.session] if self.session else []
        if self.kind != "token":
            names.append(self.client)
        return names


class NotIdentified(Exception):
    def __init__(self, rule: str, message: str) -> None:
        self.finding = finding(rule, message)


def identify(
    client: str,
    headers: Mapping[str, str],
    policy: Policy,
    token_key: bytes,
    token: str = "",
    verify_jwt: Callable[[str, Policy], Claims] | None = None,
) -> Identity:
    """`headers` has lower-case names, and values read as Latin-1. A `token` counts in place of the one in them."""
    user, password = _credentials(headers.get("proxy-authorization"))
    token = token or password
    url_session, url_tool_call = user.rsplit("~", 1) if "~" in user else (user, "")
    # As a label, a token would be logged, and grant nothing.
    if not token and (_is_jwt(url_session) or read_token(token_key, url_session)):
        raise NotIdentified("identity_invalid", "the token goes in the proxy URL's password: SESSION:TOKEN@HOST")
    session = _label(headers.get("x-agent-session") or url_session)
    tool_call = _label(headers.get("x-agent-tool-call") or url_tool_call)
    agent = _label(headers.get("x-agent-name", ""))
    role = policy.role_for_address(client)
    if token:
        claims = read_token(token_key, token)
        if claims is None and verify_jwt and policy.identity.issuers and _is_jwt(token):
            claims = verify_jwt(token, policy)
        if claims is None:
            raise NotIdentified("identity_invalid", "the password in the proxy URL is not a token of this proxy")
        if claims.expires < time.time():
            raise NotIdentified("identity_invalid", "the session's token has expired")
        if claims.agent and claims.agent not in policy.agents:
            raise NotIdentified("identity_invalid", f"the token's role {claims.agent} is not in the policy")
        role = claims.agent or role
        if agent in policy.agents:  # beside a token, this label would pass for the role
            agent = None
        key = f"session:{claims.session}"
        label = None if session == claims.session or read_token(token_key, session or "") else session
        return Identity(
            "token", claims.session, role or agent, role, tool_call, client, key, claims.expires, label, claims.user
        )
    if role is None and policy.requires_identity:
        raise NotIdentified("identity_required", "the policy requires a session token or a listed source address")
    kind = "none"
    if role:
        kind = "address"
    elif session or agent or tool_call:
        kind = "label"
    return Identity(kind, session, role or agent, role, tool_call, client, f"address:{client}")


def jwt_in(headers: Mapping[str, str]) -> str | None:
    try:
        password = _credentials(headers.get("proxy-authorization"))[1]
    except NotIdentified:
        return None
    return password if _is_jwt(password) else None


def _is_jwt(text: str) -> bool:
    return text.startswith(_JWT_START) and "." in text


def as_address(name: str) -> str | None:
    """The name as the proxy would write it, if it is a client's address."""
    try:
        return normalize_host(str(ipaddress.ip_address(name.strip("[]").partition("%")[0])))
    except ValueError:
        return None


@lru_cache(maxsize=256)
def _credentials(header: str | None) -> tuple[str, str]:
    """The user name and the password."""
    if not header:
        return "", ""
    scheme, _, value = header.strip().partition(" ")
    try:
        if scheme.lower() != "basic":
            raise ValueError
        pair = base64.b64decode(value.strip(), validate=True).decode("latin-1")
    except ValueError:
        raise NotIdentified("identity_invalid", "Proxy-Authorization is not valid Basic authentication") from None
    # A session's name may have a colon, and a token never does.
    user, colon, password = pair.rpartition(":")
    return (user, password) if colon else (pair, "")


def _label(value: str) -> str | None:
    if not value:
        return None
    text = unquote(value.encode("latin-1").decode(errors="replace"))
    if len(text) > MAX_LABEL_LENGTH:
        raise NotIdentified("request_too_large", f"a session label is longer than {MAX_LABEL_LENGTH} characters")
    return text
