"""What the proxy remembers of a session's conversation with its model. It is kept in the store, for every worker."""

import json
import os
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from egressguard.sessions.taints import REMEMBERED_SECONDS, Taints, note_key
from egressguard.state.store import KEPT_SECONDS, Store

OPEN_SECONDS = 900  # a call that gets no result is taken for ended after this
_HISTORY_SECONDS = 30 * 24 * 3600
_HANDOVER_SECONDS = 900
_THREAD_SECONDS = 2 * 3600  # Anthropic keeps a thread for an hour at most
_MAX_OPEN_CALLS = 100
_KEYS_AT_ONCE = 500
_MAX_RESOURCE = 500  # of what names a call that is handed over; a report may cut the rest

TOKENS, COST, TOOL_CALLS, EXECUTIONS = "tokens", "cost", "tool_calls", "executions"


class OpenCall(NamedTuple):
    """The agent has it, and has not yet sent its result."""

    id: str  # of its decision
    turn: str
    name: str
    answered_as: str  # a digest of the provider's id for it, or empty if there is none
    since: float
    does_anything: bool  # unlike a subagent or a plan, whose own calls are judged one by one


class Ledger:
    """Counts go by `key`, as limits do. The rest goes by `session`: its name, or else its client's address."""

    def __init__(self, store: Store, key: str, session: str = "", seconds: float = KEPT_SECONDS) -> None:
        self._store, self._key, self.session, self._seconds = store, key, session, seconds

    def used(self, what: str) -> int:
        return int(self._store.note(note_key(what, self._key)) or 0)

    def use(self, what: str) -> int:
        return self._store.add(note_key(what, self._key), 1, self._seconds)

    def raise_count(self, what: str, response: str, total: int) -> int:
        """For a response that is seen more than once, by any session: by how much `total` passes those before."""
        before: int = self._change(note_key(what, "of", response), 0, lambda known: max(known, total))
        return max(0, total - before)

    def knowledge(self) -> tuple[bool, set[str]]:
        """Whether the session is tainted, and the digests of what else its tools' results have shown it."""
        taint, count = self._store.notes([note_key("taint", self.session), self._own("facts")])
        notes = self._notes([self._own("facts", number + 1) for number in range(int(count or 0))])
        return bool(taint), {fact for note in notes for fact in (note or "").split()}

    def learn(self, facts: Collection[str], tainted_by: str | None) -> None:
        if tainted_by:
            Taints(self._store).add(self.session, tainted_by)
        if facts:
            number = self._store.add(self._own("facts"), 1, REMEMBERED_SECONDS)
            self._store.set_notes({self._own("facts", number): " ".join(facts)}, REMEMBERED_SECONDS)

    def have_been_read(self, digests: Sequence[str]) -> list[bool]:
        return list(map(bool, self._notes([self._own("result", digest) for digest in digests])))

    def mark_read(self, digests: Collection[str]) -> None:
        self._store.set_notes({self._own("result", digest): "1" for digest in digests}, _HISTORY_SECONDS)

    def open_calls(self) -> list[OpenCall]:
        return [OpenCall(*fields) for fields in json.loads(self._store.note(self._own("open")) or "[]")]

    def calls_under_way(self) -> list[OpenCall]:
        return [item for item in self.open_calls() if item.does_anything and time.time() - item.since < OPEN_SECONDS]

    def only_open_call(self) -> str | None:
        live = self.calls_under_way()
        if len(live) != 1:
            return None
        return live[0].id

    def open(self, call: OpenCall) -> None:
        self._change(self._own("open"), [], lambda calls: [*calls, call][-_MAX_OPEN_CALLS:])

    def close_turns(self, turns: Collection[str]) -> None:
        """An agent answers a turn's calls together, so one result ends them all."""
        self._change(self._own("open"), [], lambda calls: [item for item in calls if OpenCall(*item).turn not in turns])

    def owe(self, conversation: str, items: list[Any]) -> None:
        self._store.set_notes({note_key("owed", conversation): json.dumps(items)}, _HISTORY_SECONDS)

    def owed(self, conversation: str) -> list[Any]:
        return list(json.loads(self._store.note(note_key("owed", conversation)) or "[]"))

    def keep_carrier(self, conversation: str, carrier: Sequence[Any]) -> None:
        """The tool that can report a refusal, for requests that do not declare their tools again."""
        self._store.set_notes({note_key("carrier", conversation): json.dumps(carrier)}, _THREAD_SECONDS)

    def carrier(self, conversation: str) -> list[Any]:
        return list(json.loads(self._store.note(note_key("carrier", conversation)) or "[]"))

    def name_endpoints(self, endpoints: Collection[str], server: str) -> None:
        """Where an MCP server on the SSE transport takes messages. That holds for whichever session posts there."""
        self._store.set_notes({note_key("endpoint", item): server for item in endpoints}, _HISTORY_SECONDS)

    def servers_at(self, endpoints: Sequence[str]) -> list[str | None]:
        return self._notes([note_key("endpoint", item) for item in endpoints])

    def leave_answer(self, endpoint: str, answer: Any) -> None:
        """For the worker that has the endpoint's stream."""
        self._change(note_key("answers", endpoint), [], lambda answers: [*answers, answer][-_MAX_OPEN_CALLS:])

    def take_answers(self, endpoint: str) -> list[Any]:
        return list(self._change(note_key("answers", endpoint), [], lambda _: []))

    def hand_over(self, enforcer: str, tool: str, spellings: Collection[str], approval: str) -> None:
        """A call that passed in the model's reply may meet us again, at the `enforcer` "hook" or "mcp"."""
        note = f"{approval} {os.urandom(8).hex()}"
        self._store.set_notes({self._handover(enforcer, tool, text): note for text in spellings}, _HANDOVER_SECONDS)

    def take_over(self, enforcer: str, tool: str, resource: str) -> str | None:
        """Once for each call that was handed over: the id of its approval, or "" if it needed none."""
        key = self._handover(enforcer, tool, resource)
        if (note := self._store.note(key)) is None:
            return None
        self._store.set_notes({key: None}, 0)
        approval = note.partition(" ")[0]
        # A person approved one call, however many workers read the note or spellings it has.
        if approval and self._store.add(note_key("taken", note), 1, _HANDOVER_SECONDS) > 1:
            return None
        return approval

    def _handover(self, enforcer: str, tool: str, resource: str) -> str:
        return note_key("handover", self._key, enforcer, tool, resource[:_MAX_RESOURCE])

    def _change(self, key: str, default: Any, change: Callable[[Any], Any]) -> Any:
        """Change a note that other workers change too. Returns what it was."""
        while True:
            note, old = self._store.note(key), default
            if note is not None:
                old = json.loads(note)
            new = change(old)
            if new == old or self._store.swap_note(key, note, json.dumps(new), _HISTORY_SECONDS):
                return old

    def _own(self, kind: str, *parts: object) -> str:
        return note_key(kind, self.session, *parts)

    def _notes(self, keys: Sequence[str]) -> list[str | None]:
        batches = (keys[start : start + _KEYS_AT_ONCE] for start in range(0, len(keys), _KEYS_AT_ONCE))
        return [note for batch in batches for note in self._store.notes(batch)]
