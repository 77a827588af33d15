"""Pushes that git would never send. Real ones are tested through the proxy."""

import zlib

import pytest

from egressguard.content.decoding.git import PUSH_TYPE, read_push, refusal_report
from egressguard.content.errors import TooLarge, Unreadable
from egressguard.content.secrets.scanner import Scanner
from tests.support.tokens import fake

SCANNER = Scanner(b"key")
UPDATE = b"0" * 40 + b" " + b"1" * 40 + b" refs/heads/main"


def packets(*lines):
    return b"".join(b"%04x%s" % (len(line) + 4, line) for line in lines) + b"0000"


def push(*entries, count=None):
    return (
        packets(UPDATE + b"\0") + b"PACK\0\0\0\2" + (count or len(entries)).to_bytes(4) + b"".join(entries) + bytes(20)
    )


def blob(content):
    return b"\x30" + zlib.compress(content)


def scan(body):
    return SCANNER.scan_body(body, content_type=PUSH_TYPE, max_bytes=100_000)


def test_the_probe_before_a_large_push_has_no_refs():
    assert (read_push(b"0000").refs, scan(b"0000")) == ((), [])


def test_the_refs_of_a_shallow_push_and_of_a_signed_one():
    shallow = packets(b"shallow " + b"2" * 40, UPDATE + b"\0report-status")
    signed = packets(b"push-cert\0report-status", b"certificate version 0.1\n", b"\n", UPDATE[:50], UPDATE[50:] + b"\n")
    assert read_push(shallow).refs == read_push(signed).refs == ("refs/heads/main",)


def test_a_reason_stays_on_one_line_of_the_report():
    report = refusal_report(read_push(packets(UPDATE + b"\0report-status")), "no\nok refs/heads/main")
    assert report == packets(b"unpack ok\n", b"ng refs/heads/main no ok refs/heads/main\n")


def test_bytes_after_the_last_object_are_scanned():
    assert len(scan(push(blob(b"hello")) + fake("github_token").encode())) == 1


@pytest.mark.parametrize(
    "body",
    [
        b"hello",
        b"0001",
        packets(UPDATE)[:-4],
        packets(b"not a command"),
        packets(UPDATE) + b"KCAP",
        push(blob(b"hello"))[:-30],
        push(blob(b"hello"), count=2),
        push(b"\x50" + zlib.compress(b"no such type")),
        push(blob(b"hello"), b"\x60" + bytes([len(blob(b"hello"))]) + zlib.compress(b"\x05\x09\x90\x09")),
    ],
)
def test_a_malformed_push_is_unreadable(body):
    with pytest.raises(Unreadable):
        scan(body)


def test_bombs_are_too_large():
    base = blob(bytes(65_536))
    delta = b"\x60" + bytes([len(base)]) + zlib.compress(b"\x80\x80\x04" + b"\x80\x80\x80\x20" + b"\x80" * 1024)
    for body in (push(blob(bytes(200_000))), push(base, delta), push(count=2**31)):
        with pytest.raises(TooLarge):
            scan(body)
