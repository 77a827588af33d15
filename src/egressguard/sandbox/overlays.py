"""Lets the command write to the host's caches, with every change kept in memory. Older bubblewraps can't do this."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from egressguard.core import syscalls

_SCRATCH = b"/dev/shm"
_NO_SETUID_NO_DEVICES, _DETACH = 0x2 | 0x4, 2


def overlay(namespace: int, folders: Sequence[Path]) -> None:
    """Before the command starts. Where the kernel refuses, as before Linux 5.11, a folder stays read-only."""
    if not folders:
        return
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        syscalls.setns(namespace)
        syscalls.call("mount", b"tmpfs", _SCRATCH, b"tmpfs", _NO_SETUID_NO_DEVICES, None)
        for number, folder in enumerate(folders):
            with suppress(OSError):
                changes, work = (b"%s/%s%d" % (_SCRATCH, name, number) for name in (b"changes", b"work"))
                os.mkdir(changes, 0o700)
                os.mkdir(work, 0o700)
                os.chdir(folder)  # its name may hold a comma
                options = b"lowerdir=.,upperdir=%s,workdir=%s,userxattr" % (changes, work)
                syscalls.call("mount", b"overlay", b".", b"overlay", _NO_SETUID_NO_DEVICES, options)
        syscalls.call("umount2", _SCRATCH, _DETACH)  # the overlays keep their hold on it
    finally:
        os._exit(0)
