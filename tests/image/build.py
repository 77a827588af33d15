"""Builds the shipped images with buildah, into a store that the tests' engine reads. It needs root and a mirror.

The bases are stand-ins that debootstrap makes, so no image registry is needed. Unchanged layers are used again.
"""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from egressguard.core import VERSION
from tests.support.programs import extend_path

ROOT = Path(__file__).parents[2]
DEVCONTAINER = ROOT / "src/egressguard/cli/policy/devcontainer"
FOLDER = ROOT / ".venv-images"
BUILDAH = ["buildah", "--root", FOLDER / "store", "--runroot", FOLDER / "run", "--storage-driver", "overlay"]
PYTHON, NODE = "python:3.13-slim", "node:22-slim"
PYTHON_PACKAGES = "python3,python3-pip,python3-venv,python-is-python3,ca-certificates"  # Debian 13 has Python 3.13
PATH = "/usr/local/bin:/usr/sbin:/usr/bin"
MIRROR_ROOTS = "etc/ssl/mirror-roots.pem"


def output(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout[-2000:] + done.stderr[-2000:])
    return done.stdout.strip()


def exists(image):
    return subprocess.run([*BUILDAH, "inspect", "--type", "image", image], capture_output=True).returncode == 0


def make_python_base():
    container = output(*BUILDAH, "from", "scratch")
    files = Path(output(*BUILDAH, "mount", container))
    output("debootstrap", "--variant=minbase", f"--include={PYTHON_PACKAGES}", "trixie", files)
    shutil.rmtree(files / "var/cache/apt/archives")
    # pip and npm must trust what this machine's do, in case a mirror stands in for their index.
    shutil.copyfile("/etc/ssl/certs/ca-certificates.crt", files / MIRROR_ROOTS)
    variables = [f"PATH={PATH}", f"PIP_CERT=/{MIRROR_ROOTS}", f"NODE_EXTRA_CA_CERTS=/{MIRROR_ROOTS}"]
    output(*BUILDAH, "config", *(f"--env={variable}" for variable in variables), container)
    output(*BUILDAH, "commit", "--rm", container, PYTHON)


def make_node_base():
    container = output(*BUILDAH, "from", "--pull-never", PYTHON)
    files = Path(output(*BUILDAH, "mount", container))
    prefix = ["--prefix", files / "opt/node", "--relocate-prefix", "/opt/node"]
    output("micromamba", "create", "--yes", *prefix, "--channel", "conda-forge", "nodejs=22")
    for program in ("node", "npm"):
        (files / "usr/local/bin" / program).symlink_to(f"/opt/node/bin/{program}")
    output("chroot", files, "useradd", "--uid", "1000", "--create-home", "--shell", "/bin/bash", "node")
    output(*BUILDAH, "config", "--env=NPM_CONFIG_PREFIX=/usr/local", container)
    output(*BUILDAH, "commit", "--rm", container, NODE)


def build(file, context, *names):
    print("Building", file.relative_to(ROOT), flush=True)
    options = ["--isolation", "chroot", "--format", "docker", "--layers", "--pull-never"]
    output(*BUILDAH, "build", *options, *(f"--tag={name}" for name in names), "--file", file, context)


def build_proxy():
    # Also under the names that Compose would give it, so that Compose builds nothing.
    services = [f"egressguard-{service}" for service in ("proxy", "relay", "trust")]
    build(ROOT / "docker/Dockerfile", ROOT, f"egressguard:{VERSION}", *services)


def build_agent():
    if not exists(NODE):
        make_node_base()
    build(ROOT / "docker/agent.Dockerfile", ROOT / "docker", "egressguard-agent")
    # The dev container's tool builds this again, with no network, from the layers that are left here.
    build(DEVCONTAINER / "Dockerfile", DEVCONTAINER, "devcontainer-layers")


if __name__ == "__main__":
    extend_path()
    if not exists(PYTHON):
        make_python_base()
    with ThreadPoolExecutor() as pool:
        for job in [pool.submit(build_proxy), pool.submit(build_agent)]:
            job.result()
