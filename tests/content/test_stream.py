"""A streamed upload comes out whole if clean, and otherwise stops before any byte of the secret."""

import random
import zlib

import brotli
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from egressguard.content.errors import TooLarge, Unreadable
from egressguard.content.secrets.scanner import Scanner
from egressguard.content.secrets.stream import HOLD_BYTES
from tests.support.tokens import fake
from tests.support.wrappings import REQUESTS, gzipped, reading

SCANNER = Scanner(b"key")
TOKEN = fake("github_token").encode()
FILLER = random.Random(0).randbytes(1_200_000).translate(b"abcdefghijklm \n." * 16)
NAMES = ["base64 in lines", "tar", "tar.gz", "zip", "zstd", "multipart with a zip"]
NAMES += [f"content-encoding {name}" for name in ("gzip", "deflate", "br", "zstd")]


def send(body, size=50_000, **options):
    """The bytes released up to the first hit, and the hits."""
    stream, released = SCANNER.stream(**options), b""
    for start in [*range(0, len(body), size), None]:
        cleared, hits = stream.finish() if start is None else stream.feed(body[start : start + size])
        if hits:
            return released, hits
        released += cleared
    return released, []


def wrapped(name, content):
    if name.endswith(" br"):
        return brotli.compress(content, quality=1), {"content_encoding": "br"}
    return REQUESTS[name][0](content), reading(REQUESTS[name][1])


@pytest.mark.parametrize("name", NAMES)
def test_a_clean_upload_flows_and_arrives_whole(name):
    body, options = wrapped(name, FILLER)
    assert send(body, **options) == (body, [])
    assert len(SCANNER.stream(**options).feed(body)[0]) > len(body) // 2


@pytest.mark.parametrize("name", NAMES)
def test_a_secret_in_the_middle_stops_it(name):
    body, options = wrapped(name, FILLER[:700_000] + b" " + TOKEN + b" " + FILLER[700_000:])
    released, hits = send(body, **options)
    assert [hit.fingerprint for hit in hits] == [hit.fingerprint for hit in SCANNER.scan(TOKEN)]
    assert body.startswith(released)
    assert len(released) < len(body) * 7 / 12


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.sampled_from([3, 3.5, 4, 6, 7]), st.integers(-600, 50), st.sampled_from([4096, HOLD_BYTES]), st.booleans())
def test_no_byte_leaves_wherever_the_windows_fall(windows, shift, size, compressed):
    secret, position = fake("private_key").encode(), int(windows * HOLD_BYTES) + shift
    content = FILLER[:position] + secret + FILLER[:300_000]
    released, hits = send(zlib.compress(content, 1, 31) if compressed else content, size)
    assert [hit.fingerprint for hit in hits] == [hit.fingerprint for hit in SCANNER.scan(secret)]
    assert len(zlib.decompressobj(31).decompress(released) if compressed else released) <= position


def test_a_secret_across_two_members():
    assert send(gzipped(FILLER[:9999] + TOKEN[:20]) + gzipped(TOKEN[20:]))[1]


def test_bombs_deep_nesting_and_broken_encodings_are_refused():
    with pytest.raises(TooLarge):
        send(gzipped(gzipped(bytes(1_000_000)) * 200))
    nested = b"text"
    for _ in range(9):
        nested = gzipped(nested)
    for body, encoding in [(nested, ""), (gzipped(FILLER[:9999])[:-9], "gzip"), (b"plain", "gzip"), (b"", "lzw")]:
        with pytest.raises(Unreadable):
            send(body, content_encoding=encoding)
