"""A command line as parsed commands, with the files and hosts that each one names. Nothing is run."""

import re
from collections.abc import Callable

from egressguard.shell.bash import read_bash
from egressguard.shell.model import MARKS, UNKNOWN, Command, Dialect, Script, TooComplex
from egressguard.shell.reader import MAX_CHARACTERS, Deadline, Reader
from egressguard.shell.windows import read_cmd, read_powershell

__all__ = ["UNKNOWN", "Command", "Deadline", "Dialect", "Script", "parse", "parse_code"]

_DIALECTS: dict[Dialect, Callable[[Reader, str], list[Command]]] = {
    "bash": read_bash,
    "cmd": read_cmd,
    "powershell": read_powershell,
}
_OUR_MARKS = re.compile(f"[{MARKS}]")


def parse(text: str, dialect: Dialect = "bash", folder: str = "", until: Deadline | None = None) -> Script:
    """Never raises: text that can't be read whole gives the commands found so far, and a `problem`."""
    return _parse(text, folder, until, lambda reader, text: reader.read(text, dialect))


def parse_code(code: str, folder: str = "", until: Deadline | None = None) -> Script:
    """A program in another language, as the command that would run it."""
    return _parse(code, folder, until, lambda reader, text: reader.add(Command("", ["python", "-c", text])))


def _parse(text: str, folder: str, until: Deadline | None, read: Callable[[Reader, str], object]) -> Script:
    reader = Reader(_DIALECTS, until or Deadline())
    reader.folder, reader.script.text = folder, text
    try:
        if len(text) > MAX_CHARACTERS:
            raise TooComplex(f"it is longer than {MAX_CHARACTERS} characters")
        if "\0" in text:
            reader.note_problem("it has a NUL character")
            text = text.replace("\0", "")
        read(reader, _OUR_MARKS.sub(UNKNOWN, text.removeprefix("\ufeff")))
    except TooComplex as limit:
        reader.script.problem, reader.script.is_past_a_limit = str(limit), True
    except RecursionError:
        reader.script.problem, reader.script.is_past_a_limit = "it nests too deeply", True
    return reader.script
