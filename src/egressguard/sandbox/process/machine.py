"""What `run` needs of a machine, and what to do where that is missing."""

import os
import sys
from pathlib import Path

from egressguard.core.errors import UsageError
from egressguard.core.programs import program_on_path

_SETTINGS = Path("/proc/sys")
_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv")
_REFUSED_NAMESPACE = ("RTM_NEWADDR", "uid map", "namespace", "Operation not permitted", "Permission denied")
NO_BROKER = (
    "seccomp notifications are not available, as before Linux 5.6 or where WSL's mirrored networking holds them. "
    "Unix sockets, the agents' own sandboxes and clients that ignore the proxy variables won't work"
)


class NoIsolation(UsageError):
    def __init__(self, cause: str) -> None:
        self.cause, self.remedy = cause, remedy_for(cause)
        super().__init__(
            f"isolation is not available: {cause}. {self.remedy or '`egressguard doctor` checks this machine'}. "
            "--env-only runs the command without isolation"
        )


def find_bubblewrap() -> str:
    if sys.platform != "linux":
        raise NoIsolation("it needs Linux")
    if program := program_on_path("bwrap"):
        return program
    raise NoIsolation("bwrap is not on PATH")


def remedy_for(cause: str) -> str | None:
    if cause == "it needs Linux":
        return "Use a Linux virtual machine, or `serve` with containers"
    if cause == "bwrap is not on PATH":
        return "Install the package bubblewrap"
    if "Unknown option" in cause:
        return "This bubblewrap is too old. Install 0.4 or later, which conda-forge has for any distribution"
    if not any(sign in cause for sign in _REFUSED_NAMESPACE):
        return None
    if _setting("kernel/apparmor_restrict_unprivileged_userns") == "1":
        program = os.path.realpath(program_on_path("bwrap") or "/usr/bin/bwrap")
        profile = f"abi <abi/4.0>, profile bwrap {program} flags=(unconfined) {{ userns, }}"
        return (
            "AppArmor keeps bubblewrap from using user namespaces. Allow that with: "
            f"echo '{profile}' | sudo tee /etc/apparmor.d/bwrap && sudo apparmor_parser -r /etc/apparmor.d/bwrap "
            "(on a throw-away CI runner: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0)"
        )
    for name, value in (("kernel/unprivileged_userns_clone", 1), ("user/max_user_namespaces", 15000)):
        if _setting(name) == "0":
            return f"User namespaces are off. Turn them on with: sudo sysctl -w {name.replace('/', '.')}={value}"
    if any(map(os.path.exists, _CONTAINER_MARKS)):
        options = " ".join(f"--security-opt {name}=unconfined" for name in ("seccomp", "apparmor", "systempaths"))
        return f"This container may not make namespaces. Use `serve` beside it, or start it with {options}"
    return None


def _setting(name: str) -> str | None:
    try:
        return (_SETTINGS / name).read_text().strip()
    except OSError:
        return None
