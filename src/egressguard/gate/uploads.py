"""A body too large to buffer. The scanner holds back enough that no byte of a secret has left when it is seen."""

from collections.abc import Callable

from egressguard.content.errors import ContentError
from egressguard.content.secrets.scanner import Hit
from egressguard.gate.calls import Call
from egressguard.gate.gate import Gate
from egressguard.traffic.body import unscannable

_WINDOW_BYTES = 1024 * 1024  # about what one step scans, whatever it is fed


class ScannedUpload:
    def __init__(self, gate: Gate, call: Call) -> None:
        self._gate = gate
        self._call = call
        self._seen: set[str] = set()
        self._scan = call.check.secrets.scanner.stream(
            content_type=call.request.content_type, content_encoding=call.request.content_encoding
        )

    async def feed(self, data: bytes) -> bytes:
        return await self._clear(lambda: self._scan.feed(data), len(data))

    async def finish(self) -> bytes:
        return await self._clear(self._scan.finish, 0)

    async def _clear(self, step: Callable[[], tuple[bytes, list[Hit]]], size: int) -> bytes:
        gate, call = self._gate, self._call
        try:
            released, hits = await gate.scans.run(call, size + _WINDOW_BYTES, step)
        except ContentError as error:
            gate.refuse(call, unscannable(error))
        gate.budget.release(call)
        hits = [hit for hit in hits if hit.fingerprint not in self._seen]
        self._seen.update(hit.fingerprint for hit in hits)
        found = call.enforced.secrets.findings(hits, call.check.ruleset, call.request.url.host, call.request.url.port)
        await gate.admit_part(call, findings=found, size=len(released))
        return released
