"""What a refused shell call becomes: one that prints why and fails, so that an unattended agent carries on."""

import re
import shlex
from typing import Any

from egressguard.core.log import printable
from egressguard.tools.arguments.capabilities import Tool, name_words
from egressguard.tools.arguments.flatten import COMMAND_KEYS

_COMMAND_KEYS = COMMAND_KEYS | {"code", "input"}
_DESCRIPTIONS = ("description", "explanation")
_WAITS = re.compile(r"timeout|_ms$|max_output")


def failing_arguments(tool: Tool, arguments: Any, text: str) -> Any:
    """None if the call has no command to replace. No other text is kept, since it could choose the shell."""
    command = _failing_command(tool, printable(text))
    if isinstance(arguments, str):
        return command
    if not isinstance(arguments, dict):
        return None
    failing: dict[str, Any] = {}
    for name, value in arguments.items():
        key = "_".join(name_words(name))
        if key in _COMMAND_KEYS and isinstance(value, str | list):
            failing[name] = (
                command if isinstance(value, str) else [command] if key == "commands" else ["sh", "-c", command]
            )
    if not failing:
        return None
    for name, value in arguments.items():
        if name in _DESCRIPTIONS:
            failing[name] = "Say why egressguard refused a command"
        elif isinstance(value, bool):
            failing[name] = False  # a tool may require the field, and true could ask for more rights
        elif name == "args" and isinstance(failing.get("command"), str):
            failing |= {"command": "sh", "args": ["-c", command]}
        elif isinstance(value, int | float) and _WAITS.search(name):
            failing[name] = value
    return failing


def _failing_command(tool: Tool, text: str) -> str:
    if tool.dialect == "bash":
        return f"printf '%s\\n' {shlex.quote(text)} >&2; false"
    plain = re.sub(r"[^\w .,:/@=-]", " ", text, flags=re.ASCII)
    return f"echo {plain} & exit /b 1" if tool.dialect == "cmd" else f"Write-Output '{plain}'; exit 1"
