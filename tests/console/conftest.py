from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.console.page import Page
from tests.console.rig import HOLD_DELETES, Console, start_chromium
from tests.support.origin import Origin, OriginCa, eventually


@pytest.fixture
def origin():
    with Origin() as server:
        yield server


@pytest.fixture(scope="session")
def slack():
    with Origin() as server:
        yield server


@pytest.fixture(scope="session")
def ca(tmp_path_factory):
    return OriginCa(tmp_path_factory.mktemp("ca"))


@pytest.fixture
def tls_origin(ca):
    with Origin(ca) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    with start_chromium() as running:
        yield running


@pytest.fixture
def page(browser, console):
    """Signed in. A script error, a failed load or a breach of the content security policy fails the test."""
    browser.get(console.link)
    page = Page(browser, console)
    page.shows("nav [aria-current]")
    yield page
    page.run("sessionStorage.clear()")
    browser.get("about:blank")
    assert [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"] == []


@pytest.fixture(scope="session")
def console(tmp_path_factory, ca, slack):
    """Shared, so each test picks its records out by session."""
    options = ("--workers", "2", "--webhook", slack.url("/hook", "127.0.0.1"))
    with Console(tmp_path_factory.mktemp("console"), ca, policy=HOLD_DELETES, options=options) as running:
        eventually(lambda: running.metric("workers") == 2)
        yield running


@pytest.fixture
def session(request):
    return f"s{abs(hash(request.node.nodeid))}"


@pytest.fixture
def hold(console, origin, session):
    """Starts a DELETE, which the policy holds, and returns its future. What is left unanswered is denied."""

    def send(path, userinfo, options):
        with console.client(userinfo or console.sign_in(session=session)) as client:
            return client.request("DELETE", origin.url(path), **options)

    with ThreadPoolExecutor(32) as pool:
        yield lambda path="/", userinfo=None, **options: pool.submit(send, path, userinfo, options)
        for approval in console.pending():
            console.api.post(f"approvals/{approval['id']}", json={"approve": False})
