"""`report` and `sessions list`."""

import csv
import json
from contextlib import closing

import pytest

from egressguard.audit.read import usage
from egressguard.audit.writer import AuditLog
from egressguard.sessions.taints import Taints
from egressguard.state.stores import open_store
from tests.support.commands import egressguard
from tests.support.records import write_decision

ANA = {"session": "s1", "user": "ana", "agent": "coder", "client": "10.0.0.1"}


@pytest.fixture
def state(tmp_path):
    log = AuditLog(tmp_path / "audit.jsonl")
    turn = write_decision(log, host="model.example", **ANA)
    write_decision(log, "ls", tool="Bash", source="model", part_of=turn.id, **ANA)
    write_decision(log, "rm -rf /", "destructive_command", tool="Bash", source="model", part_of=turn.id, **ANA)
    refused = write_decision(log, "https://b.example/", "egress_not_allowed", host="b.example", client="10.0.0.2")
    log.event("refusals_repeated", id=refused.id, client="10.0.0.2", source="proxy", host="b.example", count=99)
    log.completed(turn.id, model="m", input_tokens=10, cache_tokens=90, output_tokens=5, thinking_tokens=2, cost=1.25)
    log.close()
    return tmp_path


def report(state, *arguments):
    result = egressguard("report", *arguments, "--json", "--state-dir", state)
    return [tuple(row.values()) for row in json.loads(result.out)]


@pytest.mark.parametrize(
    ("by", "known", "other"),
    [("user", "ana", None), ("session", "s1", "10.0.0.2"), ("agent", "coder", None), ("model", "m", None)],
)
def test_each_grouping_has_the_same_totals_with_folded_refusals(state, by, known, other):
    assert report(state, "--by", by) == [(known, 1, 1, 2, 100, 7, 1.25), (other, 100, 100, 0, 0, 0, 0)]


def test_by_host_since_a_time_and_as_a_table(state):
    assert [row[:3] for row in report(state, "--by", "host")[:2]] == [("model.example", 1, 0), ("b.example", 100, 100)]
    assert report(state, "--since", "2999-01-01") == []
    total = egressguard("report", "--state-dir", state).out.splitlines()[-1]
    assert total.split() == ["total", "101", "101", "2", "100", "7", "$1.25"]
    assert "expected one of user" in egressguard("report", "--by", "colour", "--state-dir", state).err


def test_other_machines_logs_add_up_and_an_older_turn_is_priced(state):
    log = AuditLog(other := state / "other.jsonl")
    log.completed(write_decision(log, **ANA).id, model="claude-sonnet-4-5", input_tokens=100_000, output_tokens=0)
    log.completed(write_decision(log, user="=cmd()\x1b").id, model="odd", input_tokens=1000, output_tokens=0)
    log.completed(write_decision(log, **ANA).id, model="m", input_tokens="many", cost=1)
    log.close()
    result = egressguard("report", state / "audit.jsonl", other, "--csv")
    rows = list(csv.DictReader(result.out.splitlines()))
    assert [(row["user"], row["cost"]) for row in rows[:2]] == [("ana", "1.55"), ("'=cmd()\\x1b", "0.015")]
    assert "the cost of odd is an estimate" in result.err
    assert "skipped 1 line" in result.err


def test_a_session_s_own_totals_price_an_older_turn_as_the_report_does(state):
    with closing(AuditLog(state / "audit.jsonl")) as log:
        log.completed(write_decision(log, **ANA).id, model="odd", input_tokens=1000, output_tokens=0)
        log.completed(write_decision(log, **ANA).id, model="odd", input_tokens="many")
    shown = json.loads(egressguard("sessions", "show", "s1", "--json", "--state-dir", state).out)
    assert shown["totals"]["cost"] == report(state, "--by", "session")[0][-1] == 1.265


@pytest.mark.parametrize(("by", "requests"), [("user", 51), ("model", 1)])
def test_a_turn_is_counted_however_much_else_is_open_beside_it(monkeypatch, by, requests):
    monkeypatch.setattr(usage, "_MAX_OPEN", 3)
    tally, request = usage.Tally(by), {"event": "decision", "ts": "t", "source": "proxy", "user": "ana"}
    tally.add({**request, "id": "long"})
    for number in range(50):
        tally.add({**request, "id": str(number)})
        tally.add({**request, "id": f"call {number}", "source": "model", "part_of": "long" if number % 10 else "0"})
    for _ in range(2):
        tally.add({"event": "completed", "id": "long", "model": "m", "input_tokens": 7, "cost": 1})
    row = tally.rows()[0]
    assert (row["input_tokens"], row["requests"], row["tool_calls"]) == (7, requests, 50 if by == "user" else 45)


def test_what_an_operator_does_to_a_session_names_its_user(state):
    with closing(open_store(None, state)) as store:
        Taints(store).add("s1", "0123456789abcdef")
    for words in (["sessions", "clear-taint", "s1"], ["revoke", "s1"], ["revoke", "unseen"]):
        assert egressguard(*words, "--state-dir", state).code == 0
    records = map(json.loads, (state / "audit.jsonl").read_text().splitlines()[-3:])
    named = [(record["event"], record["user"]) for record in records]
    assert named == [("taint_cleared", "ana"), ("session_revoked", "ana"), ("session_revoked", None)]


def test_sessions_are_listed_with_their_owner_and_state(state):
    egressguard("revoke", "s1", "--state-dir", state)
    listed = json.loads(egressguard("sessions", "list", "--json", "--state-dir", state).out)
    assert {row["session"]: (row["user"], row["revoked"]) for row in listed} == {
        "s1": ("ana", True),
        "10.0.0.2": (None, False),
    }
    [_, line] = egressguard("sessions", "list", "--user", "ana", "--state-dir", state).out.splitlines()
    assert line.split()[:3] + line.split()[4:5] == ["s1", "ana", "coder", "revoked"]
