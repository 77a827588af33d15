"""Signs again, with the real key, a request that an agent signed with a placeholder. botocore does the signing."""

import re
from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import parse_qsl, quote

from egressguard.core.decision import Finding, finding
from egressguard.protocols.http import RequestHead
from egressguard.traffic.lending.placeholders import Credential
from egressguard.traffic.request import Request

_ALGORITHM = "AWS4-HMAC-SHA256"
_SCOPE = r"([^/\s,]+)/\d{8}/([\w-]+)/([\w-]+)/aws4_request"
_AUTHORIZATION = re.compile(rf"{_ALGORITHM} Credential={_SCOPE}, ?SignedHeaders=([^\s,]+), ?Signature=[0-9a-f]{{64}}")
_CHECKSUM = re.compile("checksum|md5|digest|signature|tree-hash")
_S3_SERVICES = ("s3", "s3-outposts", "s3-object-lambda", "s3express")  # s3tables and s3vectors sign like any other
_BODY_HASH, _TOKEN = "x-amz-content-sha256", "X-Amz-Security-Token"
# By service, the actions that give their caller a way to sign in. Nearly all of STS's do, so its others are listed.
_MINTING = {
    "sts": re.compile(r"(?!(?:GetCallerIdentity|GetAccessKeyInfo|DecodeAuthorizationMessage)$)", re.IGNORECASE),
    "iam": re.compile(
        r"CreateAccessKey|(?:Create|Reset)ServiceSpecificCredential|(?:Create|Update)LoginProfile"
        r"|Upload(?:SSHPublicKey|SigningCertificate)",
        re.IGNORECASE,
    ),
}


class Signature(NamedTuple):
    key_id: str
    region: str
    service: str
    headers: str  # the names of those that are signed
    time: str
    is_in_query: bool

    @property
    def is_for_s3(self) -> bool:
        return self.service in _S3_SERVICES


class Signer(NamedTuple):
    signature: Signature
    key_id: str
    secret: Credential
    token: Credential | None

    @property
    def hashes_the_body(self) -> bool:
        return not (self.signature.is_in_query and self.signature.is_for_s3)

    @property
    def can_mint(self) -> bool:
        return self.signature.service.lower() in _MINTING

    def sign(self, head: RequestHead, body: bytes, *, is_changed: bool = False) -> None:
        """It covers the same headers and time as the agent's own signature."""
        from botocore.auth import S3SigV4Auth, SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        signature, names = self.signature, set(self.signature.headers.split(";"))
        path, _, query = head.target.decode("latin-1").partition("?")
        token = self.token.value.decode("latin-1") if self.token else None
        if signature.is_in_query:
            parts = [part for part in query.split("&") if not part.startswith("X-Amz-Signature=")]
            if token:
                parts = [part for part in parts if not part.startswith(_TOKEN)]
                parts.append(f"{_TOKEN}={quote(token, safe='')}")
            query = "&".join(parts)
            query = query.replace(f"X-Amz-Credential={signature.key_id}", f"X-Amz-Credential={self.key_id}")
        elif token:
            head.set(_TOKEN.encode(), token.encode("latin-1"))
            names.add(_TOKEN.lower())
        if is_changed and head.get(_BODY_HASH.encode()) not in (b"", b"UNSIGNED-PAYLOAD"):
            head.set(_BODY_HASH.encode(), sha256(body).hexdigest().encode())
        host = (head.get(b"host") or head.authority).decode("latin-1")
        request = AWSRequest(head.method.decode(), f"https://{host}{path}?{query}")
        for name, value in head.fields:
            if name.decode().lower() in names - {"host"}:
                request.headers.add_header(name.decode().lower(), value.decode(errors="replace"))
        request.headers["host"], request.context["timestamp"] = host, signature.time
        stated = head.get(_BODY_HASH.encode()).decode("latin-1")
        payload = stated or (sha256(body).hexdigest() if self.hashes_the_body else "UNSIGNED-PAYLOAD")
        kind = S3SigV4Auth if signature.is_for_s3 else SigV4Auth
        auth = kind(Credentials(self.key_id, self.secret.value.decode()), signature.service, signature.region)
        auth.headers_to_sign, auth.payload = lambda request: request.headers, lambda _: payload
        signed = auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request)
        if signature.is_in_query:
            head.target = f"{path}?{query}&X-Amz-Signature={signed}".encode("latin-1")
        else:
            fields = f"Credential={auth.scope(request)}, SignedHeaders={auth.signed_headers(request.headers)}"
            head.set(b"Authorization", f"{_ALGORITHM} {fields}, Signature={signed}".encode())


def signer_for(request: Request, credentials: Sequence[Credential]) -> Signer | None:
    """Where no key id is lent, the agent has the real one, which is no secret."""
    secrets = [item for item in credentials if item.entry.aws_part == "SECRET_ACCESS_KEY"]
    if not secrets or request.url.scheme != "https":
        return None
    signature = _signature_of(request)
    if signature is None:
        return None
    for secret in secrets:
        parts = {item.entry.aws_part: item for item in credentials if item.entry.aws_prefix == secret.entry.aws_prefix}
        key = parts.get("ACCESS_KEY_ID")
        if key is None or key.placeholder.decode() == signature.key_id:
            key_id = key.value.decode() if key else signature.key_id
            return Signer(signature, key_id, secret, parts.get("SESSION_TOKEN"))
    return None


def takes_another_body(request: Request, credentials: Sequence[Credential]) -> bool:
    """Whether the only seal on the body is the signature that is made again, so that a secret in it can be redacted."""
    signer = signer_for(request, credentials)
    return (
        signer is not None
        and not signer.signature.is_for_s3
        and not request.values.get(_BODY_HASH, "").startswith("STREAMING")
        and not any(_CHECKSUM.search(name) for name in request.values)
    )


def unsignable(request: Request, credentials: Sequence[Credential]) -> list[Finding]:
    """For a request that is signed with a placeholder, in a way that can't be done again."""
    signed_with = f"{request.values.get('authorization', '')} {request.url.query}"
    is_ours = any(item.entry.aws_part and item.placeholder.decode() in signed_with for item in credentials)
    if signer_for(request, credentials):
        if not request.values.get(_BODY_HASH, "").startswith("STREAMING-AWS4"):
            return []
        cause = "each chunk of its body has a signature of its own; turn the client's chunked signing off"
    elif is_ours:
        cause = "that takes Signature Version 4, HTTPS, and an entry for AWS_SECRET_ACCESS_KEY"
    else:
        return []
    return [finding("request_unreadable", f"the request can't be signed with the real AWS key: {cause}", "headers")]


def minting(request: Request, signer: Signer, body: bytes) -> list[Finding]:
    """For a request whose answer would be a real key. Every place that can name an action counts."""
    service = signer.signature.service.lower()
    form = f"{request.url.query}&{body.decode('latin-1')}"
    actions = [value.strip() for name, value in parse_qsl(form) if name.strip().lower() == "action"]
    if target := request.values.get("x-amz-target"):
        actions.append(target.rpartition(".")[2])
    if actions and not any(map(_MINTING[service].match, actions)):
        return []
    message = f"this request to AWS's {service.upper()} can give the agent a real key or login of its own"
    return [finding("credential_minting", message, "body")]


def _signature_of(request: Request) -> Signature | None:
    if found := _AUTHORIZATION.fullmatch(request.values.get("authorization", "")):
        time = request.values.get("x-amz-date")
        return Signature(found[1], found[2], found[3], found[4], time, False) if time else None
    given = dict(parse_qsl(request.url.query))
    scope = re.fullmatch(_SCOPE, given.get("X-Amz-Credential", ""))
    if not scope or given.get("X-Amz-Algorithm") != _ALGORITHM or "authorization" in request.values:
        return None
    return Signature(
        scope[1], scope[2], scope[3], given.get("X-Amz-SignedHeaders", "host"), given.get("X-Amz-Date", ""), True
    )
