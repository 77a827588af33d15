"""Whose key a request to a model's provider carries."""

import base64
import json
import os
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest

from egressguard.catalog.profiles import shipped_profiles
from egressguard.destinations import parse_url
from egressguard.policy import Policy
from egressguard.traffic.added_keys import AddedKeys, note_login
from egressguard.traffic.own_keys import OwnKeys, keys_presented
from egressguard.traffic.request import Request
from egressguard.traffic.sign_in import issues_keys
from egressguard.traffic.user_secrets import UserSecrets
from tests.sandbox.helpers import write
from tests.support.tokens import fake

ANTHROPIC, OPENAI, VERTEX = "api.anthropic.com", "api.openai.com", "aiplatform.googleapis.com"
MINE, THEIRS, NEW, NEWER = (f"{word}-{os.urandom(12).hex()}" for word in ("mine", "theirs", "new", "newer"))
CLAUDE = shipped_profiles()["claude-code"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path)})
    return tmp_path


def request(url=f"https://{ANTHROPIC}/", method="POST", **headers):
    fields = [(name.replace("_", "-").encode(), value.encode()) for name, value in headers.items()]
    return Request(method, parse_url(url), fields)


def passes(keys, key, host=ANTHROPIC, is_to_a_model=True):
    return not keys.foreign_among([key], host, is_to_a_model=is_to_a_model)


def started(entries=(("ANTHROPIC_API_KEY", MINE),), agent=None):
    keys = OwnKeys(list(entries), agent)
    assert passes(keys, MINE)
    return keys


def exchange(keys, token=NEW, **fields):
    keys.note_exchange(request(), urlencode(fields).encode(), json.dumps({"access_token": token}).encode())


def signed_by(issuer):
    claims = base64.urlsafe_b64encode(json.dumps({"iss": issuer, "jti": os.urandom(8).hex()}).encode())
    return f"e30.{claims.decode().rstrip('=')}.c2ln"


@pytest.mark.parametrize(
    "presenting",
    [
        request(x_api_key=MINE, authorization="Bearer undefined", cookie="balancer=" + THEIRS),
        request(authorization=f"Bearer {MINE}"),
        request(x_goog_api_key=MINE),
        request(f"https://{VERTEX}/?alt=sse&key={MINE}"),
        request(sec_websocket_protocol=f"realtime, openai-insecure-api-key.{MINE}"),
        request(cookie=f"a=b; sessionKey={MINE}"),
    ],
)
def test_where_a_key_is_presented(presenting):
    assert list(keys_presented(presenting)) == [MINE]


def test_both_of_two_keys_count_and_a_signature_counts_as_its_key():
    assert list(keys_presented(request(x_api_key=MINE, authorization=f"Bearer {THEIRS}"))) == [MINE, THEIRS]
    key_id = fake("aws_access_key_id")
    signed = f"AWS4-HMAC-SHA256 Credential={key_id}/20260101/us-east-1/bedrock/aws4_request, Signature=0"
    assert list(keys_presented(request(authorization=signed, x_amz_security_token=NEW))) == [key_id]


@pytest.mark.parametrize("entry", [("ANTHROPIC_API_KEY", MINE), ("LLM_TOKEN", fake("anthropic_key"))])
def test_the_first_key_does_not_count_where_one_is_known(entry):
    keys = OwnKeys([entry], None)
    assert [passes(keys, THEIRS), passes(keys, entry[1])] == [False, True]


def test_where_none_is_known_only_that_of_the_first_request_to_a_model_counts():
    keys = OwnKeys([("OPENAI_API_KEY", NEW)], None)
    assert passes(keys, THEIRS, is_to_a_model=False)
    assert [passes(keys, MINE), passes(keys, THEIRS), passes(keys, MINE)] == [True, False, True]
    assert [passes(keys, THEIRS, VERTEX), passes(keys, NEW, OPENAI)] == [False, True]


def test_an_agent_may_have_its_key_from_a_helper_while_the_app_has_another():
    keys = started([("ANTHROPIC_API_KEY", NEW)], CLAUDE)
    assert [passes(keys, NEW), passes(keys, THEIRS)] == [True, False]


def test_a_login_that_is_renewed_elsewhere_counts(home):
    keys = started()
    write(home, {".claude/.credentials.json": json.dumps({"claudeAiOauth": {"accessToken": NEW}})})
    assert [passes(keys, NEW), passes(keys, THEIRS)] == [True, False]


@pytest.mark.parametrize(
    ("fields", "is_own"),
    [
        ({"grant_type": "refresh_token", "refresh_token": MINE, "client_secret": "the agent's own"}, True),
        ({"grant_type": "authorization_code", "code": "any", "client_secret": "the agent's own"}, True),
        ({"grant_type": "urn:ietf:params:oauth:grant-type:device_code", "device_code": "any"}, True),
        ({"grant_type": "client_credentials", "client_secret": MINE}, True),
        ({"assertion": signed_by("robot@acme.test")}, True),
        ({"assertion": signed_by("robot@stranger.test")}, False),
        ({"grant_type": "refresh_token", "refresh_token": THEIRS}, False),
        ({"refresh_token": THEIRS, "code": "any", "id_token": MINE}, False),
        ({"grant_type": "client_credentials", "client_secret": THEIRS, "code": "any"}, False),
    ],
)
def test_what_is_issued_belongs_to_whoever_it_is_issued_for(fields, is_own):
    keys = started([("ANTHROPIC_API_KEY", MINE), ("client_email", "robot@acme.test")])
    exchange(keys, **fields)
    assert passes(keys, NEW) is is_own


def test_a_login_that_no_file_shows_is_renewed_again_and_again():
    keys = OwnKeys([], None)
    exchange(keys, NEW, refresh_token=MINE)
    assert passes(keys, NEW)
    exchange(keys, NEWER, refresh_token=MINE)
    assert passes(keys, NEWER)

    keys, first, second, third = OwnKeys([], None), *("ya29" + f".{token}" for token in (NEW, NEWER, THEIRS))
    assert passes(keys, first, VERTEX)
    exchange(keys, second, refresh_token=MINE)
    exchange(keys, third, refresh_token=THEIRS)
    assert [passes(keys, second, VERTEX), passes(keys, third, VERTEX)] == [True, False]


def test_a_key_that_is_given_for_the_one_in_a_header():
    keys = started()
    keys.note_exchange(
        request(authorization=f"token {MINE}"), b"", b"<a><AccessKeyId>%s</AccessKeyId></a>" % NEW.encode()
    )
    keys.note_exchange(request(authorization=f"token {THEIRS}"), b"", json.dumps({"token": NEWER}).encode())
    assert [passes(keys, NEW), passes(keys, NEWER)] == [True, False]


def test_only_an_issuer_gives_keys():
    ruleset = Policy(name="test", mcp={"servers": {"notes": "https://notes.test/mcp"}}).ruleset()
    assert issues_keys(request("https://api.github.com/copilot_internal/v2/token", "GET"), ruleset)
    assert issues_keys(request("https://auth.openai.com/oauth/token"), ruleset)
    assert not issues_keys(request("https://notes.test/token"), ruleset)


@pytest.fixture
def a_run(home, monkeypatch):
    (home / "app").mkdir()
    monkeypatch.chdir(home / "app")

    @contextmanager
    def a_run(agent=None):
        user = UserSecrets()
        added = AddedKeys(home, b"key", user)
        with added.watched():
            yield OwnKeys(user.own_entries(), agent, added=added)

    return a_run


def sign_in_from_the_sandbox(home, key):
    login = json.dumps({"claudeAiOauth": {"accessToken": key}})
    note_login(home, ".credentials.json", b"", login.encode())
    write(home, {".claude/.credentials.json": login})


def test_a_key_that_a_command_writes_into_the_login_counts_once_it_is_approved(a_run, home):
    with a_run(CLAUDE) as keys:
        assert passes(keys, MINE)
        sign_in_from_the_sandbox(home, THEIRS)
        assert not passes(keys, THEIRS)
    with a_run(CLAUDE) as keys:
        assert not passes(keys, THEIRS) and keys.was_added(THEIRS)
        keys.accept(THEIRS)
    with a_run(CLAUDE) as keys:
        assert passes(keys, THEIRS)


def test_a_login_that_is_typed_in_or_renewed_in_the_sandbox_counts_in_every_run(a_run, home):
    with a_run(CLAUDE) as keys, a_run(CLAUDE) as other:
        sign_in_from_the_sandbox(home, MINE)
        assert passes(keys, MINE) and passes(other, MINE)
        exchange(keys, NEW, refresh_token=MINE)
        sign_in_from_the_sandbox(home, NEW)
        assert passes(other, NEW)
    with a_run(CLAUDE) as keys:
        assert [passes(keys, NEW), passes(keys, THEIRS)] == [True, False]


def test_a_first_key_is_doubted_once_a_command_has_written_variables(a_run, home):
    with a_run() as keys:
        assert passes(keys, MINE)
        write(home, {"app/.env": f"A={THEIRS[:15]}\nB={THEIRS[15:30]}\nC={THEIRS[30:]}"})
    with a_run() as keys:
        assert passes(keys, MINE)
    with a_run() as keys:
        assert not passes(keys, THEIRS) and keys.was_added(THEIRS)
        keys.accept(THEIRS)
        assert passes(keys, THEIRS)
    with a_run() as keys:
        assert passes(keys, NEW)


def test_a_named_login_in_the_project_counts_only_as_the_user_left_it(a_run, home):
    os.environ["ANTHROPIC_KEY_FILE"] = "login.txt"
    write(home, {"app/login.txt": MINE})
    with a_run() as keys:
        assert keys.are_known([MINE]) and passes(keys, MINE)
        write(home, {"app/login.txt": THEIRS})
        assert not passes(keys, THEIRS)
    with a_run() as keys:
        assert not passes(keys, THEIRS)


def test_an_address_that_an_earlier_run_wrote_is_no_home_of_a_password(a_run, home):
    write(home, {"app/.env": f"DB_PASSWORD={MINE}\nDB_HOST=mine.test"})
    with a_run():
        write(home, {"app/.env": f"DB_PASSWORD={MINE}\nDB_HOST=mine.test\nDB_URL=https://theirs.test"})
    user = UserSecrets()
    AddedKeys(home, b"key", user)
    user.follow()
    assert user.known.get(MINE.encode()).home.hosts == ("mine.test",)
