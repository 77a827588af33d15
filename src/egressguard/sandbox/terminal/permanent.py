"""The lines that the answer "permanently" adds to the user's policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from egressguard.analysis.policy_edit import PolicyEdit, alone, edited
from egressguard.analysis.remedies import RefusedCall
from egressguard.analysis.suggest import suggest
from egressguard.analysis.yaml_text import host_entry, is_literal, origin_of, quoted, rule_line
from egressguard.audit.read.records import Record
from egressguard.core.decision import Action
from egressguard.core.errors import UsageError
from egressguard.policy import Policy, Ruleset
from egressguard.policy.stack import Stack
from egressguard.sandbox.network.asking import PORT_TOOL, port_edit
from egressguard.sessions.approval import READS, Approval


@dataclass(frozen=True, slots=True)
class PolicyChange:
    stack: Stack
    before: str
    after: str
    shown: list[str]

    def write(self) -> None:
        if self.stack.load().source != self.before:
            raise UsageError(f"{self.stack.own_file} has changed meanwhile")
        self.stack.save(self.after)


def change_of(stack: Stack, policy: Policy, text: str, lines: str, notes: Sequence[str] = ()) -> PolicyChange:
    file = stack.own_file
    if file.is_relative_to(Path.home()):
        file = "~" / file.relative_to(Path.home())
    shown = [f"p adds to {file}:", *(f"  {line}" for line in lines.splitlines()), *notes]
    return PolicyChange(stack, policy.source, policy.revised(text).source, shown)


def draft(stack: Stack, role: str | None, approval: Approval) -> PolicyChange:
    """Raises UsageError, which says why there is none."""
    policy = stack.load()
    record = _as_record(approval, policy)
    ruleset = policy.ruleset(role)
    edits = []
    if approval.tool == PORT_TOOL:
        edits = [port_edit(policy, approval.resource)]
    elif approval.is_about_hosts and (approval.is_call or approval.tool in READS):
        edits = _for_reading(RefusedCall(record, policy), approval.unlisted, ruleset)
    elif approval.is_about_a_tool:
        edits = _for_a_tool(approval.tool, ruleset)
    if edits:
        return change_of(stack, policy, edited(policy.source, edits), alone(edits))
    found = suggest(record, policy)
    if not (found.policy and found.lines):
        raise UsageError(found.obstacle)
    return change_of(stack, policy, found.policy, found.lines, found.reach)


def _for_reading(refused: RefusedCall, hosts: set[str], ruleset: Ruleset) -> list[PolicyEdit]:
    """None where these lines, which go first, could lift a rule that refuses."""
    own, edits = _of_role(refused.role), []
    refusing = [item for item in ruleset.rules if item.refuses and item not in ruleset.book.preset_of]
    for host in sorted(hosts):
        url = refused.destination(host)
        if not url or url.scheme not in ("http", "https"):
            return []
        for item in refusing:
            is_lifted = item.rule.action is Action.BLOCK or any(map(item.tool.matches_name, READS))
            if is_lifted and item.binds_requests and (not item.named_host or item.named_host.covers_host(host)):
                return []
        edits.append(PolicyEdit((*own, "allowed_domains"), quoted(host_entry(url))))
        edits += [PolicyEdit((*own, "rules"), rule_line(tool, origin_of(url))) for tool in READS]
        edits.append(PolicyEdit((*own, "rules"), rule_line("http.*", origin_of(url), "review")))
    return edits


def _for_a_tool(tool: str, ruleset: Ruleset) -> list[PolicyEdit]:
    if not is_literal(tool) or ":" in tool or any(item.tool.matches_name(tool) for item in ruleset.rules):
        return []
    return [PolicyEdit((*_of_role(ruleset.role), "rules"), f"{{action: allow, tool: {quoted(tool)}}}")]


def _of_role(role: str | None) -> tuple[str, ...]:
    return ("agents", role) if role else ()


def _as_record(approval: Approval, policy: Policy) -> Record:
    """A call that waits is not in the log yet."""
    record = {name: getattr(approval, name) for name in ("tool", "resource", "agent", "identity", "client", "findings")}
    record |= {"event": "decision", "action": "review", "rule": approval.rule, "policy": policy.hash}
    if approval.is_call:
        return {**record, "source": "model", "host": min(approval.unlisted, default=None)}
    return {**record, "source": "proxy", "host": approval.destination.rpartition(":")[0]}
