"""A password that one worker has redacted is known to all."""

import json
import subprocess
import sys

import pytest

from egressguard.content.secrets.homes import Home
from egressguard.content.secrets.known import Known
from egressguard.gate.learned import LearnedValues
from tests.support.processes import children

KNOWN = Known("credential_assignment", Home(("git.test",), ("git",)))

# The ring is shared by forking, which is not safe in pytest's own process with its threads.
TELLING = f"""
import os, sys
from egressguard.content.secrets.homes import Home
from egressguard.content.secrets.known import Known
from egressguard.gate.learned import LearnedValues
learned = LearnedValues(sys.argv[1], 250)
for number in range(6):
    values = {{bytes([255, 10, number]): {KNOWN!r}}}
    if not os.fork():
        learned.tell("session:a", values)
        os._exit(0)
    os.wait()
    assert learned.news() == {{"session:a": values}}
    assert learned.news() == {{}}
"""


def test_another_process_hears_each_value_once_also_across_the_rings_end(tmp_path):
    assert subprocess.run([sys.executable, "-c", TELLING, tmp_path], timeout=60).returncode == 0


def test_a_late_reader_gets_the_newest(tmp_path):
    learned = LearnedValues(tmp_path, 250)
    learned.tell("a", {b"%d" % number: KNOWN for number in range(10)})
    assert list(learned.news()["a"]) == [b"7", b"8", b"9"]


@pytest.mark.slow
def test_no_worker_lets_out_what_another_has_redacted(start_proxy, plain_origin):
    proxy, password = start_proxy(options=["--workers", "2"]), "Harbour" + "7Lights92"
    session, workers = proxy.sign_in(), children(proxy.process.pid)

    def post(idle, userinfo, path, content):
        idle.suspend()
        try:
            with proxy.client(userinfo) as client:
                return client.post(plain_origin.url(path), content=content).status_code
        finally:
            idle.resume()

    assert post(workers[0], session, "/v1/messages", json.dumps({"messages": [f"FTP_PASSWORD={password}"]})) == 200
    assert post(workers[1], session, "/notes", f"it is {password}") == 403
    assert post(workers[1], proxy.sign_in(), "/notes", f"it is {password}") == 200
