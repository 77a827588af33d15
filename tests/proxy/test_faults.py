"""Each fault gives a defined, recorded answer, and never an unchecked request."""

import resource
import socket
import sys
import threading
from contextlib import ExitStack

import pytest

from tests.support.origin import eventually
from tests.support.proxy import RESOLVE, Proxy, exchange

RULE = "X-Egressguard-Rule"

# The proxy with a scanner that raises on one word, and with DNS that is dead or absent.
SABOTAGED = """
import os, signal, socket, sys, time
from egressguard.cli import main
from egressguard.content.secrets.scanner import Scanner
from egressguard.proxy import network

def scan_body(self, body, scan_body=Scanner.scan_body, **options):
    if b"boom" in body:
        raise RuntimeError(body)
    return scan_body(self, body, **options)

def getaddrinfo(host, *arguments, real=socket.getaddrinfo, **options):
    if isinstance(host, bytes):
        print("looked up", host.decode(), flush=True)
        time.sleep(2 if b"dead" in host else 0)
        if b"reloading" in host:
            block_and_reload()
            time.sleep(0.3)
        elif b"live" not in host:
            raise socket.gaierror
    return real("127.0.0.1", *arguments, **options)

def block_and_reload():
    with open(sys.argv[sys.argv.index("--policy") + 1], "a") as policy:
        policy.write("blocked_domains: [reloading.example]")
    os.kill(os.getpid(), signal.SIGHUP)

Scanner.scan_body, socket.getaddrinfo, network.RESOLVE_SECONDS = scan_body, getaddrinfo, 1
main()
"""


@pytest.fixture(scope="module")
def fragile(tmp_path_factory, ca):
    folder = tmp_path_factory.mktemp("fragile")
    policy = {"allowed_domains": ["origin.test:*", "*.example:*"], "private_hosts": ["127.0.0.1"]}
    command = [sys.executable, "-c", SABOTAGED, "serve", "--policy", folder / "policy.yaml", "--listen", "127.0.0.1:0"]
    command += ["--state-dir", folder / "state", *RESOLVE, "--upstream-ca", ca.ca, "--idle-timeout", "2"]
    command += ["--max-buffered-bytes", "100000", "--max-client-connections", "8"]
    with Proxy(folder, ca, policy, command=command) as proxy:
        yield proxy


def test_a_scanner_that_raises_refuses_the_request_and_quotes_none_of_it(fragile, origin):
    with fragile.client() as client:
        response = client.post(origin.url(), content=b"boom private")
        assert (response.status_code, response.headers[RULE], origin.connections) == (500, "internal_error", 0)
        assert client.post(origin.url(), content=b"fine").status_code == 200
    assert fragile.records(id=response.headers["X-Egressguard-Decision"], action="block")
    assert "boom" not in response.text + fragile.stderr + fragile.audit_file.read_text()


@pytest.mark.parametrize(
    ("host", "status", "error"), [("dead.example", 504, "dns_timeout"), ("no.example", 502, "dns_error")]
)
def test_a_failed_lookup_is_a_recorded_gateway_error(fragile, plain_origin, host, status, error):
    with fragile.client() as client:
        response = client.get(plain_origin.url(host=host))
    assert (response.status_code, response.headers["Proxy-Status"]) == (status, f"egressguard; error={error}")
    assert fragile.records("completed", id=response.headers["X-Egressguard-Decision"])[0]["error"]


def test_only_an_allowed_name_is_looked_up_and_only_once(fragile, plain_origin):
    with fragile.client() as client:
        assert client.get(plain_origin.url(host="live.refused")).status_code == 403
        assert client.post(plain_origin.url(host="live.body.example"), content=b"boom").status_code == 500
        assert [client.get(plain_origin.url(host="live.example")).status_code for _ in range(3)] == [200] * 3
    assert [line for line in fragile.stderr.splitlines() if "up live" in line] == ["looked up live.example"]


def test_a_reload_during_a_lookup_applies_to_that_request(fragile, plain_origin):
    with fragile.client() as client:
        response = client.get(plain_origin.url(host="reloading.example"))
    assert (response.headers[RULE], plain_origin.connections) == ("egress_blocked_domain", 0)


def test_a_server_that_hangs_is_a_504_and_a_closed_port_a_502(fragile, origin):
    origin.routes["/"] = lambda _: threading.Event().wait(10)
    with fragile.client() as client, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        responses = [client.get(origin.url()), client.get(f"http://origin.test:{closed.getsockname()[1]}/")]
    assert [response.status_code for response in responses] == [504, 502]
    errors = [fragile.records("completed", id=item.headers["X-Egressguard-Decision"])[0]["error"] for item in responses]
    assert errors == ["timed out after 2 seconds of silence", "can't connect: connection refused"]


@pytest.mark.parametrize(("alert", "cause"), [(40, "alert handshake failure"), (70, "neither TLS 1.2 nor 1.3")])
def test_a_failed_handshake_is_told_in_plain_words(fragile, alert, cause):
    def send_alert():
        with server.accept()[0] as peer:
            peer.recv(65536)
            peer.sendall(b"\x15\x03\x03\x00\x02\x02" + bytes([alert]))
            peer.recv(1)

    with socket.create_server(("127.0.0.1", 0)) as server, fragile.client() as client:
        threading.Thread(target=send_alert, daemon=True).start()
        response = client.get(f"https://origin.test:{server.getsockname()[1]}/")
    assert (response.status_code, response.headers["Proxy-Status"]) == (502, "egressguard; error=tls_protocol_error")
    assert response.text.endswith(f"{cause}\n")


def test_buffered_bodies_have_a_total_and_it_frees_up(fragile, plain_origin):
    def beside_a_hog():
        with fragile.tunnel(plain_origin.port, tls=False) as hog:
            hog.sendall(b"POST / HTTP/1.1\r\nHost: origin.test\r\nContent-Length: 90000\r\n\r\n" + bytes(80_000))
            client.get(plain_origin.url())  # if the hog's body comes second, it is the one that is refused
            return (response := client.post(plain_origin.url(), content=bytes(30_000))).is_error and response

    with fragile.client() as client:
        response = eventually(beside_a_hog)
        assert (response.status_code, response.headers[RULE]) == (503, "proxy_overloaded")
        assert eventually(lambda: client.post(plain_origin.url(), content=bytes(100_000)).is_success)


def test_a_client_s_connections_are_capped(fragile, plain_origin):
    request = f"GET {plain_origin.url()} HTTP/1.1\r\n\r\n".encode()
    with ExitStack() as stack:
        peers = [stack.enter_context(fragile.connect()) for _ in range(9)]
        response = exchange(peers[-1], request)
        assert (response.status, response.headers[RULE]) == (503, "proxy_overloaded")
    with fragile.client() as client:
        assert eventually(lambda: client.get(plain_origin.url()).is_success)


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_refuses_everything_until_there_is_room(start_proxy, origin):
    proxy = start_proxy()
    with proxy.client() as client:
        assert {client.get(origin.url()).status_code for _ in range(5)} == {200}
        eventually(lambda: len(proxy.records("completed")) == 5)
        limit = (proxy.audit_file.stat().st_size + 40, resource.RLIM_INFINITY)  # room for part of a record
        unlimited = resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, limit)
        response = client.get(origin.url())
        assert (response.status_code, response.headers[RULE], len(origin.requests)) == (500, "internal_error", 5)
        resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, unlimited)
        assert client.get(origin.url()).status_code == 200
    assert "audit log" in proxy.stderr
    assert proxy.records("log_resumed", refused=1)
    assert proxy.cli("verify").returncode == 0
