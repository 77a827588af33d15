"""Request bodies that go on before they have ended. `feed` and `finish` return the bytes that are cleared to leave."""

from collections.abc import Callable

from egressguard.content.errors import ContentError
from egressguard.content.secrets.scanner import Hit
from egressguard.core.decision import Finding, finding
from egressguard.proxy.call import Call
from egressguard.proxy.checks import parts
from egressguard.proxy.gate import Gate
from egressguard.traffic.body import unredacted, unscannable
from egressguard.traffic.request import GRPC_PREFIX_BYTES


def too_large(what: str, limit: int) -> Finding:
    return finding("request_too_large", f"the {what} is larger than the limit of {limit} bytes", "body")


class GrpcUpload:
    """Each message is judged whole, and goes on at once: the other end may be waiting for it."""

    def __init__(self, gate: Gate, call: Call) -> None:
        self._gate = gate
        self._call = call
        self._pending = bytearray()

    async def feed(self, data: bytes) -> bytes:
        pending, end = self._pending, 0
        pending += data
        limit = self._call.enforced.secrets.max_body_bytes
        while len(pending) - end >= GRPC_PREFIX_BYTES:
            length = int.from_bytes(pending[end + 1 : end + GRPC_PREFIX_BYTES])
            if length > limit:
                self._gate.refuse(self._call, too_large("gRPC message", limit))
            if end + GRPC_PREFIX_BYTES + length > len(pending):
                break
            end += GRPC_PREFIX_BYTES + length
        self._gate.buffer(self._call, len(pending))
        messages = bytes(pending[:end])
        del pending[:end]
        cleared = await self._gate.admit_part(self._call, messages) if messages else b""
        self._gate.buffer(self._call, len(pending))
        return cleared

    async def finish(self) -> bytes:
        if self._pending:
            self._gate.refuse(self._call, finding("request_unreadable", "the last gRPC message is cut short", "body"))
        return b""


class ScannedUpload:
    """A body too large to buffer. The scanner holds back enough that no byte of a secret has left when it is seen."""

    def __init__(self, gate: Gate, call: Call) -> None:
        self._gate = gate
        self._call = call
        self._seen: set[str] = set()
        request = parts(call)[0]
        self._scan = call.enforced.secrets.scanner.stream(
            content_type=request.content_type, content_encoding=request.content_encoding
        )

    async def feed(self, data: bytes) -> bytes:
        return await self._clear(lambda: self._scan.feed(data))

    async def finish(self) -> bytes:
        return await self._clear(self._scan.finish)

    async def _clear(self, step: Callable[[], tuple[bytes, list[Hit]]]) -> bytes:
        self._gate.buffer(self._call, 0)
        try:
            released, hits = await self._gate.checks.in_scan_thread(step)
        except ContentError as error:
            self._gate.refuse(self._call, unscannable(error))
        hits = [hit for hit in hits if hit.fingerprint not in self._seen]
        self._seen.update(hit.fingerprint for hit in hits)
        request, ruleset, _ = parts(self._call)
        found = self._call.enforced.secrets.findings(hits, ruleset, request.url.host, request.url.port)
        await self._gate.admit_part(self._call, findings=unredacted(ruleset.adjust(found)), size=len(released))
        return released
