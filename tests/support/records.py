"""Audit logs with made-up traffic."""

from egressguard.core.decision import decide, finding


def write_decision(
    log, resource="https://a.example/", *rules, tool="http.get", source="proxy", monitor=False, **fields
):
    """`rules` are built-in rules' ids, or findings."""
    findings = [finding(rule, f"{rule} objects") if isinstance(rule, str) else rule for rule in rules]
    decision = decide(findings, monitor=monitor)
    log.decision(decision, source=source, tool=tool, resource=resource, **fields)
    return decision
