"""Reads a mitmproxy request into plain values, and notes what is wrong with it as HTTP."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from mitmproxy import http
from mitmproxy.net.http.validate import validate_headers

from egressguard.core.decision import Finding, finding
from egressguard.destinations import BadDestination, Url, parse_url
from egressguard.traffic.request import Fields, Request, header_map

MAX_HEAD_BYTES = 64 * 1024

_LABEL_HEADERS = frozenset({b"x-agent-session", b"x-agent-name", b"x-agent-tool-call"})
_METHOD = re.compile(rb"[A-Za-z][A-Za-z_-]{0,31}")
_TARGET = re.compile(rb"\*|/[^\x00-\x20\x7f#]*")
_AUTHORITY = re.compile(rb"(\[[0-9A-Fa-f:.]+\]|[^\x00-\x20\x7f/?#@\\:%\[\]]+)(?::(\d{1,5})?)?")
_LINE_BREAK = re.compile(rb"[\x00\r\n]")


class Malformed(Exception):
    """The message is ours, and quotes nothing from the request."""


class Authority(NamedTuple):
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

    def as_request(self) -> Request:
        return Request("CONNECT", Url("https", self.host, self.port, "", ""), typed_host=self.typed_host)


class Intake(NamedTuple):
    request: Request | None
    labels: Mapping[str, str]
    faults: list[Finding]


def unreadable(message: str) -> Finding:
    return finding("request_unreadable", message, "request")


def head_too_large() -> Finding:
    return finding("request_too_large", f"the header block is larger than {MAX_HEAD_BYTES} bytes", "headers")


@lru_cache(maxsize=1024)
def read_authority(text: bytes) -> Authority:
    match = _AUTHORITY.fullmatch(text) if len(text) < 1024 else None
    try:
        if match is None or (match[2] and not 0 < int(match[2]) < 65536):
            raise BadDestination
        typed = match[1].decode()
        return Authority(parse_url(f"http://{typed}/").host, int(match[2]) if match[2] else None, typed)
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


def read_connect(message: http.Request) -> Tunnel:
    host, port, typed_host = read_authority(message.data.authority)
    if port is None:
        raise Malformed("a CONNECT needs a port")
    return Tunnel(host, port, typed_host, split_labels(message.headers.fields)[1])


def read_request(message: http.Request, tunnel: Tunnel | None, sni: str | None, *, tls: bool) -> Intake:
    fields, labels = split_labels(message.headers.fields)
    if tunnel:
        labels = {**tunnel.labels, **labels}
        if "proxy-authorization" in tunnel.labels:
            labels["proxy-authorization"] = tunnel.labels["proxy-authorization"]
    data = message.data
    try:
        if not _METHOD.fullmatch(data.method) or data.method.upper() == b"CONNECT":
            raise Malformed("the method is not valid here")
        if not _TARGET.fullmatch(data.path):
            raise Malformed("the request target is not a valid path")
        hosts = [value for name, value in fields if name.lower() == b"host"]
        names = [read_authority(name) for name in (data.authority, *hosts, (sni or "").encode()) if name]
        scheme, target = _destination(data.scheme, names, tunnel, tls=tls)
    except Malformed as error:
        return Intake(tunnel.as_request() if tunnel else None, labels, [unreadable(str(error))])
    path, _, query = data.path.decode(errors="surrogateescape").partition("?")
    url = Url(scheme, target.host, target.port or (443 if scheme == "https" else 80), path, query)
    faults = _header_faults(message)
    if len(hosts) > 1 or any(name.host != url.host or name.port not in (None, url.port) for name in names):
        cause = "the CONNECT or URL, the TLS server name and a single Host header must all name the same host and port"
        faults.append(finding("egress_name_mismatch", cause, "host"))
    return Intake(Request(data.method.decode(), url, fields, typed_host=target.typed_host), labels, faults)


def valid_fields(fields: Fields) -> bool:
    return not _LINE_BREAK.search(b"".join([part for field in fields for part in field]))


def _destination(scheme: bytes, names: list[Authority], tunnel: Tunnel | None, *, tls: bool) -> tuple[str, Authority]:
    if tunnel:
        return "https" if tls else "http", Authority(tunnel.host, tunnel.port, tunnel.typed_host)
    if scheme not in (b"", b"http", b"https"):
        raise Malformed("only http and https URLs can be proxied")
    if not names:
        raise Malformed("the request names no host")
    return scheme.decode() or "http", names[0]


def _header_faults(message: http.Request) -> list[Finding]:
    try:
        validate_headers(message)
    except ValueError:
        return [unreadable("a header name is not valid, or Content-Length and Transfer-Encoding are ambiguous")]
    if not valid_fields(message.headers.fields):
        return [unreadable("a header has a line break or a NUL in it")]
    if message.headers.get("transfer-encoding", "chunked").lower() != "chunked":
        return [unreadable("chunked is the only transfer coding that can be checked")]
    return []
