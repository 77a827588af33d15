"""A gRPC stream: each message is judged whole and goes on at once, since the other end may be waiting for it."""

from egressguard.content.errors import ContentError
from egressguard.gate.answers import grpc_status
from egressguard.gate.calls import Call
from egressguard.gate.gate import Gate
from egressguard.gate.inspector import Inspector, Upload
from egressguard.protocols.grpc import Messages
from egressguard.protocols.http import Fields
from egressguard.traffic.body import unscannable


def inspect(gate: Gate, call: Call) -> Inspector | None:
    return _Stream(gate, call) if call.arrival.is_http2 and call.request.is_grpc else None


class _Stream(Inspector):
    def __init__(self, gate: Gate, call: Call) -> None:
        self._gate, self._call = gate, call
        self._messages = Messages(call.enforced.secrets.max_body_bytes)
        if "content-length" not in call.request.values:
            self.streams_after = 0.05  # a call that ends sooner is judged whole, before its origin hears of it

    def upload(self) -> Upload:
        return self

    async def feed(self, data: bytes) -> bytes:
        gate, call = self._gate, self._call
        gate.buffer(call, len(self._messages.pending) + len(data))
        try:
            whole = b"".join(self._messages.feed(data))
        except ContentError as error:
            gate.refuse(call, unscannable(error))
        cleared = await gate.admit_part(call, whole) if whole else b""
        gate.buffer(call, len(self._messages.pending))
        return cleared

    async def finish(self) -> bytes:
        try:
            self._messages.finish()
        except ContentError as error:
            self._gate.refuse(self._call, unscannable(error))
        return b""

    def last_words(self, status: int, code: str, message: str) -> tuple[bytes, Fields]:
        return b"", [(name.encode(), value.encode()) for name, value in grpc_status(status, message).items()]
