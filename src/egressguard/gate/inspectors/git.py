"""A push: git is asked for whole files, each ref is judged as `git.push`, and a refusal is told in git's protocol."""

from egressguard.content.decoding.codings import decode
from egressguard.content.decoding.git import ADVERTISEMENT_TYPE, Push, read_push, refusal_report, with_no_thin
from egressguard.content.errors import TooLarge
from egressguard.core.decision import Decision
from egressguard.gate.answers import summary
from egressguard.gate.calls import Call
from egressguard.gate.gate import Gate
from egressguard.gate.inspector import Filter, Inspector
from egressguard.policy.ruleset import PUSH_TOOL
from egressguard.protocols.http import Answer, Body, Fields, ResponseHead
from egressguard.traffic.body import Content
from egressguard.traffic.pipeline import RequestCheck


def inspect(gate: Gate, call: Call) -> Inspector | None:
    if call.request.is_push:
        return _Pushing()
    if "service=git-receive-pack" in call.request.url.query:
        return _ListingRefs(gate, call)
    return None


class _ListingRefs(Inspector):
    def __init__(self, gate: Gate, call: Call) -> None:
        self._gate, self._call = gate, call

    def response(self, head: ResponseHead, onward: Body) -> Body:
        if head.has_body and head.get(b"content-type").startswith(ADVERTISEMENT_TYPE):
            return _Advertisement(onward, head, self._gate, self._call)
        return onward


class _Advertisement(Filter):
    """It is buffered, since its length changes, and goes on uncompressed."""

    def __init__(self, onward: Body, head: ResponseHead, gate: Gate, call: Call) -> None:
        super().__init__(onward)
        self._head, self._gate, self._call = head, gate, call
        self._max_bytes = call.enforced.secrets.max_body_bytes

    async def start(self) -> None:
        self._received = bytearray()

    async def write(self, data: bytes) -> None:
        self._received += data
        if len(self._received) > self._max_bytes:
            raise TooLarge(f"the list of refs is larger than {self._max_bytes} bytes")
        self._gate.buffer(self._call, len(self._received))

    async def end(self, trailers: Fields) -> None:
        body = with_no_thin(decode(bytes(self._received), self._head.encoding, self._max_bytes))
        self._head.restate_length(len(body))
        await self.onward.start()
        await self.onward.write(body)
        await self.onward.end(trailers)


class _Pushing(Inspector):
    needs_whole_body = True  # refs and objects can be judged only whole
    _push: Push | None = None

    def check(self, check: RequestCheck, content: Content) -> None:
        self._push = read_push(content.decoded)
        for ref in self._push.refs:
            check.named(PUSH_TOOL, ref)

    def refusal(self, decision: Decision, usual: Answer) -> Answer:
        if self._push is None or not self._push.refs:
            return usual
        return usual.as_success(b"application/x-git-receive-pack-result", refusal_report(self._push, summary(decision)))
