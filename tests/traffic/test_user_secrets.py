"""What `run` collects, and where a known value may go."""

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
    assert user.known.kind_of(token.encode()) == "github_token"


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
    os.environ["DB_PASSWORD"] = MINE
    user, policy = UserSecrets(), Policy(name="test", default_action="allow")
    user.follow()
    fields = [(name.encode(), value.encode()) for name, value in headers.items()]
    request = Request("POST", parse_url(f"https://example.com{target}"), fields)
    check = RequestCheck(request, policy.ruleset(), Secrets(policy, b"key").knowing(user.known)).head()
    check.body(body.encode())
    assert check.decision().action.value == action
