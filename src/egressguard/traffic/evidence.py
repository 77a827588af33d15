"""What a reviewer is shown of a request."""

import re
from contextlib import suppress
from hashlib import sha256

from egressguard.content.decoding.codings import decode
from egressguard.content.errors import ContentError
from egressguard.traffic.head import CREDENTIAL_NAME, METHOD_OVERRIDES
from egressguard.traffic.request import Request
from egressguard.traffic.secrets import Secrets

_CONTEXT_CHARACTERS = 500
_SEARCHED_BYTES = 1024 * 1024
_BOUNDARY = re.compile(r'multipart/.*?\bboundary="?([^";]+)', re.IGNORECASE)
# These say what is done, or to what. Others, such as a retry's count or a signature, change between attempts.
_MEANINGFUL_HEADERS = (*METHOD_OVERRIDES, "x-amz-target", "x-amz-copy-source", "soapaction", "destination")
_PARAMETER = re.compile(r"(?<=[?&])([^?&=]*)=[^&]*")


def shown_headers(request: Request) -> list[tuple[str, str]]:
    """Without the values of those that hold credentials. The rest is still to be masked."""
    return [(name, "(hidden)" if CREDENTIAL_NAME.search(name) else value) for name, value in request.values.items()]


def evidence(request: Request, body: bytes, resource: str, secrets: Secrets) -> str:
    """The request line, the headers and the body, with secrets masked."""
    lines = [f"{request.method} {_PARAMETER.sub(_without_credential, resource)}"]
    lines += [f"{name}: {value}" for name, value in shown_headers(request) if name != "host"]
    head = secrets.scanner.mask("\n".join(lines))
    return f"{head}\n\n{_body_text(request, body, secrets)}".rstrip()


def content_digest(request: Request, body: bytes, secrets: Secrets, *, has_secret: bool) -> str:
    """What tells this request from another, and stays the same when a client sends it again."""
    content_type = request.content_type
    with suppress(ContentError):
        body = decode(body, request.content_encoding, secrets.max_body_bytes)  # gzip's header has a time in it
    if boundary := _BOUNDARY.match(content_type):
        content_type = content_type.replace(boundary[1], "")
        pieces = body.split(b"--" + boundary[1].encode("latin-1"))
    else:
        pieces = [body]
    meaning = [request.method, str(request.url), content_type, *map(request.values.get, _MEANINGFUL_HEADERS)]
    if not body:
        meaning.append(request.values.get("content-length", "0"))  # all that is known of a body that will stream
    digest = sha256(b"".join(sha256(part).digest() for part in (ascii(meaning).encode(), *pieces))).hexdigest()
    # Keyed only where it must be, since proxies that share a store need not share their keys.
    return secrets.scanner.keyed(digest) if has_secret else digest


def _without_credential(parameter: re.Match[str]) -> str:
    return f"{parameter[1]}=(hidden)" if CREDENTIAL_NAME.search(parameter[1]) else parameter[0]


def _body_text(request: Request, body: bytes, secrets: Secrets) -> str:
    try:
        body = decode(body, request.content_encoding, secrets.max_body_bytes) if body else b""
    except ContentError as error:
        return f"({error})"
    text = body[:_SEARCHED_BYTES].decode(errors="replace")
    if "\0" in text:
        return f"({len(body)} bytes of binary data)"
    masked = secrets.scanner.mask(text)
    if len(body) > _SEARCHED_BYTES:
        # A secret that the cut above split would not have been masked.
        masked = f"{masked[: len(masked) // 2]}\n… and the rest of {len(body):,} bytes, which is not shown"
    secret = masked.find("[REDACTED:")
    if secret < 2 * _CONTEXT_CHARACTERS:
        return masked
    around = masked[secret - _CONTEXT_CHARACTERS : secret + _CONTEXT_CHARACTERS]
    return f"(around the first secret)\n…{around}…\n\n(the body from its start)\n{masked}"
