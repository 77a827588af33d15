"""Our HTTP/1.1 beside h11's, on seeded messages. Where both read a message, they must read the same one."""

from types import SimpleNamespace

import h11
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from egressguard.proxy.wire import heads
from egressguard.proxy.wire.http1 import Http1FromClient, Http1ToOrigin

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=200)
NEXT = b"GET /next HTTP/1.1\r\nHost: a\r\n\r\n"
NOISE = [b"", b" ", b"\t", b"\r", b"\n", b"\r\n", b"\0", b"\x0b", b":", b",", b";", b"0", b"f", b"-", b"\xff"]
NOISE += [b"\r\nContent-Length: 3", b"\r\nTransfer-Encoding: chunked", b"\r\n folded"]

names = st.sampled_from([b"Accept", b"x-a", b"X_b.c", b"!#$%&'*+^`|~"])
values = st.lists(st.sampled_from([b"a", b" ", b"\t", b":", b",", b'"', b"\xe9"]), max_size=6).map(b"".join)
chunks = st.lists(st.sampled_from([b"a", b"\r\n", b"\n\r\n", b"0\r\n\r\n", NEXT]), max_size=4)
piece_sizes = st.sampled_from([1, 2, 3, 7, 10_000])


@st.composite
def messages(draw, first_lines):
    lines = [draw(st.sampled_from(first_lines)), b"Host: a"]
    lines += [name + b":" + value for name, value in draw(st.lists(st.tuples(names, values), max_size=3))]
    pieces = draw(chunks)
    if draw(st.booleans()):
        body = b"".join(pieces)
        lines.append(b"Content-Length: %d" % len(body))
    else:
        lines.append(b"Transfer-Encoding: chunked")
        extension, trailer = draw(st.sampled_from([b"", b";a=b"])), draw(st.sampled_from([b"", b"X-Sum: 1\r\n"]))
        body = b"".join(b"%x%s\r\n%s\r\n" % (len(piece), extension, piece) for piece in pieces)
        body += b"0\r\n" + trailer + b"\r\n"
    return b"\r\n".join([*lines, b"", body])


@st.composite
def damaged(draw, originals):
    data = draw(originals)
    for _ in range(draw(st.integers(1, 2))):
        position = draw(st.integers(0, len(data)))
        data = data[:position] + draw(st.sampled_from(NOISE)) + data[position + draw(st.integers(0, 1)) :]
    return data


requests = messages([b"POST / HTTP/1.1", b"GET /a?b=c HTTP/1.1", b"M-SEARCH * HTTP/1.1"])
responses = messages([b"HTTP/1.1 200 OK", b"HTTP/1.1 404 Not Found", b"HTTP/1.1 500", b"HTTP/1.1 200 "])


def ignore(*_):
    pass


def feed(make_connection, data, size):
    link = SimpleNamespace(pause=ignore, resume=ignore, close=ignore)
    connection = make_connection(link)
    for start in range(0, len(data), size):
        link.receiver.received(data[start : start + size])
    return connection


def comparable(fields):
    """h11 gives names, and the value of Transfer-Encoding, in lower case."""
    return [(name.lower(), value.lower()) for name, value in fields]


def is_more(rest):
    """After a response, it matters only whether anything but a stray line end follows."""
    return bool(rest.strip(b"\r\n"))


def our_request(data, size):
    seen = []
    listener = SimpleNamespace(on_request=lambda _, head: seen.append(head), on_malformed=ignore)
    connection = feed(lambda link: Http1FromClient(link, listener), data, size)
    if not seen or not connection.stream.is_complete:
        return None
    [head] = seen
    return (head.method, head.target), comparable(head.fields), connection.stream.take(), bytes(connection.buffer)


def our_response(data, size):
    def connect(link):
        connection = Http1ToOrigin(link, ignore)
        connection.open_stream()
        return connection

    connection = feed(connect, data, size)
    stream = connection.stream
    if not stream.is_complete:
        return None
    return stream.head.status, stream.take(), is_more(connection.buffer)


def read_by_h11(connection, data):
    connection.receive_data(data)
    events = []
    try:
        while not events or not isinstance(events[-1], h11.EndOfMessage):
            events.append(connection.next_event())
            if events[-1] in (h11.NEED_DATA, h11.PAUSED):
                return None
    except h11.RemoteProtocolError:
        return None
    body = b"".join(event.data for event in events if isinstance(event, h11.Data))
    return events[0], body, connection.trailing_data[0]


def their_request(data):
    read = read_by_h11(h11.Connection(h11.SERVER), data)
    if read is None:
        return None
    head, body, rest = read
    return (head.method, head.target), comparable(head.headers), body, rest


def their_response(data):
    connection = h11.Connection(h11.CLIENT)
    connection.send(h11.Request(method="GET", target="/", headers=[("Host", "a")]))
    read = read_by_h11(connection, data)
    if read is None:
        return None
    head, body, rest = read
    return head.status_code, body, is_more(rest)


@SEEDED
@given(requests, responses, piece_sizes, st.sampled_from([b"", NEXT, b"HTTP/1.1 200 OK\r\n\r\nmore"]))
def test_a_valid_message_is_read_as_h11_reads_it(request, response, size, following):
    assert our_request(request + following, size) == their_request(request + following) is not None
    assert our_response(response + following, size) == their_response(response + following) is not None


@SEEDED
@given(damaged(requests), damaged(responses), piece_sizes)
def test_a_damaged_message_is_refused_by_one_or_read_alike_by_both(request, response, size):
    for ours, theirs in [
        (our_request(request + NEXT, size), their_request(request + NEXT)),
        (our_response(response, size), their_response(response)),
    ]:
        assert ours is None or theirs is None or ours == theirs


# With this many, a pattern that backtracks never ends, and one that doesn't takes milliseconds.
SPACES = b" " * 2_000_000


@pytest.mark.parametrize(
    "block",
    [
        b"GET / HTTP/1.1\r\nX:" + SPACES + b"\0\r\n\r\n",
        b"GET / HTTP/1.1\r\nX: a" + SPACES + b"\0\r\n\r\n",
        b"GET" + SPACES + b"\r\n\r\n",
        b"GET http://" + b"a" * len(SPACES) + b"\r\n\r\n",
    ],
    ids=["before a value", "after a value", "after the method", "in the host"],
)
def test_a_request_s_head_is_refused_without_backtracking(block):
    with pytest.raises(ValueError, match="not valid HTTP"):
        heads.read_request_head(block)


def test_a_response_s_head_is_read_without_backtracking():
    with pytest.raises(ValueError, match="not valid HTTP"):
        heads.read_response_head(b"HTTP/1.1 200" + SPACES + b"\rx\r\n\r\n", answers_head=False)
    head, _, _ = heads.read_response_head(b"HTTP/1.1 200\r\nX:" + SPACES + b"\0\r\nY: 1\r\n\r\n", answers_head=False)
    assert head.fields == [(b"Y", b"1")]
