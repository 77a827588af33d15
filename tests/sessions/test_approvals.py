import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from egressguard.audit.writer import AuditError, AuditLog
from egressguard.core.decision import decide, finding
from egressguard.core.errors import UsageError
from egressguard.sessions.approvals import Approvals
from egressguard.sessions.identity import Identity
from egressguard.state.store import MAX_APPROVALS_EACH, TooManyApprovals
from tests.support.commands import egressguard
from tests.support.origin import eventually

ASKER = Identity("token", "s", None, None, None, "192.0.2.1", "session:s")


@pytest.fixture
def approvals(store, tmp_path):
    return Approvals(store, AuditLog(tmp_path / "audit.jsonl"))


def ask(approvals, identity=ASKER, host="a.example", path="/", fingerprint="f00d", evidence="shown", hold=0):
    decision = decide([finding("secret_in_egress", "a secret", fingerprint=fingerprint)])
    call = {"tool": "http.post", "resource": f"https://{host}{path}", "destination": f"{host}:443"}
    return approvals.request(decision, identity, evidence=evidence, hold_seconds=hold, **call)


def test_concurrent_retries_share_one_approval_and_one_of_them_spends_it(approvals):
    with ThreadPoolExecutor(8) as pool:
        [id] = set(pool.map(lambda _: ask(approvals).id, range(16)))
        approvals.answer(id, True)
        states = list(pool.map(lambda _: ask(approvals).state, range(16)))
    assert sorted(states) == ["approved"] + ["pending"] * 15
    assert [approval.id == id for approval in approvals.pending()] == [False]


@pytest.mark.parametrize("scope", ["once", "session", 600])
def test_what_an_approval_covers(approvals, scope):
    approvals.answer(ask(approvals).id, True, scope)
    others = [{"host": "b.example"}, {"fingerprint": "beef"}, {"identity": replace(ASKER, key="session:t")}]
    assert {ask(approvals, **other).state for other in others} == {"pending"}
    again = "pending" if scope == "once" else "approved"
    assert [ask(approvals, path=path).state for path in ("/other", "/", "/")] == [again, "approved", again]


def test_a_longer_approval_releases_every_held_request_and_then_ends(approvals):
    first, second = ask(approvals), ask(approvals, path="/other")
    approvals.answer(first.id, True, 1)
    assert [approvals.claim(held.id, held).state for held in (first, second)] == ["approved"] * 2
    assert approvals.pending() == []
    assert eventually(lambda: ask(approvals).state == "pending")


def test_a_hold_lasts_only_while_a_call_waits_in_it(approvals, monkeypatch):
    def held_for_after(seconds, poll=lambda: None):
        now = time.time() + seconds
        monkeypatch.setattr(time, "time", lambda: now)
        poll()
        [approval] = approvals.pending()
        return max(0, round(approval.held_until - now))

    held = ask(approvals, hold=600)
    assert held_for_after(10, lambda: approvals.claim(held.id, held)) == 590
    assert held_for_after(10) == 0
    assert held_for_after(10, lambda: ask(approvals, hold=600)) == 600
    assert approvals.answer(held.id, True).state == "approved"


def test_a_denial_answers_retries_and_can_not_be_overturned(approvals):
    id = ask(approvals).id
    approvals.answer(id, False)
    assert (ask(approvals).state, approvals.pending()) == ("denied", [])
    with pytest.raises(UsageError, match="answered already"):
        approvals.answer(id, True)


def test_silence_expires(tmp_path, store_url, approvals, monkeypatch):
    monkeypatch.setattr("egressguard.sessions.approvals.PENDING_SECONDS", 0.2)
    asked = ask(approvals)
    time.sleep(0.3)
    assert approvals.claim(asked.id, asked).state == "expired"
    with pytest.raises(UsageError, match="may have expired"):
        approvals.answer(asked.id, True)


def test_an_answer_that_can_not_be_recorded_does_not_count(store):
    approvals = Approvals(store, AuditLog("/dev/full"))
    with pytest.raises(AuditError):
        approvals.answer(ask(approvals).id, True)
    assert ask(approvals).state == "pending"


def test_one_session_can_not_fill_the_queue(approvals):
    for number in range(MAX_APPROVALS_EACH):
        ask(approvals, path=f"/{number}")
    with pytest.raises(TooManyApprovals):
        ask(approvals)
    assert ask(approvals, replace(ASKER, key="session:t")).state == "pending"


def test_the_commands_list_answer_and_record(approvals, store_url, tmp_path):
    state = ["--state-dir", tmp_path, *(["--store", store_url] if store_url else [])]
    id = ask(approvals, evidence="line\n\x1b[2Jtwo").id
    assert "  | \\x1b[2Jtwo" in egressguard("approvals", "list", *state).out
    assert [item["id"] for item in json.loads(egressguard("approvals", "list", "--json", *state).out)] == [id]
    assert egressguard("approvals", "approve", id, "--for", "soon", *state).code == 2
    assert egressguard("approvals", "approve", id, "--for", "15m", *state).code == 0
    assert egressguard("approvals", "deny", id, *state).code == 2
    record = json.loads((tmp_path / "audit.jsonl").read_text())
    assert record.items() >= {"event": "approval", "approval": id, "answer": "approved", "scope": 900}.items()


def test_a_denial_outlasts_a_longer_approval_of_another_request(approvals):
    denied, other = ask(approvals), ask(approvals, path="/other")
    approvals.answer(denied.id, False)
    approvals.answer(other.id, True, "session")
    assert [ask(approvals, path=path).state for path in ("/", "/third")] == ["denied", "approved"]


def test_an_answer_s_record_has_no_query_value(approvals, tmp_path):
    command = "curl https://a.example/?code=s3cret"
    call = {"tool": "bash", "resource": command, "destination": f"tool bash: {command}", "evidence": ""}
    approvals.answer(approvals.request(decide([finding("risky_command", "")]), ASKER, **call).id, True)
    assert "s3cret" not in (tmp_path / "audit.jsonl").read_text()
