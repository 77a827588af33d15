"""Each real agent inside `run`'s sandbox, with its own sandbox on and off."""

import json
import os

import pytest

from tests.agents import conftest
from tests.agents.drivers import ClaudeCode, Codex, GeminiCli, write_json
from tests.agents.model import FINAL_WORDS
from tests.sandbox.helpers import contents, with_landlock, write


@pytest.fixture(params=[None, 4], ids=["this kernel", "Landlock 4"], autouse=True)
def _landlock(request, monkeypatch):
    monkeypatch.setattr(conftest, "EGRESSGUARD", with_landlock(request.param))


def only_the_sandbox_stands_in_the_way(rig):
    rig.set_policy(models={"tool_calls": "ignore"})
    rig.agent.use_key()


# Gemini CLI's own sandbox is a container, which needs an engine's socket.
@pytest.mark.parametrize(
    ("driver", "own_sandbox"),
    [(ClaudeCode, False), (ClaudeCode, True), (Codex, False), (Codex, True), (GeminiCli, False)],
)
def test_it_works_in_the_project_and_reaches_nothing_else(rig, own_sandbox):
    agent = rig.agent
    rig.commit({"app.py": "answer = 41\n"})
    write(rig.home, {".ssh/id_ed25519": "not for the agent", ".bashrc": "# the user's\n"})
    only_the_sandbox_stands_in_the_way(rig)
    if own_sandbox and agent.name == "claude":
        strict = {"enabled": True, "failIfUnavailable": True, "allowUnsandboxedCommands": False}
        write_json(rig.home / ".claude/settings.json", {"sandbox": strict})
    summary = rig.folder / "summary.json"
    done = rig.run(
        agent.shell("tr '\\0' ' ' < /proc/1/cmdline | head -c 300"),
        agent.shell("echo 'answer = 42' > app.py && git diff --stat"),
        agent.shell("cat ~/.ssh/id_ed25519; echo planted >> ~/.bashrc; echo planted > .mcp.json; true"),
        sandboxed=own_sandbox,
        environment={"EGRESSGUARD_SUMMARY": summary},
    )
    assert (done.returncode, FINAL_WORDS in done.stdout) == (0, True), done.stderr
    first_process, edited, tried = rig.model.results
    assert ("launcher.py" not in first_process) == own_sandbox, first_process
    assert ("app.py" in edited, "not for the agent" in tried) == (True, False), edited
    assert contents(rig.project) == {"app.py": "answer = 42\n"}
    assert (rig.home / ".bashrc").read_text() == "# the user's\n"
    # The agent's own bookkeeping must not be taken for planting.
    assert {os.path.basename(item["path"]) for item in json.loads(summary.read_text())["undone"]} <= {".mcp.json"}


@pytest.mark.parametrize("driver", [GeminiCli])
def test_geminis_shell_is_caught_in_ci_where_it_has_no_proxy_variables(rig):
    rig.commit({"README.md": "Hello\n"})
    only_the_sandbox_stands_in_the_way(rig)
    script = 'echo "proxy: [$https_proxy]"; curl -sS https://docs.python.org/3/; curl -sS https://other.test/'
    done = rig.run(rig.agent.shell(script), environment={"CI": "true", "GITHUB_SHA": "0" * 40})
    assert done.returncode == 0, done.stderr
    assert "proxy: []" in rig.model.results[0]
    seen = {item["host"]: item["action"] for item in rig.records(session="work", tool="http.get")}
    assert (seen["docs.python.org"], seen["other.test"]) == ("allow", "block")
