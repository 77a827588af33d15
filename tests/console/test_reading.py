"""Reading long, rotated and damaged logs from their end."""

import json
import os
import time
from collections import Counter

import pytest
from starlette.testclient import TestClient

from egressguard.audit.read import search as search_module
from egressguard.audit.read.cursor import Log, Position
from egressguard.audit.read.query import Query
from egressguard.audit.read.search import decision_at, search
from egressguard.audit.writer import AuditLog
from egressguard.console import summary as summary_module
from egressguard.console.access import AccessControl
from egressguard.console.server import application
from egressguard.console.sources import Sources
from egressguard.console.summary import TrafficSummary
from egressguard.console.worker_stats import WorkerStats
from egressguard.proxy.settings import Settings
from tests.console.rig import write_long_log
from tests.support.records import write_decision


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audit.jsonl"


def decisions_in(path):
    return [record for record in map(json.loads, path.read_text().splitlines()) if record["event"] == "decision"]


def all_pages(trail, wanted, limit):
    pages = [search(trail, wanted, limit)]
    while pages[-1].older:
        pages.append(search(trail, wanted, limit, pages[-1].older))
    return pages


def test_pages_and_cursors_hold_across_rotations(path):
    log, trail = AuditLog(path, max_bytes=4096), Log(path)
    ids = [write_decision(log).id]
    first = search(trail, Query(), 1)
    ids += [write_decision(log).id for _ in range(60)]
    log.close()
    assert len(list(path.parent.iterdir())) > 3
    assert [record["id"] for page in all_pages(trail, Query(), 7) for record in page.decisions] == ids[::-1]
    assert [record["id"] for record in search(trail, Query(), 100, after=first.newest).decisions] == ids[:0:-1]
    assert decision_at(trail, Position.parse(first.decisions[0]["cursor"]))["id"] == ids[0]


def test_a_search_goes_a_bounded_stretch_at_a_time_and_misses_nothing(path, monkeypatch):
    monkeypatch.setattr(search_module, "MAX_SEARCHED_BYTES", 200_000)
    write_long_log(path, 3000)
    pages = all_pages(Log(path), Query({"session": ["job-0"]}), 500)
    assert pages[0].decisions == [] and pages[0].reached
    wanted = [record["id"] for record in reversed(decisions_in(path)) if record["session"] == "job-0"]
    assert [record["id"] for page in pages for record in page.decisions] == wanted


@pytest.mark.parametrize("name", ['a"b\\c', "сессия", "İstanbul", "a\nb", "\u212a"])
def test_a_name_that_json_escapes_is_found(path, name):
    log = AuditLog(path)
    wanted = write_decision(log, session=name)
    write_decision(log, session="other")
    log.close()
    for criteria in (Query({"session": [name]}), Query(text=name)):
        assert [record["id"] for record in search(Log(path), criteria, 10).decisions] == [wanted.id]


def test_the_first_view_reads_no_more_of_a_longer_log(tmp_path, monkeypatch):
    def counting(*arguments, read=os.pread):
        data = read(*arguments)
        bytes_read[records] += len(data)
        return data

    bytes_read = Counter()
    monkeypatch.setattr(os, "pread", counting)
    for records in (2000, 10_000):
        write_long_log(tmp_path / str(records), records)
        trail = Log(tmp_path / str(records))
        assert len(search(trail, Query(), 100).decisions) == 100
        assert TrafficSummary(trail).report(3600, time.time())["coverage"] == "reading"
    assert 0 < bytes_read[10_000] <= 1.3 * bytes_read[2000]


def test_the_summary_reaches_back_follows_the_log_and_says_when_it_is_capped(path, monkeypatch):
    write_long_log(path, 3000)
    summary = TrafficSummary(Log(path))
    summary.report(3600, time.time())
    log = AuditLog(path)
    write_decision(log, "https://new.example/", "egress_not_allowed", host="new.example")
    log.close()
    report, records = summary.report(3600, time.time()), decisions_in(path)
    assert (report["coverage"], report["decisions"]) == ("whole", len(records))
    assert {host["name"]: host["count"] for host in report["hosts"]} == Counter(item["host"] for item in records)
    blocks = sum(item["action"] == "block" for item in records)
    assert sum(bar["block"] for bar in report["bars"]) == report["rules"][0]["refused"] == blocks
    assert summary.report(300, time.time())["decisions"] == pytest.approx(len(records) / 10, rel=0.2)

    monkeypatch.setattr(summary_module, "MAX_DECISIONS", 700)
    capped = TrafficSummary(Log(path))
    reports = [capped.report(3600, time.time()) for _ in range(2)]
    assert (reports[1]["coverage"], reports[1]["decisions"]) == ("capped", 700)


def test_damage_hides_only_itself(path):
    log = AuditLog(path)
    sound = write_decision(log, "https://a.example/", "egress_not_allowed")
    log.close()
    record = json.loads(path.read_text())
    misshapen = [{**record, "id": "x", "findings": findings} for findings in (7, [7], "text")]
    lines = [b'"decision" \xff', b'["decision"]', b"[" * 100_000 + b'"decision"', b"x" * 5_000_000, b""]
    with path.open("ab") as file:
        file.write(b"\n".join([*lines, *(json.dumps(item).encode() for item in misshapen), b'{"event":"decision"']))
    stats = WorkerStats(1)
    stats.observer().policy("name: x\nallowed_domains: [b.example]\n", "", None)
    app = application(Sources(Settings(path.parent), None, path, stats), None)
    app = AccessControl(app, token="t", name="testserver", loopback=True)
    client = TestClient(app, headers={"Authorization": "Bearer t"})
    for query in ("", "?q=a.example"):
        found = client.get(f"/api/v1/decisions{query}").json()["decisions"]
        assert [item["id"] for item in found] == [sound.id]
    assert client.get(f"/api/v1/decisions/{found[0]['cursor']}").json()["suggestion"]["lines"]
    reports = [client.get("/api/v1/summary").json() for _ in range(2)]
    assert (reports[1]["coverage"], reports[1]["decisions"]) == ("whole", 1)


def test_a_log_that_is_not_there_yet_is_empty(path):
    assert search(Log(path), Query(), 10).decisions == []
    assert TrafficSummary(Log(path)).report(3600, time.time())["coverage"] == "whole"
