"""Counts refusals that repeat, so that a client in a loop can't fill the disk."""

import time
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from egressguard.core.decision import Decision

RECORDED_IN_FULL = 50  # of a kind, until none of it has come for a minute
_QUIET_SECONDS = 60
_REPORT_SECONDS = 5
_MAX_KINDS = 10_000
# These refuse a request whatever it is for.
_ABOUT_THE_CALLER = frozenset({"limit_exceeded", "proxy_overloaded", "identity_required", "identity_invalid"})


@dataclass(slots=True)
class _Kind:
    like: dict[str, Any]  # names the last one that was recorded in full
    seen: int = 0
    unreported: int = 0
    last: float = 0
    reported: float = 0


class Repeats:
    def __init__(self) -> None:
        self._kinds: dict[Hashable, _Kind] = {}

    def stand_in(self, decision: Decision, fields: Mapping[str, Any]) -> str | None:
        """The id of the record that stands for this refusal, or None if it is to be recorded itself."""
        caller = {name: fields.get(name) for name in ("client", "session", "agent")}
        rules = {item.rule for item in decision.findings}
        target = () if rules <= _ABOUT_THE_CALLER else (fields["tool"], fields["resource"], decision.approval)
        key = (*caller.values(), hash((decision.findings, target)))
        if key not in self._kinds and len(self._kinds) >= _MAX_KINDS:
            return None
        kind = self._kinds.setdefault(key, _Kind({}))
        kind.seen, kind.last = kind.seen + 1, time.monotonic()
        if kind.seen <= RECORDED_IN_FULL:
            kind.like, kind.reported = {"id": decision.id, **caller, "rule": decision.rule_id}, kind.last
            return None
        kind.unreported += 1
        return str(kind.like["id"])

    def due(self, *, everything: bool = False) -> Iterator[dict[str, Any]]:
        """The fields of each `refusals_repeated` record to write now."""
        now = time.monotonic()
        for key, kind in list(self._kinds.items()):
            if kind.unreported and (everything or now - kind.reported > _REPORT_SECONDS):
                count, kind.unreported, kind.reported = kind.unreported, 0, now
                yield {**kind.like, "count": count}
            elif now - kind.last > _QUIET_SECONDS:
                del self._kinds[key]
