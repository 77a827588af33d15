"""The supervisor alone, in a process of its own."""

import subprocess
import sys

# The hook makes certain what is otherwise a narrow window: the signal comes before the child has set its handlers.
STOPPED_WHILE_STARTING = """
import os, signal
from egressguard.proxy.server.supervisor import Child, Supervisor

def report(child, pid, code):
    print(code, flush=True)
    os._exit(0)

os.register_at_fork(after_in_child=lambda: os.kill(os.getpid(), signal.SIGTERM))
supervisor = Supervisor([Child("a worker", lambda: None)], on_poll=bool, on_exit=report, on_stop=bool)
supervisor.start()
supervisor.run(0.01)
"""


def test_a_child_that_is_told_to_stop_while_it_starts_stops():
    result = subprocess.run([sys.executable, "-c", STOPPED_WHILE_STARTING], capture_output=True, text=True, timeout=60)
    assert result.stdout == "-15\n", result.stderr
