"""`init` and `schema`: the files with which a policy starts."""

import os
import re
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, confirm

from egressguard.analysis.yaml_text import quoted
from egressguard.cli.options import OutputFile, write_new
from egressguard.core import VERSION
from egressguard.core.errors import UsageError
from egressguard.policy import Policy
from egressguard.policy.accounts import LOGIN_ENTRY
from egressguard.policy.document import nearest
from egressguard.policy.json_schema import schema_text
from egressguard.policy.presets import TEMPLATES

_SCHEMA_FILE = "egressguard.schema.json"
_DEVCONTAINER = Path(__file__).with_name("devcontainer")
_IGNORED = "/policy/"
_NAMES = sorted(path.stem for path in TEMPLATES.glob("*.yaml"))
_LOGIN = f"""
credentials: # git and gh get a placeholder, and the proxy puts your token in its place
  - {LOGIN_ENTRY}
"""


def init(
    name: Annotated[str | None, Argument(help="The policy's name.")] = None,
    template: Annotated[str | None, Option(help=f"One of {', '.join(_NAMES)}. Default: minimal.")] = None,
    output: OutputFile = None,
    cases: Annotated[Path | None, Option(metavar="FILE", help="Also write the template's test cases there.")] = None,
    devcontainer: Annotated[
        bool, Option("--devcontainer", help="Write .devcontainer/ here instead, with the coding-agent rules.")
    ] = False,
) -> None:
    """Write a policy file from a template."""
    if devcontainer:
        if template or output or cases:
            raise UsageError("--devcontainer takes no --template, --output or --cases")
        _write_devcontainer(Path(".devcontainer"), name or Path.cwd().name)
        return
    if name is None:
        raise UsageError("give the policy a name, as in `egressguard init coder`, or give --devcontainer")
    template = template or "minimal"
    if template not in _NAMES:
        raise UsageError(f"there is no template {template!r}; {nearest(template, _NAMES)}")
    text = _renamed(TEMPLATES / f"{template}.yaml", name)
    lends = "github" in Policy.from_yaml(text).presets and _may_lend()
    if lends:
        text += _LOGIN
    is_printed = output is None or str(output) == "-"
    if cases and is_printed:
        raise UsageError("--cases needs --output, which is where the policy goes")
    if cases and (cases == output or (cases.is_file() and cases.stat().st_size)):  # before the policy is written
        raise UsageError(f"--cases {cases}: that name is taken; choose another, or remove the file first")
    if is_printed:
        text = f"# To have an editor check this file, run beside it: egressguard schema > {_SCHEMA_FILE}\n{text}"
    write_new(f"# yaml-language-server: $schema=./{_SCHEMA_FILE}\n{text}", output)
    if output and output.is_file() and not is_printed:
        output.with_name(_SCHEMA_FILE).write_text(schema_text(), encoding="utf-8")
        print(f"wrote {output.with_name(_SCHEMA_FILE)}, with which an editor checks and completes it")
    if lends:
        print("it lends your GitHub login to git and gh; to lend nothing, delete `credentials`", file=sys.stderr)
    if cases:
        write_new((TEMPLATES / "cases" / f"{template}.yaml").read_text(encoding="utf-8"), cases)


def _renamed(policy: Path, name: str) -> str:
    text = policy.read_text(encoding="utf-8")
    return re.sub(r"^name: .*$", lambda _: f"name: {quoted(name)}", text, count=1, flags=re.MULTILINE)


def _write_devcontainer(folder: Path, name: str) -> None:
    files = {
        "policy/policy.yaml": _renamed(_DEVCONTAINER / "policy/policy.yaml", name),
        "policy/base.yaml": (TEMPLATES / "coding-agent.yaml").read_text(encoding="utf-8"),
    }
    if not _is_a_clone(folder):
        files[".gitignore"] = f"# The agent could read its policy in git's history.\n{_IGNORED}\n"
        for file in ("devcontainer.json", "compose.yaml", "Dockerfile"):
            files[file] = (_DEVCONTAINER / file).read_text(encoding="utf-8").replace(":VERSION", f":{VERSION}")
    for file in files:  # before any is written
        if os.path.lexists(folder / file):
            raise UsageError(f"{folder / file} exists already, so nothing was written; move it away first")
    for file, text in files.items():
        write_new(text, folder / file)
    # The proxy has a user of its own, who must read these whatever your umask is.
    (folder / "policy").chmod(0o755)
    for file in ("policy.yaml", "base.yaml"):
        (folder / "policy" / file).chmod(0o644)
    print(f"In egressguard's clone, run once: docker build -f docker/Dockerfile -t egressguard:{VERSION} .")
    print("Then export ANTHROPIC_API_KEY, and open this folder in a container.")


def _is_a_clone(folder: Path) -> bool:
    """A clone of a project has all of its dev container but the policy."""
    ignored = folder / ".gitignore"
    return ignored.is_file() and _IGNORED.encode() in ignored.read_bytes().split()


def _may_lend() -> bool:
    if not (os.isatty(0) and os.isatty(2)):
        return True
    return confirm("Let the agent use your GitHub login? It never sees the token.", default=True, err=True)


def schema() -> None:
    """Print the JSON Schema of a policy file, for an editor or a linter."""
    print(schema_text(), end="")
