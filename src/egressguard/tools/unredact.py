"""Puts real values back where a model copied their redaction markers into an edit. They are held in memory only."""

import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from egressguard.content.decoding.json_text import parse_json
from egressguard.content.errors import ContentError
from egressguard.content.secrets.scanner import MARKER, Scanner, has_marker, marker
from egressguard.shell.operands import patched_files
from egressguard.shell.options import words
from egressguard.tools.arguments.capabilities import Tool, name_words

_CONTEXT = 12  # characters before a value, which tell two spellings of one secret apart
_LINE_NUMBER = re.compile(r"\n *\d+(?:\t|→)")
_CONTENT_WORDS = words("content contents text str string patch diff input line lines replace replacement search")
_REMARKS = ("instruction", "description", "explanation")  # never written, and an agent may send them to a model
_SHELLS = re.compile(r"(?:(?:/usr)?/bin/)?(?:ba|z)?sh")
_NO_FILE = re.compile(r"(?:/*(?:\.\./)*/|(?:\.\./)+)(?:dev|proc)(?:/|$)")
_PATH = r"(?:[\w./~@+-]+|'[^'\n]+'|\"[\w./~@+ -]+\")"
_INTO_A_FILE = rf"(?:>>? *{_PATH} *)"
# A whole command line that does nothing but write its quoted here-document, in which the shell expands nothing.
_HERE_DOCUMENT = re.compile(
    rf"\s*(?:cd {_PATH} *&& *)?(?:apply_?patch *|cat *{_INTO_A_FILE}|cat *(?=<<\S+ *>))"
    rf"<<(['\"])(?P<end>\w+)\1 *{_INTO_A_FILE}?\n"
    r"(?P<text>(?s:.*?)\n)(?P=end)(?:\n|\Z)"
)


class Originals:
    """The values that were redacted from the requests of one exchange."""

    def __init__(self) -> None:
        self._unread: list[tuple[bytes, Scanner]] = []
        self._spellings: defaultdict[str, dict[str, set[str]]] = defaultdict(dict)  # by fingerprint, with contexts
        self._runs: dict[str, str] = {}  # by what each encoded run became, since its marker is hidden inside it

    def __bool__(self) -> bool:
        return bool(self._unread or self._spellings)

    def add(self, request: bytes, scanner: Scanner) -> None:
        """`request` is JSON that has been read once without fault."""
        self._unread.append((request, scanner))

    def read(self) -> None:
        """The slow part, which most turns never need."""
        while self._unread:
            request, scanner = self._unread.pop()
            for text in _texts(parse_json(request)):
                with suppress(ContentError):
                    self._read_text(text, scanner)

    def restored(self, tool: Tool, arguments: Any) -> Any:
        """The arguments with every value put back that can be. Only a call that writes a local file gets any."""
        if tool.is_elsewhere:
            return arguments
        if tool.is_shell:
            shell = arguments.get("shell") if isinstance(arguments, dict) else None
            is_known = not shell or _SHELLS.fullmatch(str(shell))
            return _change_strings(arguments, "", self._restored_in_shell, is_shell=True) if is_known else arguments
        if "fs.write" not in tool.canonical or tool.is_remote or any(map(_is_no_file, _texts(arguments))):
            return arguments
        is_patch = "patch" in tool.name.lower()

        def restore(key: str, text: str) -> str:
            last = name_words(key)[-1:]
            if key in _REMARKS:
                return MARKER.sub("(a secret)", text)
            role = tool.roles.get("_".join(name_words(key)))
            if role:
                return self.restore(text, is_patch=role == "patch") if role in ("patch", "text") else text
            is_content = not _CONTENT_WORDS.isdisjoint(last) or (is_patch and not key)
            return self.restore(text, is_patch=is_patch) if is_content else text

        return _change_strings(arguments, "", restore)

    def _read_text(self, text: str, scanner: Scanner) -> None:
        if len(text) <= 256 and text.isprintable():  # it may be a secret only beside its field's name
            self._spellings[scanner.keyed(text)[:12]].setdefault(text, set())
        for start, end, hit in scanner.spans(text):
            spelling = _LINE_NUMBER.sub("\n", text[start:end])
            redacted = marker(hit)
            with suppress(ContentError):
                redacted = scanner.redact_body(spelling.encode(errors="replace"), [hit.fingerprint]).decode()
            if redacted != spelling and not has_marker(redacted):
                self._runs[redacted] = spelling
                if not has_marker(unquote(redacted)):  # in its place, a URL's password gets a plain marker
                    continue
            # The second is for a value that is known just as it is spelled here.
            for fingerprint in (hit.fingerprint, scanner.keyed(spelling.encode(errors="replace").decode())[:12]):
                self._spellings[fingerprint].setdefault(spelling, set()).add(_context(text, start))

    def _restored_in_shell(self, key: str, command: str) -> str:
        if key == "apply_patch":
            return self.restore(command, is_patch=True)
        found = _HERE_DOCUMENT.match(command)
        if not found or command[found.end() :].strip() or found["text"].startswith(f"{found['end']}\n"):
            return command
        start, end = found.span("text")
        opening = shlex.split(re.sub(r"[<>&]", " ", command[:start]))
        if any(map(_is_no_file, opening)):
            return command
        text = self.restore(found["text"], is_patch="cat" not in (opening[2] if opening[0] == "cd" else opening[0]))
        return command if found["end"] in text.splitlines() else command[:start] + text + command[end:]

    def restore(self, text: str, *, is_patch: bool) -> str:
        def restored_line(line: str) -> str:
            def original(found: re.Match[str]) -> str:
                spellings, context = self._spellings.get(found[1], {}), _context(line, found.start())
                choices = [value for value, contexts in spellings.items() if context in contexts] or list(spellings)
                if len(choices) != 1:
                    return found[0]
                return choices[0].replace("\n", f"\n{line[:1]}") if is_patch else choices[0]

            return MARKER.sub(original, line)

        self.read()
        restored = text
        for redacted, run in self._runs.items():
            restored = restored.replace(redacted, run)
        restored = "\n".join(map(restored_line, restored.split("\n")))
        return text if is_patch and patched_files(restored) != patched_files(text) else restored


def holds_marker(arguments: Any) -> bool:
    return any(map(has_marker, _texts(arguments)))


def _is_no_file(path: str) -> bool:
    return "\n" not in path and bool(_NO_FILE.match(posixpath.normpath(path)))


def _context(text: str, position: int) -> str:
    return text[max(0, position - _CONTEXT) : position].rpartition("\n")[2]


def _texts(value: Any) -> Iterator[str]:
    stack = [value]
    while stack:
        match stack.pop():
            case str() as text:
                yield text
            case dict() as members:
                stack += [*members, *members.values()]
            case list() as items:
                stack += items


def _change_strings(value: Any, key: str, change: Callable[[str, str], str], *, is_shell: bool = False) -> Any:
    if isinstance(value, str):
        return change(key, value) if not is_shell or key in ("", "command", "cmd", "commands") else value
    if isinstance(value, dict):
        return {name: _change_strings(item, name, change, is_shell=is_shell) for name, item in value.items()}
    if not isinstance(value, list):
        return value
    if not is_shell or key == "commands":
        return [_change_strings(item, key, change, is_shell=is_shell) for item in value]
    match value:
        case ["apply_patch", str(patch)]:
            return ["apply_patch", change("apply_patch", patch)]
        case [str(shell), "-c" | "-lc", str(command)] if _SHELLS.fullmatch(shell):
            return [*value[:2], change(key, command)]
    return value
