"""The agent holds a placeholder; the real credential joins the request on its way out."""

import base64
import binascii
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from urllib.parse import quote_from_bytes, unquote_to_bytes

from egressguard.content.secrets.kinds.catalog import PREFIXED
from egressguard.core.decision import Finding, finding
from egressguard.destinations import HostList, Url
from egressguard.policy.schema import CredentialEntry
from egressguard.protocols.http import Fields
from egressguard.traffic.lending.echo import KEPT_IN_A_PATH

# Headers and query parameters that name the account of a request. Cookies are left out: load balancers set them.
ACCOUNT_FIELD = re.compile(
    rb"authorization|(?:[\w-]*[-_])?(?:api[-_]?key|(?:auth|access|api|private|job|deploy|vault|security)[-_]token)",
    re.IGNORECASE,
)
# `Bearer X`, `DeepL-Auth-Key X`, `Token token="X"`, and `Basic X` where the real value is base64 already.
_AFTER_SCHEME = re.compile(rb'[A-Za-z][A-Za-z-]{0,31} +(?:[A-Za-z_]{1,16}=)?("?)([^\s"]+)\1')
# Passwords that some hosts expect when the token is the Basic user name.
_FILLER_PASSWORDS = (b"", b"x", b"x-oauth-basic", b"api_token")


@dataclass(frozen=True, slots=True)
class Credential:
    entry: CredentialEntry
    placeholder: bytes  # without the prefix that the agent sees
    value: bytes = field(repr=False)
    hosts: HostList
    expires: float = math.inf
    previous: bytes = field(default=b"", repr=False)

    @property
    def variable(self) -> str:
        return self.entry.placeholder_env

    def put_in(self, text: bytes, value: bytes) -> bytes:
        """Any known prefix goes with the placeholder, since the agent may have its own from before a rotation."""
        if self.placeholder not in text:
            return text
        if not prefix_of(self.value):
            return text.replace(self.placeholder, value)
        return re.sub(b"(?:%s)?%s" % (_prefixes().pattern, self.placeholder), lambda _: value, text)


def prefix_of(value: bytes) -> bytes:
    """The mark of a credential's kind, such as ghu_ or sk-ant-oat01-. Clients choose how to sign in by it."""
    found = _prefixes().match(value)
    return found[0] if found else b""


@cache
def _prefixes() -> re.Pattern[bytes]:
    marks = "|".join(kind.prefix for kind in PREFIXED if not kind.lead)
    return re.compile(f"(?:sk-ant-[a-z]{{3,5}}[0-9]{{2}}-|{marks})(?<=[-_])".encode())


def _basic_pair(value: bytes) -> bytes | None:
    if value[:6].lower() != b"basic ":
        return None
    try:
        return base64.b64decode(value[6:] + b"==")
    except binascii.Error:
        return None


def _swap(text: bytes, credentials: Sequence[Credential]) -> bytes:
    for credential in credentials:
        if credential.entry.aws_part != "SECRET_ACCESS_KEY":  # that one only signs
            text = credential.put_in(text, credential.value)
    return text


def insert_credentials(headers: Fields, credentials: Sequence[Credential]) -> Fields:
    """The headers with each placeholder replaced by its real value, inside Basic auth too."""
    if not credentials:
        return headers
    result = []
    for name, value in headers:
        pair = _basic_pair(value)
        if pair is not None and (swapped := _swap(pair, credentials)) != pair:
            result.append((name, b"Basic " + base64.b64encode(swapped)))
        else:
            result.append((name, _swap(value, credentials)))
    return result


def insert_into_target(target: bytes, credentials: Sequence[Credential]) -> bytes:
    """The same for a path and a query, where an entry asks for it."""
    path, mark, query = target.partition(b"?")
    for item in credentials:
        if "path" in item.entry.places:
            path = item.put_in(path, quote_from_bytes(item.value, KEPT_IN_A_PATH).encode())
        if "query" in item.entry.places:
            query = item.put_in(query, quote_from_bytes(item.value, "").encode())
    return path + mark + query


def unswapped_placeholders(url: Url, credentials: Sequence[Credential]) -> list[Finding]:
    return [
        finding(
            "placeholder_not_swapped",
            f"the placeholder for {item.variable} goes out unchanged, since its entry lacks `in: [{place}]`",
            "URL",
        )
        for item in credentials
        for place, text in (("path", url.path), ("query", url.query))
        if item.placeholder.decode() in text and place not in item.entry.places and not item.entry.aws_part
    ]


def _is_ours(value: bytes, credentials: Sequence[Credential]) -> bool:
    """Whether the one credential that a field presents, without its scheme or a Basic user name, is a placeholder."""
    presented = [value]
    if bare := _AFTER_SCHEME.fullmatch(value):
        presented.append(bare[2])
    if (pair := _basic_pair(value)) is not None:
        user, _, password = pair.partition(b":")
        presented.append(user if password.lower() in _FILLER_PASSWORDS else password)
    return any(not text or item.put_in(text, b"\0") == b"\0" for text in presented for item in credentials)


def foreign_credential(credentials: Sequence[Credential], where: str) -> Finding:
    variables = " or ".join(f"${credential.variable}" for credential in credentials)
    return finding("foreign_credential", f"this host takes only the credential in {variables}", where)


def foreign_credentials(headers: Fields, query: str, credentials: Sequence[Credential]) -> list[Finding]:
    """Findings for fields that would sign the request in to an account other than the policy's."""
    if not credentials or any(credential.entry.allow_other for credential in credentials):
        return []
    written = query.encode(errors="surrogateescape").split(b"&")
    parameters = [tuple(map(unquote_to_bytes, part.partition(b"=")[::2])) for part in written]
    return [
        foreign_credential(credentials, f"{place} {name.decode()}")
        for place, fields in (("header", headers), ("query", parameters))
        for name, value in fields
        if ACCOUNT_FIELD.fullmatch(name) and not _is_ours(value, credentials)
    ]
