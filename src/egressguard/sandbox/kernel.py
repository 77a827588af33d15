"""The system calls that Python has no function for."""

import ctypes
import fcntl
import os

_NS_GET_USERNS = 0xB701
_OPENAT2 = 437
RESOLVE_NO_SYMLINKS, RESOLVE_IN_ROOT = 0x04, 0x10
_CURRENT_FOLDER = -100
_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: object) -> int:
    """A function of the C library. Raises OSError."""
    words = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def open_resolving(path: bytes, resolve: int, folder: int = _CURRENT_FOLDER) -> int:
    """An O_PATH descriptor, by openat2(2)."""
    how = (ctypes.c_uint64 * 3)(os.O_PATH | os.O_CLOEXEC, 0, resolve)
    return call("syscall", _OPENAT2, folder, path, how, ctypes.sizeof(how))


def become_owner_of(namespace: int) -> None:
    """Join the user namespace that owns this one, with every capability there. The process must have one thread."""
    owner = fcntl.ioctl(namespace, _NS_GET_USERNS)
    os.setns(owner)
    os.close(owner)
