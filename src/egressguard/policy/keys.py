"""The top-level keys of a policy file, each with how it merges."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, SerializerFunctionWrapHandler, model_serializer

from egressguard.catalog.profiles import shipped_profiles
from egressguard.core.decision import Action
from egressguard.destinations import parse_url
from egressguard.policy import schema
from egressguard.policy.accounts import PATTERN, Accounts
from egressguard.policy.downloads import MANAGERS
from egressguard.policy.identity import IdentitySection
from egressguard.policy.merges import FREE, LIMIT, OWN, SECTION, WEIGHED, Merge, tightens
from egressguard.policy.presets import preset_names
from egressguard.policy.sandbox import SandboxSection, TcpHost
from egressguard.policy.schema import EMPTY_IF_NULL, Count, Host, ListOf, MapOf, Name, Path, Tool, one_of

TOOL_CALL_SETTINGS = ("ignore", "record", "enforce")  # from the loosest


def _server_url(text: str) -> str:
    if not text.lower().startswith(("https://", "http://")):
        raise ValueError(f"{text!r} is not a URL such as https://mcp.corp.example/mcp")
    if "*" in parse_url(text).host:
        raise ValueError("a server's URL has no wildcard")
    return text


def _server_name(name: str) -> str:
    if "__" in name:
        raise ValueError(f"{name!r} has a double underscore, which is what separates a server's name from a tool's")
    return name


_ServerName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$"), AfterValidator(_server_name)]


class Price(schema.Section):
    """Dollars for a million tokens."""

    input: Annotated[schema.Dollars, WEIGHED]
    output: Annotated[schema.Dollars, WEIGHED]
    cache_read: Annotated[schema.Dollars | None, WEIGHED] = None
    cache_write: Annotated[schema.Dollars | None, WEIGHED] = None

    def of(self, fresh: int, made: int, read: int, written: int) -> float:
        total = fresh * self.input + made * self.output
        for count, price in ((read, self.cache_read), (written, self.cache_write)):
            total += count * (self.input if price is None else price)
        return total / 1e6


class ModelsSection(schema.Folders):
    tool_calls: Annotated[str, BeforeValidator(one_of(*TOOL_CALL_SETTINGS)), tightens(*TOOL_CALL_SETTINGS)] = "ignore"
    hosts: Annotated[ListOf[Host], FREE] = []
    prices: Annotated[MapOf[Name, Price], SECTION] = {}


class McpSection(schema.Section):
    servers: Annotated[MapOf[_ServerName, Annotated[str, AfterValidator(_server_url)]], WEIGHED] = {}


def _repositories(text: str) -> str:
    if not PATTERN.fullmatch(text):
        raise ValueError(f'{text!r} is not OWNER/REPOSITORY, OWNER/* or "*"')
    return text


def _widens(listed: list[str], entry: str) -> bool:
    """A base that lists none leaves the list to others, who still can't switch the rule off."""
    return bool(listed or entry == "*") and not Accounts(listed).covers(entry)


class AccountsSection(schema.Section):
    github: Annotated[ListOf[Annotated[str, AfterValidator(_repositories)]], Merge(_widens, default_binds=True)] = []


def is_preset_file(entry: str) -> bool:
    return "/" in entry or entry.lower().endswith((".yaml", ".yml"))


def _preset(entry: object) -> object:
    return entry if isinstance(entry, str) and is_preset_file(entry.strip()) else one_of(*preset_names())(entry)


def _profile(entry: object) -> object:
    if isinstance(entry, str) and is_preset_file(entry.strip()):
        return entry
    return one_of(*shipped_profiles())(entry)


# A profile of one's own can call any tool harmless.
_SHIPPED_ONLY = Merge(lambda _, entry: is_preset_file(entry), default_binds=True)
_NO_MORE = Merge(lambda listed, entry: entry not in listed, default_binds=True)


def _sandbox(value: object) -> SandboxSection | Literal[False]:
    if value is False:
        return False
    return SandboxSection.model_validate({} if value is None or value is True else value)


class PolicyKeys(schema.Section):
    name: Annotated[Name, FREE]
    description: Annotated[str, BeforeValidator(lambda text: text or ""), FREE] = ""
    extends: Annotated[ListOf[Path], OWN] = []
    mode: Annotated[schema.Mode, tightens("monitor", "enforce", default_binds=True)] = "enforce"
    default_action: Annotated[schema.Verdict, tightens(*sorted(Action))] = Action.BLOCK
    presets: Annotated[ListOf[Annotated[Path, BeforeValidator(_preset)]], WEIGHED] = []
    profiles: Annotated[ListOf[Annotated[Path, BeforeValidator(_profile)]], _SHIPPED_ONLY] = []
    package_managers: Annotated[ListOf[Annotated[str, BeforeValidator(one_of(*MANAGERS))]], FREE] = []
    allowed_domains: Annotated[ListOf[Host], WEIGHED] = []
    blocked_domains: Annotated[ListOf[Host], FREE] = []
    private_hosts: Annotated[ListOf[Host], FREE] = []
    passthrough: Annotated[ListOf[Host], WEIGHED] = []
    tcp_hosts: Annotated[ListOf[TcpHost], WEIGHED] = []
    stream_uploads: Annotated[ListOf[Host], WEIGHED] = []
    allowed_tools: Annotated[ListOf[Tool], FREE] = []
    blocked_tools: Annotated[ListOf[Tool], FREE] = []
    max_tool_calls: Annotated[Count | None, LIMIT] = None
    max_executions: Annotated[Count | None, LIMIT] = None
    capabilities: Annotated[MapOf[Tool, list[schema.Capability]], WEIGHED] = {}
    capability_actions: Annotated[MapOf[schema.Capability, schema.Verdict], WEIGHED] = {}
    remote_tools: Annotated[ListOf[Tool], FREE] = []
    rule_actions: Annotated[MapOf[schema.RuleId, schema.AnyAction], WEIGHED] = {}
    rule_exceptions: Annotated[ListOf[schema.RuleException], _NO_MORE] = []
    rules: Annotated[ListOf[schema.Rule], OWN] = []
    agents: Annotated[MapOf[Name, Annotated[schema.Role, EMPTY_IF_NULL]], SECTION] = {}
    secrets: Annotated[schema.SecretsSection, EMPTY_IF_NULL, SECTION] = schema.SecretsSection()
    credentials: Annotated[ListOf[schema.CredentialEntry], WEIGHED] = []
    accounts: Annotated[AccountsSection, EMPTY_IF_NULL, SECTION] = AccountsSection()
    limits: Annotated[schema.Limits, EMPTY_IF_NULL, SECTION] = schema.Limits()
    identity: Annotated[IdentitySection, EMPTY_IF_NULL, SECTION] = IdentitySection()
    review: Annotated[schema.ReviewSection, EMPTY_IF_NULL, SECTION] = schema.ReviewSection()
    models: Annotated[ModelsSection, EMPTY_IF_NULL, SECTION] = ModelsSection()
    mcp: Annotated[McpSection, EMPTY_IF_NULL, SECTION] = McpSection()
    # Only its absence is None. A base that leaves it out does not limit what a later file opens.
    sandbox: Annotated[
        SandboxSection | Literal[False] | None, BeforeValidator(_sandbox), Field(validate_default=False), SECTION
    ] = None

    @property
    def containment(self) -> SandboxSection | None:
        """What `run` goes by. None is the open view."""
        if self.sandbox is False:
            return None
        return self.sandbox or SandboxSection()

    def folders(self, role: str | None) -> tuple[str | None, str | None]:
        """The root and the home of an agent with this role, where the policy sets them."""
        own = self.agents[role].models if role and role in self.agents else self.models
        return own.root or self.models.root, own.home or self.models.home

    @model_serializer(mode="wrap")
    def _as_it_loads(self, dump: SerializerFunctionWrapHandler) -> Any:
        return {name: value for name, value in dump(self).items() if name != "sandbox" or value is not None}
