"""Makes the sandbox's connect(2) calls for it, so that each goes only where it may.

The kernel stops the caller and asks here (seccomp_unotify(2)). A checked call is never handed back to the caller to
finish, since another of its threads could change the address first: the broker connects its socket, with a copy.
"""

import errno
import fcntl
import os
import select
import socket
import struct
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from egressguard.core import syscalls
from egressguard.sandbox.copies.tracked import TrackedFiles
from egressguard.sandbox.network.capture import Capture
from egressguard.sandbox.process.seccomp import system_calls

_RECEIVE, _SEND, _IS_VALID, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x80082102, 0x40182103
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")
_RESPONSE = struct.Struct("=QqiI")
_ADDITION = struct.Struct("=QIIII")
_SET_FLAGS = 0x40082104
_CONTINUE = _SYNC_WAKE_UP = 1
_SIOCUNIXFILE = 0x89E0
_MAX_ADDRESS = 128
_UNIX = struct.pack("=H", socket.AF_UNIX)


class _Request(NamedTuple):
    id: int
    thread: int
    call: int
    arguments: tuple[int, ...]


class Broker:
    def __init__(
        self,
        notifications: int,
        capture: Capture,
        opened: Iterable[Path],
        on_nested: Callable[[], None],
        tracked: TrackedFiles,
    ) -> None:
        """`opened` are the host's sockets that may be used. `on_nested` is called before mounts are first given up."""
        self.has_connected = False
        self._notifications, self._capture, self._tracked = notifications, capture, tracked
        self._on_nested: Callable[[], None] | None = on_nested
        self._calls = system_calls()
        self._file_calls = {number: name for name, number in self._calls.on_files.items()}
        # Each file is held open, so that no socket of the host's can be given its number.
        self._reachable: dict[tuple[int, int], int] = {}
        for path in opened:
            self._admit(os.open(path, os.O_PATH))

    def serve(self) -> None:
        """Until the sandbox has ended."""
        with suppress(OSError):  # Linux 6.6 can wake us on the caller's own core
            fcntl.ioctl(self._notifications, _SET_FLAGS, _SYNC_WAKE_UP)
        waiting = select.poll()
        waiting.register(self._notifications, select.POLLIN)
        while waiting.poll()[0][1] & select.POLLIN:
            buffer = bytearray(_NOTIFICATION.size)
            with suppress(FileNotFoundError, InterruptedError):  # the caller may have been interrupted
                fcntl.ioctl(self._notifications, _RECEIVE, buffer)
                id, thread, _, call, _, _, *arguments = _NOTIFICATION.unpack(buffer)
                request = _Request(id, thread, call, tuple(arguments))
                try:
                    self._handle(request)
                except Exception:  # such as no thread to spare; without a broker, every later call would hang
                    self._respond(request, errno.EAGAIN)

    def _handle(self, request: _Request) -> None:
        if request.call in self._file_calls:
            try:
                self._respond(request, value=self._replace_file(request))
            except OSError:  # the kernel may have it, since the mount guards the file either way
                self._respond(request, flags=_CONTINUE)
            return
        if request.call not in (self._calls.connect, self._calls.listen):
            if self._on_nested:
                self._on_nested()
            self._on_nested = None
            self._respond(request, flags=_CONTINUE)
            return
        try:
            theirs = _borrow_socket(request.thread, syscalls.as_int(request.arguments[0]))
        except OSError as error:
            self._respond(request, error.errno or errno.EPERM)
            return
        if request.call == self._calls.listen:
            self._carry_out(self._listen, request, theirs)
        elif os.get_blocking(theirs.fileno()):  # it may wait for a busy server
            threading.Thread(target=self._carry_out, args=(self._connect, request, theirs), daemon=True).start()
        else:
            self._carry_out(self._connect, request, theirs)

    def _carry_out(
        self, action: Callable[[_Request, socket.socket], None], request: _Request, theirs: socket.socket
    ) -> None:
        failure = errno.EPERM
        try:
            with theirs:
                action(request, theirs)
            failure = 0
        except OSError as error:
            failure = error.errno or errno.ECONNREFUSED
        finally:
            self._respond(request, failure)

    def _respond(self, request: _Request, error: int = 0, flags: int = 0, value: int = 0) -> None:
        with suppress(FileNotFoundError):
            fcntl.ioctl(self._notifications, _SEND, _RESPONSE.pack(request.id, value, -error, flags))

    def _check_still_waiting(self, request: _Request) -> None:
        """Otherwise the thread's number may have become another process's."""
        fcntl.ioctl(self._notifications, _IS_VALID, struct.pack("=Q", request.id))

    def _replace_file(self, request: _Request) -> int:
        """The call's result. Raises OSError unless it is about a single file that has a copy."""
        call, check = self._file_calls[request.call], partial(self._check_still_waiting, request)
        file = self._tracked.carry_out(call, request.thread, request.arguments, check)
        if file is None:
            return 0
        try:
            addition = bytearray(_ADDITION.pack(request.id, 0, file, 0, 0))
            return int(fcntl.ioctl(self._notifications, _ADD_DESCRIPTOR, addition))
        finally:
            os.close(file)

    def _listen(self, request: _Request, theirs: socket.socket) -> None:
        """A named socket is the sandbox's own if the sandbox listens on it."""
        self._check_still_waiting(request)
        syscalls.call("listen", theirs.fileno(), request.arguments[1])
        if theirs.family == socket.AF_UNIX:
            with suppress(FileNotFoundError):  # an abstract name, which the network namespace keeps apart
                self._admit(fcntl.ioctl(theirs, _SIOCUNIXFILE))

    def _admit(self, file: int) -> None:
        for known, held in list(self._reachable.items()):
            if not os.fstat(held).st_nlink:
                os.close(self._reachable.pop(known))
        if self._reachable.setdefault(_identity(file), file) != file:
            os.close(file)

    def _connect(self, request: _Request, theirs: socket.socket) -> None:
        address = _read_memory(request.thread, request.arguments[1], syscalls.as_int(request.arguments[2]))
        self._check_still_waiting(request)
        with ExitStack() as opened:
            if address[:2] == _UNIX and (path := address[2:].partition(b"\0")[0]):
                file = _open_as(request.thread, path)
                opened.callback(os.close, file)
                # A datagram needs no connection, so the host's sockets of that kind are covered by mounts.
                if theirs.type != socket.SOCK_DGRAM and _identity(file) not in self._reachable:
                    raise ConnectionRefusedError
                address = _UNIX + b"/proc/self/fd/%d" % file
            elif theirs.family != socket.AF_UNIX and theirs.type == socket.SOCK_STREAM:
                self.has_connected = True
                if self._capture.take(theirs, address):
                    return
            syscalls.call("connect", theirs.fileno(), address, len(address))


def _identity(file: int) -> tuple[int, int]:
    status = os.fstat(file)
    return status.st_dev, status.st_ino


def _borrow_socket(thread: int, descriptor: int) -> socket.socket:
    status = Path(f"/proc/{thread}/status").read_bytes()
    process = syscalls.pidfd_open(int(status.partition(b"\nTgid:")[2].split(maxsplit=1)[0]))
    try:
        borrowed = syscalls.pidfd_getfd(process, descriptor)
    finally:
        os.close(process)
    try:
        return socket.socket(fileno=borrowed)
    except OSError:
        os.close(borrowed)
        raise


def _read_memory(thread: int, pointer: int, size: int) -> bytes:
    if not 0 <= size <= _MAX_ADDRESS:
        raise OSError(errno.EINVAL, "no address has that length")
    return syscalls.read_memory(thread, pointer, size)


def _open_as(thread: int, path: bytes) -> int:
    """The file that the thread means. Only its identity is trusted, so a wrong answer can do no worse than refuse."""
    process = b"/proc/%d/" % thread
    if path.startswith(b"/proc/self/"):  # the usual way round the limit on a socket path's length
        return os.open(process + path.removeprefix(b"/proc/self/"), os.O_PATH)
    if not path.startswith(b"/"):
        return os.open(process + b"cwd/" + path, os.O_PATH)
    root = os.open(process + b"root", os.O_PATH)
    try:
        return syscalls.open_resolving(path, syscalls.RESOLVE_IN_ROOT, root)
    finally:
        os.close(root)
