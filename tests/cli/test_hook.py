import io
import json
import os
import subprocess
import sys

import pytest

from egressguard.cli import main
from egressguard.integrations import claude_code
from egressguard.policy.presets import TEMPLATES

COMMAND = [sys.executable, "-m", "egressguard", "hook", "claude-code"]
POLICY = """
name: test
blocked_tools: [TaskCreate]
rules:
  - {action: deny, tool: fs.write, resource: "./locked/**"}
  - {action: allow, tool: "fs.*", resource: "./**"}
  - {action: allow, tool: shell}
  - {action: allow, tool: http.get, resource: "https://docs.example.com"}
"""


def event(tool, arguments, **fields):
    named = {"hook_event_name": "PreToolUse", "session_id": "s1", "tool_name": tool, "tool_input": arguments}
    return json.dumps(named | fields).encode()


@pytest.fixture
def hook(tmp_path, monkeypatch, capsys):
    """Returns the exit status, the JSON answer and standard error."""
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(tmp_path))

    def call(data, *options, policy=POLICY):
        (tmp_path / "policy.yaml").write_text(policy)
        monkeypatch.setattr(sys, "argv", [*COMMAND[2:], "--policy", str(tmp_path / "policy.yaml"), *map(str, options)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        status = 0
        try:
            main()
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return status, json.loads(out or "{}"), err

    return call


def permission(reply):
    return reply.get("hookSpecificOutput", {}).get("permissionDecision")


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("Bash", {"command": "git status", "description": "Show the status"}, None),
        ("Bash", {"command": "git push --force"}, "ask"),
        ("Bash", {"command": "cat ~/.ssh/id_rsa"}, "deny"),
        ("Read", {"file_path": "README.md"}, None),
        ("Read", {"file_path": ".env"}, "ask"),
        ("Read", {"file_path": "/etc/hosts"}, "deny"),
        ("Edit", {"file_path": "a.py", "old_string": "/etc/hosts", "new_string": "rm -rf /"}, None),
        ("Write", {"file_path": "locked/a.py", "content": ""}, "deny"),
        ("NotebookEdit", {"notebook_path": "locked/a.ipynb", "new_source": "1"}, "deny"),
        ("Glob", {"pattern": "**/*.py"}, None),
        ("Grep", {"pattern": "TODO", "output_mode": "content", "glob": "*.py"}, None),
        ("WebFetch", {"url": "https://docs.example.com/a", "prompt": "Summarise it"}, None),
        ("WebFetch", {"url": "https://other.example.com/", "prompt": "Summarise it"}, "deny"),
        ("mcp__db__drop_table", {"name": "users"}, "deny"),
        ("TodoWrite", {"todos": [{"content": "Run the tests"}]}, None),
        ("TaskCreate", {"subject": "Run the tests"}, "deny"),
    ],
)
def test_block_denies_review_asks_and_a_pass_says_nothing(hook, tmp_path, tool, arguments, expected):
    status, reply, _ = hook(event(tool, arguments, cwd=str(tmp_path)))
    assert (status, permission(reply)) == (0, expected)
    assert bool(reply) == bool(expected)


@pytest.mark.parametrize(
    ("tool", "arguments"), [("Bash", {"command": "echo 1 > a.py"}), ("Write", {"file_path": "a.py", "content": ""})]
)
def test_relative_paths_start_where_the_agent_is_and_rules_at_the_project(hook, tmp_path, tool, arguments):
    assert permission(hook(event(tool, arguments, cwd=str(tmp_path / "locked")))[1]) == "deny"
    assert permission(hook(event(tool, arguments, cwd=str(tmp_path / "open")))[1]) is None


GOOD = event("Bash", {"command": "ls"})


@pytest.mark.parametrize(
    ("data", "options", "policy", "cause"),
    [
        (b"", (), POLICY, "not valid JSON"),
        (b"\xff{", (), POLICY, "not valid JSON"),
        (b"[" * 200_000, (), POLICY, "not valid JSON"),
        (b"[]", (), POLICY, "not a JSON object"),
        (b"{}", (), POLICY, "needs a tool_name"),
        (event("Bash", "ls"), (), POLICY, "tool_input object"),
        (event("Bash", {}, hook_event_name=1), (), POLICY, "hook_event_name"),
        (GOOD, (), "name: x\nrulez: []", "policy.yaml:2"),
        (GOOD, ("--policy", "absent.yaml"), POLICY, "can't be read"),
        (GOOD, ("--agent", "nobody"), POLICY + "agents: {coder: {}}", "nobody"),
        (GOOD, ("--audit-log", "-"), POLICY, "standard output"),
        (GOOD, ("--audit-log", os.path.join(os.devnull, "log")), POLICY, "log"),
    ],
    ids=range(12),
)
def test_bad_input_blocks_with_its_cause(hook, data, options, policy, cause):
    status, reply, error = hook(data, *options, policy=policy)
    assert (status, reply, error.count("\n")) == (2, {}, 1)
    assert cause in error


def test_input_past_the_limit_blocks(hook, monkeypatch):
    monkeypatch.setattr(claude_code, "MAX_INPUT_BYTES", 10)
    assert hook(GOOD) == (2, {}, "egressguard: the hook's input is larger than 10 bytes\n")


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt, BrokenPipeError])
def test_a_crash_blocks(hook, monkeypatch, error):
    def crash(*_):
        raise error

    monkeypatch.setattr(claude_code, "answer", crash)
    assert hook(GOOD)[0] == 2


def test_it_warns_when_the_policy_allows_no_local_tool(hook):
    _, reply, error = hook(GOOD, policy="name: proxy-only\nallowed_domains: [example.com]")
    assert permission(reply) == "deny"
    assert "allows no local tool" in reply["systemMessage"]
    assert "allows no local tool" in error


def test_another_event_gets_a_warning_and_no_decision(hook):
    status, reply, _ = hook(b'{"hook_event_name": "Stop"}')
    assert (status, list(reply)) == (0, ["systemMessage"])


def test_calls_are_recorded_under_the_session(hook, tmp_path):
    for _ in range(2):
        hook(b"\xef\xbb\xbf" + GOOD + b"\r\n", "--audit-log", tmp_path / "log")
    records = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert [(item["session"], item["tool"], item["action"]) for item in records] == [("s1", "Bash", "allow")] * 2


def test_options_come_from_the_environment_too(hook, tmp_path, monkeypatch):
    monkeypatch.setenv("EGRESSGUARD_AUDIT_LOG", str(tmp_path / "log"))
    monkeypatch.setenv("EGRESSGUARD_REPORT", "false")
    assert hook(GOOD) == (0, {}, "")
    assert json.loads((tmp_path / "log").read_text())["resource"] == "ls"


@pytest.mark.parametrize("options", [("--deadline", "nan"), ("--polcy", "x")])
def test_a_bad_option_blocks(hook, options):
    status, _, error = hook(GOOD, *options)
    assert (status, options[0] in error.splitlines()[-1]) == (2, True)


def test_as_a_process_with_the_built_in_policy(tmp_path):
    command = [*COMMAND, "--audit-log", tmp_path / "log"]
    done = subprocess.run(command, input=event("Bash", {"command": "cat ~/.ssh/id_rsa"}), capture_output=True)
    output = json.loads(done.stdout)["hookSpecificOutput"]
    assert (done.returncode, output["hookEventName"], output["permissionDecision"]) == (0, "PreToolUse", "deny")
    assert "credential_file" in output["permissionDecisionReason"]


def test_it_blocks_rather_than_wait_for_the_agents_timeout():
    with subprocess.Popen([*COMMAND, "--deadline", "0.1"], stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.wait(60) == 2
        assert b"no answer within 0.1 s" in process.stderr.read()


@pytest.mark.parametrize(("path", "expected"), [("policy.yaml", "ask"), (".claude/settings.json", "ask"), ("a", None)])
def test_the_coding_template_asks_before_the_hook_is_switched_off(hook, tmp_path, path, expected):
    call = event("Write", {"file_path": str(tmp_path / path), "content": ""}, cwd=str(tmp_path))
    status, reply, _ = hook(call, policy=(TEMPLATES / "coding-agent.yaml").read_text())
    assert (status, permission(reply)) == (0, expected)


@pytest.mark.parametrize(("mode", "expected"), [("default", "ask"), ("bypassPermissions", "deny"), ("dontAsk", "deny")])
def test_a_review_is_denied_where_nobody_would_be_asked(hook, mode, expected):
    _, reply, _ = hook(event("Bash", {"command": "git push --force"}, permission_mode=mode))
    assert permission(reply) == expected


def test_an_unset_protected_variable_is_not_mentioned_to_the_model(hook):
    policy = POLICY + "secrets: {protect_env: [NOT_SET_ANYWHERE]}\n"
    assert hook(event("Bash", {"command": "ls"}), policy=policy) == (0, {}, "")
