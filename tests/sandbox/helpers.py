import os
import socket
import subprocess
import sys

from tests.support.git_server import SETTINGS
from tests.support.proxy import EGRESSGUARD

IDENTITY = "[user]\nname = Tester\nemail = tester@origin.test\n"


def with_landlock(version):
    patch = f"import egressguard.cli as cli, egressguard.core.syscalls as it; it.landlock_abi = lambda: {version}"
    return EGRESSGUARD if version is None else [sys.executable, "-c", f"{patch}; cli.main()"]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def contents(folder):
    """Each file's text, and None for each folder, apart from git's."""
    paths = [path for path in folder.rglob("*") if ".git" not in path.relative_to(folder).parts]
    return {
        str(path.relative_to(folder)): path.read_text(errors="replace") if path.is_file() else None for path in paths
    }


def exactly(folder):
    """Each path's kind, mode and content or target, apart from git's."""
    found = {".": folder.stat().st_mode}
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if ".git" in name.parts:
            continue
        if path.is_symlink():
            found[str(name)] = os.readlink(path)
        else:
            found[str(name)] = (oct(path.stat().st_mode), path.is_file() and path.read_bytes())
    return found


def git(folder, *arguments):
    own = ["-c", "user.name=Tester", "-c", "user.email=tester@origin.test"]
    # The folder may be another user's, and git believes this setting only in a file.
    trusting = folder.parent / "trusting.gitconfig"
    trusting.write_text("[safe]\ndirectory = *\n")
    environment = {**SETTINGS, "GIT_CONFIG_GLOBAL": str(trusting), "PATH": os.environ["PATH"]}
    done = subprocess.run(["git", *own, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def commit(folder, files):
    write(folder, files)
    if not (folder / ".git").exists():
        git(folder, "init", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-m", "Work")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
