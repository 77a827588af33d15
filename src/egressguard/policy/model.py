"""A whole policy."""

import hashlib
import json
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import BaseModel, PrivateAttr, ValidationError, model_validator

from egressguard.core.decision import Action
from egressguard.destinations import HostList, HostPattern, parse_url
from egressguard.policy import schema
from egressguard.policy.document import Document, PolicyError, read_file
from egressguard.policy.keys import Keys
from egressguard.policy.presets import load_preset, preset_names
from egressguard.policy.problems import Conflict, first_problem
from egressguard.policy.ruleset import CompiledRule, Ruleset
from egressguard.policy.schema import nearest

_BUILTIN = (
    "name: builtin\ndescription: The public internet is open and every built-in rule is on\ndefault_action: allow\n"
)


class _Consistent(Keys):
    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for rule, action in self.rule_actions.items():
            if action is Action.REDACT and rule != "secret_in_egress":
                raise Conflict(["rule_actions", rule], "only secret_in_egress can be set to redact")
        for index, allowance in enumerate(self.secrets.allow):
            for role in set(allowance.agents) - set(self.agents):
                raise Conflict(["secrets", "allow", index, "agents"], _no_role(role, self))
        _refuse_repeats(["secrets", "patterns"], [pattern.id for pattern in self.secrets.patterns])
        _refuse_repeats(["credentials"], [entry.placeholder_env for entry in self.credentials])
        for index, entry in enumerate(self.passthrough):
            tunnelled = HostPattern.parse(entry)
            for what, pattern in self._hosts_that_are_read:
                if tunnelled.overlaps(pattern):
                    raise Conflict(["passthrough", index], f"{entry} is tunnelled unread, so it can't have {what}")
        for index, entry in enumerate(self.tcp_hosts):
            relayed = HostPattern.parse(entry)
            for what, pattern in self._hosts_that_are_read:
                if relayed.overlaps(pattern) and relayed.port in ((pattern.port,) if pattern.port else (80, 443)):
                    raise Conflict(["tcp_hosts", index], f"{entry} is relayed unread, so it can't have {what}")
        return self

    @cached_property
    def _hosts_that_are_read(self) -> list[tuple[str, HostPattern]]:
        bundles = [self, *map(load_preset, self.presets)]
        rules = [rule for owner in (*bundles, *self.agents.values()) for rule in owner.rules]  # type: ignore[attr-defined]
        rules += [schema.Rule(Action.BLOCK, tool=entry) for entry in self.blocked_tools]
        hosts = [("redaction", host) for bundle in bundles for host in bundle.secrets.redact_for]  # type: ignore[attr-defined]
        hosts += [("its model's replies read", host) for host in self.models.hosts]
        servers = map(parse_url, self.mcp.servers.values())
        hosts += [("an MCP server", f"[{url.host}]" if ":" in url.host else url.host) for url in servers]
        if self.models.tool_calls != "ignore" or self.limits.max_tokens is not None:
            known = [entry for name in preset_names() for entry in load_preset(name).fields]
            hosts += [("its model's replies read", host) for entry in known for host in entry.hosts]
        hosts += [("a credential", host) for entry in self.credentials for host in entry.to]
        return [(what, HostPattern.parse(host)) for what, host in hosts] + [
            (f"a rule by path or method ({rule})", compiled.named_host)
            for rule in rules
            if (compiled := CompiledRule(rule)).named_host and compiled.needs_the_request
        ]


class Policy(_Consistent):
    """The keys of a policy file, as attributes. A policy can't be changed once it is made."""

    _text: str | None = PrivateAttr(None)
    _open: bool = PrivateAttr(False)

    def __init__(self, **keys: Any) -> None:
        document: Document | None = keys.pop("__document__", None)
        try:
            super().__init__(**keys)
        except ValidationError as error:
            location, message = first_problem(error, Keys)
            raise PolicyError(f"{document.place(location)}: {message}" if document else message) from None

    @classmethod
    def from_yaml(cls, text: str) -> Self:
        return cls._load(text, "<policy>")

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        return cls._load(read_file(path), str(path))

    @classmethod
    async def from_file_async(cls, path: str | Path) -> Self:
        import asyncio

        return await asyncio.to_thread(cls.from_file, path)

    @classmethod
    def builtin(cls) -> Self:
        """What applies where there is no policy file."""
        return cls.from_yaml(_BUILTIN)

    @classmethod
    def _load(cls, content: str | bytes, name: str) -> Self:
        document = Document(content, name)
        if not isinstance(document.data, dict):
            what = "is empty" if document.data is None else "is not a set of keys"
            raise PolicyError(f"{name}:1: the policy {what}; it starts with a line such as `name: my-agent`")
        keys = {str(key): value for key, value in document.data.items()}
        for reserved in {"self", "__document__"} & keys.keys():
            raise PolicyError(f"{document.place([reserved])}: unknown key {reserved!r}")
        policy = cls(**keys, __document__=document)
        policy._text = content if isinstance(content, str) else content.decode("utf-8-sig", "replace")
        return policy

    def opened(self) -> "Policy":
        """This policy with every host allowed that it does not refuse by name, for recording what a command needs."""
        policy = Policy(**{name: getattr(self, name) for name in self.model_fields_set})
        policy._open = True
        return policy

    @cached_property
    def hash(self) -> str:
        """Of the meaning, so comments and line ends make no difference."""
        meaning = [self._written(), self._open, [load_preset(name).model_dump(mode="json") for name in self.presets]]
        return hashlib.sha256(json.dumps(meaning, sort_keys=True).encode()).hexdigest()[:16]

    @property
    def source(self) -> str:
        return self._text if self._text and "\0" not in self._text else yaml.safe_dump(self._written(), sort_keys=False)

    @property
    def requires_identity(self) -> bool:
        return bool(self.agents) if self.identity.require is None else self.identity.require

    def role_for_address(self, address: str) -> str | None:
        return next((role for role, sources in self._sources if sources.matches(address)), None)

    def ruleset(self, role: str | None = None) -> Ruleset:
        """What the policy says for one role, or for callers without a role."""
        if role not in self._rulesets:
            if role is not None and role not in self.agents:
                raise PolicyError(_no_role(role, self))
            self._rulesets[role] = Ruleset(self, role, is_open=self._open)
        return self._rulesets[role]

    @cached_property
    def _rulesets(self) -> dict[str | None, Ruleset]:
        return {}

    @cached_property
    def _sources(self) -> list[tuple[str, HostList]]:
        return [(name, HostList(role.sources)) for name, role in self.agents.items() if role.sources]

    def _written(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)

    def __copy__(self) -> Self:
        # A copy with changed keys must not inherit what was compiled from the old ones.
        copy = super().__copy__()
        for name in copy.__dict__.keys() - type(self).model_fields.keys():
            del copy.__dict__[name]
        return copy

    def __getstate__(self) -> dict[Any, Any]:
        # Compiled patterns can't be pickled, and a policy that was used must still reach a worker process.
        return BaseModel.__getstate__(self.__copy__())


def _no_role(role: str, policy: Keys) -> str:
    return f"there is no role {role!r} under agents; {nearest(role, policy.agents) if policy.agents else 'it is empty'}"


def _refuse_repeats(location: list[str], names: list[str]) -> None:
    seen: set[str] = set()
    for index, name in enumerate(names):
        if name in seen:
            raise Conflict([*location, index], f"{name} is listed twice")
        seen.add(name)
