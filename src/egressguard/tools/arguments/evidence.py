"""A held call's arguments as a reviewer reads them, and the digest that ties an answer to them."""

import json
import shlex
from collections.abc import Callable
from difflib import unified_diff
from hashlib import sha256
from operator import itemgetter

from egressguard.tools.arguments.flatten import Arguments, Members, Tree, Words

_MAX_COMPARED_LINES = 1000  # the time to compare them can grow with their square
_MAX_REPEATED_NAME = 64


def content_digest(arguments: Arguments) -> str:
    """Only the order of names makes no difference to it, and whether a number is in quotes."""
    return sha256(ascii(_in_order(arguments.parts)).encode()).hexdigest()


def _in_order(value: Tree) -> Tree:
    if isinstance(value, tuple):
        return tuple((name, _in_order(item)) for name, item in sorted(value, key=itemgetter(0)))
    if isinstance(value, list):
        return list(map(_in_order, value))
    return value


def evidence(arguments: Arguments, mask: Callable[[str], str]) -> str:
    """Where old_string is followed by new_string, or the like, the two are shown as a diff at the end."""
    outline = _Outline()
    for part in arguments.parts:
        if isinstance(part, tuple):
            outline.add_members(part, "")
        elif isinstance(part, str):
            outline.lines.append(part)
        elif part is not None:
            outline.add("item", part, "")
    lines = [mask("\n".join(outline.lines))]
    for number, (old, new) in enumerate(outline.edits, 1):
        lines += [f"@@ edit {number}", *_diff(mask(old).split("\n"), mask(new).split("\n"))]
    return "\n".join(lines)


class _Outline:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.edits: list[tuple[str, str]] = []

    def add(self, name: str, value: Tree, indent: str) -> None:
        if isinstance(value, Words) and not any(isinstance(item, list | tuple) for item in value):
            self.lines.append(f"{indent}{name}: {shlex.join(map(_as_text, value))}")
        elif value and isinstance(value, tuple):
            self.lines.append(f"{indent}{name}:")
            self.add_members(value, f"{indent}  ")
        elif value and isinstance(value, list):
            self._add_items(name, value, indent)
        else:
            self.lines.append(f"{indent}{name}: {_as_text(value)}")

    def add_members(self, members: Members, indent: str) -> None:
        waiting = list(reversed(members))
        while waiting:
            name, value = waiting.pop()
            next_name, new = waiting[-1] if waiting else ("", None)
            is_pair = name[:3].lower() == "old" and next_name.lower() == f"new{name[3:].lower()}"
            if is_pair and isinstance(value, str) and isinstance(new, str):
                self.edits.append((value, new))
                self.lines.append(f"{indent}{name}, {next_name}: edit {len(self.edits)}, below")
                waiting.pop()
            else:
                self.add(name, value, indent)

    def _add_items(self, name: str, items: list[Tree], indent: str) -> None:
        """Each stands beside the list's name."""
        if len(name) > _MAX_REPEATED_NAME:
            self.lines.append(f"{indent}{name}:")
            name, indent = "item", f"{indent}  "
        for item in items:
            if item and isinstance(item, list):
                self.add(name, (("item", item),), indent)
            else:
                self.add(name, item, indent)


def _as_text(value: Tree) -> str:
    if isinstance(value, str):
        return value
    return "{}" if value == () else json.dumps(value)


def _diff(old: list[str], new: list[str]) -> list[str]:
    if old == new or len(old) + len(new) > _MAX_COMPARED_LINES:
        return [*(f"-{line}" for line in old), *(f"+{line}" for line in new)]
    return list(unified_diff(old, new, n=_MAX_COMPARED_LINES, lineterm=""))[3:]
