"""The system calls that some builds of Python lack, or all do. Each raises OSError.

A build has `os.pidfd_open` and the like only if the machine that compiled it had them, and conda-forge's and uv's are
compiled on old ones. The sandbox's launcher loads this file by itself, so it imports only what is quick to load.
"""

import ctypes
import fcntl
import os
import struct
import sys

RESOLVE_NO_SYMLINKS, RESOLVE_IN_ROOT = 0x04, 0x10
CURRENT_FOLDER = -100

# Calls that are newer than Linux 5.0 have one number on every machine.
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN, _OPENAT2, _PIDFD_GETFD = 424, 434, 437, 438
_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF = 444, 446
_LANDLOCK_ASK_VERSION, _LANDLOCK_SCOPE_SIGNAL = 1, 2
_SECCOMP_SET_FILTER = 1
_OPEN_TREE, _MOVE_MOUNT = 428, 429
_CLONE, _EMPTY_PATH, _RECURSIVE, _BOTH_BY_DESCRIPTOR = 1, 0x1000, 0x8000, 0x44
_NEW_MOUNT_NAMESPACE, _REMOUNT_BIND, _DETACH = 0x20000, 0x1020, 2
_NS_GET_USERNS = 0xB701
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: object) -> int:
    """A function of the C library."""
    words = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def as_int(word: int) -> int:
    """What the kernel reads of a register that holds a C int."""
    return ctypes.c_int(word).value


def pidfd_open(pid: int) -> int:
    return call("syscall", _PIDFD_OPEN, pid, 0)


def pidfd_send_signal(process: int, number: int) -> None:
    call("syscall", _PIDFD_SEND_SIGNAL, process, int(number), None, 0)


def pidfd_getfd(process: int, descriptor: int) -> int:
    """Our own copy of another process's descriptor."""
    return call("syscall", _PIDFD_GETFD, process, descriptor, 0)


def read_memory(pid: int, pointer: int, size: int) -> bytes:
    buffer = ctypes.create_string_buffer(size)
    ours = struct.pack("PN", ctypes.addressof(buffer), size)
    theirs = struct.pack("PN", pointer, size)
    copied = call("process_vm_readv", pid, ours, 1, theirs, 1, 0)
    return buffer.raw[:copied]


def signal_at_parents_end(number: int) -> None:
    """Only Linux can do this. Elsewhere nothing happens."""
    if sys.platform == "linux":
        call("prctl", _PR_SET_PDEATHSIG, int(number), 0, 0, 0)


def adopt_orphans() -> None:
    """Only Linux can do this. Elsewhere nothing happens."""
    if sys.platform == "linux":
        call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def open_resolving(path: bytes, resolve: int, folder: int = CURRENT_FOLDER) -> int:
    """An O_PATH descriptor, by openat2(2)."""
    how = struct.pack("QQQ", os.O_PATH | os.O_CLOEXEC, 0, resolve)
    return call("syscall", _OPENAT2, folder, path, how, len(how))


def setns(namespace: int) -> None:
    call("setns", namespace, 0)


def become_owner_of(namespace: int) -> None:
    """Join the user namespace that owns this one, with every capability there. The process must have one thread."""
    owner = fcntl.ioctl(namespace, _NS_GET_USERNS)
    setns(owner)
    os.close(owner)


def landlock_abi() -> int:
    """The kernel's Landlock version, or 0."""
    try:
        return call("syscall", _LANDLOCK_CREATE_RULESET, None, 0, _LANDLOCK_ASK_VERSION)
    except OSError:
        return 0


def scope_signals() -> None:
    """From now on, this process and its children can signal only each other."""
    attributes = struct.pack("QQQ", 0, 0, _LANDLOCK_SCOPE_SIGNAL)
    ruleset = call("syscall", _LANDLOCK_CREATE_RULESET, attributes, len(attributes), 0)
    call("syscall", _LANDLOCK_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def install_filter(seccomp: int, program: bytes, flags: int) -> int:
    """`seccomp` is that call's number on this machine."""
    buffer = ctypes.create_string_buffer(program)
    described = struct.pack("HP", len(program) // 8, ctypes.addressof(buffer))
    return call("syscall", seccomp, _SECCOMP_SET_FILTER, flags, described)


def unshare_mounts() -> None:
    call("unshare", _NEW_MOUNT_NAMESPACE)


def mount(kind: str, target: os.PathLike[str], options: str = "") -> None:
    call("mount", kind.encode(), os.fsencode(target), kind.encode(), os.ST_NOSUID | os.ST_NODEV, options.encode())


def clone_mount(path: int, *, read_only: bool = False) -> int:
    """A bind mount of an O_PATH descriptor, attached nowhere yet. Making it read-only also closes its devices."""
    tree = call("syscall", _OPEN_TREE, path, b"", _CLONE | _EMPTY_PATH | _RECURSIVE)
    if read_only:  # mount_setattr would do, but needs Linux 5.12
        place = b"/proc/self/fd/%d" % tree
        attach_mount(tree, path)
        flags = os.statvfs(tree).f_flag & os.ST_NOEXEC | os.ST_NOSUID | os.ST_NODEV | os.ST_RDONLY
        call("mount", None, place, None, _REMOUNT_BIND | flags, None)
        tree = clone_mount(tree)
        call("umount2", place, _DETACH)
    return tree


def attach_mount(tree: int, target: int) -> None:
    call("syscall", _MOVE_MOUNT, tree, b"", target, b"", _BOTH_BY_DESCRIPTOR)
