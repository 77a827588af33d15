"""Codex's code mode, where the model writes JavaScript that calls `tools.NAME(...)`. This finds those calls."""

import json
import re
from typing import Any, NamedTuple

from egressguard.content.errors import ContentError, TooLarge
from egressguard.protocols.scripts import syntax as js
from egressguard.protocols.scripts.reader import ScriptCall, ScriptReader, indirect_access

WAITING_TOOL = "wait"  # gives the rest of a slow script's output

_GROUP = re.compile(r"^(?:goals|message_user|collaboration|multi_agent_v\d)__")
_MAX_BYTES = 1024 * 1024


class ReadScript(NamedTuple):
    calls: list[ScriptCall]
    doubt: str = ""  # why it may do more than these


def without_group(name: str) -> str:
    """A script calls some of Codex's own tools by their group's name and theirs."""
    return _GROUP.sub("", name)


def read_script(text: str) -> ReadScript:
    source = text.encode(errors="replace")
    try:
        if len(source) > _MAX_BYTES:
            raise TooLarge(f"it is longer than {_MAX_BYTES} bytes")
        root = js.parse(source)
        reader = ScriptReader(source, root, trusts_containers=True)
        if reader.changes_containers:
            reader = ScriptReader(source, root, trusts_containers=False)
    except ContentError as error:
        return ReadScript([], str(error))
    except RecursionError:
        return ReadScript([], "it nests or recurses too deeply")
    doubt = indirect_access(root, source) or reader.doubt
    # Calls that share a span, as in a loop, can't be rewritten one by one.
    spans = [call.span for call in reader.calls]
    calls = [call._replace(span=None) if doubt or spans.count(call.span) > 1 else call for call in reader.calls]
    return ReadScript(calls, doubt)


def with_arguments(text: str, changes: dict[tuple[int, int], Any]) -> str:
    source = bytearray(text.encode(errors="replace"))
    for (start, end), arguments in sorted(changes.items(), reverse=True):
        source[start:end] = json.dumps(arguments).encode()
    return source.decode()


def failing_script(message: str) -> str:
    return f"throw new Error({json.dumps(message)});"
