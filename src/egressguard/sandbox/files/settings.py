"""Files that are judged key by key: git's settings and agents' own. A key that is not known to be harmless is held."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any
from urllib.parse import unquote

from egressguard.sandbox.files.git import git
from egressguard.sandbox.files.mounts import ROOT

Key = tuple[str, ...]
Values = dict[Key, Any]
REMOVED = object()

# Compiled at first use, which most runs never come to.
_HARMLESS = r"""(?xs)
      (?:user|author|committer|advice|color|column|pack|index|feature|status|log|grep|rerere|checkout|gui)\..*
    | (?:push|fetch|commit|tag|rebase|stash|worktree|apply|blame|branch|add|am|clean|maintenance)\.
        (?!template$|instructionformat$|.*mergeoptions$|.*remote(?:default)?$).*
    | core\.(?:repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf
        |eol|safecrlf|quotepath|whitespace|sparsecheckout(?:cone)?|untrackedcache|abbrev|commentchar|compression
        |longpaths|preloadindex|commitgraph|multipackindex|splitindex|trustctime|excludesfile|sharedrepository)
    | extensions\.(?:objectformat|worktreeconfig|refstorage|relativeworktrees|preciousobjects)
    | remote\..+\.(?:fetch|push|tagopt|prune|prunetags|mirror|promisor|partialclonefilter|gh-resolved|followremotehead)
    | submodule\.(?:.+\.)?(?:active|branch|ignore|shallow|recurse|fetchrecursesubmodules)
    | pull\.(?:rebase|ff|autostash) | merge\.(?:ff|conflictstyle|log|renames|renamelimit|autostash|stat)
    | diff\.(?:algorithm|renames|renamelimit|colormoved|mnemonicprefix|noprefix|context|submodule
        |wserrorhighlight|colormovedws|indentheuristic|interhunkcontext|relative|ignoresubmodules|.+\.x?funcname)
    | credential\.(?:.+\.)?(?:username|usehttppath) | merge\..+\.name | gitflow\.(?:branch|prefix)\..*
    | format\.(?:signoff|subjectprefix|numbered) | pretty\..* | i18n\..* | protocol\.version
    | gc\.(?!.*hook).* | init\.defaultbranch | gpg\.format | http\.(?:postbuffer|version|receivepack) | receive\.deny\w+
    | lfs\.(?:repositoryformatversion|.+\.(?:access|locksverify))"""
_NAMES_A_REMOTE = re.compile(r"(?:remote|submodule)\..+\.(?:push)?url|branch\..+\.(?:push)?remote|remote\.pushdefault")
# `helper::address`, and a scheme that git doesn't know, each start the program git-remote-NAME.
_NAMES_A_HELPER = re.compile(r"-|[\w+.-]*::|(?!(?:https?|ssh|git|file)://)[\w+.-]+://")
_NAMES_A_HOST = re.compile(r"[^/]*:")


def is_harmless_in_git(key: str, value: str, is_safe_folder: Callable[[str], bool]) -> bool:
    if _NAMES_A_REMOTE.fullmatch(key):
        if _NAMES_A_HELPER.match(value):
            return False
        # Pushing to a folder runs the hooks that are there.
        path = "/" + unquote(value[7:]).partition("/")[2] if value.startswith("file://") else value
        return bool(_NAMES_A_HOST.match(path)) or is_safe_folder(path)
    if key == "core.worktree":  # a submodule has one; elsewhere, a checkout would write over other files
        return is_safe_folder(value)
    if key.startswith("alias."):  # with other words, even one without `!` can name a program
        return bool(
            re.fullmatch(r"(?:status|checkout|switch|branch|commit|add|log|diff|show)(?: --?[a-z0-9-]+)*", value)
        )
    if key == "core.fsmonitor":
        return value == "false"
    if re.fullmatch(r"submodule\..+\.update", key):
        return not value.startswith("!")
    return bool(re.fullmatch(_HARMLESS, key))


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
        listing = git(ROOT, "config", "--file", copy.name, "--list", "-z")
    if listing is None:
        raise ValueError("git can't read it")
    values: Values = {}
    for entry in listing.split("\0")[:-1]:
        key, has_value, value = entry.partition("\n")
        values.setdefault((key,), []).append(value if has_value else "true")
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
