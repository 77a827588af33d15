"""Finding a record by what a person has at hand, and handing records on."""

import csv
import json

import pytest

from egressguard.audit.read import join
from egressguard.audit.read.cursor import Log
from egressguard.audit.read.join import Completions
from egressguard.audit.read.query import Query
from egressguard.audit.read.search import decision_named, search_all
from egressguard.audit.read.search_terms import wanted_host
from egressguard.audit.read.totals import Totals
from egressguard.audit.writer import AuditLog
from egressguard.core.decision import decide, finding
from tests.support.commands import egressguard
from tests.support.records import write_decision

ID = "0123456789abcdef"


@pytest.fixture
def log(tmp_path):
    return AuditLog(tmp_path / "audit.jsonl", max_bytes=100_000)


@pytest.fixture
def trail(tmp_path):
    return Log(tmp_path / "audit.jsonl")


@pytest.fixture
def traffic(log):
    wanted = decide([finding("egress_not_allowed", "not listed")], id=ID)
    url = "https://xn--bcher-kva.example/caf%C3%A9/a%20b?key=hush&page=2"
    log.decision(
        wanted, source="proxy", tool="http.put", resource=url, host="xn--bcher-kva.example", client="192.0.2.7"
    )
    write_decision(log, "https://b.example:8443/cafe", host="b.example", session="s", client="192.0.2.7")


def found_by_command(tmp_path, *options):
    return [
        json.loads(line)["id"]
        for line in egressguard("log", "--state-dir", tmp_path, "--json", *options).out.splitlines()
    ]


@pytest.mark.parametrize(
    "text",
    [
        f"Decision: {ID}",
        f"  decision:{ID.upper()}\n",
        f"X-Egressguard-Decision: {ID}",
        f'"id": "{ID}",',
        f"[{ID}]",
        f"egressguard refused PUT https://x.example/ Rule: a Why: b Decision: {ID}",
        "Rule: egress_not_allowed",
        "xn--bcher-kva.example:443",
        "Bücher.example",
        "https://BÜCHER.example:443/café/a%20b?key=hush&page=2#top",
        "https://me:pw@xn--bcher-kva.example/caf%c3%a9/a%20b?key=hush",
        "<https://xn--bcher-kva.example/caf%C3%A9/a%20b?key=hush>",
        "bücher.example/café/a%20b?key=hush",
        "PUT https://xn--bcher-kva.example/café",
        "PUT /café/a%20b",
        "/a%20b?key=hush&page=2",
        "café",
        "CAFE\u0301/a b",
    ],
)
def test_a_record_is_found_by_what_a_person_pastes(tmp_path, trail, traffic, text):
    assert [record["id"] for record in search_all(trail, Query(text=text), 10)] == [ID]
    assert found_by_command(tmp_path, "--search", text) == [ID]


@pytest.mark.parametrize(
    ("name", "value", "count"),
    [
        ("host", "bücher.example:443", 1),
        ("host", "https://B.example:8443/x", 1),
        ("host", "b.example", 1),
        ("host", "b.example:443", 0),
        ("session", "192.0.2.7", 1),
    ],
)
def test_a_filter_takes_what_a_row_shows(tmp_path, trail, traffic, name, value, count):
    wanted = Query({name: [wanted_host(value) if name == "host" else value]})
    assert len(search_all(trail, wanted, 10)) == len(found_by_command(tmp_path, f"--{name}", value)) == count


def test_a_reported_id_does_not_hide_the_proxys_own(log, trail, traffic):
    log.decision(decide([], id=ID), source="library", tool="Bash", resource="ls", reported=True)
    assert decision_named(trail, ID)["source"] == "proxy"


def test_a_far_completion_is_found_through_rotations_a_bounded_stretch_at_a_time(log, trail, monkeypatch):
    monkeypatch.setattr(join, "MAX_FOLLOWED_BYTES", 150_000)
    slow, never = (write_decision(log, "https://a.example/", "egress_raw_ip", session="s") for _ in range(2))
    for _ in range(100):
        write_decision(log, f'"event":"completed","id":"{never.id}" {"x" * 4000}', source="library")
    log.completed(slow.id, status=201)
    finder, records = Completions(trail), search_all(trail, Query({"session": ["s"]}), 10)
    seen = []
    for _ in range(5):
        finder.attach(records)
        seen.append([record["completed"] and record["completed"]["status"] for record in records])
    assert (seen[0], seen[-1]) == ([None, None], [None, 201])


def test_totals_follow_the_log_and_count_a_sockets_bytes_once(log, trail):
    totals, socket = Totals(trail, "s"), write_decision(log, session="s").id
    turn = write_decision(log, session="s", part_of=socket).id
    write_decision(log, "ls", "risky_command", source="model", session="s", part_of=turn)
    assert totals.read().items() >= {"requests": 1, "tool_calls": 1, "refused": 1, "turns": 0}.items()
    log.completed(turn, model="m", input_tokens=7, output_tokens=None, bytes_sent=5)
    log.completed(socket, bytes_sent=9)
    for _ in range(2):
        assert totals.read().items() >= {"decisions": 3, "turns": 1, "input_tokens": 7, "bytes_sent": 9}.items()


@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", "\uff1d1", 'a;=1;"=2', "a\n=1"]
)
def test_an_agents_text_is_no_formula_in_a_spreadsheet(tmp_path, log, text):
    log.completed(write_decision(log, text, session=text, tool=text).id, status=200, model=text)
    lines = egressguard("log", "--state-dir", tmp_path, "--csv").out.splitlines()
    [row] = csv.DictReader(lines)
    assert row["status"] == "200" and row["session"] == row["model"] != ""
    cells = [*row.values(), *(cell for cell in lines[1].split(";")[1:])]
    assert not [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@\t\r\uff1d"))]


def test_the_story_has_turns_calls_and_their_requests(tmp_path, log):
    turn = write_decision(log, "https://llm.example/v1/messages", tool="http.post", session="s").id
    call = decide([])
    log.decision(call, source="model", tool="Bash", resource="make", session="s", tool_call=call.id, part_of=turn)
    log.completed(turn, status=200, model="m", input_tokens=12, output_tokens=3, bytes_sent=1, bytes_received=2)
    log.completed(write_decision(log, session="s", tool_call=call.id, inferred=True).id, status=404, bytes_received=9)
    lines = [
        line.split(" s  ")[1] for line in egressguard("log", "--state-dir", tmp_path, "--session", "s").out.splitlines()
    ]
    assert lines[0].endswith("200, 1 B sent, 2 B received, m, 12 tokens in, 3 out")
    assert lines[1].startswith("  └ Bash make")
    assert lines[2].startswith("    └ http.get") and lines[2].endswith("404, 0 B sent, 9 B received (inferred)")
