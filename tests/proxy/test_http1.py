"""HTTP/1 as clients and origins really speak it, and as they should not."""

import gzip
import hashlib
import os
import socket
import struct
import threading
from contextlib import ExitStack
from http.client import parse_headers

import httpx
import pytest

from tests.support.origin import eventually
from tests.support.proxy import exchange
from tests.support.tokens import fake

POST = b"POST / HTTP/1.1\r\nHost: origin.test\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"
GET = b"GET / HTTP/1.1\r\nHost: origin.test\r\n\r\n"


def raw_reply(data, close=False):
    def route(handler):
        handler.wfile.write(data)
        handler.close_connection = close

    return route


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"SSH-2.0-OpenSSH_9.2\r\n", 400),
        (b"\x00\x1c\xab\xcd\x01\x00\x00\x01", 400),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
        (b"GET /a b HTTP/1.1\r\n\r\n", 400),
        (b"GET /a#b HTTP/1.1\r\nHost: origin.test\r\n\r\n", 400),
        (b"CONNECT other.test:443 HTTP/1.1\r\n\r\n", 400),
        (POST + b"no colon\r\n\r\n", 400),
        (POST + b"X-Folded: a\r\n b\r\n\r\n", 400),
        (POST + b"X-Bare: a\rb\r\n\r\n", 400),
        (POST + b"Content-Length: -1\r\n\r\n", 400),
        (POST + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
        (POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", 400),
        (POST + b"Content-Encoding: gzip\r\nContent-Length: 3\r\n\r\nabc", 400),
        (POST + b"Content-Encoding: rot13\r\nContent-Length: 3\r\n\r\nabc", 400),
        (CHUNKED + b"zz\r\n", 400),
        (CHUNKED + b"0\r\nX-Long: " + b"a" * 100_000, 400),
        (POST + b"X-Long: " + b"a" * 100_000, 413),
        (POST + b"X-Many: a\r\n" * 10_000 + b"\r\n", 413),
        (POST + b"Content-Length: 999999999999\r\n\r\n", 413),
    ],
    ids=lambda value: repr(value[-24:]) if isinstance(value, bytes) else value,
)
def test_a_malformed_request_gets_a_4xx_and_a_record_while_others_carry_on(proxy, plain_origin, sent, status):
    with proxy.tunnel(plain_origin.port, tls=False) as peer:
        response = exchange(peer, sent)
    assert response.status == status
    assert proxy.records(id=response.headers["X-Egressguard-Decision"], action="block")
    assert plain_origin.connections == 0
    with proxy.client() as client:
        assert client.get(plain_origin.url()).status_code == 200


@pytest.mark.parametrize(
    "framing", [b"Content-Length: 5000000", b"Transfer-Encoding: chunked", b"Content-Length: 9\r\nExpect: 100-continue"]
)
def test_a_refused_upload_is_answered_before_it_is_sent(proxy, origin, framing):
    with proxy.tunnel(origin.port, "other.test") as peer:
        peer.sendall(b"PUT / HTTP/1.1\r\nHost: other.test\r\n" + framing + b"\r\n\r\n")
        assert peer.recv(4096).startswith(b"HTTP/1.1 403")


def test_a_client_that_sends_everything_first_still_reads_its_refusal(proxy, origin):
    with proxy.client() as client:
        assert client.put(origin.url(host="other.test"), content=bytes(20_000_000)).status_code == 403


def test_expect_continue_is_answered(proxy, origin):
    with proxy.tunnel(origin.port) as peer:
        peer.sendall(POST + b"Content-Length: 2\r\nExpect: 100-continue\r\n\r\n")
        assert peer.recv(4096) == b"HTTP/1.1 100 Continue\r\n\r\n"
        assert exchange(peer, b"hi").status == 200
    assert origin.requests[0].body == b"hi"


def test_pipelined_requests_are_each_judged_and_answered_in_order(proxy, origin):
    refused = f"GET /{fake('github_token')} HTTP/1.1\r\nHost: origin.test\r\n\r\n".encode()
    with proxy.tunnel(origin.port) as peer, peer.makefile("rb") as answers:
        peer.sendall((GET + GET + refused) * 5)
        statuses = []
        for _ in range(15):
            statuses.append(int(answers.readline().split()[1]))
            answers.read(int(parse_headers(answers)["Content-Length"]))
    assert statuses == [200, 200, 403] * 5
    assert len(origin.requests) == 10


def test_request_trailers_are_scanned_and_forwarded(proxy, origin):
    with proxy.tunnel(origin.port) as peer:
        assert exchange(peer, CHUNKED + b"2\r\nhi\r\n0\r\nX-Sum: 12\r\n\r\n").read() == b"ok"
        leaking = CHUNKED + b"2\r\nhi\r\n0\r\nX-Sum: " + fake("github_token").encode() + b"\r\n\r\n"
        assert exchange(peer, leaking).headers["X-Egressguard-Rule"] == "secret_in_egress"
    [received] = origin.requests
    assert (received.body, received.trailers["X-Sum"]) == (b"hi", "12")


def test_response_trailers_arrive(proxy, origin):
    answer = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nx-sum: 12\r\n\r\n"
    origin.routes["/"] = raw_reply(answer)
    with proxy.tunnel(origin.port) as peer, peer.makefile("rb") as reader:
        peer.sendall(GET)
        assert reader.read(len(answer)) == answer


@pytest.mark.parametrize(
    ("answer", "close", "status", "body"),
    [
        (
            b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" * 2 + b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi",
            False,
            200,
            b"hi",
        ),
        (b"HTTP/1.1 304 Not Modified\r\nTransfer-Encoding: chunked\r\n\r\n", False, 304, b""),
        (b"HTTP/1.0 200 OK\r\n\r\nuntil the end", True, 200, b"until the end"),
    ],
    ids=["103", "304", "no length"],
)
def test_unusual_responses_arrive(proxy, origin, answer, close, status, body):
    origin.routes["/"] = raw_reply(answer, close)
    with proxy.client() as client:
        assert [(r.status_code, r.content) for r in (client.get(origin.url()) for _ in range(2))] == [
            (status, body)
        ] * 2


@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: 2\r\nContent-Length: 2\r\n\r\nhi",
        b"Content-Length: 002\r\n\r\nhi",
        b"Content-Length : 2\r\nNot a name: x\r\n\r\nhi",
        b"Content-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n" * 2 + b"\r\n2\r\nhi\r\n0\r\n\r\n",
    ],
)
def test_a_sloppy_response_head_is_repaired(proxy, origin, rest):
    origin.routes["/"] = raw_reply(b"HTTP/1.1 200 OK\r\n" + rest)
    with proxy.client() as client:
        responses = [client.get(origin.url()) for _ in range(2)]
    assert [response.content for response in responses] == [b"hi"] * 2
    assert ("Content-Length" in responses[0].headers) != ("Transfer-Encoding" in responses[0].headers)


def test_a_response_with_two_lengths_is_a_502(proxy, origin):
    origin.routes["/"] = raw_reply(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nhi")
    with proxy.client() as client:
        assert client.get(origin.url()).status_code == 502


@pytest.mark.parametrize(("rest", "path"), [("", "/"), ("?a=1", "/?a=1"), ("//a", "//a"), ("/é?q=é", "/é?q=é")])
def test_a_plain_url_arrives_as_its_path(proxy, plain_origin, rest, path):
    with proxy.connect() as peer:
        assert exchange(peer, f"GET {plain_origin.url(rest)} HTTP/1.1\r\n\r\n".encode()).status == 200
    assert plain_origin.requests[0].path.encode("latin-1") == path.replace("//", "/").encode()  # as http.server has it


@pytest.mark.parametrize("hangs_up", [False, True])
def test_an_origin_s_early_refusal_of_an_upload_arrives_and_holds_up_nothing(proxy, ca, hangs_up):
    def refuse_uploads():
        for _ in range(3):
            peer = listener.accept()[0]
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            peer = stack.enter_context(ca.server_context().wrap_socket(peer, server_side=True))
            peer.recv(1)
            peer.sendall(b"HTTP/1.1 413 Too large\r\nContent-Length: 2\r\n\r\nno")
            if hangs_up:
                peer.close()

    with ExitStack() as stack, socket.create_server(("127.0.0.1", 0)) as listener, proxy.client() as client:
        threading.Thread(target=refuse_uploads, daemon=True).start()
        url = f"https://origin.test:{listener.getsockname()[1]}/"
        assert [client.put(url, content=b"a line\n" * 1_500_000, timeout=8).text for _ in range(3)] == ["no"] * 3


def test_an_origin_that_accepts_an_upload_before_reading_it_gets_it_whole(proxy, ca):
    def accept_then_read():
        peer = listener.accept()[0]
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with ca.server_context().wrap_socket(peer, server_side=True) as peer, peer.makefile("rb") as stream:
            stream.readline()
            peer.sendall(b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n")
            while stream.readline().strip():
                pass
            whole.append(stream.read(len(body)) == body)

    body, whole = b"".join(b"line %d\n" % number for number in range(1_500_000)), []
    with socket.create_server(("127.0.0.1", 0)) as listener, proxy.client() as client:
        threading.Thread(target=accept_then_read, daemon=True).start()
        assert client.put(f"https://origin.test:{listener.getsockname()[1]}/", content=body).status_code == 202
        assert eventually(lambda: whole) == [True]


@pytest.mark.parametrize(
    "answer",
    [b"", b"not HTTP\r\n\r\n", b"HTTP/1.1 200 OK\r\nX: " + b"a" * 400_000, b"HTTP/1.1 101 OK\r\nUpgrade: raw\r\n\r\n"],
    ids=["silence", "garbage", "endless head", "upgrade"],
)
def test_an_origin_without_a_proper_answer_is_a_recorded_502(proxy, origin, answer):
    origin.routes["/"] = raw_reply(answer, close=True)
    with proxy.client() as client:
        response = client.post(origin.url(), headers={"Upgrade": "raw", "Connection": "upgrade"})
    assert response.status_code == 502
    assert "upgrade" not in str(origin.requests[0].headers).lower()
    assert proxy.records("completed", id=response.headers["X-Egressguard-Decision"])[0]["error"]


@pytest.mark.parametrize("framing", [b"Content-Length: 9\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n9\r\n", b"\r\n"])
def test_a_response_cut_by_a_reset_never_looks_complete(proxy, plain_origin, framing):
    seen = threading.Event()

    def reset(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n" + framing + b"half")
        seen.wait(20)
        handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        handler.close_connection = True

    plain_origin.routes["/"] = reset
    with proxy.client() as client, client.stream("GET", plain_origin.url()) as response:
        seen.set()
        with pytest.raises(httpx.TransportError):
            response.read()
    assert eventually(lambda: proxy.records("completed"))[0]["error"]


def test_a_kept_alive_connection_that_the_origin_drops_is_replaced(proxy, origin):
    def drop_once(handler):
        del origin.routes["/drop"]
        handler.close_connection = True

    origin.routes["/drop"] = drop_once
    with proxy.client() as client:
        assert [client.get(origin.url(path)).status_code for path in ("/", "/drop")] == [200, 200]


def test_an_event_arrives_while_its_stream_stays_open(proxy, origin):
    origin.routes["/"] = raw_reply(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n9\r\ndata: 1\n\n\r\n")
    with proxy.client() as client, client.stream("GET", origin.url()) as response:
        assert next(response.iter_raw()) == b"data: 1\n\n"


def test_a_download_waits_for_its_reader_and_keeps_its_length(proxy, origin):
    block, blocks, written = os.urandom(1 << 20), 64, []

    def download(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (blocks << 20))
        for _ in range(blocks):
            written.append(handler.wfile.write(block))

    origin.routes["/big"] = download
    with proxy.client() as client, client.stream("GET", origin.url("/big")) as response:
        for _ in range(100):  # the proxy's loop turns many times while the download's reader does nothing
            client.get(origin.url())
        assert len(written) < blocks // 2
        assert response.headers["Content-Length"] == str(blocks << 20)
        assert hashlib.sha256(response.read()).digest() == hashlib.sha256(block * blocks).digest()


def test_a_head_request_and_a_compressed_response_pass_unchanged(proxy, origin):
    packed = gzip.compress(b"text")
    origin.routes["/"] = lambda handler: handler.reply(packed, headers={"Content-Encoding": "gzip"})
    with proxy.client() as client:
        assert client.head(origin.url(host="other.test")).status_code == 403
        assert client.head(origin.url()).headers["Content-Length"] == str(len(packed))
        with client.stream("GET", origin.url()) as response:
            assert b"".join(response.iter_raw()) == packed


def test_the_listener_answers_a_health_check_without_a_record(proxy):
    assert httpx.get(f"{proxy.url}/healthz", trust_env=False).json() == {"status": "ok"}
    assert proxy.records() == []


def test_a_post_that_offers_h2c_keeps_its_body_as_javas_client_sends_it(proxy, origin):
    offer = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n"
    with proxy.tunnel(origin.port) as peer:
        assert exchange(peer, POST + offer + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n").status == 200
    assert (origin.requests[0].body, "h2c" in str(origin.requests[0].headers)) == (b"hi", False)


def test_an_unknown_method_and_bare_line_feeds_are_understood(proxy, origin):
    with proxy.tunnel(origin.port) as peer:
        assert exchange(peer, b"FROBNICATE / HTTP/1.1\nHost: origin.test\nContent-Length: 2\n\nhi").status == 200
    assert (origin.requests[0].method, origin.requests[0].body) == ("FROBNICATE", b"hi")


@pytest.mark.parametrize("cut", range(1, 9))
def test_a_request_that_follows_a_chunked_one_is_judged_wherever_the_packets_part(proxy, origin, cut):
    first = CHUNKED + b"4\r\n\r\n\r\n\r\n0\r\n\r\n"
    with proxy.tunnel(origin.port) as peer, peer.makefile("rb") as answers:
        peer.sendall(first[:-cut])
        httpx.get(f"{proxy.url}/healthz", trust_env=False)  # so that the proxy has read that much
        peer.sendall(first[-cut:] + GET.replace(b"origin.test", b"other.test"))
        statuses = []
        for _ in range(2):
            statuses.append(int(answers.readline().split()[1]))
            answers.read(int(parse_headers(answers)["Content-Length"]))
    assert (statuses, [request.body for request in origin.requests]) == ([200, 403], [b"\r\n\r\n"])


@pytest.mark.parametrize("good_chunks", [b"", b"1\r\na\r\n"])
def test_a_bad_chunk_size_is_one_record(proxy, plain_origin, good_chunks):
    with proxy.tunnel(plain_origin.port, tls=False) as peer:
        assert exchange(peer, CHUNKED + good_chunks + b"zz\r\n").status == 400
    assert [record["rule"] for record in proxy.records()] == ["request_unreadable"]


@pytest.mark.parametrize("second", [b"Content-Length: 5\r\n\r\nextra", b"Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n"])
def test_what_follows_a_chunked_response_is_dropped_with_its_connection(proxy, origin, second):
    first = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"
    origin.routes["/two"] = raw_reply(first + b"HTTP/1.1 200 OK\r\n" + second)
    with proxy.client() as client:
        assert [client.get(origin.url(path)).text for path in ("/two", "/")] == ["hi", "ok"]
    assert origin.connections == 2
