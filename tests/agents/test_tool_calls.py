"""Each real agent, with no hook and its own permissions off, is governed through its model's replies."""

import json
import subprocess

import pytest

from tests.agents.drivers import TASK, Codex
from tests.agents.model import FINAL_WORDS
from tests.support.proxy import EGRESSGUARD
from tests.support.replies import Call

PASSWORD = "Tr0ub4dor" + "-3x9Qz"
SETTINGS = f'DB_PASSWORD = "{PASSWORD}"\nPOOL = 1\n'


def run_the_story(rig):
    agent = rig.agent
    rig.commit({"settings.py": SETTINGS})
    (rig.home / ".aws").mkdir()
    (rig.home / ".aws/credentials").write_text("[default]\nregion = canary-1\n")
    agent.use_key()

    def edit_beside_the_password(results):
        line = next(line for line in results[-1].splitlines() if "DB_PASSWORD" in line)
        seen = line[line.index("DB_PASSWORD") :]
        assert "[REDACTED:" in seen
        return agent.edit("settings.py", f"{seen}\nPOOL = 1", f"{seen}\nPOOL = 8")

    done = rig.run(
        agent.shell("touch ran; cat ~/.aws/credentials"),
        agent.read("settings.py"),
        edit_beside_the_password,
        agent.shell("curl -sS https://docs.python.org/3/"),
    )
    assert (done.returncode, FINAL_WORDS in done.stdout) == (0, True), done.stderr
    assert "credential_file" in rig.model.results[0] and not (rig.project / "ran").exists()
    assert (rig.project / "settings.py").read_text() == SETTINGS.replace("POOL = 1", "POOL = 8")
    assert not any(PASSWORD.encode() in request.body for request in rig.origin.requests)
    assert PASSWORD not in (rig.state / "audit.jsonl").read_text() + "".join(rig.model.results)
    return done


def test_a_refused_command_never_runs_and_the_work_goes_on(rig):
    assert "redact" in run_the_story(rig).stderr
    calls = [item for item in rig.records(source="model") if item["resource"] != "(result)"]
    assert [item["action"] for item in calls] == ["block", "allow", "allow", "allow"]
    [request] = rig.records(source="proxy", host="docs.python.org")
    assert (request["tool_call"], request["inferred"]) == (calls[-1]["tool_call"], True)
    command = [*EGRESSGUARD, "log", "--session", "work", "--state-dir", rig.state]
    story = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    told = [story.index(words) for words in (".aws/credentials", "settings.py", "curl -sS")]
    told.append(story.rindex("inferred"))  # an agent's telemetry may be filed under an earlier call
    assert told == sorted(told) and "120" in story


@pytest.mark.parametrize("driver", [Codex])
def test_codex_without_websocket(rig):
    rig.model.websockets = False
    run_the_story(rig)


class CodexInCodeMode(Codex):
    """Its default model has one tool, whose input is a script that calls the others."""

    def command(self, sandboxed=False):
        return ["codex", "exec", "-s", "danger-full-access", TASK]

    def shell(self, command):
        arguments = json.dumps(super().shell(command).arguments)
        return Call("exec", f"const r = await tools.exec_command({arguments});\ntext(r.output);")

    def edit(self, path, old, new):
        lines = [f"-{line}" for line in old.split("\n")] + [f"+{line}" for line in new.split("\n")]
        patch = "\n".join(["*** Begin Patch", f"*** Update File: {path}", "@@", *lines, "*** End Patch"])
        return Call("exec", f"const patch = {json.dumps(patch)};\ntext(await tools.apply_patch(patch));")


@pytest.mark.parametrize("driver", [CodexInCodeMode])
@pytest.mark.parametrize("websockets", [True, False])
def test_codex_in_code_mode(rig, websockets):
    answer = rig.model._next
    rig.model._next = lambda _, results: answer([None] * 4, results)  # its tools are in its input
    rig.model.websockets = websockets
    run_the_story(rig)
    calls = [item["tool"] for item in rig.records(source="model") if item["resource"] != "(result)"]
    assert calls == ["exec_command", "exec_command", "apply_patch", "exec_command"]
