"""The policy's JSON Schema: pydantic's own, with a description of each key and with what loading also accepts."""

import ast
import inspect
import json
from itertools import pairwise
from typing import Any

from egressguard.catalog.profiles import shipped_profiles
from egressguard.core.rules import BUILTIN_RULES
from egressguard.policy import keys, sandbox, schema
from egressguard.policy.presets import preset_names
from egressguard.policy.values import VERDICTS

_BOUNDS = {"ge": "minimum", "le": "maximum", "lt": "exclusiveMaximum"}


def schema_text() -> str:
    whole = keys.PolicyKeys.model_json_schema(by_alias=True)
    classes, shapes = vars(keys) | vars(sandbox) | vars(schema), _shapes()
    for title, section in {"PolicyKeys": whole, **whole["$defs"]}.items():
        section.pop("description", None)
        descriptions = _descriptions(classes[title])
        for key, written in section["properties"].items():
            description = descriptions["places" if key == "in" else key]
            section["properties"][key] = {"description": description, **(shapes.get(key) or _loosened(written))}
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "description": "An egressguard policy."}
    return json.dumps({**head, **whole, "title": "egressguard policy"}, indent=2) + "\n"


def _descriptions(section: type) -> dict[str, Any]:
    """The text below each field. pydantic can read these too, but would do so at every start."""
    found = {}
    for owner in section.__mro__:
        if owner.__module__.startswith("egressguard."):
            definition: Any = ast.parse(inspect.getsource(owner)).body[0]
            for field, below in pairwise(definition.body):
                if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr):
                    found[ast.unparse(field.target)] = ast.literal_eval(below.value)
    return found


def _shapes() -> dict[str, dict[str, Any]]:
    """For keys whose choices are in a validator, which pydantic can't see into."""
    actions: dict[str, dict[str, Any]] = {
        name: {"description": rule.explanation, "enum": list(VERDICTS)}
        for name, rule in BUILTIN_RULES.items()
        if not rule.fixed and name not in ("policy_rule", "default_action")
    }
    actions["secret_in_egress"]["enum"].append("redact")
    file = {"type": "string", "pattern": r"/|\.ya?ml$"}
    return {
        "presets": {"type": ["array", "null"], "items": {"anyOf": [{"enum": list(preset_names())}, file]}},
        "profiles": {"type": ["array", "null"], "items": {"anyOf": [{"enum": list(shipped_profiles())}, file]}},
        "rule_actions": {"type": ["object", "null"], "properties": actions, "additionalProperties": False},
        "lifetime": {"type": ["integer", "string"], "minimum": 1, "pattern": r"^(\d+[smhdw]?)+$"},
        "expires": {"type": "string"},
    }


def _loosened(shape: Any) -> Any:
    """A key with nothing after it is an empty list or section, and a number is taken where text is expected."""
    if isinstance(shape, list):
        return list(map(_loosened, shape))
    if not isinstance(shape, dict):
        return shape
    if "enum" in shape:
        return {"enum": shape["enum"]}
    loose = {
        _BOUNDS.get(name, name): _loosened(value) for name, value in shape.items() if name not in ("title", "default")
    }
    if "$ref" in loose:
        return {"anyOf": [loose, {"type": "null"}]}
    if (kind := loose.get("type")) in ("array", "object", "string"):
        loose["type"] = [kind, "number" if kind == "string" else "null"]
    return loose
