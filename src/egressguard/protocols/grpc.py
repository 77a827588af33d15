"""gRPC's framing: a compression flag, a length, and a message."""

import re

from egressguard.content.errors import TooLarge, Unreadable

PREFIX_BYTES = 5
CONTENT_TYPE = re.compile(rb"application/grpc(?:$|[+;])")


class Messages:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self.pending = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        """The messages that are now whole, each with its prefix. Raises TooLarge."""
        pending = self.pending
        pending += data
        whole, start = [], 0
        while len(pending) - start >= PREFIX_BYTES:
            length = int.from_bytes(pending[start + 1 : start + PREFIX_BYTES])
            if length > self._max_bytes:
                raise TooLarge(f"the gRPC message is larger than the limit of {self._max_bytes} bytes")
            if (end := start + PREFIX_BYTES + length) > len(pending):
                break
            whole.append(bytes(pending[start:end]))
            start = end
        del pending[:start]
        return whole

    def finish(self) -> None:
        if self.pending:
            raise Unreadable("the last gRPC message is cut short")
