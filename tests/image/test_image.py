"""Builds docker/Dockerfile with buildah, and serves from the result. It needs root and a package mirror.

The base is a stand-in that debootstrap makes, so no image registry is needed.
"""

import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support.origin import Origin, OriginCa, eventually
from tests.support.programs import needs, unavailable
from tests.support.proxy import POLICY

ROOT = Path(__file__).parents[2]
BASE_PACKAGES = "python3,python3-pip,python3-venv,python-is-python3,ca-certificates"  # Debian 13 has Python 3.13
ROOTS = "etc/ssl/certs/ca-certificates.crt"

pytestmark = pytest.mark.timeout(1500)


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    """The start of a buildah command, with a store of its own that holds the image."""
    needs("buildah", "debootstrap")
    if os.geteuid():
        unavailable("sudo, to run `sudo make test-image`")
    folder = tmp_path_factory.mktemp("image")
    command = ["buildah", "--root", folder / "store", "--runroot", folder / "run", "--storage-driver", "vfs"]
    base = output(*command, "from", "scratch")
    files = Path(output(*command, "mount", base))
    output("debootstrap", "--variant=minbase", f"--include={BASE_PACKAGES}", "trixie", files)
    # pip must trust what this machine's does, in case a mirror stands in for the index.
    shutil.copyfile(f"/{ROOTS}", files / ROOTS)
    output(*command, "config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", "--env", f"PIP_CERT=/{ROOTS}", base)
    output(*command, "commit", "--rm", base, "python:3.13-slim")
    options = ["--isolation", "chroot", "--format", "docker", "--pull-never", "--tag", "egressguard"]
    output(*command, "build", *options, "--file", ROOT / "docker/Dockerfile", ROOT)
    yield command
    shutil.rmtree(folder, ignore_errors=True)


def output(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout.strip()


def test_the_image_serves_as_a_plain_user(buildah, tmp_path):
    config = json.loads(output(*buildah, "inspect", "--type", "image", "egressguard"))["Docker"]["config"]
    container = output(*buildah, "from", "--pull-never", "egressguard")
    files, ca = Path(output(*buildah, "mount", container)), OriginCa(tmp_path)
    (files / "etc/policy.yaml").write_text(yaml.safe_dump(POLICY))
    shutil.copyfile(ca.ca, files / "etc/origin-ca.pem")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {"LISTEN": f"127.0.0.1:{port}", "POLICY": "/etc/policy.yaml", "UPSTREAM_CA": "/etc/origin-ca.pem"}
    settings["RESOLVE"] = "*.test=127.0.0.1"
    inside = [*buildah, "run", "--isolation", "chroot"]
    inside += [*(f"--env=EGRESSGUARD_{name}={value}" for name, value in settings.items()), container, "--"]
    health = [word.replace("8080", str(port)) for word in config["Healthcheck"]["Test"][1:]]

    def is_healthy():
        return subprocess.run([*inside, *health], capture_output=True).returncode == 0

    assert output(*inside, "id", "-u") == "10001" and not is_healthy()
    with (
        Origin(ca) as origin,
        subprocess.Popen([*inside, *config["Entrypoint"], *config["Cmd"]], start_new_session=True) as proxy,
    ):
        try:
            eventually(is_healthy, 60)
            trust = ssl.create_default_context(cafile=files / "var/lib/egressguard/ca.pem")
            with httpx.Client(proxy=f"http://127.0.0.1:{port}", verify=trust, trust_env=False) as client:
                assert client.get(origin.url()).text == "ok"
                assert client.get(origin.url(host="other.test")).headers["X-Egressguard-Rule"] == "egress_not_allowed"
            assert "egress_not_allowed" in output(*inside, "egressguard", "log", "--action", "block")
            assert "name: " in output(*inside, "egressguard", "init", "x", "--template", "coding-agent")
            output(*inside, "python", "-c", "import botocore, egressguard.audit.otlp")
        finally:
            runtime = files / "var/lib/egressguard/proxy.json"
            os.kill(json.loads(runtime.read_text())["pid"], signal.SIGTERM) if runtime.exists() else proxy.kill()
    assert proxy.returncode == 0
