"""The top-level keys of a policy file, each with how it merges."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, SerializerFunctionWrapHandler, model_serializer

from egressguard.catalog.profiles import shipped_profiles
from egressguard.core.decision import Action
from egressguard.destinations import parse_url
from egressguard.policy import schema
from egressguard.policy.accounts import PATTERN, Accounts
from egressguard.policy.downloads import MANAGERS
from egressguard.policy.presets import preset_names
from egressguard.policy.sandbox import SandboxSection, TcpHost
from egressguard.policy.values import (
    EMPTY_IF_NULL,
    FREE,
    LIMIT,
    OWN,
    SECTION,
    WEIGHED,
    AnyAction,
    Capability,
    Count,
    Dollars,
    Host,
    ListOf,
    MapOf,
    Merge,
    Mode,
    Name,
    OneOf,
    Path,
    RuleId,
    Section,
    Tool,
    Verdict,
    tightens,
)

_TOOL_CALLS = ("ignore", "record", "enforce")  # from the loosest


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


class Price(Section):
    """Dollars for a million tokens."""

    input: Annotated[Dollars, WEIGHED]
    """Dollars for a million tokens of input."""
    output: Annotated[Dollars, WEIGHED]
    """Dollars for a million tokens of output."""
    cache_read: Annotated[Dollars | None, WEIGHED] = None
    """Dollars for a million tokens that are read from a cache. The default is the price of input."""
    cache_write: Annotated[Dollars | None, WEIGHED] = None
    """Dollars for a million tokens that are written to a cache. The default is the price of input."""

    def of(self, fresh: int, made: int, read: int, written: int) -> float:
        total = fresh * self.input + made * self.output
        for count, price in ((read, self.cache_read), (written, self.cache_write)):
            total += count * (self.input if price is None else price)
        return total / 1e6


class ModelsSection(schema.Folders):
    tool_calls: Annotated[str, OneOf(*_TOOL_CALLS), tightens(*_TOOL_CALLS)] = "ignore"
    """Whether the tool calls in a model's replies are ignored, recorded, or also stopped."""
    hosts: Annotated[ListOf[Host], FREE] = []
    """Gateways whose signed fields are left alone. A model is known by its route on any host."""
    prices: Annotated[MapOf[Name, Price], SECTION] = {}
    """Your own prices, by a glob over the model's name. The first that matches counts."""


class McpSection(Section):
    servers: Annotated[MapOf[_ServerName, Annotated[str, AfterValidator(_server_url)]], WEIGHED] = {}
    """Each server's URL, by the name in mcp__NAME__TOOL."""


def _repositories(text: str) -> str:
    if not PATTERN.fullmatch(text):
        raise ValueError(f'{text!r} is not OWNER/REPOSITORY, OWNER/* or "*"')
    return text


def _widens(listed: list[str], entry: str) -> bool:
    """A base that lists none leaves the list to others, who still can't switch the rule off."""
    return bool(listed or entry == "*") and not Accounts(listed).covers(entry)


class AccountsSection(Section):
    github: Annotated[ListOf[Annotated[str, AfterValidator(_repositories)]], Merge(_widens, default_binds=True)] = []
    """Repositories, as OWNER/REPOSITORY, OWNER/* or *. Under run, the project's remotes count too."""


def is_preset_file(entry: str) -> bool:
    return "/" in entry or entry.lower().endswith((".yaml", ".yml"))


def _file_or(shipped: Callable[[], Iterable[str]]) -> BeforeValidator:
    def check(entry: object) -> object:
        if isinstance(entry, str) and is_preset_file(entry.strip()):
            return entry
        return OneOf(*shipped()).check(entry)

    return BeforeValidator(check)


# A profile of one's own can call any tool harmless.
_SHIPPED_ONLY = Merge(lambda _, entry: is_preset_file(entry), default_binds=True)
_NO_MORE = Merge(lambda listed, entry: entry not in listed, default_binds=True)


def _sandbox(value: object) -> SandboxSection | Literal[False]:
    if value is False:
        return False
    return SandboxSection.model_validate({} if value is None or value is True else value)


class PolicyKeys(Section):
    name: Annotated[Name, FREE]
    """The policy's name."""
    description: Annotated[str, BeforeValidator(lambda text: text or ""), FREE] = ""
    """A note for people."""
    extends: Annotated[ListOf[Path], OWN] = []
    """Base policies, relative to this file. Their refusals stand, and this file can't loosen them."""
    mode: Annotated[Mode, tightens("monitor", "enforce", default_binds=True)] = "enforce"
    """With monitor, what would be refused is recorded and forwarded."""
    default_action: Annotated[Verdict, tightens(*sorted(Action))] = Action.BLOCK
    """What happens to a call that no rule matches. The default is deny."""
    presets: Annotated[ListOf[Annotated[Path, _file_or(preset_names)]], WEIGHED] = []
    """Bundles of hosts and rules: a name that ships with egressguard, or the path of a file of your own."""
    profiles: Annotated[ListOf[Annotated[Path, _file_or(shipped_profiles)]], _SHIPPED_ONLY] = []
    """Agents whose own tools are known: a name that ships with egressguard, or the path of a profile."""
    package_managers: Annotated[ListOf[Annotated[str, OneOf(*MANAGERS)]], FREE] = []
    """Under run, downloads pass from wherever you have set these to download from."""
    allowed_domains: Annotated[ListOf[Host], WEIGHED] = []
    """If this is not empty, every other host is refused. An entry may have a wildcard and a port."""
    blocked_domains: Annotated[ListOf[Host], FREE] = []
    """Hosts and CIDRs that are always refused. * is everything that is not allowed."""
    private_hosts: Annotated[ListOf[Host], FREE] = []
    """Names or CIDRs that may be at a private address. This allows nothing by itself."""
    passthrough: Annotated[ListOf[Host], WEIGHED] = []
    """Hosts whose TLS is relayed unread, for clients that pin certificates."""
    tcp_hosts: Annotated[ListOf[TcpHost], WEIGHED] = []
    """Hosts, each with one port, that are allowed and relayed unread, such as github.com:22."""
    stream_uploads: Annotated[ListOf[Host], WEIGHED] = []
    """Hosts to which a body over the limit is scanned as a stream, and not refused."""
    allowed_tools: Annotated[ListOf[Tool], FREE] = []
    """If this is not empty, every other tool is refused. Requests are the tool http."""
    blocked_tools: Annotated[ListOf[Tool], FREE] = []
    """Tools that are always refused, such as admin_* or shell:rm*."""
    max_tool_calls: Annotated[Count | None, LIMIT] = None
    """How many tool calls a session may make."""
    max_executions: Annotated[Count | None, LIMIT] = None
    """How many calls that run something a session may make."""
    capabilities: Annotated[MapOf[Tool, list[Capability]], WEIGHED] = {}
    """What each tool can do, where its name does not tell."""
    capability_actions: Annotated[MapOf[Capability, Verdict], WEIGHED] = {}
    """An action for every tool that has the capability."""
    remote_tools: Annotated[ListOf[Tool], FREE] = []
    """Tools whose results come from outside, so that injection text in one taints the session."""
    rule_actions: Annotated[MapOf[RuleId, AnyAction], WEIGHED] = {}
    """Another action for a built-in rule, by its id."""
    rule_exceptions: Annotated[ListOf[schema.RuleException], _NO_MORE] = []
    """Single tool calls that a built-in rule does not hold for review."""
    rules: Annotated[ListOf[schema.Rule], OWN] = []
    """The first rule that matches a call decides it."""
    agents: Annotated[MapOf[Name, Annotated[schema.Role, EMPTY_IF_NULL]], SECTION] = {}
    """Roles, by name. An agent gets one from its token or its address."""
    secrets: Annotated[schema.SecretsSection, EMPTY_IF_NULL, SECTION] = schema.SecretsSection()
    """Values to protect, and where a secret may go."""
    credentials: Annotated[ListOf[schema.CredentialEntry], WEIGHED] = []
    """Real credentials that the proxy puts in place of the agent's placeholders."""
    accounts: Annotated[AccountsSection, EMPTY_IF_NULL, SECTION] = AccountsSection()
    """Where an agent may write on a host that everybody shares."""
    limits: Annotated[schema.Limits, EMPTY_IF_NULL, SECTION] = schema.Limits()
    """Limits of size, and each session's budget."""
    identity: Annotated[schema.IdentitySection, EMPTY_IF_NULL, SECTION] = schema.IdentitySection()
    """Whether an agent must prove who it is."""
    review: Annotated[schema.ReviewSection, EMPTY_IF_NULL, SECTION] = schema.ReviewSection()
    """How calls wait for a person."""
    models: Annotated[ModelsSection, EMPTY_IF_NULL, SECTION] = ModelsSection()
    """How the proxy reads an agent's conversation with its model."""
    mcp: Annotated[McpSection, EMPTY_IF_NULL, SECTION] = McpSection()
    """The MCP servers whose calls the proxy judges."""
    # Only its absence is None. A base that leaves it out does not limit what a later file opens.
    sandbox: Annotated[
        SandboxSection | Literal[False] | None, BeforeValidator(_sandbox), Field(validate_default=False), SECTION
    ] = None
    """What egressguard run lets a command see and write. Each list adds to the defaults; false opens all."""

    @property
    def containment(self) -> SandboxSection | None:
        """What `run` goes by. None is the open view."""
        if self.sandbox is False:
            return None
        return self.sandbox or SandboxSection()

    @property
    def requires_identity(self) -> bool:
        return bool(self.agents) if self.identity.require is None else self.identity.require

    def folders(self, role: str | None) -> tuple[str | None, str | None]:
        """The root and the home of an agent with this role, where the policy sets them."""
        own = self.agents[role].models if role and role in self.agents else self.models
        return own.root or self.models.root, own.home or self.models.home

    @model_serializer(mode="wrap")
    def _as_it_loads(self, dump: SerializerFunctionWrapHandler) -> Any:
        return {name: value for name, value in dump(self).items() if name != "sandbox" or value is not None}
