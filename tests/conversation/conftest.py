import pytest

from tests.conversation.rig import Rig
from tests.proxy.conftest import ca, start_proxy  # noqa: F401
from tests.support.origin import Origin


@pytest.fixture(scope="session")
def _model_proxy(tmp_path_factory, ca):  # noqa: F811
    with Rig.start_proxy(tmp_path_factory.mktemp("models"), ca) as started:
        yield started


@pytest.fixture(scope="session")
def origin(ca):  # noqa: F811
    with Origin(ca) as server:
        yield server


@pytest.fixture
def rig(_model_proxy, origin):
    return Rig(_model_proxy, origin)
