from pathlib import Path

import pytest
import yaml

from egressguard.core import VERSION
from egressguard.policy import Policy
from tests.support.commands import egressguard

DOCKER = Path(__file__).parents[2] / "docker"


@pytest.mark.parametrize(
    ("path", "action"),
    [("/workspace/a.py", "allow"), ("/home/agent/.claude/plans/a.md", "allow"), ("/home/agent/a.md", "needs review")],
)
def test_the_compose_policy_knows_the_agents_project_and_home(path, action):
    done = egressguard("check", DOCKER / "policy/policy.yaml", "--tool", "fs.write", "--resource", path)
    assert done.out.lower().startswith(action), done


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
    assert proxy["spec"]["containers"][0]["image"] == f"egressguard:{VERSION}"
    assert Policy.from_yaml(objects["ConfigMap", "egressguard-policy"]["data"]["policy.yaml"]).name == "container"
