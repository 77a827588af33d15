"""What a release stored opens in every later one. The files of a released format are never edited."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from egressguard.policy import Policy
from egressguard.sessions import tokens
from egressguard.state.folder import Runtime
from egressguard.state.stores import open_store
from tests.support.commands import egressguard

FIRST_RELEASE = Path(__file__).with_name("v0.1.0")


@pytest.fixture(params=["v1"])
def state(request, tmp_path):
    folder = shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "state")
    (folder / "keys").mkdir()
    (folder / "keys/master.key").write_text(bytes(32).hex())
    with closing(sqlite3.connect(folder / "store.sqlite3")) as database:
        database.executescript((folder / "store.sql").read_text())
    return folder


def test_the_log_reads_verifies_and_takes_more_records(state):
    assert egressguard("revoke", "s2", "--state-dir", state).code == 0
    assert "ok: 5 record(s)" in egressguard("verify", "--state-dir", state).out
    assert "└ http.get https://a.example/x?q=*" in egressguard("log", "--session", "s1", "--state-dir", state).out


def test_the_policy_counters_revocations_and_approvals_hold(state):
    policy, store = Policy.from_file(state / "policy.yaml"), open_store(None, state)
    assert store.spend("session:s1", policy.limits, 0, 1).where == "limits.max_requests"
    assert store.is_revoked("gone")
    [approval] = json.loads(egressguard("approvals", "list", "--json", "--state-dir", state).out)
    assert egressguard("approvals", "approve", approval["id"], "--state-dir", state).code == 0
    assert Runtime.load(state).listen == "127.0.0.1:8080"


def test_an_approval_by_url_alone_is_not_said_to_be_in_force(state):
    with closing(sqlite3.connect(state / "store.sqlite3")) as database, database:
        database.execute("UPDATE approvals SET document = json_set(document, '$.state', 'approved', '$.scope', 'once')")
    [answer] = json.loads(egressguard("approvals", "list", "--answered", "--json", "--state-dir", state).out)
    assert (answer["in_force"], answer["ended"]) == (False, "outdated")
    assert "a retry asks again" in egressguard("approvals", "list", "--answered", "--state-dir", state).out


def test_a_token_and_a_link_with_three_fields_still_hold():
    token = tokens._seal(bytes(32), ["ana", "read-only", 2**33])
    assert tokens.read_token(bytes(32), token) == ("ana", "read-only", 2**33, None)
    assert tokens.read_reviewer_token(bytes(32), token) == tokens.Reviewer("ana", True, 2**33)


def test_counts_that_were_kept_for_ever_get_an_end(state):
    assert open_store(None, state).usage("session:s1")[0]
    with closing(sqlite3.connect(state / "store.sqlite3")) as database:
        assert (b"session:s1",) in database.execute("SELECT key FROM usage_ends").fetchall()


@pytest.mark.parametrize("preset", sorted(FIRST_RELEASE.glob("presets/*.yaml")), ids=lambda path: path.stem)
def test_a_preset_file_still_opens_its_hosts(preset):
    allowed = Policy(name="x", presets=[str(preset)]).ruleset().hosts.allowed
    hosts = [host.replace("*", "east-1") for host in yaml.safe_load(preset.read_text())["allowed_domains"]]
    assert hosts and all(allowed.matches(host, 443) for host in hosts)
    assert not allowed.matches("stranger.example", 443)


def test_a_policy_from_the_template_still_passes_its_cases():
    result = egressguard("test", FIRST_RELEASE / "coding-agent.yaml", FIRST_RELEASE / "cases/coding-agent.yaml")
    assert result.code == 0, result
