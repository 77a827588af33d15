import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
PARTS_OF_OTHERS = {"pydantic_core", "langchain_core", "opentelemetry", "compression", "egressguard"}


def canonical(name):
    return re.sub(r"[_.]", "-", re.match(r"[\w.-]+", name)[0].lower())


def test_every_import_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [entries for name, entries in project["optional-dependencies"].items() if name not in ("dev", "test")]
    declared = {canonical(entry) for entries in (project["dependencies"], *extras) for entry in entries}
    imported = set()
    for file in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            names = [item.name for item in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) and not node.level else []
            imported.update(name.partition(".")[0] for name in names)
    installed = packages_distributions()
    outside = (imported - sys.stdlib_module_names - PARTS_OF_OTHERS) & installed.keys()
    assert len(outside) > 10
    assert [name for name in outside if declared.isdisjoint(map(canonical, installed[name]))] == []
