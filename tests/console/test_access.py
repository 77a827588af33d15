"""Who gets an answer from the console."""

import socket
from contextlib import closing

import httpx
import pytest
from starlette.responses import Response
from starlette.testclient import TestClient

from egressguard.console.access import AccessControl
from egressguard.console.monitoring import Monitoring
from egressguard.core.errors import UsageError
from egressguard.proxy.settings import Settings
from egressguard.sessions.tokens import issue_reviewer_token, reviewer_key
from egressguard.state.folder import Keys
from tests.support.commands import egressguard
from tests.support.origin import eventually
from tests.support.proxy import exchange

API = [
    "status",
    "policy",
    "summary",
    "decisions",
    f"decisions/{'0' * 16}-0",
    "approvals",
    "approvals/1",
    "export",
    "sessions",
    "unknown",
]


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
    client = TestClient(AccessControl(Response(), token="t", name="console.test", loopback=False))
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


def test_a_reviewer_is_named_on_record_and_a_read_only_one_changes_nothing(console, hold, session):
    def bearer(*options):
        link = egressguard("token", "--state-dir", console.state, "--reviewer", *options).out.strip()
        address, token = link.split("/#token=")
        assert address == console.address
        return {"Authorization": f"Bearer {token}"}

    hold()
    [approval] = eventually(lambda: console.pending(session))
    path, watcher = f"approvals/{approval['id']}", bearer("eve", "--read-only")
    assert console.api.get(path, headers=watcher).json()["state"] == "pending"
    for action in (path, f"{path}/withdraw", "approvals/deny", "sessions/revoke", "sessions/clear-taint"):
        assert console.api.post(action, json={"approve": True}, headers=watcher).status_code == 403
    assert (
        console.api.post(path, json={"approve": False}, headers=bearer("ann")).json()["by"].startswith("reviewer:ann")
    )
    with console.client(f"eve:{watcher['Authorization'].split()[1]}") as client, pytest.raises(httpx.ProxyError):
        client.get("https://origin.test/")


def test_neither_an_expired_link_nor_one_made_from_the_admin_token_gets_in(console):
    keys = Keys.load(console.state / "keys")
    for token in (issue_reviewer_token(reviewer_key(keys), "ann", -5), issue_reviewer_token(keys.admin, "ann", 60)):
        assert console.api.get("status", headers={"Authorization": f"Bearer {token}"}).status_code == 401


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--reviewer", " "],
        ["--reviewer", "a\nb"],
        ["--reviewer", "a", "--session", "s"],
        ["--session", "s", "--read-only"],
    ],
)
def test_a_token_is_for_one_named_person_or_session(tmp_path, options):
    result = egressguard("token", "--state-dir", tmp_path, *options)
    assert (result.code, result.out) == (2, "")


def test_links_use_the_address_that_people_reach(tmp_path):
    with closing(Monitoring(Settings(tmp_path, admin="0", admin_url="https://egress.test/ops"))) as monitoring:
        assert monitoring.link.startswith("https://egress.test/ops/#token=")
    client = TestClient(AccessControl(Response(), token="t", name="", url="https://egress.test/ops/", loopback=True))
    assert client.get("http://egress.test/").status_code == 200
    for url in ("egress.test", "https://a.test/|x>", "javascript://a"):
        with pytest.raises(UsageError, match="--admin-url"):
            Monitoring(Settings(tmp_path, admin="0", admin_url=url))
