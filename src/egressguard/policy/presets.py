"""The templates and presets that ship with egressguard. A preset is all that is known of one provider or service."""

import re
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from egressguard.core.decision import Action
from egressguard.destinations import HostList
from egressguard.policy.document import Document, read_file
from egressguard.policy.patterns.urls import UrlPattern
from egressguard.policy.schema import Rule, SecretsSection
from egressguard.policy.values import Host, ListOf, Name, OneOf, Section

_IN_WHEEL = Path(__file__).parents[1] / "policies"
TEMPLATES = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[3] / "policies"

_MAX_CHOICES = 1000
_WRITE = re.compile(r"[A-Z]+(?:\|[A-Z]+)* /\S*")


def spelled_out(*patterns: str) -> list[str]:
    """`a{b,c}` stands for `ab` and `ac`, as in a shell."""
    texts = []
    for pattern in patterns:
        for parts in product(*(part.split(",") for part in re.split(r"[{}]", pattern))):
            texts.append("".join(parts))
            if len(texts) > _MAX_CHOICES:
                raise ValueError(f"the braces stand for more than {_MAX_CHOICES} choices")
    return texts


def _has_choices(pattern: str) -> str:
    if not re.fullmatch(r"(?:[^{},]|\{[^{}]*\})*", pattern):
        raise ValueError(f"{pattern!r}: choices are written as {{a,b}}, and don't nest")
    spelled_out(pattern)
    return pattern


def _write(text: str) -> str:
    if not _WRITE.fullmatch(text):
        raise ValueError(f"{text!r} is not a method and a path, such as POST /v1/messages")
    return text


def _route(text: str) -> str:
    for route in spelled_out(text):
        UrlPattern.parse(f"https://{route}")
    return text


_Choices = Annotated[Name, AfterValidator(_has_choices)]


class SpecialFields(NamedTuple):
    """The fields of a request that must reach a provider as they are, as JSON paths."""

    opaque: tuple[str, ...] = ()  # signed or encrypted by the provider, which rejects any change
    credentials: tuple[str, ...] = ()  # for the provider to present to another server


class ModelHosts(Section):
    hosts: ListOf[Host]
    name: Name | None = None  # by which other presets take these fields, under `formats`
    formats: ListOf[Annotated[str, BeforeValidator(lambda name: OneOf(*_formats()).check(name))]] = []
    opaque: ListOf[_Choices] = []
    credentials: ListOf[_Choices] = []
    errors: Annotated[str, OneOf("anthropic", "openai", "google", "bedrock")] = "openai"

    @cached_property
    def host_list(self) -> HostList:
        return HostList(self.hosts, all_ports=True)


def special_fields(entries: list[ModelHosts]) -> SpecialFields:
    taken = [{"opaque": entry.opaque, "credentials": entry.credentials} for entry in entries]
    taken += [_formats()[name] for entry in entries for name in entry.formats]
    opaque = [path for fields in taken for path in spelled_out(*fields.get("opaque", ()))]
    credentials = [path for fields in taken for path in spelled_out(*fields.get("credentials", ()))]
    return SpecialFields(tuple(dict.fromkeys(opaque)), tuple(dict.fromkeys(credentials)))


class Everyday(Section):
    """On these hosts, reading and the listed writes pass. Anything else needs review."""

    hosts: Annotated[ListOf[Host], Field(min_length=1)]
    writes: ListOf[Annotated[_Choices, AfterValidator(_write)]] = []

    def as_rules(self) -> list[Rule]:
        rules = []
        for host in self.hosts:
            rules.append(Rule(Action.ALLOW, f"https://{host}", "regex:http.(get|head|options)"))
            for write in spelled_out(*self.writes):
                methods, path = write.lower().partition(" ")[0], write.partition(" ")[2]
                tool = f"regex:http.({methods})" if "|" in methods else f"http.{methods}"
                rules.append(Rule(Action.ALLOW, f"https://{host}{path}", tool))
            rules.append(Rule(Action.REVIEW, f"https://{host}", "http", f"It is not an everyday request to {host}"))
        return rules


class Preset(Section):
    description: str = ""
    part_of: str | None = None  # a preset that allows all that this one does, and replaces it if both are named
    allowed_domains: ListOf[Host] = []
    shared_domains: ListOf[Host] = []  # these serve other uses too, so they are narrowed only if the policy omits them
    rules: ListOf[Rule] = []
    everyday: ListOf[Everyday] = []
    token_routes: ListOf[Annotated[_Choices, AfterValidator(_route)]] = []  # where a credential goes back to its issuer
    key_routes: ListOf[Annotated[_Choices, AfterValidator(_route)]] = []  # which give a key for the one in a header
    secrets: SecretsSection = SecretsSection()
    fields: ListOf[ModelHosts] = []

    @cached_property
    def all_rules(self) -> list[Rule]:
        return [*self.rules, *(rule for entry in self.everyday for rule in entry.as_rules())]

    @field_validator("secrets")
    @classmethod
    def _only_about_hosts(cls, secrets: SecretsSection) -> SecretsSection:
        if secrets.protect_env or secrets.protect_files or secrets.patterns:
            raise ValueError(
                "a preset has only `allow` and `redact_for` here; put the rest in a base, and use `extends`"
            )
        return secrets


@cache
def preset_names() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in (TEMPLATES / "presets").glob("*.yaml")))


@cache
def load_preset(name: str) -> Preset:
    return Preset.model_validate(_as_written(name))


@cache
def known_models() -> list[ModelHosts]:
    """Of every shipped preset, whether or not a policy names it."""
    return [ModelHosts.model_validate(entry) for entry in _of_every_preset("fields")]


def known_token_routes() -> list[str]:
    return _of_every_preset("token_routes")


def known_key_routes() -> list[str]:
    return _of_every_preset("key_routes")


def provider_named(host: str) -> str | None:
    """The shipped preset that knows this host as a model's."""
    for name in preset_names():
        if any(HostList(entry["hosts"], all_ports=True).matches(host) for entry in _as_written(name).get("fields", ())):
            return name
    return None


@cache
def _formats() -> dict[str, dict[str, Any]]:
    return {entry["name"]: entry for entry in _of_every_preset("fields") if "name" in entry}


def _of_every_preset(key: str) -> list[Any]:
    """Unchecked, which spares compiling the rules of presets that are not in use."""
    return [entry for name in preset_names() for entry in _as_written(name).get(key, ())]


@cache
def _as_written(name: str) -> dict[str, Any]:
    path = TEMPLATES / "presets" / f"{name}.yaml"
    return dict(Document(read_file(path), path.name).data)
