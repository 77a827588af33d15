"""JSON with too many values is refused before any of them is built, whoever wrote it."""

import gzip
import json
import tracemalloc

import pytest

from egressguard.content.decoding.json_text import MAX_JSON_VALUES, opaque_test, parse_json
from egressguard.content.errors import TooLarge
from egressguard.protocols.events import Framing, JsonArray, ServerSentEvents, load_unambiguous
from egressguard.tools.arguments.flatten import Arguments

BOMB = b'{"messages":[' + b"{}," * MAX_JSON_VALUES + b"{}]}"
READERS = {
    "a request": lambda: load_unambiguous(BOMB, "it"),
    "a request in UTF-16": lambda: load_unambiguous(('["\u2200",' + BOMB.decode() + "]").encode("utf-16-le"), "it"),
    "a body with opaque fields": lambda: opaque_test(BOMB, ["messages.*"])(0, 1),
    "a message": lambda: list(Framing().feed(BOMB)),
    "an event": lambda: list(ServerSentEvents().feed(b"data: " + BOMB + b"\n\n")),
    "an element": lambda: list(JsonArray().feed(b"[" + BOMB)),
    "a call's arguments": lambda: Arguments.of_call(BOMB),
}


@pytest.mark.parametrize("reader", READERS)
def test_no_value_is_built(reader):
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge, match=f"more than {MAX_JSON_VALUES} values"):
            READERS[reader]()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 12 * len(BOMB)  # the values would take more than 20 times its size


@pytest.mark.parametrize("value", [0, "\\", '",[{'])
def test_the_limit_is_exact_and_what_a_string_holds_does_not_count(value):
    assert len(parse_json(json.dumps([value] * (MAX_JSON_VALUES - 1)))) == MAX_JSON_VALUES - 1
    with pytest.raises(TooLarge):
        parse_json(json.dumps([value] * MAX_JSON_VALUES))


def test_a_small_gzip_request_is_refused_by_its_values(rig):
    response = rig.post("/v1/messages", content=gzip.compress(BOMB), headers={"Content-Encoding": "gzip"})
    assert (response.status_code, response.headers["X-Egressguard-Rule"]) == (413, "request_too_large")
    assert f"more than {MAX_JSON_VALUES} values" in response.text
    assert rig.origin.requests == []
