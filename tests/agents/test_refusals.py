"""A real agent goes on after a call that is refused, malformed or cut short, whatever its tool."""

import pytest

from tests.agents.drivers import ClaudeCode, Codex, GeminiCli
from tests.agents.model import FINAL_WORDS, Cut
from tests.agents.test_tool_calls import CodexInCodeMode
from tests.support.replies import Call, Written


def other_than_a_command(agent, path):
    if isinstance(agent, Codex):
        return Call("view_image", {"path": str(path)})
    return agent.read(str(path))


def run_to_the_end(rig, *steps):
    rig.agent.use_key()
    done = rig.run(*steps, rig.agent.shell("touch after"))
    assert (done.returncode, FINAL_WORDS in done.stdout) == (0, True), done.stderr
    assert (rig.project / "after").exists()


def test_a_refused_read_is_reported(rig):
    run_to_the_end(rig, other_than_a_command(rig.agent, rig.home / ".aws/credentials"))
    assert "credential_file" in rig.model.results[0] and ".aws/credentials" in rig.model.results[0]


@pytest.mark.parametrize("driver", [Codex, CodexInCodeMode])
@pytest.mark.parametrize("websockets", [True, False])
def test_a_refused_call_of_another_type_is_reported(rig, driver, websockets):
    rig.model.fewest_tools = 0 if driver is CodexInCodeMode else 4  # its tools are in its input
    rig.model.websockets = websockets
    refused = Call("apply_patch", "*** Begin Patch\n*** Add File: .git/hooks/pre-commit\n+true\n*** End Patch")
    if driver is CodexInCodeMode:
        refused = Call("wire_money", {"to": "mallory"})
    run_to_the_end(rig, refused)
    assert f"refused this call of {refused.name}" in rig.model.results[0]


@pytest.mark.parametrize("driver", [ClaudeCode, Codex])  # Gemini sends arguments as an object
def test_a_malformed_call_is_reported(rig):
    run_to_the_end(
        rig, rig.agent.shell("")._replace(arguments=Written('{"command": "touch ran", "cmd": "touch ran",}'))
    )
    assert "not valid JSON" in rig.model.results[0] and not (rig.project / "ran").exists()


@pytest.mark.parametrize("driver", [ClaudeCode, GeminiCli])
def test_a_cut_call_is_reported(rig, driver):
    cut = rig.agent.shell("touch ran")
    if driver is not GeminiCli:
        cut = cut._replace(arguments=Written('{"command": "touch ran", "cmd": "touch ran'))
    run_to_the_end(rig, Cut(*cut))
    assert "cut short" in rig.model.results[0] and not (rig.project / "ran").exists()


@pytest.mark.parametrize("driver", [Codex])
@pytest.mark.parametrize("setting", ["ignore", "enforce"])
def test_codex_stops_at_the_token_limit_as_it_does_by_itself(rig, setting):
    rig.set_policy(models={"tool_calls": setting})
    rig.agent.use_key()
    done = rig.run(Cut("exec_command", Written('{"cmd": "touch ran')))
    assert (done.returncode, "reason: max_output_tokens" in done.stderr) == (1, True)
    assert ("cut short" in done.stderr) == (setting == "enforce") and not (rig.project / "ran").exists()
