"""Who gets an answer from the console."""

import socket

import pytest
from starlette.responses import Response
from starlette.testclient import TestClient

from egressguard.console.access import Access
from egressguard.console.monitoring import Monitoring
from egressguard.core.errors import UsageError
from egressguard.proxy.settings import Settings
from tests.support.origin import eventually
from tests.support.proxy import exchange

API = ["status", "policy", "summary", "decisions", f"decisions/{'0' * 16}-0", "approvals", "approvals/1", "unknown"]


def test_a_bare_port_means_loopback(console):
    assert console.address.startswith("http://127.0.0.1:")


@pytest.mark.parametrize("path", API)
def test_the_api_needs_the_token_in_its_header(console, path):
    agents = console.sign_in(session="agent").partition(":")[2]
    wrong = ["", "Bearer", f"Bearer {console.token[:-1]}", f"Basic {console.token}", f"Bearer {agents}", b"Bearer \xff"]
    for value in wrong:
        headers = {"Authorization": value, "Cookie": f"token={console.token}"}
        assert console.stranger.get(f"/api/v1/{path}?token={console.token}", headers=headers).status_code == 401


def test_no_other_spelling_of_a_path_gets_past_the_token(console):
    port = int(console.address.rpartition(":")[2])
    for path in ("//api/v1/policy", "/%61pi/v1/policy", "/static/../api/v1/policy", "/static/../api.py"):
        with socket.create_connection(("127.0.0.1", port), timeout=30) as peer:
            assert exchange(peer, f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()).status in (401, 404)


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:9", 200), ("[::1]:9", 200), ("rebound.test", 403), ("127.0.0.1.rebound.test", 403), ("[", 403)],
)
def test_the_host_header_is_checked(console, host, status):
    for path in ("/", "/metrics", "/api/v1/status"):
        assert console.api.get(console.address + path, headers={"Host": host}).status_code == status


def test_on_a_network_only_the_probes_answer_to_any_name():
    client = TestClient(Access(Response(), token="t", name="console.test", loopback=False))
    assert client.get("http://console.test/").status_code == 200
    assert client.get("http://scraper-alias.test/metrics").status_code == 200
    assert client.get("http://scraper-alias.test/").status_code == 403


def test_another_origin_cannot_answer_even_with_the_token(console, hold, session):
    hold()
    [approval] = eventually(lambda: console.pending(session))
    path = f"approvals/{approval['id']}"
    for origin in ("https://other.test", "null", "http://127.0.0.1:1"):
        headers = {"Origin": origin, "Sec-Fetch-Site": "cross-site"}
        for response in (console.api.post(path, json={"approve": True}, headers=headers), console.api.options(path)):
            assert response.status_code in (403, 405)
            assert "access-control-allow-origin" not in response.headers
    assert console.pending(session)
    assert console.api.post(path, json={"approve": False}, headers={"Origin": console.address}).status_code == 200


@pytest.mark.parametrize("path", ["/", "/static/main.js", "/api/v1/status", "/metrics", "/missing"])
def test_every_answer_has_the_content_security_policy(console, path):
    headers = console.stranger.get(path).headers
    directives = dict(part.strip().split(" ", 1) for part in headers["Content-Security-Policy"].split(";"))
    assert directives["default-src"] == directives["frame-ancestors"] == directives["base-uri"] == "'none'"
    assert set(directives.values()) == {"'none'", "'self'", "'script'"}
    assert (headers["X-Content-Type-Options"], headers["Cache-Control"]) == ("nosniff", "no-store")


@pytest.mark.parametrize("admin", ["nonsense", "127.0.0.1:99999", "[:1", "127.0.0.1:"])
def test_a_bad_address_is_a_usage_error(tmp_path, admin):
    with pytest.raises(UsageError, match="expected PORT or HOST:PORT"):
        Monitoring(Settings(tmp_path, admin=admin))


def test_a_port_in_use_is_a_usage_error(console, tmp_path):
    with pytest.raises(UsageError, match="already in use"):
        Monitoring(Settings(tmp_path, admin=console.address.removeprefix("http://")))
