"""The templates and host presets that ship with egressguard."""

from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, field_validator

from egressguard.policy.document import Document, read_file
from egressguard.policy.fields import FORMAT_FIELDS
from egressguard.policy.schema import Host, ListOf, Rule, SecretsSection, Section, one_of

_IN_WHEEL = Path(__file__).parents[1] / "policies"
TEMPLATES = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[3] / "policies"


class FormatsAt(Section):
    hosts: ListOf[Host]
    formats: ListOf[Annotated[str, BeforeValidator(one_of(*FORMAT_FIELDS))]]


class Preset(Section):
    description: str = ""
    part_of: str | None = None  # a preset that allows all that this one does, and replaces it if both are named
    shared_domains: ListOf[
        Host
    ] = []  # serve other uses too, so the rules narrow one only if the policy does not list it
    allowed_domains: ListOf[Host] = []
    rules: ListOf[Rule] = []
    secrets: SecretsSection = SecretsSection()
    fields: ListOf[FormatsAt] = []  # whose signed and credential fields these hosts take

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
    path = TEMPLATES / "presets" / f"{name}.yaml"
    return Preset.model_validate(Document(read_file(path), path.name).data)
