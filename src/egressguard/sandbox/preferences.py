"""What an agent may save in its own settings at home: the user's answers to its questions, which start nothing."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from egressguard.sandbox import home

# Each file, and its keys with a space between the levels. HERE stands for the project.
_PREFERENCES = {
    "claude": ("~/.claude/settings.json", r"model|theme|effortLevel|skipDangerousModePermissionPrompt"),
    "codex": (
        "~/.codex/config.toml",
        r"model|model_reasoning_effort|personality|service_tier|notice .*|projects HERE trust_level"
        r"|tui (?:theme|\w*(?:nux|_done|seen)\w*(?: .*)?)",
    ),
    "gemini": ("~/.gemini/settings.json", r"security auth selectedType|ui theme|model name|ide hasSeenNudge"),
}


class Preferences:
    def __init__(self, agent: str | None, projects: set[Path]) -> None:
        path, keys = _PREFERENCES.get(agent or "", ("", ""))
        self.file = home.locate(path)[0].resolve() if path else None
        self._keys = keys.replace("HERE", f"(?:{'|'.join(re.escape(str(project)) for project in projects)})")

    def are_all_that_changed(self, path: Path, old: bytes, new: bytes) -> bool:
        if path != self.file:
            return False
        import tomllib

        parse = tomllib.loads if path.suffix == ".toml" else json.loads
        try:
            before, after = (set(_leaves(parse(data.decode()) if data else {})) for data in (old, new))
        except (ValueError, RecursionError):
            return False
        return all(re.fullmatch(self._keys, " ".join(key)) for key, _ in before ^ after)


def _leaves(value: object, key: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _leaves(inner, (*key, name))
    else:
        yield key, repr(value)
