"""The sandbox's resolver. It asks nobody: every name gets an address that stands in for it."""

import re
import socket
import struct
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network

STAND_INS = IPv4Network("198.18.0.0/15")  # RFC 2544 keeps these for benchmarks
# The second is systemd-resolved's, which comes back into view whenever that rewrites resolv.conf.
SERVERS = ("127.0.0.1", "127.0.0.53")

_HEADER = struct.Struct("!HHHHHH")  # RFC 1035 section 4.1
_IS_RESPONSE, _OPCODE, _WANTS_RECURSION, _CAN_RECURSE = 0x8000, 0x7800, 0x0100, 0x0080
_SERVER_FAILURE, _NO_SUCH_NAME = 2, 3
_TYPE_A_CLASS_IN = b"\0\1\0\1"
_SAME_NAME = b"\xc0\x0c"
_KEEP_SECONDS = 3600
_LABEL = re.compile(rb"[\w-]{1,63}")
_MAX_NAME = 253


class StandIns:
    def __init__(self) -> None:
        self._addresses: dict[str, IPv4Address] = {}
        self._names: dict[IPv4Address, str] = {}
        self._unused = STAND_INS.hosts()
        self._own_name = socket.gethostname().lower()

    def name_of(self, address: IPv4Address) -> str | None:
        return self._names.get(address)

    def serve(self, server: socket.socket) -> None:
        """Answer one query."""
        with suppress(OSError):
            query, client = server.recvfrom(1024)
            if answer := self.answer(query):
                server.sendto(answer, client)

    def answer(self, query: bytes) -> bytes | None:
        labels, position = [], _HEADER.size
        while position < len(query) and (length := query[position]):
            labels.append(query[position + 1 : position + 1 + length])
            position += 1 + length
        if len(query) < position + 5:
            return None
        id, flags, questions, *_ = _HEADER.unpack_from(query)
        if flags & (_IS_RESPONSE | _OPCODE) or questions != 1:
            return None
        question, name = query[_HEADER.size : position + 5], b".".join(labels)
        flags, record = _IS_RESPONSE | _CAN_RECURSE | flags & _WANTS_RECURSION, b""
        if not (0 < len(name) <= _MAX_NAME and all(map(_LABEL.fullmatch, labels))) or name.lower().endswith(b".arpa"):
            flags |= _NO_SUCH_NAME
        elif question.endswith(_TYPE_A_CLASS_IN):
            if address := self._address_of(name.decode()):
                record = _SAME_NAME + _TYPE_A_CLASS_IN + struct.pack("!IH", _KEEP_SECONDS, 4) + address.packed
            else:
                flags |= _SERVER_FAILURE
        return _HEADER.pack(id, flags, 1, bool(record), 0, 0) + question + record

    def _address_of(self, name: str) -> IPv4Address | None:
        """The name keeps its case, which a secret in it needs to be found."""
        if name.lower() == self._own_name or name.lower().rpartition(".")[2] == "localhost":
            return IPv4Address("127.0.0.1")
        if name not in self._addresses and (address := next(self._unused, None)):
            self._addresses[name], self._names[address] = address, name
        return self._addresses.get(name)
