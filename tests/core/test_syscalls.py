import os
import signal
import subprocess
import sys

import pytest

from egressguard.core import syscalls
from egressguard.core.forks import fork, succeeds_in_child

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_process_is_signalled_by_its_descriptor():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        process = syscalls.pidfd_open(child.pid)
        syscalls.pidfd_send_signal(process, signal.SIGKILL)
        assert child.wait() == -signal.SIGKILL
    with pytest.raises(ProcessLookupError):
        syscalls.pidfd_send_signal(process, signal.SIGKILL)
    os.close(process)


@pytest.mark.parametrize(("work", "status"), [(int, 0), (sys.exit, 0), (lambda: sys.exit(3), 1), (lambda: 1 / 0, 1)])
def test_a_child_ends_however_its_work_does(work, status):
    assert os.waitstatus_to_exitcode(os.waitpid(fork(work), 0)[1]) == status


def test_a_refused_call_in_a_child_is_a_quiet_failure(capfd):
    assert succeeds_in_child(os.getpid)
    assert not succeeds_in_child(lambda: syscalls.call("close", -1))
    assert capfd.readouterr().err == ""
