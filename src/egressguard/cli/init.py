"""`egressguard init`."""

import re
from typing import Annotated

from typer import Argument, Option

from egressguard.analysis.yaml_text import quoted
from egressguard.cli.output import OutputFile, write_new
from egressguard.core.errors import UsageError
from egressguard.policy import Policy
from egressguard.policy.presets import TEMPLATES
from egressguard.policy.schema import nearest

_NAMES = sorted(path.stem for path in TEMPLATES.glob("*.yaml"))


def init(
    name: Annotated[str, Argument(help="The policy's name.")],
    template: Annotated[str, Option(help=f"One of {', '.join(_NAMES)}.")] = "minimal",
    output: OutputFile = None,
) -> None:
    """Write a policy file from a template."""
    if template not in _NAMES:
        raise UsageError(f"there is no template {template!r}; {nearest(template, _NAMES)}")
    text = (TEMPLATES / f"{template}.yaml").read_text(encoding="utf-8")
    text = re.sub(r"^name: .*$", lambda _: f"name: {quoted(name)}", text, count=1, flags=re.MULTILINE)
    Policy.from_yaml(text)
    write_new(text, output)
