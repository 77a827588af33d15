"""HTTP/2, which only clients that offer nothing else get: gRPC with grpcio, and raw frames."""

import queue
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import grpc
import h2.config
import h2.connection
import h2.events
import pytest
from h2.errors import ErrorCodes
from hyperframe.frame import GoAwayFrame, RstStreamFrame, SettingsFrame

from egressguard.sessions.reporter import REPORT_HOST
from tests.support.origin import eventually
from tests.support.tokens import fake


@pytest.fixture
def service(proxy, ca, request):
    """An indirect parameter gives the server's options."""
    received, sent = [], []

    def echo(message, _context):
        received.append(message)
        return message

    def chat(messages, context):
        yield b"welcome"
        for message in messages:
            yield echo(message, context)

    def flood(_message, _context):
        for number in range(200):
            sent.append(number)
            yield bytes(500_000)

    def whoami(_message, context):
        context.set_compression(grpc.Compression.Gzip)
        return dict(context.invocation_metadata())["authorization"].encode() * 20

    handlers = {
        "Whoami": grpc.unary_unary_rpc_method_handler(whoami),
        "Echo": grpc.unary_unary_rpc_method_handler(echo),
        "Fail": grpc.unary_unary_rpc_method_handler(lambda _, context: context.abort(grpc.StatusCode.NOT_FOUND, "no")),
        "Chat": grpc.stream_stream_rpc_method_handler(chat),
        "Flood": grpc.unary_stream_rpc_method_handler(flood),
    }
    served = [grpc.method_handlers_generic_handler("t", handlers)]
    server = grpc.server(ThreadPoolExecutor(8), served, options=getattr(request, "param", ()))
    port = server.add_secure_port(
        "127.0.0.1:0", grpc.ssl_server_credentials([(ca.key.read_bytes(), ca.cert.read_bytes())])
    )
    server.start()
    options = [("grpc.http_proxy", proxy.url), ("grpc.http2.bdp_probe", 0)]
    with grpc.secure_channel(
        f"origin.test:{port}", grpc.ssl_channel_credentials(proxy.ca_file.read_bytes()), options
    ) as channel:
        echoing = channel.unary_unary("/t/Echo")
        yield SimpleNamespace(channel=channel, received=received, sent=sent, echo=echoing, server=server, port=port)
    server.stop(0)


@contextmanager
def chatting(channel):
    """A function that sends one message on a two-way stream and returns the reply."""
    outbox = queue.Queue()
    replies = channel.stream_stream("/t/Chat")(iter(outbox.get, None), timeout=10)
    try:
        assert next(replies) == b"welcome"
        yield lambda message: outbox.put(message) or next(replies)
    finally:
        outbox.put(None)


@pytest.mark.parametrize("message", [b"hello", b"", b"large " * 500_000], ids=["small", "empty", "past the window"])
def test_a_unary_call(service, message):
    assert service.echo(message, timeout=30) == message


def test_many_calls_on_one_channel(service):
    assert all(service.echo(b"%d" % number, timeout=30) == b"%d" % number for number in range(600))


def test_the_origin_s_status_arrives(service):
    with pytest.raises(grpc.RpcError) as error:
        service.channel.unary_unary("/t/Fail")(b"", timeout=30)
    assert (error.value.code(), error.value.details()) == (grpc.StatusCode.NOT_FOUND, "no")


@pytest.mark.parametrize(
    "compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip, grpc.Compression.Deflate]
)
def test_a_call_with_a_secret_is_denied_with_the_reason(service, compression):
    with pytest.raises(grpc.RpcError) as error:
        service.echo(b"padding " * 200 + fake("github_token").encode(), timeout=30, compression=compression)
    assert error.value.code() is grpc.StatusCode.PERMISSION_DENIED
    assert "secret_in_egress" in error.value.details()
    assert service.received == []


def test_a_two_way_stream_flows_until_a_message_has_a_secret(service):
    outbox = queue.Queue()
    replies = service.channel.stream_stream("/t/Chat")(iter(outbox.get, None), timeout=30)
    assert next(replies) == b"welcome"
    for message in (b"one", b"two"):
        outbox.put(message)
        assert next(replies) == message
    outbox.put(fake("github_token").encode())
    with pytest.raises(grpc.RpcError) as error:
        next(replies)
    outbox.put(None)
    assert error.value.code() is grpc.StatusCode.PERMISSION_DENIED
    assert service.received == [b"one", b"two"]


def test_a_slow_reader_holds_back_its_own_stream_and_no_other(service):
    replies = service.channel.unary_stream("/t/Flood")(b"", timeout=60)
    next(replies)
    for _ in range(200):
        assert service.echo(b"meanwhile", timeout=30) == b"meanwhile"
    assert len(service.sent) < 50
    assert sum(1 for _ in replies) == 199


def test_a_stream_goes_on_while_its_origin_shuts_down_gracefully(service):
    with chatting(service.channel) as say:
        service.server.stop(30)
        assert [say(b"still here") for _ in range(20)] == [b"still here"] * 20


@pytest.mark.parametrize(
    "service",
    [
        # Overload protection also counts finished streams until they are freed, so it refuses any client at times.
        [("grpc.max_concurrent_streams", 2), ("grpc.http.overload_protection", 0)],
        [("grpc.max_connection_age_ms", 200)],
    ],
    ids=["few streams", "short-lived connections"],
    indirect=True,
)
def test_every_call_arrives_once_whatever_the_origin_s_limits(service):
    messages = [b"%d" % number for number in range(200)]
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda message: service.echo(message, timeout=30), messages)) == messages
    assert sorted(service.received) == sorted(messages)


def test_a_stream_whose_origin_dies_is_unavailable(service):
    with chatting(service.channel) as say, pytest.raises(grpc.RpcError) as error:
        service.server.stop(0).wait()
        say(b"anyone?")
    assert error.value.code() is grpc.StatusCode.UNAVAILABLE


def test_masking_a_credential_reads_compressed_replies_and_delays_none(proxy, service, real_values):
    real = real_values["REAL_TOKEN"].encode()
    metadata = [("authorization", proxy.lend_credential())]
    assert service.channel.unary_unary("/t/Whoami")(b"", metadata=metadata, timeout=30) == b"*" * len(real) * 20
    with chatting(service.channel) as say:
        assert say(b"ends like the value: " + real[:2]).endswith(real[:2])


def test_a_stream_to_the_report_endpoint_goes_nowhere(proxy):
    trust = grpc.ssl_channel_credentials(proxy.ca_file.read_bytes())
    channel = grpc.secure_channel(f"{REPORT_HOST}:443", trust, [("grpc.http_proxy", proxy.url)])
    with channel, pytest.raises(grpc.RpcError, match="request_unreadable"), chatting(channel):
        pass
    assert [record["action"] for record in proxy.records()] == ["block"]


class RawHttp2:
    def __init__(self, proxy, origin):
        self.peer = proxy.tunnel(origin.port, alpn=["h2"])
        self.authority = f"origin.test:{origin.port}"
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(validate_outbound_headers=False))
        self.h2.initiate_connection()

    def send(self, body, *, path="/", trailers=None, authority=None, then=b""):
        stream = self.h2.get_next_available_stream_id()
        head = {":method": "POST", ":scheme": "https", ":authority": authority or self.authority, ":path": path}
        self.h2.send_headers(stream, list(head.items()))
        self.h2.send_data(stream, body, end_stream=not trailers)
        if trailers:
            self.h2.send_headers(stream, trailers, end_stream=True)
        self.peer.sendall(self.h2.data_to_send() + then)

    def request(self, body, **options):
        """The response's status, or None if the connection is ended instead."""
        self.send(body, **options)
        self.h2._frame_dispatch_table[GoAwayFrame] = lambda frame: ([], [frame])
        while data := self.peer.recv(65536):
            for event in self.h2.receive_data(data):
                if isinstance(event, h2.events.ResponseReceived):
                    return int(dict(event.headers)[b":status"])
                if isinstance(event, GoAwayFrame):
                    self.goodbye = event
                    return None
        return None


@pytest.mark.parametrize("trailers", [None, [("x-sum", "1")]])
def test_a_body_without_a_length_is_framed_for_an_http1_origin(proxy, origin, trailers):
    smuggled = b"GET /unseen HTTP/1.1\r\nHost: origin.test\r\n\r\n"
    client = RawHttp2(proxy, origin)
    assert [client.request(smuggled, trailers=trailers) for _ in range(2)] == [200, 200]
    assert [(request.path, request.body) for request in origin.requests] == [("/", smuggled)] * 2


def test_trailers_authority_and_path_are_checked(proxy, origin):
    client = RawHttp2(proxy, origin)
    assert client.request(b"", trailers=[("x-note", fake("github_token"))]) == 403
    assert client.request(b"", authority="other.test") == 403
    assert client.request(b"", path="/ HTTP/1.1") == 400
    assert client.request(b"", path="/\r\nX: y") in (400, None)
    assert origin.connections == 0
    assert eventually(lambda: len(proxy.records(action="block")) == 3)


@pytest.mark.parametrize(
    "refusal", [GoAwayFrame(last_stream_id=0), RstStreamFrame(1, error_code=ErrorCodes.REFUSED_STREAM)]
)
def test_a_request_that_the_origin_did_not_take_is_handed_back_as_safe_to_retry(proxy, ca, refusal):
    context = ca.server_context()
    context.set_alpn_protocols(["h2"])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = RawHttp2(proxy, SimpleNamespace(port=listener.getsockname()[1]))
        client.send(b"")
        with context.wrap_socket(listener.accept()[0], server_side=True) as peer:
            peer.recv(65536)
            peer.sendall(SettingsFrame().serialize() + refusal.serialize())
            events = []
            while not (resets := [event for event in events if isinstance(event, h2.events.StreamReset)]):
                events = client.h2.receive_data(client.peer.recv(65536) or pytest.fail("the connection ended"))
    assert resets[0].error_code == ErrorCodes.REFUSED_STREAM
    assert proxy.records("completed", error="the origin did not take the request")


def test_a_client_that_says_goodbye_still_gets_its_answer(proxy, origin):
    client = RawHttp2(proxy, origin)
    assert client.request(b"", then=GoAwayFrame().serialize()) == 200


def test_a_draining_proxy_tells_a_busy_client_to_move_on(start_proxy, origin):
    release = threading.Event()
    origin.routes["/held"] = lambda handler: release.wait(30) and handler.reply()
    proxy = start_proxy()
    client = RawHttp2(proxy, origin)
    client.send(b"", path="/held")
    eventually(lambda: origin.requests)
    proxy.process.terminate()
    eventually(lambda: client.request(b"") is None)
    release.set()
    assert (client.goodbye.error_code, client.goodbye.last_stream_id) == (0, 2**31 - 1)


def test_a_client_that_offers_both_gets_http1(proxy, origin):
    with proxy.tunnel(origin.port, alpn=["h2", "http/1.1"]) as peer:
        assert peer.selected_alpn_protocol() == "http/1.1"
