"""How the commands find what the proxy used."""

import json

import pytest

from egressguard.sessions.tokens import read_token
from egressguard.state.folder import Keys, Runtime
from tests.support.commands import egressguard


def ran(folder, keys):
    Runtime("127.0.0.1:1", 1, None, str(keys), None, str(folder / "audit.jsonl")).save(folder)


def test_a_token_is_signed_with_the_keys_that_the_proxy_shares(tmp_path):
    shared, _unused = (Keys.load(tmp_path / name / "keys") for name in "ab")
    for name in "ab":
        ran(tmp_path / name, tmp_path / "a/keys")
    token = egressguard("token", "--session", "s", "--state-dir", tmp_path / "b").out.strip()
    assert read_token(shared.token, token)


@pytest.mark.parametrize("command", [["token", "--session", "s"], ["revoke", "s"]])
def test_keys_that_are_missing_are_not_made_anew(tmp_path, command):
    ran(tmp_path, tmp_path / "unmounted")
    result = egressguard(*command, "--state-dir", tmp_path)
    assert (result.code, "--keys-dir" in result.err, (tmp_path / "keys").exists()) == (2, True, False)


@pytest.mark.parametrize("command", [["token", "--session", "s"], ["revoke", "s"], ["approvals", "list"]])
def test_a_folder_that_no_proxy_has_used_is_pointed_out(tmp_path, command):
    assert "no proxy has run" in egressguard(*command, "--state-dir", tmp_path).err
    (tmp_path / "audit.jsonl").touch()  # as `run` leaves it
    assert egressguard(*command, "--state-dir", tmp_path).err == ""


def test_a_token_for_a_role_that_the_policy_lacks_comes_with_a_warning(tmp_path):
    Keys.load(tmp_path / "keys")
    ran(tmp_path, tmp_path / "keys")
    result = egressguard("token", "--session", "s", "--agent", "typo", "--state-dir", tmp_path)
    assert (result.code, len(result.out.split()), "no role 'typo'" in result.err) == (0, 1, True)


@pytest.mark.parametrize("name", ["keys_dir", "audit_log", "store"])
def test_a_note_that_was_edited_is_called_damaged(tmp_path, name):
    ran(tmp_path, tmp_path / "keys")
    note = tmp_path / "proxy.json"
    note.write_text(json.dumps(json.loads(note.read_text()) | {name: 5}))
    assert "is damaged" in egressguard("approvals", "list", "--state-dir", tmp_path).err
