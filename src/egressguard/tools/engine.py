"""What every check under one policy shares, and what it remembers of each session."""

from dataclasses import dataclass, field
from hashlib import blake2b
from typing import cast

from egressguard.core.locks import ForkSafeLock
from egressguard.policy import Policy, Ruleset
from egressguard.tools.folders import GuardedPaths
from egressguard.tools.places import Places
from egressguard.tools.tool_policy import ToolPolicy
from egressguard.traffic.secrets import Secrets

UNTRUSTED, TAINTED = "untrusted", "tainted"  # facts about a session
MAX_EXACT_FACTS = 100_000

_FILTER_BITS = 1 << 25  # 4 MiB: about one false match in a million at a million facts
_HASHES = 8


class Memory:
    """Facts about sessions. Past its size they go to a Bloom filter, which can add a refusal and never lose one."""

    def __init__(self) -> None:
        self._exact: set[bytes] = set()
        self._filter: bytearray | None = None
        self._lock = ForkSafeLock()
        self.is_empty = True

    def add(self, session: str | None, fact: str) -> None:
        digest = _digest(session, fact)
        with self._lock:
            self.is_empty = False
            if len(self._exact) < MAX_EXACT_FACTS:
                self._exact.add(digest)
                return
            self._filter = self._filter or bytearray(_FILTER_BITS // 8)
            for byte, bit in _positions(digest):
                self._filter[byte] |= bit

    def has(self, session: str | None, fact: str) -> bool:
        if self.is_empty:
            return False
        digest, spilled = _digest(session, fact), self._filter
        return digest in self._exact or (spilled is not None and all(spilled[i] & bit for i, bit in _positions(digest)))


def _digest(session: str | None, fact: str) -> bytes:
    return blake2b(ascii((session, fact)).encode(), digest_size=4 * _HASHES).digest()


def _positions(digest: bytes) -> list[tuple[int, int]]:
    numbers = [int.from_bytes(digest[start : start + 4]) % _FILTER_BITS for start in range(0, len(digest), 4)]
    return [(number // 8, 1 << number % 8) for number in numbers]


@dataclass(slots=True)
class Engine:
    ruleset: Ruleset
    secrets: Secrets
    tool_policy: ToolPolicy | None
    root: str
    memory: Memory
    is_root_known: bool = True
    clean_hosts: set[str] = field(init=False, default_factory=set)  # known to spell no secret
    places: Places = field(init=False)
    autorun_folders: GuardedPaths = field(init=False)
    guarded_from_changes: GuardedPaths = field(init=False)  # by the policy's own rules
    guarded_from_reads: GuardedPaths = field(init=False)
    has_patterns: bool = field(init=False)  # whether a rule or a tool list could look at a command or a path

    def __post_init__(self) -> None:
        rules, policy = self.ruleset.rules, self.ruleset.policy
        self.places = Places(self.root, cast(Policy, policy).own_profiles, is_root_known=self.is_root_known)
        self.autorun_folders = GuardedPaths.by_autorun(self.places.autorun, self.root)
        self.guarded_from_changes = GuardedPaths.by_rules(self.ruleset, self.root, "fs.write", "fs.delete")
        self.guarded_from_reads = GuardedPaths.by_rules(self.ruleset, self.root, "fs.read")
        self.has_patterns = bool(rules or policy.blocked_tools or policy.allowed_tools or self.tool_policy)
