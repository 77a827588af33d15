"""The framing of a request's body: multipart parts, gRPC messages and git packs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from egressguard.content.decoding import git
from egressguard.content.decoding.archives import Compressed
from egressguard.content.decoding.codings import COMPRESSORS, decompress, form_of
from egressguard.content.decoding.layers import Edit, Found, Layer
from egressguard.content.errors import Unreadable
from egressguard.content.secrets.protobuf import search_message
from egressguard.content.secrets.search import Search

_GRPC_TYPE = re.compile(r"application/(?:grpc(?:-web)?(?:[+;]|$)|connect\+)")
_GRPC_PREFIX_BYTES = 5
_GRPC_FORMS = {b"\x1f\x8b": "gzip", b"\x28\xb5": "zstd"}
_NAMED_OBJECTS = 20  # naming one reads every tree


@dataclass(slots=True, eq=False)
class Part(Layer):
    transparent = True

    def outer(self, start: int, end: int) -> tuple[int, int]:
        return self.start + start, self.start + end

    def rewrite(self, edits: Sequence[Edit]) -> list[Edit]:
        return [Edit(*self.outer(start, end), replacement) for start, end, replacement in edits]


@dataclass(slots=True, eq=False)
class GrpcMessage(Layer):
    form: str = ""

    def encode(self, data: bytes) -> bytes:
        data = COMPRESSORS[self.form](data) if self.form else data
        return len(data).to_bytes(4) + data


def is_unframed(content_type: str) -> bool:
    media_type = content_type.lower()
    return not (
        media_type.startswith((git.PUSH_TYPE, "multipart/")) or _GRPC_TYPE.match(media_type) or "protobuf" in media_type
    )


def search_body(search: Search, data: bytes, content_type: str) -> Found:
    if is_unframed(content_type):
        return search.run(data)
    media_type, found = content_type.lower(), Found([], structured=True)
    if media_type.startswith(git.PUSH_TYPE):
        return _search_push(search, data)
    if _GRPC_TYPE.match(media_type):
        for message in _grpc_messages(search, data):
            search.budget.enter(0)
            if inner := search_message(search, message.data):
                found.inner.append((message, inner))
    elif media_type.startswith("multipart/"):
        for part in _parts(search, data, content_type):
            search.descend(found, part)
    else:
        return search_message(search, data)
    return found


def _search_push(search: Search, data: bytes) -> Found:
    push, found = git.read_push(data), Found([])
    objects = git.pack_objects(data, push, search.budget)
    search.descend(found, Layer(0, push.pack_start, data[: push.pack_start], "refs"))
    for item in objects:
        layer = Layer(item.start, item.end, item.data, "object")
        before = len(found.inner)
        search.descend(found, layer)
        if before < len(found.inner) <= _NAMED_OBJECTS:
            layer.place = git.describe(item, objects)
    rest = objects[-1].end if objects else push.pack_start
    search.descend(found, Layer(rest, len(data), data[rest:]))
    return found


def _grpc_messages(search: Search, data: bytes) -> Iterator[Layer]:
    start = 0
    while start < len(data):
        first = start + _GRPC_PREFIX_BYTES
        end = first + int.from_bytes(data[start + 1 : first])
        if end > len(data):
            raise Unreadable("a gRPC message is cut short")
        message, form = data[first:end], ""
        if data[start] & 1 and message:
            form = _GRPC_FORMS.get(message[:2]) or form_of("deflate", message)
            message, asides = decompress(form, message, search.budget.unpacked)
            search.budget.unpack(len(message))
            yield from (Layer(start, end, aside) for aside in asides)
        yield GrpcMessage(start + 1, end, message, form=form)
        start = end


def _parts(search: Search, data: bytes, content_type: str) -> Iterator[Layer]:
    """Every byte is in some layer, so a body that a server would split differently still hides nothing."""
    from python_multipart.multipart import parse_options_header

    boundary = parse_options_header(content_type.encode(errors="replace"))[1].get(b"boundary", b"")
    position = 0
    while boundary and (head := data.find(b"--" + boundary, position)) >= 0:
        first = data.find(b"\r\n\r\n", head) + 4
        end = data.find(b"\r\n--" + boundary, first - 2)
        if first < 4 or end < 0:
            break
        end = max(first, end)
        lines = data[head:first].split(b"\r\n", 32)
        headers = {name.lower(): value.strip() for name, _, value in (line.partition(b":") for line in lines)}
        options = parse_options_header(headers.get(b"content-disposition", b"")[:1024])[1]
        name = (options.get(b"filename") or options.get(b"name") or b"").decode(errors="replace")
        noun = "file" if b"filename" in options else "part"
        place = f"{noun} {name}" if name else ""
        yield Part(position, first, data[position:first])
        if headers.get(b"content-encoding", b"").lower() == b"br":  # the other codings show by their first bytes
            content, _ = decompress("br", data[first:end], search.budget.unpacked)
            search.budget.unpack(len(content))
            yield Compressed(first, end, content, place, "br")
        else:
            yield Part(first, end, data[first:end], place)
        position = end
    yield Part(position, len(data), data[position:])
