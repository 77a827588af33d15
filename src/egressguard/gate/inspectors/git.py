"""A push: each ref is judged as `git.push`, and a refusal is told in git's protocol."""

from egressguard.content.decoding.git import Push, read_push, refusal_report
from egressguard.core.decision import Decision
from egressguard.gate.answers import summary
from egressguard.gate.calls import Call
from egressguard.gate.gate import Gate
from egressguard.gate.inspector import Inspector
from egressguard.policy.ruleset import PUSH_TOOL
from egressguard.protocols.http import Answer
from egressguard.traffic.body import Content
from egressguard.traffic.pipeline import RequestCheck


def inspect(_gate: Gate, call: Call) -> Inspector | None:
    return _Pushing() if call.request.is_push else None


class _Pushing(Inspector):
    needs_whole_body = True  # refs and objects can be judged only whole
    _push: Push | None = None

    def check(self, judging: RequestCheck, content: Content) -> None:
        self._push = read_push(content.decoded)
        for ref in self._push.refs:
            judging.named(PUSH_TOOL, ref)

    def refusal(self, decision: Decision, usual: Answer) -> Answer:
        if self._push is None or not self._push.refs:
            return usual
        # git shows no body of a failed push, only a report in its own protocol, and that needs a 200.
        head, report = usual.head, refusal_report(self._push, summary(decision))
        head.status, head.reason = 200, b"OK"
        head.set(b"Content-Type", b"application/x-git-receive-pack-result")
        head.set(b"Content-Length", b"%d" % len(report))
        return Answer(head, report)
