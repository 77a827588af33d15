"""Which of git's settings can start no program, and which hold no secret. A key is in lower case, as git lists it."""

import re
from collections.abc import Callable
from urllib.parse import unquote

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
# Besides the harmless ones: these start programs, but only in the sandbox, and hold no secret.
_SHOWN = r"(?:alias|core|diff|merge|filter|gpg|pager|color|delta|init|commit|safe|url|protocol|sequence|lfs)\..*"
_NAME_A_FILE = ("core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template", "init.templatedir")


def is_harmless(key: str, value: str, is_safe_folder: Callable[[str], bool]) -> bool:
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


def is_shown(key: str, value: str) -> bool:
    """Whether the sandbox gets this one of the user's own settings."""
    if re.search(r"https?://[^/\s]*@", f"{key}\n{value}"):
        return False
    return bool(re.fullmatch(_SHOWN, key)) or is_harmless(key, value, bool)


def names_a_file(key: str, value: str) -> bool:
    """Whether the value is a path that git will want to read."""
    return key in _NAME_A_FILE or (key == "user.signingkey" and value.endswith(".pub"))
