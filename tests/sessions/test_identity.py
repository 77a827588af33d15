import base64

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from egressguard.policy import Policy
from egressguard.sessions.identity import NotIdentified, identify
from egressguard.sessions.tokens import issue_token, read_token
from egressguard.state.folder import Keys
from tests.support.commands import egressguard

KEY = bytes(32)
PLAIN = Policy(name="x")
ROLES = Policy(name="x", agents={"coder": {}, "ci": {"sources": ["10.1.0.0/16"]}})


def basic(pair):
    return {"proxy-authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}


@pytest.mark.parametrize(
    ("headers", "session", "tool_call"),
    [
        ({}, None, None),
        (basic("sé~call:"), "sé", "call"),
        (basic("team:a~b~call:"), "team:a~b", "call"),
        ({**basic("url~call:"), "x-agent-session": "a%20header"}, "a header", "call"),
    ],
)
def test_labels_name_a_request_and_never_key_its_limits(headers, session, tool_call):
    identity = identify("192.0.2.1", {**headers, "x-agent-name": "coder"}, PLAIN, KEY)
    assert (identity.session, identity.tool_call, identity.role, identity.key) == (
        session,
        tool_call,
        None,
        "address:192.0.2.1",
    )


def test_a_token_beats_labels_and_addresses():
    headers = {**basic(f"other~call:{issue_token(KEY, 'real', 'coder')}"), "x-agent-name": "ci"}
    identity = identify("10.1.0.1", headers, ROLES, KEY)
    assert (identity.kind, identity.session, identity.agent, identity.role) == ("token", "real", "coder", "coder")
    assert (identity.tool_call, identity.key) == ("call", "session:real")
    assert identify("10.1.0.1", {"x-agent-name": "coder"}, ROLES, KEY).role == "ci"


@pytest.mark.parametrize(
    ("headers", "policy", "rule"),
    [
        ({"x-agent-name": "coder"}, ROLES, "identity_required"),
        (basic("s:junk"), PLAIN, "identity_invalid"),
        (basic(f"s:{issue_token(b'other', 's')}"), PLAIN, "identity_invalid"),
        (basic(f"s:{issue_token(KEY, 's', ttl=-2)}"), PLAIN, "identity_invalid"),
        (basic(f"s:{issue_token(KEY, 's', 'gone')}"), ROLES, "identity_invalid"),
        (basic(f"{issue_token(KEY, 's')}:"), PLAIN, "identity_invalid"),
        ({"proxy-authorization": "Basic é!"}, PLAIN, "identity_invalid"),
        ({"x-agent-session": "s" * 257}, PLAIN, "request_too_large"),
    ],
    ids=range(8),
)
def test_a_bad_identity_is_never_anonymous(headers, policy, rule):
    with pytest.raises(NotIdentified) as raised:
        identify("192.0.2.1", headers, policy, KEY)
    assert raised.value.finding.rule == rule


@settings(derandomize=True, deadline=None)
@given(st.text(min_size=1, max_size=20), st.integers(0), st.characters())
def test_a_token_with_any_change_is_not_read(session, position, character):
    token = issue_token(KEY, session)
    position %= len(token)
    changed = token[:position] + character + token[position + 1 :]
    assert read_token(KEY, token).session == session
    assert (read_token(KEY, changed) is None) == (changed != token)


def test_the_command_prints_a_token_of_private_keys(tmp_path):
    [token] = egressguard("token", "--session", "s", "--ttl", "1h30m", "--state-dir", tmp_path).out.splitlines()
    assert read_token(Keys.load(tmp_path / "keys").token, token).session == "s"
    assert [path.stat().st_mode & 0o777 for path in (tmp_path / "keys", tmp_path / "keys/master.key")] == [0o700, 0o600]
    (tmp_path / "keys/master.key").write_text("")
    assert "is damaged" in egressguard("token", "--session", "s", "--state-dir", tmp_path).err
