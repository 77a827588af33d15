"""Files a request under the tool call that must have made it: the only one that is open in its session."""

from contextlib import suppress
from dataclasses import replace

from egressguard.conversation.tool_calls import ledger_of
from egressguard.gate.calls import Call
from egressguard.gate.gate import Gate
from egressguard.gate.inspector import Inspector
from egressguard.protocols.models import route_at
from egressguard.state.store import StoreError


def inspect(gate: Gate, call: Call) -> Inspector | None:
    if call.enforced.policy.models.tool_calls == "ignore" or call.identity.tool_call:
        return None
    return None if route_at(call.request.url.path).has_calls else _Inferring(gate, call)


class _Inferring(Inspector):
    def __init__(self, gate: Gate, call: Call) -> None:
        self._gate, self._call = gate, call

    async def arriving(self, body: bytes) -> None:
        call = self._call
        with suppress(StoreError):  # it is only a label
            if open_call := await self._gate.shared.only_open_call(ledger_of(self._gate, call)):
                call.identity = replace(call.identity, tool_call=open_call)
                call.is_inferred = True
