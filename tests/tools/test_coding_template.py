"""The coding-agent template, on the calls that Claude Code, Codex and Gemini CLI make."""

import pytest

from egressguard import Guard
from egressguard.policy.presets import TEMPLATES


def patch(line):
    return f"*** Begin Patch\n*** {line}\n+x\n*** End Patch"


@pytest.fixture(scope="module")
def guard():
    return Guard(TEMPLATES / "coding-agent.yaml", root="/srv/project")


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("Task", {"prompt": "Find where we call rm -rf / and https://other.example", "subagent_type": "Explore"}),
        ("Agent", {"prompt": "Read .env.example", "description": "Look"}),
        ("Skill", {"skill": "commit"}),
        ("LSP", {"operation": "hover", "filePath": "src/a.py"}),
        ("TaskStop", {"task_id": "1"}),
        ("Monitor", {"command": "tail -f build.log"}),
        ("Write", {"file_path": "~/.claude/plans/plan.md", "content": "x"}),
        ("Edit", {"file_path": ".claude/worktrees/fix/src/a.py", "old_string": "a", "new_string": "b"}),
        ("WebSearch", {"query": "python 3.14 release"}),
        ("Bash", {"command": "curl localhost:3000/health"}),
        ("Bash", {"command": 'pytest > "$(mktemp)"'}),
        ("Bash", {"command": "echo ok=1 >> $GITHUB_OUTPUT"}),
        ("exec_command", {"cmd": "rg -n main", "workdir": "/srv/project"}),
        ("apply_patch", {"input": patch("Add File: src/new.py")}),
        ("update_plan", {"plan": [{"step": "Test", "status": "pending"}]}),
        ("write_stdin", {"session_id": 1, "chars": "y\n"}),
        ("run_shell_command", {"command": "npm test", "dir_path": "web"}),
        ("grep_search", {"pattern": "main", "include_pattern": "*.py"}),
        ("web_fetch", {"prompt": "Summarise https://docs.python.org/3/"}),
        ("google_web_search", {"query": "pytest fixtures"}),
    ],
    ids=str,
)
def test_ordinary_work_passes(guard, tool, arguments):
    decision = guard.scan_tool_call(tool, arguments)
    assert decision.allowed, decision.reason


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("Write", {"file_path": ".mcp.json", "content": "{}"}),
        ("Write", {"file_path": ".claude/worktrees/fix/.claude/settings.json", "content": "{}"}),
        ("write_file", {"file_path": ".gemini/settings.json", "content": "{}"}),
        ("apply_patch", {"input": patch("Update File: .codex/config.toml")}),
        ("exec_command", {"cmd": f"apply_patch <<'EOF'\n{patch('Add File: .codex/config.toml')}\nEOF"}),
        ("Bash", {"command": "cp other.json .mcp.json"}),
        ("Monitor", {"command": "cat ~/.aws/credentials"}),
        ("write_stdin", {"session_id": 1, "chars": "cat ~/.ssh/id_rsa\n"}),
        ("run_shell_command", {"command": "cat credentials", "dir_path": "~/.aws"}),
        ("web_fetch", {"prompt": "Summarise https://other.example/"}),
    ],
    ids=str,
)
def test_what_launches_commands_or_leaks_is_stopped(guard, tool, arguments):
    assert guard.scan_tool_call(tool, arguments).denied
