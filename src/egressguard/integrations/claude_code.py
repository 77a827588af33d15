"""Answers Claude Code's PreToolUse hook. An answer can deny or ask; it never grants."""

from typing import Any, BinaryIO

from egressguard.analysis.lint import allows_a_local_tool
from egressguard.content.decoding.json_text import parse_json
from egressguard.content.errors import TooLarge
from egressguard.core.errors import UsageError
from egressguard.integrations.calls import explain, explain_to_the_unattended
from egressguard.policy import canonical_tools
from egressguard.tools.checker import is_bookkeeping
from egressguard.tools.guard import Guard

MAX_INPUT_BYTES = 32 << 20
EVENT = "PreToolUse"

# In any other permission_mode, a hook's "ask" reaches nobody, and in bypassPermissions the tool then runs.
_MODES_THAT_ASK = (None, "default", "plan", "acceptEdits", "auto")
_NO_LOCAL_TOOL = (
    "egressguard: this policy allows no local tool, so every file and shell call is denied. "
    "Add rules for shell, fs.read and fs.write, or start from `egressguard init NAME --template coding-agent`."
)


def read_event(stream: BinaryIO) -> dict[str, Any]:
    data = stream.read(MAX_INPUT_BYTES + 1)
    if len(data) > MAX_INPUT_BYTES:
        raise UsageError(f"the hook's input is larger than {MAX_INPUT_BYTES} bytes")
    try:
        event = parse_json(data)
    except TooLarge as error:
        raise UsageError(f"the hook's input is too large: {error}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the hook's input is not valid JSON: {error}") from None
    if not isinstance(event, dict):
        raise UsageError("the hook's input is not a JSON object")
    for key in ("hook_event_name", "session_id", "cwd"):
        if not isinstance(event.get(key, ""), str):
            raise UsageError(f"{key} in the hook's input is not text")
    return event


def answer(event: dict[str, Any], guard: Guard) -> dict[str, Any]:
    """The JSON to print. An empty one leaves the call to Claude Code's own permissions."""
    tool, arguments = event.get("tool_name"), event.get("tool_input")
    if not isinstance(tool, str) or not isinstance(arguments, dict):
        raise UsageError("the hook's input needs a tool_name and a tool_input object")
    ruleset = guard.policy.ruleset(guard.agent if guard.policy.agents else None)
    reply: dict[str, Any] = {} if allows_a_local_tool(ruleset) else {"systemMessage": _NO_LOCAL_TOOL}
    if is_bookkeeping(ruleset, tool):
        return reply
    if event.get("cwd") and any(not name.startswith("http.") for name in canonical_tools(tool)):
        arguments = {**arguments, "cwd": event["cwd"]}  # an earlier `cd` moves where relative paths start
    decision = guard.scan_tool_call(tool, arguments, session=event.get("session_id"))
    if decision.denied:
        asks = decision.needs_review and event.get("permission_mode") in _MODES_THAT_ASK
        reply["hookSpecificOutput"] = {
            "hookEventName": EVENT,
            "permissionDecision": "ask" if asks else "deny",
            "permissionDecisionReason": explain(decision) if asks else explain_to_the_unattended(decision),
        }
    return reply
