"""Each record's `mac` covers its own bytes and the `mac` before it."""

import hmac
import os
import re
from typing import NamedTuple

FORMAT_VERSION = 1
RECORD_START = b'{"v":'

_SEAL = re.compile(
    rb',"chain":"([0-9a-f]{8})","seq":([0-9]{1,18})(?:,"prev":"([0-9a-f]{0,32})")?(,"keyed":false)?'
    rb',"mac":"([0-9a-f]{32})"\}\r?\n?\Z'
)
_SEAL_BYTES = 160


class ChainLink(NamedTuple):
    """Where a chain stands."""

    chain: str
    seq: int
    mac: str


class Seal(NamedTuple):
    link: ChainLink
    previous: str | None  # the first record of a file repeats the mac before it, so that the file verifies alone
    keyed: bool
    covered: bytes


def new_chain() -> ChainLink:
    return ChainLink(os.urandom(4).hex(), 0, "")


def mac_of(key: bytes | None, previous: str, covered: bytes) -> str:
    return hmac.digest(key or b"", previous.encode() + covered, "sha256").hex()[:32]


def seal(record: bytes, after: ChainLink, key: bytes | None, *, first_in_file: bool) -> tuple[bytes, ChainLink]:
    """The record's line, and the link that it makes."""
    fields = f',"chain":"{after.chain}","seq":{after.seq + 1}'
    fields += f',"prev":"{after.mac}"' if first_in_file or not after.seq else ""
    fields += "" if key else ',"keyed":false'
    covered = record[:-1] + fields.encode()
    mac = mac_of(key, after.mac, covered)
    return b'%s,"mac":"%s"}\n' % (covered, mac.encode()), ChainLink(after.chain, after.seq + 1, mac)


def read_seal(line: bytes) -> Seal | None:
    match = _SEAL.search(line, max(0, len(line) - _SEAL_BYTES))
    if match is None:
        return None
    link = ChainLink(match[1].decode(), int(match[2]), match[5].decode())
    previous = None if match[3] is None else match[3].decode()
    return Seal(link, previous, not match[4], line[: match.start(5) - len(b',"mac":"')])
