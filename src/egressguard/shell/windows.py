"""Reads cmd and PowerShell text into the same commands as bash."""

import re
from dataclasses import dataclass, field

from egressguard.shell.model import NUMBER, UNKNOWN, Command, Dialect
from egressguard.shell.reader import Reader

_TOKENS = {
    "cmd": re.compile(
        r"""(?P<space>[ \t]+|\^\r?\n) | (?P<redirect>\d?>&\d|\d?>>?|<) | (?P<end>&&?|\|\||\r?\n) | (?P<pipe>\|)
        | (?P<open>\() | (?P<close>\)) | "(?P<double>[^"\n]*)"? | \^(?P<literal>.) | (?P<text>[^\s&|<>()"^]+|.)""",
        re.VERBOSE | re.DOTALL,
    ),
    "powershell": re.compile(
        r"""(?P<space>[ \t,]+|`\r?\n|<\#.*?(?:\#>|\Z)|(?<![^\s;])\#[^\n]*) | (?P<redirect>[\d*]?>&\d|[\d*]?>>?)
        | (?P<end>;|&&?|\|\||\r?\n) | (?P<pipe>\|\s*) | (?P<open>[$@]?\(|@?\{) | (?P<close>[)}])
        | @'\r?\n(?P<literal>.*?)(?:\n'@|\Z) | @"\r?\n(?P<document>.*?)(?:\n"@|\Z) | '(?P<single>(?>[^']|'')*+)'
        | "(?P<double>(?>[^"`]|`.|"")*+)" | `(?P<escaped>.) | (?P<unclosed>['"])
        | (?P<text>(?>\$\{[^{}]*\}|(?![$@]\(|@[{'"])[^\s,;&|>(){}'"`])++|.)""",
        re.VERBOSE | re.DOTALL,
    ),
}
_VARIABLES = {
    "cmd": re.compile(r"%(\w+)%"),
    "powershell": re.compile(r"\$\{?(?:env:)?(\w+)\}?", re.IGNORECASE),
}
_KNOWN = {
    "home": "~",
    "userprofile": "~",
    "homepath": "~",
    "homedrive": "",
    "appdata": "~/AppData/Roaming",
    "localappdata": "~/AppData/Local",
    "temp": "~/AppData/Local/Temp",
    "tmp": "~/AppData/Local/Temp",
    "systemdrive": "C:",
    "systemroot": "C:/Windows",
    "windir": "C:/Windows",
    "programfiles": "C:/Program Files",
    "programdata": "C:/ProgramData",
    "profile": "~/Documents/PowerShell/Microsoft.PowerShell_profile.ps1",
    "null": "NUL",
    "true": "$true",
    "false": "$false",
}
_SWITCHES = re.compile(r"(?:/[A-Za-z](?::\w+)?){2,}")  # rd /s/q
_CMD_PREFIX = re.compile(r"(?i)if(?: /i)?(?: not)? (?:(?:exist|defined|errorlevel) \S*|\S*==\S*)|else|do")


@dataclass
class _Pending:
    """The command that is being read."""

    feeders: list[Command] = field(default_factory=list)
    typed: list[str] = field(default_factory=list)
    argv: list[str] = field(default_factory=list)
    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    substitutions: list[Command] = field(default_factory=list)
    target: list[str] | None = None  # where the next word goes, after a redirection's operator
    word: list[tuple[str, str]] = field(default_factory=list)  # its parts, as typed and as meant

    def end_word(self) -> None:
        if self.word:
            meant = "".join(meant for _, meant in self.word)
            if self.target is None:
                self.typed.append("".join(typed for typed, _ in self.word))
                self.argv.append(meant)
            else:
                self.target.append(meant)
            self.word, self.target = [], None


class _Text:
    def __init__(self, reader: Reader, text: str, dialect: Dialect) -> None:
        self._reader, self._dialect = reader, dialect
        self._tokens = _TOKENS[dialect].finditer(text)

    def block(self, is_nested: bool = False) -> list[Command]:
        outputs: list[Command] = []
        pending = _Pending()
        for token in self._tokens:
            self._reader.check_time()
            kind = token.lastgroup or ""
            if kind == "close" and is_nested:
                return outputs + self._finish(pending)
            if kind == "end":
                outputs += self._finish(pending)
                pending = _Pending()
            elif kind == "pipe":
                pending = _Pending(self._finish(pending))
            elif kind in ("space", "redirect"):
                pending.end_word()
                if kind == "redirect" and "&" not in token[0]:
                    pending.target = pending.reads if token[0] == "<" else pending.writes
            elif kind == "open" and not (self._dialect == "cmd" and self._is_plain_bracket(pending)):
                with self._reader.deeper():
                    inner = self.block(is_nested=True)
                pending.substitutions += inner
                pending.word.append((f"{token[0]}...", UNKNOWN))
            elif kind == "unclosed" or (kind == "close" and self._dialect == "powershell"):
                self._reader.note_problem("it has a quote or a bracket without its partner")
            else:
                pending.word.append((token[0], self._meaning(kind, token[kind], pending)))
        if is_nested and self._dialect == "powershell":
            self._reader.note_problem("it has a quote or a bracket without its partner")
        return outputs + self._finish(pending)

    def _is_plain_bracket(self, pending: _Pending) -> bool:
        return bool(pending.argv) and pending.argv[0].lower().lstrip("@") not in ("if", "for", "else", "do", UNKNOWN)

    def _meaning(self, kind: str, text: str, pending: _Pending) -> str:
        if kind not in ("text", "double", "document"):
            return text.replace("''", "'")
        if kind != "text" and self._dialect == "powershell":
            for inner in re.findall(r"(?<!`)\$\(((?>[^()]|\([^()]*+\))*+)\)?", text):
                pending.substitutions += self._reader.read(inner, "powershell")
            text = re.sub(r'`(["`])|"(")', r"\1\2", text)
        return _VARIABLES[self._dialect].sub(self._variable, text)

    def _variable(self, match: re.Match[str]) -> str:
        name = match[1].lower()
        if name in ("cd", "pwd"):
            return self._reader.folder or "."
        value = self._reader.variables.get(name, [_KNOWN.get(name, UNKNOWN)])[0].replace(NUMBER, UNKNOWN)
        self._reader.spend(len(value))
        return value

    def _finish(self, pending: _Pending) -> list[Command]:
        pending.end_word()
        argv, stdin = pending.argv, None
        written = " ".join(pending.typed)
        if self._dialect == "cmd":
            argv = self._cmd_words(argv)
        elif assignment := re.match(r"\$(?:env:)?(\w+) ?\+?= ?", written, re.IGNORECASE):
            start = next((index for index, word in enumerate(pending.typed) if "=" in word), 0)
            argv = [word for word in [argv[start].partition("=")[2], *argv[start + 1 :]] if word]
            is_text = len(argv) == 1 and written[assignment.end() :][:1] in "'\"$"
            values = [UNKNOWN]  # what a command prints
            if is_text:
                values, argv = argv, []
            self._reader.assign({assignment[1].lower(): values})
        elif len(argv) == 1 and written[:1] in "'\"@":
            argv, stdin = ["echo", *argv], argv[0]  # a string on its own is printed
        if not (written or pending.reads or pending.writes):
            return pending.feeders
        command = Command(written, argv, self._dialect, reads=pending.reads, writes=pending.writes, stdin=stdin)
        command.piped_from, command.substitutions = pending.feeders, pending.substitutions
        if written == "%0" and any(feeder.written == "%0" for feeder in pending.feeders):
            self._reader.script.forks_endlessly = True
        return [self._reader.add(command)]

    def _cmd_words(self, argv: list[str]) -> list[str]:
        lowered = [word.lower().lstrip("@") for word in argv]
        if lowered[:1] in (["for"], [UNKNOWN]) and "do" in lowered:
            argv = argv[lowered.index("do") + 1 :]
        elif length := next((n for n in range(1, 6) if _CMD_PREFIX.fullmatch(" ".join(lowered[:n]))), 0):
            argv = argv[length:]
        if not argv or argv[0].lower().lstrip("@") == "rem" or argv[0].startswith("::"):
            return []
        name, *rest = argv
        if joined := re.fullmatch(r"(\w+)((?:/[A-Za-z])+)", name):
            name, rest = joined[1], [joined[2], *rest]
        if name.lower() == "set" and rest and "=" in rest[0]:
            variable, _, value = " ".join(rest).partition("=")
            self._reader.assign({variable.lower(): [value]})
        found = [name.lstrip("@")]
        for word in rest:
            if _SWITCHES.fullmatch(word):
                found += re.findall("/[^/]+", word)
            else:
                found.append(word)
        return found


def read_cmd(reader: Reader, text: str) -> list[Command]:
    return _Text(reader, text, "cmd").block()


def read_powershell(reader: Reader, text: str) -> list[Command]:
    # PowerShell takes typographic dashes and quotes for plain ones.
    plain = str.maketrans("\u2013\u2014\u2018\u2019\u201c\u201d", "--''\"\"")
    return _Text(reader, text.translate(plain), "powershell").block()
