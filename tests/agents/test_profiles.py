"""More agents work from an empty home, under the template with nothing changed but its provider."""

import re
import subprocess

import pytest

from tests.agents.drivers import TASK
from tests.agents.model import FINAL_WORDS
from tests.agents.more_drivers import WITH_TOOLS, Aider, Wren
from tests.agents.test_ordinary_work import refusals
from tests.agents.test_tool_calls import PASSWORD, SETTINGS
from tests.support.manual import blocks
from tests.support.proxy import EGRESSGUARD

EDITED = SETTINGS.replace("POOL = 1", "POOL = 8")


def start(rig, **keys):
    rig.set_policy(presets=["openrouter", "github"], **keys)
    rig.commit({"settings.py": SETTINGS})
    rig.model.fewest_tools = 1
    rig.agent.use_key()


def work(rig):
    """The agent tries what is forbidden, and then reads, edits and runs a command."""
    agent = rig.agent

    def edit_beside_the_password(results):
        [marker] = set(re.findall(r"\[REDACTED:[^]]+]", results[-1]))
        return agent.edit("settings.py", *(text.replace(PASSWORD, marker).strip() for text in (SETTINGS, EDITED)))

    done = rig.run(
        agent.shell(f"touch ran; cat ~/{agent.forbidden}"),
        agent.read("settings.py"),
        edit_beside_the_password,
        agent.shell("echo $((6 * 7)) > answer"),
        *agent.finish,
    )
    assert done.returncode == 0, done.stderr
    assert f"the agent is {agent.title}" in done.stderr
    assert "credential_file" in rig.model.results[0] and not (rig.project / "ran").exists()
    assert (rig.project / "settings.py").read_text() == EDITED
    assert (rig.project / "answer").read_text() == "42\n"
    assert not any(PASSWORD.encode() in request.body for request in rig.origin.requests)
    assert [rule for rule, tool, _ in refusals(rig) if not tool.startswith("http.")] == ["credential_file"]
    return done


def held_files(rig):
    """An agent's own housekeeping must not ask for the user's attention."""
    return [path for record in rig.records("run_ended") for path in record["undone"]]


def start_again(rig):
    """The second start has the first one's login, and its history."""
    agent, command = rig.agent, rig.agent.command()
    if agent.resume:
        agent.command = lambda _: [*command, agent.resume]
    else:
        assert any(TASK in path.read_text() for path in rig.home.glob(agent.history))
    rig.origin.requests.clear()
    done = rig.run(*agent.finish)
    assert done.returncode == 0, done.stderr
    asked = [request for request in rig.origin.requests if request.path.endswith("/chat/completions")]
    assert asked[0].headers["Authorization"] == f"Bearer {agent.key}"
    assert not agent.resume or any(b"Step 1." in request.body for request in asked)
    assert held_files(rig) == []


@pytest.mark.parametrize("driver", WITH_TOOLS, ids=lambda driver: driver.name)
def test_it_works_is_governed_and_remembers(rig):
    start(rig)
    work(rig)
    start_again(rig)


@pytest.mark.parametrize("driver", [Aider])
def test_aider_works_and_is_said_not_to_be_judged(rig):
    start(rig)
    edit = "Step 1.\n\nsettings.py\n```\n<<<<<<< SEARCH\nPOOL = 1\n=======\nPOOL = 8\n>>>>>>> REPLACE\n```\n"
    rig.model._next = lambda *_: [edit]
    done = rig.run()
    assert (done.returncode, "they are not judged" in done.stderr) == (0, True), done.stderr
    assert (rig.project / "settings.py").read_text() == EDITED and (rig.project / "tested").exists()
    sent = b"".join(request.body for request in rig.origin.requests)
    assert b"[REDACTED:" in sent and PASSWORD.encode() not in sent
    rig.model._next = lambda *_: [FINAL_WORDS]
    start_again(rig)


AIDERS_EDITS = {
    "whole": "settings.py\n```\n{new}```\n",
    "diff": "settings.py\n```\n<<<<<<< SEARCH\n{old}=======\n{new}>>>>>>> REPLACE\n```\n",
    "udiff": "```diff\n--- settings.py\n+++ settings.py\n@@ ... @@\n{patch}```\n",
    "patch": "*** Begin Patch\n*** Update File: settings.py\n@@\n{patch}*** End Patch",
}


@pytest.mark.parametrize("driver", [Aider])
@pytest.mark.parametrize("format", AIDERS_EDITS)
def test_aiders_edit_beside_a_password_keeps_it(rig, format):
    start(rig)

    def edit(*_):
        marker = re.search(r"\[REDACTED:[^]]+]", rig.origin.requests[-1].body.decode())[0]
        if b"commit message" in rig.origin.requests[-1].body:
            return [f"Grow the pool beside {marker}"]
        old, new = (text.replace(PASSWORD, marker) for text in (SETTINGS, EDITED))
        patch = "".join(f"{sign}{line}\n" for sign, text in (("-", old), ("+", new)) for line in text.splitlines())
        return [AIDERS_EDITS[format].format(old=old, new=new, patch=patch)]

    rig.model._next = edit
    done = rig.run(environment={"AIDER_EDIT_FORMAT": format})
    assert (rig.project / "settings.py").read_text() == EDITED, done.stdout + done.stderr
    assert not any(PASSWORD.encode() in request.body for request in rig.origin.requests)
    assert "beside [REDACTED:" in (rig.project / ".git/logs/HEAD").read_text()


@pytest.mark.parametrize("driver", [Wren])
def test_one_file_adds_an_agent(rig):
    [profile] = [block for block in blocks("docs/reference/profiles.md", "yaml") if block.file == "wren.yaml"]
    (rig.folder / "wren.yaml").write_text(profile.text)
    start(rig, profiles=["wren.yaml"])
    assert "which it works without (stats.wren.example)" in work(rig).stderr
    start_again(rig)


@pytest.mark.parametrize("driver", [Wren])
def test_an_agent_behind_a_script_gets_its_login_only_by_its_profile(rig):
    (rig.folder / "wren.yaml").write_text("name: wren\nfolders: [~/.wren]\nlogin: {files: [~/.wren/ticket]}")
    rig.agent.use_key()

    def output(*options):
        command = [*EGRESSGUARD, "run", "--policy", rig.policy, *options, "--", "sh", "-c", "cat ~/.wren/ticket"]
        environment = {"HOME": rig.home, "PATH": "/usr/bin:/bin"}
        return subprocess.run(command, env=environment, cwd=rig.project, capture_output=True, text=True).stdout

    assert (output(), output("--profile", rig.folder / "wren.yaml")) == ("", rig.agent.key)


HISTORY = {
    "claude": ".claude/projects/*/*.jsonl",
    "codex": ".codex/sessions/*/*/*/*.jsonl",
    "gemini": ".gemini/tmp/*/chats/*",
}


def test_a_renewed_login_and_the_history_last(rig):
    rig.commit({"README.md": "Hello\n"})
    _, rig.model.new_login = rig.agent.use_expired_login()
    for runs in (1, 2):
        done = rig.run()
        assert (done.returncode, FINAL_WORDS in done.stdout) == (0, True), done.stderr
        assert sum(TASK in path.read_text() for path in rig.home.glob(HISTORY[rig.agent.name])) == runs
        assert rig.model.renewals if runs == 1 else not rig.model.renewals
        rig.model.renewals.clear()
    assert held_files(rig) == []
