import shlex
from pathlib import Path

import pytest

from egressguard.catalog.profiles import find_profile, shipped_profiles

PROFILES = shipped_profiles()


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("/usr/local/bin/claude -p hello", "claude-code"),
        ("sh -c 'cd app && claude'", "claude-code"),
        ("bash -lc 'source .venv/bin/activate; A=1 exec gemini -p \"a; b\"'", "gemini-cli"),
        ("sh -c codex", "codex"),
        ("env A=1 timeout 5m npx -y @openai/codex@latest", "codex"),
        ("node /usr/lib/node_modules/@qwen-code/qwen-code/cli.js", "qwen-code"),
        ("uv run aider", "aider"),
        ("uv run --with boto3 --python 3.12 aider", "aider"),
        ("uvx --from aider-chat==0.86.2 aider", "aider"),
        ("mise exec -- codex", "codex"),
        ("mise exec node@22 -- codex", "codex"),
        ("direnv exec . opencode", "opencode"),
        ("nix-shell --run 'cline go'", "cline"),
        ("python3 -m minisweagent.run.mini", "mini-swe-agent"),
        ("grep claude notes.txt", None),
        ("sh -c 'echo claude && git commit -m \"x; codex\"'", None),
        ("uv run pytest -k aider", None),
        ("python pi.py", None),
        ("python -m pytest claude", None),
        ("npm install @openai/codex", None),
        ("npm test -- codex", None),
        ("sh -c 'echo \"claude'", None),
    ],
)
def test_the_agent_is_found_in_the_command_that_starts_it(command, name):
    assert find_profile(shlex.split(command)) is PROFILES.get(name)


def test_a_variable_moves_a_folder_and_the_project_fills_a_placeholder(monkeypatch):
    claude = PROFILES["claude-code"]
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", "/etc/claude")
    assert claude.locate("~/.claude.json") == Path("/etc/claude/.claude.json")
    assert claude.locate("~/.claude/projects/{project_slug}", Path("/a/b.c")) == Path("/etc/claude/projects/-a-b-c")


def test_a_setting_is_harmless_only_for_this_project():
    def keeps(*key):
        return PROFILES["codex"].keeps_setting("~/.codex/config.toml", key, [Path("/a/[b].c")])

    assert keeps("projects", "/a/[b].c", "trust_level")
    assert keeps("notice", "any", "depth")
    assert not keeps("projects", "/a/b.c", "trust_level")
    assert not keeps("projects")
    assert not keeps("mcp_servers", "x", "command")
