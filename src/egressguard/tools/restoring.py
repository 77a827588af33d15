"""Puts real values back where a model copied their redaction markers into an edit. They are held in memory only."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from egressguard.content.errors import ContentError
from egressguard.content.secrets.scanner import Scanner, has_marker, marker
from egressguard.tools.capabilities import Tool

_MARKER = r"\[REDACTED:[^\s\[\]]{1,200}:([0-9a-f]{12})\]"
_CONTEXT = 12  # characters before a value, which tell two spellings of one secret apart
_LINE_NUMBER = re.compile(r"\n *\d+(?:\t|→)")
_CONTENT_FIELD = re.compile(r"(?i)content|text|str|source|patch|diff|input|instruction|line|replace|search|^$")
_PATH = r"(?:[\w./~@+-]+|'[^'\n]+'|\"[\w./~@+ -]+\")"
_INTO_A_FILE = rf"(?:>>? *(?!\S*dev/){_PATH} *)"
# A whole command line that does nothing but write its quoted here-document, in which the shell expands nothing.
_HERE_DOCUMENT = re.compile(
    rf"\s*(?:cd {_PATH} *&& *)?(?:apply_?patch *|cat *{_INTO_A_FILE}|cat *(?=<<\S+ *>))"
    rf"<<(['\"])(?P<end>\w+)\1 *{_INTO_A_FILE}?\n"
    r"(?P<text>(?s:.*?)\n)(?P=end)(?:\n|\Z)"
)


class Originals:
    """The values that were redacted from the requests of one exchange."""

    def __init__(self) -> None:
        self._unread: list[tuple[Any, Scanner]] = []
        self._spellings: defaultdict[str, dict[str, set[str]]] = defaultdict(dict)  # by fingerprint, with contexts
        self._runs: dict[str, str] = {}  # by what each encoded run became, since its marker is hidden inside it

    def __bool__(self) -> bool:
        return bool(self._unread or self._spellings)

    def add(self, request: Any, scanner: Scanner) -> None:
        self._unread.append((request, scanner))

    def read(self) -> None:
        """The slow part, which most turns never need."""
        while self._unread:
            request, scanner = self._unread.pop()
            for text in _texts(request):
                with suppress(ContentError):
                    self._read_text(text, scanner)

    def restored(self, tool: Tool, arguments: Any) -> Any:
        """The arguments with every value put back that can be. Only a call that writes a local file gets any."""
        if tool.is_shell:
            return _change_strings(arguments, "", self._restored_in_shell, is_shell=True)
        if "fs.write" not in tool.canonical or tool.is_remote:
            return arguments
        is_patch = "patch" in tool.name.lower()

        def restore(key: str, text: str) -> str:
            return self._restore(text, is_patch=is_patch) if _CONTENT_FIELD.search(key) else text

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
            else:
                self._spellings[hit.fingerprint].setdefault(spelling, set()).add(_context(text, start))

    def _restored_in_shell(self, key: str, command: str) -> str:
        if key == "apply_patch":
            return self._restore(command, is_patch=True)
        found = _HERE_DOCUMENT.match(command)
        if not found or command[found.end() :].strip() or found["text"].startswith(f"{found['end']}\n"):
            return command
        start, end = found.span("text")
        text = self._restore(
            found["text"], is_patch="patch" in command[:start].partition("<<")[0].split("&&")[-1].split()[0]
        )
        return command if found["end"] in text.splitlines() else command[:start] + text + command[end:]

    def _restore(self, text: str, *, is_patch: bool) -> str:
        def original(found: re.Match[str]) -> str:
            spellings = self._spellings.get(found[1], {})
            in_context = [value for value, contexts in spellings.items() if _context(text, found.start()) in contexts]
            choices, line = in_context or list(spellings), text[text.rfind("\n", 0, found.start()) + 1 : found.start()]
            if len(choices) != 1 or (is_patch and line.startswith(("*** ", "+++ ", "--- "))):  # a file's name
                return found[0]
            return choices[0].replace("\n", f"\n{line[:1]}") if is_patch else choices[0]

        self.read()
        for redacted, run in self._runs.items():
            text = text.replace(redacted, run)
        return re.sub(_MARKER, original, text)


def holds_marker(arguments: Any) -> bool:
    return any(map(has_marker, _texts(arguments)))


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
        case ["sh" | "bash" | "zsh" | "/bin/sh" | "/bin/bash" | "/bin/zsh", "-c" | "-lc", str(command)]:
            return [*value[:2], change(key, command)]
    return value
