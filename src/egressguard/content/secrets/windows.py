"""Narrows the search of a conversation to the stretches that may hold a secret.

The body comes with cuts between its messages, where no token and no encoded run can lie. A window is what lies between
two cuts, and enough of what follows for a secret whose name or command stands before the cut. Each window is tried
once, and the outcome is remembered. Around a window that is not clean, the body is searched in earnest every time.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise

from egressguard.content.decoding.layers import Budget, Edit, Found
from egressguard.content.errors import ContentError
from egressguard.content.memory import Memory
from egressguard.content.secrets.bodies import Part
from egressguard.content.secrets.custom import Custom
from egressguard.content.secrets.search import Search

_CONTEXT_BYTES = 6 * 1024  # further than any kind of secret looks around itself


class Windows:
    def __init__(self, customs: Sequence[Custom], memory: Memory, known_count: int) -> None:
        self._customs, self._memory, self._known_count = customs, memory, known_count
        self._margin = _CONTEXT_BYTES + 4 * max((custom.longest for custom in customs), default=0)

    def search(self, data: bytes, cuts: Sequence[int], max_bytes: int) -> Found:
        """What a search of the whole would find."""
        search = Search(self._customs, Budget(len(data), max_bytes))
        if any(custom.may_match_a_pattern(data) for custom in self._customs):  # a match may have any length
            return search.run(data)
        try:
            stretches = self._suspect(data, [0, *cuts, len(data)], Budget(len(data), max_bytes))
        except ContentError:  # a window's end may have caused it, so the whole decides
            return search.run(data)
        found = Found([], structured=True)
        for start, end in stretches:
            search.descend(found, Part(start, end, data[start:end]))
        return found

    def _suspect(self, data: bytes, cuts: list[int], budget: Budget) -> list[tuple[int, int]]:
        """From cut to cut, with a margin on both sides, in order and without overlaps."""
        stretches: list[tuple[int, int]] = []
        view, reached = memoryview(data), 0
        for start, end in pairwise(cuts):
            is_suspect = not self._is_clean(view[start : end + self._margin], budget)
            if end == reached and not is_suspect:
                # What follows a key can show that it is no secret, so a stretch must not end just behind one.
                is_suspect = not self._is_clean(view[_cut_before(cuts, end - self._margin) : end], budget)
            if not is_suspect:
                continue
            first = _cut_before(cuts, start - self._margin)
            if stretches and first <= reached:
                first, _ = stretches.pop()
            reached = _cut_after(cuts, end + 2 * self._margin)
            stretches.append((first, reached))
        return stretches

    def _is_clean(self, window: memoryview, budget: Budget) -> bool:
        key = self._memory.key(window, self._known_count)
        if remembered := self._memory.recall(key):
            is_clean, work = remembered
            budget.repeat(work)  # so that a body which is past a limit stays past it
            return bool(is_clean)
        before = budget.left()
        is_clean = not Search(self._customs, budget).run(bytes(window))
        self._memory.keep(key, (is_clean, budget.used_since(before)))
        return is_clean


def _cut_before(cuts: list[int], position: int) -> int:
    return cuts[bisect_right(cuts, max(position, 0)) - 1]


def _cut_after(cuts: list[int], position: int) -> int:
    return cuts[bisect_left(cuts, min(position, cuts[-1]))]


def moved(cuts: Sequence[int], edits: Sequence[Edit]) -> list[int]:
    """Where the cuts are once the edits, which are in order, have been made. None is left if an edit takes one away."""
    ends = [edit.end for edit in edits]
    shifts = [0, *accumulate(len(edit.replacement) - (edit.end - edit.start) for edit in edits)]
    kept = []
    for cut in cuts:
        before = bisect_right(ends, cut)
        if before < len(edits) and edits[before].start < cut:
            return []
        kept.append(cut + shifts[before])
    return kept
