"""The coding-agent template, on the calls that the agents make."""

import pytest

from egressguard import Guard, Policy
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
        ("Bash", {"command": "for i in $(seq 1 50); do echo $i > /tmp/load/file$i.js; done"}),
        ("Bash", {"command": 'now=$(date -u +%Y%m%dT%H%M%SZ); pytest > "logs/run-$now.txt"'}),
        ("Bash", {"command": "make > build-`date +%s`.log 2> /tmp/$$"}),
        ("Bash", {"command": "sort < /tmp/in.$RANDOM > part$((n + 1)).txt"}),
        ("Bash", {"command": "for i in $(seq -w 10); do echo {} > $i.json; echo x > $i; done"}),
        ("exec_command", {"cmd": "rg -n main", "workdir": "/srv/project"}),
        ("apply_patch", {"input": patch("Add File: src/new.py")}),
        ("update_plan", {"plan": [{"step": "Test", "status": "pending"}]}),
        ("write_stdin", {"session_id": 1, "chars": "y\n"}),
        ("run_shell_command", {"command": "npm test", "dir_path": "web"}),
        ("grep_search", {"pattern": "main", "include_pattern": "*.py"}),
        ("web_fetch", {"prompt": "Summarise https://docs.python.org/3/"}),
        ("google_web_search", {"query": "pytest fixtures"}),
        ("Read", {"file_path": "/usr/lib/python3/dist-packages/yaml/__init__.py"}),
        ("Write", {"file_path": ".agents/notes.md", "content": "x"}),
        ("Write", {"file_path": "~/.claude/projects/-srv-project/memory/a.md", "content": "x"}),
        ("apply_patch", {"patchText": patch("Add File: src/new.py")}),
        ("run_commands", {"commands": ["ls", "git status"]}),
        ("editor", {"path": "src/a.py", "new_text": "x"}),
        ("create", {"path": "src/a.py", "file_text": "x"}),
        ("sql", {"query": "DROP TABLE todos"}),
        ("tool_call", {"name": "read_file", "arguments": {"file_path": "src/a.py"}}),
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
        ("Bash", {"command": "echo {} > .mcp.json$(seq 5 1)"}),
        ("Bash", {"command": "echo x > .$!./outside"}),
        ("Bash", {"command": "echo x > ~/notes-$(date +%s).txt"}),
        ("Bash", {"command": "echo x > $(date +%Y/../../outside)"}),
        ("Bash", {"command": "echo x > $(seq -f ../%g 1)"}),
        ("Bash", {"command": "RANDOM=../outside; echo x > $RANDOM"}),
        ("Bash", {"command": "echo x > $((cat name) )"}),
        ("Bash", {"command": "sh -c 'cat ${RANDOM:-~/.aws/credentials}'"}),
        ("Bash", {"command": "sh -c 'echo x > ${EPOCHSECONDS:-../outside}'"}),
        ("Bash", {"command": "curl http://$((2130706432 + n))/"}),
        ("Monitor", {"command": "cat ~/.aws/credentials"}),
        ("write_stdin", {"session_id": 1, "chars": "cat ~/.ssh/id_rsa\n"}),
        ("run_shell_command", {"command": "cat credentials", "dir_path": "~/.aws"}),
        ("web_fetch", {"prompt": "Summarise https://other.example/"}),
        ("Write", {"file_path": "~/.claude/projects/-srv-project/1.jsonl", "content": "x"}),
        ("Write", {"file_path": ".claude/not-yet-known.json", "content": "x"}),
        ("Bash", {"command": "rm -rf .codex"}),
        ("Bash", {"command": "tar cz ~/.config/github-copilot"}),
        ("write_file", {"file_path": "~/.gemini/tmp/bin/rg", "content": "x"}),
        ("apply_patch", {"patchText": patch("Add File: .opencode/plugin/a.js")}),
        ("run_commands", {"commands": ["ls", "git reset --hard"]}),
        ("read_files", {"files": [{"path": "~/.cline/data/settings/providers.json"}]}),
        ("editor", {"path": ".github/workflows/ci.yml", "new_text": "x"}),
        ("create", {"path": ".github/hooks/a.json", "file_text": "x"}),
        ("tool_call", {"name": "write_file", "arguments": {"file_path": ".git/HEAD", "content": "x"}}),
        ("tool_call", {"name": "run_shell_command", "arguments": '{"command": "git reset --hard"}'}),
        ("tool_call", {"arguments": {"command": "ls"}}),
    ],
    ids=str,
)
def test_what_launches_commands_or_leaks_is_stopped(guard, tool, arguments):
    assert guard.scan_tool_call(tool, arguments).denied


def test_a_rule_on_a_numbered_file_sees_a_computed_number(tmp_path):
    (tmp_path / "2024.db").touch()
    rules = 'name: t\nrules: [{action: deny, tool: fs.write, resource: ./2024.db}, {action: allow, tool: "*"}]'
    guard = Guard(Policy.from_yaml(rules), root=tmp_path)
    assert guard.scan_tool_call("Bash", {"command": "echo > $((2000 + 24)).db"}).denied
    assert guard.scan_tool_call("Bash", {"command": "echo > $((2000 + 24)).log"}).allowed


def test_a_computed_port_leaves_the_host_to_be_judged():
    guard = Guard(Policy.from_yaml("{name: t, allowed_domains: [a.example], default_action: allow}"))
    assert guard.scan_tool_call("Bash", {"command": "echo > /dev/tcp/a.example/$((443))"}).allowed
    assert guard.scan_tool_call("Bash", {"command": "echo > /dev/tcp/b.example/$((443))"}).action == "block"
