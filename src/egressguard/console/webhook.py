"""Announces blocks and pending approvals as Slack messages, gathered so that a flood makes few of them."""

import mmap
import re
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from egressguard.audit.read.cursor import Log, Position
from egressguard.audit.read.query import Query
from egressguard.audit.read.search import search_all
from egressguard.console.delivery import Sender
from egressguard.console.sources import Sources
from egressguard.core import log
from egressguard.core.log import printable
from egressguard.sessions.approval import Approval

POLL_SECONDS = 0.5
MAX_LINES = 10
MAX_QUOTED_CHARACTERS = 200
MAX_BLOCKS_READ = 1000
_BLOCKS = Query({"action": ["block"]})
_SLACK_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "`": "'"})


def quoted(value: object) -> str:
    """An agent's text as one code span, where it can't mention, link, format or start a line."""
    text = printable(re.sub(r"(?i)https?://", "", str(value)[: 2 * MAX_QUOTED_CHARACTERS]))
    if len(text) > MAX_QUOTED_CHARACTERS:
        text = text[:MAX_QUOTED_CHARACTERS] + "…"
    return f"`{text.translate(_SLACK_ESCAPES) or ' '}`"


def _call(fields: Mapping[str, Any]) -> str:
    asker = fields.get("session") or fields.get("client")
    call = f"{quoted(fields.get('tool'))} {quoted(fields.get('resource'))}"
    return f"{call} from {quoted(asker)}" if asker else call


def _message(title: str, lines: Sequence[str], has_more: bool = False) -> str:
    shown = [f"• {line}" for line in lines[:MAX_LINES]]
    if has_more or len(lines) > MAX_LINES:
        shown.append("…and more: see the console.")
    return "\n".join([f"*egressguard: {title}*", *shown])


def _link(console: str | None, view: str, label: str) -> str:
    """It holds no token, since a channel has more readers than the console."""
    return f" <{console}#{view}|{label}>" if console else ""


def approvals_message(approvals: Sequence[Mapping[str, Any]], console: str | None = None, option: str = "") -> str:
    option = option and f" {option}".translate(_SLACK_ESCAPES)
    lines = [
        f"{_call(item)}: {quoted(item['reason'])}. To let it pass: `egressguard approvals approve {item['id']}{option}`"
        + _link(console, f"approvals?id={item['id']}", "Answer it")
        for item in approvals
    ]
    return _message(f"{len(approvals)} waiting for approval", lines)


def blocks_message(records: Sequence[Mapping[str, Any]], has_more: bool, console: str | None = None) -> str:
    """Blocks of one session at one host by one rule share a line."""
    alike: dict[str, list[Mapping[str, Any]]] = {}
    for record in records:
        alike.setdefault(str([record.get(name) for name in ("session", "client", "host", "rule")]), []).append(record)
    lines = [
        f"{_call(first)}: {quoted(first.get('rule'))}, {quoted(first.get('reason'))}, id {quoted(first.get('id'))}"
        + (f" (and {len(rest)} like it)" if rest else "")
        + _link(console, f"traffic?decision={first.get('cursor')}", "See why")
        for first, *rest in alike.values()
    ]
    return _message(f"{'at least ' if has_more else ''}{len(records)} blocked", lines, has_more)


class SharedPosition:
    """A position in shared memory, which outlives a restart of the console."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 64)

    @property
    def position(self) -> Position | None:
        text = self._memory[:].rstrip(b"\0").decode()
        return Position.parse(text) if text else None

    @position.setter
    def position(self, position: Position | None) -> None:
        self._memory[:] = str(position or "").encode().ljust(len(self._memory), b"\0")


class Announcer:
    def __init__(self, sources: Sources, sender: Sender, announced: SharedPosition) -> None:
        self._sources, self._sender, self._announced = sources, sender, announced
        self._held_until: dict[str, float] = {}  # of each approval that was announced
        self._counted_blocks: Counter[str] = Counter()
        self._failure: str | None = None

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(POLL_SECONDS):
            self._announce()
        self._announce()

    def _announce(self) -> None:
        try:
            self._announce_approvals()
            if self._sources.trail:
                self._announce_logged_blocks(self._sources.trail)
            else:
                self._announce_counted_blocks()
        except Exception as error:  # one failure must not silence the webhook for good
            if self._failure != type(error).__name__:
                log.warning(f"looking for news for the webhook failed with {type(error).__name__}")
            self._failure = type(error).__name__

    def _announce_approvals(self) -> None:
        pending = self._sources.pending()
        if pending is None:
            return
        if fresh := [approval.to_dict() for approval in pending if self._is_news(approval)]:
            self._sender.send(approvals_message(fresh, self._sources.url, self._sources.state_option))
        self._held_until = {approval.id: approval.held_until for approval in pending}

    def _is_news(self, approval: Approval) -> bool:
        """It is new, or a retry is being held after the last hold had ended."""
        last = self._held_until.get(approval.id)
        return last is None or last < approval.polled < approval.held_until

    def _announce_logged_blocks(self, trail: Log) -> None:
        end = trail.end()
        if end is None:
            return
        blocks = search_all(trail, _BLOCKS, MAX_BLOCKS_READ, end, self._announced.position)
        self._announced.position = end
        if blocks:
            self._sender.send(blocks_message(blocks[::-1], len(blocks) == MAX_BLOCKS_READ, self._sources.url))

    def _announce_counted_blocks(self) -> None:
        """With no file to read, the workers' counts are all that is known."""
        decisions = self._sources.stats.totals().decisions
        counted = Counter({rule: count for (action, rule), count in decisions.items() if action == "block"})
        fresh, self._counted_blocks = counted - self._counted_blocks, counted
        if fresh:
            lines = [f"{count} by {quoted(rule)}" for rule, count in fresh.most_common()]
            self._sender.send(_message(f"{fresh.total()} blocked", lines))
