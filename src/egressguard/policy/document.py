"""Reads a YAML file into a model, and says in one line what is wrong with it, and where."""

import dataclasses
import difflib
import re
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from egressguard.core.errors import UsageError
from egressguard.core.files import as_utf8

MAX_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 32
MAX_VALUES = 500_000  # with aliases written out

Location = Sequence[str | int]
_Model = TypeVar("_Model", bound=BaseModel)
_Loader: Any = type("_Loader", (getattr(yaml, "CSafeLoader", yaml.SafeLoader),), {})
# What the lines around a syntax error may show, for the slips that the parser's own message leaves a riddle.
_HINTS = {
    "^```": "take out the Markdown fence",
    "^ *\t": "indent with spaces, not tabs",
    "\xa0": "replace the no-break spaces with plain ones",
    r"(?:[-:,] +|\[ *)\*(?!\w)": 'put quotes around a value that starts with *, as in "*.example.com"',
}
_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument", "invalid_key")
_WORDING = {
    "missing": "this key is required",
    "list_type": "expected a list, such as [a, b]",
    "string_type": "expected text; put it in quotes",
    "too_short": "the list can't be empty",
    "string_too_short": "it can't be empty",
    "dict_type": "expected keys with values",
    "model_type": "expected keys with values",
    "dataclass_type": "expected keys with values",
}


def _number_as_written(loader: Any, node: yaml.ScalarNode) -> object:
    """YAML reads 1.10 as 1.1 and 0123 as 83. Such a value stays text, and its key's type decides what it is."""
    number = yaml.SafeLoader.yaml_constructors[node.tag](loader, node)
    return number if str(number) == node.value else node.value


_Loader.add_constructor("tag:yaml.org,2002:int", _number_as_written)
_Loader.add_constructor("tag:yaml.org,2002:float", _number_as_written)


class PolicyError(UsageError, ValueError):
    """The policy can't be used. The message gives the file, the line and the cause."""


def read_file(path: str | PathLike[str], what: str = "the policy") -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise PolicyError(f"{path}: {what} can't be read: {error.strerror}") from None
    except ValueError:
        raise PolicyError(f"{path!r}: no file can have that name") from None


def as_text(content: bytes) -> str:
    """In the encoding that YAML reads it in."""
    return as_utf8(content).decode(errors="replace")


class Document:
    def __init__(self, content: str | bytes, name: str, max_bytes: int = MAX_BYTES) -> None:
        self._name = name
        if len(content) > max_bytes:
            raise PolicyError(f"{name}: the policy is larger than {max_bytes} bytes")
        try:
            loader = _Loader(content)
            self._check_depth(content)
            self._root = loader.get_single_node()
            self._check_keys()
            self.data: Any = loader.construct_document(self._root) if self._root else None
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            line, cause = mark.line if mark else 0, ", ".join(filter(None, (error.context, error.problem)))
            text = content if isinstance(content, str) else content.decode(errors="replace")
            nearby = "\n".join(text.splitlines()[max(0, line - 1) : line + 1])
            hint = next((f"{hint}; " for sign, hint in _HINTS.items() if re.search(sign, nearby, re.MULTILINE)), "")
            raise PolicyError(f"{name}:{line + 1}: {hint}not valid YAML: {cause}") from None
        except yaml.reader.ReaderError as error:
            raise PolicyError(f"{name}: byte {error.position}: {error.reason}; save the file as UTF-8") from None
        except PolicyError:
            raise
        except ValueError as error:  # such as a date that no calendar has
            raise PolicyError(f"{name}: not valid YAML: {error}") from None
        except (LookupError, AttributeError):
            raise PolicyError(f"{name}: not valid YAML: a value does not fit its !! tag") from None

    def place(self, location: Location) -> str:
        """`file:line` of the value at that path, or of the nearest thing around it that exists."""
        node, line = self._root, 0
        for step in location:
            if isinstance(node, yaml.MappingNode) and (pair := [p for p in node.value if p[0].value == str(step)]):
                line, node = pair[-1][0].start_mark.line, pair[-1][1]
            elif isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
                node = node.value[step]
                line = node.start_mark.line
            elif isinstance(node, yaml.SequenceNode):  # the step is an entry's own text
                line = next((item.start_mark.line for item in node.value if item.value == step), line)
        return f"{self._name}:{line + 1}"

    def _check_depth(self, content: str | bytes) -> None:
        # Composing recurses, in C too, so this comes first.
        depth = 0
        for event in yaml.parse(content, _Loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise self._error(event, f"values are nested more than {MAX_DEPTH} deep")

    def _check_keys(self) -> None:
        waiting, count = [self._root], 0
        while waiting:
            node = waiting.pop()
            if isinstance(node, yaml.SequenceNode):
                children = node.value
            elif isinstance(node, yaml.MappingNode):
                self._refuse_duplicates(node)
                children = [value for _, value in node.value]
            else:
                continue
            waiting += children
            count += len(children)
            if count > MAX_VALUES:
                raise self._error(node, f"the policy has more than {MAX_VALUES} values, counting those behind aliases")

    def _refuse_duplicates(self, mapping: yaml.MappingNode) -> None:
        lines: dict[str, int] = {}
        for key, _ in mapping.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "a key must be a word")
            if key.value in lines:
                raise self._error(key, f"duplicate key {key.value!r}, first on line {lines[key.value]}")
            lines[key.value] = key.start_mark.line + 1

    def _error(self, where: Any, cause: str) -> PolicyError:
        return PolicyError(f"{self._name}:{where.start_mark.line + 1}: {cause}")


def keys_in(content: str | bytes, name: str, what: str = "policy", *, kind: str = "") -> dict[str, Any]:
    data = Document(content, name).data
    if kind and isinstance(data, dict | None):  # its place names it, and it may be empty
        data = {"name": kind, **(data or {})}
    if not isinstance(data, dict):
        start = "allowed_domains: [example.com]" if what == "preset" else "name: my-agent"
        raise PolicyError(
            f"{name}:1: the {what} {'is empty' if data is None else 'is not a set of keys'}; "
            f"it starts with a line such as `{start}`"
        )
    return {str(key): value for key, value in data.items()}


def validated(model: type[_Model], keys: Mapping[str, Any], content: str | bytes | None, name: str) -> _Model:
    try:
        return model.model_validate(keys)
    except ValidationError as error:
        location, message = first_problem(error, model)
        raise PolicyError(
            message if content is None else f"{Document(content, name).place(location)}: {message}"
        ) from None


def nearest(word: object, choices: Iterable[str]) -> str:
    """The end of an error message: the closest valid spelling, or else all of them."""
    choices = list(choices)
    close = difflib.get_close_matches(str(word).lower(), choices, 1)
    return f"did you mean {close[0]}?" if close else f"expected one of {', '.join(choices)}"


def first_problem(error: ValidationError, model: type[BaseModel]) -> tuple[Location, str]:
    # A misspelt key also makes the right one look missing, and the misspelling is the cause.
    problem = min(error.errors(), key=lambda item: item["type"] not in _UNKNOWN_KEY)
    location: Location = [step for step in problem["loc"] if step != "[key]"]
    cause = problem.get("ctx", {}).get("error")
    if problem["type"] in _UNKNOWN_KEY:
        message = f"unknown key {location[-1]!r}; {nearest(location[-1], _keys_at(model, location[:-1]))}"
        return location, prefixed(location[:-1], message)
    if problem["type"] == "string_type" and problem["input"] is None:
        cause = "it has no value; give one, or take the line out"
    return location, prefixed(location, str(cause or _WORDING.get(problem["type"], problem["msg"])))


def prefixed(location: Location, message: str) -> str:
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in location).lstrip(".")
    line = f"{path}: {message}" if path else message
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)


def _keys_at(section: Any, location: Location) -> list[str]:
    steps = iter(location)
    for step in steps:
        annotation = section.model_fields[step].annotation
        if typing.get_origin(annotation) in (list, dict):
            next(steps, None)  # an index, or a role's name
        section = next(_sections_in(annotation))
    if dataclasses.is_dataclass(section):
        return [field.name for field in dataclasses.fields(section)]
    return [field.alias or name for name, field in section.model_fields.items()]


def _sections_in(annotation: Any) -> Iterator[Any]:
    if isinstance(annotation, type) and (dataclasses.is_dataclass(annotation) or issubclass(annotation, BaseModel)):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _sections_in(argument)
