"""Says in one line what is wrong with a policy, and where."""

import dataclasses
import typing
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ValidationError

from egressguard.policy.document import Location
from egressguard.policy.schema import keys_of, nearest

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


def first_problem(error: ValidationError, model: type[BaseModel]) -> tuple[Location, str]:
    # A misspelt key also makes the right one look missing, and the misspelling is the cause.
    problem = min(error.errors(), key=lambda item: item["type"] not in _UNKNOWN_KEY)
    location: Location = [step for step in problem["loc"] if step != "[key]"]
    cause = problem.get("ctx", {}).get("error")
    if problem["type"] in _UNKNOWN_KEY:
        message = f"unknown key {location[-1]!r}; {nearest(location[-1], _keys_at(model, location[:-1]))}"
        return location, prefixed(location[:-1], message)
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
    return keys_of(section)


def _sections_in(annotation: Any) -> Iterator[Any]:
    if isinstance(annotation, type) and (dataclasses.is_dataclass(annotation) or issubclass(annotation, BaseModel)):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _sections_in(argument)
