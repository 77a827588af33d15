"""What a command line is, once it is parsed."""

import posixpath
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

Dialect = Literal["bash", "cmd", "powershell"]

UNKNOWN = "\ufffc"  # stands in a word for text that exists only when the command runs
WORD_BREAK = "\ufffb"  # where the shell would split an unquoted expansion
DOCUMENT = "\ufffa"  # with a number, stands for a here-document
HERE_STRING = "\ufff9"  # marks the word after <<<
NUMBER = "\ufff8"  # an UNKNOWN that is only a count or a date; variables hold it, and no Command does
MARKS = WORD_BREAK + DOCUMENT + HERE_STRING + NUMBER

_EXECUTABLE_SUFFIX = re.compile(r"\.(?:exe|com|cmd|bat)$")
_ANCHORED = re.compile(rf"[/~{UNKNOWN}]|[A-Za-z]:(?:/|$)")
_MAX_FOLDER_LENGTH = 4096


class TooComplex(Exception):
    """A limit was reached. The message names it."""


@lru_cache(maxsize=256)
def program_name(word: str) -> str:
    """`/bin/rm` and `C:\\Tools\\RM.EXE` are both `rm`."""
    return _EXECUTABLE_SUFFIX.sub("", word.replace("\\", "/").rpartition("/")[2].lower())


def locate(path: str, folder: str) -> str:
    """A path as seen from the folder in which the command line began. `~` stays as it is."""
    if not folder or _ANCHORED.match(path):
        return path
    if len(folder) >= _MAX_FOLDER_LENGTH:
        folder = UNKNOWN
    return posixpath.join(folder, path)


@dataclass(slots=True, eq=False)
class Command:
    """One simple command, with quotes removed and known variables filled in."""

    written: str  # as typed, without its redirections
    argv: list[str]  # after parsing, without wrappers such as sudo and env
    dialect: Dialect = "bash"
    folder: str = ""  # where earlier `cd` commands lead
    assignments: dict[str, str] = field(default_factory=dict)
    reads: list[str] = field(default_factory=list)  # by redirection
    writes: list[str] = field(default_factory=list)
    stdin: str | None = None  # a here-document, or known text from a pipe
    piped_from: list["Command"] = field(default_factory=list)
    substitutions: list["Command"] = field(default_factory=list)  # their output is part of this command's words
    program: str = ""
    arguments: list[str] = field(default_factory=list)  # all of `argv` after the program
    verb: list[str] = field(default_factory=list)  # for git and the like, the arguments from the subcommand on
    wrappers: list[str] = field(default_factory=list)
    readings: list[str] = field(default_factory=list)  # other spellings of the same command
    runs_output_of: list["Command"] = field(default_factory=list)  # what they print, this one runs as code
    code: str | None = None  # a program in another language, given inline
    elsewhere: bool = False  # it runs on another machine or in a container
    is_silenced: bool = False  # its output goes to /dev/null

    def slashed(self, path: str) -> str:
        return path if self.dialect == "bash" else path.replace("\\", "/")

    def locate(self, path: str) -> str:
        """One of its words as a path from the folder in which the command line began."""
        return locate(self.slashed(path), self.folder)


@dataclass(slots=True)
class Script:
    commands: list[Command] = field(default_factory=list)  # all of them, nested ones too
    text: str = ""  # as given
    problem: str | None = None  # why the commands may not be all that would run
    is_past_a_limit: bool = False
    forks_endlessly: bool = False
