import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from egressguard.policy import Policy
from egressguard.sandbox.trust.environment import ProxyAddress, client_environment
from tests.support.programs import unavailable
from tests.support.proxy import POLICY, clean_environment

ROOT = Path(__file__).parents[2]
DOCKER = ROOT / "docker"
# $1 is the origin's port, $2 its address, and $3 the address that the host would have on the agent's network.
AGENT = {
    "allowed": "curl -sS https://origin.test:$1/allowed",
    "refused": "curl -sS https://other.test:$1/refused",
    "direct": "curl -sk --noproxy '*' --connect-timeout 0.5 https://$2:$1/direct",
    "host": "curl -sk --noproxy '*' --connect-timeout 0.5 https://$3:$1/host",
    "files": "ls /trust; grep -rl 'PRIVATE KEY' /trust; ls /var/lib/egressguard /etc/egressguard; touch /trust/new",
}


@pytest.fixture(scope="module")
def compose():
    for program in (["docker-compose"], ["docker", "compose"]):
        version = shutil.which(program[0]) and subprocess.run([*program, "version"], capture_output=True, text=True)
        if version and version.stdout.startswith("Docker Compose"):  # Compose 1 calls itself docker-compose
            command = [*program, "--file", DOCKER / "compose.yaml", "config", "--format", "json"]
            return json.loads(subprocess.check_output(command, env=clean_environment()))
    return unavailable("docker-compose")


@pytest.fixture(scope="module")
def image():
    """The last stage's instructions."""
    lines = (DOCKER / "Dockerfile").read_text().replace("\\\n", "").rpartition("\nFROM ")[2].splitlines()[1:]
    written = dict(line.split(" ", 1) for line in lines)
    return {
        "USER": written["USER"],
        "ENV": dict(pair.split("=", 1) for pair in shlex.split(written["ENV"])),
        "ENTRYPOINT": json.loads(written["ENTRYPOINT"]),
        "CMD": json.loads(written["CMD"]),
        "HEALTHCHECK": json.loads(written["HEALTHCHECK"].partition(" CMD ")[2]),
    }


@pytest.fixture(scope="module")
def played(compose, image, tmp_path_factory):
    for program in ("bwrap", "curl", "ip", "nsenter", "unshare"):
        if not shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin"):
            unavailable(program)
    folder = tmp_path_factory.mktemp("compose")
    (folder / "policy").mkdir()
    (folder / "policy" / "policy.yaml").write_text(yaml.safe_dump(POLICY))
    job = json.dumps({"compose": compose, "image": image, "folder": str(folder), "agent": AGENT})
    namespaces = ["unshare", "--map-root-user", "--net", "--mount-proc", "--pid", "--kill-child"]
    result = subprocess.run(
        [*namespaces, sys.executable, "-m", "tests.docker.topology"],
        input=job.replace(str(DOCKER / "policy"), str(folder / "policy")),
        capture_output=True,
        text=True,
        cwd=ROOT,
        timeout=100,
    )
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert report["trust"]["status"] == 0, report["trust"]["stderr"] + result.stderr
    return report


def test_the_entry_point_serves_as_a_plain_user_and_the_health_check_tells(played, image):
    assert image["USER"] == "10001:10001"
    assert (played["health before"]["status"], played["health"]["status"]) == (1, 0)


def test_the_agent_gets_out_through_the_proxy_alone(played):
    assert played["allowed"] == {"status": 0, "stdout": "ok", "stderr": ""}
    assert "egress_not_allowed" in played["refused"]["stdout"]
    assert {played["direct"]["status"], played["host"]["status"]} <= {7, 28}  # no connection, or no answer
    assert (played["paths"], played["connections"]) == (["/allowed"], 1)


def test_the_agent_gets_the_certificate_and_no_key(played):
    assert played["files"]["stdout"].split() == ["bundle.pem", "ca.pem", "env.sh", "truststore.p12"]
    assert "Read-only file system" in played["files"]["stderr"]


def test_the_agents_variables_are_those_of_env(compose):
    expected = client_environment(ProxyAddress("proxy", 8080), Path("/trust"), {})
    assert compose["services"]["agent"]["environment"] == expected


def test_kubernetes_agents_may_reach_the_proxy_alone_and_mount_no_secret():
    objects = {
        (item["kind"], item["metadata"]["name"]): item
        for item in yaml.safe_load_all((DOCKER / "kubernetes.yaml").read_text())
    }
    agent, proxy = objects["Pod", "agent"], objects["Deployment", "egressguard"]["spec"]["template"]
    fence = objects["NetworkPolicy", "egressguard-agents"]["spec"]
    assert fence["podSelector"]["matchLabels"] == agent["metadata"]["labels"]
    assert "Egress" in fence["policyTypes"]
    only_way = {"podSelector": {"matchLabels": proxy["metadata"]["labels"]}}
    assert fence["egress"] == [{"to": [only_way], "ports": [{"protocol": "TCP", "port": 8080}]}]
    assert objects["Service", "egress-proxy"]["spec"]["selector"] == proxy["metadata"]["labels"]
    assert not any("secret" in volume for volume in agent["spec"]["volumes"])
    shipped = Policy.from_yaml(objects["ConfigMap", "egressguard-policy"]["data"]["policy.yaml"])
    assert shipped.hash == Policy.from_file(DOCKER / "policy" / "policy.yaml").hash
