"""What `run` says when its command has ended."""

import json
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from egressguard.audit.read.usage import Tally
from egressguard.catalog.profiles import Profile, is_telemetry
from egressguard.core import log
from egressguard.core.decision import RESULT
from egressguard.core.log import printable
from egressguard.destinations import HostList, parse_url
from egressguard.sandbox.checkpointing import Changed
from egressguard.sandbox.copies.held import HELD, MONITORED, SET_ASIDE, UNCONFIRMED
from egressguard.sandbox.files.workspace import TEMPORARY_DAYS
from egressguard.sandbox.plan import Plan
from egressguard.sandbox.record import RunRecord
from egressguard.state.folder import state_dir_option

if TYPE_CHECKING:
    from egressguard.sandbox.copies.keeper import FilesReport

_TOTALS = ("requests", "refused", "tool_calls", "tool_calls_refused", "redactions", "files_changed")
_MAX_ROWS = 10
_MAX_REASON = 160
_REFUSING = ("block", "review")
_REQUEST, _CALL, _RESULT = "request", "tool call", "tool result"
_BYTES = ("bytes_sent", "bytes_received")
_ON_CHANGES = {
    HELD: "held changes to {} that could start programs outside",
    SET_ASIDE: "set aside changes to {} that could start programs outside",
    UNCONFIRMED: "left changes to {} that could start programs outside; if they are not yours, discard them",
    MONITORED: "would have held changes to {} that could start programs outside",
}


class _Kind(NamedTuple):
    outcome: str
    host: str
    rule: str
    subject: str  # a request, a tool call or a tool result
    tool: str


class Report:
    """How a run went: for its user, for its last record, and for the file of `--summary`."""

    def __init__(self, plan: Plan, record: RunRecord, changed: Changed, status: int) -> None:
        self._plan, self._record, self._changed, self._status = plan, record, changed, status
        policy = plan.policy
        self._summary = Summary(record.trail.records(), record.files, HostList(policy.tcp_hosts), policy.own_profiles)
        self._counts = {**self._summary.to_dict(), "files_changed": changed.files}
        self._lines = self._summary.lines(plan.session, plan.log_command)

    @property
    def exit_code(self) -> int:
        if self._status:
            return self._status
        if self._counts["stopped"] or (self._plan.fails_on_refusal and self._summary.has_refusals):
            return 1
        return 0

    def show(self) -> None:
        lines = self._lines + self._changed.lines()
        if self._summary.has_refusals or self._changed.files:
            console = shlex.join(["egressguard", "console", *state_dir_option(self._plan.settings.state_dir)])
            lines.append(f"egressguard: read this run in a browser with `{console}`")
        log.show(lines, "the command has ended", status=self._status, summary=self._counts)

    def for_the_record(self) -> dict[str, Any]:
        counts = self._counts
        totals = {name: counts[name] for name in (*_TOTALS, "stopped")}
        undone = list(dict.fromkeys(item["path"] for item in counts["undone"]))
        return {"status": self._status, **totals, "undone": undone, "replaced": counts["replaced"]}

    def as_json(self) -> str:
        return json.dumps({"v": 1, **self._whole()}, indent=2) + "\n"

    def as_markdown(self) -> str:
        """For a CI job's page. Only numbers stand outside the block of code, so that no agent's text is markup."""
        whole, table = self._whole(), {}
        for name in (*_TOTALS, "input_tokens", "output_tokens"):
            if whole[name] is not None:
                table[name.replace("_", " ")] = f"{whole[name]:,}"
        table["estimated cost" if whole["cost_estimated"] else "cost"] = f"${whole['cost']:,.2f}"
        rows = [f"| {' | '.join(row)} |" for row in (table, ["---:"] * len(table), table.values())]
        about = [f"{name}: {whole[name]}" for name in ("command", "session", "user", "agent") if whole.get(name)]
        code = [f"    {printable(line)}" for line in (*about, *self._lines)]
        heading = f"### egressguard: exit code {self.exit_code} after {whole['duration_ms'] / 1000:,.0f} s"
        return "\n".join([heading, "", *rows, "", *code, ""])

    def _whole(self) -> dict[str, Any]:
        tally = Tally("session")
        for record in self._record.trail.records():
            tally.add(record)
        rows = tally.rows()
        spent = {name: sum(row[name] for row in rows) for name in ("input_tokens", "output_tokens", "cost")}
        ending = {"status": self._status, "exit_code": self.exit_code, "duration_ms": self._record.duration_ms}
        return {**self._record.about, **ending, **self._counts, **spent, "cost_estimated": bool(tally.unpriced)}


def is_refused_telemetry(record: Mapping[str, Any], profiles: Iterable[Profile] = ()) -> bool:
    """One that also held a secret, or met any rule but the allow list, is a real refusal."""
    rules = {item["rule"] for item in record.get("findings") or ()}
    return (
        record["action"] in _REFUSING
        and rules == {"egress_not_allowed"}
        and is_telemetry(record["host"] or "", profiles)
    )


class Summary:
    """A run's records, counted."""

    def __init__(
        self,
        records: Iterable[Mapping[str, Any]],
        files: "FilesReport | None" = None,
        tcp: HostList | None = None,
        profiles: tuple[Profile, ...] = (),
    ) -> None:
        self.redacted_requests = 0
        self._seen: Counter[str] = Counter()
        self._files: FilesReport = files or {}
        self._tcp, self._profiles = tcp, profiles
        self._counts: Counter[_Kind] = Counter()
        self._reasons: dict[_Kind, str] = {}
        self._secrets: dict[str, str] = {}  # each redacted secret's kind, by its fingerprint
        self._relays: dict[str, Counter[str]] = {}
        self._can_retry = False
        kinds: dict[str, _Kind] = {}
        relays: dict[str, Counter[str]] = {}
        for record in records:
            id = record.get("id", "")
            if record["event"] == "decision":
                if kind := self._count(record):
                    kinds[id] = kind
                if target := self._relayed_to(record):
                    relays[id] = self._relays.setdefault(target, Counter())
                    relays[id]["connections"] += 1
            elif record["event"] == "refusals_repeated" and id in kinds:
                self._seen[kinds[id].subject] += record["count"]
                self._counts[kinds[id]] += record["count"]
            elif id in relays:
                relays.pop(id).update({name: record.get(name) or 0 for name in _BYTES})

    @property
    def has_refusals(self) -> bool:
        """An agent's telemetry doesn't count, nor what monitor mode let through."""
        return bool(self._total("refused") or self._files.get("stopped") or self._held(HELD, SET_ASIDE, UNCONFIRMED))

    def to_dict(self) -> dict[str, Any]:
        return {
            "requests": self._seen[_REQUEST],
            "refused": self._total("refused", _REQUEST),
            "tool_calls": self._seen[_CALL],
            "tool_calls_refused": self._total("refused", _CALL),
            "would_refuse": self._total("would refuse"),
            "telemetry_refused": self._total("telemetry"),
            "refusals": [
                {**kind._asdict(), "count": count, "reason": self._reasons[kind]} for kind, count in self._rows()
            ],
            "redactions": len(self._secrets),
            "redacted_requests": self.redacted_requests,
            "unscanned": [
                {"to": target, **{name: counts[name] for name in ("connections", *_BYTES)}}
                for target, counts in self._relays.items()
            ],
            "held": self._files.get("held", []),
            "undone": self._held(HELD, SET_ASIDE),
            "replaced": [item["path"] for item in self._held(UNCONFIRMED)],
            "left": self._files.get("left", []),
            "stopped": self._files.get("stopped"),
        }

    def lines(self, session: str, log_command: str) -> list[str]:
        """For standard error: none if all went through as it was sent, and was read."""
        lines = []
        if rows := self._rows():
            verb = " or ".join(sorted({kind.outcome for kind, _ in rows}))
            shares = [
                f"{count} of {_some(self._seen[subject], subject)}"
                for subject in (_REQUEST, _CALL, _RESULT)
                if (count := sum(count for kind, count in rows if kind.subject == subject))
            ]
            lines.append(f"egressguard: {verb} {' and '.join(shares)} in the session {session}")
            lines += _listed(
                [f"{count:>4}  {kind.tool}  {kind.host}  {kind.rule}: {self._reasons[kind]}" for kind, count in rows],
                "hosts or rules",
            )
            if self._can_retry:  # an approval is the session's, and the next run would get a new one
                lines.append(f"  Once that is approved, run again with --session {shlex.quote(session)}")
            lines.append(f"  Details: {log_command}")
        if self._secrets:
            kinds = ", ".join(sorted(set(self._secrets.values())))
            counted = f"{_some(len(self._secrets), 'secret')} in {_some(self.redacted_requests, 'request')}"
            lines.append(f"egressguard: redacted {counted} ({kinds})")
        if self._relays:
            count = sum(counts["connections"] for counts in self._relays.values())
            lines.append(f"egressguard: relayed {_some(count, 'connection')} unread ({', '.join(self._relays)})")
        lines += self._lines_on_files()
        if hosts := ", ".join(sorted({kind.host for kind in self._counts if kind.outcome == "telemetry"})):
            lines.append(f"egressguard: kept back the agent's telemetry, which it works without ({hosts})")
        return list(map(printable, lines))

    def _count(self, record: Mapping[str, Any]) -> _Kind | None:
        subject = _subject(record)
        self._seen[subject] += 1
        is_refused = record["action"] in _REFUSING
        redacted = [item for item in record.get("findings") or () if item.get("action") == "redact"]
        if redacted and not is_refused and record["action"] != "allow":
            self.redacted_requests += 1
            self._secrets |= {item.get("fingerprint", ""): item.get("kind") or item["rule"] for item in redacted}
        if not (is_refused or record.get("would_be") in _REFUSING):
            return None
        outcome = "refused" if is_refused else "would refuse"
        if is_refused_telemetry(record, self._profiles):
            outcome = "telemetry"
        kind = _Kind(outcome, record.get("host") or "-", record.get("rule") or "-", subject, record.get("tool") or "-")
        self._counts[kind] += 1
        self._reasons[kind] = str(record.get("reason") or "")[:_MAX_REASON]
        if record["action"] == "review" and record.get("approval"):
            self._reasons[kind] += f" (approval {record['approval']})"
            self._can_retry = True
        return kind

    def _relayed_to(self, record: Mapping[str, Any]) -> str | None:
        if self._tcp and record.get("tool") == "http.connect" and record["action"] not in _REFUSING:
            with suppress(ValueError):
                url = parse_url(record["resource"])
                if self._tcp.matches(url.host, url.port) and not record.get("part_of"):
                    return f"{url.host}:{url.port}"
        return None

    def _total(self, outcome: str, subject: str | None = None) -> int:
        return sum(n for kind, n in self._counts.items() if kind.outcome == outcome and subject in (None, kind.subject))

    def _rows(self) -> list[tuple[_Kind, int]]:
        return [row for row in self._counts.most_common() if row[0].outcome != "telemetry"]

    def _held(self, *states: str) -> list[dict[str, Any]]:
        return [item for item in self._files.get("held", ()) if item["state"] in states]

    def _lines_on_files(self) -> list[str]:
        lines = []
        for state, heading in _ON_CHANGES.items():
            if items := self._held(state):
                lines.append(f"egressguard: {heading.format(_some(len(items), 'file'))}")
                rows = [": ".join(filter(None, (item["path"], ", ".join(item["settings"])))) for item in items]
                lines += _listed([row[: 2 * _MAX_REASON] for row in rows], "files")
        if count := self._files.get("earlier"):
            lines.append(f"egressguard: changes to {_some(count, 'file')} from another run still wait for you")
        if count or self._held(HELD, SET_ASIDE, UNCONFIRMED):
            lines.append("  Read them with `egressguard changes --diff`, then --accept PATH or --discard PATH")
        if arrived := self._files.get("arrived"):
            lines.append(f"egressguard: git brought changes to {_some(len(arrived), 'file')} that can start programs")
            lines += _listed(arrived, "files")
        for path, kept in self._files.get("unreached", {}).items():
            lines.append(f"egressguard: {path} is hidden, so the approved write went to the sandbox's own, {kept}")
        for folder in self._files.get("left", ()):
            where = f"/tmp, and are kept for {TEMPORARY_DAYS} days"
            if Path(folder).name.startswith("home"):
                where = "the sandbox's home, and are kept"
            lines.append(f"egressguard: files were left in {where} in {folder}")
        if advice := self._files.get("advice"):
            lines.append(f"egressguard: {advice}")
        if cause := self._files.get("stopped"):
            lines.append(f"egressguard: stopped the command: {cause}")
        return lines


def _subject(record: Mapping[str, Any]) -> str:
    if record.get("resource") == RESULT:
        return _RESULT
    if record.get("source") in ("model", "mcp"):
        return _CALL
    return _REQUEST


def _some(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}s"


def _listed(rows: list[str], what: str) -> list[str]:
    lines = [f"  {row}" for row in rows[:_MAX_ROWS]]
    if len(rows) > _MAX_ROWS:
        lines.append(f"  and {len(rows) - _MAX_ROWS} more {what}")
    return lines
