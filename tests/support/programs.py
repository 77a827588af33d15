"""The programs that tests need. Run as a script, it installs the missing ones where that takes no question."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

DEBIAN_PACKAGES = {
    "bwrap": "bubblewrap",
    "cc": "gcc",
    "certutil": "libnss3-tools",
    "chromedriver": "chromium-driver",
    "chromium": "chromium",
    "curl": "curl",
    "gh": "gh",
    "git": "git",
    "ip": "iproute2",
    "javac": "default-jdk-headless",
    "logrotate": "logrotate",
    "node": "nodejs",
    "npm": "npm",
    "redis-server": "redis-server",
    "rg": "ripgrep",
    "socat": "socat",
    "ssh": "openssh-client",
    "sshd": "openssh-server",
    "tmux": "tmux",
}
# Installing these starts a system service, so they are only unpacked, where the tests alone find them.
SERVERS = ("openssh-server", "redis-server")
LOCAL = Path(__file__).parents[2] / ".venv-programs"
TOOLCHAINS = LOCAL / "toolchains"
PACKAGE_MANAGERS = {"pnpm": "pnpm@9.15.9", "yarn-1": "yarn@1.22.22", "yarn-4": "@yarnpkg/cli-dist@4.9.1"}
ENGINE = ("aardvark-dns", "buildah", "crun", "debootstrap", "ip", "iptables", "netavark", "npm", "podman")
SKIP_PREFIX = "needs the package "


def extend_path():
    folders = [Path("/usr/sbin"), Path("/usr/lib/podman"), LOCAL / "usr/sbin"]
    folders += [LOCAL / name / "bin" for name in ("usr", "compose", "docker", "devcontainer", "uv")]
    known = os.environ["PATH"].split(os.pathsep)
    os.environ["PATH"] = os.pathsep.join([*known, *(str(folder) for folder in folders if str(folder) not in known)])


def unavailable(package):
    """Skip this test. In CI nothing may be skipped for want of a program, so there it fails."""
    import pytest

    (pytest.fail if os.environ.get("CI") else pytest.skip)(SKIP_PREFIX + package)


def needs(*programs):
    if packages := _missing(programs):
        unavailable(" ".join(packages))


def _missing(programs):
    return [DEBIAN_PACKAGES.get(program, program) for program in programs if not shutil.which(program)]


def _succeeds(*command, **options):
    if not shutil.which(command[0]):
        return False
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.run(command, **quiet, **options).returncode == 0


def install(programs):
    packages = _missing(programs)
    as_root = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
    apt = [*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    if not packages or not shutil.which("apt-get") or not _succeeds(*apt, "update"):
        return
    print("Installing", *packages, flush=True)
    servers = [package for package in packages if package in SERVERS]
    clients = [package for package in packages if package not in SERVERS]
    clients += ["redis-tools"] if "redis-server" in servers else []  # it holds the binary that the server links to
    clients += ["libwrap0", "openssh-client"] if "openssh-server" in servers else []
    _succeeds(*apt, "install", "--yes", "--no-install-recommends", *clients)
    LOCAL.mkdir(exist_ok=True)
    if servers and _succeeds("apt-get", "download", *servers, cwd=LOCAL):
        for archive in LOCAL.glob("*.deb"):
            _succeeds("dpkg-deb", "--extract", archive, LOCAL)
            archive.unlink()
    if "redis-server" in servers and (binary := shutil.which("redis-check-rdb")):
        link = LOCAL / "usr/bin/redis-server"
        link.unlink(missing_ok=True)
        link.symlink_to(binary)


def install_compose():
    """The tests read docker/compose.yaml with Compose 2 or later, and Debian 12 has only Compose 1."""
    if not (LOCAL / "compose").exists():
        _succeeds("micromamba", "create", "-y", "-p", LOCAL / "compose", "-c", "conda-forge", "docker-compose=5.5.1")


def install_engine():
    """Podman, and the clients that drive it through its socket."""
    install(ENGINE)
    install_compose()
    if not shutil.which("docker"):
        _succeeds("micromamba", "create", "-y", "-p", LOCAL / "docker", "-c", "conda-forge", "docker-cli=29.5.2")
    if not (LOCAL / "devcontainer").exists():
        _succeeds("npm", "install", "--global", "--prefix", LOCAL / "devcontainer", "@devcontainers/cli@0.91.0")


def install_toolchains():
    """These are copied into a home, which Debian's can't be."""
    if not TOOLCHAINS.exists():
        packages = ("go-nocgo=1.23", "nodejs=22.12", "rust=1.83")
        _succeeds("micromamba", "create", "-y", "-p", TOOLCHAINS, "-c", "conda-forge", *packages)


def install_package_managers():
    for name, package in PACKAGE_MANAGERS.items():
        if not (LOCAL / name).exists():
            _succeeds("npm", "install", "--global", "--prefix", LOCAL / name, package)


def install_uv():
    if not shutil.which("uv"):
        _succeeds(sys.executable, "-m", "pip", "install", "--target", LOCAL / "uv", "uv")


if __name__ == "__main__":
    extend_path()
    if sys.argv[1:] == ["--engine"]:
        install_engine()
    elif sys.argv[1:]:
        install(sys.argv[1:])
    else:
        install(DEBIAN_PACKAGES)
        install_compose()
        install_toolchains()
        install_uv()
        install_package_managers()
