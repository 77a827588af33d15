"""Before Python 3.11.5, `(?:...)*+` keeps what its failed last try consumed. The equal `(?>...)*+` does not."""

import ast
import dataclasses
import importlib
import re
import warnings
from pathlib import Path
from re import _parser

import pytest

import egressguard
from egressguard.content.decoding.escapes import unescape

PACKAGE = Path(egressguard.__file__).parent
COMPOSED_IN = ("content", "shell", "policy", "tools", "destinations")
ONE_STEP = {_parser.LITERAL, _parser.NOT_LITERAL, _parser.IN, _parser.ANY, _parser.ATOMIC_GROUP}


def is_affected(node):
    if not isinstance(node, _parser.SubPattern | tuple | list):
        return False
    if isinstance(node, tuple) and node and node[0] is _parser.POSSESSIVE_REPEAT:
        repeated = node[1][2]
        if len(repeated) != 1 or repeated[0][0] not in ONE_STEP:
            return True
    return any(map(is_affected, node))


def has_affected_group(pattern):
    with warnings.catch_warnings(action="ignore"):
        try:
            return is_affected(_parser.parse(pattern))
        except re.error:
            return False  # most strings are no pattern


def strings_in(value):
    if isinstance(value, str | bytes):
        yield value
    elif isinstance(value, re.Pattern):
        yield value.pattern
    elif isinstance(value, dict | tuple | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield from strings_in([getattr(value, field.name) for field in dataclasses.fields(value)])


def strings_of(file):
    """Its literals, and the patterns that it puts together from them."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Constant):
            yield from strings_in(node.value)
    parts = file.relative_to(PACKAGE).with_suffix("").parts
    if parts[0] in COMPOSED_IN and parts[-1] != "__init__":
        names = vars(importlib.import_module(".".join(("egressguard", *parts))))
        yield from strings_in([value for name, value in names.items() if name.isupper()])


@pytest.mark.parametrize(
    ("pattern", "affected"),
    [("(?:ab?c)*+", True), ("x(y|(?:a|bc){1,9}+)", True), ("(?>ab?c)*+", False), ("[ab]++(?:cd)*", False)],
)
def test_the_check_tells_the_forms_apart(pattern, affected):
    assert has_affected_group(pattern) is affected


def test_every_group_that_repeats_possessively_is_atomic():
    affected = {file.name for file in PACKAGE.rglob("*.py") if any(map(has_affected_group, strings_of(file)))}
    assert affected == set()


@pytest.mark.parametrize(("text", "plain"), [(rb"a\n\x4", b"a\n\\x4"), (rb"\x41\xg1\x42", rb"A\xg1B")])
def test_half_an_escape_stays_as_it_is(text, plain):
    assert unescape(text) == plain
