"""The manual's Compose commands, on a real engine, with the real Claude Code."""

import json
import re
import shutil

import httpx
import pytest

from tests.agents.drivers import ClaudeCode
from tests.agents.model import FINAL_WORDS
from tests.image.conftest import OWNER
from tests.support.manual import ROOT, blocks
from tests.support.replies import Call

pytestmark = pytest.mark.timeout(400)
COMPOSE = ["docker", "compose", "-f", "docker/compose.yaml"]
FETCH = "curl -sS https://example.com/fetched"


class Stack:
    """A clone in which only the stand-in for the internet is added: its CA, and its private address."""

    def __init__(self, outside, project, clone):
        self._outside, self._project, self.clone = outside, project, clone
        for name in ("docker", "policies"):
            shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns(".env"))
        (clone / "certs").mkdir()
        shutil.copy(outside.ca.ca, clone / "certs")
        with (clone / "docker/policy/policy.yaml").open("a") as policy:
            policy.write("private_hosts: [api.anthropic.com, example.com]\n")

    def run(self, *command, **options):
        variables = {"PROJECT": str(self._project), "EGRESSGUARD_UPSTREAM_CA": "/etc/egressguard/certs/origin-ca.pem"}
        return self._outside.run(*command, cwd=self.clone, **{**variables, **options})

    def agent(self, script, **options):
        return self.run(*COMPOSE, "run", "--rm", "agent", "sh", "-c", script, **options)

    def egressguard(self, *words):
        return self.run(*COMPOSE, "exec", "proxy", "egressguard", *words).stdout


def documented(ending):
    lines = [line for block in blocks("docs/containers.md") for line in block.text.splitlines()]
    return next(line for line in lines if line.startswith("docker compose") and line.endswith(ending))


@pytest.fixture(scope="module")
def stack(outside, project, tmp_path_factory):
    stack = Stack(outside, project, tmp_path_factory.mktemp("clone"))
    yield stack
    print(stack.run(*COMPOSE, "logs").stdout)
    stack.run(*COMPOSE, "down", "--volumes", "--remove-orphans", "--timeout", "1")


def test_the_agent_finishes_a_task_with_a_lent_key_and_a_forbidden_call_never_runs(stack, outside, project):
    agent = ClaudeCode(None, project)
    outside.model.steps = [
        Call("Write", {"file_path": "/workspace/notes.txt", "content": "written\n"}),
        agent.shell("python3 greet.py"),
        agent.shell("touch forbidden; git push origin main"),
        agent.shell(FETCH),
        Call("Write", {"file_path": "/home/agent/.claude/plans/plan.md", "content": "next\n"}),
    ]
    done = stack.run("sh", "-c", documented("agent claude") + " -p 'Do the steps.' --dangerously-skip-permissions")

    assert FINAL_WORDS in done.stdout
    assert (project / "notes.txt").read_text() == "written\n" and (project / "notes.txt").stat().st_uid == OWNER
    _, greeted, refused, fetched, planned = outside.model.results
    assert "hello" in greeted and fetched == "{}" and "created successfully" in planned
    assert "Changes reach main by pull request" in refused and not (project / "forbidden").exists()
    turns = [request for request in outside.origin.requests if request.path.startswith("/v1/messages")]
    assert {request.headers["X-Api-Key"] for request in turns} == {outside.key}
    records = [json.loads(line) for line in stack.egressguard("log", "--json").splitlines()]
    (session,) = {record["session"] for record in records if record.get("agent") == "coder"}
    assert session.startswith("coder-")


def test_the_proxy_is_the_only_way_out(stack, outside):
    control = stack.run("docker", "run", "--rm", "egressguard-agent", "sh", "-c", outside.ways_out())
    assert control.stdout.split() == ["direct", "host", "dns", "interface"]
    outside.names.questions.clear()
    connections = outside.origin.connections, outside.host_service.connections

    script = f"""{outside.ways_out()}
        curl -s --connect-timeout 5 http://127.0.0.1:8081/healthz && echo console
        curl -s -o /dev/null -w '%header{{x-egressguard-rule}} ' https://other.test/
        curl -s -o /dev/null -w '%header{{x-egressguard-rule}} ' --noproxy '' http://127.0.0.1:8081/healthz"""
    assert stack.agent(script).stdout.split() == ["egress_not_allowed", "egress_own_port"]
    assert connections == (outside.origin.connections, outside.host_service.connections)
    assert not [question for question in outside.names.questions if b"\4test\0" in question]


def test_the_agent_has_no_key_and_no_privilege(stack, outside):
    done = stack.agent(
        """env; cat /proc/self/status; ls -d /var/lib/egressguard /etc/egressguard
        grep -rl 'PRIVATE KEY' /trust; touch /trust/new""",
        check=False,
    )
    assert "egressguard-placeholder" in done.stdout and outside.key not in done.stdout
    assert set(re.findall(r"^Cap\w+:\s+(\w+)", done.stdout, re.MULTILINE)) == {"0" * 16}
    assert not re.search("^/", done.stdout, re.MULTILINE)
    assert "Read-only file system" in done.stderr


def test_stopping_a_session_at_the_console_holds(stack):
    first = stack.run(*COMPOSE, "run", "--detach", "agent", "sleep", "infinity").stdout.strip()

    def in_first(script):
        """With the user and the variables of the command that runs there."""
        command = f"export $(grep -zE '^(https_proxy|CURL_CA_BUNDLE)=' /proc/1/environ | tr '\\0' ' '); {script}"
        done = stack.run("docker", "exec", "--user", f"{OWNER}:{OWNER}", first, "sh", "-c", command, check=False)
        return done.stdout + done.stderr

    link = stack.run("sh", "-c", documented("--reviewer me")).stdout.strip()
    console, _, token = link.partition("#token=")
    assert console == "http://127.0.0.1:8081/"
    assert in_first(FETCH) == "{}"
    session = re.search(r"//(coder-\w+):", in_first("echo $https_proxy"))[1]

    with httpx.Client(headers={"Authorization": f"Bearer {token}"}, trust_env=False) as client:
        client.post(f"{console}api/v1/sessions/revoke", json={"session": session}).raise_for_status()
    assert stack.agent(FETCH).stdout == "{}"  # the next agent has a session of its own

    assert "revoked" in in_first(FETCH)
    assert "407" in in_first(f"{FETCH} --proxy http://127.0.0.1:3128")
    assert "407" in in_first(f"{FETCH} --proxy http://another:@127.0.0.1:3128")
    assert "Permission denied" in in_first("cat /trust/env.sh")
    stack.run("docker", "rm", "--force", first)


def test_the_console_is_not_published_beyond_loopback(stack, outside):
    stack.run(*COMPOSE, "up", "--detach", "--wait", "proxy")
    assert httpx.get("http://127.0.0.1:8081/healthz", trust_env=False).status_code == 200
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"http://{outside.address}:8081/healthz", trust_env=False)


def test_a_project_that_holds_the_policy_is_refused(stack):
    done = stack.agent("echo started", PROJECT=str(stack.clone), check=False)
    assert "PROJECT holds the proxy's own files" in done.stderr and "started" not in done.stdout


def test_another_image_works_on_an_empty_volume(stack):
    script = "python -c 'import urllib.request as r; print(r.urlopen(\"https://example.com/\").status)' > got; cat got"
    assert stack.agent(script, AGENT_IMAGE="python:3.13-slim", PROJECT="").stdout == "200\n"


def test_in_a_project_of_roots_the_agent_still_cant_read_the_next_session(stack, tmp_path):
    done = stack.agent("id -u; setpriv --reuid 10001 true; cat /trust/env.sh", PROJECT=str(tmp_path), check=False)
    assert done.stdout == "0\n"
    assert "not permitted" in done.stderr and "Permission denied" in done.stderr
