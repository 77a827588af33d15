"""What the keys of a policy are declared with: the kinds of value, and how each meets the same key of a base.

Lists add up, sections and maps are joined key by key, and any other value replaces the base's. A key's `Merge` says
when that would loosen the base. `merging.py` joins the files, and `loosening.py` applies the tests.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, NoReturn, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

from egressguard.core.decision import Action
from egressguard.core.rules import BUILTIN_RULES
from egressguard.destinations import HostPattern
from egressguard.policy.document import nearest
from egressguard.policy.patterns import ResourcePattern, ToolPattern

_K = TypeVar("_K")
_T = TypeVar("_T")
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e\u00ab"
CONFIG = ConfigDict(extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True)


class Section(BaseModel):
    """The text below each of its keys is that key's description in the JSON Schema."""

    model_config = ConfigDict(**CONFIG, frozen=True, validate_default=True, defer_build=True)


def written(section: BaseModel) -> dict[str, Any]:
    """Its keys as a file would have them, without those that are at their default."""
    return section.model_dump(mode="json", by_alias=True, exclude_defaults=True)


@dataclass(frozen=True, eq=False)
class Merge:
    # Given the base's value and the later file's. A list is tested entry by entry.
    loosens: Callable[[Any, Any], bool] | None = None
    default_binds: bool = False  # the test holds even where the base leaves the key out


OWN = Merge()  # never inherited
FREE = Merge()  # a later file may say what it likes
SECTION = Merge()  # its keys declare their own
WEIGHED = Merge()  # whether it loosens depends on other keys, so `loosening.py` has a check of its own
LIMIT = Merge(lambda most, wanted: most is not None and (wanted is None or wanted > most))
FIXED = Merge(lambda standing, wanted: standing is not None and wanted != standing)


def tightens(*loosest_first: object, default_binds: bool = False) -> Merge:
    return Merge(lambda standing, wanted: loosest_first.index(wanted) < loosest_first.index(standing), default_binds)


def merge_of(section: type[BaseModel], key: str) -> Merge | None:
    return next((item for item in section.model_fields[key].metadata if isinstance(item, Merge)), None)


class OneOf:
    """A word from a list, in any case."""

    def __init__(self, *choices: str) -> None:
        self._choices = choices

    def check(self, value: Any) -> str:
        word = value.strip().lower() if isinstance(value, str) else value
        if word not in self._choices:
            raise ValueError(f"{value!r} is not valid here; {nearest(value, self._choices)}")
        return str(word)

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_before_validator_function(self.check, handler(source))

    def __get_pydantic_json_schema__(self, *_: Any) -> dict[str, Any]:
        return {"type": "string", "enum": list(self._choices)}


def _refuse_change(*_arguments: Any, **_options: Any) -> NoReturn:
    raise TypeError("a Policy is compiled when it is made, so it can't be changed; make a new one")


class _FixedList(list[Any]):
    append = extend = insert = remove = pop = clear = sort = reverse = _refuse_change
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse_change

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(self),)


class _FixedDict(dict[Any, Any]):
    update = setdefault = pop = popitem = clear = __setitem__ = __delitem__ = __ior__ = _refuse_change

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


def _as_typed(text: str, what: str) -> str:
    """Text that a word processor has changed would load and never match."""
    if text[0] in _CURLY_QUOTES:
        raise ValueError(f"the {what} starts with a curly quote; use straight quotes")
    for character in text:
        if not character.isprintable() and (character, what) != ("\t", "pattern"):
            raise ValueError(f"the {what} has the invisible character U+{ord(character):04X}")
    return text


def _pattern_text(text: str) -> str:
    if not text:
        raise ValueError('the pattern is empty; "*" matches everything')
    return _as_typed(text, "pattern")


def checked_by(parse: Callable[[str], object]) -> AfterValidator:
    def check(text: str) -> str:
        try:
            parse(text)
        except ValueError as error:
            raise ValueError(f"{text!r}: {error}") from None
        return text

    return AfterValidator(check)


def _changeable_rule(name: str) -> str:
    if name in ("policy_rule", "default_action"):
        raise ValueError(f"{name} has no action of its own; change the rule, or the key default_action")
    if name not in BUILTIN_RULES:
        raise ValueError(f"there is no built-in rule {name!r}; {nearest(name, BUILTIN_RULES)}")
    if BUILTIN_RULES[name].fixed:
        raise ValueError(f"{name} is fixed, and can't be changed")
    return name


def not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


# A key with nothing after it is how a list looks once its entries are commented out.
ListOf = Annotated[list[_T], BeforeValidator(lambda value: [] if value is None else value), AfterValidator(_FixedList)]
EMPTY_IF_NULL = BeforeValidator(lambda value: {} if value is None else value)
MapOf = Annotated[dict[_K, _T], EMPTY_IF_NULL, AfterValidator(_FixedDict)]

Name = Annotated[str, Field(min_length=1)]
Path = Annotated[Name, AfterValidator(lambda text: _as_typed(text, "path"))]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Count = Annotated[int, BeforeValidator(not_a_flag), Field(ge=0, lt=2**53)]
Dollars = Annotated[float, BeforeValidator(not_a_flag), Field(ge=0, le=10**9)]
Host = Annotated[str, checked_by(HostPattern.parse)]
Pattern = Annotated[str, AfterValidator(_pattern_text)]
Tool = Annotated[Pattern, checked_by(lambda text: ToolPattern(text, refuses=True))]
Target = Annotated[Pattern, checked_by(lambda text: ResourcePattern(text, refuses=True))]
Mode = Annotated[str, OneOf("enforce", "monitor")]
Capability = Annotated[str, OneOf("read", "write", "network", "exec")]
RuleId = Annotated[str, AfterValidator(_changeable_rule)]
VERDICTS = ("allow", "warn", "review", "deny", "block", "flag")
Verdict = Annotated[Action, OneOf(*VERDICTS)]
AnyAction = Annotated[Action, OneOf(*VERDICTS, "redact")]
