"""A secret has one fingerprint in every wrapping, and in every nesting of wrappings."""

import base64
import gzip
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from egressguard.content.secrets.scanner import Scanner
from tests.support.tokens import FAKED_KINDS, fake
from tests.support.wrappings import (
    ENCODINGS,
    ESCAPINGS,
    FORM_DATA,
    PACKINGS,
    REQUESTS,
    WRAPPINGS,
    form_data,
    gzipped,
    reading,
    tarred,
    zipped,
)

VALUES = {
    "short": b"tr0ub4d&",
    "spaced": b"correct horse/battery+9",
    "quoted": b'say "what\\now"?',
    "accented": "pässwörd-größe".encode(),
    "percent": b"100%41sure~>?",
    "lines": b"first line of it\nsecond line of it",
}
PLAIN = Scanner(b"key")
CUSTOM = Scanner(b"key", {"acme_key": r"\bacme_[a-z0-9]{24}\b"}, VALUES)
ACME = b"acme_" + b"k3y0" * 6
TOKEN = fake("github_token").encode()
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=120)


def identities(hits):
    return {(hit.kind, hit.fingerprint) for hit in hits}


@pytest.mark.parametrize("name", REQUESTS)
def test_every_kind_is_found_in_each_wrapping(name):
    wrap, headers = REQUESTS[name]
    missed = [
        kind
        for kind in FAKED_KINDS
        if identities(PLAIN.scan_body(wrap(secret := fake(kind).encode()), **reading(headers)))
        != identities(PLAIN.scan(secret))
    ]
    assert missed == []


@pytest.mark.parametrize("name", REQUESTS)
def test_protected_values_and_own_patterns_are_found_in_each_wrapping(name):
    wrap, headers = REQUESTS[name]
    for label, value in {**VALUES, "acme_key": ACME}.items():
        hits = CUSTOM.scan_body(wrap(value), **reading(headers))
        assert {(hit.kind, hit.protected) for hit in hits} == {(label, label in VALUES)}
    assert CUSTOM.scan_body(wrap(b"nothing to see in this sentence"), **reading(headers)) == []


@pytest.mark.parametrize("inner", WRAPPINGS)
def test_every_pair_of_wrappings(inner):
    outers = ENCODINGS | PACKINGS | ({} if inner in PACKINGS else ESCAPINGS)
    secrets = [(PLAIN, TOKEN), (PLAIN, fake("aws_access_key_id").encode()), *((CUSTOM, v) for v in VALUES.values())]
    missed = [
        (outer, secret)
        for outer, wrap in outers.items()
        for scanner, secret in secrets
        if not (inner == "zlib" and outer in _SHIFTING)
        and identities(scanner.scan_body(wrap(WRAPPINGS[inner](secret)))) != identities(scanner.scan(secret))
    ]
    assert missed == []


# A zlib stream has too short a signature to be recognised anywhere but at the start of what holds it.
_SHIFTING = {"base64 after one byte", "base64 after two bytes", "base64 in lines", "basic auth"}


@SEEDED
@given(st.sampled_from(FAKED_KINDS), st.integers(0, 999), st.lists(st.sampled_from(list(WRAPPINGS)), max_size=4))
def test_any_nesting(kind, seed, names):
    secret = data = fake(kind, seed).encode()
    binary = False
    for name in names:
        if name != "zlib" and not (binary and name in ESCAPINGS) and len(data) < 30_000:
            data, binary = WRAPPINGS[name](data), name in PACKINGS
    assert identities(PLAIN.scan_body(data)) == identities(PLAIN.scan(secret)) != set()


@SEEDED
@given(st.binary(max_size=200), st.binary(max_size=200), st.sampled_from(list(ENCODINGS)))
def test_whatever_bytes_surround_it_inside_an_encoding(before, after, name):
    assert identities(PLAIN.scan(ENCODINGS[name](before + TOKEN + after))) == identities(PLAIN.scan(TOKEN))


@pytest.mark.parametrize("name", ["base64", "base64 in lines", "hex", "hex in lines", "form"])
def test_at_every_position_of_a_large_encoded_file(name):
    rng = random.Random(0)
    for position in range(5000, 5060):
        content = rng.randbytes(position) + b"\0" + fake("aws_access_key_id").encode() + b"\0" + rng.randbytes(500)
        body = json.dumps({"file": ENCODINGS[name](content).decode()}).encode()
        assert [hit.kind for hit in PLAIN.scan_body(body)] == ["aws_access_key_id"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_a_file_saved_on_windows(encoding):
    text = f"{fake('credential_assignment')}\r\n{fake('private_key')}\r\n".replace("\r\n", "\n")
    saved = text.replace("\n", "\r\n").encode(encoding)
    assert identities(PLAIN.scan(saved)) == identities(PLAIN.scan(text.encode()))
    assert len(PLAIN.scan(saved)) == 2


@pytest.mark.parametrize(
    ("body", "content_type", "where"),
    [
        (TOKEN, "", "body"),
        (zipped(TOKEN), "", "body, file app/.env"),
        (gzipped(tarred(TOKEN)), "", "body, file app/.env"),
        (form_data(zipped(TOKEN)), FORM_DATA, "body, file notes.txt, file app/.env"),
    ],
    ids=["plain", "zip", "tar.gz", "multipart"],
)
def test_a_hit_names_the_file(body, content_type, where):
    assert [hit.where for hit in PLAIN.scan_body(body, content_type=content_type)] == [where]


def test_a_gzip_header_s_file_name_is_scanned(tmp_path):
    with gzip.open(tmp_path / TOKEN.decode(), "wb") as file:
        file.write(b"hello")
    assert len(PLAIN.scan_body((tmp_path / TOKEN.decode()).read_bytes(), content_encoding="gzip")) == 1


@pytest.mark.parametrize(
    "body",
    [
        zipped(TOKEN + b"\n" * 999).partition(b"PK\1\2")[0],
        gzipped(TOKEN + random.Random(0).randbytes(999))[:-99],
        gzipped(TOKEN)[:-8] + bytes(8),
    ],
    ids=["zip without its directory", "gzip cut short", "gzip with a wrong checksum"],
)
def test_a_damaged_archive_is_read_as_far_as_it_goes(body):
    assert [hit.kind for hit in PLAIN.scan_body(body)] == ["github_token"]


@pytest.mark.parametrize(
    "start", [b"PK\x03\x04\x14\x00", b"\x1f\x8b\x08\x00", b"\x28\xb5\x2f\xfd", b"x\x9c", b"H4sI", b"--edge"]
)
def test_what_only_looks_wrapped_is_scanned_as_it_is(start):
    assert PLAIN.scan_body(start + b" is how such a file starts", content_type=FORM_DATA) == []
    assert len(PLAIN.scan_body(start + b" is how it starts " + TOKEN, content_type=FORM_DATA)) == 1


@pytest.mark.parametrize(
    "labels",
    [
        TOKEN.decode(),
        f"{TOKEN[:20].decode()}.{TOKEN[20:].decode()}",
        f"{TOKEN.hex()[:63]}.{TOKEN.hex()[63:]}",
        "x." + base64.b32encode(TOKEN).decode().lower(),
        fake("aws_access_key_id").lower(),
        VALUES["short"].hex(),
    ],
    ids=["as it is", "split", "hex", "base32", "in lower case", "protected"],
)
def test_host_labels(labels):
    assert [hit.where for hit in CUSTOM.scan_host(f"{labels}.files.example.com")] == ["host"]
