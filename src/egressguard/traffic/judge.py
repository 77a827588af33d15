"""One request's decision, from everything that needs neither a socket nor a store."""

from egressguard.core.decision import Decision, decide
from egressguard.policy import Ruleset
from egressguard.traffic.body import judge_body, unredacted
from egressguard.traffic.head import judge_head
from egressguard.traffic.request import Request
from egressguard.traffic.secrets import Secrets

__all__ = ["Request", "judge"]


def judge(request: Request, ruleset: Ruleset, secrets: Secrets) -> Decision:
    head, _, _ = judge_head(request, ruleset, secrets)
    body = judge_body(request, ruleset, secrets)
    return decide([*unredacted(head.findings), *body.findings], rule=head.rule, monitor=ruleset.monitor)
