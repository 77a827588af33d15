"""Scans a body too large to buffer, and releases only bytes that can no longer be part of a secret."""

from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from egressguard.content.decoding import archives
from egressguard.content.decoding.codings import Broken, Member, content_codings, form_of
from egressguard.content.decoding.layers import MAX_DEPTH, MAX_LAYERS
from egressguard.content.errors import TooLarge, Unreadable
from egressguard.content.secrets.patterns import PatternSet

HOLD_BYTES = 64 * 1024
MAX_HELD_BYTES = 32 * 1024 * 1024
MAX_RATIO = 200  # unpacked bytes per byte sent, beyond the allowance
_ALLOWANCE_BYTES = 64 * 1024 * 1024
_STEP_BYTES = 32 * 1024

_FORMS = [form for form in archives.SIGNATURES if form not in ("zlib", "utf-16")]
_SIGNATURES = PatternSet([archives.SIGNATURES[form][0] for form in _FORMS])

_Hit = TypeVar("_Hit")


class StreamScanner(Generic[_Hit]):
    """`feed` and `finish` return the bytes that may leave, and the hits. With hits, the bytes must not leave."""

    def __init__(self, scan: Callable[[bytes, int], list[_Hit]], content_encoding: str, hold: int) -> None:
        self.hold = hold
        self._scan = scan
        self._hits: list[_Hit] = []
        self._held = bytearray()
        self._released = 0
        self._allowance, self._members = _ALLOWANCE_BYTES, 0
        self._stage = _Stage(self, content_codings(content_encoding), 0)

    def feed(self, chunk: bytes) -> tuple[bytes, list[_Hit]]:
        self._held += chunk
        self._allowance += MAX_RATIO * len(chunk)
        self._stage.feed(chunk)
        result = self._release()
        if len(self._held) > MAX_HELD_BYTES:
            raise TooLarge(f"more than {MAX_HELD_BYTES} bytes of the upload unpack to nothing that can be scanned")
        return result

    def finish(self) -> tuple[bytes, list[_Hit]]:
        self._stage.advance(final=True)
        return self._release()

    def examine(self, window: bytes, settled: int) -> None:
        self._hits += self._scan(window, settled)

    def charge(self, size: int, members: int = 0) -> None:
        self._allowance -= size + 1024 * members
        self._members += members
        if self._allowance < 0:
            raise TooLarge(f"the upload unpacks to more than {MAX_RATIO} times its size")
        if self._members > 10 * MAX_LAYERS:
            raise TooLarge(f"the upload has more than {10 * MAX_LAYERS} compressed parts")

    def _release(self) -> tuple[bytes, list[_Hit]]:
        count = max(0, self._stage.cleared - self._released)
        released = bytes(self._held[:count])
        hits, self._hits = self._hits, []
        del self._held[:count]
        self._released += count
        return released, hits


class _Stage:
    """One level of the stream: its bytes as they are, and the compressed member that is open in them, if any."""

    def __init__(self, owner: StreamScanner[_Hit], codings: list[str], depth: int) -> None:
        if depth > MAX_DEPTH:
            raise Unreadable(f"encodings are nested more than {MAX_DEPTH} deep")
        self._owner, self._codings, self._depth = owner, codings, depth
        self._window = bytearray()
        self._base = 0  # the position of the window in the stream
        self._cursor = 0  # how far members have been looked for or read
        self._member: Member | None = None
        self._form = ""
        self._inner: _Stage | None = None
        self._marks: deque[tuple[int, int]] = deque()  # a position here, and the inner size that covers all before it
        self._last_output_at = self._inner_cleared = 0

    @property
    def size(self) -> int:
        return self._base + len(self._window)

    @property
    def cleared(self) -> int:
        if self._inner is None:
            return self._base
        inner = self._inner.cleared
        while self._marks and self._marks[0][1] <= inner:
            self._inner_cleared = self._marks.popleft()[0]
        return min(self._base, self._inner_cleared)

    def feed(self, data: bytes) -> None:
        self._window += data
        if len(self._window) >= 4 * self._owner.hold:
            self.advance(final=False)

    def advance(self, *, final: bool) -> None:
        window = bytes(self._window)
        hold = 0 if final else self._owner.hold
        self._owner.examine(window, len(window) - hold // 2)
        self._read_members(window, len(window) - hold)
        if final:
            if self._member and self._codings:
                raise Unreadable(f"the {self._codings[0]} data is broken or cut short")
            self._close()
        del self._window[: len(window) - hold]
        self._base += len(window) - hold

    def _read_members(self, window: bytes, limit: int) -> None:
        signatures: deque[tuple[int, int]] = deque()
        if not self._codings:
            _SIGNATURES.scan(window, lambda index, _start, end, *_: signatures.append((index, end)), None)
        while (position := self._cursor - self._base) < limit:
            if self._member:
                self._read(self._member, window[position : min(limit, position + _STEP_BYTES)])
            elif self._codings:
                self._open(form_of(self._codings[0], window[position : position + 2]), position)
            elif signatures:
                index, end = signatures.popleft()
                form = _FORMS[index]
                _, signature_length = archives.SIGNATURES[form]
                start = end - signature_length
                if position <= start < limit:
                    if start > position or form != self._form:
                        self._close()
                    if form != "zip":
                        self._open(form, start)
                    elif (entry := archives.zip_entry(window, start)) and entry.form != "stored":
                        self._open(entry.form, entry.start)
            else:
                self._close()
                self._cursor = self._base + limit

    def _open(self, form: str, position: int) -> None:
        self._owner.charge(0, members=1)
        self._member = Member(form)
        self._form = form
        self._cursor = self._base + position
        if self._inner is None:
            self._inner = _Stage(self._owner, self._codings[1:], self._depth + 1)
            self._last_output_at = self._inner_cleared = self._cursor

    def _read(self, member: Member, chunk: bytes) -> None:
        inner = self._inner
        assert inner is not None
        before = inner.size
        try:
            for piece in member.feed(chunk):
                self._owner.charge(len(piece))
                inner.feed(piece)
        except Broken:
            if self._codings:
                raise Unreadable(f"the {self._codings[0]} data is broken or cut short") from None
            self._cursor += 1
            self._close()
            return
        self._cursor += len(chunk)
        if member.ended:
            self._cursor -= len(member.unused)
            self._member = None
        if inner.size > before:
            # A block gives no output until it is whole, so output vouches only for the bytes up to the previous output.
            self._marks.append((self._last_output_at, inner.size))
            self._last_output_at = self._cursor

    def _close(self) -> None:
        if self._inner:
            self._inner.advance(final=True)
        self._member = self._inner = None
        self._marks.clear()
