import base64
import select
import socket

import pytest

from tests.support.origin import Origin
from tests.support.tokens import fake


def tunnel(handler):
    """A parent proxy that takes CONNECTs to loopback from one account."""
    if handler.headers["Proxy-Authorization"] != "Basic " + base64.b64encode(b"corp:p@ss").decode():
        handler.reply(status=407)
        return
    with socket.create_connection(("127.0.0.1", int(handler.path.rpartition(":")[2]))) as onward:
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        other = {onward: handler.connection, handler.connection: onward}
        while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
            other[source].sendall(data)
    handler.close_connection = True


@pytest.fixture
def parent():
    with Origin(routes={"": tunnel}) as server:
        yield server


def test_the_parent_is_asked_for_checked_addresses_and_only_it_sees_its_password(
    start_proxy, parent, origin, plain_origin
):
    proxy = start_proxy(
        {"private_hosts": ["origin.test"]}, options=["--upstream-proxy", f"http://corp:p%40ss@127.0.0.1:{parent.port}"]
    )
    with proxy.client() as client:
        assert [client.get(server.url()).status_code for server in (origin, plain_origin)] == [200, 200]
        assert client.get(origin.url(host="other.test")).headers["X-Egressguard-Rule"] == "egress_not_allowed"
        assert client.get(origin.url(host="a.origin.test")).headers["X-Egressguard-Rule"] == "egress_private_address"
        assert client.post(origin.url(), content=fake("github_token")).status_code == 403
    assert [request.path for request in parent.requests] == [f"127.0.0.1:{s.port}" for s in (origin, plain_origin)]
    assert not any("Proxy-Authorization" in request.headers for request in origin.requests + plain_origin.requests)


def test_a_parent_s_refusal_is_a_502_and_there_is_no_way_around_it(start_proxy, parent, origin):
    proxy = start_proxy(options=["--upstream-proxy", f"127.0.0.1:{parent.port}"])
    with proxy.client() as client:
        response = client.get(origin.url())
    assert (response.status_code, "status 407" in response.text, origin.connections) == (502, True, 0)


def test_a_greeting_that_comes_with_the_parent_s_answer_arrives(start_proxy, parent):
    parent.routes[""] = lambda handler: handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\nSSH-2.0-server\r\n")
    options = ["--upstream-proxy", f"127.0.0.1:{parent.port}"]
    proxy = start_proxy({"tcp_hosts": [f"origin.test:{parent.port}"]}, options=options)
    with proxy.connect() as client, client.makefile("rb") as lines:
        client.sendall(b"CONNECT origin.test:%d HTTP/1.1\r\n\r\n" % parent.port)
        assert [lines.readline() for _ in range(3)][1:] == [b"\r\n", b"SSH-2.0-server\r\n"]
