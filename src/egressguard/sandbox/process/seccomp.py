"""A system call filter for the ways out that namespaces leave open."""

import errno
import os
import platform
import struct
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from egressguard.core.errors import UsageError


class Calls(NamedTuple):
    architecture: int
    seccomp: int
    ioctl: int
    socket: int
    socketpair: int
    connect: int
    listen: int
    umount2: int
    pivot_root: int
    keyctl: int
    on_files: dict[str, int]


class FileCalls(Enum):
    """Which calls on files a broker is asked about. Each of them is slower for it."""

    NONE = auto()
    REPLACING = auto()  # those by which a single file is removed, made anew or renamed
    REPLACING_AND_RM_R = auto()  # also each unlinkat from an open folder, as `rm -r` makes them


_X86_64_FILES = {"openat": 257, "unlinkat": 263, "renameat": 264, "renameat2": 316, "unlink": 87, "rename": 82}
_AARCH64_FILES = {"openat": 56, "unlinkat": 35, "renameat": 38, "renameat2": 276}
_MACHINES = {
    "x86_64": Calls(0xC000003E, 317, 16, 41, 53, 42, 50, 166, 155, 250, _X86_64_FILES),
    "aarch64": Calls(0xC00000B7, 277, 29, 198, 199, 203, 201, 39, 41, 219, _AARCH64_FILES),
}
_MOUNT_TREE_CALLS = (428, 432, 467)  # open_tree, fsmount and open_tree_attr, which can each start a mount namespace
_IO_URING_SETUP = 425
_X32_CALLS = 0x40000000
_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C
_AF_UNIX, _AF_VSOCK = 1, 40
_SOCK_DGRAM, _SOCK_RAW, _SOCK_TYPE_MASK = 2, 3, 0xF
_AT_FDCWD = 0xFFFFFF9C
_AS_GIT_CREATES = os.O_WRONLY | os.O_CREAT | os.O_EXCL  # most other programs add O_CLOEXEC
_BUT_O_LARGEFILE = 0xFFFFFFFF ^ 0o500000  # its bit on either machine; musl adds it

# Offsets in struct seccomp_data. An argument's low half is all that the kernel reads of an int.
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT, _THIRD_ARGUMENT = 0, 4, 16, 24, 32
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _ASK, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000

_Instruction = tuple[int, int, int, int]  # code, jump if true, jump if false, operand


def system_calls() -> Calls:
    if calls := _MACHINES.get(platform.machine()):
        return calls
    raise UsageError(f"there is no system call filter for {platform.machine()}")


def build_filter(*, brokered: bool, file_calls: FileCalls = FileCalls.NONE) -> bytes:
    """What a broker would be asked about is refused without one: unix sockets, and giving up mounts.

    It is also asked about `file_calls`, by which a single file with a copy is replaced.
    """
    calls = system_calls()
    shedding = (calls.umount2, calls.pivot_root, *_MOUNT_TREE_CALLS)
    refused_families = [_AF_VSOCK]
    if not brokered:
        refused_families.append(_AF_UNIX)
    program: list[_Instruction] = [
        # Another calling convention has other numbers, so it would pass every test below.
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_IF_EQUAL, 1, 0, calls.architecture),
        (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
        (_LOAD, 0, 0, _NUMBER),
        (_IF_AT_LEAST, 0, 1, _X32_CALLS),
        (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
        # io_uring makes sockets unseen by this filter, and the session's keyring is the host's.
        *_fail_on(errno.ENOSYS, _IO_URING_SETUP, calls.keyctl),
        # These type into the terminal, where the user's shell reads next.
        *_fail_on_argument(calls.ioctl, _SECOND_ARGUMENT, _TIOCSTI, _TIOCLINUX),
        # A virtual machine's channel to its host belongs to no network namespace.
        *_fail_on_argument(calls.socket, _FIRST_ARGUMENT, *refused_families),
    ]
    if brokered:
        program += _answer(_ASK, calls.connect, calls.listen, *shedding)
        program += _ask_about_files(calls.on_files, file_calls)
    else:
        program += _fail_on(errno.EPERM, *shedding)
        # One end of a datagram pair can still send to any name.
        program += _fail_on_argument(calls.socketpair, _SECOND_ARGUMENT, _SOCK_DGRAM, _SOCK_RAW, mask=_SOCK_TYPE_MASK)
    program.append((_RETURN, 0, 0, _ALLOW))
    return b"".join(struct.pack("=HBBI", *instruction) for instruction in program)


def _ask_about_files(numbers: dict[str, int], file_calls: FileCalls) -> list[_Instruction]:
    if file_calls is FileCalls.NONE:
        return []
    program = []
    for name, number in numbers.items():
        if name == "openat":
            program += _on_argument(_ASK, number, _THIRD_ARGUMENT, [_AS_GIT_CREATES], _BUT_O_LARGEFILE)
        elif name == "unlinkat" and file_calls is FileCalls.REPLACING:  # `rm -r` stays fast
            program += _on_argument(_ASK, number, _FIRST_ARGUMENT, [_AT_FDCWD], 0xFFFFFFFF)
        else:
            program += _answer(_ASK, number)
    return program


def _fail_on(error: int, *values: int) -> list[_Instruction]:
    return _answer(_FAIL | error, *values)


def _answer(action: int, *values: int) -> list[_Instruction]:
    return [step for value in values for step in ((_IF_EQUAL, 0, 1, value), (_RETURN, 0, 0, action))]


def _fail_on_argument(call: int, offset: int, *values: int, mask: int = 0xFFFFFFFF) -> list[_Instruction]:
    return _on_argument(_FAIL | errno.EPERM, call, offset, values, mask)


def _on_argument(action: int, call: int, offset: int, values: Sequence[int], mask: int) -> list[_Instruction]:
    body = [(_LOAD, 0, 0, offset), (_AND, 0, 0, mask), *_answer(action, *values), (_RETURN, 0, 0, _ALLOW)]
    return [(_IF_EQUAL, 0, len(body), call), *body]
