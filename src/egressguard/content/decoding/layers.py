"""What a search yields: secrets, and the decoded layers that hold them."""

import operator
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import Event
from typing import NamedTuple

from egressguard.content.errors import CannotRedact, TooLarge
from egressguard.core.decision import Severity
from egressguard.core.stopwatch import Stopwatch

MAX_DEPTH = 8
MAX_LAYERS = 200_000
MAX_CANDIDATES = 2_000_000
MAX_MATCHES = 10_000
_DECODED_PER_BYTE = 24
_CPU_SECONDS, _CPU_SECONDS_PER_BYTE = 5.0, 0.5 / 1024 / 1024

abandoned: ContextVar[Event] = ContextVar("abandoned", default=Event())  # noqa: B039  (set once nobody waits for a scan)


class Occurrence(NamedTuple):
    start: int
    end: int
    kind: str
    value: bytes  # the same in every wrapping, so that the fingerprint is too
    severity: Severity = Severity.HIGH
    protected: bool = False
    public: bool = False  # its vendor means it for a web page, and that is where it stands
    by_value: bool = False  # nothing but the value says that it is a secret


class Edit(NamedTuple):
    start: int
    end: int
    replacement: bytes


def apply(data: bytes, edits: Sequence[Edit]) -> bytes:
    """`edits` are in order and don't overlap."""
    pieces: list[bytes] = []
    position = 0
    for start, end, replacement in edits:
        pieces += (data[position:start], replacement)
        position = end
    return b"".join([*pieces, data[position:]])


@dataclass(slots=True, eq=False)
class Layer:
    """`data` is what the bytes from `start` to `end` of the enclosing layer decode to."""

    start: int
    end: int
    data: bytes
    place: str = ""  # a file or a part, for `where`

    transparent = False  # whether each inner byte has a position outside

    def outer(self, start: int, end: int) -> tuple[int, int]:
        return self.start, self.end

    def rewrite(self, edits: Sequence[Edit]) -> list[Edit]:
        """The edits to the enclosing layer that make these edits to this one."""
        return [Edit(self.start, self.end, self.encode(apply(self.data, edits)))]

    def encode(self, data: bytes) -> bytes:
        raise CannotRedact("it is inside an archive, which can't be redacted")


@dataclass(slots=True)
class Found:
    """False if the data is clean."""

    matches: list[Occurrence]
    inner: list[tuple[Layer, "Found"]] = field(default_factory=list)
    structured: bool = False  # the layers are the fields of a binary format, and keep it valid when rewritten

    def __bool__(self) -> bool:
        return bool(self.matches or self.inner)


class Work(NamedTuple):
    unpacked: int
    decoded: int
    layers: int
    candidates: int
    matches: int


class Budget:
    """The work that one scan may do, so that its time stays in proportion to its input."""

    __slots__ = ("_seconds", "_stopwatch", "candidates", "decoded", "layers", "matches", "unpacked")

    def __init__(self, size: int, max_bytes: int) -> None:
        self.unpacked = max_bytes
        self.decoded = _DECODED_PER_BYTE * size + 4 * 1024 * 1024
        self.layers, self.candidates, self.matches = MAX_LAYERS, MAX_CANDIDATES, MAX_MATCHES
        self._seconds, self._stopwatch = _CPU_SECONDS + size * _CPU_SECONDS_PER_BYTE, Stopwatch()

    def left(self) -> Work:
        return Work(self.unpacked, self.decoded, self.layers, self.candidates, self.matches)

    def used_since(self, before: Work) -> Work:
        return Work(*map(operator.sub, before, self.left()))

    def repeat(self, work: Work) -> None:
        """Charge for a search whose outcome is remembered."""
        left = Work(*map(operator.sub, self.left(), work))
        if min(left) < 0:
            raise TooLarge("the content takes too much work to scan")
        self.unpacked, self.decoded, self.layers, self.candidates, self.matches = left

    def unpack(self, size: int) -> None:
        self.unpacked -= size
        self._seconds += size * _CPU_SECONDS_PER_BYTE
        self.decoded += _DECODED_PER_BYTE * size

    def enter(self, size: int) -> None:
        self.layers -= 1
        self.decoded -= size
        if not self.layers % 64:
            self.check_time()
        if self.layers < 0:
            raise TooLarge(f"the content has more than {MAX_LAYERS} files and encoded parts")
        if self.decoded < 0:
            raise TooLarge(f"the content's encodings decode to more than {_DECODED_PER_BYTE} times its size")

    def examine(self, count: int) -> None:
        self.candidates -= count
        if self.candidates < 0:
            raise TooLarge("the content has too many places that resemble a secret or an encoding")

    def check_time(self) -> None:
        """A backstop for input built to be slow. The clock starts at the first check, to spare short scans."""
        if abandoned.get().is_set():
            raise TooLarge("the scan was abandoned")
        if self._stopwatch.seconds() > self._seconds:
            raise TooLarge("the content takes too long to scan")

    def keep(self, count: int) -> None:
        self.matches -= count
        if self.matches < 0:
            raise TooLarge(f"the content has more than {MAX_MATCHES} secrets")
