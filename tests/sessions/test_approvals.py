import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from egressguard.audit.writer import AuditError, AuditLog
from egressguard.core.decision import decide, finding
from egressguard.core.errors import UsageError
from egressguard.sessions.approvals import Approvals
from egressguard.sessions.history import AnswerSearch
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


def standings(approvals):
    return [(item.state, item.scope, item.by, item.ended) for item in approvals.answered(AnswerSearch())[0]]


@pytest.mark.parametrize("answer", [(True, "once"), (True, "session"), (True, 600), (False, "once")])
def test_a_withdrawn_answer_asks_again_and_is_on_record(approvals, tmp_path, answer):
    id = ask(approvals).id
    approvals.answer(id, *answer, by="ann")
    assert approvals.find(id).is_in_force
    approvals.withdraw(id, "bob")
    again = ask(approvals)
    assert (again.state, again.id == id, approvals.pending()[0].id) == ("pending", False, again.id)
    [past], _ = approvals.answered(AnswerSearch())
    assert (past.by, past.ended, past.withdrawn_by) == ("ann", "withdrawn", "bob")
    record = json.loads((tmp_path / "audit.jsonl").read_text().splitlines()[-1])
    assert record.items() >= {"approval": id, "answer": "withdrawn", "by": "bob"}.items()
    for other in (id, again.id, "é"):
        with pytest.raises(UsageError, match=r"not in force|no approval"):
            approvals.withdraw(other)
    approvals.answer(again.id, True, 600)
    assert ask(approvals, path="/later").state == "approved"


def test_answers_in_force_come_first_and_past_ones_say_how_they_ended(approvals):
    for host, answer in {"d": (False, "once"), "u": (True, "once"), "e": (True, 1)}.items():
        approvals.answer(ask(approvals, host=host).id, *answer, by=host)
    ask(approvals, host="u")
    expected = [("denied", None, "d", None), ("approved", 1, "e", "expired"), ("approved", "once", "u", "used")]
    eventually(lambda: standings(approvals) == expected)


def test_what_a_longer_approval_covered_is_settled_for_good(approvals, tmp_path):
    first, second, _ = ask(approvals), ask(approvals, path="/other"), ask(approvals, host="b.example")
    assert [item["also_covers"] for item in approvals.described(approvals.pending())] == [1, 1, 0]
    assert approvals.answer(first.id, True, 600, "ann").covered == [second.id]
    with pytest.raises(UsageError, match="answered already: approved by ann"):
        approvals.answer(second.id, False)
    approvals.withdraw(first.id)
    assert ([item.destination for item in approvals.pending()], approvals.find(second.id).under) == (
        ["b.example:443"],
        first.id,
    )
    records = [json.loads(line) for line in (tmp_path / "audit.jsonl").read_text().splitlines()]
    assert [(record["approval"], record.get("under")) for record in records[:2]] == [
        (first.id, None),
        (second.id, first.id),
    ]


def test_a_full_log_keeps_a_denial_and_not_an_approval(approvals, store):
    approved, denied = ask(approvals).id, ask(approvals, host="b.example").id
    approvals.answer(approved, True, 600)
    approvals.answer(denied, False)
    for id in (approved, denied):
        with pytest.raises(AuditError):
            Approvals(store, AuditLog("/dev/full")).withdraw(id)
    assert [ask(approvals, host=host).state for host in ("a.example", "b.example")] == ["pending", "denied"]


def test_the_commands_deny_several_list_answers_and_withdraw(approvals, store_url, tmp_path):
    def run(*words):
        return egressguard("approvals", *words, "--state-dir", tmp_path, *(["--store", store_url] if store_url else []))

    ids = [ask(approvals, path=f"/{number}").id for number in range(4)]
    assert "also lets through 3 other waiting" in run("list").out
    assert run("list", "--session", "another").out == "Nothing waits for review.\n"
    denied = run("deny", ids[0], "unknown", ids[1])
    assert (denied.code, denied.out.count("denied"), len(approvals.pending())) == (2, 2, 2)
    assert f"1 other waiting request(s): {ids[3]}" in run("approve", ids[2], "--for", "1h").out
    assert re.search(r"approved for 1:00:00 by cli:\S+ at \S+; in force, [01]:", run("list", "--answered").out)
    assert f"as part of {ids[2]}" in run("show", ids[3]).out
    assert [run("withdraw", ids[2]).code for _ in range(2)] == [0, 2]


@pytest.mark.parametrize(
    ("rules", "state", "covered", "action"),
    [
        (["risky_command"], "approved", None, "allow"),
        (["risky_command"], "denied", None, "block"),
        (["risky_command"], "pending", None, "review"),
        (["risky_command"], "used", None, "review"),
        (["risky_command", "egress_not_allowed"], "approved", None, "block"),
        (["risky_command", "egress_raw_ip"], "approved", 1, "warn"),
        (["risky_command", "risky_command"], "approved", 1, "review"),
    ],
)
def test_what_an_answer_makes_of_a_decision(rules, state, covered, action):
    findings = [finding(rule, str(number)) for number, rule in enumerate(rules)]
    decision = decide(findings).answered(state, "ab12", covered and findings[:covered])
    assert (decision.action, decision.approval) == (action, "ab12")
