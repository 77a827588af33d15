"""Puts the tool results that the proxy reads on the wire through the session rules, and records what they find."""

import copy
import json
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from egressguard.content.decoding.json_text import parse_json
from egressguard.content.errors import TooLarge
from egressguard.conversation.tool_calls import StoredFacts, ToolCalls, digest_of, ledger_of
from egressguard.core.decision import Action, Decision, decide
from egressguard.protocols.models.prompt import Result
from egressguard.protocols.scripts import WAITING_TOOL
from egressguard.sessions.ledger import Ledger, OpenCall
from egressguard.tools.check import Shown

_T = TypeVar("_T")
_BLOCK = 16  # results in a row that are also marked as one, so that a long history takes few look-ups


async def read_results(
    tool_calls: ToolCalls,
    results: Sequence[Result],
    content_of: Callable[[str], Any],
    size: int,
    scripts: Collection[str] = (),
) -> None:
    """Each is reported once for a session, however often its history is sent. It holds its content's digest."""
    if not results:
        return
    gate, ledger = tool_calls.gate, ledger_of(tool_calls.gate, tool_calls.call)
    keyed = tool_calls.call.enforced.secrets.scanner.keyed
    marks: list[str] = []  # for the store, once the results are checked

    def look_up() -> tuple[list[tuple[Result, OpenCall | None]], set[str]]:
        blocks = _unread(ledger, _blocks(results, keyed))
        rest = [result for block in blocks.values() for result in block]
        rest += results[len(results) - len(results) % _BLOCK :]
        new = _unread(ledger, {keyed(result.content + ascii(result[:2])): result for result in rest})
        marks.extend([*blocks, *new])
        calls = ledger.open_calls()
        unread = [(result, _answered(calls, result)) for result in new.values()]
        answered = [call for _, call in unread]
        answered.append(_answered(calls, results[-1]))  # it may equal an older one, where calls have no ids
        if tool_calls.source == "model" and any(answered):
            ledger.close_turns({call.turn for call in answered if call})
        if not unread:
            return [], set()
        _, known = ledger.knowledge()
        return unread, known

    unread, known = await gate.store.change_open_calls(ledger, look_up)
    if not unread:
        return
    knowledge, tainted_by = StoredFacts(keyed, False, known), None

    def check() -> list[tuple[Decision, Shown, OpenCall | None, bool]]:
        engine, found = copy.copy(tool_calls.engine), []
        engine.memory = knowledge
        for result, call in unread:
            knowledge.is_tainted = False
            name = tool_calls.own_name(result.name)
            if call and not name:
                name = call.name
            if name == WAITING_TOOL:
                name = next(iter(scripts), name)
            checked = tool_calls.checker.result(engine, ledger.session, name, _decoded(content_of(result.content)))
            if findings := checked.decision().findings:
                decision = decide([replace(item, action=Action.WARN) for item in findings])
                found.append((decision, checked.shown(decision), call, knowledge.is_tainted))
        return found

    def remember() -> None:
        ledger.learn(knowledge.learned, tainted_by)
        ledger.mark_read(marks)

    for decision, shown, call, taints in await gate.scans.run(tool_calls.call, size, check):
        extra = {}
        if taints:
            extra["taints"], tainted_by = True, decision.id
        tool_calls.record(decision, shown, call and call.id, extra)
    await gate.store.ask(remember)


def _blocks(results: Sequence[Result], keyed: Callable[[str], str]) -> dict[str, Sequence[Result]]:
    """The full ones, by their marks."""
    blocks = [results[end - _BLOCK : end] for end in range(_BLOCK, len(results) + 1, _BLOCK)]
    return {keyed(json.dumps(block)): block for block in blocks}


def _unread(ledger: Ledger, by_mark: dict[str, _T]) -> dict[str, _T]:
    were_read = ledger.have_been_read(list(by_mark))
    return {mark: item for (mark, item), was_read in zip(by_mark.items(), were_read, strict=True) if not was_read}


def _answered(calls: list[OpenCall], result: Result) -> OpenCall | None:
    if not calls:
        return None
    id = digest_of(result.id)
    by_id = next((call for call in calls if call.answered_as == id), None)
    return by_id or next((call for call in calls if not call.answered_as and call.name == result.name), None)


def _decoded(content: Any) -> Any:
    """A result is often JSON text, whose escapes would hide its lines."""
    if isinstance(content, str) and content.startswith(("{", "[")):
        with suppress(ValueError, RecursionError, TooLarge):
            return parse_json(content)
    return content
