"""Moves TLS records through the OpenSSL connection that mitmproxy's layer has shaken hands on.

The layer would do this too, at several generators and two exceptions for each event of a model's reply.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from OpenSSL import SSL

_LIB: Any = SSL._lib  # type: ignore[attr-defined]
_FFI: Any = SSL._ffi  # type: ignore[attr-defined]
SLICE_BYTES = 64 * 1024  # OpenSSL's buffers keep their largest size, on idle connections too
_SCRATCH_BYTES = 512 * 1024
_SCRATCH = _FFI.new("char[]", _SCRATCH_BYTES)  # only the event loop's thread uses it
_VIEW: bytes = _FFI.buffer(_SCRATCH)  # like bytes, in that a slice of it is a copy
_ssl_read, _ssl_write, _bio_read, _bio_write = _LIB.SSL_read, _LIB.SSL_write, _LIB.BIO_read, _LIB.BIO_write
_bio_unread, _NULL = _LIB.BIO_get_mem_data, _FFI.NULL


class Records:
    def __init__(self, connection: SSL.Connection) -> None:
        self.connection = connection
        self._ssl, self._incoming, self._outgoing = connection._ssl, connection._into_ssl, connection._from_ssl
        _LIB.SSL_clear_mode(self._ssl, _LIB.SSL_MODE_ENABLE_PARTIAL_WRITE)
        self.is_closed = False  # the peer has said that it is done
        self.is_broken = False

    def decrypt(self, data: bytes) -> bytes:
        if len(data) > _SCRATCH_BYTES // 2:
            half = len(data) // 2
            return self.decrypt(data[:half]) + self.decrypt(data[half:])
        _bio_write(self._incoming, data, len(data))
        filled = 0
        while (count := _ssl_read(self._ssl, _SCRATCH + filled, _SCRATCH_BYTES - filled)) > 0:
            filled += count
            # OpenSSL takes one record at a time, and a read that finds none costs as much as one that does.
            if not _bio_unread(self._incoming, _NULL):
                return _VIEW[:filled]
        if (error := _LIB.SSL_get_error(self._ssl, count)) != _LIB.SSL_ERROR_WANT_READ:
            self.is_closed, self.is_broken = True, error != _LIB.SSL_ERROR_ZERO_RETURN
            _LIB.ERR_clear_error()
        return _VIEW[:filled]

    def encrypt_large(self, data: bytes) -> Iterator[bytes]:
        source = _FFI.from_buffer(data)  # whose slices are no copies
        for start in range(0, len(data), SLICE_BYTES):
            yield self.encrypt(source[start : min(start + SLICE_BYTES, len(data))])

    def encrypt(self, data: bytes) -> bytes:
        """For at most SLICE_BYTES."""
        if _ssl_write(self._ssl, data, len(data)) <= 0:
            _LIB.ERR_clear_error()  # the session has ended, which reading reports
        count = _bio_read(self._outgoing, _SCRATCH, _SCRATCH_BYTES)
        return _VIEW[:count] if count > 0 else b""

    def goodbye(self) -> bytes:
        """Without close_notify, clients take a body that ends with the connection for a truncated one."""
        with suppress(SSL.Error):
            self.connection.shutdown()
        return _VIEW[: max(0, _bio_read(self._outgoing, _SCRATCH, _SCRATCH_BYTES))]
