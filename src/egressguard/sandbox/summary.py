"""What `run` says about a command's traffic when it has ended."""

import os
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from egressguard.audit.display import printable
from egressguard.audit.reader import Parser, Record, RotatingLog, newest_rotation
from egressguard.destinations.services import is_agent_telemetry

_MAX_ROWS = 10
_MAX_REASON = 160
_REFUSING = ("block", "review")


class SessionLog:
    """What one session adds to a log from now on. The log may be large, and shared with other proxies."""

    def __init__(self, path: Path, session: str) -> None:
        self._log, self._session = RotatingLog(path, newest_rotation(path)), session
        self._start = os.stat(path) if os.path.isfile(path) else None

    def records(self) -> Iterator[Record]:
        """The session's decisions, and the `completed` record of each."""
        under_way = set()
        for record in filter(None, map(Parser(), self._new_lines())):
            if record.get("event") == "decision" and record.get("session") == self._session:
                under_way.add(record["id"])
                yield record
            elif record.get("event") == "completed" and record.get("id") in under_way:
                under_way.remove(record["id"])
                yield record

    def _new_lines(self) -> Iterator[bytes]:
        for _, file in self._log.files():
            if self._start and os.path.samestat(os.fstat(file.fileno()), self._start):
                file.seek(self._start.st_size)
            yield from file


def is_refused_telemetry(record: Mapping[str, Any]) -> bool:
    """One that also held a secret, or met any rule but the allow list, is a real refusal."""
    rules = {item["rule"] for item in record.get("findings") or ()}
    return (
        record["action"] in _REFUSING and rules == {"egress_not_allowed"} and is_agent_telemetry(record["host"] or "")
    )


def summarize(records: Iterable[Mapping[str, Any]], session: str, log_command: str) -> list[str]:
    """Lines for standard error: none if nothing was refused, and none would have been."""
    total, can_retry = 0, False
    counts: Counter[tuple[str, str, str]] = Counter()
    telemetry: Counter[str] = Counter()
    reasons: dict[tuple[str, str, str], str] = {}
    for record in records:
        if record["event"] != "decision":
            continue
        total += 1
        if is_refused_telemetry(record):
            telemetry[record["host"]] += 1
        elif record["action"] in _REFUSING or record.get("would_be") in _REFUSING:
            outcome = "refused" if record["action"] in _REFUSING else "would refuse"
            key = (outcome, record.get("host") or "-", record.get("rule") or "-")
            counts[key] += 1
            reason = str(record.get("reason") or "")[:_MAX_REASON]
            waiting = record["action"] == "review" and record.get("approval")
            reasons[key] = f"{reason} (approval {record['approval']})" if waiting else reason
            can_retry = can_retry or bool(waiting)
    hosts = ", ".join(sorted(telemetry))
    asides = [f"egressguard: kept back the agent's telemetry, which it works without ({hosts})"] * bool(telemetry)
    if not counts:
        return asides
    outcomes = {outcome for outcome, _, _ in counts}
    verb = " or ".join(sorted(outcomes))
    lines = [f"egressguard: {verb} {counts.total()} of {total} request{'s' * (total != 1)}"]
    for key, count in counts.most_common(_MAX_ROWS):
        lines.append(printable(f"  {count:>4}  {key[1]}  {key[2]}: {reasons[key]}"))
    if len(counts) > _MAX_ROWS:
        lines.append(f"  and {len(counts) - _MAX_ROWS} more hosts or rules")
    if can_retry:  # an approval is the session's, and the next run would get a new one
        lines.append(printable(f"  Once that is approved, run again with --session {shlex.quote(session)}"))
    return [*lines, f"  Details: {log_command}", *asides]
