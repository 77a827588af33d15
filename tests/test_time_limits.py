"""Limits on processor time, by a clock that the tests move."""

import gc
from itertools import chain, repeat

import pytest

from egressguard.content.decoding.layers import Budget
from egressguard.content.errors import TooLarge
from egressguard.contentguard import ContentGuard, Detector
from egressguard.core.stopwatch import Stopwatch
from egressguard.shell import Deadline, parse

WORK, COLLECTION = "work", "collection"


@pytest.fixture
def script_clock(monkeypatch):
    """Takes what happens before each reading after the first, and for how many seconds."""

    def script(*steps):
        now, upcoming = 0.0, chain([(WORK, 0)], steps, repeat((WORK, 0)))

        def thread_time():
            nonlocal now
            kind, seconds = next(upcoming)
            if kind == COLLECTION:
                gc.collect()
            now += seconds
            return now

        monkeypatch.setattr("time.thread_time", thread_time)
        monkeypatch.setattr("egressguard.core.stopwatch._RESOLUTION", 0)

    gc.disable()
    yield script
    gc.enable()


def parsing_ends():
    return not parse("a $b; " * 100).problem


def scanning_ends():
    budget = Budget(0, 0)
    try:
        budget.check_time()
        budget.check_time()
    except TooLarge:
        return False
    return True


def matching_ends():
    guard = ContentGuard(Detector(patterns={"letter": "a"}, severity="low"))
    return guard.inspect("k", "a", "write").rule_id != "request_too_large"


@pytest.mark.parametrize("ends", [parsing_ends, scanning_ends, matching_ends])
@pytest.mark.parametrize("minute_of", [WORK, COLLECTION])
def test_slow_work_is_refused_and_a_slow_collection_is_not(script_clock, ends, minute_of):
    script_clock((minute_of, 60))
    assert ends() is (minute_of == COLLECTION)


def test_only_the_longest_collection_is_left_out_and_time_never_runs_backwards(script_clock):
    script_clock((WORK, 1), (COLLECTION, 2), (COLLECTION, 8), (COLLECTION, 4))
    stopwatch = Stopwatch()
    assert [stopwatch.seconds() for _ in range(5)] == [0, 1, 1, 3, 7]


def test_parses_share_a_deadline(script_clock, monkeypatch):
    until = Deadline()
    script_clock()
    assert not parse("a $b", until=until).problem
    monkeypatch.setattr("time.thread_time", lambda: 2)
    assert "processor time" in parse("a $b", until=until).problem
