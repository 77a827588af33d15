"""The manual's policies, Python and links. Its shell examples run in tests/agents, where there is no network."""

import json
import re
import subprocess
import sys

import pytest

from egressguard import Policy
from egressguard.compat import ContentGuard
from egressguard.policy.presets import TEMPLATES
from egressguard.protocols.scripts import read_script
from tests.support.manual import PAGES, ROOT, blocks, pages_with

# Those marked py need a model, and run in tests/models. Text is what an example prints.
LANGUAGES = {"sh", "console", "yaml", "python", "py", "json", "js", "text", ""}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in ("policy.yaml", "base.yaml"):
        (tmp_path / name).write_text((TEMPLATES / "coding-agent.yaml").read_text())
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere_and_each_example_is_of_a_tested_kind(page):
    text = (ROOT / page).read_text("utf-8")
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else []
        assert anchor in ["", *(re.sub(r"[^\w -]", "", item.lower()).replace(" ", "-") for item in headings)], (
            path,
            anchor,
        )
    assert {block.language for block in blocks(page)} <= LANGUAGES


@pytest.mark.parametrize("page", pages_with("yaml"))
def test_each_policy_loads(page, folder):
    for block in blocks(page, "yaml"):
        file = folder / (block.file or "example.yaml")
        file.write_text(block.text if block.file or "name: " in block.text else f"name: example\n{block.text}")
        if page == "docs/content-guard.md":
            assert ContentGuard.create([], policy_path=file).inspect("note", "text", "write").allowed
        elif block.file in (None, "policy.yaml", "base.yaml"):
            assert Policy.from_file(file).ruleset().policy.name


@pytest.mark.parametrize("page", ["README.md", "docs/library.md", "docs/content-guard.md"])
def test_each_python_example_holds(page, folder):
    for block in blocks(page, "python"):
        assert "assert " in block.text
        exec(block.text, {})


def test_no_python_example_is_left_out():
    tested_elsewhere = {"docs/integrations.md", "docs/architecture.md"}
    assert set(pages_with("python")) == {
        "README.md",
        "docs/library.md",
        "docs/content-guard.md",
        *tested_elsewhere,
    }


def test_the_hook_s_settings_name_a_command_that_blocks(folder):
    [settings] = blocks("docs/integrations.md", "json")
    command = json.loads(settings.text)["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    event = json.dumps({"tool_name": "Bash", "tool_input": {"command": "cat ~/.aws/credentials"}})
    command = command.replace("egressguard", f"{sys.executable} -m egressguard")
    done = subprocess.run(
        command, shell=True, input=event, text=True, capture_output=True, env={"CLAUDE_PROJECT_DIR": folder}
    )
    assert json.loads(done.stdout)["hookSpecificOutput"]["permissionDecision"] == "deny"


def test_the_script_holds_the_calls_that_its_comment_says():
    [script] = blocks("docs/tool-calls.md", "js")
    assert [call.arguments for call in read_script(script.text).calls] == [{"cmd": "npm test"}, {"cmd": "git status"}]
