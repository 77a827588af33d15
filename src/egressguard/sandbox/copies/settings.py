"""Files that are judged key by key: git's settings and agents' own. A key that is not known to be harmless is held."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from egressguard.sandbox.files.git import git, settings_in
from egressguard.sandbox.files.mounts import ROOT

Key = tuple[str, ...]
Values = dict[Key, Any]
REMOVED = object()


def format_of(path: Path) -> str:
    """Git's files have no suffix to go by."""
    return {".json": "json", ".jsonc": "json", ".toml": "toml"}.get(path.suffix, "git")


def parse(format: str, data: bytes) -> Values:
    """Raises ValueError. A key of git's has one part, and a list of values."""
    if not data.strip():
        return {}
    if format == "git":
        return _parse_git(data)
    try:
        text = data.decode("utf-8-sig")
        if format == "toml":
            import tomllib

            return dict(_leaves(tomllib.loads(text)))
        return dict(_leaves(json.loads(re.sub(r"(?m)^[ \t]*//[ -~]*\r?$", "", text))))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _parse_git(data: bytes) -> Values:
    with NamedTemporaryFile(buffering=0) as copy:
        copy.write(data)
        listing = settings_in(Path(copy.name))
    if listing is None:
        raise ValueError("git can't read it")
    values: Values = {}
    for key, value in listing:
        values.setdefault((key,), []).append(value)
    return values


def _leaves(value: object, key: Key = ()) -> Iterator[tuple[Key, object]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _leaves(inner, (*key, name))
    else:
        yield key, value


def changes(old: Values, new: Values) -> Values:
    found = {key: REMOVED for key in old if key not in new}
    return found | {key: value for key, value in new.items() if old.get(key, REMOVED) != value}


def edited(format: str, data: bytes, changed: Values) -> bytes:
    """Raises ValueError where that would drop the user's comments or layout, as in TOML."""
    if not changed:
        return data
    if format == "git":
        return _edited_by_git(data, changed)
    if format == "toml":
        raise ValueError("TOML is only replaced whole")
    whole = json.loads(data or b"{}")
    for key, value in changed.items():
        section = whole
        for name in key[:-1]:
            if isinstance(section, dict):
                section = section.setdefault(name, {})
        if not (key and isinstance(section, dict)):
            raise ValueError("its structure has changed")
        if value is REMOVED:
            section.pop(key[-1], None)
        else:
            section[key[-1]] = value
    return json.dumps(whole, indent=2).encode() + b"\n"


def _edited_by_git(data: bytes, changed: Values) -> bytes:
    with NamedTemporaryFile(buffering=0) as copy:
        copy.write(data)
        for (key,), values in changed.items():
            git(ROOT, "config", "--file", copy.name, "--unset-all", "--", key)
            if values is REMOVED:
                continue
            for value in values:
                if git(ROOT, "config", "--file", copy.name, "--add", "--", key, value) is None:
                    raise ValueError(f"git can't set {key}")
        return Path(copy.name).read_bytes()
