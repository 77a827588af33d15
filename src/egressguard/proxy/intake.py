"""Reads a request's head into plain values, and notes what is wrong with it as HTTP."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from egressguard.core.decision import Finding, finding
from egressguard.destinations import BadDestination, Url, parse_url
from egressguard.gate.calls import Arrival
from egressguard.protocols.http import Fields, RequestHead
from egressguard.traffic.request import Request, header_map

_LABEL_HEADERS = frozenset({b"x-agent-session", b"x-agent-name", b"x-agent-tool-call"})
_METHOD = re.compile(rb"[A-Za-z][A-Za-z_-]{0,31}")
_TARGET = re.compile(rb"\*|/[^\x00-\x20\x7f#]*")
_AUTHORITY = re.compile(rb"(\[[0-9A-Fa-f:.]+\]|[^\x00-\x20\x7f/?#@\\:%\[\]]+)(?::(\d{1,5})?)?")
_FIELD_NAME = re.compile(rb"[\w!#$%&'*+.^`|~-]+")
_LINE_BREAK = re.compile(rb"[\x00\r\n]")


class Malformed(Exception):
    """The message is ours, and quotes nothing from the request."""


class HostAndPort(NamedTuple):
    host: str
    port: int | None
    typed_host: str


@dataclass(frozen=True, slots=True)
class Tunnel:
    """What a CONNECT asked for, and who asked."""

    host: str
    port: int
    typed_host: str
    labels: Mapping[str, str]
    is_tls: bool = False
    sni: str | None = None

    def as_request(self) -> Request:
        return Request("CONNECT", Url("https", self.host, self.port, "", ""), typed_host=self.typed_host)


def unreadable(message: str) -> Finding:
    return finding("request_unreadable", message, "request")


@lru_cache(maxsize=1024)
def read_authority(text: bytes) -> HostAndPort:
    match = _AUTHORITY.fullmatch(text) if len(text) < 1024 else None
    try:
        if match is None or (match[2] and not 0 < int(match[2]) < 65536):
            raise BadDestination
        typed = match[1].decode()
        return HostAndPort(parse_url(f"http://{typed}/").host, int(match[2]) if match[2] else None, typed)
    except (BadDestination, UnicodeDecodeError):
        raise Malformed("the host or port is not valid") from None


def split_labels(fields: Fields) -> tuple[Fields, dict[str, str]]:
    """The fields that go on to the origin, and those that speak to the proxy."""
    forwarded, labels = [], []
    for field in fields:
        name = field[0].lower()
        ours = name in _LABEL_HEADERS or name.startswith((b"proxy-", b"x-egressguard-"))
        if ours or name == b"traceparent":
            labels.append(field)
        if not ours:
            forwarded.append(field)
    return forwarded, header_map(labels)


def read_tunnel(authority: bytes, fields: Fields = ()) -> Tunnel:
    host, port, typed_host = read_authority(authority)
    if port is None:
        raise Malformed("a CONNECT needs a port")
    return Tunnel(host, port, typed_host, split_labels(fields)[1])


def read_request(client: str, head: RequestHead, tunnel: Tunnel | None) -> Arrival:
    fields, labels = split_labels(head.fields)
    if tunnel and tunnel.labels:
        labels = {**tunnel.labels, **labels}
        if "proxy-authorization" in tunnel.labels:
            labels["proxy-authorization"] = tunnel.labels["proxy-authorization"]
    try:
        if not _METHOD.fullmatch(head.method) or head.method.upper() == b"CONNECT":
            raise Malformed("the method is not valid here")
        if not _TARGET.fullmatch(head.target):
            raise Malformed("the request target is not a valid path")
        hosts = [value for name, value in fields if name.lower() == b"host"]
        sni = tunnel.sni.encode() if tunnel and tunnel.sni else b""
        names = [read_authority(name) for name in (head.authority, *hosts, sni) if name]
        scheme, target = _destination(head.scheme, names, tunnel)
    except Malformed as error:
        return Arrival(client, labels, tunnel.as_request() if tunnel else None, [unreadable(str(error))])
    path, _, query = head.target.decode(errors="surrogateescape").partition("?")
    url = Url(scheme, target.host, target.port or (443 if scheme == "https" else 80), path, query)
    request = Request(head.method.decode(), url, fields, typed_host=target.typed_host)
    faults = _http2_faults(request) if head.is_http2 else []
    if len(hosts) > 1 or any(name.host != url.host or name.port not in (None, url.port) for name in names):
        cause = "the CONNECT or URL, the TLS server name and a single Host header must all name the same host and port"
        faults.append(finding("egress_name_mismatch", cause, "host"))
    return Arrival(client, labels, request, faults, head.is_http2)


def valid_fields(fields: Fields) -> bool:
    return all(_FIELD_NAME.fullmatch(name) and not _LINE_BREAK.search(value) for name, value in fields)


def _destination(scheme: bytes, names: list[HostAndPort], tunnel: Tunnel | None) -> tuple[str, HostAndPort]:
    if tunnel:
        return "https" if tunnel.is_tls else "http", HostAndPort(tunnel.host, tunnel.port, tunnel.typed_host)
    if scheme not in (b"", b"http", b"https"):
        raise Malformed("only http and https URLs can be proxied")
    if not names:
        raise Malformed("the request names no host")
    return scheme.decode() or "http", names[0]


def _http2_faults(request: Request) -> list[Finding]:
    """What HTTP/1's own syntax would have refused. The request may go on as HTTP/1."""
    if not valid_fields(request.headers):
        return [unreadable("a header's name is not valid, or its value has a line break or a NUL in it")]
    if "transfer-encoding" in request.values or not re.fullmatch(
        "[0-9]{1,18}", request.values.get("content-length", "0")
    ):
        return [unreadable("Content-Length and Transfer-Encoding are ambiguous or not valid")]
    return []
