"""Where a request may go, and how it gets there."""

import asyncio
import socket
import ssl

import pytest

from egressguard.proxy.network import Dialer
from tests.support.origin import Origin, OriginCa, eventually
from tests.support.proxy import POLICY, exchange

RULE = "X-Egressguard-Rule"


def get(host, path="/"):
    return f"GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode()


@pytest.mark.parametrize("server", ["origin", "plain_origin"])
def test_an_allowed_request_arrives_and_is_recorded_under_its_session(proxy, request, server):
    origin = request.getfixturevalue(server)
    with proxy.client("build-7~call-3:", headers={"X-Agent-Name": "coder", "traceparent": "00-ab-cd-01"}) as client:
        response = client.post(origin.url("/items?page=2"), content=b"hello")

    assert (response.status_code, response.text) == (200, "ok")
    [received] = origin.requests
    assert (received.path, received.body) == ("/items?page=2", b"hello")
    assert not [name for name in received.headers if name.lower().startswith(("proxy-", "x-agent-"))]
    assert received.headers["traceparent"] == "00-ab-cd-01"
    [record] = proxy.records(action="allow", session="build-7", tool_call="call-3", agent="coder", tool="http.post")
    assert (record["host"], record["identity"], record["traceparent"]) == ("origin.test", "label", "00-ab-cd-01")
    assert "page=2" not in record["resource"]
    [completed] = eventually(lambda: proxy.records("completed", id=record["id"]))
    assert completed.items() >= {"status": 200, "bytes_sent": 5, "bytes_received": 2, "address": "127.0.0.1"}.items()


@pytest.mark.parametrize("server", ["origin", "plain_origin"])
def test_a_host_off_the_list_is_told_why_and_never_dialled(proxy, request, server):
    origin = request.getfixturevalue(server)
    with proxy.client() as client:
        text = client.get(origin.url(host="other.test"))
        structured = client.get(origin.url(host="other.test"), headers={"Accept": "application/json"})

    assert (text.status_code, text.headers[RULE]) == (403, "egress_not_allowed")
    assert text.headers["Proxy-Status"] == "egressguard; error=http_request_denied"
    assert "other.test" in text.text
    assert "allowed_domains" in text.text
    assert structured.json()["id"] == structured.headers["X-Egressguard-Decision"]
    assert proxy.records(id=text.headers["X-Egressguard-Decision"], action="block")
    assert origin.connections == 0


@pytest.mark.parametrize(
    ("policy", "rule", "advice"),
    [
        ({"allowed_domains": ["origin.test"]}, "egress_not_allowed", "port"),
        ({"private_hosts": []}, "egress_private_address", "private_hosts"),
        ({"blocked_domains": ["127.0.0.0/8"]}, "egress_blocked_domain", "blocked_domains"),
        ({"rules": [{"action": "deny", "tool": "http.get"}]}, "policy_rule", "allow rule"),
    ],
)
def test_a_refusal_names_what_to_change(proxy, origin, policy, rule, advice):
    proxy.set_policy(policy)
    with proxy.client() as client:
        response = client.get(origin.url())
    assert (response.status_code, response.headers[RULE], origin.connections) == (403, rule, 0)
    assert advice in response.text


def test_a_method_override_is_judged_as_that_method(proxy, origin):
    proxy.set_policy({"rules": [{"action": "deny", "tool": "http.delete"}]})
    with proxy.client() as client:
        assert client.post(origin.url(), headers={"X-HTTP-Method-Override": "DELETE"}).status_code == 403
    assert origin.requests == []


@pytest.mark.parametrize("host", ["origin.test", "127.0.0.1", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"])
def test_the_proxy_can_not_be_asked_for_itself(proxy, host):
    proxy.set_policy(
        {"allowed_domains": [], "default_action": "allow", "private_hosts": ["127.0.0.1"], "mode": "monitor"}
    )
    with proxy.connect() as peer:
        response = exchange(peer, get(f"{host}:{proxy.port}", f"http://{host}:{proxy.port}/healthz"))
    assert (response.status, response.headers[RULE]) == (403, "egress_own_port")


@pytest.mark.parametrize(
    ("sni", "head"),
    [
        ("other.test", get("origin.test")),
        (None, get("other.test")),
        (None, get("origin.test:1")),
        (None, get("origin.test\r\nHost: origin.test")),
        (None, get("origin.test", "https://other.test/")),
    ],
)
def test_names_that_disagree_are_refused(proxy, origin, sni, head):
    with proxy.tunnel(origin.port, sni=sni) as peer:
        response = exchange(peer, head)
    assert (response.status, response.headers[RULE], origin.connections) == (403, "egress_name_mismatch", 0)


def test_case_and_a_trailing_dot_make_no_difference(proxy, origin):
    with proxy.tunnel(origin.port, "ORIGIN.test.", sni="origin.test") as peer:
        assert exchange(peer, get("Origin.Test.")).status == 200
    assert proxy.records(host="origin.test", action="allow")


def test_an_https_url_without_connect_and_plain_http_in_a_tunnel_work(proxy, origin, plain_origin):
    with proxy.connect() as peer:
        assert exchange(peer, get(f"origin.test:{origin.port}", origin.url("/a"))).status == 200
    with proxy.tunnel(plain_origin.port, tls=False) as peer:
        assert exchange(peer, get("origin.test", "/b")).status == 200
    assert [request.path for request in origin.requests + plain_origin.requests] == ["/a", "/b"]


def test_twenty_requests_share_one_connection_and_the_next_resumes_its_session(proxy, origin):
    with proxy.client() as client:
        assert {client.get(origin.url()).status_code for _ in range(20)} == {200}
    assert origin.connections == 1

    def resumes():
        with proxy.client() as client:
            return client.post(origin.url(), headers={"Connection": "close"}).status_code == 200 and origin.resumed

    assert eventually(resumes)


def test_an_origin_with_the_wrong_certificate_gets_nothing(proxy, origin, tmp_path):
    proxy.set_policy(
        {key: [*POLICY[key], value] for key, value in (("allowed_domains", "x.test:*"), ("private_hosts", "x.test"))}
    )
    with Origin(OriginCa(tmp_path)) as stranger, proxy.client() as client:
        for url in (stranger.url(), origin.url(host="x.test")):
            response = client.get(url)
            assert (response.status_code, "tls_certificate_error" in response.headers["Proxy-Status"]) == (502, True)
    assert stranger.requests == origin.requests == []


def test_the_certificate_passes_strict_checks(proxy, origin):
    context = proxy.trust()
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    with proxy.tunnel(origin.port, trust=context) as peer:
        assert exchange(peer, get("origin.test")).status == 200


def test_a_client_that_does_not_trust_the_ca_leaves_a_record(proxy, origin):
    with pytest.raises(ssl.SSLCertVerificationError):
        proxy.tunnel(origin.port, trust=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    [record] = eventually(lambda: proxy.records(rule="request_unreadable", host="origin.test"))
    assert "CA" in record["reason"]


def test_a_dead_first_address_falls_back_and_every_address_is_checked(start_proxy, plain_origin):
    proxy = start_proxy(
        {"allowed_domains": ["*.example:*"], "private_hosts": ["127.0.0.0/30"]},
        options=["--resolve", "two.example=127.0.0.2,127.0.0.1", "--resolve", "mixed.example=127.0.0.1,127.0.0.9"],
    )
    # A listener with a full queue neither accepts nor refuses, like an address with no route.
    with socket.create_server(("127.0.0.2", plain_origin.port), backlog=0) as full, proxy.client() as client:
        with socket.create_connection(full.getsockname()):
            assert client.get(plain_origin.url(host="two.example"), timeout=10).status_code == 200
        assert client.get(plain_origin.url(host="mixed.example")).headers[RULE] == "egress_private_address"
    assert len(plain_origin.requests) == 1


def test_monitor_mode_forwards_and_records_what_it_would_do(proxy, origin):
    proxy.set_policy({"mode": "monitor"})
    with proxy.client() as client:
        assert client.get(origin.url(host="other.test")).status_code == 200
    assert proxy.records(action="allow", would_be="block", rule="egress_not_allowed")


class TestPassthrough:
    @pytest.fixture(autouse=True)
    def _listed(self, proxy, ca):
        proxy.set_policy({"passthrough": ["origin.test:*", "other.test:*"]})
        self.pinned = ssl.create_default_context(cafile=ca.ca)

    def test_the_client_sees_the_origin_s_own_certificate(self, proxy, origin):
        with proxy.tunnel(origin.port, trust=self.pinned) as peer:
            assert exchange(peer, get("origin.test")).read() == b"ok"
        [record] = proxy.records(action="allow", tool="http.connect")
        assert eventually(lambda: proxy.records("completed", id=record["id"]))[0]["bytes_received"] > 0

    @pytest.mark.parametrize(
        ("host", "sni", "rule"),
        [("origin.test", "other.test", "egress_name_mismatch"), ("other.test", None, "egress_not_allowed")],
    )
    def test_it_allows_nothing_by_itself(self, proxy, origin, host, sni, rule):
        with pytest.raises(ssl.SSLError):
            proxy.tunnel(origin.port, host, sni=sni, trust=self.pinned)
        assert proxy.records(rule=rule)
        assert origin.connections == 0

    def test_a_reload_closes_a_tunnel_that_is_no_longer_listed(self, proxy, origin):
        with proxy.tunnel(origin.port, trust=self.pinned) as peer:
            assert exchange(peer, get("origin.test")).read() == b"ok"
            proxy.set_policy({})
            assert peer.recv(1) == b""


def test_a_connection_to_an_origin_is_probed_while_it_is_silent(plain_origin):
    connected, _ = asyncio.run(Dialer().dial(["127.0.0.1"], plain_origin.port))
    with connected:
        assert connected.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
