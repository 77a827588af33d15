"""The `identity` section: who must prove who they are, and whose OIDC tokens count as proof."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator

from egressguard.policy.merges import WEIGHED
from egressguard.policy.schema import ListOf, MapOf, Name, Path, Section

CLAIM = re.compile(r"\{([^{}]+)\}")  # in the pattern for a session's or a user's name


def safe_url(text: str) -> str:
    """Whoever can change an issuer's keys on their way can be anybody."""
    parts = urlsplit(text)
    is_local = parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1")
    if not (parts.hostname and (parts.scheme == "https" or is_local)):
        raise ValueError(f"{text!r} is not an https URL")
    return text


def _narrowing(claims: dict[str, str]) -> dict[str, str]:
    if not any(glob.strip("*?") for name, glob in claims.items() if name not in ("iss", "aud")):
        raise ValueError("name a claim that only your own workloads have, since anybody can get a token from an issuer")
    return claims


def _as_text(value: object) -> object:
    """YAML reads `ref_protected: true` as a flag."""
    return str(value).lower() if isinstance(value, bool) else value


def _quoted(value: object) -> object:
    if isinstance(value, dict):
        raise ValueError('put it in quotes, as in "{actor}"')
    return value


def _pattern(text: str) -> str:
    if re.search("[{}]", CLAIM.sub("", text)):
        raise ValueError("a brace has no partner; expected text such as {repository}/{run_id}")
    return text


_NamePattern = Annotated[Name, BeforeValidator(_quoted), AfterValidator(_pattern)]


class Issuer(Section):
    url: Annotated[Name, AfterValidator(safe_url)]
    audience: Name
    claims: Annotated[MapOf[Name, Annotated[Name, BeforeValidator(_as_text)]], AfterValidator(_narrowing)]
    session: _NamePattern = "{sub}"
    user: _NamePattern | None = None
    agent: Name | None = None
    jwks_file: Path | None = None


class IdentitySection(Section):
    require: Annotated[bool | None, WEIGHED] = None
    issuers: Annotated[ListOf[Issuer], WEIGHED] = []
