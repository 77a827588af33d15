"""The clock behind every limit on processor time."""

import gc
import time

_RESOLUTION = 0.001  # seconds on the wall between two readings of the processor's clock, which takes a system call


class Stopwatch:
    """This thread's processor time since the first reading. It never runs backwards.

    A full garbage collection takes seconds in a large agent, and says nothing about the input that it interrupts. So
    the longest stretch between two readings that holds one is left out. Leaving out more would let slow input run on.
    """

    _last: tuple[float, int] | None = None
    _total = _left_out = _next_reading = 0.0

    def seconds(self) -> float:
        if (wall := time.monotonic()) >= self._next_reading:
            self._next_reading = wall + _RESOLUTION
            self._read()
        return self._total - self._left_out

    def _read(self) -> None:
        now, collections = time.thread_time(), gc.get_stats()[-1]["collections"]
        then, collections_then = self._last or (now, collections)
        self._last = now, collections
        self._total += now - then
        if collections != collections_then:
            self._left_out = max(self._left_out, now - then)
