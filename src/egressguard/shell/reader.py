"""Follows a command line from one command to the next: its folder, its variables and what it nests."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from egressguard.core.stopwatch import Stopwatch
from egressguard.shell.model import UNKNOWN, Command, Dialect, Script, TooComplex, locate
from egressguard.shell.nesting import found_by, nested
from egressguard.shell.options import Options, words
from egressguard.shell.wrappers import unwrap

MAX_CHARACTERS = 256 * 1024
MAX_COMMANDS = 2000
MAX_WORDS = 10_000
MAX_PIPED_PAIRS = 10_000  # in `{ a; b; } | { c; d; }`, each of the first two feeds each of the others
MAX_DEPTH = 32
MAX_CPU_SECONDS = 1

# Characters read or produced. Nesting, variables and here-documents multiply them, so they are tied to the text's size.
_BASE_WORK = 64 * 1024
_WORK_A_CHARACTER = 32
_MAX_WORK = 16 * MAX_CHARACTERS
_MAX_REPEATED = 8192  # characters of loop bodies that are read again
# With `a && list="$list b"`, each branch doubles the values that a variable may have.
_MAX_OTHER_VALUES, _MAX_REREAD = 8, 4096  # for a variable, and characters of commands that are read again for them
CHANGE_FOLDER = words("cd chdir pushd set-location sl push-location")
# Folders are kept among the variables, so that branches treat both alike. No script can spell these names.
FOLDER, PREVIOUS_FOLDER = "\0folder", "\0previous folder"
_DOWN_AND_UP = re.compile(r"(?:^|(?<=[^/:])/)\w[\w.-]{0,255}/\.\./?$")


class Deadline(Stopwatch):
    """Several parses in one thread can share it. It runs from the first look."""

    def has_passed(self) -> bool:
        return self.seconds() > MAX_CPU_SECONDS


class _Depth:
    """Counts levels of nesting. This and `_Subshell` are classes, since `contextmanager` costs several times more."""

    _levels = 0

    def __enter__(self) -> None:
        self._levels += 1
        if self._levels > MAX_DEPTH:
            raise TooComplex(f"it nests more than {MAX_DEPTH} levels deep")

    def __exit__(self, *_: object) -> None:
        self._levels -= 1


class Values(NamedTuple):
    """A reader's variables at one point."""

    variables: Mapping[str, list[str]]
    others: Mapping[str, list[list[str]]]


class _Subshell:
    def __init__(self, reader: "Reader") -> None:
        self._reader = reader

    def __enter__(self) -> None:
        reader = self._reader
        self._saved = reader.variables, reader.other_values, reader.elsewhere

    def __exit__(self, *_: object) -> None:
        reader = self._reader
        reader.variables, reader.other_values, reader.elsewhere = self._saved


class Reader:
    def __init__(self, dialects: Mapping[Dialect, Callable[["Reader", str], list[Command]]], until: Deadline) -> None:
        self.deadline = until
        self.script = Script()
        self.elsewhere = False  # on another machine or in a container
        # These two are replaced and never changed, so that a subshell or a branch can keep them as they were.
        self.variables: Mapping[str, list[str]] = {FOLDER: [""], PREVIOUS_FOLDER: [""]}  # an array has several values
        self.other_values: Mapping[str, list[list[str]]] = {}  # what a variable holds if other branches were taken
        self.documents: list[tuple[str, bool]] = []  # each here-document, and whether it is taken literally
        self._dialects = dialects
        self._depth = _Depth()
        self._work = self._words = self._piped_pairs = self._repeated = self._reread = 0

    def read(self, text: str, dialect: Dialect) -> list[Command]:
        """The commands whose output is the text's output."""
        self.spend(len(text))
        with self.deeper():
            return self._dialects[dialect](self, text)

    def spend(self, characters: int) -> None:
        self._work += characters
        most = min(_BASE_WORK + _WORK_A_CHARACTER * len(self.script.text), _MAX_WORK)
        if self._work > most:
            raise TooComplex(f"it expands to more than {most} characters")

    def may_repeat(self, characters: int) -> bool:
        """Keeps long and nested loops from running into the limit on commands."""
        self._repeated += characters
        return self._repeated <= _MAX_REPEATED

    def may_reread(self, characters: int) -> bool:
        self._reread += characters
        return self._reread <= _MAX_REREAD

    def check_time(self) -> None:
        if self.deadline.has_passed():
            raise TooComplex(f"reading it takes more than {MAX_CPU_SECONDS} s of processor time")

    def note_problem(self, problem: str) -> None:
        self.script.problem = self.script.problem or problem

    def deeper(self) -> _Depth:
        """Around one level of nesting."""
        return self._depth

    def subshell(self) -> _Subshell:
        """Around commands whose folder and variables don't outlast them."""
        return _Subshell(self)

    def assign(self, values: Mapping[str, list[str]]) -> None:
        if values:
            self.variables = {**self.variables, **values}
            self.other_values = {name: others for name, others in self.other_values.items() if name not in values}

    @property
    def folder(self) -> str:
        return self.variables[FOLDER][0]

    @folder.setter
    def folder(self, path: str) -> None:
        self.assign({FOLDER: [path]})

    @property
    def values(self) -> Values:
        return Values(self.variables, self.other_values)

    def return_to(self, earlier: Values) -> None:
        """A variable that had no value then keeps the one that it has been given since."""
        if earlier.variables is not self.variables:
            self.spend(len(self.variables))
            self.variables = {**self.variables, **earlier.variables}
        self.other_values = earlier.others

    def keep_possible(self, alternatives: list[Values]) -> None:
        """Note that the variables may hold these values instead, as after commands that may not have run."""
        for variables, others in alternatives:
            if variables is not self.variables:
                self._add_other_values(variables, others)

    def _add_other_values(self, variables: Mapping[str, list[str]], others: Mapping[str, list[list[str]]]) -> None:
        self.spend(len(variables))
        merged = dict(self.other_values)
        for name, value in variables.items():
            current = self.variables.get(name)
            if value is not current or name in others:
                possible = dict.fromkeys(map(tuple, [*merged.get(name, ()), *others.get(name, ()), value]))
                merged[name] = [list(item) for item in possible if list(item) != current][:_MAX_OTHER_VALUES]
        self.other_values = merged

    def add(self, command: Command) -> Command:
        commands = self.script.commands
        if len(commands) >= MAX_COMMANDS:
            raise TooComplex(f"it has more than {MAX_COMMANDS} commands")
        self._words += len(command.argv) + len(command.reads) + len(command.writes)
        if self._words > MAX_WORDS:
            raise TooComplex(f"it has more than {MAX_WORDS} words")
        self._piped_pairs += len(command.piped_from)
        if self._piped_pairs > MAX_PIPED_PAIRS:
            raise TooComplex(f"its pipes join more than {MAX_PIPED_PAIRS} pairs of commands")
        self.check_time()
        commands.append(command)
        command.folder, command.elsewhere = self.folder, self.elsewhere
        if command.stdin is None and len(command.piped_from) == 1:
            command.stdin = output_of(command.piped_from[0])
        if not unwrap(command):
            raise TooComplex("it has too many wrappers around one command")
        if command.folder:  # it is put before each path
            self.spend(len(command.folder) * len(command.argv))
        if command.stdin or command.wrappers:
            self.spend(len(command.stdin or "") + sum(map(len, command.readings)) // 2)
        if command.program in CHANGE_FOLDER:
            self._change_folder(command)
        elif command.program == "popd":
            self.folder = self.variables[PREVIOUS_FOLDER][0]
        elif command.program == "set" and command.arguments[:1] == ["--"]:
            numbered = {str(number): [word] for number, word in enumerate(command.argv[2:11], 1)}
            self.assign(numbered | dict.fromkeys("@*", command.argv[2:]))
        for source, dialect, elsewhere in nested(command):
            if command.program == "eval" and isinstance(source, str):
                self.read(source, dialect)
            elif source:
                with self.subshell():
                    self._run(command, source, dialect, elsewhere)
        return command

    def _run(self, parent: Command, source: str | list[str], dialect: Dialect, elsewhere: bool) -> None:
        self.elsewhere |= elsewhere
        self.folder = "" if elsewhere else parent.folder
        self.assign({name: [value] for name, value in parent.assignments.items()})
        if isinstance(source, str):
            self.read(source, dialect)
        else:
            with self.deeper():
                self.add(Command(" ".join(source), source, stdin=parent.stdin, piped_from=parent.piped_from))

    def _change_folder(self, command: Command) -> None:
        operands = [word for word in command.arguments if word == "-" or (word[:1] != "-" and word.lower() != "/d")]
        if not operands and command.dialect == "cmd":
            return
        target = command.slashed(operands[0]) if operands else "~"
        moved = self.variables[PREVIOUS_FOLDER][0] if target == "-" else locate(target, self.folder)
        moved = _DOWN_AND_UP.sub("", moved)  # or each `cd a && make && cd ..` would add a folder to try
        self.assign({PREVIOUS_FOLDER: [self.folder], FOLDER: [moved]})


def output_of(command: Command) -> str | None:
    """What a command prints, where its words alone say so."""
    program, arguments = command.program, command.arguments
    if program in ("echo", "write-output"):
        return " ".join(word for word in arguments if word not in ("-n", "-e", "-ne")).replace("\\n", "\n")
    if program == "printf" and arguments:
        template, *values = arguments
        for value in values[:16]:
            template = template.replace("%s", value, 1) if "%s" in template else f"{template} {value}"
        return template.replace("\\n", "\n")
    if program in ("cat", "tee") and (program == "tee" or not arguments):
        return command.stdin
    if program == "mktemp":
        options = Options(arguments, ("-p", "--suffix"))
        folder = command.folder
        if options.has("-p", "-t", "--tmpdir") or not options.operands:
            folder = next(iter(options.values("-p", "--tmpdir")), "/tmp")
        return locate(next(iter(options.operands), "tmp.XXXXXXXXXX"), folder)
    if program == "pwd":
        return command.folder or "."
    if program in ("which", "realpath", "readlink", "command"):
        return next(iter(Options(arguments).operands), UNKNOWN)
    if program == "ls" and (globs := [word for word in Options(arguments).operands or ["*"] if "*" in word]):
        return "\n".join([UNKNOWN, *globs])  # a folder's entries would come without their path
    if program == "find" and not any(word.startswith(("-exec", "-printf")) for word in arguments):
        return "\n".join(found_by(arguments))
    return None
