"""Bombs, deep nesting and broken encodings end in a stated error, and nothing else raises."""

import base64
import hashlib
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from egressguard.content.decoding.codings import decode
from egressguard.content.decoding.layers import MAX_DEPTH, MAX_MATCHES
from egressguard.content.errors import ContentError, TooLarge, Unreadable
from egressguard.content.secrets.scanner import Scanner
from tests.support.tokens import fake
from tests.support.wrappings import FRAMINGS, PACKINGS, REQUESTS, grpc_frame, gzipped, reading, zipped

SCANNER = Scanner(b"key")
TOKEN = fake("github_token").encode()
LIMIT = 100_000
CODED = [name for name in FRAMINGS if name.startswith("content-encoding") and "second" not in name]
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=200)


@pytest.mark.parametrize("name", CODED)
def test_a_content_encoding_is_undone_up_to_the_limit_exactly(name):
    wrap, headers = FRAMINGS[name]
    content = bytes(range(256)) * 4000
    assert decode(wrap(content), headers["Content-Encoding"], len(content)) == content
    with pytest.raises(TooLarge, match=str(len(content) - 1)):
        decode(wrap(content), headers["Content-Encoding"], len(content) - 1)


@pytest.mark.parametrize("name", CODED)
@pytest.mark.parametrize("damage", [lambda body: body[:-3], lambda body: body + b" and more", lambda body: TOKEN])
def test_a_broken_content_encoding_is_unreadable(name, damage):
    wrap, headers = FRAMINGS[name]
    with pytest.raises(Unreadable):
        SCANNER.scan_body(damage(wrap(b"some text " * 20)), **reading(headers))


@pytest.mark.parametrize("encoding", ["compress", TOKEN.decode(), "gzip," * 5])
def test_an_unknown_content_encoding_is_unreadable_and_not_quoted(encoding):
    with pytest.raises(Unreadable) as caught:
        decode(b"data", encoding, LIMIT)
    assert encoding not in str(caught.value)


@pytest.mark.parametrize("name", [name for name in PACKINGS if name not in ("tar", "stored zip")])
@pytest.mark.parametrize("outer", [bytes, base64.b64encode, zipped])
def test_a_bomb_is_too_large(name, outer):
    with pytest.raises(TooLarge):
        SCANNER.scan_body(outer(PACKINGS[name](bytes(20 * LIMIT))), max_bytes=LIMIT)


def test_many_small_members_share_one_limit():
    with pytest.raises(TooLarge):
        SCANNER.scan_body(b"--".join([gzipped(bytes(LIMIT // 10))] * 11), max_bytes=LIMIT)
    with pytest.raises(TooLarge):
        frame = grpc_frame(b"", lambda _: gzipped(bytes(LIMIT // 10)))
        SCANNER.scan_body(frame * 11, content_type="application/grpc", max_bytes=LIMIT)


@pytest.mark.parametrize("wrap", [gzipped, zipped, base64.b64encode, lambda data: data.hex().encode()])
def test_nesting_is_followed_to_the_limit_and_refused_past_it(wrap):
    data = TOKEN
    for _ in range(MAX_DEPTH):
        data = wrap(data)
    assert len(SCANNER.scan_body(data)) == 1
    with pytest.raises(Unreadable, match="nested"):
        SCANNER.scan_body(wrap(data))
    assert SCANNER.mask(base64.b64encode(wrap(data)).decode()).startswith("(withheld")


@pytest.mark.parametrize(
    "unit", [b"3", b"A", b"\\", b"%25", b"[", b"eyJ", b"V", b"\\/", b"token=", b"PK\3\4", b"x\x9c"]
)
def test_a_long_repeat_is_clean(unit):
    assert SCANNER.scan_body(unit * 20_000) == []


def test_a_flood_of_secrets_is_too_large():
    with pytest.raises(TooLarge):
        SCANNER.scan_body((TOKEN + b" ") * (MAX_MATCHES + 1))


def test_a_zip_that_can_not_be_opened_is_unreadable():
    encrypted = bytearray(zipped(b"content"))
    encrypted[6] |= 1
    for archive in (bytes(encrypted), zipped(b"content", zipfile.ZIP_LZMA)):
        with pytest.raises(Unreadable, match="zip"):
            SCANNER.scan_body(archive)


@pytest.mark.parametrize(
    "body", [grpc_frame(b"hello")[:-1], b"\0\0", grpc_frame(b"hello", lambda _: b"\xff\x06snappy")]
)
def test_a_broken_grpc_message_is_unreadable(body):
    with pytest.raises(Unreadable):
        SCANNER.scan_body(body, content_type="application/grpc")


def test_a_pattern_of_one_s_own_can_not_hang_or_be_invalid():
    assert Scanner(b"key", {"slow": "(a+)+b"}).scan(b"a" * 100_000) == []
    for regex in ("(", r"(a)\1", "x*"):
        with pytest.raises(ValueError, match="the pattern mine"):
            Scanner(b"key", {"mine": regex})


@SEEDED
@given(st.sampled_from(list(REQUESTS)), st.lists(st.tuples(st.integers(0, 999), st.binary(max_size=4)), max_size=4))
def test_damage_raises_only_content_errors(name, changes):
    wrap, headers = REQUESTS[name]
    body = bytearray(wrap(b"key: " + TOKEN))
    for position, replacement in changes:
        position %= len(body)
        body[position : position + 1] = replacement
    with suppress(ContentError):
        fingerprints = {hit.fingerprint for hit in SCANNER.scan_body(bytes(body), **reading(headers))}
        left = SCANNER.scan_body(SCANNER.redact_body(bytes(body), fingerprints, **reading(headers)), **reading(headers))
        assert fingerprints.isdisjoint(hit.fingerprint for hit in left)


def test_threads_share_a_scanner():
    scanner = Scanner(b"key", protected={"P": b"correct horse"})
    bodies = [json.dumps(["word " * 50_000, fake("github_token", seed)]).encode() for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(scanner.scan_body, bodies)) == [scanner.scan_body(body) for body in bodies]


def test_a_long_list_of_hashes_is_within_the_limits_and_hides_nothing():
    hashes = b"".join(b"%s  file\n" % hashlib.sha256(b"%d" % number).hexdigest().encode() for number in range(20_000))
    assert [hit.kind for hit in SCANNER.scan_body(hashes + base64.b64encode(TOKEN))] == ["github_token"]


def test_the_shortest_encoded_secret_is_found_across_the_edge_of_a_block():
    encoded = base64.b64encode(fake("aws_access_key_id").encode())
    for position in range(16 * 1024 - 40, 16 * 1024 + 5):
        assert len(SCANNER.scan(b" " * position + encoded)) == 1
