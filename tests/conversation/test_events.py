import asyncio
import json
import re
from unittest.mock import AsyncMock, Mock

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from egressguard.content.errors import Unreadable
from egressguard.conversation.reply_filter import ReplyFilter
from egressguard.gate.calls import Refused
from egressguard.protocols.events import ServerSentEvents
from egressguard.protocols.http import WRITTEN, ResponseHead
from egressguard.protocols.models.anthropic import Anthropic
from egressguard.protocols.models.base import Ruling
from egressguard.protocols.models.chat import Chat
from egressguard.protocols.models.responses import Responses
from tests.support import replies

TEXT = st.text(st.characters(exclude_categories=()), max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
)
OBJECTS = st.dictionaries(TEXT, VALUES, max_size=3).map(lambda value: json.dumps(value).encode())


def read(pieces):
    framing = ServerSentEvents()
    try:
        return [(repr(event.data), event.name, event.raw) for piece in pieces for event in framing.feed(piece)]
    except Unreadable as error:
        return str(error)


@pytest.mark.parametrize("name", [b"", b"event: response.done\n"])
@given(data=OBJECTS, tail=st.sampled_from([b"", b" ", b"\r", b"\rdata: {}", b"}", b"\xff"]))
@example(data=b'{"type": "text", "type": "tool_use"}', tail=b"")
@example(data=b'{"half of a pair": "\\ud83d"}', tail=b"")
@example(data=b'{"deep": %s}' % (b"[" * 300 + b"]" * 300), tail=b"")
def test_an_event_reads_the_same_whole_and_in_pieces(name, data, tail):
    event = b"%sdata: %s%s\n\n" % (name, data, tail)
    assert read([event]) == read([event[:1], event[1:]])


PARTS = [
    "Some words, and then some more words. ",
    replies.Call("Bash", {"command": "ls"}),
    replies.Call("Refused", {}),
    "And the last few words.",
]
STREAMS = {
    Anthropic: replies.sse(replies.anthropic_events(PARTS)),
    Responses: replies.sse(replies.openai_response_events(PARTS)),
    Chat: replies.sse(replies.chat_events(PARTS), named=False),
}
# Each makes an event that was only words into something else, or nearly so.
EDITS = [
    (b"data: {", b'data: {"error": "x", '),
    (b"data: {", b'data: {"type": "message_stop", '),
    (b"}\n", b', "type": "error"}\n'),
    (b'"delta": {', b'"delta": {"type": "input_json_delta", '),
    (b'"}', b'", "type": "input_json_delta", "partial_json": "{"}'),
    (b'"}', b'", "tool_calls": [{"name": "x"}]}'),
    (b'"}', b'\xff"}'),
    (b'"}', b'\\ud83d"}'),
    (b'"model": "', b'"model": "other'),
    (b'index": ', b'index": 1'),
    (b'"finish_reason": null', b'"finish_reason": "stop"'),
    (b"data: ", b"event: error\ndata: "),
    (b"event: ", b"event: error\nid: "),
    (b"\n\n", b"\n"),
    (b"\n\n", b"\ndata: {}\n\n"),
    (b"\n", b"\r\n"),
]


async def relayed(format, pieces, *, knows_words):
    """All that the client gets, how the reply ends, and how many pieces went on without being taken."""

    async def judge(call):
        return Ruling(refusal="no" * (call.name == "Refused"))

    def refuse(call, cause):
        raise Refused(cause)

    reply, onward, gate, call = format(judge), AsyncMock(), Mock(), Mock()
    if not knows_words:
        reply.take_words = lambda name, text: False
    sent, ending, at_once = [], None, 0
    onward.write = lambda data: sent.append(data) or WRITTEN
    gate.refuse = refuse
    call.enforced.secrets.max_body_bytes, call.check.secrets.scanner.mask = 1 << 20, str
    head = ResponseHead(b"HTTP/1.1", [(b"content-type", b"text/event-stream")], 200)
    settle_up = AsyncMock(side_effect=lambda: setattr(reply, "is_unsettled", False))
    reading = ReplyFilter(onward, gate, call, reply, head, enforces=True, settle_up=settle_up)
    try:
        await reading.start()
        for piece in pieces:
            writing = reading.write(piece)
            at_once += writing is WRITTEN
            await writing
        await reading.end(())
    except Refused as refused:
        ending = refused.refusal
    sent = [re.sub(rb"_egressguard\w+", b"", data) for data in sent]  # the ids that we make up
    return (sent, ending, reply.usage, reply.heartbeat().data), at_once


@pytest.mark.parametrize("format", STREAMS)
def test_plain_words_need_no_task(format):
    assert asyncio.run(relayed(format, STREAMS[format], knows_words=True))[1] > 0


@pytest.mark.parametrize("format", STREAMS)
@given(data=st.data())
def test_a_reply_ends_the_same_whether_or_not_its_words_are_known_by_their_shape(format, data):
    pieces = list(STREAMS[format])
    places = st.integers(0, len(pieces) - 1)
    for source, target in data.draw(st.lists(st.tuples(places, places), max_size=3)):
        pieces.insert(target, pieces[source])
    for place, edit in data.draw(st.lists(st.tuples(places, st.sampled_from(EDITS)), max_size=2)):
        pieces[place] = pieces[place].replace(*edit)
    quick, full = (asyncio.run(relayed(format, pieces, knows_words=knows))[0] for knows in (True, False))
    assert quick == full
