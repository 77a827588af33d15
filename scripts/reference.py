"""Writes the manual's reference from the code's own tables. Run it with `make reference`.

In a page under docs/reference, all between `<!--generated:NAME-->` and `<!--end-->` is what the function of that name
returns. The text around it is written by hand.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from egressguard import cli
from egressguard.catalog import commands as command_table
from egressguard.catalog.credentials import CREDENTIAL_FILES
from egressguard.catalog.profiles import shipped_profiles
from egressguard.content.secrets.kinds.catalog import HOMES
from egressguard.core.rules import BUILTIN_RULES
from egressguard.policy.json_schema import schema_text
from egressguard.policy.presets import load_preset, preset_names
from egressguard.policy.tool_names import TOOL_NAMES

PAGES = sorted((Path(__file__).parents[1] / "docs/reference").glob("*.md"))
_GENERATED = re.compile(r"(<!--generated:(\w+)-->\n).*?(<!--end-->)", re.DOTALL)


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _text(sentence: str) -> str:
    """Markdown would take a wildcard for emphasis."""
    return re.sub(r"[*|]", r"\\\g<0>", sentence)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    yield f"| {' | '.join(headings)} |"
    yield "|---" * len(headings) + "|"
    for row in rows:
        yield f"| {' | '.join(row)} |"


def rules() -> Iterator[str]:
    rows = []
    for name, rule in BUILTIN_RULES.items():
        default = str(rule.action)
        if rule.fixed:
            default = "fixed"
        elif name in ("policy_rule", "default_action", "capability_action"):
            default = "yours"
        # The sentences after the first say what to do, as the refusal does too.
        rows.append((f"`{name}`", default, _text(re.split(r"(?<=\.) ", rule.explanation)[0])))
    return _table(("Rule", "Action", "Cause"), rows)


def risky_commands() -> Iterator[str]:
    programs = defaultdict(list)
    for program, rows in command_table._BY_PROGRAM.items():
        for rule, _, effect in rows:
            programs[effect, rule].append(program)
    for (effect, rule), names in programs.items():
        if rule != "risky_command":
            effect = f"{effect} (`{rule}`)"
        yield f"- It {effect}: {', '.join(sorted(set(names)))}."


def credential_files() -> Iterator[str]:
    yield _code(sorted(file.path for file in CREDENTIAL_FILES if not file.agent))


def tool_names() -> Iterator[str]:
    for meanings, names in TOOL_NAMES.items():
        yield f"- {_code(meanings)}: {', '.join(names)}"


def secret_kinds() -> Iterator[str]:
    kinds = defaultdict(list)
    for kind, hosts in sorted(HOMES.items()):
        kinds[hosts].append(kind)
    homeless = kinds.pop(())
    for hosts, names in kinds.items():
        yield f"- {', '.join(names)}: {_code(hosts)}"
    yield f"\nThese have no home host: {', '.join(homeless)}."


def presets() -> Iterator[str]:
    for name in preset_names():
        yield f"- [`{name}`](../../policies/presets/{name}.yaml): {load_preset(name).description}"


def profiles() -> Iterator[str]:
    yield ", ".join(f"[`{name}`](../../policies/profiles/{name}.yaml)" for name in shipped_profiles())


def policy_keys() -> Iterator[str]:
    schema = json.loads(schema_text())
    return _keys(schema, schema["$defs"], indent="", described=set())


def _keys(section: dict[str, Any], definitions: dict[str, Any], indent: str, described: set[str]) -> Iterator[str]:
    repeated = []
    for key, shape in section["properties"].items():
        line = f"`{key}`: {_text(shape['description'])}"
        if choices := shape.get("enum") or shape.get("items", {}).get("enum"):
            line += f" ({_code(choices)})"
        if line in described:
            repeated.append(key)
            continue
        described.add(line)
        yield f"{indent}- {line}"
        if inner := re.search(r'"#/\$defs/(\w+)"', json.dumps(shape)):
            yield from _keys(definitions[inner[1]], definitions, indent + "  ", described)
    if repeated:
        yield f"{indent}- {_code(repeated)}: As above."


def commands() -> Iterator[str]:
    shared = _options(cli._load("serve"))
    for name, (_, summary) in cli.COMMANDS.items():
        if name == "hook":  # it does without Typer, and integrations.md has its options
            yield f"- **hook**: {summary}"
            continue
        command = cli._load(name)
        options = _options(command)
        if name == "run":
            options = [option for option in options if option not in shared]
        yield f"- **{name}**: {summary} {_code(options)}".rstrip()
        for word, subcommand in getattr(command, "commands", {}).items():
            yield f"  - **{word}** {_code(_options(subcommand))}".rstrip()


def _options(command: Any) -> list[str]:
    flags = [flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")]
    return [flag for flag in flags if flag not in ("--state-dir", "--keys-dir", "--store")]


def up_to_date(page: Path) -> str:
    def filled(part: re.Match[str]) -> str:
        lines = "\n".join(globals()[part[2]]())
        return f"{part[1]}\n{lines}\n\n{part[3]}"

    return _GENERATED.sub(filled, page.read_text("utf-8"))


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(up_to_date(page), "utf-8")
