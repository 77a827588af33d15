"""Turns one word of bash into the arguments that it stands for."""

import codecs
import re
from collections.abc import Callable
from itertools import islice, product

from egressguard.shell.model import NUMBER, UNKNOWN, WORD_BREAK, Command, TooComplex
from egressguard.shell.reader import Reader, output_of

_PLAIN_WORD = re.compile(r"[^\\'\"$`{<>\s]*")
_BLANKS = re.compile(r"[ \t\n]+")
_SPACES = re.compile(r"\s+")
_USUAL_VALUES = {"HOME": ["~"], "USERPROFILE": ["~"], "IFS": [" "], "XDG_CONFIG_HOME": ["~/.config"]}
# A CI job's scratch files. GITHUB_ENV and GITHUB_PATH are left out, since they choose what later steps run.
_USUAL_VALUES |= {name: [f"/tmp/{name}"] for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY", "RUNNER_TEMP")}
_NUMBERS = {"$", "!", "BASHPID", "PPID", "RANDOM", "EPOCHSECONDS"}  # not usual values, since sh leaves some unset
_PRINTS_A_NUMBER = re.compile(
    r"seq(?: -w)?(?: [0-9]+){1,3}|date(?: -u| --utc)? \+(?=%)(?:%[dFHjmMNsSTVyY]|[-_:.TZ])+|id -[ug]"
)

_MAX_ALTERNATIVES = 256
_SHARED = r"""
    \\(?P<escaped>.) | `(?P<backticks>(?>[^`\\]|\\.)*+)` | (?P<substitution>\$\()
    | \$\{(?P<braced>(?>[^{}]|\{[^{}]*+\})*+)\} | \$(?P<name>[A-Za-z_]\w*|[0-9@*#?$!-])
"""
_QUOTED = re.compile(_SHARED + r"""| (?P<quote>") | (?P<text>[^\\`$"]+|.)""", re.VERBOSE | re.DOTALL)
_UNQUOTED = re.compile(
    _SHARED
    + r"""| (?P<process>[<>]\() | '(?P<single>[^']*)' | \$'(?P<ansi>(?>[^'\\]|\\.)*+)' | (?P<quote>\$?")
    | \{(?P<choices>[^{},$`<>]*+,[^{}$`<>]*+)\} | (?P<text>[^\\`$"'{<>]+|.)""",
    re.VERBOSE | re.DOTALL,
)
_PARAMETER = re.compile(r"(\w+|[@*])(?:\[[@*]\])?(?:(:?[-=?+]|%/)(.*))?", re.DOTALL)
_ANSI_ESCAPE = re.compile(r"\\(?:x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|[0-3]?[0-7]{1,2}|[abfnrtv\\'\"])")


class Expander:
    """`substitute` takes a word and the place of a `$(` or `<(` in it, and gives that part's end and commands."""

    def __init__(self, reader: Reader, substitute: Callable[[str, int], tuple[int, list[Command]]]) -> None:
        self._reader = reader
        self._substitute = substitute
        self.substitutions: list[Command] = []

    def arguments(self, word: str, number: str = UNKNOWN) -> list[str]:
        """`number` is what stands for a count or a date."""
        if _PLAIN_WORD.fullmatch(word):
            return [word]
        found: list[str] = []
        for text in self._expand(word):
            parts = text.replace(NUMBER, number).split(WORD_BREAK)
            if len(parts) > 1:
                parts = [part for part in parts if part]
            found += parts
        return found

    def values(self, word: str, number: str = UNKNOWN) -> list[str]:
        """For an assignment, where nothing is split."""
        if _PLAIN_WORD.fullmatch(word):
            return [word]
        return [text.replace(WORD_BREAK, " ").replace(NUMBER, number) for text in self._expand(word)]

    def paths(self, word: str) -> list[str]:
        """For a redirection. A number can't lead to another folder, but it may be missing."""
        paths: list[str] = []
        for text in self.values(word, NUMBER):
            if NUMBER not in text or text.startswith("/dev/"):  # there it may be a host or a port
                paths.append(text.replace(NUMBER, UNKNOWN))
            else:
                paths += filter(None, [text.replace(NUMBER, "[0-9]*"), text.replace(NUMBER, "")])
        return paths

    def document(self, body: str) -> str:
        return self._expand(body, is_document=True)[0].replace(NUMBER, UNKNOWN)

    def _expand(self, word: str, is_document: bool = False) -> list[str]:
        parts: list[list[str]] = []
        position, quoted = 0, is_document
        while match := (_QUOTED if quoted else _UNQUOTED).match(word, position):
            kind, position = match.lastgroup or "", match.end()
            text = match[kind]
            if kind == "quote" and not is_document:
                quoted = not quoted
            elif kind == "escaped":
                parts.append([_unescaped(text, quoted)])
            elif kind == "ansi":
                parts.append([_ANSI_ESCAPE.sub(lambda escape: codecs.decode(escape[0], "unicode_escape"), text)])
            elif kind == "choices":
                parts.append([re.sub(r"[\\'\"]", "", choice) for choice in text.split(",")])
            elif kind == "text" and not quoted:
                if "\n" in text:  # the grammar ran two lines into one word
                    self._reader.note_problem("a line break falls inside a word")
                parts.append([_BLANKS.sub(WORD_BREAK, text)])
            elif kind in ("text", "single", "quote"):
                parts.append([text])
            else:
                if kind in ("substitution", "process"):
                    position, commands = self._substitute(word, match.start())
                    if word.startswith("$((", match.start()) and not commands:
                        values = [NUMBER]
                    else:
                        values = [self._output(commands, is_known=kind == "substitution")]
                elif kind == "backticks":
                    with self._reader.subshell():
                        values = [self._output(self._reader.read(re.sub(r"\\([`$\\])", r"\1", text), "bash"))]
                elif kind == "name":
                    values = self._variable(text)
                else:
                    values = self._parameter(text, quoted)
                self._reader.spend(sum(map(len, values)))
                if not quoted:
                    values = [_SPACES.sub(WORD_BREAK, value) for value in values]
                parts.append(values)
        return self._combinations(parts)

    def _combinations(self, parts: list[list[str]]) -> list[str]:
        """Every word that is made of one value from each part."""
        texts = []
        for choice in islice(product(*parts), _MAX_ALTERNATIVES + 1):
            texts.append("".join(choice))
            self._reader.spend(len(texts[-1]) + len(choice))
        if len(texts) > _MAX_ALTERNATIVES:
            raise TooComplex(f"one word expands to more than {_MAX_ALTERNATIVES} words")
        return texts

    def _output(self, commands: list[Command], is_known: bool = True) -> str:
        self.substitutions += commands
        if not is_known or len(commands) != 1:
            return UNKNOWN
        if _PRINTS_A_NUMBER.fullmatch(" ".join(commands[0].argv)):
            return NUMBER
        text = output_of(commands[0])
        if text is None:
            return UNKNOWN
        return text.rstrip("\n")

    def _variable(self, name: str, fallback: list[str] | None = None) -> list[str]:
        usual = [self._reader.folder or "."] if name == "PWD" else _USUAL_VALUES.get(name)
        unknown = NUMBER if name in _NUMBERS else UNKNOWN
        return self._reader.variables.get(name) or usual or fallback or [unknown]

    def _parameter(self, expression: str, quoted: bool) -> list[str]:
        match = _PARAMETER.fullmatch(expression)
        with self._reader.deeper():
            if not match:
                self._expand(expression, is_document=True)  # for the commands in it
                return [UNKNOWN]
            name, operator, operand = match.groups()
            fallback = []
            if operand and quoted:  # inside double quotes, single quotes hide nothing
                fallback = [self.document(operand).replace('"', "")]
            elif operand:
                fallback = self.values(operand)
        if operator in ("+", ":+"):
            return fallback or [""]
        if operator in ("-", ":-", "=", ":="):
            return self._variable(name, fallback)
        return self._variable(name)


def _unescaped(character: str, quoted: bool) -> str:
    if character == "\n":
        return ""
    if quoted and character not in '$`"\\':
        return f"\\{character}"
    return character
