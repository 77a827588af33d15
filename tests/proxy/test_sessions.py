"""Identity, limits and review, through the running proxy."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.origin import eventually
from tests.support.proxy import exchange
from tests.support.tokens import fake

RULE = "X-Egressguard-Rule"
ROLES = {"agents": {"reader": {"allowed_domains": ["other.test:*"]}}, "private_hosts": ["127.0.0.1"]}


def test_a_role_comes_from_a_token_and_never_from_a_label(proxy, origin):
    proxy.set_policy(ROLES)
    token = proxy.cli("token", "--session", "signed", "--agent", "reader").stdout.strip()
    with proxy.client(f"claimed:{token}", headers={"X-Agent-Session": "claimed"}) as client:
        assert client.get(origin.url(host="other.test")).status_code == 200
    with proxy.client(proxy.sign_in(), headers={"X-Agent-Name": "reader"}) as client:
        assert client.get(origin.url(host="other.test")).status_code == 403
    assert proxy.records(action="allow", session="signed", agent="reader", identity="token")
    assert token not in proxy.audit_file.read_text()


def test_a_role_comes_from_a_listed_source(proxy, origin):
    proxy.set_policy({**ROLES, "agents": {"reader": {**ROLES["agents"]["reader"], "sources": ["127.0.0.1"]}}})
    with proxy.client() as client:
        assert client.get(origin.url(host="other.test")).status_code == 200
    assert proxy.records(identity="address", agent="reader")


def test_a_407_leaves_the_connection_open_for_the_credentials(proxy):
    proxy.set_policy(ROLES)
    connect = b"CONNECT origin.test:443 HTTP/1.1\r\nHost: origin.test:443\r\n"
    with proxy.connect() as peer:
        challenge = exchange(peer, connect + b"\r\n")
        assert (challenge.status, challenge.headers["Proxy-Authenticate"]) == (407, 'Basic realm="egressguard"')
        challenge.read()
        header = httpx.BasicAuth(*proxy.sign_in().split(":"))._auth_header
        assert exchange(peer, connect + f"Proxy-Authorization: {header}\r\n\r\n".encode()).status == 200


def test_a_wrong_token_is_not_anonymous_even_in_monitor_mode(proxy, plain_origin):
    proxy.set_policy({"mode": "monitor"})
    with proxy.client(proxy.sign_in()[:-4] + "AAAA") as client:
        response = client.get(plain_origin.url())
    assert (response.status_code, response.headers[RULE], plain_origin.connections) == (407, "identity_invalid", 0)


@pytest.mark.parametrize("ending", ["revoke", "expire"])
def test_the_end_of_a_session_stops_its_open_connections(proxy, origin, ending):
    origin.routes["/events"] = lambda handler: handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n")
    userinfo = proxy.sign_in(ttl=3 if ending == "expire" else 600)
    with proxy.client(userinfo) as client, client.stream("GET", origin.url("/events")) as stream:
        assert client.get(origin.url()).status_code == 200
        if ending == "revoke":
            assert proxy.cli("revoke", userinfo.partition(":")[0]).returncode == 0
        with pytest.raises(httpx.RemoteProtocolError):
            stream.read()
        assert client.get(origin.url()).headers[RULE] == "identity_invalid"
    with proxy.client(proxy.sign_in()) as client:
        assert client.get(origin.url()).status_code == 200


@pytest.mark.parametrize(
    ("limits", "status"),
    [({"max_requests": 2}, 403), ({"requests_per_minute": 2}, 429), ({"max_upload_bytes": 25}, 403)],
)
def test_a_limit_holds_for_a_session_whatever_its_labels_say(proxy, origin, limits, status):
    proxy.set_policy({"limits": limits})
    with proxy.client(proxy.sign_in()) as client:
        responses = [client.post(origin.url(), content=b"ten bytes.", headers={"X-Agent-Session": s}) for s in "abc"]
    assert [response.status_code for response in responses] == [200, 200, status]
    assert responses[2].headers[RULE] == "limit_exceeded"
    with proxy.client(proxy.sign_in()) as client:
        assert client.get(origin.url()).status_code == 200


def test_a_review_passes_once_on_a_retry_and_only_for_what_was_approved(proxy, origin):
    body = f"key {fake('github_token')}"
    with proxy.client(proxy.sign_in()) as client, proxy.client(proxy.sign_in()) as other_session:
        first, retry = client.post(origin.url(), content=body), client.post(origin.url(), content=body)
        approval = first.headers["X-Egressguard-Approval"]
        assert retry.headers["X-Egressguard-Approval"] == approval
        assert first.text.index("Take the secret out") < first.text.index(f"approvals approve {approval}")
        [pending] = [
            item for item in json.loads(proxy.cli("approvals", "list", "--json").stdout) if item["id"] == approval
        ]
        assert "key [REDACTED:github_token" in pending["evidence"]
        assert proxy.cli("approvals", "approve", approval).returncode == 0

        assert other_session.post(origin.url(), content=body).status_code == 403
        assert client.post(origin.url(host="a.origin.test"), content=body).status_code == 403
        assert client.post(origin.url(), content=fake("github_token", 1)).status_code == 403
        assert [client.post(origin.url(), content=body).status_code for _ in range(2)] == [200, 403]
    assert [request.body.decode() for request in origin.requests] == [body]
    assert proxy.records(action="allow", approval=approval)


def test_a_reviewer_sees_a_query_without_its_credentials(proxy, origin):
    proxy.set_policy({"rules": [{"action": "review", "tool": "http.delete"}]})
    with proxy.client(proxy.sign_in()) as client:
        client.delete(origin.url("/?access_token=opaque&force=yes&X-Amz-Signature=opaque"))
    listed = proxy.cli("approvals", "list", "--json").stdout
    assert "/?access_token=(hidden)&force=yes&X-Amz-Signature=(hidden)" in listed
    assert "opaque" not in listed


@pytest.mark.parametrize(("answer", "status"), [("approve", 200), ("deny", 403)])
def test_a_held_request_waits_for_its_answer(proxy, origin, answer, status):
    proxy.set_policy({"review": {"hold_seconds": 60}, "rules": [{"action": "review", "tool": "http.delete"}]})
    userinfo = proxy.sign_in()

    def pending():
        listed = json.loads(proxy.cli("approvals", "list", "--json").stdout)
        return [item["id"] for item in listed if item["session"] == userinfo.partition(":")[0]]

    with proxy.client(userinfo) as client, ThreadPoolExecutor() as pool:
        held = pool.submit(client.delete, origin.url())
        [approval] = eventually(pending)
        assert origin.connections == 0
        proxy.cli("approvals", answer, approval)
        assert held.result().status_code == status
    assert len(origin.requests) == (status == 200)


@pytest.mark.parametrize("hold_seconds", [0.3, 60], ids=["silence", "the client leaves"])
def test_an_unanswered_hold_is_a_recorded_refusal(proxy, origin, hold_seconds):
    proxy.set_policy({"review": {"hold_seconds": hold_seconds}, "rules": [{"action": "review", "tool": "http.delete"}]})
    with proxy.client(proxy.sign_in()) as client:
        if hold_seconds < 1:
            assert client.delete(origin.url()).status_code == 403
        else:
            with pytest.raises(httpx.ReadTimeout):
                client.delete(origin.url(), timeout=httpx.Timeout(30, read=1))
    assert eventually(lambda: proxy.records(action="review"))
    assert origin.connections == 0


@pytest.mark.parametrize(
    "other",
    [
        {"path": "/db?table=customers"},
        {"content": b"everything"},
        {"headers": {"X-HTTP-Method-Override": "PUT"}},
        {"session": "another"},
    ],
    ids=str,
)
def test_approving_once_covers_only_the_request_that_was_shown(proxy, origin, other):
    proxy.set_policy({"rules": [{"action": "review", "tool": "http.delete"}]})
    name = uuid.uuid4().hex

    def send(path="/db?table=tmp", content=b"little", headers=None, session=name):
        with proxy.client(f"{session}:") as client:
            return client.request("DELETE", origin.url(path), content=content, headers=headers)

    shown, parallel = (response.headers["X-Egressguard-Approval"] for response in (send(), send(**other)))
    assert shown != parallel
    proxy.cli("approvals", "approve", shown)
    assert (send(**other).status_code, send().status_code, send().status_code) == (403, 200, 403)
    assert [(request.path, request.body) for request in origin.requests] == [("/db?table=tmp", b"little")]


def test_a_retry_with_a_new_multipart_boundary_is_the_same_request(proxy, origin):
    proxy.set_policy({"rules": [{"action": "review", "tool": "http.post"}]})
    with proxy.client(proxy.sign_in()) as client:
        held = client.post(origin.url(), files={"file": b"report"})
        proxy.cli("approvals", "approve", held.headers["X-Egressguard-Approval"])
        statuses = [client.post(origin.url(), files={"file": content}).status_code for content in (b"other", b"report")]
    assert statuses == [403, 200]


@pytest.mark.parametrize(
    ("policy", "typed"),
    [({}, "127.0.0.1"), ({"agents": {"ci": {"sources": ["127.0.0.1"]}}}, "[::ffff:127.0.0.1]")],
    ids=["anonymous", "listed"],
)
def test_a_revoked_address_stays_stopped_under_any_label_until_it_is_let_back_in(start_proxy, origin, policy, typed):
    def status(userinfo):
        with proxy.client(userinfo) as client:
            return client.get(origin.url()).status_code

    proxy = start_proxy(policy)
    origin.routes["/events"] = lambda handler: handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n")
    with proxy.client() as client, client.stream("GET", origin.url("/events")) as stream:
        assert proxy.cli("revoke", typed).stdout.startswith("revoked 127.0.0.1\n")
        assert [status(userinfo) for userinfo in ("", "a-label:", proxy.sign_in())] == [403, 403, 200]
        with pytest.raises(httpx.RemoteProtocolError):
            stream.read()
    assert proxy.cli("revoke", "--undo", typed).returncode == 0
    assert status("") == 200
    assert proxy.records("revocation_undone", session="127.0.0.1")


def test_only_an_address_can_be_let_back_in(proxy):
    refused = proxy.cli("revoke", "--undo", "a-session")
    assert (refused.returncode, "--undo takes an address" in refused.stderr) == (2, True)
