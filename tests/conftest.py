import sys

import pytest

from tests.support import programs

programs.extend_path()

# These need the proxy, and so Python 3.12.
_NEED_PROXY = ["proxy", "sandbox", "docker", "console", "integrations", "agents", "conversation", "image", "rollout"]
collect_ignore = [] if sys.version_info >= (3, 12) else _NEED_PROXY


@pytest.fixture(autouse=True, scope="session")
def _no_real_state(tmp_path_factory):
    """No test, and no fixture that tests share, uses the state folder or the policy of the person who runs it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "xdg-state"))
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.getbasetemp() / "xdg-config"))
        yield


def pytest_unconfigure(config):
    """End the run by naming the packages that skipped tests need."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    reasons = [str(report.longrepr[2]) for report in reporter.stats.get("skipped", [])] if reporter else []
    if packages := sorted({name for reason in reasons for name in reason.partition(programs.SKIP_PREFIX)[2].split()}):
        reporter.write_line(f"Some tests were skipped. To run them, install: {' '.join(packages)}", yellow=True)
