"""AWS's binary event stream. botocore reads one, but can neither write it nor give an event's own bytes."""

import base64
import struct
import zlib
from collections.abc import Iterator

from egressguard.content.errors import Unreadable
from egressguard.protocols.events import Event, Framing, dump, load

CONTENT_TYPE = b"application/vnd.amazon.eventstream"
EXCEPTION = "exception"  # the name of every event that reports an error

_PRELUDE = struct.Struct(">III")  # the lengths of the message and of its headers, and their checksum
_CHECKSUM_BYTES = 4
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # by a header's type; the others state a length
_STRING = 7
_CHUNK = "chunk"  # wraps another format's event in base64


class AwsEvents(Framing):
    def __init__(self, *, wraps: bool) -> None:
        super().__init__()
        self._wraps = wraps

    def feed(self, data: bytes) -> Iterator[Event]:
        self.pending += data
        while len(self.pending) >= _PRELUDE.size:
            size, header_size, checksum = _PRELUDE.unpack_from(self.pending)
            if checksum != zlib.crc32(self.pending[:8]) or size < _PRELUDE.size + header_size + _CHECKSUM_BYTES:
                raise Unreadable("an event's length is not valid")
            if len(self.pending) < size:
                return
            raw = bytes(self.pending[:size])
            del self.pending[:size]
            yield _read(raw, _PRELUDE.size + header_size)

    def finish(self) -> Iterator[Event]:
        if self.pending:
            raise Unreadable("an event is cut off")
        yield from ()

    def encode(self, event: Event) -> bytes:
        if self._wraps:
            return _event(_CHUNK, {"bytes": base64.b64encode(dump(event.data)).decode()})
        return _event(event.name, event.data)

    def heartbeat(self, event: Event) -> bytes:
        return _event("keepalive", {})  # AWS's SDKs skip a kind of event that they don't know

    def last_words(self, event: Event) -> bytes:
        message = event.data.get("error", event.data)["message"]
        return _message(
            {":message-type": EXCEPTION, ":exception-type": "modelStreamErrorException"}, {"message": message}
        )


def _read(raw: bytes, payload_at: int) -> Event:
    if zlib.crc32(raw[:-_CHECKSUM_BYTES]) != int.from_bytes(raw[-_CHECKSUM_BYTES:]):
        raise Unreadable("an event's checksum is wrong")
    headers, payload = dict(_headers(raw[_PRELUDE.size : payload_at])), raw[payload_at:-_CHECKSUM_BYTES]
    if headers.get(b":message-type") in (b"exception", b"error"):
        return Event({}, EXCEPTION, raw)
    name, data = headers.get(b":event-type", b"").decode("latin-1"), load(payload or b"{}", "an event")
    if name == _CHUNK:
        name, data = "", load(base64.b64decode(data["bytes"]), "an event")
    return Event(data, name, raw)


def _headers(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    position = 0
    while position < len(block):
        type_at = position + 1 + block[position]
        start, size = type_at + 1, _FIXED_SIZES.get(block[type_at])
        if size is None:
            start, size = start + 2, int.from_bytes(block[start : start + 2])
        yield block[position + 1 : type_at], block[start : start + size]
        position = start + size


def _event(name: str, data: object) -> bytes:
    return _message({":event-type": name, ":message-type": "event"}, data)


def _message(headers: dict[str, str], data: object) -> bytes:
    block = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", _STRING, len(value)) + value.encode()
        for name, value in {**headers, ":content-type": "application/json"}.items()
    )
    payload = dump(data)
    lengths = struct.pack(">II", _PRELUDE.size + len(block) + len(payload) + _CHECKSUM_BYTES, len(block))
    message = lengths + zlib.crc32(lengths).to_bytes(4) + block + payload
    return message + zlib.crc32(message).to_bytes(4)
