"""Each record's `mac` covers its own bytes and the `mac` before it."""

import hashlib
import hmac
import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

FORMAT_VERSION = 1
RECORD_START = b'{"v":'

_SEAL = re.compile(
    rb',"chain":"([0-9a-f]{8})","seq":([0-9]{1,18})(?:,"prev":"([0-9a-f]{0,32})")?(,"keyed":false)?'
    rb',"mac":"([0-9a-f]{32})"\}\r?\n?\Z'
)
_SEAL_BYTES = 160
_NOTE_BYTES = 128
_TAIL_BYTES = (8 * 1024, 1024 * 1024)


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
    mac = _keyed(key or b"").copy()
    mac.update(previous.encode() + covered)
    return mac.hexdigest()[:32]


@lru_cache(maxsize=4)
def _keyed(key: bytes) -> hmac.HMAC:
    """OpenSSL is slower to set one up than to run it over a record."""
    return hmac.new(key, digestmod="sha256")


def seal(record: bytes, after: ChainLink, key: bytes | None, *, first_in_file: bool) -> tuple[bytes, ChainLink]:
    """The record's line, and the link that it makes."""
    fields = f',"chain":"{after.chain}","seq":{after.seq + 1}'
    if first_in_file or not after.seq:
        fields += f',"prev":"{after.mac}"'
    if not key:
        fields += ',"keyed":false'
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


def read_end(descriptor: int, size: int) -> tuple[ChainLink | None, bytes]:
    """The last link in a file, and what follows its last line end."""
    for length in _TAIL_BYTES:
        lines = os.pread(descriptor, length, max(0, size - length)).split(b"\n")
        found = next(filter(None, map(read_seal, reversed(lines))), None)
        if found and len(lines) > 1:
            break
    return found and found.link, lines[-1]


def last_link(path: Path) -> ChainLink | None:
    with suppress(OSError), path.open("rb") as file:
        return read_end(file.fileno(), os.fstat(file.fileno()).st_size)[0]
    return None


class EndNote:
    """Where a log's chain last stood, kept in the state folder, since a chain that is cut short is still a chain.

    It is sealed, or anyone could copy an earlier link into it. A note that can't be written only falls behind.
    """

    def __init__(self, log: Path, state_dir: Path, key: bytes) -> None:
        name = log.resolve()
        if name.is_relative_to(state_dir.resolve()):  # the folder may be copied or moved
            name = name.relative_to(state_dir.resolve())
        self._path = state_dir / "chain-ends" / hashlib.sha256(os.fsencode(name)).hexdigest()[:16]
        self._key, self._descriptor = key, -1

    def read(self) -> ChainLink | None:
        with suppress(OSError, ValueError), open(self._path, "rb", buffering=0) as file:
            chain, seq, mac, sealed = file.read(_NOTE_BYTES).decode("ascii").split()
            link = ChainLink(chain, int(seq), mac)
            if hmac.compare_digest(sealed, self._seal(link)):
                return link
        return None

    def write(self, link: ChainLink) -> None:
        note = f"{link.chain} {link.seq} {link.mac} {self._seal(link)}"
        with suppress(OSError):
            if self._descriptor < 0:
                self._path.parent.mkdir(exist_ok=True)
                self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o640)
            os.pwrite(self._descriptor, note.encode().ljust(_NOTE_BYTES), 0)

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1

    def _seal(self, link: ChainLink) -> str:
        text = f"{link.chain} {link.seq} {link.mac}".encode()
        return hashlib.blake2b(text, key=self._key, digest_size=16).hexdigest()  # it is made for every record
