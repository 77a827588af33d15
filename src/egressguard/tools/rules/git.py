"""The git commands that lose history or uncommitted work."""

import re

from egressguard.shell import UNKNOWN, Command, Script
from egressguard.shell.model import locate
from egressguard.shell.operands import git_folder
from egressguard.shell.options import Options
from egressguard.tools.places import Place, is_scratch

_SHARED_BRANCH = re.compile(r"(?:.*:)?(?:refs/heads/)?(?:main|master|trunk|develop|release.*|prod.*)")
# From this folder or the top down. Exclusions alone mean all the rest.
_EVERY_PATH = re.compile(r"(?::/:?|:\((?:top|glob|,)+\))?(?:(?:\.\.?|\*\*?)(?:/|$))*")
_EXCLUSION = re.compile(r":(?:[!^]|\(exclude)")


def risk_of_git(command: Command, script: Script, root: str) -> str | None:
    arguments = command.verb
    verb = arguments[0] if arguments else ""
    options = Options(arguments[1:], ("-o", "--push-option", "-e", "--exclude", "-s", "--source", "-b", "-B"))
    if verb in ("push", "clean", "reflog", "rm", "filter-repo") and options.has("-n", "--dry-run"):
        return None
    if verb == "push":
        if options.has("-f", "--force", "--mirror") or any(word.startswith("+") for word in options.operands):
            return "a forced push overwrites remote history"
        if options.abbreviates("--force-with-lease", 9) and any(map(_SHARED_BRANCH.fullmatch, options.operands[1:])):
            return "a forced push overwrites a shared branch"
        if options.has("-d", "--delete", "--prune") or any(word.startswith(":") for word in options.operands):
            return "the push deletes a remote ref"
    if verb in ("filter-branch", "filter-repo") or arguments[:2] in (["stash", "clear"], ["reflog", "expire"]):
        return f"git {verb} discards history"
    loss = _loss_of_work(verb, options, command, script, root)
    if loss and _works_in_scratch(command, root):
        return None
    return loss


def _works_in_scratch(command: Command, root: str) -> bool:
    """A clone under /tmp may be deleted whole, so it may be reset too."""
    if command.elsewhere or re.search(r"--git-dir|--work-tree|GIT_DIR|GIT_WORK_TREE", command.written):
        return False
    return is_scratch(locate(git_folder(command) or ".", command.folder), root)


def _loss_of_work(verb: str, options: Options, command: Command, script: Script, root: str) -> str | None:
    if verb == "reset" and options.abbreviates("--hard", 4):
        return "git reset --hard discards uncommitted work"
    if _overwrites_every_file(verb, options, command, root):
        return f"git {verb} discards all uncommitted work"
    if command.verb[:2] == ["stash", "drop"] and _was_just_stashed(command, script):
        return "git stash drop discards the work that was just stashed"
    if verb == "clean" and options.has("-f", "--force"):
        return "git clean deletes untracked files"
    return None


def _overwrites_every_file(verb: str, options: Options, command: Command, root: str) -> bool:
    is_forced = options.has("-f", "--discard-changes") or options.abbreviates("--force", 5)
    if options.has("-p", "--patch", "--ours", "--theirs", "--cached"):
        return False
    if verb == "restore":
        only_unstages = options.has("-S", "--staged") and not options.has("-W", "--worktree")
        return not only_unstages and _names_every_file(options.operands, command, root)
    if verb == "checkout":
        most_refs = 2 if options.has("-b", "-B") else 1
        names_files = "--" in command.verb[:-1] or len(options.operands) > most_refs
        return (is_forced and not names_files) or _names_every_file(options.operands, command, root)
    if verb == "rm":
        return is_forced and _names_every_file(options.operands, command, root)
    if verb == "apply":
        return options.has("-R", "--reverse") and not options.has("--check") and _lists_all_changes(command)
    if verb == "checkout-index":
        return is_forced and options.has("-a", "--all") and not options.has("--prefix")
    if verb == "read-tree":
        return options.has("--reset") and options.has("-u")
    return verb == "switch" and is_forced


def _names_every_file(paths: list[str], command: Command, root: str) -> bool:
    if paths and all(map(_EXCLUSION.match, paths)):
        return True
    if UNKNOWN in paths or "xargs" in command.wrappers:
        return "--show-toplevel" in command.written or _lists_all_changes(command)
    project = Place.of(".", root)
    return any(
        _EVERY_PATH.fullmatch(path[:256]) or Place.of(locate(path, command.folder), root).whole == project
        for path in paths
        if path
    )


def _lists_all_changes(command: Command) -> bool:
    return any(
        source.program == "git" and Options(source.verb).operands in (["diff"], ["diff", "HEAD"], ["ls-files"])
        for source in command.piped_from + command.substitutions
        if not any(word.startswith(("--diff-filter", "-d", "--deleted")) for word in source.verb)
    )


def _was_just_stashed(command: Command, script: Script) -> bool:
    earlier = script.commands[: script.commands.index(command)]
    last = next((item for item in reversed(earlier) if item.verb[:1] == ["stash"]), None)
    return last is not None and Options(last.verb[1:], ("-m", "--message")).operands in ([], ["push"], ["save"])
