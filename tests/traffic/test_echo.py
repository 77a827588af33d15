import base64
import json
from urllib.parse import quote

from hypothesis import given, settings
from hypothesis import strategies as st

from egressguard.traffic.lending.echo import EchoMask

VALUE = b'real/value+"17"'


@settings(derandomize=True)
@given(st.binary(max_size=30), st.binary(max_size=30), st.integers(1, 9))
def test_a_value_is_masked_however_the_stream_is_cut(before, after, size):
    data, mask = before + VALUE + after, EchoMask([VALUE])
    masked = b"".join(mask.feed(data[start : start + size]) for start in range(0, len(data), size)) + mask.finish()
    assert masked == before + b"*" * len(VALUE) + after


@settings(derandomize=True)
@given(st.binary(max_size=8), st.binary(max_size=8))
def test_base64_is_masked_at_any_alignment(before, after):
    assert b"*" * (len(VALUE) * 4 // 3 - 1) in EchoMask([VALUE]).whole(base64.b64encode(before + VALUE + after))


def test_escaped_spellings_are_masked():
    for spelling in (json.dumps(VALUE.decode())[1:-1], quote(VALUE), quote(VALUE, safe=""), VALUE.hex()):
        assert EchoMask([VALUE]).whole(spelling.encode()) == b"*" * len(spelling)


def test_a_finished_event_is_not_held_back():
    assert EchoMask([VALUE]).feed(b"data: real\n\n") == b"data: real\n\n"
