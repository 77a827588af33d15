"""The sandbox's first program: it gives up what it may do, opens the proxy's port, and starts the command.

It runs as `python -I -S launcher.py CHANNEL PORT [LANDLOCK_ABI SECCOMP_CALL BROKERED_FILTER STRICT_FILTER]`, so it
imports only the standard library and `syscalls`. The last four are given in a sandbox, where it stays on
as process 1.
"""

import _signal as signal  # type: ignore[import-not-found]  # the wrappers of these two take 10 ms to import
import _socket
import marshal
import os
import struct
import sys

if __name__ == "__main__":  # the package's own imports would slow every start
    sys.path.append(os.path.join(os.path.dirname(__file__), "../../core"))
    syscalls = __import__("syscalls")
else:
    from egressguard.core import syscalls

SCOPE_ABI = 6  # the first Landlock that can keep signals inside
_NEW_LISTENER, _WAIT_KILLABLE = 1 << 3, 1 << 5
_EBADF = 9


def _filter_system_calls(seccomp: int, brokered: bytes, strict: bytes) -> list[int]:
    """The descriptor on which a broker is asked, unless the kernel is too old or has given one out already."""
    if _can_borrow_descriptors():
        for flags in (_NEW_LISTENER | _WAIT_KILLABLE, _NEW_LISTENER):  # the first needs Linux 5.19
            try:
                return [syscalls.install_filter(seccomp, brokered, flags)]
            except OSError:
                continue
    syscalls.install_filter(seccomp, strict, 0)
    return []


def _can_borrow_descriptors() -> bool:
    try:
        syscalls.pidfd_getfd(-1, 0)
    except OSError as error:
        return error.errno == _EBADF
    return True


def _open_port(port: int) -> int:
    """For the proxy outside. A socket stays in the network namespace where it was made."""
    listener = _socket.socket()
    listener.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
    listener.bind(("127.0.0.1", port))
    listener.listen(_socket.SOMAXCONN)
    return listener.detach()


def _send(channel: _socket.socket, descriptors: list[int]) -> None:
    rights = struct.pack(f"{len(descriptors)}i", *descriptors)
    channel.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)] if descriptors else [])
    for descriptor in descriptors:
        os.close(descriptor)


def _reap_until(command: int) -> int:
    """Bubblewrap's own process 1 would be outside the filter, where the command could borrow it with ptrace."""
    while True:
        pid, status = os.wait()
        if pid == command:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


def _launch(channel: _socket.socket, port: int, sandbox: list[str]) -> int:
    syscalls.signal_at_parents_end(signal.SIGKILL)
    step = f"can't listen on port {port}"
    try:
        descriptors = [_open_port(port)]
        if sandbox:
            step = "Landlock failed"
            # No rule is about files, since any such rule forbids the mounts of an agent's own sandbox.
            if int(sandbox[0]) >= SCOPE_ABI:
                syscalls.scope_signals()
            step = "seccomp failed"
            descriptors += _filter_system_calls(int(sandbox[1]), *map(bytes.fromhex, sandbox[2:]))
    except OSError as error:
        print(f"{step}: {error.strerror}", file=sys.stderr)
        return 2
    _send(channel, descriptors)
    if sandbox and (child := os.fork()):
        channel.close()
        os.closerange(0, 3)
        return _reap_until(child)
    _send(channel, [])  # the kernel adds this process's id
    # Until here, standard error was a pipe on which `run` collects the reason for a failed start.
    message, ancillary, _, _ = channel.recvmsg(1, _socket.CMSG_SPACE(4))
    if not message:
        return 2
    [errors] = struct.unpack("i", ancillary[0][2])
    os.dup2(errors, 2)
    os.close(errors)
    with open(channel.detach(), "rb") as stream:
        command, environment = marshal.loads(stream.read())
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that
        signal.signal(number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    try:
        os.execvpe(command[0], command, environment)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        print(f"egressguard: {command[0]!r}: command not found", file=sys.stderr)
        return 127
    except OSError as error:
        print(f"egressguard: {command[0]!r}: {error.strerror}", file=sys.stderr)
        return 126


if __name__ == "__main__":
    os._exit(_launch(_socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]), sys.argv[3:]))
