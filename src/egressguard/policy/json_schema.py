"""The policy's JSON Schema: pydantic's own, with a description of each key and with what loading also accepts."""

import json
from typing import Any

from egressguard.catalog.profiles import shipped_profiles
from egressguard.core.rules import BUILTIN_RULES
from egressguard.policy.downloads import MANAGERS
from egressguard.policy.keys import TOOL_CALL_SETTINGS, PolicyKeys
from egressguard.policy.presets import preset_names
from egressguard.policy.schema import CAPABILITIES, PLACES, VERDICTS

_DESCRIPTIONS = {
    "name": "The policy's name.",
    "description": "A note for people.",
    "extends": "Base policies, relative to this file. Their refusals stand, and this file can't loosen them.",
    "mode": "With monitor, what would be refused is recorded and forwarded.",
    "default_action": "What happens to a call that no rule matches. The default is deny.",
    "presets": "Bundles of hosts and rules: a name that ships with egressguard, or the path of a file of your own.",
    "profiles": "Agents whose own tools are known: a name that ships with egressguard, or the path of a profile.",
    "package_managers": "Under run, downloads pass from wherever you have set these to download from.",
    "allowed_domains": "If this is not empty, every other host is refused. An entry may have a wildcard and a port.",
    "blocked_domains": "Hosts and CIDRs that are always refused. * is everything that is not allowed.",
    "private_hosts": "Names or CIDRs that may be at a private address. This allows nothing by itself.",
    "passthrough": "Hosts whose TLS is relayed unread, for clients that pin certificates.",
    "tcp_hosts": "Hosts, each with one port, that are allowed and relayed unread, such as github.com:22.",
    "stream_uploads": "Hosts to which a body over the limit is scanned as a stream, and not refused.",
    "allowed_tools": "If this is not empty, every other tool is refused. Requests are the tool http.",
    "blocked_tools": "Tools that are always refused, such as admin_* or shell:rm*.",
    "max_tool_calls": "How many tool calls a session may make.",
    "max_executions": "How many calls that run something a session may make.",
    "capabilities": "What each tool can do, where its name does not tell.",
    "capability_actions": "An action for every tool that has the capability.",
    "remote_tools": "Tools whose results come from outside, so that injection text in one taints the session.",
    "rule_actions": "Another action for a built-in rule, by its id.",
    "rule_exceptions": "Single tool calls that a built-in rule does not hold for review.",
    "RuleException.rule": "The built-in rule's id, such as risky_command.",
    "RuleException.call": "The whole command line, or the path, exactly as the call has it.",
    "RuleException.agents": "Only for these roles.",
    "rules": "The first rule that matches a call decides it.",
    "agents": "Roles, by name. An agent gets one from its token or its address.",
    "secrets": "Values to protect, and where a secret may go.",
    "credentials": "Real credentials that the proxy puts in place of the agent's placeholders.",
    "accounts": "Where an agent may write on a host that everybody shares.",
    "github": "Repositories, as OWNER/REPOSITORY, OWNER/* or *. Under run, the project's remotes count too.",
    "limits": "Limits of size, and each session's budget.",
    "identity": "Whether an agent must prove who it is.",
    "review": "How calls wait for a person.",
    "models": "How the proxy reads an agent's conversation with its model.",
    "mcp": "The MCP servers whose calls the proxy judges.",
    "sandbox": "What egressguard run lets a command see and write. Each list adds to the defaults; false opens all.",
    "action": "What happens to a call that matches.",
    "tool": "A glob or a regex: over tool names, such as shell, fs.read, http.get or git.push.",
    "resource": "A pattern for the call's URL, path or command.",
    "sources": "Addresses or CIDRs whose requests have this role without a token.",
    "protect_env": "Variables whose values may never leave.",
    "protect_files": "Files and folders whose contents may never leave.",
    "patterns": "Your own kinds of secret.",
    "id": "The kind's name in findings.",
    "regex": "What the secret looks like, in RE2 syntax.",
    "allow": "Secrets that may go to certain hosts.",
    "kind": "The kind of secret, such as github_token.",
    "fingerprint": "One secret's fingerprint, as a refusal prints it.",
    "to": "The hosts that may have it.",
    "SecretAllowance.agents": "The roles that this holds for. The default is all.",
    "expires": "The date or time at which this ends, in UTC unless it says otherwise.",
    "redact_for": "Hosts to which a secret in a body is replaced by a marker, and not refused.",
    "placeholder_env": "The variable in which the agent gets the placeholder.",
    "from_env": "The proxy's variable that holds the real value.",
    "from_file": "The file that holds the real value.",
    "from_command": "A command that prints the real value: a list of words, or a line for the shell. It runs in /.",
    "from_login": "A git host, such as github.com, whose token gh or git's credential helper has. It may be missing.",
    "lifetime": "How long the command's value may be used, such as 90s, 15m or 1h. The default is 15m.",
    "in": "Parts of the URL in which the placeholder is swapped too.",
    "allow_other": "Let other accounts' credentials go to these hosts too.",
    "max_body_bytes": "The largest body or message, as sent and as decoded.",
    "max_requests": "How many requests a session may make.",
    "max_upload_bytes": "How many bytes a session may send.",
    "requests_per_minute": "How many requests a session may make in a minute.",
    "max_tokens": "How many of a model's tokens a session may use.",
    "max_cost": "How many dollars of a model's tokens a session may use.",
    "per_user_daily": "What one user may use in a day, in UTC, over all sessions and all proxies that share a store.",
    "DailyLimits.max_tokens": "How many of a model's tokens a user may use in a day.",
    "DailyLimits.max_cost": "How many dollars of a model's tokens a user may use in a day.",
    "prices": "Your own prices, by a glob over the model's name. The first that matches counts.",
    "input": "Dollars for a million tokens of input.",
    "output": "Dollars for a million tokens of output.",
    "cache_read": "Dollars for a million tokens that are read from a cache. The default is the price of input.",
    "cache_write": "Dollars for a million tokens that are written to a cache. The default is the price of input.",
    "issuers": "Whose OIDC tokens count as the proxy's password. The first entry that accepts a token decides.",
    "Issuer.url": "The issuer, exactly as in its tokens' iss.",
    "Issuer.audience": "What a token's aud must hold.",
    "Issuer.claims": "Globs that the token's claims must all match. Nested names are joined by dots.",
    "Issuer.session": "The session's name, with claims in braces. The default is {sub}.",
    "Issuer.user": "The user's name, with claims in braces.",
    "Issuer.agent": "The role that such a token has.",
    "Issuer.jwks_file": "The issuer's public keys, relative to this file. The default is to discover them.",
    "Role.models": "This role's own root and home.",
    "home": "What ~ means to the agent. The default is the proxy's own home.",
    "require": "Refuse a client that has no token and no listed address. The default is true once there are roles.",
    "hold_seconds": "How long a call waits for an answer before it is refused.",
    "tool_calls": "Whether the tool calls in a model's replies are ignored, recorded, or also stopped.",
    "hosts": "Gateways whose signed fields are left alone. A model is known by its route on any host.",
    "root": "What ./ means to the agent. The default is the proxy's working folder.",
    "servers": "Each server's URL, by the name in mcp__NAME__TOOL.",
    "may_add": "Patterns for the openings that a file below this base may add. * allows any.",
    "write": "Further paths that the command may change.",
    "read_only": "Paths that the command may read and not change.",
    "hide": "Paths that the command can't see.",
    "show": "Paths that are hidden by default, and that the command may read.",
    "host_ports": "Ports of the host's localhost that the command reaches as its own.",
    "publish": "Ports of the command's that appear on the host's localhost.",
    "sockets": "Unix sockets of the host's that the command may use.",
}


def schema_text() -> str:
    schema = PolicyKeys.model_json_schema(by_alias=True)
    definitions = schema["$defs"]
    del definitions["Action"]
    for title, section in {"PolicyKeys": schema, **definitions}.items():
        section.pop("description", None)
        for key, written in section["properties"].items():
            shape = _shapes().get(key) or _loosened(written)
            description = _DESCRIPTIONS.get(f"{title}.{key}") or _DESCRIPTIONS[key]
            section["properties"][key] = {"description": description, **shape}
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "description": "An egressguard policy."}
    return json.dumps({**head, **schema, "title": "egressguard policy"}, indent=2) + "\n"


def _shapes() -> dict[str, dict[str, Any]]:
    """For keys whose choices are in a validator, which pydantic can't see into."""
    verdict, capability = {"enum": list(VERDICTS)}, {"enum": list(CAPABILITIES)}
    actions = {
        name: {"description": rule.explanation, "enum": [*VERDICTS, *["redact"] * (name == "secret_in_egress")]}
        for name, rule in BUILTIN_RULES.items()
        if not rule.fixed and name not in ("policy_rule", "default_action")
    }
    preset = {"anyOf": [{"enum": list(preset_names())}, {"type": "string", "pattern": r"/|\.ya?ml$"}]}
    profile = {"anyOf": [{"enum": list(shipped_profiles())}, preset["anyOf"][1]]}
    a_map, a_list = {"type": ["object", "null"]}, {"type": ["array", "null"]}
    return {
        "mode": {"enum": ["enforce", "monitor"]},
        "tool_calls": {"enum": list(TOOL_CALL_SETTINGS)},
        "action": verdict,
        "default_action": verdict,
        "presets": {**a_list, "items": preset},
        "profiles": {**a_list, "items": profile},
        "package_managers": {**a_list, "items": {"enum": list(MANAGERS)}},
        "in": {**a_list, "items": {"enum": list(PLACES)}},
        "capabilities": {**a_map, "additionalProperties": {"type": "array", "items": capability}},
        "capability_actions": {**a_map, "propertyNames": capability, "additionalProperties": verdict},
        "rule_actions": {**a_map, "properties": actions, "additionalProperties": False},
        "lifetime": {"type": ["integer", "string"], "minimum": 1, "pattern": r"^(\d+[smhdw]?)+$"},
        "expires": {"type": "string"},
    }


def _loosened(shape: Any) -> Any:
    """A key with nothing after it is an empty list or section, and a number is taken where text is expected."""
    if isinstance(shape, list):
        return list(map(_loosened, shape))
    if not isinstance(shape, dict):
        return shape
    bounds = {"ge": "minimum", "le": "maximum", "lt": "exclusiveMaximum"}
    loose = {
        bounds.get(name, name): _loosened(value) for name, value in shape.items() if name not in ("title", "default")
    }
    if "$ref" in loose:
        return {"anyOf": [loose, {"type": "null"}]}
    if (kind := loose.get("type")) in ("array", "object", "string"):
        loose["type"] = [kind, "number" if kind == "string" else "null"]
    return loose
