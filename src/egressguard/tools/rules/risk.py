"""How much harm a call could do, whatever is decided about it."""

from collections.abc import Iterable

from egressguard.core.decision import Finding, Severity
from egressguard.shell import Command
from egressguard.shell.operands import DISCARDED
from egressguard.shell.options import words
from egressguard.tools.rules.destructive import DELETERS
from egressguard.tools.rules.risky import is_elevated

_ONLY_READ = words("""
    ls dir cat type head tail less more grep egrep rg wc pwd cd echo printf which whoami id date file stat du df tree
    find diff cmp cut uniq jq ps uname basename dirname true get-childitem get-content select-object select-string
""")
_GIT_READS = words("log show diff status blame grep ls-files rev-parse describe shortlog")
_MATTERS_OF_POLICY = words("""
    policy_rule default_action limit_exceeded tool_denied tool_not_allowed capability_action egress_not_allowed
    egress_blocked_domain
""")


def command_risk(command: Command) -> Severity:
    program = command.program
    if is_elevated(command):
        return Severity.CRITICAL
    if program in DELETERS or (program == "find" and "-delete" in command.argv):
        return Severity.HIGH
    reads = program in _ONLY_READ or (program == "git" and not _GIT_READS.isdisjoint(command.verb[:1]))
    return Severity.LOW if reads and DISCARDED.issuperset(command.writes) else Severity.MEDIUM


def request_risk(method: str) -> Severity:
    if method.upper() in ("GET", "HEAD", "OPTIONS"):
        return Severity.LOW
    return Severity.HIGH if method.upper() == "DELETE" else Severity.MEDIUM


def overall_risk(risk: Severity, findings: Iterable[Finding]) -> Severity:
    """A built-in rule that sees harm raises the risk. A policy's own lists, rules and limits say nothing about it."""
    for item in findings:
        if item.rule not in _MATTERS_OF_POLICY:
            risk = max(risk, item.severity)
    return risk
