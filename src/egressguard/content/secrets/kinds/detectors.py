"""Finds the built-in kinds in one layer of bytes."""

import re
from functools import cache

from egressguard.content.decoding.layers import Occurrence
from egressguard.content.decoding.runs import is_part_of_long_run
from egressguard.content.secrets.kinds.assignments import ASSIGNMENT_ANCHOR, SPACED_ANCHOR, assignment_at
from egressguard.content.secrets.kinds.catalog import PREFIXED, Prefixed
from egressguard.content.secrets.kinds.checks import is_key_material, is_placeholder, key_material
from egressguard.content.secrets.kinds.logins import LOGIN_ANCHORS, URL_ANCHOR, login_at, url_password_at
from egressguard.content.secrets.kinds.shared import in_its_place

# In the order of PREFIXED, so that an anchor's index names its kind.
ANCHORS = (
    *((re.escape(kind.stem) or kind.prefix).encode() for kind in PREFIXED),
    *(anchor.encode() for anchor in LOGIN_ANCHORS),
    URL_ANCHOR,
    ASSIGNMENT_ANCHOR,
    SPACED_ANCHOR,
)

_LOOK_BEHIND = 64
_BREAK_BEFORE = re.compile(rb"(?:[^A-Za-z0-9]|\\[nrtbf]|%[0-9A-Fa-f]{2}|\\u[0-9A-Fa-f]{4}|\[[0-9;]*m|/bot)\Z")
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1f\x7f-\xff]")
_BLOB = re.compile(rb"(?=.*[a-z])(?=.*[A-Z].*[A-Z].*[A-Z].*[A-Z])(?:[A-Za-z0-9+/]{32}|[A-Za-z0-9_-]{32})")
_ONE_ALPHABET = re.compile(rb"[A-Za-z0-9+/]+|[A-Za-z0-9_-]+")


@cache
def _compiled(index: int) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    kind = PREFIXED[index]
    return re.compile(f"{kind.lead}(?:{kind.prefix})\\Z".encode()), re.compile(kind.rest.encode())


@cache
def _prefix(index: int) -> re.Pattern[bytes]:
    return re.compile(PREFIXED[index].prefix.encode())


def match_at(index: int, data: bytes, end: int) -> Occurrence | None:
    """The secret, if any, at the anchor that ends at `end`."""
    if index < len(PREFIXED):
        match = _prefixed_at(index, data, end)
    elif index < len(PREFIXED) + len(LOGIN_ANCHORS):
        match = login_at(index - len(PREFIXED), data, end)
    elif ANCHORS[index] is URL_ANCHOR:
        match = url_password_at(data, end)
    else:
        match = assignment_at(data, end)
    return match and in_its_place(match, data)


def _prefixed_at(index: int, data: bytes, end: int) -> Occurrence | None:
    kind = PREFIXED[index]
    if kind.stem:
        if not (prefix := _prefix(index).match(data, end - len(kind.stem))):
            return None
        end = prefix.end()
    opening, closing = _compiled(index)
    if not (rest := closing.match(data, end)):
        return None
    if not (head := opening.search(data, max(0, end - _LOOK_BEHIND), end)):
        return None
    start, stop = rest.span("secret") if rest.lastgroup else (head.start(), rest.end())
    value = data[start:stop]
    if kind.proof and kind.proof(value):
        return Occurrence(start, stop, kind.id, value, kind.severity)
    if kind.check and not kind.check(value):
        return None
    if kind.check is is_key_material:
        return Occurrence(start, stop, kind.id, key_material(value), kind.severity)
    random_part = value if kind.lead else rest[0]
    if is_placeholder(random_part) or not _stands_alone(kind, head[0], data, head.start(), stop):
        return None
    if _is_wording(rest[0]):
        return None
    return Occurrence(start, stop, kind.id, value, kind.severity)


def _is_wording(rest: bytes) -> bool:
    """An identifier that happens to begin with a prefix."""
    return (
        len(rest) >= 16 and re.fullmatch(rb"(?:[a-z]{1,14}[_-])+[a-z]*|(?:[A-Z]?[a-z]{2,14}+)+[A-Z]?", rest) is not None
    )


def _stands_alone(kind: Prefixed, prefix: bytes, data: bytes, start: int, stop: int) -> bool:
    before, after = data[max(0, start - 32) : start], data[stop : stop + 32]
    if (
        _BLOB.fullmatch(before)
        and _BLOB.fullmatch(after)
        and _ONE_ALPHABET.fullmatch(before + data[start:stop] + after)
    ):
        return False  # chance, in the middle of base64
    if len(prefix) >= 8 or kind.id == "github_token":
        return True
    # Next to binary data, such as a length in a protobuf message, a letter doesn't continue a word.
    opens = not before or _BREAK_BEFORE.search(before[-8:]) or _BINARY.search(before[-4:])
    closes = not after[:1].isalnum() or _BINARY.search(after[:4])
    if not (opens and closes):
        return False
    # Quiet sound and flat pictures use few of base64's characters, so a short prefix is common in them.
    return not is_part_of_long_run(data, start, stop)
