"""Turns an admitted request's head into the one that the origin gets."""

from egressguard.destinations import authority
from egressguard.gate.calls import Call
from egressguard.protocols.http import RequestHead


def for_origin(sent: RequestHead, call: Call, size: int | None, *, http2: bool) -> RequestHead:
    """`size` is the body's length, or None while it streams or has trailers. Only the judged headers go on."""
    request = call.request
    values, url = request.values, request.url
    version = b"HTTP/1.1" if sent.is_http2 and not http2 else sent.version
    head = RequestHead(version, list(request.headers), sent.method, url.scheme.encode(), sent.authority, sent.target)
    if "host" not in values and not (http2 and sent.authority):
        own = authority(url.host, url.port).removesuffix(":443" if url.scheme == "https" else ":80").encode()
        head.fields.insert(0, (b"Host", sent.authority if sent.is_http2 and sent.authority else own))
    if "expect" in values and not request.is_aws_signed:
        head.remove(b"expect")
    if "upgrade" in values:
        dropped = (b"sec-websocket-extensions",) if request.is_websocket else (b"upgrade", b"http2-settings")
        options = [option.strip() for option in head.get(b"connection").split(b",")]
        kept = [option for option in options if option.lower() not in dropped]
        head.remove(*dropped, *([] if kept else [b"connection"]))
        if kept and kept != options:
            head.set(b"connection", b", ".join(kept))
    if "content-length" in values:
        if size is not None and values["content-length"] != str(size):
            head.set(b"content-length", b"%d" % size)
    elif sent.is_http2 and not http2 and size != 0:
        # HTTP/2 needs no length. Without one, an HTTP/1 origin would read the body as a request of its own.
        head.fields.append((b"content-length", b"%d" % size) if size else (b"transfer-encoding", b"chunked"))
    if sent.is_http2 and not http2 and "cookie" in values:  # RFC 9113 section 8.2.3
        head.set(b"cookie", b"; ".join(value for name, value in head.fields if name == b"cookie"))
    for inspector in call.inspectors:
        inspector.request_head(head)
    return head
