"""The proxy's image by itself, as a cluster would start it."""

import json
import ssl

import httpx
import pytest

from egressguard.core import VERSION
from tests.support.origin import eventually

pytestmark = pytest.mark.timeout(300)


def test_the_image_serves_as_a_plain_user(outside):
    def docker(*words):
        return outside.run("docker", *words).stdout.strip()

    def state():
        return json.loads(docker("inspect", "alone"))[0]["State"]

    docker("run", "--detach", "--name", "alone", "--publish", "127.0.0.1:8080:8080", f"egressguard:{VERSION}")
    eventually(lambda: state()["Health"]["Status"] == "healthy", 90)
    assert docker("exec", "alone", "id", "-u") == "10001"
    trust = ssl.create_default_context(cadata=docker("exec", "alone", "cat", "/var/lib/egressguard/ca.pem"))
    with httpx.Client(proxy="http://127.0.0.1:8080", verify=trust, trust_env=False) as client:
        rule = client.get("https://other.test/").headers["X-Egressguard-Rule"]
    assert rule == "egress_private_address"
    assert rule in docker("exec", "alone", "egressguard", "log", "--action", "block")
    assert "name: " in docker("exec", "alone", "egressguard", "init", "x", "--template", "coding-agent")
    docker("exec", "alone", "python", "-c", "import botocore, egressguard.audit.otlp")
    docker("stop", "-t", "35", "alone")
    assert state()["ExitCode"] == 0
