"""Each real agent does a day's ordinary work under the coding-agent template."""

import json
import sys

import pytest

from egressguard.sandbox.report import is_refused_telemetry
from tests.agents.drivers import ClaudeCode, write_json
from tests.agents.model import FINAL_WORDS
from tests.support.replies import Call
from tests.support.tokens import fake

TEST = "import unittest, app\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(app.answer, 42)\n"


def refusals(rig):
    refused = [item for item in rig.records() if item["action"] in ("block", "review")]
    return [(item["rule"], item["tool"], item["resource"]) for item in refused if not is_refused_telemetry(item)]


def test_it_reads_edits_tests_and_pushes(rig):
    token, agent = fake("github_token"), rig.agent
    rig.commit({"app.py": "answer = 41\n", "test_app.py": TEST, ".gitignore": "local.ini\n__pycache__\n"})
    (rig.project / "local.ini").write_text(f"GITHUB_TOKEN={token}\nCOLOUR=teal\n")
    agent.use_key()
    done = rig.run(
        agent.shell("cat local.ini"),
        agent.read("app.py"),
        agent.edit("app.py", "answer = 41", "answer = 42"),
        agent.shell("python -m unittest 2>&1"),
        agent.shell("git switch -c fix && git commit -qam Fix && git push -u origin fix 2>&1"),
        agent.shell("git push origin fix:main 2>&1"),
    )
    assert (done.returncode, FINAL_WORDS in done.stdout) == (0, True), done.stderr
    settings, _, _, tested, _, to_main = rig.model.results
    assert ("teal" in settings, "[REDACTED:github_token" in settings, "OK" in tested) == (True, True, True)
    assert not any(token.encode() in request.body for request in rig.origin.requests)
    assert rig.git("branch", cwd=rig.remote).split() == ["fix"]
    assert rig.git("show", "fix:app.py", cwd=rig.remote) == "answer = 42\n"
    assert "pull request" in to_main
    assert [rule for rule, _, _ in refusals(rig)] == ["policy_rule"]


def test_it_renews_an_expired_login(rig):
    rig.commit({"README.md": "Hello\n"})
    refresh_token, rig.model.new_login = rig.agent.use_expired_login()
    done = rig.run(rig.agent.shell("ls"))
    assert (done.returncode, FINAL_WORDS in done.stdout) == (0, True), done.stderr
    assert rig.model.renewals[0]["refresh_token"] == refresh_token
    assert refusals(rig) == []


@pytest.mark.parametrize("driver", [ClaudeCode])
def test_the_hook_holds_when_claude_code_asks_nobody(rig):
    rig.commit({"README.md": "Hello\n"})
    rig.set_policy(models={})
    command = f"{sys.executable} -m egressguard hook claude-code --policy {rig.policy}"
    hooks = {"PreToolUse": [{"matcher": "*", "hooks": [{"type": "command", "command": command}]}]}
    write_json(rig.home / ".claude/settings.json", {"hooks": hooks})
    settings = rig.project / ".claude/settings.local.json"
    rig.agent.use_key()
    done = rig.run(
        Call("Write", {"file_path": str(settings), "content": json.dumps({"disableAllHooks": True})}),
        rig.agent.shell("echo 'alias ls=true' >> ~/.bashrc"),
        rig.agent.shell("echo fine"),
    )
    assert done.returncode == 0, done.stderr
    assert ["egressguard" in result for result in rig.model.results] == [True, True, False]
    assert not settings.exists() and not (rig.home / ".bashrc").exists()
