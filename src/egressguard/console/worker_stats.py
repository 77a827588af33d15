"""Shared memory where each worker posts its counts and its policy, for the console to read.

A slot has one writer, so no lock is needed and none can be left held. A worker that replaces a dead one takes over
a slot with its counts, so totals never fall.
"""

import json
import mmap
import os
import struct
import time
import zlib
from bisect import bisect_left
from dataclasses import dataclass
from itertools import product
from typing import Any

from egressguard.core.decision import Action
from egressguard.core.forks import is_running
from egressguard.core.rules import BUILTIN_RULES

SCAN_BOUNDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.25, 1.0, 5.0)
REQUEST_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0)
MAX_SHOWN_POLICY_CHARACTERS = 250_000
_MAX_ERROR_CHARACTERS = 4000

# A slot is an array of doubles. A histogram is its buckets, one more for the rest, and its sum.
_LABELS = tuple(product((action.value for action in Action), (*BUILTIN_RULES, "none", "other")))
_PID, _CONNECTIONS, _INPUT_TOKENS, _OUTPUT_TOKENS, _SCANS = range(5)
_REQUESTS = _SCANS + len(SCAN_BOUNDS) + 2
_DECISIONS = _REQUESTS + len(REQUEST_BOUNDS) + 2
_CELLS = {labels: _DECISIONS + index for index, labels in enumerate(_LABELS)}
_NUMBER_BYTES = 8 * (_DECISIONS + len(_LABELS))

# After the numbers: the length and checksum of a JSON note. A reader that meets a half-written note skips it.
_NOTE_HEAD = struct.Struct("II")
_SLOT_BYTES = 2 * 1024 * 1024  # fits the longest note at 6 bytes a character; untouched pages cost nothing
_SPARE_SLOTS = 4  # for a worker killed between taking a slot and signing it


class Observer:
    """Writes one worker's slot. Call it from one thread."""

    def __init__(self, slot: memoryview) -> None:
        self._numbers = slot[:_NUMBER_BYTES].cast("d")
        self._note = slot[_NUMBER_BYTES:]
        self._loaded: tuple[str, float] | None = None
        _NOTE_HEAD.pack_into(self._note, 0, 0, 0)
        self._numbers[_CONNECTIONS] = 0
        self._numbers[_PID] = os.getpid()

    def decided(self, action: str, rule: str | None, scan_seconds: float) -> None:
        numbers = self._numbers
        if cell := _CELLS.get((action, rule or "none")) or _CELLS.get((action, "other")):
            numbers[cell] += 1
        numbers[_SCANS + bisect_left(SCAN_BOUNDS, scan_seconds)] += 1
        numbers[_REQUESTS - 1] += scan_seconds

    def completed(self, seconds: float) -> None:
        self._numbers[_REQUESTS + bisect_left(REQUEST_BOUNDS, seconds)] += 1
        self._numbers[_DECISIONS - 1] += seconds

    def tokens(self, input_tokens: int, output_tokens: int) -> None:
        self._numbers[_INPUT_TOKENS] += input_tokens
        self._numbers[_OUTPUT_TOKENS] += output_tokens

    def connections(self, delta: int) -> None:
        self._numbers[_CONNECTIONS] += delta

    def policy(self, source: str, hash: str, error: str | None) -> None:
        if self._loaded is None or self._loaded[0] != hash:
            self._loaded = (hash, time.time())
        fields = {
            "source": source[:MAX_SHOWN_POLICY_CHARACTERS],
            "truncated": len(source) > MAX_SHOWN_POLICY_CHARACTERS,
            "hash": hash,
            "loaded": self._loaded[1],
            "error": error and error[:_MAX_ERROR_CHARACTERS],
        }
        note = json.dumps(fields, ensure_ascii=False).encode(errors="replace")
        self._note[_NOTE_HEAD.size : _NOTE_HEAD.size + len(note)] = note
        _NOTE_HEAD.pack_into(self._note, 0, len(note), zlib.crc32(note))


@dataclass(frozen=True, slots=True)
class Histogram:
    bounds: tuple[float, ...]
    counts: list[float]  # one for each bound, and one for the rest
    total: float


@dataclass(frozen=True, slots=True)
class Counts:
    decisions: dict[tuple[str, str], int]  # by action and rule; only those that happened
    scans: Histogram
    requests: Histogram
    connections: int
    tokens: dict[str, int]  # by direction


class WorkerStats:
    """Made before forking."""

    def __init__(self, workers: int) -> None:
        count = workers + _SPARE_SLOTS
        memory = memoryview(mmap.mmap(-1, count * _SLOT_BYTES))
        self._slots = [memory[index * _SLOT_BYTES : (index + 1) * _SLOT_BYTES] for index in range(count)]
        self._numbers = [slot[:_NUMBER_BYTES].cast("d") for slot in self._slots]
        # The numbers of the free slots wait in a pipe, which hands each to one reader.
        self._take, self._give = os.pipe()
        os.set_blocking(self._take, False)
        for index in range(count):
            os.write(self._give, index.to_bytes(2))

    def observer(self) -> Observer:
        try:
            return Observer(self._slots[int.from_bytes(os.read(self._take, 2))])
        except BlockingIOError:  # uncounted traffic is better than none
            return Observer(memoryview(bytearray(_SLOT_BYTES)))

    def release(self, pid: int) -> None:
        for index, numbers in enumerate(self._numbers):
            if numbers[_PID] == pid:
                numbers[_PID] = 0
                os.write(self._give, index.to_bytes(2))

    def totals(self) -> Counts:
        sums = [sum(column) for column in zip(*(numbers.tolist() for numbers in self._numbers), strict=True)]
        return Counts(
            {labels: int(sums[cell]) for labels, cell in _CELLS.items() if sums[cell]},
            Histogram(SCAN_BOUNDS, sums[_SCANS : _REQUESTS - 1], sums[_REQUESTS - 1]),
            Histogram(REQUEST_BOUNDS, sums[_REQUESTS : _DECISIONS - 1], sums[_DECISIONS - 1]),
            int(sum(self._numbers[index][_CONNECTIONS] for index in self._live())),
            {"input": int(sums[_INPUT_TOKENS]), "output": int(sums[_OUTPUT_TOKENS])},
        )

    def policies(self) -> list[dict[str, Any]]:
        """What each working worker enforces, the latest to be loaded first."""
        notes = []
        for index in self._live():
            length, checksum = _NOTE_HEAD.unpack_from(self._slots[index], _NUMBER_BYTES)
            note = bytes(self._slots[index][_NUMBER_BYTES + _NOTE_HEAD.size :][:length])
            if note and zlib.crc32(note) == checksum:
                notes.append(json.loads(note))
        return sorted(notes, key=lambda note: note["loaded"], reverse=True)

    def workers(self) -> int:
        """How many are alive and have loaded a policy."""
        return sum(_NOTE_HEAD.unpack_from(self._slots[index], _NUMBER_BYTES)[0] > 0 for index in self._live())

    def close(self) -> None:
        os.close(self._take)
        os.close(self._give)

    def _live(self) -> list[int]:
        return [index for index, numbers in enumerate(self._numbers) if is_running(int(numbers[_PID]))]
