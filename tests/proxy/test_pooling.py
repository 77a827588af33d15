"""Connections to origins, which only the clients of one identity share."""

import socket
import threading
from http.server import BaseHTTPRequestHandler

import pytest

from tests.support.origin import eventually


def ask(proxy, method, url, **options):
    with proxy.client() as client:
        return client.request(method, url, **options).status_code


def test_clients_share_a_connection_to_the_same_name_only(proxy, origin):
    assert [ask(proxy, "GET", origin.url()) for _ in range(5)] == [200] * 5
    assert origin.connections == 1
    assert (ask(proxy, "GET", origin.url(host="a.origin.test")), origin.connections) == (200, 2)


@pytest.mark.parametrize(
    ("method", "headers", "connections"), [("GET", {}, 1), ("POST", {}, 3), ("GET", {"Signature": "a=:b:"}, 3)]
)
def test_a_client_that_says_close_leaves_a_connection_that_can_be_shared(proxy, origin, method, headers, connections):
    for _ in range(3):
        with proxy.client() as client:
            response = client.request(method, origin.url(), headers={"Connection": "close", **headers})
        assert response.status_code == 200
    assert origin.connections == connections
    if connections == 1:
        assert response.headers["connection"] == "close"


@pytest.mark.parametrize("kind", ["token", "label"])
def test_two_sessions_never_share_a_connection(proxy, origin, kind):
    first, second = (proxy.sign_in(), proxy.sign_in()) if kind == "token" else ("first:", "second:")
    for userinfo in (first, second, first, second, ""):
        with proxy.client(userinfo) as client:
            assert client.get(origin.url()).status_code == 200
    assert origin.connections == 3


def test_two_labels_on_one_client_s_connection_do_not_share_the_origin_s(proxy, origin):
    with proxy.client() as client:
        for session in "abab":
            assert client.get(origin.url(), headers={"X-Agent-Session": session}).status_code == 200
    assert origin.connections == 2


class LeavesBodiesUnread(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path == "/x":
            self.rfile.peek()  # so that this answer comes only after the next request
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(self.path), self.path.encode()))

    do_POST = do_GET


@pytest.mark.parametrize("sessions", [("a:", "b:"), ("", "")], ids=["named", "unnamed"])
def test_a_body_that_the_origin_takes_for_a_request_is_never_answered_to_another_client(proxy, plain_origin, sessions):
    plain_origin.finish_request = lambda peer, address: LeavesBodiesUnread(peer, address, plain_origin)
    with proxy.client(sessions[0]) as sender, proxy.client(sessions[1]) as other:
        assert sender.post(plain_origin.url("/a"), content=b"GET /x HTTP/1.1\r\n\r\n").text == "/a"
        assert other.get(plain_origin.url("/b")).text == "/b"


def test_a_connection_that_a_client_signed_in_stays_its_own(proxy, origin):
    with proxy.client() as client:
        assert [client.get(origin.url(), headers={"Authorization": "NTLM x"}).status_code for _ in range(2)] == [
            200
        ] * 2
        assert (ask(proxy, "GET", origin.url()), origin.connections) == (200, 2)


def test_a_post_is_not_risked_on_a_connection_that_another_client_left(proxy, origin):
    def answer_only_the_first(handler):
        handler.close_connection = hasattr(handler, "has_answered")
        handler.has_answered = handler.close_connection or handler.reply()

    origin.routes["/"] = answer_only_the_first
    assert [ask(proxy, method, origin.url(), content=body) for method, body in (("GET", None), ("POST", b"x"))] == [
        200
    ] * 2
    assert [request.method for request in origin.requests] == ["GET", "POST"]


def test_a_post_that_the_origin_may_have_acted_on_is_never_sent_twice(proxy, origin):
    origin.routes["/drop"] = lambda handler: setattr(handler, "close_connection", True)
    with proxy.client() as client:
        assert [client.post(origin.url(path), content=b"x").status_code for path in ("/", "/drop")] == [200, 502]
    assert len(origin.requests) == 2


def test_a_post_gets_its_answer_when_the_origin_closes_idle_connections_at_any_moment(proxy):
    bodies = []

    def answer_and_close():
        for _ in range(200):
            with listener.accept()[0] as peer:
                bodies.append(peer.recv(65536).rpartition(b"\n")[2])
                peer.send(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", socket.MSG_MORE)

    with socket.create_server(("127.0.0.1", 0)) as listener, proxy.client() as client:
        threading.Thread(target=answer_and_close, daemon=True).start()
        url = f"http://origin.test:{listener.getsockname()[1]}/"
        assert {client.post(url, content=b"%d" % number).status_code for number in range(200)} == {200}
    assert eventually(lambda: bodies == [b"%d" % number for number in range(200)])
