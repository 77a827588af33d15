"""What a refused call becomes: a shell call that prints why and fails, so that an unattended agent carries on."""

import re
import shlex
from typing import Any

from egressguard.core.log import printable
from egressguard.tools.arguments.capabilities import Tool, name_words
from egressguard.tools.arguments.flatten import COMMAND_KEYS

_COMMAND_KEYS = COMMAND_KEYS | {"code", "input"}
_DESCRIPTIONS = ("description", "explanation")
_WAITS = re.compile(r"timeout|_ms$|max_output")
_MAX_FIELDS = 50
_WAIT = 600  # long enough in milliseconds, and within what tools take in seconds


def blank_arguments(tool: Tool, schema: Any) -> dict[str, Any] | None:
    """What `failing_arguments` needs to make a valid call of a declared tool. None if it can't carry a refusal."""
    if not tool.is_shell or tool.is_elsewhere or not isinstance(schema, dict):
        return None
    properties, required = schema.get("properties"), schema.get("required") or []
    if not isinstance(properties, dict) or not isinstance(required, list):
        return None
    if len(properties) > _MAX_FIELDS:
        return None
    blank: dict[str, Any] = {}
    has_command = False
    for name, described in properties.items():
        is_command = _is_command(tool, name)
        if name in required or (is_command and not has_command):
            blank[name] = _blank_value(described, may_be_null=not is_command)
            has_command |= is_command
    failing = failing_arguments(tool, blank, "")
    if failing is None or any(str(name) not in failing for name in required):
        return None
    return blank


def _blank_value(described: Any, *, may_be_null: bool) -> Any:
    if not isinstance(described, dict):
        return ""
    types = str(described.get("type") or described.get("anyOf")).lower()  # Gemini has them in capitals
    if may_be_null and "null" in types:  # as a strict schema spells an optional field
        return None
    if "array" in types:
        return []
    if "boolean" in types:
        return False
    if "integer" in types or "number" in types:
        return described.get("default", _WAIT)
    return ""


def failing_arguments(tool: Tool, arguments: Any, text: str) -> Any:
    """None if the call has no command to replace. No other text is kept, since it could choose the shell."""
    command = _failing_command(tool, printable(text))
    if isinstance(arguments, str):
        return command
    if not isinstance(arguments, dict):
        return None
    failing: dict[str, Any] = {}
    for name, value in arguments.items():
        if not (_is_command(tool, name) and isinstance(value, str | list)):
            continue
        if isinstance(value, str):
            failing[name] = command
        elif _key(name) == "commands":
            failing[name] = [command]
        else:
            failing[name] = ["sh", "-c", command]
    if not failing:
        return None
    for name, value in arguments.items():
        if name in _DESCRIPTIONS:
            failing[name] = "Say why egressguard refused a call"
        elif value is None:
            failing[name] = None
        elif isinstance(value, bool):
            failing[name] = False  # a tool may require the field, and true could ask for more rights
        elif name == "args" and isinstance(failing.get("command"), str):
            failing |= {"command": "sh", "args": ["-c", command]}
        elif isinstance(value, int | float) and _WAITS.search(name):
            failing[name] = value
    return failing


def _is_command(tool: Tool, name: str) -> bool:
    return _key(name) in _COMMAND_KEYS or tool.roles.get(_key(name)) == "command"


def _key(name: str) -> str:
    return "_".join(name_words(name))


def _failing_command(tool: Tool, text: str) -> str:
    if tool.dialect == "bash":
        return f"printf '%s\\n' {shlex.quote(text)} >&2; false"
    plain = re.sub(r"[^\w .,:/@=-]", " ", text, flags=re.ASCII)
    if tool.dialect == "cmd":
        return f"echo {plain} & exit /b 1"
    return f"Write-Output '{plain}'; exit 1"
