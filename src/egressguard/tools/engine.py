"""What every check of one Guard shares, and what one check gathers."""

from dataclasses import dataclass, field
from typing import cast

from egressguard.content.errors import TooLarge
from egressguard.core.decision import Finding, Severity
from egressguard.policy import Policy, Resource, Rule, Ruleset
from egressguard.shell import Deadline
from egressguard.tools.folders import Guarded
from egressguard.tools.memory import Memory
from egressguard.tools.places import Places
from egressguard.tools.tool_policy import ToolPolicy
from egressguard.traffic.secrets import Secrets

UNTRUSTED, TAINTED = "untrusted", "tainted"  # facts about a session
MAX_CPU_SECONDS = 3  # to judge one call, its parsing included


@dataclass(slots=True)
class Engine:
    ruleset: Ruleset
    secrets: Secrets
    tool_policy: ToolPolicy | None
    root: str
    memory: Memory
    clean_hosts: set[str] = field(init=False, default_factory=set)  # known to spell no secret
    places: Places = field(init=False)
    autorun_folders: Guarded = field(init=False)
    guarded_folders: Guarded = field(init=False)  # by the policy's own rules
    has_patterns: bool = field(init=False)  # whether a rule or a tool list could look at a command or a path

    def __post_init__(self) -> None:
        rules, policy = self.ruleset.rules, self.ruleset.policy
        self.places = Places(self.root, cast(Policy, policy).own_profiles)
        self.autorun_folders = Guarded.by_autorun(self.places.autorun, self.root)
        self.guarded_folders = Guarded.by_rules(self.ruleset, self.root)
        self.has_patterns = bool(rules or policy.blocked_tools or policy.allowed_tools or self.tool_policy)


@dataclass(slots=True)
class ToolCheck:
    session: str | None
    trace: list[str] | None = None
    findings: list[Finding] = field(default_factory=list)
    notices: list[Finding] = field(default_factory=list)  # warnings that `rule_actions` does not change
    deadline: Deadline = field(default_factory=Deadline)
    risk: Severity = Severity.LOW
    rule: Rule | None = None
    resource: str = ""  # for the record, and not yet masked
    urls: list[Resource] = field(default_factory=list)  # judged whole, as the proxy would
    hosts: list[tuple[str, int | None]] = field(default_factory=list)
    secret_hosts: dict[str, str] = field(default_factory=dict)  # a host that spells a secret, and its marker
    subjects: list[tuple[str, Resource]] = field(default_factory=list)  # each tool and resource for the ordered rules
    side_effects: list[tuple[str, Resource]] = field(default_factory=list)  # those that rules can only refuse

    def note(self, step: str) -> None:
        if self.trace is not None:
            self.trace.append(step)

    def check_time(self) -> None:
        """A few words can stand for many files, and each meets every rule."""
        if self.deadline.seconds() > MAX_CPU_SECONDS:
            raise TooLarge(f"judging it takes more than {MAX_CPU_SECONDS} s of processor time")

    def raise_risk(self, risk: Severity) -> None:
        if risk.rank > self.risk.rank:
            self.risk = risk
