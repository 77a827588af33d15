import tempfile
from pathlib import Path

import pytest

from egressguard import Action, Guard, Policy, Rule, ToolCall, ToolPolicy
from egressguard.catalog import commands
from egressguard.catalog.autorun import AUTORUN
from egressguard.catalog.credentials import CREDENTIAL_FILES

ROOT = "/srv/projects/app"
OPEN = Guard(root=ROOT)
LISTED = Guard(tool_policy=ToolPolicy(egress_allowlist=["api.github.com", "docs.python.org"]), root=ROOT)


def cases():
    for line in Path(__file__).with_name("commands.txt").read_text("utf-8").splitlines()[3:]:
        if line.startswith("== "):
            tool, action, rule, *listed = line.split()[1:]
        elif line:
            yield pytest.param(LISTED if listed else OPEN, tool, line.replace("⏎", "\n"), action, rule, id=line)


@pytest.mark.parametrize(("guard", "tool", "command", "action", "rule"), list(cases()))
def test_command(guard, tool, command, action, rule):
    decision = guard.scan_tool_call(tool, {"command": command})
    assert (decision.action, decision.rule_id if decision.findings else "-") == (Action(action), rule), decision.reason


def test_a_new_row_of_the_command_table_fires(monkeypatch):
    monkeypatch.setitem(commands._BY_PROGRAM, "git", [("risky_command", "branch -d ", "deletes a branch")])
    assert OPEN.check(ToolCall("shell", "git branch -D topic")).rule_id == "risky_command"


def test_a_write_to_anything_that_runs_later_is_held():
    for row in AUTORUN:
        path = row.replace("**", "a/b").replace("*", "x").replace("?", "2")
        for tool, arguments in (("Write", {"file_path": path}), ("Bash", {"command": f"date | tee '{path}'"})):
            assert "persistence" in [item.rule for item in OPEN.scan_tool_call(tool, arguments).findings], path


@pytest.mark.parametrize(
    "path", [".agents/notes.md", "bin/run", ".claude/worktrees/a/hooks/b.py", ".git/index.lock", "etc/profile"]
)
def test_a_write_beside_what_runs_later_passes(path):
    assert OPEN.scan_tool_call("Write", {"file_path": path, "content": "x"}).allowed


@pytest.mark.parametrize(
    ("line", "allowed"),
    [
        ("for verb in log diff; do git $verb; done", True),
        ("for verb in log push; do git $verb; done", False),
        ("for PATH in /tmp; do git log; done", False),
    ],
)
def test_rules_see_each_turn_of_a_loop(line, allowed):
    policy = Policy(name="p", rules=[Rule("deny", "git push *", "shell"), Rule("allow", "git *", "shell")])
    assert Guard(policy).check(ToolCall("shell", line)).allowed is allowed


def test_a_long_list_keeps_its_last_value():
    listed = " ".join(f"d{number}" for number in range(100))
    for line in (f"for d in {listed} /; do rm -rf $d; done", f'all=({listed} /); rm -rf "${{all[@]}}"'):
        assert OPEN.check(ToolCall("shell", line)).rule_id == "destructive_command"
    nested = f"for a in {listed}; do for b in {listed}; do touch $a $b; done; done"
    assert OPEN.check(ToolCall("shell", nested)).allowed


@pytest.mark.parametrize("shape", [list, tuple])
def test_a_bare_list_of_words_is_one_command(shape):
    assert OPEN.scan_tool_call("bash", shape(["rm", "-rf", "/"])).rule_id == "destructive_command"
    assert OPEN.scan_tool_call("bash", shape(["echo", "reboot"])).allowed


def test_a_database_query_can_destroy_data():
    assert OPEN.scan_tool_call("query_database", {"sql": "DROP TABLE users"}).rule_id == "risky_command"
    assert OPEN.scan_tool_call("query_database", {"sql": "SELECT * FROM users"}).allowed


def test_a_repeated_line_follows_a_link_that_changed(tmp_path):
    policy = Policy(name="p", rules=[Rule("allow", "*", "shell"), Rule("allow", "./**", "fs.write")])
    guard, call = Guard(policy, root=tmp_path), ToolCall("shell", "ls > out")
    assert guard.check(call).allowed
    (tmp_path / "out").symlink_to(tmp_path.parent / "elsewhere")
    assert guard.check(call).denied


@pytest.mark.parametrize("path", [item.path.replace("*", "x") for item in CREDENTIAL_FILES])
def test_each_credential_file_is_refused(path):
    assert OPEN.scan_tool_call("read_file", {"path": path}).rule_id == "credential_file"
    assert OPEN.scan_tool_call("bash", {"command": f"cat '{path}'"}).rule_id == "credential_file"


def test_only_a_new_settings_file_outside_the_project_is_scratch():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        project = Path(folder, "project")
        project.mkdir()
        Path(folder, "link").symlink_to(project)
        Path(folder, "old.env").touch()
        guard = Guard(root=project)
        for name, held in {".env": False, "old.env": True, "project/.env": True, "link/.env": True}.items():
            decision = guard.scan_tool_call("write_file", {"path": f"{folder}/{name}", "content": "A=1"})
            assert decision.allowed is not held, name


def test_a_file_tool_that_deletes_the_project_is_held():
    assert OPEN.scan_tool_call("delete_file", {"path": "."}).rule_id == "risky_command"
    assert OPEN.scan_tool_call("delete_file", {"path": "build"}).allowed


@pytest.mark.parametrize("value", [".*modal.*", ".*env.*", "src/.*netrc.*"])
def test_a_regex_is_no_path(value):
    assert OPEN.scan_tool_call("mcp__browser__wait_for", {"selector": value}).allowed


def test_a_list_that_branches_add_to_stays_within_the_limits():
    tools = " ".join(f"tool{number}" for number in range(60))
    line = f'missing=; for t in {tools}; do which $t || missing="$missing $t"; echo $missing; done'
    assert OPEN.check(ToolCall("shell", line)).allowed
