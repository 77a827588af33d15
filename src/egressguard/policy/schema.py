"""The sections of a policy file, each checked as it is read."""

import re
from datetime import UTC, date, datetime, time
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, field_validator, model_validator
from pydantic.dataclasses import dataclass

from egressguard.core.decision import Action
from egressguard.core.durations import duration
from egressguard.destinations import HostPattern
from egressguard.policy.patterns import ToolPattern
from egressguard.policy.patterns.globs import regex
from egressguard.policy.values import (
    CONFIG,
    EMPTY_IF_NULL,
    FIXED,
    FREE,
    LIMIT,
    OWN,
    SECTION,
    WEIGHED,
    Count,
    Dollars,
    Host,
    ListOf,
    MapOf,
    Mode,
    Name,
    OneOf,
    Path,
    Pattern,
    RuleId,
    Section,
    Target,
    Tool,
    Variable,
    Verdict,
    checked_by,
    not_a_flag,
)

CLAIM = re.compile(r"\{([^{}]+)\}")  # in the pattern for a session's or a user's name
_AWS_VARIABLE = re.compile(r"(\w*AWS_)(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN)")
_LOGIN_COMMAND = (
    "gh auth token --hostname {host} || printf 'protocol=https\\nhost={host}\\n' | "
    "GIT_TERMINAL_PROMPT=0 GIT_ASKPASS= GCM_INTERACTIVE=never git credential fill | sed -n s/^password=//p"
)


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError(f"{path!r} is not an absolute path; it is the folder as the agent sees it, such as /workspace")
    return path


def _address_range(text: str) -> None:
    pattern = HostPattern.parse(text)
    if pattern.network is None or pattern.port:
        raise ValueError("expected an address or a CIDR")


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return not_a_flag(value)
    if (seconds := duration(value)) is None:
        raise ValueError("expected a time such as 90s, 15m or 1h30m")
    return seconds


def _command(value: Any) -> Any:
    """Checked here, since an error about one of two types would name the wrong one."""
    if value is None:
        return None
    words = value if isinstance(value, list | tuple) else [value]
    if not (words and str(words[0]).strip()):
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


@dataclass(frozen=True, config=CONFIG)
class Rule:
    action: Verdict
    """What happens to a call that matches."""
    resource: Target = "*"
    """A pattern for the call's URL, path or command."""
    tool: Tool = "*"
    """A glob or a regex: over tool names, such as shell, fs.read, http.get or git.push."""
    description: str = ""
    """A note for people."""

    def __str__(self) -> str:
        action = "deny" if self.action is Action.BLOCK else self.action
        return self.description or f"{action} {self.tool} {self.resource}"


class RuleException(Section):
    """One call that a built-in rule does not hold. It is no pattern, as a wildcard would cover more commands."""

    rule: RuleId
    """The built-in rule's id, such as risky_command."""
    call: Name
    """The whole command line, or the path, exactly as the call has it."""
    tool: Tool = "*"
    """Only for the tools that match."""
    agents: ListOf[Name] = []
    """Only for these roles."""

    def covers(self, tool: str, call: str, role: str | None) -> bool:
        if call.strip() != self.call or (self.agents and role not in self.agents):
            return False
        return ToolPattern(self.tool, refuses=False).matches(tool, call)


class Folders(Section):
    """As the agent sees them."""

    root: Annotated[Annotated[Name, AfterValidator(_absolute)] | None, FIXED] = None
    """What ./ means to the agent. The default is the proxy's working folder."""
    home: Annotated[Annotated[Name, AfterValidator(_absolute)] | None, FIXED] = None
    """What ~ means to the agent. The default is the proxy's own home."""


class Role(Section):
    description: Annotated[str, FREE] = ""
    """A note for people."""
    rules: Annotated[ListOf[Rule], OWN] = []
    """This role's own rules, which come before the shared ones."""
    allowed_domains: Annotated[ListOf[Host], WEIGHED] = []
    """Further hosts for this role."""
    sources: Annotated[ListOf[Annotated[str, checked_by(_address_range)]], WEIGHED] = []
    """Addresses or CIDRs whose requests have this role without a token."""
    mode: Annotated[Mode | None, WEIGHED] = None
    """This role's own mode."""
    models: Annotated[Folders, EMPTY_IF_NULL, SECTION] = Folders()
    """This role's own root and home."""


class SecretPattern(Section):
    id: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,64}$")]
    """The kind's name in findings."""
    regex: Pattern
    """What the secret looks like, in RE2 syntax."""

    @field_validator("regex")
    @classmethod
    def _finds_something(cls, source: str) -> str:
        if regex(source)(""):
            raise ValueError("the regex matches empty text, so it would match every request")
        return source


class SecretAllowance(Section):
    kind: Name | None = None
    """The kind of secret, such as github_token."""
    fingerprint: Name | None = None
    """One secret's fingerprint, as a refusal prints it."""
    to: Annotated[ListOf[Host], Field(min_length=1)]
    """The hosts that may have it."""
    agents: ListOf[Name] = []
    """The roles that this holds for. The default is all."""
    expires: Annotated[datetime, BeforeValidator(_moment)] | None = None
    """The date or time at which this ends, in UTC unless it says otherwise."""

    @model_validator(mode="after")
    def _names_a_secret(self) -> Self:
        if not (self.kind or self.fingerprint):
            raise ValueError("give the secret's kind or its fingerprint")
        return self


class SecretsSection(Section):
    protect_env: Annotated[ListOf[Variable], FREE] = []
    """Variables whose values may never leave."""
    protect_files: Annotated[ListOf[Name], FREE] = []
    """Files and folders whose contents may never leave."""
    patterns: Annotated[ListOf[SecretPattern], WEIGHED] = []
    """Your own kinds of secret."""
    allow: Annotated[ListOf[SecretAllowance], WEIGHED] = []
    """Secrets that may go to certain hosts."""
    redact_for: Annotated[ListOf[Host], FREE] = []
    """Hosts to which a secret in a body is replaced by a marker, and not refused."""


class CredentialEntry(Section):
    model_config = ConfigDict(populate_by_name=True)  # `in` is no name in Python, and model_dump says `places`

    placeholder_env: Variable
    """The variable in which the agent gets the placeholder."""
    from_env: Variable | None = None
    """The proxy's variable that holds the real value."""
    from_file: Name | None = None
    """The file that holds the real value."""
    from_command: Annotated[Name | Annotated[ListOf[str], Field(min_length=1)] | None, BeforeValidator(_command)] = None
    """A command that prints the real value: a list of words, or a line for the shell. It runs in /."""
    from_login: Annotated[str, AfterValidator(_git_host)] | None = None
    """A git host, such as github.com, whose token gh or git's credential helper has. It may be missing."""
    lifetime: Annotated[int, BeforeValidator(_seconds), Field(ge=1, le=366 * 86400)] | None = None
    """How long the command's value may be used, such as 90s, 15m or 1h. The default is 15m."""
    to: Annotated[ListOf[Host], Field(min_length=1)]
    """The hosts that may have it."""
    places: Annotated[ListOf[Annotated[str, OneOf("header", "query", "path")]], Field(alias="in")] = []
    """Parts of the URL in which the placeholder is swapped too."""
    allow_other: bool = False
    """Let other accounts' credentials go to these hosts too."""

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
    """How many of a model's tokens a user may use in a day."""
    max_cost: Annotated[Dollars | None, LIMIT] = None
    """How many dollars of a model's tokens a user may use in a day."""


class Limits(Section):
    max_body_bytes: Annotated[Count, LIMIT] = 64 * 1024 * 1024
    """The largest body or message, as sent and as decoded."""
    max_requests: Annotated[Count | None, LIMIT] = None
    """How many requests a session may make."""
    max_upload_bytes: Annotated[Count | None, LIMIT] = None
    """How many bytes a session may send."""
    requests_per_minute: Annotated[Count | None, LIMIT] = None
    """How many requests a session may make in a minute."""
    max_tokens: Annotated[Count | None, LIMIT] = None
    """How many of a model's tokens a session may use."""
    max_cost: Annotated[Dollars | None, LIMIT] = None
    """How many dollars of a model's tokens a session may use."""
    per_user_daily: Annotated[DailyLimits, EMPTY_IF_NULL, SECTION] = DailyLimits()
    """What one user may use in a day, in UTC, over all sessions and all proxies that share a store."""

    @property
    def has_budget(self) -> bool:
        """Whether a model's replies must be read for their tokens."""
        daily = self.per_user_daily
        return any(most is not None for most in (self.max_tokens, self.max_cost, daily.max_tokens, daily.max_cost))


class ReviewSection(Section):
    hold_seconds: Annotated[float, BeforeValidator(not_a_flag), Field(ge=0, le=3600), FREE] = 0
    """How long a call waits for an answer before it is refused."""


def safe_url(text: str) -> str:
    """Whoever can change an issuer's keys on their way can be anybody."""
    parts = urlsplit(text)
    is_local = parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1")
    if not (parts.hostname and (parts.scheme == "https" or is_local)):
        raise ValueError(f"{text!r} is not an https URL")
    return text


def _narrowing(claims: dict[str, str]) -> dict[str, str]:
    if not any(glob.strip("*?") for name, glob in claims.items() if name not in ("iss", "aud")):
        raise ValueError("name a claim that only your own workloads have, since anybody can get a token from an issuer")
    return claims


def _as_text(value: object) -> object:
    """YAML reads `ref_protected: true` as a flag."""
    return str(value).lower() if isinstance(value, bool) else value


def _quoted(value: object) -> object:
    if isinstance(value, dict):
        raise ValueError('put it in quotes, as in "{actor}"')
    return value


def _name_pattern(text: str) -> str:
    if re.search("[{}]", CLAIM.sub("", text)):
        raise ValueError("a brace has no partner; expected text such as {repository}/{run_id}")
    return text


_NamePattern = Annotated[Name, BeforeValidator(_quoted), AfterValidator(_name_pattern)]


class Issuer(Section):
    url: Annotated[Name, AfterValidator(safe_url)]
    """The issuer, exactly as in its tokens' iss."""
    audience: Name
    """What a token's aud must hold."""
    claims: Annotated[MapOf[Name, Annotated[Name, BeforeValidator(_as_text)]], AfterValidator(_narrowing)]
    """Globs that the token's claims must all match. Nested names are joined by dots."""
    session: _NamePattern = "{sub}"
    """The session's name, with claims in braces. The default is {sub}."""
    user: _NamePattern | None = None
    """The user's name, with claims in braces."""
    agent: Name | None = None
    """The role that such a token has."""
    jwks_file: Path | None = None
    """The issuer's public keys, relative to this file. The default is to discover them."""


class IdentitySection(Section):
    require: Annotated[bool | None, WEIGHED] = None
    """Refuse a client that has no token and no listed address. The default is true once there are roles."""
    issuers: Annotated[ListOf[Issuer], WEIGHED] = []
    """Whose OIDC tokens count as the proxy's password. The first entry that accepts a token decides."""
