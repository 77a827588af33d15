"""Hands tree-sitter a spelling of the same text that its bash grammar reads as bash does."""

import re
import threading
from functools import cache, cached_property
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from egressguard.shell.model import DOCUMENT, HERE_STRING, UNKNOWN, TooComplex
from egressguard.shell.reader import Reader

NOT_PARSED = "it is not valid shell syntax"
MAX_PIPES = 3000

_CHUNK_BYTES = 256  # the parser keeps other threads waiting until it asks for the next
_CONTINUED = "a line is continued inside an expansion or an escape"
_NOT_A_SPACE = re.compile(r"[\r\v\f]")  # to bash, though they are to the grammar
_MISREAD_OPERATOR = re.compile(rb"<<[<-]?|=(?<=\s=)[=~]|\$(?<![\\$]\$)(?=\s)|\\[ \t\n]\#|\$(?=\\\n)|\n(?=\\)")
_DELIMITER = re.compile(rb"""[ \t]*((?>'[^'\n]*'|"[^"\n]*"|\\.|[^\s;&|<>()'"\\])++)""")
_REST_OF_LINE = re.compile(rb"""(?>[ \t]\#[^\n]*|'[^']*+'|"(?>[^"\\]|\\.)*+"|\\.|[^\n])*+""", re.DOTALL)
# Valid bash that the grammar refuses, and a spelling with the same meaning.
_RESPELLINGS = [
    (re.compile(rb"(?<![\\$])\$(?=[|&;)<>\n]|\Z)"), rb"\\$"),
    (re.compile(rb"(?<!\\)\\(?:\n\s*+)?\Z"), b""),
    (re.compile(rb"((?:^|[;&|(\n]) ?)(?=\{[^\s{}]{0,256},)"), rb"\1''"),
    (re.compile(rb"\b(for \w{1,64}) do\b"), rb"\1; do"),
    (re.compile(rb"(?<=\d)<>"), b">"),
    # A replacement's value is unknown anyway. This one can hold no command, and leaves the quoting as it was.
    (re.compile(rb"""((?<![\\$])\$\{\w{1,64}/)(?>\$'\\[a-z]'|[^'"`$\\(){}\n;&|]){1,256}+\}"""), rb"\1x}"),
]


class _Respelled(NamedTuple):
    source: bytes
    keeps_the_tree: bool = False  # all that follows is where it was, and was read rightly


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


class _PerThread(threading.local):
    @cached_property
    def parser(self) -> Parser:
        """For short texts, which take less time to parse than a new parser takes to grow its stacks."""
        return Parser(_language())


_THIS_THREAD = _PerThread()


def parse_as_written(reader: Reader, source: bytes) -> Node:
    reader.spend(len(source))
    reader.check_time()
    if len(source) < _CHUNK_BYTES:
        return _THIS_THREAD.parser.parse(source).root_node
    # Recovering from an error takes quadratic time, and after a long pipeline it can't be interrupted.
    if source.count(b"|") > MAX_PIPES:
        raise TooComplex(f"it has more than {MAX_PIPES} | characters")

    def chunk_at(start: int, _point: object) -> bytes:
        if reader.deadline.has_passed():
            return b""
        return source[start : start + _CHUNK_BYTES]

    tree = Parser(_language()).parse(chunk_at)
    reader.check_time()
    return tree.root_node


def parse_bash(reader: Reader, text: str) -> tuple[bytes, Node]:
    """The respelled text and its tree. Here-documents move to `reader.documents`."""
    if "\r\n" in text and ("\\\r\n" in text or ("<<" in text and text.count("\r\n") != text.count("\n"))):
        reader.note_problem("its carriage returns change where a line or a here-document ends")
    text = _NOT_A_SPACE.sub(UNKNOWN, text.replace("\r\n", "\n"))
    source = parsed = text.encode(errors="replace")
    root = parse_as_written(reader, source)
    position = 0
    while match := _MISREAD_OPERATOR.search(source, position):
        position = match.end()
        respelled = _respell_operator(reader, source, root, match)
        if respelled is None:
            continue
        source = respelled.source
        if root.has_error or not respelled.keeps_the_tree:
            parsed, root = source, parse_as_written(reader, source)
    if parsed is not source:
        root = parse_as_written(reader, source)
    if root.has_error:
        for pattern, replacement in _RESPELLINGS:
            source = pattern.sub(replacement, source)
        root = parse_as_written(reader, source)
    if root.has_error:
        reader.note_problem(NOT_PARSED)
    return source, root


def _respell_operator(reader: Reader, source: bytes, root: Node, match: re.Match[bytes]) -> _Respelled | None:
    start, end = match.span()
    if match[0] == b"\n" or (match[0] == b"$" and source.startswith(b"\\", end)):
        return _respell_backslash(reader, source, root, end)
    if match[0].endswith(b"#"):  # after an escaped space or line end, # may be part of a word
        comment = root.descendant_for_byte_range(end - 1, end)
        is_in_a_word = match[0][1:2] != b"\n" or source[max(0, start - 1) : start].strip()
        if comment and comment.type == "comment" and comment.start_byte == end - 1 and is_in_a_word:
            reader.note_problem("a # follows an escaped space")
        return None
    token = root.descendant_for_byte_range(start, min(start + 2, end))
    if token is None or token.is_named or token.parent is None or token.parent.type.endswith("expression"):
        return None  # inside quotes, a comment, a test or arithmetic
    if match[0] == b"$" and token.type.strip() == "$":  # the grammar reads `$ name` as `$name`
        return _Respelled(source[:start] + b"\\" + source[start:])
    if match[0].startswith(b"=") and token.parent.type in ("command", "ERROR"):
        # The grammar takes what follows a bare == for a regex, up to the end of the line.
        return _Respelled(source[:start] + b"''" + source[start:])
    if match[0] == b"<<<":
        return _Respelled(source[:start] + b"<" + HERE_STRING.encode() + source[end:].lstrip(b" \t"))
    if match[0].startswith(b"<<"):
        return _lift_document(reader, source, token.parent, start, end)
    return None


def _respell_backslash(reader: Reader, source: bytes, root: Node, position: int) -> _Respelled | None:
    """For a backslash after a `$`, or at the start of a line, which the grammar joins to the line before."""
    node = root.descendant_for_byte_range(position, position + 1)
    before = source[max(0, position - 3) : position]
    if node and (node.type == "raw_string" or (node.type == "string_content" and before.endswith(b"\n"))):
        return None
    if re.search(rb"(?:\$|\S\\\n)\Z", before):
        reader.note_problem(_CONTINUED)
    return _Respelled(source[:position] + b" " + source[position:])


def _lift_document(reader: Reader, source: bytes, node: Node, start: int, end: int) -> _Respelled | None:
    """The grammar ends a here-document at the wrong line at times, and refuses much that may follow its start."""
    delimiter = _DELIMITER.match(source, end)
    if not delimiter:
        return None
    rest = _REST_OF_LINE.match(source, delimiter.end())
    assert rest is not None
    if rest[0].count(b"$(") > rest[0].count(b")") or rest[0].count(b"`") % 2:
        reader.note_problem("a substitution runs on into a here-document")
    name = re.sub(rb"""\\(.)|['"]""", rb"\1", delimiter[1])
    indent = rb"\t*" if source[start:end] == b"<<-" else b""
    # Inside `$(...)`, bash lets the closing bracket follow on the same line.
    last_line = re.compile(rb"\n" + indent + re.escape(name) + rb"(?=\n|\Z|\))").search(source, rest.end())
    if not last_line:
        reader.note_problem("a here-document has no end")
    body_end, resume = last_line.span() if last_line else (len(source), len(source))
    is_quoted = name != delimiter[1]
    if not is_quoted and b"$\\\n" in source[rest.end() : body_end]:
        reader.note_problem(_CONTINUED)
    reader.documents.append((source[rest.end() + 1 : body_end].decode(errors="replace"), is_quoted))
    line = f"<{DOCUMENT}{len(reader.documents) - 1} ".encode() + rest[0]
    # Where the grammar saw the same end, padding spares a parse for each document.
    is_read_rightly = node.type == "heredoc_redirect" and node.end_byte == resume and not node.has_error
    if is_read_rightly and len(line) <= resume - start and not _MISREAD_OPERATOR.search(rest[0] + b"\n"):
        return _Respelled(source[:start] + line.ljust(resume - start) + source[resume:], keeps_the_tree=True)
    return _Respelled(source[:start] + line + source[resume:])
