"""A request as plain values, whichever transport carried it."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from egressguard.destinations import Url
from egressguard.protocols.http import Fields

PUSH_TYPE = "application/x-git-receive-pack-request"

_SIGNATURE_HEADERS = frozenset(
    {"content-digest", "content-md5", "digest", "repr-digest", "signature", "x-hub-signature", "x-hub-signature-256"}
)
_AWS_SIGNED_QUERY = re.compile(r"(?:^|&)(?:X-Amz-Signature|AWSAccessKeyId)=", re.IGNORECASE)


def header_map(fields: Fields) -> dict[str, str]:
    """Values by lower-case name, with repeats joined as RFC 9110 section 5.3 says."""
    values: dict[str, str] = {}
    for raw_name, raw_value in fields:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        values[name] = f"{values[name]}, {value}" if name in values else value
    return values


@dataclass(slots=True)
class Request:
    method: str
    url: Url
    headers: Fields = ()
    typed_host: str | None = None  # as the client spelled it: normalising loses the case that a secret needs
    values: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        self.values = header_map(self.headers)

    @property
    def content_type(self) -> str:
        return self.values.get("content-type", "")

    @property
    def content_encoding(self) -> str:
        return self.values.get("content-encoding", "")

    @property
    def is_grpc(self) -> bool:
        return self.content_type.startswith("application/grpc")

    @property
    def is_websocket(self) -> bool:
        return self.method == "GET" and self.values.get("upgrade", "").lower() == "websocket"

    @property
    def is_push(self) -> bool:
        # Either sign is enough, since servers differ in which of the two they insist on.
        by_path = self.method.upper() == "POST" and unquote(self.url.path).rstrip("/").endswith("/git-receive-pack")
        return by_path or self.content_type.lower().startswith(PUSH_TYPE)

    @property
    def is_aws_signed(self) -> bool:
        return self.values.get("authorization", "").startswith(("AWS4-", "AWS ")) or bool(
            _AWS_SIGNED_QUERY.search(self.url.query)
        )

    @property
    def has_signed_body(self) -> bool:
        """Whether a signature or checksum would break if the body changed."""
        return self.is_aws_signed or not _SIGNATURE_HEADERS.isdisjoint(self.values)
