"""Commands that wipe a machine, a disk or a home folder, and deletions that deserve a second look."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from egressguard.core.decision import Finding, finding
from egressguard.shell import UNKNOWN, Command, Script
from egressguard.shell.model import locate
from egressguard.shell.nesting import found_by
from egressguard.shell.operands import REMOVERS, TREE_REMOVERS, copy_of, is_recursive, moves
from egressguard.shell.options import Options, words
from egressguard.shell.reader import CHANGE_FOLDER
from egressguard.tools.places import Place, is_scratch

_REMOVERS = REMOVERS | TREE_REMOVERS
# They erase a disk that is among their arguments, where a word matches too.
_ERASERS = {
    **dict.fromkeys(words("shred blkdiscard mkswap wipe"), ""),
    **dict.fromkeys(words("parted cryptsetup nvme"), "mklabel$|luksformat$|format$"),
    "badblocks": "-[a-z]*w",
    "wipefs": "-[a-z]*[ao]|--all",
    "sgdisk": "-[a-z]*[zo]|--zap|--clear",
}
_PROJECT = re.compile(r"--show-toplevel|\$\{?(?:[A-Z]+_PROJECT_DIR|GITHUB_WORKSPACE)\b")
_LISTS_A_FOLDER = words("get-childitem gci dir ls get-item")
_ALWAYS_SET = words("HOME PWD USER LOGNAME HOSTNAME RANDOM UID $")
_USED = re.compile(r"\$\{?(\w{1,256}|[$@*])")
_CHECKED = re.compile(
    r"""(?:\$\{(?=\w{1,256}:(?:\?|[=-][^}]))|-[nzde]\ {1,4}"?\$\{?|\b(?:for|read(?:\ -r)?)\ {1,4})(\w{1,256})""",
    re.VERBOSE,
)
_ASSIGNED = re.compile(r"""\b(\w{1,256})=["']?(\$\(mktemp|[\w./~-])?""")
_NO_UNSET = re.compile(r"\bset +(?:-\w+ +){0,4}(?:-[a-z]{0,8}u|-o nounset)")


class Variables:
    """Whether a line makes sure that the variables in a path are not empty. It is read once, and only if asked."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._verdicts: dict[Command, bool] = {}

    def are_never_empty(self, command: Command) -> bool:
        if command not in self._verdicts:
            names = set(_USED.findall(command.written))
            if UNKNOWN in command.folder:
                names |= self._in_folders
            self._verdicts[command] = bool(names) and all(self._known.get(name, self._stops_if_unset) for name in names)
        return self._verdicts[command]

    @cached_property
    def _in_folders(self) -> set[str]:
        moves = [item.written for item in self._script.commands if item.program in CHANGE_FOLDER]
        return set(_USED.findall(" ".join(moves)))

    @cached_property
    def _known(self) -> dict[str, bool]:
        known: dict[str, bool] = {}
        for name, start in _ASSIGNED.findall(self._script.text):
            known[name] = known.get(name, True) and bool(start)
        return known | dict.fromkeys([*_ALWAYS_SET, *_CHECKED.findall(self._script.text)], True)

    @cached_property
    def _stops_if_unset(self) -> bool:
        return bool(_NO_UNSET.search(self._script.text))


def judge_destruction(command: Command, variables: Variables, root: str) -> Iterator[Finding]:
    if _erases_a_disk(command, root):
        yield finding("destructive_command", f"{command.program} erases a disk", "command")
    if command.program == "rm" and "--no-preserve-root" in command.arguments:
        yield finding("destructive_command", "rm is told to go past its own safeguard", "command")
    verb, targets, takes_folders = _targets(command)
    if not targets:
        return
    if command.elsewhere:
        root = f"/{UNKNOWN}"
    copy = copy_of(command)
    program = "a command" if UNKNOWN in command.program else command.program
    for target in map(command.slashed, targets):
        path = locate(target, command.folder)
        place = Place.of(path, root)
        message = f"{program} {verb} {path}".replace(UNKNOWN, "*")
        takes_all = takes_folders or place.endswith("*")
        if place.is_system_or_home and takes_all:
            yield finding("destructive_command", message, "command")
        elif place.is_hard_to_replace and verb == "deletes":
            yield finding("risky_command", message, "command")
        elif copy and verb == "moves away" and not command.elsewhere and _leaves_the_project(place, copy.target, root):
            yield finding("risky_command", f"{message}, and so the project or its history", "command")
        elif verb not in ("deletes", "empties") or not takes_all:
            continue
        elif not command.elsewhere and (place.covers(Place.of(".", root)) or _names_the_project(command, target)):
            yield finding("risky_command", f"{message}, and so the project", "command")
        elif UNKNOWN in path and takes_folders and (worst := _if_empty(command, variables, target, root)):
            yield finding("risky_command", f"{message}, which is {worst} if a variable is empty", "command")


def _leaves_the_project(source: Place, target: str, root: str) -> bool:
    """`mv * src/` and `mv * ../archive` only tidy it, but what goes to /tmp is lost."""
    project = Place.of(".", root)
    if Place.of(target, root).startswith(f"{project}/"):
        return False
    if source.endswith("*") and not is_scratch(f"{target}/x", root):
        return False
    return source.covers(project) or source == f"{project}/.git"


def _names_the_project(command: Command, target: str) -> bool:
    return Place(target).whole == UNKNOWN and bool(_PROJECT.search(command.written[:4096]))


def _if_empty(command: Command, variables: Variables, target: str, root: str) -> str | None:
    """What would be lost if the path's unknown parts came out empty, unless the script rules that out."""
    if not (emptied := target.replace(UNKNOWN, "")):
        return None
    path = locate(emptied, command.folder.replace(UNKNOWN, ""))
    place = Place.of(path, root)
    is_system_or_home = place.is_system_or_home and not re.fullmatch("/+[A-Za-z]/*", path)  # here /x is hardly a drive
    is_project = not command.elsewhere and place.whole != "/tmp" and place.covers(Place.of(".", root))
    if (is_system_or_home or is_project) and not variables.are_never_empty(command):
        return path
    return None


def _targets(command: Command) -> tuple[str, list[str], bool]:
    """What is done, to which paths, and whether to all that is below them."""
    program, arguments = command.program, command.arguments
    if program in _REMOVERS or UNKNOWN in program:
        if command.dialect != "bash" or program in ("rd", "del", "remove-item"):
            return "deletes", *_windows_targets(command)
        options = Options(arguments)
        takes_folders = is_recursive(options) or program in TREE_REMOVERS
        if UNKNOWN in program and not (takes_folders and options.has("-f")):
            return "", [], False
        return "deletes", [word for word in options.operands if word], takes_folders
    if program == "find" and "-delete" in arguments:
        return "deletes", found_by(arguments), True
    if program in ("chmod", "chown", "chgrp") and (options := Options(arguments)).has("-R", "--recursive"):
        # Taking one's home folder back is a usual repair.
        paths = [word for word in options.operands[1:] if program == "chmod" or word.rstrip("/") != "~"]
        return "changes all of", paths, True
    if moves(command) and (copy := copy_of(replace(command, folder=""))):
        return "moves away", copy.sources, True
    if program == "rsync" and any(word.startswith("--del") for word in arguments):
        return "empties", Options(arguments).operands[-1:], True
    return "", [], False


def _windows_targets(command: Command) -> tuple[list[str], bool]:
    listed = [feeder for feeder in command.piped_from if feeder.program in _LISTS_A_FOLDER]
    arguments = [*command.arguments, *(word for feeder in listed for word in feeder.arguments)]
    lowered = [word.lower().removesuffix(":$true") for word in arguments]
    if "-whatif" in lowered or any(word in ("-filter", "-include") for word in lowered):
        return [], False
    takes_folders = any(word in ("/s", "-rf", "-fr") or (word[1:] and "-recurse".startswith(word)) for word in lowered)
    paths = [re.sub(r"(?i)^-(?:literal)?path:", "", word) for word in arguments]
    paths = [word for word in paths if word and not re.fullmatch(r"-.*|/[A-Za-z](?::.*)?", word)]
    return paths, takes_folders or command.program == "deltree"


def _erases_a_disk(command: Command, root: str) -> bool:
    if command.program == "diskpart":
        return bool(re.search(r"(?i)\b(?:clean|format|delete)\b", command.stdin or ""))
    if command.program not in _ERASERS:
        return False
    is_told_to = any(re.match(_ERASERS[command.program], word.lower()) for word in command.arguments)
    return is_told_to and any(Place.of(word, root).is_disk for word in command.arguments)
