"""`tcp_hosts` under `serve`, by CONNECT."""

import socket

from tests.support.origin import eventually


def test_a_server_that_speaks_first_is_relayed_recorded_and_counted(proxy):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        proxy.set_policy({"allowed_domains": ["unused.test"], "tcp_hosts": [f"origin.test:{port}"]})
        with proxy.tunnel(port, tls=False) as client, server.accept()[0] as accepted:
            accepted.sendall(b"greeting")
            assert client.recv(99) == b"greeting"
            client.sendall(b"\x16 no TLS")
            assert accepted.recv(99) == b"\x16 no TLS"
    [decision], [completed] = proxy.records(), eventually(lambda: proxy.records("completed"))
    assert (decision["tool"], decision["action"], "tcp_hosts" in decision["reason"]) == ("http.connect", "allow", True)
    assert (completed["bytes_sent"], completed["bytes_received"]) == (8, 8)


def test_a_private_address_and_our_own_port_stay_closed(proxy):
    with socket.create_server(("127.0.0.1", 0)) as server:
        targets = {"other.test": server.getsockname()[1], "origin.test": proxy.port}
        proxy.set_policy({"tcp_hosts": [f"{host}:{port}" for host, port in targets.items()]})
        for host, port in targets.items():
            with proxy.tunnel(port, host, tls=False) as client:
                assert client.recv(99) == b""
    assert [record["rule"] for record in proxy.records()] == ["egress_private_address", "egress_own_port"]
