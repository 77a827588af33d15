"""Reads a request to a model piece by piece. A piece that the session has sent before is not read again.

Only what a piece says is remembered, and never a verdict. Its URLs are judged with every request, and the store says
each time which of its tool results have been checked.
"""

import re
from itertools import pairwise
from typing import Any, NamedTuple

from egressguard.content.decoding.json_text import MAX_JSON_VALUES, limit_values, most_values
from egressguard.content.memory import Memory
from egressguard.content.secrets.scanner import MARKER
from egressguard.conversation.tool_calls import digest_of
from egressguard.protocols.events import load_unambiguous
from egressguard.protocols.models.base import Format
from egressguard.protocols.models.prompt import Prompt, Result, nodes
from egressguard.protocols.prompts import Outline

_WHAT = "the request to the model"
_MARKER = re.compile(MARKER.pattern.encode())
_ENCODED = b"a" * 1024  # an image costs far fewer tokens than its size suggests
_AS_ENCODED = bytes(ord("a") if re.match(rb"[\w+/]", bytes([byte])) else ord(" ") for byte in range(256))
_ITEM_BYTES = 300  # of memory, for a call, a result or a marker


class _Piece(NamedTuple):
    prompt: Prompt
    markers: frozenset[str]
    text_bytes: int
    values: int  # at most


class History:
    """In its `prompt`, the content of a result is a digest, for which `content_of` has the content."""

    def __init__(self, body: bytes, outline: Outline | None, format: type[Format] | None, memory: Memory) -> None:
        """Raises Unreadable or TooLarge."""
        self._body, self._outline, self._format, self._memory = body, outline, format, memory
        self._contents: dict[str, Any] = {}
        if outline:
            self.document, rest = outline.document, body[: outline.cuts[0]] + body[outline.cuts[-1] :]
        else:
            self.document, rest = load_unambiguous(body, _WHAT), body
        pieces = self._pieces(min(len(rest), MAX_JSON_VALUES))
        self.prompt = self._prompt_in(self.document, "", pieces)
        # The fingerprints of those that it held before any redaction.
        self.markers = _markers_in(rest).union(*(piece.markers for piece in pieces))
        self.text_bytes = _text_bytes(rest) + sum(piece.text_bytes for piece in pieces)

    def content_of(self, digest: str) -> Any:
        """Slow for a result that was sent before and never checked, as when its request was refused."""
        if digest not in self._contents:
            self._prompt_in(load_unambiguous(self._body, _WHAT), "", [])
        return self._contents[digest]

    def _pieces(self, values: int) -> list[_Piece]:
        if not self._outline:
            return []
        pieces, view, field = [], memoryview(self._body), self._outline.field
        for start, end in pairwise(self._outline.cuts):
            key = self._memory.key(view[start:end], f"{self._format} {field}")
            piece = self._memory.recall(key)
            if piece is None:
                piece = self._read(self._body[start:end], field)
                if piece.prompt.is_only_history:  # anything else is rare, and may be large
                    self._memory.keep(key, piece, _size_of(piece))
            if values <= MAX_JSON_VALUES < values + piece.values:
                limit_values(self._body.decode("latin-1"))
            values += piece.values
            pieces.append(piece)
        return pieces

    def _read(self, text: bytes, field: str) -> _Piece:
        messages = load_unambiguous(b"[%s]" % text.rstrip(b", \t\r\n"), _WHAT)
        prompt = Prompt()
        if self._format and field not in self._format.free_fields:
            prompt = self._prompt_in(messages, field, [])
        return _Piece(prompt, _markers_in(text), _text_bytes(text), most_values(text))

    def _prompt_in(self, document: Any, field: str, pieces: list[_Piece]) -> Prompt:
        prompt = Prompt()
        if self._format is None:
            return prompt
        for key, node in nodes(document, self._format.free_fields, field):
            if self._outline and node is self._outline.gap:
                for piece in pieces:
                    prompt.extend(piece.prompt)
                continue
            count = len(prompt.results)
            self._format.read_node(prompt, key, node)
            if len(prompt.results) > count:
                prompt.results[count:] = map(self._digested, prompt.results[count:])
        return prompt

    def _digested(self, result: Result) -> Result:
        digest = digest_of(result.content)
        self._contents[digest] = result.content
        return Result(result.id, result.name, digest)


def _markers_in(text: bytes) -> frozenset[str]:
    return frozenset(found.decode() for found in _MARKER.findall(text))


def _text_bytes(text: bytes) -> int:
    """Without its long runs of base64."""
    classes, size, end = text.translate(_AS_ENCODED) + b" ", len(text), 0
    while (start := classes.find(_ENCODED, end)) >= 0:
        end = classes.index(b" ", start)
        size -= end - start
    return size


def _size_of(piece: _Piece) -> int:
    items = [*piece.prompt.names.items(), *piece.prompt.results, *piece.markers]
    return len(ascii(items)) + _ITEM_BYTES * (len(items) + 4)
