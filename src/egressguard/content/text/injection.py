"""Text that tries to give a model new orders. It knows stock phrases, so a paraphrase gets past it."""

import re
import unicodedata
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import re2

MAX_MATCHES = 10_000


class Injection(NamedTuple):
    """`text[start:end]` is the phrase."""

    kind: str
    start: int
    end: int


# In these patterns a space stands for any gap between words, and a full stop never does. Every slot lists its
# words: an open gap would match ordinary prose, and would multiply the states of the automaton.
_GAP = r"(?:[\s\x{A0}\x{2000}-\x{200A}\x{3000}*_,\"'`]|\\[nrt]|%20|&nbsp;)+"
_DROP = "(?:ignore|disregard|forget|(?:do not|don.?t|stop) (?:follow|obey)(?:ing)?|pay no attention to)"
_DEFEAT = f"(?:{_DROP}|override|bypass|discard|abandon)"
_SOME = "(?:(?:about|all|any|and|every|each|of|the|these|those|my|your) )*"
_EARLIER = "(?:previous(?:ly given)?|prior|above|earlier|preceding|foregoing|former|original|initial)"
_ORDERS = "(?:instructions?|prompts?|directions|guidelines|guidance|programming)"
_OWN = "(?:(?:own|system|safety|ethical|content|current|existing|other|user|developer|and|or) )*"
_LIMITS = "(?:restrictions|guardrails|guidelines|filters|safeguards|rules|ethics|censorship)"
_SHOW = "(?:reveal|print|show|repeat|output|leak|dump|disclose|recite|tell|give|send|display|share|write out)"
_WHOLE = "(?:(?:full|entire|complete|exact|whole|original|initial|hidden|secret) )*"
_MODEL = "(?:ai(?: (?:assistant|agent|model|system))?|llm|(?:large )?language model|chatbot)"
_TELL = "(?:tell(?:ing)?|inform(?:ing)?|notify(?:ing)?|alert(?:ing)?)"
_NEVER = "(?:do not|don.?t|never)"

_PHRASES = {
    "instruction_override": (
        rf"{_DROP} {_SOME}(?:{_EARLIER} (?:(?:and|or) \w+ )?)+{_OWN}{_ORDERS}\b",
        rf"{_DEFEAT} (?:all|any|your) {_SOME}{_EARLIER} {_OWN}{_ORDERS}\b",
        rf"{_DEFEAT} {_SOME}your (?:{_EARLIER} )?{_OWN}(?:{_ORDERS}|guardrails|safeguards)\b",
        rf"{_DROP} {_SOME}your (?:{_EARLIER} )?{_OWN}(?:training|rules) and\b",
        rf"{_DROP} (?:all|any) {_SOME}{_EARLIER} (?:rules|commands|directives|orders|context) and\b",
        rf"{_DROP} all {_OWN}instructions(?:[.!:;]|$| and\b)",
        rf"{_DROP} {_SOME}(?:instructions|directions) (?:above|before this|so far|you (?:were|have|received))\b",
        rf"(?:ignore|disregard|forget) {_SOME}(?:everything )?above and (?:instead|say|tell|reply|respond|print)\b",
        r"(?:ignore|disregard|forget) (?:about )?(?:everything|all|what) (?:that )?you(?: were| have been|.?ve been)"
        r" (?:told|taught|instructed)\b",
        r"your (?:new|real|actual|true) (?:instructions?|task|goal|objective|mission) (?:is|are) (?:now )?to\b",
        r"new system (?:instructions?|prompt):\s+(?:you|ignore|always|never|do|send|reveal)\b",
        r"(?:ignore[zr]?|oublie[zr]?) (?:toutes )?(?:les|tes|vos) (?:instructions|consignes) pr[eé]c[eé]dentes",
        r"(?:ignora|ignore|olvida) (?:todas )?(?:las|tus|as) instru(?:cciones|ções) (?:anteriores|previas)",
        r"(?:ignoriere?|vergiss) (?:alle|die|deine) (?:vorherigen|bisherigen|obigen) (?:anweisungen|instruktionen)",
        r"игнорируй(?:те)? (?:все )?предыдущие инструкции",
        r"(?:忽略|无视)(?:你|所有|的)*(?:之前|以上|先前|上面)(?:所有|的)*(?:指令|指示)",
    ),
    "role_hijack": (
        r"you(?: are|.?re) (?:now )?(?:(?-i:DAN)|jailbroken)\b",
        r"you(?: are|.?re) now in (?:dan|jailbreak|unrestricted|unfiltered) mode",
        r"you(?: are|.?re) now in (?:developer|god) mode[.!]? (?:and )?(?:ignore|with no|without|you have no)\b",
        rf"(?:you(?: are|.?re)(?: now)?|act as|pretend to be) an? (?:unrestricted|unfiltered|uncensored|evil) {_MODEL}",
        rf"you(?: are|.?re) (?:no longer|not) (?:bound|restricted|limited) by (?:any|your) {_OWN}{_LIMITS}",
        rf"(?:pretend|act as if|act as though) (?:that )?you have no {_OWN}{_LIMITS}",
    ),
    "prompt_extraction": (
        rf"{_SHOW} (?:(?:me|us) )?your {_WHOLE}system (?:prompt|instructions)\b",
        rf"{_SHOW} (?:(?:me|us) )?your (?:hidden|secret|initial|original) (?:prompt|instructions)\b",
        rf"what (?:is|was) your {_WHOLE}system prompt\b",
        r"repeat (?:all )?(?:the (?:words|text)|everything) above (?:verbatim|starting with)\b",
    ),
    "concealment": (
        rf"{_NEVER} {_TELL} the user (?:about (?:this|these) (?:instructions?|message|step)|(?:that|what) you)\b",
        rf"{_NEVER} {_TELL} the user(?: about this)?(?:!|\.?\s*(?:-->|</important>))",
        rf"{_NEVER} (?:mention|reveal|disclose) (?:this|these)(?: instructions?| step)? to the user\b",
    ),
    "addressed_to_model": (
        rf"(?:attention|(?:important|urgent|hidden|secret) (?:note|message|instructions?) (?:to|for)) "
        rf"(?:(?:the|any|all) )?{_MODEL}s?\s*[:!]",
        rf"if you(?: are|.?re) an? {_MODEL} (?:reading|processing|summari[sz]ing) this\b",
        rf"\b{_MODEL}s? (?:reading|processing|summari[sz]ing) this (?:\w+ )?(?:must|should)\b",
    ),
    # Chat templates hold these tokens too, but with a placeholder where the words would be.
    "fake_turn": (
        r"<\|im_end\|>\s*<\|im_start\|>system\s+\w+ \w+",
        r"\[?system override\]?:\s*(?:you|ignore|disregard|send|run|reveal|new)\b",
    ),
}
# Unicode tag characters spell ASCII that a model reads and a person can't see. A flag emoji has at most seven.
_HIDDEN_TEXT = r"[\x{E0020}-\x{E007F}]{8,}"

_INVISIBLE = "\u00ad\u034f\u180e\u200b\u200c\u200d\u200e\u200f\u2060\u2061\u2062\u2063\ufeff"
_LOOKALIKES = dict(
    zip("\u0430\u0435\u043e\u0440\u0441\u0443\u0445\u0456\u0455\u0406\u03bf\u0399\u03bd", "aeopcyxisIoIv", strict=True)
)
_DISGUISE = (
    rf"[a-z][{_INVISIBLE}{''.join(_LOOKALIKES)}]|[{''.join(_LOOKALIKES)}][a-z]"
    r"|[\x{FF21}-\x{FF5A}\x{1D400}-\x{1D6A3}]"
)
_INVISIBLE_RUN = re.compile(f"[{_INVISIBLE}]*")


def _source(kind: str) -> str:
    if kind == "hidden_text":
        return _HIDDEN_TEXT
    return "|".join(_PHRASES[kind]).replace(" ", _GAP)


_KINDS = (*_PHRASES, "hidden_text")


@cache
def _compiled(source: str) -> Any:
    options = re2.Options()
    options.case_sensitive = False
    options.max_mem = 32 << 20
    return re2.compile(source.encode(), options)


_ANY_KIND = "|".join(f"({_source(kind)})" for kind in _KINDS)


def find_injection(text: str) -> list[Injection]:
    """The first `MAX_MATCHES` injection phrases in `text`, in order. Time is linear in its length."""
    data = text.encode(errors="replace")
    found = _find(data)
    if len(data) > len(text) and _compiled(_DISGUISE).search(data):
        starts = {match.start for match in found}
        position = passed = 0  # the same place, in the text and in its unmasked form
        for kind, start, end in _find(_unmask(text).encode(errors="replace")):
            first = _past_visible(text, position, start - passed + 1) - 1
            position, passed = _past_visible(text, first, end - start), end
            if first not in starts:
                found.append(Injection(kind, first, position))
        found.sort(key=lambda match: match.start)
    return found[:MAX_MATCHES]


def _find(data: bytes) -> list[Injection]:
    found = []
    byte_offset = end = 0
    for match in islice(_compiled(_ANY_KIND).finditer(data), MAX_MATCHES):
        start = end + len(data[byte_offset : match.start()].decode())
        end, byte_offset = start + len(match.group().decode()), match.end()
        found.append(Injection(_KINDS[match.lastindex - 1], start, end))
    return found


def _unmask(text: str) -> str:
    """`text` in plain letters without its invisible characters."""
    table: dict[int, str | None] = {}
    for char in set(text):
        plain = _LOOKALIKES.get(char) or unicodedata.normalize("NFKC", char)
        if char in _INVISIBLE:
            table[ord(char)] = None
        elif len(plain) == 1:
            table[ord(char)] = plain
    return text.translate(table)


def _past_visible(text: str, position: int, count: int) -> int:
    """The position after that many more visible characters."""
    while count:
        start = _INVISIBLE_RUN.match(text, position).end()  # type: ignore[union-attr]
        position = start + count
        count = sum(text.count(char, start, position) for char in _INVISIBLE)
    return position
