"""The sections of a policy file, each checked as it is read."""

import dataclasses
import difflib
import re
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, time
from typing import Annotated, Any, NoReturn, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator
from pydantic.dataclasses import dataclass

from egressguard.core.decision import Action
from egressguard.core.durations import duration
from egressguard.core.rules import BUILTIN_RULES
from egressguard.destinations import HostPattern
from egressguard.policy.globs import regex
from egressguard.policy.merges import FIXED, FREE, LIMIT, OWN, SECTION, WEIGHED
from egressguard.policy.patterns import ResourcePattern, ToolPattern

_T = TypeVar("_T")
_AWS_VARIABLE = re.compile(r"(\w*AWS_)(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN)")
_LOGIN_COMMAND = (
    "gh auth token --hostname {host} || printf 'protocol=https\\nhost={host}\\n' | "
    "GIT_TERMINAL_PROMPT=0 GIT_ASKPASS= GCM_INTERACTIVE=never git credential fill | sed -n s/^password=//p"
)
_CONFIG = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True)


def nearest(word: object, choices: Iterable[str]) -> str:
    """The end of an error message: the closest valid spelling, or else all of them."""
    choices = list(choices)
    close = difflib.get_close_matches(str(word).lower(), choices, 1)
    return f"did you mean {close[0]}?" if close else f"expected one of {', '.join(choices)}"


def one_of(*choices: str) -> Callable[[Any], str]:
    def check(value: Any) -> str:
        word = value.strip().lower() if isinstance(value, str) else value
        if word not in choices:
            raise ValueError(f"{value!r} is not valid here; {nearest(value, choices)}")
        return str(word)

    return check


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


def _pattern_text(text: str) -> str:
    """Such a pattern would load and never match, which for a deny rule lets everything through."""
    if not text:
        raise ValueError('the pattern is empty; "*" matches everything')
    if text[0] in "\u2018\u2019\u201c\u201d\u201e\u00ab":
        raise ValueError("the pattern starts with a curly quote; use straight quotes")
    if odd := next((character for character in text if not character.isprintable() and character != "\t"), None):
        raise ValueError(f"the pattern has the invisible character U+{ord(odd):04X}")
    return text


def _path(text: str) -> str:
    if text[0] in "\u2018\u2019\u201c\u201d\u201e\u00ab":
        raise ValueError("the path starts with a curly quote; use straight quotes")
    if odd := next((character for character in text if not character.isprintable()), None):
        raise ValueError(f"the path has the invisible character U+{ord(odd):04X}")
    return text


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError(f"{path!r} is not an absolute path; it is the folder as the agent sees it, such as /workspace")
    return path


def _checked_by(parse: Callable[[str], object]) -> AfterValidator:
    def check(text: str) -> str:
        try:
            parse(text)
        except ValueError as error:
            raise ValueError(f"{text!r}: {error}") from None
        return text

    return AfterValidator(check)


def _address_range(text: str) -> None:
    pattern = HostPattern.parse(text)
    if pattern.network is None or pattern.port:
        raise ValueError("expected an address or a CIDR")


def _changeable_rule(name: str) -> str:
    if name in ("policy_rule", "default_action"):
        raise ValueError(f"{name} has no action of its own; change the rule, or the key default_action")
    if name not in BUILTIN_RULES:
        raise ValueError(f"there is no built-in rule {name!r}; {nearest(name, BUILTIN_RULES)}")
    if BUILTIN_RULES[name].fixed:
        raise ValueError(f"{name} is fixed, and can't be changed")
    return name


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return _not_a_flag(value)
    if (seconds := duration(value)) is None:
        raise ValueError("expected a time such as 90s, 15m or 1h30m")
    return seconds


def _command(value: Any) -> Any:
    """Checked here, since an error about one of two types would name the wrong one."""
    words = value if isinstance(value, list | tuple) else [] if value is None else [value]
    if value is not None and not (words and str(words[0]).strip()):
        raise ValueError("the command is empty")
    if any(isinstance(word, bool) or not isinstance(word, str | int | float) or "\0" in str(word) for word in words):
        raise ValueError("expected one line or a list of words; put a word such as true in quotes")
    return value


def _git_host(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]*", text):
        raise ValueError("expected the name of a git host, such as github.com")
    return text


def _moment(value: Any) -> Any:
    """A bare date lasts to its end. Times are UTC unless they say otherwise."""
    if isinstance(value, str):
        value = date.fromisoformat(value) if len(value) <= 10 else datetime.fromisoformat(value)
    if isinstance(value, datetime):
        return value if value.tzinfo else value.replace(tzinfo=UTC)
    if isinstance(value, date):
        return datetime.combine(value, time.max, UTC)
    raise ValueError("expected a date, such as 2027-01-31")


# A key with nothing after it is how a list looks once its entries are commented out.
ListOf = Annotated[list[_T], BeforeValidator(lambda value: [] if value is None else value), AfterValidator(_FixedList)]
_K = TypeVar("_K")
EMPTY_IF_NULL = BeforeValidator(lambda value: {} if value is None else value)
MapOf = Annotated[dict[_K, _T], EMPTY_IF_NULL, AfterValidator(_FixedDict)]

Name = Annotated[str, Field(min_length=1)]
Path = Annotated[Name, AfterValidator(_path)]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Count = Annotated[int, BeforeValidator(_not_a_flag), Field(ge=0, lt=2**53)]
Dollars = Annotated[float, BeforeValidator(_not_a_flag), Field(ge=0, le=10**9)]
Host = Annotated[str, _checked_by(HostPattern.parse)]
Tool = Annotated[str, AfterValidator(_pattern_text), _checked_by(lambda text: ToolPattern(text, refuses=True))]
Target = Annotated[str, AfterValidator(_pattern_text), _checked_by(lambda text: ResourcePattern(text, refuses=True))]
CAPABILITIES, PLACES = ("read", "write", "network", "exec"), ("header", "query", "path")
Mode = Annotated[str, BeforeValidator(one_of("enforce", "monitor"))]
Capability = Annotated[str, BeforeValidator(one_of(*CAPABILITIES))]
_Place = Annotated[str, BeforeValidator(one_of(*PLACES))]
RuleId = Annotated[str, AfterValidator(_changeable_rule)]
VERDICTS = ("allow", "warn", "review", "deny", "block", "flag")
Verdict = Annotated[Action, BeforeValidator(lambda value: Action(one_of(*VERDICTS)(value)))]
AnyAction = Annotated[Action, BeforeValidator(lambda value: Action(one_of(*VERDICTS, "redact")(value)))]


class Section(BaseModel):
    model_config = ConfigDict(**_CONFIG, validate_default=True, defer_build=True)


@dataclass(frozen=True, config=ConfigDict(extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True))
class Rule:
    action: Verdict
    resource: Target = "*"
    tool: Tool = "*"
    description: str = ""

    def __str__(self) -> str:
        return (
            self.description or f"{'deny' if self.action is Action.BLOCK else self.action} {self.tool} {self.resource}"
        )


class RuleException(Section):
    """One call that a built-in rule does not hold. It is no pattern, as a wildcard would cover more commands."""

    rule: RuleId
    call: Name
    tool: Tool = "*"
    agents: ListOf[Name] = []

    def covers(self, tool: str, call: str, role: str | None) -> bool:
        if call.strip() != self.call or (self.agents and role not in self.agents):
            return False
        return ToolPattern(self.tool, refuses=False).matches(tool, call)


class Folders(Section):
    """As the agent sees them."""

    root: Annotated[Annotated[Name, AfterValidator(_absolute)] | None, FIXED] = None
    home: Annotated[Annotated[Name, AfterValidator(_absolute)] | None, FIXED] = None


class Role(Section):
    description: Annotated[str, FREE] = ""
    rules: Annotated[ListOf[Rule], OWN] = []
    allowed_domains: Annotated[ListOf[Host], WEIGHED] = []
    sources: Annotated[ListOf[Annotated[str, _checked_by(_address_range)]], WEIGHED] = []
    mode: Annotated[Mode | None, WEIGHED] = None
    models: Annotated[Folders, EMPTY_IF_NULL, SECTION] = Folders()


class SecretPattern(Section):
    id: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,64}$")]
    regex: Annotated[str, AfterValidator(_pattern_text)]

    @field_validator("regex")
    @classmethod
    def _finds_something(cls, source: str) -> str:
        if regex(source)(""):
            raise ValueError("the regex matches empty text, so it would match every request")
        return source


class SecretAllowance(Section):
    kind: Name | None = None
    fingerprint: Name | None = None
    to: Annotated[ListOf[Host], Field(min_length=1)]
    agents: ListOf[Name] = []
    expires: Annotated[datetime, BeforeValidator(_moment)] | None = None

    @model_validator(mode="after")
    def _names_a_secret(self) -> Self:
        if not (self.kind or self.fingerprint):
            raise ValueError("give the secret's kind or its fingerprint")
        return self


class SecretsSection(Section):
    protect_env: Annotated[ListOf[Variable], FREE] = []
    protect_files: Annotated[ListOf[Name], FREE] = []
    patterns: Annotated[ListOf[SecretPattern], WEIGHED] = []
    allow: Annotated[ListOf[SecretAllowance], WEIGHED] = []
    redact_for: Annotated[ListOf[Host], FREE] = []


class CredentialEntry(Section):
    model_config = ConfigDict(populate_by_name=True)  # `in` is no name in Python, and model_dump says `places`

    placeholder_env: Variable
    from_env: Variable | None = None
    from_file: Name | None = None
    from_command: Annotated[Name | Annotated[ListOf[str], Field(min_length=1)] | None, BeforeValidator(_command)] = None
    from_login: Annotated[str, AfterValidator(_git_host)] | None = None
    lifetime: Annotated[int, BeforeValidator(_seconds), Field(ge=1, le=366 * 86400)] | None = None
    to: Annotated[ListOf[Host], Field(min_length=1)]
    places: Annotated[ListOf[_Place], Field(alias="in")] = []
    allow_other: bool = False

    @property
    def command(self) -> str | list[str] | None:
        """What prints the value, if anything does."""
        return _LOGIN_COMMAND.format(host=self.from_login) if self.from_login else self.from_command

    @property
    def aws_part(self) -> str | None:
        """Which part of an AWS key it is, by its variable's name."""
        found = _AWS_VARIABLE.fullmatch(self.placeholder_env)
        return found[2] if found else None

    @property
    def aws_prefix(self) -> str:
        return self.placeholder_env.removesuffix(self.aws_part or "")

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if [self.from_env, self.from_file, self.from_command, self.from_login].count(None) != 3:
            raise ValueError("give either from_env or from_file, or else from_command or from_login")
        if self.aws_part and self.places:
            raise ValueError("an AWS key signs requests, so it takes no `in`")
        if self.lifetime and not self.command:
            raise ValueError("only a value from_command has a lifetime")
        if any(HostPattern.parse(host).host == "*" for host in self.to):
            raise ValueError('a credential can\'t go to "*": the agent could send it to a server of its own')
        return self


class DailyLimits(Section):
    max_tokens: Annotated[Count | None, LIMIT] = None
    max_cost: Annotated[Dollars | None, LIMIT] = None


class Limits(Section):
    max_body_bytes: Annotated[Count, LIMIT] = 64 * 1024 * 1024
    max_requests: Annotated[Count | None, LIMIT] = None
    max_upload_bytes: Annotated[Count | None, LIMIT] = None
    requests_per_minute: Annotated[Count | None, LIMIT] = None
    max_tokens: Annotated[Count | None, LIMIT] = None
    max_cost: Annotated[Dollars | None, LIMIT] = None
    per_user_daily: Annotated[DailyLimits, EMPTY_IF_NULL, SECTION] = DailyLimits()

    @property
    def has_budget(self) -> bool:
        """Whether a model's replies must be read for their tokens."""
        daily = self.per_user_daily
        return any(most is not None for most in (self.max_tokens, self.max_cost, daily.max_tokens, daily.max_cost))


class ReviewSection(Section):
    hold_seconds: Annotated[float, BeforeValidator(_not_a_flag), Field(ge=0, le=3600), FREE] = 0


def keys_of(section: type[Any]) -> list[str]:
    if issubclass(section, BaseModel):
        return [field.alias or name for name, field in section.model_fields.items()]
    return [field.name for field in dataclasses.fields(section)]


def written(section: BaseModel) -> dict[str, Any]:
    """Its keys as a file would have them, without those that are at their default."""
    return section.model_dump(mode="json", by_alias=True, exclude_defaults=True)
