"""Adds to a policy's text in place. A load and dump would also rewrap and reindent lines that nobody changed."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import yaml

from egressguard.analysis.yaml_text import quoted
from egressguard.policy import PolicyError

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MARK = "egressguard-new-items"


class PolicyEdit(NamedTuple):
    path: tuple[str, ...]
    value: str  # YAML on one line
    is_item: bool = True  # it goes in the list at `path`; otherwise it is the value there
    at: int = 0  # how many items stay ahead of it


class _Splice(NamedTuple):
    """A span of the text, and what goes in its place."""

    start: int
    end: int
    text: str


def edited(source: str, edits: Sequence[PolicyEdit]) -> str:
    """Items of one list keep the order in which they are given. Raises PolicyError."""
    newline = _newline_of(source)
    text = source if source.endswith("\n") else source + newline
    expected = yaml.load(source, _Loader)
    for edit in _last_first(edits):
        splice = _place(text, yaml.compose(text, _Loader), edit)
        text = text[: splice.start] + splice.text.replace("\n", newline) + text[splice.end :]
        expected = _with(expected, edit)
        if _loaded(text) != expected:
            key = ".".join(edit.path)
            raise PolicyError(f"{key} is written in a way, such as with an anchor, that has to be edited by hand")
    return text


def with_items(source: str, path: tuple[str, ...], items: Sequence[str], at: int = 0) -> str:
    """Many items in one step, from that position of the list on."""
    if not items:
        return source
    text = edited(source, [PolicyEdit(path, _MARK, at=at)])
    line_start = text.partition(_MARK)[0].rpartition("\n")[2]
    is_block_list = line_start.strip() == "-"
    separator = _newline_of(text) + line_start if is_block_list else ", "
    return text.replace(_MARK, separator.join(items))


def alone(edits: Sequence[PolicyEdit]) -> str:
    """Only what is added, under its keys."""
    return edited("name: x\n", edits).partition("\n")[2]


def _newline_of(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _last_first(edits: Sequence[PolicyEdit]) -> list[PolicyEdit]:
    """Each item pushes back the ones that were put in its place before it."""
    paths = list(dict.fromkeys(edit.path for edit in edits))
    return [edit for path in paths for edit in reversed(edits) if edit.path == path]


def _loaded(text: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError:
        return None


def _with(data: Any, edit: PolicyEdit) -> Any:
    if edit.path:
        inner = _with((data or {}).get(edit.path[0]), edit._replace(path=edit.path[1:]))
        return {**(data or {}), edit.path[0]: inner}
    value = yaml.load(edit.value, _Loader)
    if not edit.is_item:
        return value
    items = list(data or [])
    items.insert(edit.at, value)
    return items


def _place(text: str, node: Any, edit: PolicyEdit, key: Any = None, in_flow: bool = False) -> _Splice:
    """`node` is the value of `key`."""
    start, end = node.start_mark.index, node.end_mark.index
    if isinstance(node, yaml.ScalarNode):
        if in_flow or start < end or not (edit.path or edit.is_item):
            space = " " if start == end else ""
            return _Splice(start, end, space + _in_flow(edit))
        return _below(text, key, _in_block(edit, key.start_mark.column + 2))
    if edit.path:
        for name, value in node.value:
            if name.value == edit.path[0]:
                return _place(text, value, edit._replace(path=edit.path[1:]), name, node.flow_style)
    elif edit.at:
        return _after_item(text, node, edit)
    if node.flow_style:
        opening = re.compile(r"[\[{]").search(text, start).end()  # type: ignore[union-attr]
        comma = ", " if node.value else ""
        return _Splice(opening, opening, _in_flow(edit)[1:-1] + comma)
    if key is None:
        return _Splice(end, end, _in_block(edit, node.value[0][0].start_mark.column))
    first_line = re.compile(r"\n( *)[^\s#]").search(text, key.end_mark.index)
    column = len(first_line[1]) if first_line else 0
    return _below(text, key, _in_block(edit, column))


def _after_item(text: str, node: Any, edit: PolicyEdit) -> _Splice:
    if node.flow_style:
        end = node.value[edit.at - 1].end_mark.index
        return _Splice(end, end, f", {edit.value}")
    following = node.value[edit.at].start_mark if edit.at < len(node.value) else node.end_mark
    lines = text[: following.index - following.column].splitlines(keepends=True)
    while lines[-1].strip()[:1] in ("", "#"):  # those belong to what follows
        lines.pop()
    end = len("".join(lines))
    first = node.value[0].start_mark
    dash_column = text.rindex("-", 0, first.index) - (first.index - first.column)
    return _Splice(end, end, _in_block(edit, dash_column))


def _below(text: str, key: Any, lines: str) -> _Splice:
    next_line = text.index("\n", key.end_mark.index) + 1
    return _Splice(next_line, next_line, lines)


def _in_flow(edit: PolicyEdit) -> str:
    text = f"[{edit.value}]" if edit.is_item else edit.value
    for name in reversed(edit.path):
        text = f"{{{_key(name)}: {text}}}"
    return text


def _in_block(edit: PolicyEdit, column: int) -> str:
    lines = [f"{'  ' * depth}{_key(name)}:" for depth, name in enumerate(edit.path)]
    if edit.is_item:
        lines.append(f"{'  ' * len(lines)}- {edit.value}")
    else:
        lines[-1] += f" {edit.value}"
    return "".join(f"{' ' * column}{line}\n" for line in lines)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[a-z_]{4,}", name) else quoted(name)
