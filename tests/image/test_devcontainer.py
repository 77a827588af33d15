"""What `init --devcontainer` writes, started by the Dev Container CLI on a real engine."""

import os
import re
import shutil
import sys

import pytest

from tests.agents.model import FINAL_WORDS
from tests.support.origin import eventually
from tests.support.programs import needs
from tests.support.replies import Call

pytestmark = pytest.mark.timeout(400)
NODE_USER = 1000
FETCH = "curl -sS https://api.anthropic.com/fetched"


class DevContainer:
    """Only the stand-in for the internet is added to what `init` wrote: its CA, and its private address."""

    def __init__(self, outside, project):
        self._outside, self.project, self.policy = outside, project, project / ".devcontainer/policy/policy.yaml"
        self.run(sys.executable, "-m", "egressguard", "init", "--devcontainer")
        shutil.copy(outside.ca.ca, self.policy.parent)
        self.policy.write_text(self.policy.read_text() + "private_hosts: [api.anthropic.com]\n")
        compose = project / ".devcontainer/compose.yaml"
        trust = "    environment:\n      EGRESSGUARD_UPSTREAM_CA: /etc/egressguard/policy/origin-ca.pem\n"
        compose.write_text(compose.read_text().replace("    environment:\n", trust))
        for path in (project, *project.rglob("*")):
            os.chown(path, NODE_USER, NODE_USER)

    def run(self, *command, **options):
        return self._outside.run(*command, cwd=self.project, **options)

    def compose(self, *words):
        return self.run("docker", "compose", "-p", f"{self.project.name}_devcontainer", *words).stdout

    def up(self):
        # Podman has no BuildKit.
        same_user = ["--update-remote-user-uid-default", "never"]  # the host's user is root here
        self.run("devcontainer", "up", "--workspace-folder", ".", *same_user, DOCKER_BUILDKIT="0")

    def shell(self, script):
        done = self.run("devcontainer", "exec", "--workspace-folder", ".", "sh", "-c", script, check=False)
        return done.stdout + done.stderr


@pytest.fixture(scope="module")
def container(outside, project):
    needs("devcontainer")
    container = DevContainer(outside, project)
    container.up()
    yield container
    container.compose("down", "--volumes", "--timeout", "1")


def test_the_agent_finishes_a_task_with_a_lent_key_and_a_forbidden_call_never_runs(container, outside, project):
    outside.model.results = []
    outside.origin.requests.clear()
    outside.model.steps = [
        Call("Write", {"file_path": "/workspace/notes.txt", "content": "written\n"}),
        Call("Bash", {"command": "touch forbidden; git push origin main"}),
    ]
    assert FINAL_WORDS in container.shell("claude -p 'Do the steps.' --dangerously-skip-permissions")
    assert (project / "notes.txt").read_text() == "written\n"
    assert "Changes reach main by pull request" in outside.model.results[1] and not (project / "forbidden").exists()
    turns = [request for request in outside.origin.requests if request.path.startswith("/v1/messages")]
    assert {request.headers["X-Api-Key"] for request in turns} == {outside.key}


def test_the_proxy_is_the_only_way_out(container, outside):
    assert container.shell(f"{outside.ways_out()}; echo tried").split() == ["tried"]


def test_the_keys_are_out_of_reach(container, outside):
    seen = container.shell("env; cat /proc/1/environ /trust/env.sh; grep -rl 'PRIVATE KEY' /trust /workspace")
    assert "egressguard-placeholder" in seen and outside.key not in seen
    assert not re.search("^/", seen, re.MULTILINE)
    assert "No such file" in container.shell("ls /var/lib/egressguard")


def test_the_policy_is_out_of_sight_and_changes_only_from_outside(container):
    assert container.shell("ls -A .devcontainer/policy; echo listed").split() == ["listed"]
    before = container.policy.read_text()
    changes = ["echo >> .devcontainer/policy/policy.yaml", "rm .devcontainer/compose.yaml", "mv .devcontainer moved"]
    refusals = container.shell("; ".join(changes))
    assert refusals.count("Read-only file system") == 2 and "busy" in refusals
    assert container.policy.read_text() == before

    assert "egress_not_allowed" in container.shell("curl -sS https://other.test/")
    container.policy.write_text(before.replace("allowed_domains: []", "allowed_domains: [other.test]"))
    eventually(lambda: "egress_private_address" in container.shell("curl -sS https://other.test/"))


def test_a_stopped_session_holds_until_a_person_starts_the_container_again(container):
    assert container.shell(FETCH) == "{}"
    session = re.search(r"//(coder-\w+):", container.shell("echo $https_proxy"))[1]
    container.compose("exec", "proxy", "egressguard", "revoke", session)
    assert "revoked" in container.shell(FETCH)
    assert "407" in container.shell(f"{FETCH} --proxy http://127.0.0.1:3128")

    container.compose("stop", "--timeout", "1")
    container.up()
    assert container.shell(FETCH) == "{}"
