"""Searches bytes, and then everything that parts of them decode to."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TypeVar

from egressguard.content.decoding import archives, escapes, runs
from egressguard.content.decoding.layers import MAX_CANDIDATES, MAX_DEPTH, Budget, Found, Layer
from egressguard.content.errors import Unreadable
from egressguard.content.secrets.custom import Custom, Leads
from egressguard.content.secrets.kinds.detectors import ANCHORS, match_at
from egressguard.content.secrets.patterns import PatternSet

_FORMS = tuple(archives.SIGNATURES.items())
_ANCHORS = PatternSet([*ANCHORS, *(signature for _, (signature, _) in _FORMS)], built_in=True)
_BACKSLASH, _PERCENT, _RUN = range(3)
_TRIGGERS = PatternSet([escapes.BACKSLASH_TRIGGER, escapes.PERCENT_TRIGGER, *runs.TRIGGERS], built_in=True)
_REGION_AT = (escapes.backslash_region, escapes.percent_region, runs.run_region)
_WORTH_SKIPPING = (512, 512, 12)  # a run triggers at each of its characters
_SMALL_BLOCK, _LARGE_BLOCK = 512, 128 * 1024
_MAX_UNESCAPES = 3
_BATCH = 1000
_TRIAL_BYTES = 256 * 1024
_ANCHOR_WEIGHT = 10  # confirming an anchor costs about as much as decoding this many short runs
_ONE_CHARACTER = re.compile(rb"(?s)(.)(?>\1)*+")
_TOO_DEEP = f"encodings are nested more than {MAX_DEPTH} deep"

Region = tuple[int, int]
_Item = TypeVar("_Item")


def _note(index: int, _start: int, end: int, _flags: int, seen: list[tuple[int, int]]) -> bool:
    seen.append((index, end))
    return len(seen) * _ANCHOR_WEIGHT > MAX_CANDIDATES


def is_plain(data: bytes) -> bool:
    """A quick answer for short text: there is nothing to look at."""
    seen: list[tuple[int, int]] = []
    _ANCHORS.scan(data, _note, seen)
    _TRIGGERS.scan(data, _note, seen)
    return not seen


class _Regions:
    """The stretches of one layer that may be encoded, by encoding."""

    def __init__(self, data: bytes, budget: Budget) -> None:
        self.found: tuple[list[Region], ...] = ([], [], [])
        self._data, self._budget = data, budget
        self._floors = [0, 0, 0]
        self._offset = self._resume = 0
        # A scan costs its whole block even when stopped early, so blocks are small after a stop and then grow.
        size, view = _LARGE_BLOCK // 8, memoryview(data)
        while True:
            stop = self._offset + size
            _TRIGGERS.scan(view[self._offset : stop], self._on_trigger, None)
            if budget.candidates < 0 or len(data) > size:
                budget.examine(0)
                budget.check_time()
            if self._resume > self._offset:
                self._offset, size = self._resume, _SMALL_BLOCK
            elif stop < len(data):
                self._offset, size = stop - runs.MIN_RUN, min(size * 4, _LARGE_BLOCK)
            else:
                return

    def _on_trigger(self, index: int, _start: int, end: int, _flags: int, _context: None) -> bool:
        encoding, position = min(index, _RUN), self._offset + end
        # An escaped region is searched again once decoded, so what it holds can wait until then.
        if position > self._floors[encoding] and position > max(self._floors[: encoding + 1]):
            self._budget.candidates -= 1
            region = _REGION_AT[encoding](self._data, position, self._floors[encoding])
            self.found[encoding].append(region)
            self._floors[encoding] = region[1]
            if region[1] - position > _WORTH_SKIPPING[encoding]:
                self._resume = region[1]
                return True
        return self._budget.candidates < 0


class Search:
    def __init__(self, customs: Sequence[Custom], budget: Budget) -> None:
        self._customs = customs
        self.budget = budget
        self.has_patterns = any(custom.has_patterns for custom in customs)

    def run(self, data: bytes, depth: int = 0, *, unpack: bool = True, unescapes: int = 0) -> Found:
        """Without `unpack`, compressed members at this level are left to the caller."""
        seen: list[tuple[int, int]] = []
        _ANCHORS.scan(data, _note, seen)
        self.budget.examine(_ANCHOR_WEIGHT * len(seen))
        leads = Leads()
        for custom in self._customs:
            custom.search(data, self.budget, leads)
        found = Found(leads.matches)
        self.budget.keep(len(found.matches))
        opened, stored = 0, (0, -2)
        for count, (index, end) in enumerate(seen, 1):
            if not count % 16:
                self.budget.check_time()
            if index < len(ANCHORS):
                # A stored zip entry has its own layer, where a token doesn't run on into the next header's PK.
                if (match := match_at(index, data, end)) and not (stored[0] <= end <= match.end <= stored[1] + 2):
                    self.budget.keep(1)
                    found.matches.append(match)
                continue
            form, (_, length) = _FORMS[index - len(ANCHORS)]
            if unpack and end - length >= opened and (layer := archives.open_at(form, data, end - length, self.budget)):
                if form != "utf-16":
                    if depth >= MAX_DEPTH:
                        raise Unreadable(_TOO_DEEP)
                    opened = layer.end
                if isinstance(layer, archives.Stored):
                    stored = layer.start, layer.end
                self.descend(found, layer, depth)
        if leads.unescape and unescapes < _MAX_UNESCAPES and (whole := escapes.whole_layer(data, self.budget)):
            # The same content, only plainer, so it is no deeper.
            self.budget.enter(len(whole.data))
            if inner := self.run(whole.data, depth, unpack=False, unescapes=unescapes + 1):
                found.inner.append((whole, inner))
        else:
            for layer in self._encoded_layers(data, leads, depth):
                self.descend(found, layer, depth)
        return found

    def descend(self, found: Found, layer: Layer, depth: int = -1) -> None:
        """Adds what the layer holds. `depth` is its parent's; by default it is a part of the body, and no deeper."""
        if inner := self._below(layer.data, depth):
            found.inner.append((layer, inner))

    def _below(self, data: bytes, depth: int) -> Found:
        self.budget.enter(len(data))
        # Plain words can look like base64, so a layer past the limit counts only if something comes of it.
        if depth < MAX_DEPTH + 2:
            found = self.run(data, depth + 1)
            if depth < MAX_DEPTH or not found:
                return found
        raise Unreadable(_TOO_DEEP)

    def _encoded_layers(self, data: bytes, leads: Leads, depth: int) -> Iterator[Layer]:
        backslashed, percented, encoded = _Regions(data, self.budget).found
        floor = 0
        for position in sorted(leads.runs):
            if position > floor:
                encoded.append(runs.run_region(data, position, floor))
                floor = encoded[-1][1]
        # A run of the digit 3 is its own hex, to any depth.
        encoded = [(start, end) for start, end in encoded if not _ONE_CHARACTER.fullmatch(data, start, end)]
        escaped = chain(
            (escapes.backslash_layer(data, start, end, self.budget) for start, end in backslashed),
            (layer for start, end in percented for layer in escapes.percent_layers(data, start, end)),
        )
        for layers in _batches(escaped):
            # Large layers are searched one by one, since a trial that finds something doubles the work.
            joined = b"\0".join([layer.data for layer in layers])
            if len(layers) < 4 or len(joined) > _TRIAL_BYTES or self._may_hold_secret(joined, depth):
                yield from layers
        if leads.runs:  # those were added out of order, and may have been found already
            encoded = sorted(set(encoded))
        for batch in _batches(encoded):
            small = {(start, end): data[start:end] for start, end in batch if runs.is_small(data, start, end)}
            clean = small and not self._may_hold_secret(runs.all_readings(list(small.values())), depth)
            for region in batch:
                if not (clean and region in small):
                    yield from runs.run_layers(data, *region)

    def _may_hold_secret(self, joined: bytes, depth: int) -> bool:
        """A trial search of many small layers as one. If it finds anything, each is searched by itself."""
        budget = self.budget
        before = budget.matches, budget.unpacked, budget.decoded
        if not self._below(joined, depth):
            return False
        budget.matches, budget.unpacked, budget.decoded = before
        return True


def _batches(items: Iterable[_Item]) -> Iterator[list[_Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, _BATCH)):
        yield batch
