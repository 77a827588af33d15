import gzip
import json
import os
import pty
import subprocess
import sys

import pytest

from egressguard.audit.display import timeline
from egressguard.audit.read.cursor import MAX_LINE_BYTES, Log
from egressguard.audit.writer import AuditLog
from egressguard.core.decision import finding
from tests.support.commands import egressguard
from tests.support.records import write_decision

LOG = [sys.executable, "-m", "egressguard", "log"]


@pytest.fixture
def log(tmp_path):
    return AuditLog(tmp_path / "audit.jsonl", max_bytes=1024)


@pytest.mark.parametrize(
    ("options", "paths"),
    [
        ([], "abc"),
        (["--session", "sé"], "ab"),
        (["--host", "https://B.example./"], "b"),
        (["--action", "Deny"], "c"),
        (["--rule", "secret_in_egress"], "bc"),
        (["--fingerprint", "f00d", "--action", "review"], "b"),
        (["--since", "1h", "--until", "2999-01-01"], "abc"),
        (["--since", "20010101T0000Z"], "abc"),
        (["--until", "2001-01-01T00:00+02:00"], ""),
    ],
)
def test_filters(tmp_path, log, options, paths):
    secret = finding("secret_in_egress", "a secret", fingerprint="f00d")
    write_decision(log, "https://a.example/a", session="sé", host="a.example")
    write_decision(log, "https://b.example/b", secret, session="sé", host="b.example")
    write_decision(log, "https://c.example/c", "egress_not_allowed", secret, session="b.example", host="c.example")
    result = egressguard("log", "--state-dir", tmp_path, "--json", *options)
    assert "".join(json.loads(line)["resource"][-1] for line in result.out.splitlines()) == paths


def test_a_session_s_requests_stand_under_their_tool_calls(tmp_path, log):
    first, second = (write_decision(log, name, tool="shell", source="library", session="s") for name in ("one", "two"))
    write_decision(log, "https://a.example/2", session="s", tool_call=second.id)
    log.completed(write_decision(log, "https://a.example/1", session="s", tool_call=first.id).id, status=200)
    lines = egressguard("log", "--state-dir", tmp_path, "--session", "s").out.splitlines()
    assert [line.split("  ")[-2].strip() for line in lines] == [
        "shell one",
        "└ http.get https://a.example/1",
        "shell two",
        "└ http.get https://a.example/2",
    ]


def test_the_timeline_holds_only_a_window_of_records(monkeypatch):
    monkeypatch.setattr("egressguard.audit.display.TIMELINE_WINDOW", 10)
    records = iter([{"event": "decision", "tool_call": "same"}] * 100)
    next(timeline(records))
    assert len(list(records)) == 89


def test_control_characters_stay_text(tmp_path, log):
    write_decision(log, "https://a.example/\x1b]0;x\x07\u202e", session="a\nb\x9b")
    [line] = egressguard("log", "--state-dir", tmp_path).out.splitlines()
    assert line.isprintable()
    assert "a\\nb\\x9b" in line


def test_an_ascii_terminal_gets_escapes(tmp_path, log):
    write_decision(log, session="sé")
    result = subprocess.run([*LOG, "--state-dir", tmp_path], capture_output=True, env={"PYTHONIOENCODING": "ascii"})
    assert b" s\\xe9 " in result.stdout


def test_damaged_lines_are_counted_and_the_rest_shown(tmp_path, log):
    write_decision(log)
    with (tmp_path / "audit.jsonl").open("ab") as file:
        file.write(b"\xff\xfe\n[1]\n" + b"[" * 100_000 + b'\n{"v":1,"ts')
    result = egressguard("log", tmp_path / "audit.jsonl")
    assert (result.code, len(result.out.splitlines()), "skipped 4 line" in result.err) == (0, 1, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "no audit log"),
        (["missing"], "No such file"),
        (["--since", "soon"], "--since"),
        (["--action", "x"], "allow"),
    ],
)
def test_bad_usage(tmp_path, arguments, cause):
    result = egressguard("log", "--state-dir", tmp_path, *arguments)
    assert (result.code, cause in result.err) == (2, True), result.err


def test_follow_goes_through_rotations(tmp_path, log):
    ids = [write_decision(log).id]
    with subprocess.Popen([*LOG, "--state-dir", tmp_path, "--follow", "--json"], stdout=subprocess.PIPE) as process:
        try:
            seen = [json.loads(process.stdout.readline())["id"]]
            ids += [write_decision(log).id for _ in range(20)]
            seen += [json.loads(process.stdout.readline())["id"] for _ in range(20)]
        finally:
            process.terminate()
    assert seen == ids


def test_a_terminal_gets_a_progress_bar_and_a_pipe_only_records(tmp_path, log):
    write_decision(log)
    (tmp_path / "big").write_bytes((tmp_path / "audit.jsonl").read_bytes() * 25_000)
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    result = subprocess.run([*LOG, tmp_path / "big", "--json"], stdout=subprocess.PIPE, stderr=theirs, env=environment)
    assert b"Reading" in os.read(ours, 4096)
    assert result.stdout == (tmp_path / "big").read_bytes()


def readers(tmp_path):
    (tmp_path / "p.yaml").write_text("name: x\nagents: {a: {sources: [10.0.0.0/8]}}\n")
    return [["log", "--rule", "default_action"], ["learn"], ["replay", tmp_path / "p.yaml"]]


@pytest.mark.parametrize(
    ("convert", "cause"),
    [
        (lambda data: gzip.compress(data, mtime=0), "not compressed"),
        (lambda data: data.decode().encode("utf-16"), "in UTF-8"),
        (lambda data: json.dumps(json.loads(data), indent=2).encode(), "one JSON object a line"),
        (lambda data: b"hello", "no audit record"),
        (lambda data: data + bytes(MAX_LINE_BYTES + 1), "a line of over"),
    ],
)
def test_a_file_that_is_no_log_is_not_taken_for_an_empty_one(tmp_path, log, convert, cause):
    write_decision(log)
    (tmp_path / "odd").write_bytes(convert((tmp_path / "audit.jsonl").read_bytes()))
    for command in readers(tmp_path):
        result = egressguard(*command, tmp_path / "odd", "--state-dir", tmp_path)
        assert (result.code, cause in result.err) == (2, True), result
    assert egressguard("verify", tmp_path / "odd", "--state-dir", tmp_path).code


def test_a_field_of_any_type_gives_no_traceback(tmp_path, log):
    log.completed(write_decision(log, "https://a.example/", "default_action").id, address="10.0.0.1")
    decision, completed = map(json.loads, (tmp_path / "audit.jsonl").read_text().splitlines())
    odd = [None, 5, "a:1", "", [1], {"a": 1}, [{}], True]
    edited = [{**decision, name: value} for name in list(decision)[1:] for value in odd]
    edited += [{**decision, "findings": [{**decision["findings"][0], "where": value}]} for value in odd]
    for value in odd:
        edited += [{**decision, "action": "allow", "findings": []}, {**completed, "address": value}]
    (tmp_path / "odd").write_text("".join(f"{json.dumps(record)}\n" for record in edited))
    results = [egressguard(*command, tmp_path / "odd", "--state-dir", tmp_path) for command in readers(tmp_path)]
    assert [(result.code, "skipped" in result.err) for result in results] == [(0, False), (0, True), (1, True)]


def test_files_in_a_shell_s_order_are_read_oldest_first(tmp_path, log):
    ids = [write_decision(log).id for _ in range(10)]
    lines = egressguard("log", "--json", "--state-dir", tmp_path, *sorted(tmp_path.glob("audit*"))).out.splitlines()
    assert [json.loads(line)["id"] for line in lines] == ids


def test_follow_shows_standard_input_as_it_comes(tmp_path, log):
    id = write_decision(log).id
    command = [*LOG, "-", "--follow", "--state-dir", tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write((tmp_path / "audit.jsonl").read_bytes())
        assert id.encode() in process.stdout.readline()


def test_follow_survives_a_dropped_fragment_and_a_file_that_is_emptied(tmp_path):
    path = tmp_path / "audit.jsonl"
    path.write_bytes(b"first\nfragm")
    batches = (block.lines() for block in Log(path).follow())
    assert next(batches) == [b"first\n"]
    path.write_bytes(b"first\nsecond\n")
    assert next(batches) == [b"second\n"]
    path.write_bytes(b"third\n")
    assert next(batches) == [b"third\n"]
