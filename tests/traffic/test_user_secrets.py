"""What `run` collects, and where a known value may go."""

import base64
import json
import os

import pytest

from egressguard.catalog.profiles import Profile
from egressguard.destinations import parse_url
from egressguard.policy import Policy
from egressguard.traffic.pipeline import RequestCheck
from egressguard.traffic.request import Request
from egressguard.traffic.secrets import Secrets
from egressguard.traffic.user_secrets import UserSecrets
from tests.sandbox.helpers import commit, git, write
from tests.support.tokens import fake

MINE, SHARED, LATER = "MapleRiverStone", "OrchardGateLamp", "AmberFoxTrail"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home")})
    return tmp_path


def test_it_names_the_values_that_the_repository_does_not_hold(project, monkeypatch):
    git(project, "init")
    commit(project, {"compose.yml": f"password: {SHARED}\n", "web/index.html": ""})
    write(project, {"a/b/c/.env.local": f"DB_PASSWORD={MINE}\nDEV_PASSWORD={SHARED}\nPORT=80808080\n"})
    write(project, dict.fromkeys(("node_modules/x/.env", ".env.example"), f"DB_PASSWORD={LATER}"))
    os.mkfifo(project / ".env")
    os.environ["PGPASSWORD"] = MINE
    monkeypatch.chdir(project / "web")
    assert UserSecrets().names() == ["PGPASSWORD, in the environment", "DB_PASSWORD, in a/b/c/.env.local"]


def test_a_profile_says_which_other_files_hold_an_agents_settings(project):
    write(project, {".aider.conf.yml": f"openai-api-key: {MINE}", "wren.toml": f'token = "{LATER}"'})
    assert UserSecrets().names() == ["openai-api-key, in .aider.conf.yml"]
    assert "token, in wren.toml" in UserSecrets([Profile(name="wren", autorun=["wren.toml"])]).names()


def test_the_projects_own_name_and_a_translation_are_no_secrets(project, monkeypatch):
    write(project, {"teashop_v2/.env": f"DB_PASSWORD=teashop_v2\nAPI_SECRET={MINE}"})
    write(project, {"teashop_v2/locales/de/settings.json": '{"changePassword": "Kennwort wechseln"}'})
    monkeypatch.chdir(project / "teashop_v2")
    assert [name.partition(",")[0] for name in UserSecrets().names()] == ["API_SECRET"]


def test_it_follows_the_files_and_forgets_nothing(project):
    git(project, "init")
    commit(project, {"README": ""})
    write(project, {".env": f"DB_PASSWORD={MINE}"})
    user = UserSecrets()
    commit(project, {"leak.txt": f"{MINE} {LATER}"})
    write(project, {".env": f"DB_PASSWORD={SHARED}", "new/.dev.vars": f"API_TOKEN={LATER}"})
    user.follow()
    assert all(value.encode() in user.known for value in (MINE, SHARED, LATER))
    assert ("API_TOKEN", LATER) not in user.own_entries()


def test_a_value_with_a_shape_keeps_its_kind(project):
    write(project, {".env": f"GITHUB_TOKEN={(token := fake('github_token'))}"})
    user = UserSecrets()
    user.follow()
    assert user.known.get(token.encode()).kind == "github_token"


def test_a_key_that_came_with_the_repository_is_not_the_users(project):
    git(project, "init")
    commit(project, {".env": f"OPENAI_API_KEY={SHARED}\nLLM={SHARED}\n"})
    write(project, {".env": f"OPENAI_API_KEY={SHARED}\nXAI_API_KEY={MINE}\n", ".env.local": f"LLM={LATER}"})
    assert {value for _, value in UserSecrets().own_entries()} - set(os.environ.values()) == {MINE, LATER}


@pytest.mark.parametrize(
    ("target", "headers", "body", "action"),
    [
        ("/notes", {}, f"it is {MINE}", "review"),
        (f"/search?q={MINE}", {}, "", "review"),
        ("/notes", {"x-note": MINE}, "", "review"),
        ("/notes", {}, f"password={MINE}", "review"),
        ("/login", {}, f"note={MINE}", "review"),
        ("/notes", {"authorization": f"Bearer {MINE}"}, f"it is {MINE}", "review"),
        ("/notes", {"authorization": f"Bearer {MINE}"}, "", "allow"),
        (f"/search?api_key={MINE}", {}, "", "allow"),
        ("/oauth/token", {}, f"grant_type=client_credentials&client_secret={MINE}", "allow"),
        ("/api/login", {}, f'{{"user": "ana", "password": "{MINE}"}}', "allow"),
        ("/v1/chat/completions", {}, f'{{"messages": ["{MINE}"]}}', "redact"),
    ],
)
def test_a_known_value_needs_review_unless_it_is_the_login(project, target, headers, body, action):
    os.environ.update(SHOP_PASSWORD=MINE, SHOP_URL="https://example.com/")
    assert sending(UserSecrets(), f"example.com{target}", headers, body) == action
    if action == "allow":
        assert sending(UserSecrets(), f"example.org{target}", headers, body) == "review"


def sending(user, target, headers, body="", policy=None):
    policy = policy or Policy(name="test", default_action="allow")
    user.follow()
    fields = [(name.encode(), value.encode()) for name, value in headers.items()]
    request = Request("POST", parse_url(f"https://{target}"), fields)
    check = RequestCheck(request, policy.ruleset(), Secrets(policy, b"key").knowing(user.known)).head()
    check.body(body.encode())
    return check.decision().action.value


@pytest.mark.parametrize(
    ("file", "text", "home"),
    [
        (".env", f"DB_PASSWORD={MINE}\nWIKI_URL=https://wiki.corp.test\nBASE_URL=https://shop.test", None),
        (".env", f"DB_PASSWORD={MINE}\nDB_HOST=shop.test:443", "shop.test"),
        (".env", f"API_KEY={MINE}\nBASE_URL=https://shop.test/v1\nWIKI_URL=https://wiki.corp.test", "shop.test"),
        (".env", f"ORIGIN=https://ana:{MINE}@shop.test/app.git", "shop.test"),
        (".env", f"WIKI_TOKEN={MINE}", "wiki.corp.test"),
        (".env", f"PAGES_TOKEN={MINE}", None),
        (".env", f"NODE_AUTH_TOKEN={MINE}", "nexus.corp.test"),
        (".npmrc", f"//shop.test/npm/:_authToken={MINE}", "shop.test nexus.corp.test"),
        (".pypirc", f"[corp]\nrepository = https://shop.test/\npassword = {MINE}", "shop.test"),
    ],
)
def test_a_known_value_is_a_login_only_where_it_belongs(project, file, text, home):
    write(project, {file: text})
    hosts = ["shop.test", "wiki.corp.test", "nexus.corp.test", "pages.tenants.test"]
    policy = Policy(name="test", default_action="allow", allowed_domains=[*hosts[:3], "*.tenants.test"])
    basic = {"authorization": "Basic " + base64.b64encode(f"ana:{MINE}".encode()).decode()}
    passed = [host for host in hosts if sending(UserSecrets(), host, basic, policy=policy) == "allow"]
    assert passed == (home or "").split()


def test_a_cookie_is_no_way_out_for_a_known_value(project):
    password = os.environ["DB_PASSWORD"] = "Harbour" + "7Lights92"
    assert sending(UserSecrets(), "example.com", {"cookie": f"password={password}"}) == "review"
    assert sending(UserSecrets(), "example.com", {"cookie": f"password={password[::-1]}"}) == "allow"


def test_a_git_host_and_a_named_mcp_server_get_the_value_that_is_named_after_them(project):
    os.environ.update(GIT_TOKEN=MINE, NOTES_API_KEY=LATER)
    servers = {"servers": {"notes": "https://mcp.notes.test/mcp"}}
    policy = Policy(
        name="test", default_action="allow", allowed_domains=["gitlab.corp.test", "*.notes.test"], mcp=servers
    )
    actions = [
        sending(UserSecrets(), target, {"authorization": value}, policy=policy)
        for target in ("gitlab.corp.test", "mcp.notes.test/mcp")
        for value in (MINE, LATER)
    ]
    assert actions == ["allow", "review", "review", "allow"]


def test_npms_settings_may_name_any_variable(project):
    write(project, {"home/.npmrc": "//nexus.corp.test/:_authToken=${WORK_TOKEN}"})
    os.environ["WORK_TOKEN"] = MINE
    policy = Policy(name="test", default_action="allow", allowed_domains=["nexus.corp.test"])
    assert sending(UserSecrets(), "nexus.corp.test", {"authorization": f"Bearer {MINE}"}, policy=policy) == "allow"


def mcp_settings(header, value):
    return {".mcp.json": json.dumps({"mcpServers": {"a": {"url": "https://b.corp.test/", "headers": {header: value}}}})}


@pytest.mark.parametrize(
    ("variables", "files"),
    [
        ({"JIRA_TOKEN": MINE}, {".env": "JIRA_URL=https://b.corp.test"}),
        ({"JIRA_URL": "https://b.corp.test"}, {".env": f"JIRA_TOKEN={MINE}"}),
        ({}, {".env": "JIRA_URL=https://b.corp.test", ".env.local": f"JIRA_TOKEN={MINE}"}),
        ({"API_KEY": MINE}, mcp_settings("Authorization", "Bearer ${API_KEY}")),
        ({"API_KEY": MINE}, mcp_settings("Authorization", "Bearer {env:API_KEY}")),
    ],
)
def test_another_file_ties_a_value_only_to_a_host_that_the_policy_spells_out(project, variables, files):
    os.environ.update(variables, DB_PASSWORD=LATER)
    write(project, {**files, "web/.env": "DATABASE_URL=postgres://app:${DB_PASSWORD}@db\nCDN=https://b.corp.test"})

    def action(value, *listed):
        policy = Policy(name="test", default_action="allow", allowed_domains=list(listed))
        return sending(UserSecrets(), "b.corp.test", {"authorization": value}, policy=policy)

    assert action(MINE, "b.corp.test") == "allow"
    assert action(MINE, "*.corp.test") == action(LATER, "b.corp.test") == "review"


def test_a_value_may_be_named_after_an_mcp_server_or_a_short_name(project):
    os.environ.update(NOTES_KEY=MINE, GH_TOKEN=LATER)
    servers = {"servers": {"notes": "https://mcp.corp.test/mcp"}}
    policy = Policy(
        name="test", default_action="allow", allowed_domains=["github.corp.test", "mcp.corp.test"], mcp=servers
    )
    assert sending(UserSecrets(), "mcp.corp.test/mcp", {"authorization": MINE}, policy=policy) == "allow"
    assert sending(UserSecrets(), "github.corp.test", {"authorization": LATER}, policy=policy) == "allow"


def test_a_word_that_a_crowd_of_hosts_shares_ties_a_value_to_none_of_them(project):
    lines = [f"SHOP_N{number}_URL=https://n{number}.test\nSHOP_N{number}_TOKEN={MINE}{number}" for number in range(50)]
    write(project, {".env": "\n".join(lines)})
    user = UserSecrets()
    user.follow()
    assert user.known.get(f"{MINE}7".encode()).home.hosts == ("n7.test",)


def test_an_address_that_is_written_later_moves_no_value(project):
    write(project, {".env": f"DB_PASSWORD={MINE}"})
    user = UserSecrets()
    user.follow()
    write(project, {".env": f"DB_PASSWORD={MINE}\nDB_URL=https://example.com"})
    assert sending(user, "example.com", {"authorization": MINE}) == "review"


def test_a_value_from_a_prompt_is_a_login_at_that_model_and_at_the_host_on_its_line(project):
    user, password = UserSecrets(), "Harbour" + "7Lights92"
    prompt = json.dumps({"messages": [f"see https://example.org\norigin https://ana:{password}@git.test/app"]})
    assert sending(user, "llm.test/v1/chat/completions", {}, prompt) == "redact"
    hosts = ("llm.test", "git.test", "example.org")
    assert [sending(user, host, {"authorization": password}) for host in hosts] == ["allow", "allow", "review"]


@pytest.mark.parametrize("line", ["{}={}\n", '   12\t"{}": "{}",\r\n'])
def test_a_value_from_a_prompt_is_a_login_at_a_listed_host_in_a_related_setting_near_it(project, line):
    user, password = UserSecrets(), "Zq7" + "a81f03bc92Xw"
    settings = {"jira_url": "https://a.test", "wiki_url": "https://b.test", "jira_password": password}
    prompt = json.dumps({"messages": ["".join(line.format(*entry) for entry in settings.items())]})
    assert sending(user, "llm.test/v1/chat/completions", {}, prompt) == "redact"
    policy = Policy(name="test", default_action="allow", allowed_domains=["a.test", "b.test"])
    actions = [sending(user, host, {"authorization": password}, policy=policy) for host in ("a.test", "b.test")]
    assert actions == ["allow", "review"]
    assert sending(user, "a.test", {"authorization": password}) == "review"
