"""Everything that `egressguard` exports, with the names that agent-guard, GuardLayer and qarai-agent-guard use."""

import egressguard
from egressguard import *  # noqa: F403
from egressguard import Action, ContentGuard, Decision, Guard, Severity
from egressguard import contentguard as _content
from egressguard.contentguard import *  # noqa: F403
from egressguard.tools.guard import check_async, check_batch_async


class AgentGuard(ContentGuard):
    """It fails open by default, as the library that it stands in for does."""

    _default_fail_behavior = _content.FailBehavior.FAIL_OPEN


GuardLayer = Guard
PolicyDecision = Decision
RiskLevel = Severity
Verdict = Action

__all__ = ["AgentGuard", "GuardLayer", "PolicyDecision", "RiskLevel", "Verdict", "check_async", "check_batch_async"]
__all__ += egressguard.__all__
__all__ += _content.__all__
