"""Which of git's settings can't start a program. Any other that appears during a run is taken out again."""

import re
from collections.abc import Callable
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import unquote

from egressguard.sandbox.git import git
from egressguard.sandbox.mounts import ROOT

Setting = tuple[str, str]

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


def read_settings(content: bytes) -> list[Setting] | None:
    """As git itself reads them, or None if it can't."""
    with NamedTemporaryFile(buffering=0) as copy:
        copy.write(content)
        listing = git(ROOT, "config", "--file", copy.name, "--list", "-z")
    if listing is None:
        return None
    return [(key, value) for key, _, value in (entry.partition("\n") for entry in listing.split("\0")[:-1])]


def is_harmless(setting: Setting, is_safe_remote: Callable[[str], bool], is_in_project: Callable[[str], bool]) -> bool:
    key, value = setting
    if _NAMES_A_REMOTE.fullmatch(key):
        if _NAMES_A_HELPER.match(value):
            return False
        # Pushing to a folder runs the hooks that are there.
        path = "/" + unquote(value[7:]).partition("/")[2] if value.startswith("file://") else value
        return bool(_NAMES_A_HOST.match(path)) or is_safe_remote(path)
    if key == "core.worktree":  # a submodule has one; elsewhere, a checkout would write over other files
        return is_in_project(value)
    if key.startswith("alias."):  # with other words, even one without `!` can name a program
        return bool(
            re.fullmatch(r"(?:status|checkout|switch|branch|commit|add|log|diff|show)(?: --?[a-z0-9-]+)*", value)
        )
    if key == "core.fsmonitor":
        return value == "false"
    if re.fullmatch(r"submodule\..+\.update", key):
        return not value.startswith("!")
    return bool(re.fullmatch(_HARMLESS, key))


def with_keys_reset(content: bytes, keys: set[str], original: list[Setting]) -> bytes:
    with NamedTemporaryFile(buffering=0) as copy:
        copy.write(content)
        for key in keys:
            git(ROOT, "config", "--file", copy.name, "--unset-all", "--", key)
        for key, value in original:
            if key in keys:
                git(ROOT, "config", "--file", copy.name, "--add", "--", key, value)
        return Path(copy.name).read_bytes()
