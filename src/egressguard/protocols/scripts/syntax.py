"""JavaScript's syntax tree, names and literals."""

import json
import re
from collections import ChainMap
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from tree_sitter import Language, Node, Parser

from egressguard.content.errors import TooLarge, Unreadable
from egressguard.core.stopwatch import Stopwatch

UNKNOWN: Any = object()
Scope = ChainMap[str, Any]

SECONDS = 2  # of processor time to parse a script, and again to follow it
_CHUNK_BYTES = 4096
_ESCAPE = re.compile(r"\\(?:u\{([0-9a-fA-F]+)\}|u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))", re.DOTALL)
_ESCAPED = dict(zip("nrtbfv0", "\n\r\t\b\f\v\0", strict=True)) | dict.fromkeys("\n\u2028\u2029", "")
_NAMES = ("identifier", "shorthand_property_identifier_pattern")
_PATTERNS = ("array_pattern", "object_pattern", "rest_pattern", "formal_parameters", "parenthesized_expression")
BLOCKS = ("program", "statement_block")
FUNCTIONS = ("arrow_function", "function_expression", "function_declaration")
# By kind of node, the field whose names it assigns to, or binds in a way that is not followed.
_UNFOLLOWED = {
    "assignment_expression": "left",
    "augmented_assignment_expression": "left",
    "update_expression": "argument",
    "catch_clause": "parameter",
    "method_definition": "parameters",
    "generator_function": "parameters",
    "generator_function_declaration": "parameters",
}
_SELF_NAMING = (
    "function_expression",
    "generator_function",
    "generator_function_declaration",
    "class",
    "class_declaration",
)


class Function(NamedTuple):
    node: Node
    scope: Scope


@cache
def _language() -> Language:
    import tree_sitter_javascript

    return Language(tree_sitter_javascript.language())


def parse(source: bytes) -> Node:
    stopwatch = Stopwatch()  # recovering from errors can take quadratic time
    tree = Parser(_language()).parse(
        lambda start, _: b"" if stopwatch.seconds() > SECONDS else source[start : start + _CHUNK_BYTES]
    )
    if stopwatch.seconds() > SECONDS:
        raise TooLarge("it takes too long to parse")
    if tree.root_node.has_error:
        raise Unreadable("it is not valid JavaScript")
    return tree.root_node


def parts(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"]


def field(node: Node, name: str) -> Node:
    if (found := node.child_by_field_name(name)) is None:
        raise Unreadable("it is not valid JavaScript")
    return found


def descendants(node: Node) -> Iterator[Node]:
    stack = [node]
    while stack:
        node = stack.pop()
        yield node
        if node.type != "string":
            stack += node.named_children


def written(node: Node, source: bytes) -> str:
    return source[node.start_byte : node.end_byte].decode()


def targets_in(pattern: Node) -> Iterator[Node]:
    """The names and the members that a pattern gives a value."""
    stack = [pattern]
    while stack:
        node = stack.pop()
        if node.type.endswith("assignment_pattern"):
            stack.append(field(node, "left"))
        elif node.type == "pair_pattern":
            stack.append(field(node, "value"))
        elif node.type in _PATTERNS:
            stack += parts(node)
        else:
            yield node


def names_in(pattern: Node, source: bytes) -> list[str]:
    return [written(node, source) for node in targets_in(pattern) if node.type in _NAMES]


def reassigned_names(root: Node, source: bytes) -> set[str]:
    """The names whose value may be another than the one that they were declared with."""
    names: set[str] = set()
    for node in descendants(root):
        targets = [node.child_by_field_name(_UNFOLLOWED[node.type])] if node.type in _UNFOLLOWED else []
        if node.type in _SELF_NAMING:
            targets.append(node.child_by_field_name("name"))
        elif node.type == "for_in_statement":
            kind = node.child_by_field_name("kind")
            if kind is None or kind.type == "var":
                targets.append(field(node, "left"))
        if node.type not in BLOCKS:
            targets += _declared_in(node)
        if node.type == "variable_declaration":
            targets += [field(declarator, "name") for declarator in parts(node)]
        for target in filter(None, targets):
            names.update(names_in(target, source))
    return names


def _declared_in(node: Node) -> Iterator[Node]:
    for child in node.named_children:
        if child.type == "lexical_declaration":
            yield from (field(declarator, "name") for declarator in parts(child))
        elif child.type == "function_declaration":
            yield field(child, "name")


def has_holes(node: Node) -> bool:
    """As in `[a, , b]`, where an item's place is not its order."""
    return bool(re.search(r"[\[,],", "".join(child.type[0] for child in node.children if child.type != "comment")))


def unescaped(text: str) -> str:
    def character(found: re.Match[str]) -> str:
        digits = found[1] or found[2] or found[3]
        return chr(min(int(digits, 16), 0x10FFFF)) if digits else _ESCAPED.get(found[4], found[4])

    return _ESCAPE.sub(character, text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def as_text(value: Any) -> Any:
    return str(value) if type(value) in (str, int) else UNKNOWN


def joined(values: list[Any], separator: str = "") -> Any:
    texts = list(map(as_text, values))
    return UNKNOWN if UNKNOWN in texts else separator.join(texts)


def member(holder: Any, key: Any) -> Any:
    if isinstance(holder, dict) and type(key) in (str, int):
        return holder.get(str(key), UNKNOWN)
    if isinstance(holder, list) and type(key) is int and 0 <= key < len(holder):
        return holder[key]
    return UNKNOWN


def literal(text: str) -> Any:
    try:
        return json.loads(text) if len(text) < 16 else UNKNOWN
    except ValueError:
        return UNKNOWN
