"""Reads and writes HTTP/1 heads. llhttp would refuse some that clients and origins really send."""

import re

from egressguard.protocols.http import Head, RequestHead, ResponseHead

MAX_REQUEST_HEAD_BYTES = 64 * 1024
MAX_RESPONSE_HEAD_BYTES = 256 * 1024
CHUNKED, UNTIL_CLOSE = -1, -2  # in place of a body's length

END_OF_HEAD = re.compile(rb"\n\r?\n")
# The repeats are possessive, since two that could take the same bytes would try every way to divide them.
_REQUEST_LINE = re.compile(rb"(\S++) ++(?:([A-Za-z]++)://([^/?\s]++))?(\S*+) ++(HTTP/\d\.\d) *+\r?\n")
_STATUS_LINE = re.compile(rb"(HTTP/1\.\d) ++([1-9]\d\d)(?: ++([^\r\n]*+))?\r?\n")
_NAME = rb"[\w!#$%&'*+.^`|~-]++"
_FIELD = re.compile(rb"^(%s):[ \t]*+((?:[^\0\r\n]*[^\0\s])?)[ \t]*+\r?\n" % _NAME, re.MULTILINE)
_FOLD = re.compile(rb"\r?\n[ \t]+")
_SPACE_BEFORE_COLON = re.compile(rb"^(%s)[ \t]+:" % _NAME, re.MULTILINE)
_LENGTH = re.compile(rb"[0-9]{1,18}")


def read_request_head(block: bytes) -> tuple[RequestHead, int, bool]:
    """The head, its body's length, and whether the connection ends with it. Raises ValueError, in our own words."""
    line = _REQUEST_LINE.match(block)
    fields = _FIELD.findall(block, line.end()) if line else []
    if line is None or len(fields) != block.count(b"\n") - 2:
        raise ValueError("the request line or a header is not valid HTTP")
    method, scheme, authority, target, version = line.groups(b"")
    if not version.startswith(b"HTTP/1."):
        raise ValueError("HTTP/2 can cross the proxy only inside TLS")
    if method == b"CONNECT":
        authority, target = authority or target, b""
    elif authority and not target.startswith(b"/"):
        target = b"/" + target
    lengths, codings, closes = _framing(fields, version)
    if (
        len(lengths) + len(codings) > 1
        or not all(map(_LENGTH.fullmatch, lengths))
        or (codings and version == b"HTTP/1.0")
    ):
        raise ValueError("Content-Length and Transfer-Encoding are ambiguous or not valid")
    if codings and codings != [b"chunked"]:
        raise ValueError("chunked is the only transfer coding that can be checked")
    length = CHUNKED if codings else 0
    if lengths:
        length = int(lengths[0])
    return RequestHead(version, fields, method, scheme.lower(), authority, target), length, closes


def read_response_head(block: bytes, *, answers_head: bool) -> tuple[ResponseHead, int, bool]:
    """The same for a response. A sloppy head that clients accept is made valid (RFC 9112 sections 5 and 6.3)."""
    line = _STATUS_LINE.match(block)
    if line is None:
        raise ValueError("the response's head is not valid HTTP")
    fields = _FIELD.findall(block, line.end())
    if len(fields) != block.count(b"\n") - 2:
        fields = _FIELD.findall(_SPACE_BEFORE_COLON.sub(rb"\1:", _FOLD.sub(b" ", block[line.end() :])))
    head = ResponseHead(line[1], fields, int(line[2]), line[3] or b"")
    lengths, codings, closes = _framing(fields, head.version)
    length = UNTIL_CLOSE
    if codings:
        named = list(dict.fromkeys(name.strip() for name in b",".join(codings).split(b",")))
        if codings != named:
            head.set(b"transfer-encoding", b", ".join(named))
        length = CHUNKED if named[-1] == b"chunked" else UNTIL_CLOSE
        if lengths:
            head.remove(b"content-length")
            closes = True  # what follows on this connection can't be trusted
    elif lengths:
        numbers = {number.strip().lstrip(b"0") or b"0" for number in b",".join(lengths).split(b",")}
        if len(numbers) > 1 or not _LENGTH.fullmatch(number := numbers.pop()):
            raise ValueError("the response's head is not valid HTTP")
        if lengths != [number]:
            head.set(b"content-length", number)
        length = int(number)
    if answers_head or head.status in (204, 304) or head.status < 200:
        length = 0
        if codings and not answers_head:
            head.remove(b"transfer-encoding")  # or a last chunk would follow a 304
    head.has_body = length != 0
    return head, length, closes or length == UNTIL_CLOSE


def write_head(head: RequestHead | ResponseHead) -> bytes:
    if isinstance(head, RequestHead):
        line = b"%s %s %s" % (head.method, head.target, head.version)
    else:
        line = b"%s %d %s" % (head.version, head.status, head.reason)
    return b"\r\n".join([line, *map(b": ".join, head.fields), b"\r\n"])


def framing_of(head: Head) -> tuple[int, bool]:
    """For a head that is about to be sent: CHUNKED, UNTIL_CLOSE or 0 for a stated length, and whether it says close."""
    lengths, codings, closes = _framing(head.fields, head.version)
    if codings and codings[-1].endswith(b"chunked"):
        return CHUNKED, closes
    if lengths:
        return 0, closes
    return UNTIL_CLOSE, closes


def _framing(fields: list[tuple[bytes, bytes]], version: bytes) -> tuple[list[bytes], list[bytes], bool]:
    lengths: list[bytes] = []
    codings: list[bytes] = []
    options = bytearray()
    for name, value in fields:
        name = name.lower()
        if name == b"content-length":
            lengths.append(value)
        elif name == b"transfer-encoding":
            codings.append(value.lower())
        elif name == b"connection":
            options += value.lower()
    return lengths, codings, b"close" in options or (version == b"HTTP/1.0" and b"keep-alive" not in options)
