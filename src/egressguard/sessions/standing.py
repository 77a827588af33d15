"""Where a session stands: whether it is stopped or tainted, and what it has used of its limits."""

from typing import Any

from egressguard.audit.read.totals import Totals
from egressguard.policy import Policy
from egressguard.sessions.budgets import Budgets
from egressguard.sessions.ledger import EXECUTIONS, TOOL_CALLS, Ledger
from egressguard.sessions.taints import Taints
from egressguard.state.store import Store


def standing(session: str, store: Store, totals: Totals | None, policy: Policy | None) -> dict[str, Any]:
    counts = totals.read() if totals else None
    latest = (totals and totals.latest) or {}
    has_token = latest.get("identity") == "token"
    key = f"session:{session}" if has_token else f"address:{latest.get('client')}"
    names = [session]
    if latest.get("client") and not has_token:
        names.append(latest["client"])
    return {
        "session": session,
        "revoked": bool(store.revoked_among(names)),
        "tainted_by": Taints(store).causes([session]).get(session),
        "identity": latest.get("identity"),
        "is_address": bool(latest) and not latest.get("session"),
        "user": latest.get("user"),
        "agent": latest.get("agent"),
        "client": latest.get("client"),
        "totals": counts,
        "is_whole": totals is None or totals.is_whole,
        "limits": _limits(key, latest.get("user"), store, policy) if policy and latest else [],
        "events": totals.events if totals else [],
    }


def add_marks(rows: list[dict[str, Any]], name_key: str, store: Store) -> None:
    """Set `revoked` and `tainted_by` in each row about a session."""
    names = [str(row[name_key]) for row in rows]
    revoked, taints = store.revoked_among(names), Taints(store).causes(names)
    for name, row in zip(names, rows, strict=True):
        row |= {"revoked": name in revoked, "tainted_by": taints.get(name)}


def _limits(key: str, user: str | None, store: Store, policy: Policy) -> list[dict[str, Any]]:
    """The store's own counts, since those decide, and a caller with no token shares them with its address."""
    requests, upload_bytes = store.usage(key)
    ledger = Ledger(store, key)
    pairs: dict[str, tuple[float, float | None]] = {
        **Budgets(store, policy.limits, key, user).standing(),
        "max_tool_calls": (ledger.used(TOOL_CALLS), policy.max_tool_calls),
        "max_executions": (ledger.used(EXECUTIONS), policy.max_executions),
        "max_requests": (requests, policy.limits.max_requests),
        "max_upload_bytes": (upload_bytes, policy.limits.max_upload_bytes),
    }
    return [{"name": name, "used": used, "limit": limit} for name, (used, limit) in pairs.items() if limit is not None]
