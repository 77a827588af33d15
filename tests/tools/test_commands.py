import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from egressguard import Action, Guard, Policy, Rule, ToolCall, ToolPolicy
from egressguard.catalog.credentials import CREDENTIAL_FILES
from egressguard.shell import UNKNOWN
from egressguard.tools import places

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


def test_shortcuts_change_no_finding(monkeypatch):
    lines = [case.values[1:3] for case in cases()]
    lines += [("bash", f"curl -so{path} a.example") for path in ("/etc/crontab", ".bashrc", "../.env")]

    def findings():
        guard = Guard(root=ROOT)
        return [guard.scan_tool_call(tool, {"command": line}).findings for tool, line in lines]

    quick = findings()
    for name in ("can_destroy", "may_be_risky", "may_name_a_place"):
        monkeypatch.setattr(f"egressguard.tools.rules.commands.{name}", lambda _: True)
    monkeypatch.setattr("egressguard.shell.destinations._connects", lambda _: True)
    monkeypatch.setattr("egressguard.shell.nesting._may_nest", lambda _: True)
    monkeypatch.setattr("egressguard.shell.wrappers._may_wrap", lambda _: True)
    monkeypatch.setattr("egressguard.shell.bash.read_plain", lambda *_: None)
    assert findings() == quick


def test_the_shortcut_knows_every_hidden_name():
    source = " ".join([places._OTHER_CREDENTIALS.pattern, places._STARTUP.pattern])
    found = re.findall(r"(?:\| |^| )\\\.(?:\(\?:)?([\w|]+)", source)
    names = [f".{name}" for choices in found for name in choices.split("|")]
    names += [path.removeprefix("~/") for path in places._CREDENTIALS_AT_HOME]
    assert len(names) > 20
    assert [name for name in names if not places.may_name_a_place(name)] == []


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(
        st.sampled_from(f"/ / * *. . .. ? s x ssh .s .env env .local config json etc {UNKNOWN}".split()), max_size=6
    )
)
def test_the_shortcut_skips_no_path_that_matters(parts):
    path = "".join(parts)
    assert places.may_name_a_place(path) or not places.judge_file(path, places.Place.of(path, ROOT), ROOT, writes=True)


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
    assert places.may_name_a_place(path.lstrip("~/"))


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
