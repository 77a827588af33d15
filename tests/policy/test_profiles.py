import shlex
from pathlib import Path

import pytest

from egressguard import Guard, Policy
from egressguard.catalog.profiles import find_profile, shipped_profiles
from egressguard.policy import PolicyError
from egressguard.policy.layers import parse_profile
from egressguard.policy.presets import TEMPLATES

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


def test_a_login_that_runs_a_command_is_not_harmless():
    def keeps(value):
        return PROFILES["pi"].keeps_setting("~/.pi/agent/auth.json", ["openrouter", "key"], [Path("/a")], value)

    assert [keeps("a-key"), keeps("!touch x"), keeps(None)] == [True, False, False]


def test_only_the_agent_itself_changes_its_settings():
    changes = PROFILES["claude-code"].changes_settings
    assert changes(["/bin/claude", "mcp", "add", "docs"])
    assert not changes(["claude", "-p", "mcp", "add"])
    assert not changes(["sh", "mcp", "add"])


@pytest.mark.parametrize("path", sorted((TEMPLATES / "profiles").iterdir()), ids=lambda path: path.stem)
def test_a_shipped_profile_is_valid_as_a_users_file_and_keeps_only_what_is_in_its_folders(path):
    profile = parse_profile(path.read_bytes(), path)
    assert profile == PROFILES[path.stem]
    for kept in (*profile.login.files, *profile.state, *profile.settings, *profile.private, *profile.notes):
        assert any(Path(kept).is_relative_to(folder) for folder in profile.folders), kept


def test_the_shipped_profiles_agree_on_a_tool_that_they_share():
    meanings = {}
    for profile in PROFILES.values():
        for name, tool in profile.tools.items():
            assert meanings.setdefault(name, tool.means) == tool.means, name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: a\nfolder: [~/.a]", "2: unknown key 'folder'; did you mean folders?"),
        ("name: a\nlogin:\n  file: []", "3: login: unknown key 'file'; did you mean files?"),
        ("commands: [a]", "1: name: this key is required"),
        ("name: a\nfolders:\n  - ~/.a\n  - .b", "4: folders[1]: expected a path that starts with ~/"),
        ("name: a\nfolders: [~/.a/..]", "2: folders[0]: a path starts with ~/, or is relative"),
        ("name: a\nfolders: [~/*]", "2: folders[0]: a folder has no wildcard"),
        ("name: a\nstate: ['~/.a/{projet}']", "2: state[0]: {projet} is no placeholder"),
        ("name: a\ntools:\n  go: shel", "3: tools.go.means: Input should be 'shell'"),
        ("name: a\ntools:\n  go: {means: shell, args: {}}", "3: tools.go: unknown key 'args'"),
        ("name: a\ntools:\n  go: wrapper", "3: tools.go: a wrapper needs arguments"),
        ("name: a\ntelemetry: ['https://a.example/x']", "2: telemetry[0]: "),
        ("name: a\nname: b", "2: duplicate key 'name'"),
        ("", "1: the profile is empty"),
    ],
)
def test_a_bad_profile_is_one_line_with_its_file_line_and_key(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(PolicyError) as caught:
        Policy.from_yaml("name: t\nprofiles: [a.yaml]", tmp_path / "policy.yaml")
    assert str(caught.value).startswith(f"{tmp_path}/a.yaml:{message}")
    assert "\n" not in str(caught.value)


def test_a_common_name_is_harmless_only_where_its_profile_is_in_force():
    text = "name: t\nrules: [{action: allow, tool: 'agent.*'}]\n"
    for name, arguments in (("sql", {"query": "select 1"}), ("send_message", {"text": "hi"})):
        assert Guard(Policy.from_yaml(text)).scan_tool_call(name, arguments).denied
        assert Guard(Policy.from_yaml(f"{text}profiles: [copilot-cli, codex]")).scan_tool_call(name, arguments).allowed


def test_a_file_may_not_bring_a_profile_of_its_own_to_a_base(tmp_path):
    (tmp_path / "base.yaml").write_text("name: base")
    (tmp_path / "a.yaml").write_text("name: a\ntools: {Bash: agent.plan}")
    Policy.from_yaml("name: t\nextends: [base.yaml]\nprofiles: [pi]", tmp_path / "policy.yaml")
    with pytest.raises(PolicyError, match="would loosen the base"):
        Policy.from_yaml("name: t\nextends: [base.yaml]\nprofiles: [a.yaml]", tmp_path / "policy.yaml")


def test_a_changed_profile_is_a_changed_policy(tmp_path):
    def load(meaning):
        (tmp_path / "a.yaml").write_text(f"name: a\ntools: {{go: {meaning}}}")
        return Policy.from_yaml("name: t\nprofiles: [a.yaml]", tmp_path / "policy.yaml")

    assert load("shell").hash != load("fs.read").hash
    assert tmp_path / "a.yaml" in load("shell").files


@pytest.mark.parametrize(
    ("name", "judged_as"),
    [
        ("mcp_docs_find", "mcp__docs__find"),
        ("docs_find", "mcp__docs__find"),
        ("docs-find", "mcp__docs__find"),
        ("read_file", "read_file"),
    ],
)
def test_an_agents_spelling_of_an_mcp_tool_is_understood(name, judged_as):
    tools = Policy(name="t", profiles=["opencode", "copilot-cli"]).ruleset().book.tools
    assert tools.mcp_name(name, ["docs", "read"]) == judged_as


@pytest.mark.parametrize("tool", ["Monitor", "editor"])
def test_a_file_may_not_call_a_tool_of_its_bases_agent_harmless(tmp_path, tool):
    (tmp_path / "base.yaml").write_text("name: base\nprofiles: [cline]")
    with pytest.raises(PolicyError, match="would loosen the base"):
        Policy.from_yaml(f"name: t\nextends: [base.yaml]\ncapabilities: {{{tool}: []}}", tmp_path / "policy.yaml")


def test_a_profile_can_be_put_in_force_by_name_or_by_file(tmp_path):
    (tmp_path / "a.yaml").write_text("name: a\nlogin: {token_routes: [a.example/renew]}\ntools: {go: shell}")
    policy, profile = Policy.builtin().with_profile(str(tmp_path / "a.yaml"))
    assert Guard(policy).scan_tool_call("go", {"command": "git reset --hard"}).denied
    assert (policy.files, policy.ruleset().token_routes) == ([tmp_path / "a.yaml"], ("a.example/renew",))
    assert policy.with_profile("a")[1] == profile
    with pytest.raises(PolicyError, match="did you mean claude-code"):
        policy.with_profile("claude")
