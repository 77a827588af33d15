"""A quick first look for a policy's own patterns, which also sees through JSON's escapes.

Each pattern is widened to one for Hyperscan. Only text which that one matches is unescaped and searched in earnest.
"""

import re
from collections.abc import Iterable
from functools import cache

import hyperscan

from egressguard.content.secrets.patterns import PatternSet, literal

_TOKEN = re.compile(
    r"""(?P<dropped> \\[bBAz] | [$^] | \(\?[a-zA-Z-]*\) )
    | (?P<open> \( (?: \?P?<\w+> | \?[a-zA-Z-]*: )? ) | (?P<kept> [|)] )
    | (?P<repeat> [*+?] | \{ (?P<least>0|[1-9]\d*) (?:,(?:0|[1-9]\d*)?)? \} ) \??
    | (?P<character> \[ \^? \]? (?: \[:\^?\w+:\] | \\. | [^\]] )* \]
        | \\[pPx]\{[^}]*\} | \\[pP]. | \\x.. | \\[0-7]{1,3} | \\. | . )""",
    re.VERBOSE | re.DOTALL,
)
_BEYOND_ASCII = re.compile(r"^\.$|\[\^|\[:\^|\\[SDWpPxC0-7]|[^\x00-\x7f]")
_ESCAPES = {ord(plain): letter.encode() for plain, letter in zip('\n\r\t\b\f"', 'nrtbf"', strict=True)}
_LONGEST_REPEAT = 32  # of more than a plain class, which is slow to compile


class Prefilter:
    def __init__(self, patterns: Iterable[str]) -> None:
        """The patterns are valid RE2."""
        widened = list(map(_widened, patterns))
        self._set = PatternSet(widened) if all(widened) else None

    def may_match(self, data: bytes) -> bool:
        seen: list[int] = []
        try:
            if patterns := self._set:
                patterns.scan(data, _stop, seen)
                return bool(seen)
        except hyperscan.error:  # too large, or empty without its assertions
            self._set = None
        return True


def _stop(index: int, _start: int, _end: int, _flags: int, seen: list[int]) -> bool:
    seen.append(index)
    return True


def _widened(pattern: str) -> bytes:
    """Empty for a pattern that it can't read."""
    if "\\Q" in pattern:
        return b""
    flags = "(?s)"
    if re.search(r"\(\?[a-zA-Z]*i", pattern):
        flags += "(?i)"
    pieces: list[bytes] = []
    was_dropped = False
    for token in _TOKEN.finditer(pattern):
        if token["repeat"]:
            if was_dropped:
                return b""
            least = int(token["least"] or 0)
            follows_a_class = bool(pieces) and pieces[-1].startswith(b"[")
            if not follows_a_class and (least > _LONGEST_REPEAT or "," in token["repeat"]):
                pieces.append(b"{%d,}" % min(least, _LONGEST_REPEAT))
            else:
                pieces.append(token["repeat"].encode())
        elif token["character"]:
            pieces.append(_spellings(token["character"], flags))
        elif token["open"]:
            pieces.append(b"(?:")
        elif token["kept"]:
            pieces.append(token[0].encode())
        was_dropped = bool(token["dropped"])
    return b"".join(pieces)


@cache
def _spellings(character: str, flags: str) -> bytes:
    """RE2 itself says which characters a class holds, so the two dialects can't disagree."""
    import re2

    matches = re2.compile(flags + character).fullmatch
    members = bytes(code for code in range(128) if matches(chr(code)))
    choices = [b"[%s]" % literal(members)] if members else []
    if letters := b"".join(_ESCAPES.get(code, b"") for code in members):
        choices.append(rb"\\+[%s]" % letters)
    if b"\\" in members:
        choices.append(rb"\\+")
    if _BEYOND_ASCII.search(character) or any(code < 32 and code not in _ESCAPES for code in members):
        choices.append(rb"(?:[\x80-\xff]|\\+[ux][0-9A-Fa-f]+)+")
    return choices[0] if members and len(choices) == 1 else b"(?:%s)" % b"|".join(choices)
