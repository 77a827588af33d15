"""Whether a command line makes sure that the variables in a path are not empty."""

import re
from functools import cached_property

from egressguard.shell import UNKNOWN, Command, Script
from egressguard.shell.options import words
from egressguard.shell.reader import CHANGE_FOLDER

_ALWAYS_SET = words("HOME PWD USER LOGNAME HOSTNAME RANDOM UID $")
_USED = re.compile(r"\$\{?(\w{1,256}|[$@*])")
_CHECKED = re.compile(
    r"""(?:\$\{(?=\w{1,256}:(?:\?|[=-][^}]))|-[nzde]\ {1,4}"?\$\{?|\b(?:for|read(?:\ -r)?)\ {1,4})(\w{1,256})""",
    re.VERBOSE,
)
_ASSIGNED = re.compile(r"""\b(\w{1,256})=["']?(\$\(mktemp|[\w./~-])?""")
_NO_UNSET = re.compile(r"\bset +(?:-\w+ +){0,4}(?:-[a-z]{0,8}u|-o nounset)")


class Variables:
    """It reads the script once, and only if asked."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._verdicts: dict[Command, bool] = {}

    def are_never_empty(self, command: Command) -> bool:
        if command not in self._verdicts:
            names = {*_USED.findall(command.written), *(self._in_folders if UNKNOWN in command.folder else ())}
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
