"""Finds secrets in a request's parts, and replaces them."""

import copy
import hmac
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from egressguard.content.decoding.codings import Body
from egressguard.content.decoding.json_text import is_json, opaque_test
from egressguard.content.decoding.layers import Budget, Found, Occurrence, apply
from egressguard.content.decoding.runs import host_readings
from egressguard.content.errors import CannotRedact, ContentError
from egressguard.content.memory import Memory
from egressguard.content.secrets.bodies import is_unframed, search_body
from egressguard.content.secrets.custom import Custom
from egressguard.content.secrets.homes import Home, home_in_text
from egressguard.content.secrets.kinds.catalog import GENERIC
from egressguard.content.secrets.known import Known, KnownValues, is_telling
from egressguard.content.secrets.results import Located, edits_for, locate, require_editable
from egressguard.content.secrets.search import Search, is_plain
from egressguard.content.secrets.stream import HOLD_BYTES, StreamScanner
from egressguard.content.secrets.windows import Windows, moved
from egressguard.core.decision import Severity

DEFAULT_MAX_BYTES = 64 * 1024 * 1024
_SHORT_BYTES = 256
_REMEMBERED_VALUES, _REMEMBERED_BYTES = 1024, 2048
_REDACTION_PASSES = 4
MARKER = re.compile(r"\[REDACTED:[^\s\[\]]{1,200}:([0-9a-f]{12})\]")  # the group is the fingerprint
_UNSAFE_IN_MARKER = re.compile(r"[^A-Za-z0-9_./:~-]")
_CREDENTIAL_HEADER = re.compile("auth|token|key|secret|cookie|session", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Hit:
    """A secret that was seen. It never holds the secret, though `where` may quote a name that does."""

    kind: str
    fingerprint: str
    where: str = ""
    severity: Severity = Severity.HIGH
    protected: bool = False
    public: bool = False
    by_value: bool = False
    home: Home | None = field(default=None, repr=False)  # of a known value that has no shape of its own


def marker(hit: Hit) -> str:
    """Needs no escaping in JSON, whatever a protected value's label is."""
    return f"[REDACTED:{_UNSAFE_IN_MARKER.sub('_', hit.kind)[-200:]}:{hit.fingerprint}]"


def has_marker(text: str) -> bool:
    return "[REDACTED:" in text and MARKER.search(text) is not None


class Scanner:
    """Safe to share between threads. Every method but `mask` raises ContentError for content past a limit."""

    def __init__(
        self, key: bytes, patterns: Mapping[str, str] | None = None, protected: Mapping[str, bytes] | None = None
    ) -> None:
        self._key = key
        self._of_policy = [Custom(patterns or {}, protected or {})] if patterns or protected else []
        self.known: KnownValues | None = None
        self.memory = Memory()
        self._clean_values: set[tuple[int, bytes]] = set()  # a client sends the same headers with each request

    def knowing(self, known: KnownValues) -> Self:
        """One that also finds these values, and adds to them each that it redacts."""
        scanner = copy.copy(self)
        scanner.known, scanner.memory = known, Memory()
        return scanner

    def having_read(self, data: bytes) -> Self:
        """One that also finds the secrets in `data` by their values, where they stand without their names."""
        kinds = {value: kind for value, kind in self.kinds_in(data).items() if is_telling(value)}
        if not kinds:
            return self
        scanner = copy.copy(self)
        scanner._of_policy = [*self._of_policy, Custom(known=kinds)]
        scanner.memory, scanner._clean_values = Memory(), set()
        return scanner

    @property
    def known_count(self) -> int:
        """What this scanner found clean is still clean while this stays the same. Read it before the scan."""
        return self.known.count if self.known else 0

    @property
    def _customs(self) -> list[Custom]:
        if self.known and self.known.matcher:
            return [*self._of_policy, self.known.matcher]
        return self._of_policy

    def scan(self, data: bytes, where: str = "") -> list[Hit]:
        """One hit for each distinct secret in each file or part."""
        return self._hits(self._locate(data), where)

    def scan_host(self, host: str) -> list[Hit]:
        if len(host) < 12:
            return self.scan(host.encode(errors="replace"), "host") if self._customs else []
        return self.scan(host_readings(host), "host")

    def scan_header(self, name: str, value: bytes, where: str = "") -> list[Hit]:
        remembered = self.known_count, value
        if remembered in self._clean_values:
            return []
        located = self._locate(value)
        if not located:
            if len(self._clean_values) >= _REMEMBERED_VALUES:
                self._clean_values.clear()
            if len(value) <= _REMEMBERED_BYTES:
                self._clean_values.add(remembered)
            return []
        if _CREDENTIAL_HEADER.search(name):  # `session_token=...` is just what a cookie looks like
            known = self.known or ()
            located = [item for item in located if item.match.kind != GENERIC or item.match.value in known]
        return self._hits(located, where or f"header {name}")

    def scan_body(
        self,
        body: bytes,
        *,
        content_type: str = "",
        content_encoding: str = "",
        max_bytes: int = DEFAULT_MAX_BYTES,
        opaque_paths: Collection[str] = (),
        cuts: Sequence[int] = (),
    ) -> list[Hit]:
        """`max_bytes` caps the decoded body, and again all that the archives in it unpack to.

        `cuts` are places between the messages of a conversation in the decoded body. They only save time.
        """
        decoded = Body.decoded(body, content_encoding, max_bytes)
        data = decoded.data
        located = locate(self._search_body(data, content_type, max_bytes, cuts), data)
        if located and opaque_paths:
            is_opaque = opaque_test(data, opaque_paths, cuts)
            located = [item for item in located if item.match.protected or not is_opaque(item.start, item.end)]
        if decoded.asides:
            located += self._locate(b"\0".join(decoded.asides), unpack=False)
        return self._hits(located, "body")

    def redact_body(
        self,
        body: bytes,
        fingerprints: Collection[str],
        *,
        host: str = "",
        content_type: str = "",
        content_encoding: str = "",
        max_bytes: int = DEFAULT_MAX_BYTES,
        opaque_paths: Collection[str] = (),
        cuts: Sequence[int] = (),
    ) -> bytes:
        """The body for `host`, with those secrets replaced by markers, in the same encodings. Raises CannotRedact."""

        def replacement(match: Occurrence) -> bytes | None:
            # A known value has one marker, whatever it is beside in this request.
            if self.known and not match.protected and (known := self.known.get(match.value)):
                match = match._replace(kind=known.kind)
            hit = self._hit(match, "")
            if hit.fingerprint not in fingerprints:
                return None
            return markers.setdefault(match.value, marker(hit).encode())

        decoded = Body.decoded(body, content_encoding, max_bytes)
        data = decoded.data
        markers: dict[bytes, bytes] = {}
        for _ in range(_REDACTION_PASSES):
            found = self._search_body(data, content_type, max_bytes, cuts)
            if not found:
                break
            # Of two readings of a secret, the marker names the one that was reported.
            known_before = self.known_count
            self._learn([item for item in locate(found, data) if replacement(item.match)], data, host)
            if self.known_count != known_before:  # a new one may also stand elsewhere, without its name
                found = self._search_body(data, content_type, max_bytes, cuts) or found
            edits = edits_for(found, data, replacement, opaque_test(data, opaque_paths, cuts))
            if not edits:
                break
            require_editable(found, data, edits)
            data, cuts = apply(data, edits), moved(cuts, edits)
        else:
            raise CannotRedact("the secret is still there after it was replaced")
        if data is decoded.data and not decoded.asides:
            return body
        if data.lstrip()[:1] in (b"{", b"[") and not is_json(data) and is_json(decoded.data):
            raise CannotRedact("a marker in its place would not be valid JSON")
        return decoded.encoded(data)

    def keyed(self, digest: str) -> str:
        """For a digest of something secret, so that nobody without the key can check a guess at it."""
        return hmac.digest(self._key, digest.encode(), "sha256").hex()

    def kinds_in(self, data: bytes) -> dict[bytes, str]:
        """By value."""
        return {item.match.value: item.match.kind for item in self._locate(data, unpack=False)}

    def lines(self, data: bytes) -> list[tuple[int, Hit]]:
        """Every secret in a file, with the line on which it or its wrapping starts."""
        lines = []
        line, position = 1, 0
        for item in self._locate(data):
            line += data.count(b"\n", position, item.start)
            position = item.start
            lines.append((line, self._hit(item.match, ", ".join(item.places))))
        return lines

    def spans(self, text: str) -> list[tuple[int, int, Hit]]:
        """In order and without overlaps. The span of a secret inside base64 or hex is the whole run."""
        data = text.encode(errors="surrogatepass")
        merged: list[Located] = []
        for item in self._locate(data):
            if merged and item.start < merged[-1].end:
                last = merged.pop()
                named = item if item.match.protected else last
                item = named._replace(start=last.start, end=max(last.end, item.end))
            merged.append(item)
        spans = []
        byte_offset = end = 0
        for item in merged:
            start = end + _characters(data[byte_offset : item.start])
            end = start + _characters(data[item.start : item.end])
            byte_offset = item.end
            spans.append((start, end, self._hit(item.match, "text")))
        return spans

    def mask(self, text: str) -> str:
        """The text with a marker for each secret. Text that can't be scanned is withheld whole."""
        try:
            spans = self.spans(text)
        except ContentError as error:
            return f"(withheld: {error})"
        pieces: list[str] = []
        position = 0
        for start, end, hit in spans:
            pieces += (text[position:start], marker(hit))
            position = end
        return "".join([*pieces, text[position:]])

    def stream(self, *, content_type: str = "", content_encoding: str = "") -> StreamScanner[Hit]:
        if "x-git-receive-pack" in content_type.lower():
            raise ContentError("a git push can't be scanned as a stream")

        def scan(window: bytes, settled: int) -> list[Hit]:
            # What starts near the end may be cut short, and the next window has it whole.
            return self._hits([item for item in self._locate(window, unpack=False) if item.start < settled], "body")

        hold = HOLD_BYTES + 4 * max((custom.longest for custom in self._customs), default=0)
        return StreamScanner(scan, content_encoding, hold)

    def _learn(self, located: list[Located], data: bytes, host: str) -> None:
        """Only what took its surroundings to recognise. A token's own shape finds it anywhere."""
        if not self.known:
            return
        shapeless = {}
        for value, item in {item.match.value: item for item in reversed(located)}.items():
            if not (item.match.protected or value in self.known or value in self.kinds_in(value)):
                shapeless[value] = Known(item.match.kind, home_in_text(data, item.start, item.end, host))
        self.known.add(shapeless, is_from_traffic=True)

    def _locate(self, data: bytes, *, unpack: bool = True) -> list[Located]:
        customs = self._customs
        if len(data) < _SHORT_BYTES and is_plain(data) and all(custom.is_plain(data) for custom in customs):
            return []
        found = Search(customs, Budget(len(data), DEFAULT_MAX_BYTES)).run(data, unpack=unpack)
        return locate(found, data)

    def _search_body(self, data: bytes, content_type: str, max_bytes: int, cuts: Sequence[int]) -> Found:
        known_count = self.known_count
        if cuts and is_unframed(content_type):
            return Windows(self._customs, self.memory, known_count).search(data, cuts, max_bytes)
        return search_body(Search(self._customs, Budget(len(data), max_bytes)), data, content_type)

    def _hits(self, located: list[Located], where: str) -> list[Hit]:
        if not located:
            return []
        # Where a secret is seen both by its shape and by its value, the shape's reading comes last, and stands.
        ordered = sorted(located, key=lambda item: not item.match.by_value)
        distinct = {(item.match.value, item.places, item.match.public): item for item in ordered}.values()
        return [self._hit(item.match, ", ".join([where, *(name[:200] for name in item.places)])) for item in distinct]

    def _hit(self, match: Occurrence, where: str) -> Hit:
        fingerprint = hmac.digest(self._key, match.value, "sha256").hex()[:12]
        severity = Severity.LOW if match.public else match.severity
        home = None
        if (match.by_value or match.kind == GENERIC) and self.known and (known := self.known.get(match.value)):
            home = known.home
        return Hit(match.kind, fingerprint, where, severity, match.protected, match.public, match.by_value, home)


_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


def _characters(data: bytes) -> int:
    return len(data.translate(None, _CONTINUATION_BYTES))
