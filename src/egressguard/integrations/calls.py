"""What the integrations share: the call that is running, and the words that a model gets for a refusal."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from egressguard.core.decision import Decision

_running: ContextVar[Decision] = ContextVar("egressguard_decision")


def current_decision() -> Decision:
    """Inside a guarded tool, the decision that let it run. Its `egress_headers()` tie a request to the call."""
    try:
        return _running.get()
    except LookupError:
        raise LookupError("current_decision() works only inside a guarded tool") from None


@contextmanager
def running(decision: Decision) -> Iterator[None]:
    token = _running.set(decision)
    try:
        yield
    finally:
        _running.reset(token)


def explain(decision: Decision) -> str:
    outcome = "wants a person to approve" if decision.needs_review else "blocked"
    return f"egressguard {outcome} this call: {decision.reason} (rule {decision.rule_id}, decision {decision.id})"


def explain_to_the_unattended(decision: Decision) -> str:
    """Where the agent's own interface asks nobody."""
    if not decision.needs_review:
        return explain(decision)
    if decision.approval:
        return f"{explain(decision)}. It did not run. Try again once a person has approved {decision.approval}."
    return f"{explain(decision)}. Nobody can be asked in this mode, so it did not run."
