"""`egressguard audit`."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from typer import Argument, Exit, Option

from egressguard.analysis.lint import lint
from egressguard.analysis.yaml_text import written_action
from egressguard.core.log import printable
from egressguard.policy import Policy
from egressguard.policy.compiled import CompiledRule

_COLUMNS = ("where", "action", "tool", "resource", "description")
_WIDEST = 40  # a longer cell pushes its own row along, and does not widen every other


def audit(
    file: Annotated[Path, Argument(help="The policy file.")],
    output_format: Annotated[Literal["table", "json", "yaml"], Option("--format")] = "table",
) -> None:
    """Show the rules in force, and find shadowed rules, dead rules and gaps. Exits 1 if it finds any."""
    policy = Policy.from_file(file)
    rules = [rule for role in policy.agents for rule in policy.ruleset(role).role_rules]
    rules += policy.ruleset().shared_rules
    report: dict[str, Any] = {
        "name": policy.name,
        "hash": policy.hash,
        "default_action": written_action(policy.default_action),
        "rules": list(map(_row, rules)),
        "findings": [problem._asdict() for problem in lint(policy)],
    }
    if output_format == "json":
        print(json.dumps(report, indent=2))
    elif output_format == "yaml":
        print(yaml.safe_dump(report, sort_keys=False), end="")
    else:
        print("\n".join(map(printable, _table(report))))
    if report["findings"]:
        raise Exit(1)


def _row(compiled: CompiledRule) -> dict[str, str]:
    rule = compiled.rule
    cells = (compiled.label, written_action(rule.action), rule.tool, rule.resource, rule.description)
    return dict(zip(_COLUMNS, cells, strict=True))


def _table(report: dict[str, Any]) -> list[str]:
    rows = [[name.upper() for name in _COLUMNS], *(list(rule.values()) for rule in report["rules"])]
    rows.append(["default", report["default_action"], "*", "*", ""])
    widths = [max(len(cell) for cell in column if len(cell) <= _WIDEST) for column in zip(*rows, strict=True)]
    findings = [f"{item['kind']}: {item['where']}: {item['message']}" for item in report["findings"]]
    return [
        f"{report['name']} ({report['hash']})",
        "",
        *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
        "",
        *(findings or ["No shadowed rules, dead rules or gaps were found."]),
    ]
