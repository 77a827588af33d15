import pytest

from tests.conversation.rig import Rig
from tests.proxy.conftest import _shared_proxy, ca, origin, proxy, real_values, start_proxy  # noqa: F401


@pytest.fixture(scope="session")
def _model_proxy(tmp_path_factory, ca):  # noqa: F811
    with Rig.start_proxy(tmp_path_factory.mktemp("models"), ca) as started:
        yield started


@pytest.fixture
def rig(_model_proxy, origin):  # noqa: F811
    return Rig(_model_proxy, origin)
