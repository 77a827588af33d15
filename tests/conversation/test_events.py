import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from egressguard.content.errors import Unreadable
from egressguard.protocols.events import ServerSentEvents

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
