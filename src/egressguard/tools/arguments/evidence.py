"""A held call's arguments as a reviewer reads them, and the digest that ties an answer to them."""

import json
from collections.abc import Callable
from difflib import unified_diff
from hashlib import sha256
from operator import itemgetter

from egressguard.tools.arguments.flatten import Arguments, Field, Members, Tree

_MAX_COMPARED_LINES = 1000  # the time to compare them can grow with their square
_MAX_REPEATED_NAME = 64
_END_OF_FIELD = " \n"  # a value that is scanned with its name has no space


def content_digest(arguments: Arguments) -> str:
    """It differs for any two calls that differ in more than the order of their names."""
    return sha256(ascii(_in_order(arguments.parts)).encode()).hexdigest()


def _in_order(value: Tree) -> Tree:
    if isinstance(value, tuple):
        return tuple((name, _in_order(item)) for name, item in sorted(value, key=itemgetter(0)))
    if isinstance(value, list):
        return list(map(_in_order, value))
    return value


def evidence(arguments: Arguments, mask: Callable[[str], str]) -> str:
    """Where old_string is followed by new_string, or the like, the two are shown as a diff at the end."""
    outline = _Outline(_masked_by_name(arguments.fields, mask))
    for part in arguments.parts:
        if isinstance(part, tuple):
            outline.add_members(part, "")
        elif isinstance(part, str):
            outline.lines.append(part)
        elif part is not None:
            outline.add("item", part, "")
    diffs = [line for old, new in outline.edits for line in _diff(mask(old).split("\n"), mask(new).split("\n"))]
    return "\n".join([mask("\n".join(outline.lines)), *diffs])


def _masked_by_name(fields: list[Field], mask: Callable[[str], str]) -> dict[str, str]:
    """The masked form of each value that is a secret beside its name, for wherever it is shown."""
    named = [item for item in fields if item.as_scanned != item.text]
    masked = mask("".join(item.as_scanned + _END_OF_FIELD for item in named)).split(_END_OF_FIELD)[:-1]
    if len(masked) != len(named):  # the scan failed, or a secret runs over several values
        return {item.text: "(withheld)" for item in named}
    return {
        item.text: text.removeprefix(f'{item.key}: "').removesuffix('"')
        for item, text in zip(named, masked, strict=True)
        if text != item.as_scanned
    }


class _Outline:
    def __init__(self, masked: dict[str, str]) -> None:
        self._masked = masked
        self.lines: list[str] = []
        self.edits: list[tuple[str, str]] = []

    def add(self, name: str, value: Tree, indent: str) -> None:
        if isinstance(value, str):
            self.lines.append(f"{indent}{name}: {self._masked.get(value, value)}")
        elif value and isinstance(value, tuple):
            self.lines.append(f"{indent}{name}:")
            self.add_members(value, f"{indent}  ")
        elif value and isinstance(value, list):
            self._add_items(name, value, indent)
        else:
            self.lines.append(f"{indent}{name}: {'{}' if value == () else json.dumps(value)}")

    def add_members(self, members: Members, indent: str) -> None:
        waiting = list(reversed(members))
        while waiting:
            name, value = waiting.pop()
            next_name, new = waiting[-1] if waiting else ("", None)
            is_pair = name[:3].lower() == "old" and next_name.lower() == f"new{name[3:].lower()}"
            if is_pair and isinstance(value, str) and isinstance(new, str):
                self.edits.append((self._masked.get(value, value), self._masked.get(new, new)))
                waiting.pop()
            else:
                self.add(name, value, indent)

    def _add_items(self, name: str, items: list[Tree], indent: str) -> None:
        """Each stands beside the list's name."""
        if len(name) > _MAX_REPEATED_NAME:
            self.lines.append(f"{indent}{name}:")
            name, indent = "item", f"{indent}  "
        for item in items:
            self.add(name, (("item", item),) if item and isinstance(item, list) else item, indent)


def _diff(old: list[str], new: list[str]) -> list[str]:
    if old == new or len(old) + len(new) > _MAX_COMPARED_LINES:
        return ["@@", *(f"-{line}" for line in old), *(f"+{line}" for line in new)]
    return ["@@", *list(unified_diff(old, new, n=_MAX_COMPARED_LINES, lineterm=""))[3:]]
