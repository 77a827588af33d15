"""The top-level keys of a policy file."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SerializerFunctionWrapHandler, model_serializer

from egressguard.core.decision import Action
from egressguard.policy import schema
from egressguard.policy.conversations import McpSection, ModelsSection
from egressguard.policy.presets import preset_names
from egressguard.policy.sandbox import SandboxSection, TcpHost
from egressguard.policy.schema import EMPTY_IF_NULL, Count, Host, ListOf, MapOf, Name, Path, Tool, one_of


def is_preset_file(entry: str) -> bool:
    return "/" in entry or entry.lower().endswith((".yaml", ".yml"))


def _preset(entry: object) -> object:
    return entry if isinstance(entry, str) and is_preset_file(entry.strip()) else one_of(*preset_names())(entry)


class PolicyKeys(schema.Section):
    name: Name
    description: Annotated[str, BeforeValidator(lambda text: text or "")] = ""
    extends: ListOf[Path] = []
    mode: schema.Mode = "enforce"
    default_action: schema.Verdict = Action.BLOCK
    presets: ListOf[Annotated[Path, BeforeValidator(_preset)]] = []
    allowed_domains: ListOf[Host] = []
    blocked_domains: ListOf[Host] = []
    private_hosts: ListOf[Host] = []
    passthrough: ListOf[Host] = []
    tcp_hosts: ListOf[TcpHost] = []
    stream_uploads: ListOf[Host] = []
    allowed_tools: ListOf[Tool] = []
    blocked_tools: ListOf[Tool] = []
    max_tool_calls: Count | None = None
    max_executions: Count | None = None
    capabilities: MapOf[Tool, list[schema.Capability]] = {}
    capability_actions: MapOf[schema.Capability, schema.Verdict] = {}
    remote_tools: ListOf[Tool] = []
    rule_actions: MapOf[schema.RuleId, schema.AnyAction] = {}
    rules: ListOf[schema.Rule] = []
    agents: MapOf[Name, Annotated[schema.Role, EMPTY_IF_NULL]] = {}
    secrets: Annotated[schema.SecretsSection, EMPTY_IF_NULL] = schema.SecretsSection()
    credentials: ListOf[schema.CredentialEntry] = []
    limits: Annotated[schema.Limits, EMPTY_IF_NULL] = schema.Limits()
    identity: Annotated[schema.IdentitySection, EMPTY_IF_NULL] = schema.IdentitySection()
    review: Annotated[schema.ReviewSection, EMPTY_IF_NULL] = schema.ReviewSection()
    models: Annotated[ModelsSection, EMPTY_IF_NULL] = ModelsSection()
    mcp: Annotated[McpSection, EMPTY_IF_NULL] = McpSection()
    # The key turns file containment on even with nothing after it, so only its absence is None.
    sandbox: Annotated[SandboxSection | None, EMPTY_IF_NULL, Field(validate_default=False)] = None

    @model_serializer(mode="wrap")
    def _as_it_loads(self, dump: SerializerFunctionWrapHandler) -> Any:
        return {name: value for name, value in dump(self).items() if name != "sandbox" or value is not None}
