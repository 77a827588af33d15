"""Reads a search's result: as a list of secrets, or as the edits that remove them."""

import re
from bisect import bisect_left, insort
from collections.abc import Callable, Iterable
from typing import NamedTuple

from egressguard.content.decoding.archives import tar_member
from egressguard.content.decoding.escapes import Escaped
from egressguard.content.decoding.layers import Edit, Found, Occurrence
from egressguard.content.decoding.runs import EncodedRun
from egressguard.content.errors import CannotRedact
from egressguard.content.secrets.kinds.catalog import GENERIC

_BINARY = re.compile(rb"[\x00-\x06\x0e-\x1a]")


class Located(NamedTuple):
    start: int
    end: int
    match: Occurrence
    places: tuple[str, ...] = ()  # the files and parts that hold it, outermost first
    exact: bool = True  # False if the span is that of a whole encoded run


class _Taken:
    """Spans that don't overlap."""

    def __init__(self) -> None:
        self._spans: list[tuple[int, int]] = []

    def overlaps(self, start: int, end: int) -> bool:
        index = bisect_left(self._spans, (end, 0))
        return index > 0 and self._spans[index - 1][1] > start

    def take(self, start: int, end: int) -> bool:
        if free := not self.overlaps(start, end):
            insort(self._spans, (start, end))
        return free


def locate(found: Found, data: bytes) -> list[Located]:
    """Each secret once, in order. Of two readings of the same bytes, the longer and more specific stands."""
    if not found:
        return []
    items = [Located(match.start, match.end, match) for match in found.matches]
    for layer, inner in found.inner:
        place = (layer.place,) if layer.place else ()
        items += [
            Located(
                *layer.outer(item.start, item.end), item.match, place + item.places, item.exact and layer.transparent
            )
            for item in locate(inner, layer.data)
        ]
    items.sort(key=_precedence)
    protected = {item.match.value for item in items if item.match.protected}
    taken, kept = _Taken(), {}
    for item in items:
        start, end, match = item[:3]
        if not match.protected and match.value in protected:
            taken.take(start, end)
            continue
        if item.exact:
            free = taken.take(start, end)
        elif match.kind == GENERIC:
            free = not taken.overlaps(start, end)
        else:
            free = True
        # A known value may go on past what a shape took of it, and all of it must be replaced.
        if match.protected or ((free or match.by_value) and (start, match.value) not in kept):
            if member := tar_member(data, start):
                item = item._replace(places=(member, *item.places))
            kept[start, match.value] = item
    # One secret has one kind, also where it is bare in one place and assigned to a name in another.
    kinds = {item.match.value: item.match for item in kept.values() if item.match.kind != GENERIC}
    for key, item in kept.items():
        if item.match.kind == GENERIC and (known := kinds.get(item.match.value)):
            kept[key] = item._replace(match=item.match._replace(kind=known.kind, severity=known.severity))
    return sorted(kept.values(), key=lambda item: (item.start, -item.end))


def _precedence(item: Located) -> tuple[bool, bool, int, bool]:
    match = item.match
    return match.by_value, match.kind == GENERIC, item.start - item.end, not match.protected


def edits_for(
    found: Found,
    data: bytes,
    replacement: Callable[[Occurrence], bytes | None],
    spared: Callable[[int, int], bool] | None,
) -> list[Edit]:
    """Edits in order. Where two overlap the longer is made, and the caller searches again.

    In a span that is `spared`, only protected values are replaced.
    """

    def only_protected(match: Occurrence) -> bytes | None:
        return replacement(match) if match.protected else None

    edits = []
    for match in found.matches:
        if spared and spared(match.start, match.end) and not match.protected:
            continue
        if text := replacement(match):
            edits.append(Edit(match.start, match.end, text))
    for layer, inner in found.inner:
        choose, inner_spared = replacement, None
        if spared and layer.transparent:
            inner_spared = _through(layer.outer, spared)
        elif spared and spared(layer.start, layer.end):
            choose = only_protected
        try:
            if inner_edits := edits_for(inner, layer.data, choose, inner_spared):
                if not isinstance(layer, Escaped) or layer.percent:  # what a string escapes is still text
                    require_editable(inner, layer.data, inner_edits)
                edits += layer.rewrite(inner_edits)
        except CannotRedact:
            if not isinstance(layer, EncodedRun):
                raise
            # The run can't be mended, but the text around it can go on without it.
            markers = dict.fromkeys(choose(item.match) or b"" for item in locate(inner, layer.data))
            edits.append(Edit(layer.start, layer.end, layer.encode(b"".join(markers))))
    return without_overlaps(edits)


def _through(
    outer: Callable[[int, int], tuple[int, int]], spared: Callable[[int, int], bool]
) -> Callable[[int, int], bool]:
    return lambda start, end: spared(*outer(start, end))


def require_editable(found: Found, data: bytes, edits: list[Edit]) -> None:
    """Binary formats hold lengths and checksums, which an edit would make wrong."""
    if not found.structured and edits[0][:2] != (0, len(data)) and _BINARY.search(data):
        raise CannotRedact("it is inside binary data, which can't be redacted")


def without_overlaps(edits: Iterable[Edit]) -> list[Edit]:
    taken = _Taken()
    return sorted(edit for edit in sorted(edits, key=lambda edit: edit.start - edit.end) if taken.take(*edit[:2]))
