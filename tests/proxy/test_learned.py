"""A password that one worker has redacted is known to all."""

import os

from egressguard.content.secrets.homes import Home
from egressguard.content.secrets.known import Known
from egressguard.gate.learned import LearnedValues

KNOWN = Known("credential_assignment", Home(("git.test",), ("git",)))


def test_another_process_hears_each_value_once_also_across_the_rings_end(tmp_path):
    learned = LearnedValues(tmp_path, 250)
    for number in range(6):
        values = {b"\xff\n%d" % number: KNOWN}
        if (child := os.fork()) == 0:
            learned.tell("session:a", values)
            os._exit(0)
        os.waitpid(child, 0)
        assert (learned.news(), learned.news()) == ({"session:a": values}, {})


def test_a_late_reader_gets_the_newest(tmp_path):
    learned = LearnedValues(tmp_path, 250)
    learned.tell("a", {b"%d" % number: KNOWN for number in range(10)})
    assert list(learned.news()["a"]) == [b"6", b"7", b"8", b"9"]
