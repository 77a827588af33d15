"""Redaction removes the secret, changes nothing else, and leaves the body valid in its encoding."""

import base64
import gzip
import json
import zlib
from email import message_from_bytes
from urllib.parse import parse_qs

import brotli
import pytest
from backports import zstd
from hypothesis import given, settings
from hypothesis import strategies as st

from egressguard.content.errors import CannotRedact
from egressguard.content.secrets.scanner import Scanner, has_marker, marker
from tests.support.tokens import FAKED_KINDS, fake
from tests.support.wrappings import FORM_DATA, REQUESTS, form_data, grpc_frame, gzipped, reading, tarred, zipped

PASSWORD = 'pa"ss wörd/9'
SCANNER = Scanner(b"key", protected={"C:\\my keys.txt:2": PASSWORD.encode(), "PIN": b"80417356"})
TOKEN = fake("github_token")
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=100)

UNWRAP = {
    "json": lambda body: json.loads(body)["note"][4:-7].encode(),
    "json with escaped slashes": lambda body: json.loads(body)["note"][4:-7].encode(),
    "json with every character escaped": lambda body: json.loads(body)["note"].encode(),
    "form": lambda body: parse_qs(body.decode(), strict_parsing=True)["note"][0].encode(),
    "base64": lambda body: base64.b64decode(body, validate=True),
    "base64url": lambda body: base64.urlsafe_b64decode(body + b"=="),
    "base64 in CRLF lines": base64.decodebytes,
    "hex": lambda body: bytes.fromhex(body.decode()),
    "gzip split over members": gzip.decompress,
    "zstd": zstd.decompress,
    "content-encoding gzip": gzip.decompress,
    "content-encoding deflate": zlib.decompress,
    "content-encoding raw deflate": lambda body: zlib.decompress(body, -15),
    "content-encoding br": brotli.decompress,
    "content-encoding zstd": zstd.decompress,
    "content-encoding twice": lambda body: gzip.decompress(brotli.decompress(body)),
    "multipart": lambda body: (
        message_from_bytes(f"Content-Type: {FORM_DATA}\r\n\r\n".encode() + body).get_payload(1).get_payload(decode=True)
    ),
}


def redacted(body, **options):
    return SCANNER.redact_body(body, {hit.fingerprint for hit in SCANNER.scan_body(body, **options)}, **options)


def marker_of(secret):
    [hit] = SCANNER.scan(secret.encode())
    return marker(hit)


@pytest.mark.parametrize("name", UNWRAP)
def test_only_the_secrets_change(name):
    wrap, headers = REQUESTS[name]
    secrets = [TOKEN, PASSWORD, fake("private_key"), fake("aws_session_token")]
    text = "é before {} & \\ between {}\n{}\n100% {} after"
    body = redacted(wrap(text.format(*secrets).encode()), **reading(headers))
    assert UNWRAP[name](body).decode() == text.format(*map(marker_of, secrets))


@SEEDED
@given(st.sampled_from(FAKED_KINDS), st.text(), st.text(), st.booleans(), st.integers(1, 3))
def test_json_stays_valid_and_ends_up_as_the_masked_text(kind, before, after, ensure_ascii, levels):
    text = value = f"{before}\n{fake(kind)}\n. {after} {PASSWORD}"
    for _ in range(levels):
        value = json.dumps({"text": value}, ensure_ascii=ensure_ascii)
    value = redacted(value.encode()).decode()
    for _ in range(levels):
        value = json.loads(value)["text"]
    assert value == SCANNER.mask(text) != text


@pytest.mark.parametrize("compress", [None, gzipped, zlib.compress])
def test_the_lengths_in_a_grpc_message_are_mended(compress):
    secret = fake("anthropic_key")
    body = redacted(grpc_frame(secret.encode(), compress), content_type="application/grpc")
    message = zlib.decompress(body[5:], 47) if compress else body[5:]
    assert (body[0], int.from_bytes(body[1:5])) == (bool(compress), len(body) - 5)
    assert message == grpc_frame(marker_of(secret).encode())[5:]


def test_only_the_named_fingerprints_go():
    other = fake("github_token", 1)
    [hit] = SCANNER.scan(TOKEN.encode())
    assert SCANNER.redact_body(f"{TOKEN} {other}".encode(), {hit.fingerprint}) == f"{marker(hit)} {other}".encode()


def test_the_result_is_the_same_each_time_and_a_clean_body_is_untouched():
    body = gzip.compress(TOKEN.encode(), mtime=5)
    assert redacted(body, content_encoding="gzip") == gzip.compress(marker_of(TOKEN).encode(), 6, mtime=0)
    assert SCANNER.redact_body(body, set(), content_encoding="gzip") == body


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (zipped(TOKEN.encode()), ""),
        (gzipped(tarred(TOKEN.encode())), ""),
        (b"\x89PNG\0\0\0\1" + TOKEN.encode(), ""),
        (form_data(zipped(TOKEN.encode())), FORM_DATA),
        (b'{"pin": 80417356}', ""),
    ],
    ids=["zip", "tar.gz", "binary", "zip in a form", "JSON number"],
)
def test_what_would_be_left_invalid_is_not_redacted(body, content_type):
    with pytest.raises(CannotRedact):
        redacted(body, content_type=content_type)


def test_an_archive_in_base64_is_replaced_whole_so_that_a_conversation_goes_on():
    body = json.dumps({"output": base64.b64encode(zipped(TOKEN.encode())).decode()}).encode()
    assert base64.b64decode(json.loads(redacted(body))["output"]).decode() == marker_of(TOKEN)


class TestOpaqueFields:
    PATHS = ("messages.*.content.*.signature",)

    def body(self, **block):
        return json.dumps({"messages": [{"content": "[{,"}, {"content": [{"a": [1, {}]}, block]}]}).encode()

    @pytest.mark.parametrize("value", [TOKEN, base64.b64encode(TOKEN.encode()).decode()])
    def test_they_are_left_alone_while_the_same_text_elsewhere_is_not(self, value):
        assert SCANNER.scan_body(self.body(signature=value), opaque_paths=self.PATHS) == []
        body = redacted(self.body(signature=value, text=value), opaque_paths=self.PATHS)
        block = json.loads(body)["messages"][1]["content"][1]
        assert block["signature"] == value != block["text"]

    def test_they_are_checked_for_protected_values(self):
        [hit] = SCANNER.scan_body(self.body(signature=PASSWORD), opaque_paths=self.PATHS)
        assert hit.protected

    def test_only_a_string_at_the_exact_path_of_valid_json_is_opaque(self):
        bodies = [
            json.dumps({"signature": TOKEN}).encode(),
            self.body(signature={"inner": TOKEN}),
            self.body(text=json.dumps({"signature": TOKEN})),
            self.body(signature=TOKEN)[:-1],
        ]
        assert [len(SCANNER.scan_body(body, opaque_paths=self.PATHS)) for body in bodies] == [1] * 4


def test_spans_count_characters_and_markers_are_recognised():
    text = f"é😀\udc80 {TOKEN} ü {PASSWORD}."
    assert [text[start:end] for start, end, _ in SCANNER.spans(text)] == [TOKEN, PASSWORD]
    assert has_marker(marker_of(PASSWORD))
    assert not has_marker("[REDACTED] or [REDACTED:kind:fingerprint]")


def test_fingerprints_depend_on_the_key():
    assert Scanner(b"one").scan(TOKEN.encode()) != Scanner(b"two").scan(TOKEN.encode())
