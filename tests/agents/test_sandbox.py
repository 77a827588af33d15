"""Each real agent inside `run`'s sandbox, with its own sandbox on and off."""

import json
import os
import re
import subprocess
import time

import pytest

from egressguard.sandbox.copies.held import list_held
from tests.agents import conftest
from tests.agents.drivers import ClaudeCode, Codex, GeminiCli, write_json
from tests.agents.install import PREFIX
from tests.agents.model import FINAL_WORDS
from tests.sandbox.helpers import contents, with_landlock, write
from tests.support.origin import eventually
from tests.support.programs import needs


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


@pytest.mark.parametrize("driver", [ClaudeCode, Codex, GeminiCli])
def test_its_edit_tool_changes_the_copy_of_a_tracked_single_file(rig):
    agent, path = rig.agent, rig.project / ".aider.conf.yml"
    rig.commit({path.name: "model: first\n"})
    only_the_sandbox_stands_in_the_way(rig)
    edit = agent.edit(path.name, "model: first", "model: second")
    done = rig.run(agent.read(path.name), edit, agent.shell("git diff"))
    assert (done.returncode, "+model: second" in rig.model.results[-1]) == (0, True), rig.model.results
    assert path.read_text() == "model: first\n"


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


# What it asks in a new folder, the keys that say yes, what it shows once it is ready, and where it keeps the answer.
AT_A_TERMINAL = {
    "claude": ("Yes, I trust", ["Down", "Enter"], "Claude Code v", ".claude.json"),
    "codex": ("Trust and continue", ["Enter"], "OpenAI Codex", ".codex/config.toml"),
    "gemini": ("Trust folder", ["Enter"], "Type your message", ".gemini/trustedFolders.json"),
}


def test_at_a_terminal_it_gets_past_its_first_question(rig):
    needs("tmux")
    rig.commit({"README.md": "Hello\n"})
    write(rig.home, {".codex/config.toml": 'model = "gpt-5.1-codex"\n'})
    write_json(rig.home / ".codex/auth.json", {"OPENAI_API_KEY": "made-up"})
    write_json(rig.home / ".claude.json", {"hasCompletedOnboarding": True})
    write_json(rig.home / ".gemini/settings.json", {"security": {"auth": {"selectedType": "gemini-api-key"}}})
    rig.set_policy(presets=[])
    environment = {"HOME": rig.home, "PATH": f"{PREFIX}/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
    environment |= dict.fromkeys(("GEMINI_API_KEY", "ANTHROPIC_AUTH_TOKEN"), "made-up")
    question, keys, ready, trust_file = AT_A_TERMINAL[rig.agent.name]

    def tmux(*arguments):
        command = ["tmux", "-S", "../tmux", *arguments]
        return subprocess.run(command, cwd=rig.project, env=environment, capture_output=True, text=True).stdout

    def screen():
        return tmux("capture-pane", "-p")

    options = ["--policy", rig.policy, "--state-dir", rig.state]
    tmux("new", "-d", "-x120", "-y40", *conftest.EGRESSGUARD, "run", *options, "--", rig.agent.name)
    try:
        eventually(lambda: question in screen(), 50)
        for key in keys:
            time.sleep(1.5)  # each ignores keys for a moment after it has asked
            tmux("send-keys", key)
        eventually(lambda: ready in screen().rpartition(question)[2], 50)
        if rig.agent.name == "codex":
            eventually(lambda: list(rig.state.glob("sandboxes/*/0/copies/*/.codex/skills/.system/*/SKILL.md")))
        # Its answer reaches the real file, so it won't ask again.
        eventually(lambda: re.search("Accepted.: true|trusted|TRUST", contents(rig.home).get(trust_file) or ""))
        assert list_held(rig.state, rig.project) == []
    finally:
        print(screen())
        tmux("kill-server")
