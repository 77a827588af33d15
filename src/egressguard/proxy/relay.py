"""A tunnel that is relayed unread. It is judged and recorded once, by name and address."""

from collections.abc import Sequence
from contextlib import suppress

from egressguard.gate.calls import Arrival, Call, Refusal
from egressguard.gate.gate import Gate
from egressguard.gate.inspector import Inspector
from egressguard.proxy.call_task import CallTask, Failed, Left
from egressguard.proxy.origins import Origins
from egressguard.proxy.wire.stream import Broken, RawStream

_DENIED_ALERT = b"\x15\x03\x03\x00\x02\x02\x31"  # a fatal access_denied, RFC 8446 section 6


class Relay(CallTask):
    def __init__(
        self, gate: Gate, origins: Origins, arrival: Arrival, tasks: set[CallTask], client: RawStream, *, is_tls: bool
    ) -> None:
        super().__init__(gate, arrival, tasks)
        self._origins, self._client, self._is_tls = origins, client, is_tls
        self._origin: RawStream | None = None

    async def serve(self, call: Call) -> None:
        self._client.on_failure = lambda _: self.interrupt(Left())
        passed, _ = await self._gate.admit(call, b"")
        origin = self._origin = await self._origins.open_raw(passed)
        self.beside(self._upload(call, origin))
        try:
            await origin.feed_to(self._client.write)
        except Broken as error:
            raise Failed(str(error), "connection_terminated") from None
        finally:
            call.progress.bytes_received = origin.bytes_received
        self._client.send_end()
        if self._helper and not origin.link.is_closing:
            await self._helper

    async def _upload(self, call: Call, origin: RawStream) -> None:
        with suppress(Broken):
            while data := await self._client.read():
                await self._gate.admit_part(call, size=len(data))
                call.progress.bytes_sent += len(data)
                origin.send(data)
                await origin.drain()
            origin.send_end()

    def tell(self, outcome: Refusal | Failed | Left, inspectors: Sequence[Inspector]) -> None:
        if isinstance(outcome, Refusal) and self._origin is None and self._is_tls:
            self._client.send(_DENIED_ALERT)

    def release(self) -> None:
        for stream in filter(None, (self._client, self._origin)):
            stream.release()
            stream.abort()
