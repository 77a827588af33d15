"""A call's arguments, of any shape, as a flat list of named texts for the rules, and as a tree for a reviewer."""

import dataclasses
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from types import SimpleNamespace
from typing import NamedTuple, TypeAlias

from egressguard.content.decoding.json_text import parse_json
from egressguard.content.errors import TooLarge, Unreadable
from egressguard.tools.arguments.capabilities import name_words

MAX_DEPTH = 64
MAX_VALUES = 100_000
MAX_CHARACTERS = 16 * 1024 * 1024

ARGV_WORD = "word"  # the key of one word of a command that came as a list; the whole command is a field too
COMMAND_KEYS = frozenset({"cmd", "command", "commands", "cmdline", "command_line", "shell_command", "script", "argv"})

Tree: TypeAlias = "str | bool | list[Tree] | Members | None"
Members: TypeAlias = tuple[tuple[str, Tree], ...]  # not a dict, since two of Python's keys can have one text


class Field(NamedTuple):
    key: str  # the nearest name above it, in snake case
    text: str
    parent: str = ""  # the name above that

    @property
    def is_short(self) -> bool:
        """Such a value is scanned with its name, since `password` is what makes some values a secret."""
        return len(self.text) < 256 and " " not in self.text

    @property
    def with_name(self) -> str:
        return f'{self.key}: "{self.text}"' if self.key else self.text


class Words(list[Tree]):
    """A list that is one command."""


class Arguments:
    """Raises TooLarge or Unreadable."""

    def __init__(self, value: object) -> None:
        self.fields: list[Field] = []
        self.keys: list[str] = []  # as written, since a key can hold a secret too
        self._ancestors: set[int] = set()
        self._values = self._characters = 0
        self.parts = [self._walk(value, "", "")]  # with the names, nesting, flags and nulls that `fields` drops

    @classmethod
    def of_call(cls, value: object) -> "Arguments":
        """Models' APIs hand arguments over as JSON text."""
        if isinstance(value, str | bytes) and len(value) <= MAX_CHARACTERS and value.lstrip()[:1] in ("{", b"{"):
            try:
                with suppress(ValueError):
                    value = parse_json(value)
            except RecursionError:
                raise TooLarge(f"the value nests more than {MAX_DEPTH} levels deep") from None
        return cls(value)

    def named(self, keys: Set[str]) -> list[str]:
        return [field.text for field in self.fields if field.key in keys]

    def _walk(self, value: object, key: str, parent: str) -> Tree:
        self._values += 1
        if self._values > MAX_VALUES:
            raise TooLarge(f"there are more than {MAX_VALUES} values")
        if value is None or isinstance(value, bool):
            return value
        if (text := self._text(value)) is not None:
            self.fields.append(Field(key, text, parent))
            return text
        if id(value) in self._ancestors:
            raise Unreadable("the value contains itself")
        if len(self._ancestors) >= MAX_DEPTH:
            raise TooLarge(f"the value nests more than {MAX_DEPTH} levels deep")
        self._ancestors.add(id(value))
        start = len(self.fields)
        tree: Tree
        if (members := _members(value)) is not None:
            tree = tuple([self._member(name, item, key) for name, item in members.items()])
        elif isinstance(value, Iterable) and not isinstance(value, Iterator):
            tree = [self._walk(item, key, parent) for item in value]
            if self._join_argv(start, key, parent):
                tree = Words(tree)
        else:
            raise Unreadable(f"a value of the type {type(value).__name__} can't be read")
        self._ancestors.remove(id(value))
        return tree

    def _member(self, name: object, value: object, parent: str) -> tuple[str, Tree]:
        written = self._text(name) or self._text(str(name)) or ""
        self.keys.append(written)
        return written, self._walk(value, _snake(written[:64]), parent)

    def _join_argv(self, start: int, key: str, parent: str) -> bool:
        """`["git", "push"]` is one command, and `["git add .", "git push"]` is two."""
        items = self.fields[start:]
        is_argv = key in ("args", "arguments") or (
            key in COMMAND_KEYS and key != "commands" and items[1:] and " " not in items[0].text
        )
        if not (is_argv and items and all(item.key == key for item in items)):
            return False
        command = shlex.join(item.text for item in items)
        self.fields[start:] = [*(item._replace(key=ARGV_WORD) for item in items), Field(key, command, parent)]
        return True

    def _text(self, value: object) -> str | None:
        """None for what holds other values."""
        if isinstance(value, (str, bytes, bytearray, memoryview)):
            self._characters += len(value)
            if self._characters > MAX_CHARACTERS:
                raise TooLarge(f"there are more than {MAX_CHARACTERS} characters")
            return str.__str__(value) if isinstance(value, str) else bytes(value).decode(errors="surrogateescape")
        if isinstance(value, (dict, list)):
            return None
        if isinstance(value, Enum):
            return self._text(value.value)
        if isinstance(value, os.PathLike):
            return self._text(os.fspath(value))
        if isinstance(value, int):
            return str(value) if value.bit_length() < 10_000 else hex(value)
        has_its_own_text = type(value).__str__ is not object.__str__
        if isinstance(value, Iterable) or _members(value) is not None:
            return None
        return self._text(str(value)) if has_its_own_text or isinstance(value, float | complex) else None


def _members(value: object) -> Mapping[object, object] | None:
    if isinstance(value, (dict, Mapping)):
        return value
    if dataclasses.is_dataclass(value):
        return {item.name: getattr(value, item.name, None) for item in dataclasses.fields(value)}
    is_record = hasattr(type(value), "model_fields") or isinstance(value, SimpleNamespace)
    is_plain_object = type(value).__str__ is object.__str__ and not isinstance(value, Iterable) and not callable(value)
    if (is_record or is_plain_object) and hasattr(value, "__dict__"):
        return {**vars(value), **(getattr(value, "model_extra", None) or {})}
    return None


@lru_cache(maxsize=1024)
def _snake(name: str) -> str:
    return "_".join(name_words(name)) or "_"
