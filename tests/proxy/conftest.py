from contextlib import ExitStack
from itertools import count

import pytest

from egressguard.sessions.reporter import REPORT_HOST
from tests.support.origin import Origin, OriginCa
from tests.support.proxy import Proxy


@pytest.fixture(scope="session")
def ca(tmp_path_factory):
    return OriginCa(tmp_path_factory.mktemp("ca"))


@pytest.fixture
def origin(ca):
    with Origin(ca) as server:
        yield server


@pytest.fixture
def plain_origin():
    with Origin() as server:
        yield server


@pytest.fixture
def start_proxy(tmp_path, ca):
    """For tests that need a process of their own."""
    numbers = count()
    with ExitStack() as stack:
        yield lambda policy=None, **options: stack.enter_context(
            Proxy(tmp_path / f"proxy{next(numbers)}", ca, policy, **options)
        )


@pytest.fixture(scope="session")
def real_values():
    """What the shared proxy finds in its environment."""
    return {"DB_PASSWORD": "correct horse/battery+9", "REAL_TOKEN": "real-" + "c0ffee17" * 4}


@pytest.fixture(scope="session")
def _shared_proxy(tmp_path_factory, ca, real_values):
    options = ["--resolve", f"{REPORT_HOST}=127.0.0.1"]  # so that not even a fault could ask DNS for it
    with Proxy(tmp_path_factory.mktemp("shared"), ca, options=options, env=real_values) as proxy:
        yield proxy


@pytest.fixture
def proxy(_shared_proxy):
    """The shared proxy with the plain test policy in force, and with only this test's records to show."""
    _shared_proxy.reset()
    return _shared_proxy
