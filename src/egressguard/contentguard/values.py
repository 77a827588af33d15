"""The text inside a Python value of any shape: reading it, and replacing it in a copy."""

import copy
import dataclasses
from collections import deque
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, MutableMapping
from enum import Enum
from types import ModuleType
from typing import Any

from egressguard.contentguard.errors import Uninspectable

MAX_DEPTH = 100
MAX_ITEMS = 100_000
MAX_CHARS = 8 << 20

# Takes a text and the name that it is stored under. Returns the same object to leave it as it is.
TextEdit = Callable[[str, str], str]


def texts(value: object, name: str = "") -> list[tuple[str, str]]:
    """Each distinct text in `value`, with the key or attribute that it is stored under."""
    found: dict[tuple[str, str], None] = {}

    def note(text: str, name: str) -> str:
        found[text, name] = None
        return text

    try:
        _Walk(note, keep_cycles=True).visit(value, name, 0)
    except Uninspectable:
        raise
    except Exception as error:
        raise Uninspectable(f"reading the value raised {type(error).__name__}", "request_unreadable") from error
    return list(found)


def rewrite(value: Any, change: TextEdit) -> Any:
    """`value` with `change` applied to each text. Containers that change are copied; the rest are shared."""
    return _Walk(change, keep_cycles=False).visit(value, "", 0)


class _Walk:
    def __init__(self, change: TextEdit, *, keep_cycles: bool) -> None:
        self._change = change
        self._keep_cycles = keep_cycles
        self._items = self._chars = 0
        # The original is held too, so that its id can't pass to another object.
        self._seen: dict[tuple[int, str], tuple[object, object]] = {}

    def visit(self, value: Any, name: str, depth: int) -> Any:
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            return self._text(value, name)
        if isinstance(value, bytes | bytearray | memoryview):
            return self._binary(value, name)
        if isinstance(value, Iterator | AsyncIterator):
            raise Uninspectable(f"reading a {type(value).__name__} would use it up", "request_unreadable")
        if isinstance(value, Enum) or not (isinstance(value, Collection) or _attributes(value)):
            text = str(value)
            changed = self._text(text, name)
            return value if changed is text else changed
        if depth >= MAX_DEPTH:
            raise Uninspectable(f"the value is nested more than {MAX_DEPTH} deep")
        identity = (id(value), name)
        if identity not in self._seen:
            # In a redacted copy, a link back to the original would lead to the text that was removed.
            back_link = value if self._keep_cycles else "[REDACTED:cycle]"
            self._seen[identity] = (value, back_link)
            self._seen[identity] = (value, self._container(value, name, depth + 1))
        return self._seen[identity][1]

    def _text(self, text: str, name: str) -> str:
        self._spend(chars=len(text))
        return self._change(text, name)

    def _binary(self, value: "bytes | bytearray | memoryview[int]", name: str) -> object:
        self._spend(chars=len(value))
        text = bytes(value).decode(errors="surrogateescape")
        changed = self._change(text, name)
        return value if changed is text else type(value)(changed.encode(errors="surrogateescape"))

    def _container(self, value: Any, name: str, depth: int) -> object:
        if isinstance(value, Mapping):
            return self._mapping(value, depth)
        if not isinstance(value, Collection):
            return self._object(value, depth)
        self._spend(items=len(value))
        before = list(value)
        after = [self.visit(item, name, depth) for item in before]
        if _same(before, after):
            return value
        if isinstance(value, tuple) and hasattr(value, "_make"):
            return value._make(after)
        return next((kind(after) for kind in (tuple, set, frozenset, deque) if isinstance(value, kind)), after)

    def _mapping(self, value: Mapping[Any, Any], depth: int) -> object:
        self._spend(items=len(value))
        before = list(value.items())
        keys = [self.visit(key, "", depth) for key, _ in before]
        items = [self.visit(item, key if isinstance(key, str) else "", depth) for key, item in before]
        if _same([key for key, _ in before], keys) and _same([item for _, item in before], items):
            return value
        # Other mappings, such as os.environ, share their storage with a copy.
        result: MutableMapping[Any, Any] = copy.copy(value) if isinstance(value, dict) else {}
        result.clear()
        for position, (key, item) in enumerate(zip(keys, items, strict=True)):
            # Two redacted keys can become the same marker.
            unique_key = f"{key}#{position + 1}" if key in result else key
            result[unique_key] = item
        return result

    def _object(self, value: object, depth: int) -> object:
        before = _attributes(value)
        self._spend(items=len(before))
        after = {name: self.visit(item, name, depth) for name, item in before.items()}
        if _same(list(before.values()), list(after.values())):
            return value
        result = copy.copy(value)
        for name, item in after.items():
            object.__setattr__(result, name, item)
        return result

    def _spend(self, *, items: int = 0, chars: int = 0) -> None:
        self._items += items
        self._chars += chars
        if self._items > MAX_ITEMS:
            raise Uninspectable(f"the value has more than {MAX_ITEMS:,} items")
        if self._chars > MAX_CHARS:
            raise Uninspectable(f"the value has more than {MAX_CHARS:,} characters")


def _same(before: list[Any], after: list[Any]) -> bool:
    return all(old is new for old, new in zip(before, after, strict=True))


def _attributes(value: object) -> dict[str, Any]:
    """Empty for a value that its `str` describes better."""
    if isinstance(value, type | ModuleType | BaseException):
        return {}
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    elif hasattr(value, "__dict__"):
        return dict(vars(value)) | (getattr(value, "__pydantic_extra__", None) or {})
    elif type(value).__repr__ is object.__repr__:
        names = [name for base in type(value).__mro__ for name in getattr(base, "__slots__", ())]
    else:
        return {}
    return {name: getattr(value, name) for name in names if hasattr(value, name)}
