"""`egressguard doctor`."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Annotated, NamedTuple

from typer import Exit, Option

from egressguard.cli.options import StateDir
from egressguard.cli.serve import require_proxy_python
from egressguard.core import syscalls
from egressguard.core.errors import UsageError
from egressguard.core.log import printable
from egressguard.core.programs import system_program
from egressguard.policy.stack import Stack
from egressguard.proxy.settings import Settings
from egressguard.sandbox.files.mounts import Access, Mounts
from egressguard.sandbox.isolation import Isolation
from egressguard.sandbox.plan import Plan
from egressguard.sandbox.process import launcher
from egressguard.sandbox.process.command import CommandProcess
from egressguard.sandbox.process.machine import NO_BROKER, NoIsolation, find_bubblewrap, remedy_for
from egressguard.state.folder import default_state_dir

_TRIAL_SECONDS = 60


class Check(NamedTuple):
    result: str  # ok, warn or fail
    finding: str
    remedy: str | None = None


def doctor(
    policy: Annotated[Path | None, Option(metavar="FILE", help="Also check this policy's paths and ports.")] = None,
    state_dir: StateDir = None,
) -> None:
    """Check that `run` works on this machine, and say what to do if not. Exits 1 if it doesn't."""
    state_dir = state_dir or default_state_dir()
    checks = [*_machine(), _state_folder(state_dir)]
    if policy:
        checks.append(_policy(policy, state_dir))
    for check in checks:
        print(printable(f"{check.result:<5} {check.finding}"))
        if check.remedy:
            print(printable(f"      {check.remedy}"))
    if any(check.result == "fail" for check in checks):
        raise Exit(1)


def _machine() -> Iterator[Check]:
    try:
        require_proxy_python()
        yield Check("ok", f"Python {sys.version.split()[0]}")
        command = CommandProcess(0, Mounts(Access.READ).arguments())
        command.wait_until_made()
        command.kill()
    except NoIsolation as error:
        yield Check("fail", f"no sandbox can be made: {error.cause}", error.remedy)
        return
    except UsageError as error:
        yield Check("fail", str(error))
        return
    yield Check("ok", f"{find_bubblewrap()} makes a sandbox on Linux {os.uname().release}")
    if command.notifications is None:
        yield Check("warn", NO_BROKER, "Use a newer kernel. Under WSL, set networkingMode=nat in .wslconfig")
    if cause := _trial(sys.executable, "-I", "-S", "-c", "import socket; socket.gethostbyname('doctor.invalid')"):
        result = "warn" if command.notifications is None else "fail"
        yield Check(result, f"a trial run failed: {cause}", remedy_for(cause))
    else:
        yield Check("ok", "a trial run worked, and its resolver answered")
        nested = ["--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", sys.executable, "-V"]
        if cause := _trial(find_bubblewrap(), *nested):
            remedy = "Run as a user who is not root" if os.getuid() == 0 else remedy_for(cause)
            yield Check("warn", f"an agent's own sandbox won't start inside ours: {cause}", remedy)
        else:
            yield Check("ok", "an agent's own sandbox starts inside ours")
    if syscalls.landlock_abi() >= launcher.SCOPE_ABI:
        yield Check("ok", "Landlock keeps the command's signals inside")
    else:
        finding = "before Linux 6.12, or without Landlock, the command can signal the other programs of its pipeline"
        yield Check("warn", finding, "Where that matters, start `run` with setsid")
    for program, package, loss in (
        ("certutil", "libnss3-tools (nss-tools on Fedora)", "Chromium won't trust the proxy"),
        ("git", "git", "every change to a repository's settings is held"),
    ):
        if system_program(program):
            yield Check("ok", f"{program} is installed")
        else:
            yield Check("warn", f"{program} is missing, so {loss}", f"Install the package {package}")


def _trial(*command: str) -> str | None:
    """Why a command fails under `run`, with a home and a state folder that are thrown away."""
    with TemporaryDirectory() as folder:
        for name in ("home", "project"):
            os.mkdir(f"{folder}/{name}")
        Path(folder, "policy.yaml").write_text("name: doctor\n")
        options = ["--policy", f"{folder}/policy.yaml", "--state-dir", f"{folder}/state"]
        kept = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH", "TMPDIR") if name in os.environ}
        try:
            done = subprocess.run(
                [sys.executable, "-m", "egressguard", "run", *options, "--", *command],
                env={**kept, "HOME": f"{folder}/home", "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                cwd=f"{folder}/project",
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=_TRIAL_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return f"it did not end within {_TRIAL_SECONDS} seconds"
    return (done.stderr.strip().splitlines() or [f"status {done.returncode}"])[-1] if done.returncode else None


def _state_folder(folder: Path) -> Check:
    try:
        TemporaryFile(dir=next(filter(os.path.lexists, (folder.absolute(), *folder.absolute().parents)))).close()
    except OSError as error:
        return Check(
            "fail", f"the state folder {folder} can't be written: {error.strerror}", "Give another with --state-dir"
        )
    return Check("ok", f"the state folder {folder} can be written")


def _policy(path: Path, state_dir: Path) -> Check:
    try:
        stack = Stack(path, state_dir)
        policy = stack.load()
        plan = Plan(Settings(state_dir, path), policy, stack, session="doctor", role=None, token_seconds=1)
        missing = Isolation.rehearsal(plan, ()).view.missing
    except UsageError as error:
        return Check("fail", str(error))
    if missing:
        return Check("warn", "; ".join(missing))
    if policy.sandbox is False:
        return Check("warn", f"{path} leaves your files open to the command", "Remove `sandbox: false` from it")
    return Check("ok", f"{path} and the paths in it")
