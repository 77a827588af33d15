"""Narrows a long list of rules to those that could match a URL, by its host."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Generic, TypeVar

from egressguard.destinations import HostPattern

_Rule = TypeVar("_Rule")


class RuleIndex(Generic[_Rule]):
    def __init__(self, rules: Sequence[_Rule], host_of: Callable[[_Rule], HostPattern | None]) -> None:
        """`host_of` gives a pattern outside which a rule matches no URL, if it has one."""
        self._rules = rules
        self._by_ending: dict[str, list[int]] = defaultdict(list)
        for position, pattern in enumerate(map(host_of, rules)):
            # The labels after the last wildcard, which any host that it covers ends with.
            ending = "" if pattern is None or pattern.network else pattern.host
            self._by_ending[ending.rpartition("*")[2].partition(".")[2] if "*" in ending else ending].append(position)
        self.for_host = lru_cache(1024)(self._for_host)

    def _for_host(self, host: str) -> list[_Rule]:
        labels = host.split(".")
        endings = {".".join(labels[start:]) for start in range(len(labels) + 1)}
        return [self._rules[position] for position in sorted(p for e in endings for p in self._by_ending.get(e, ()))]
