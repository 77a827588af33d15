"""Writing the log, and what `verify` makes of it."""

import json
import subprocess
import sys

import pytest

from egressguard.audit import verify as verifying
from egressguard.audit.chain import new_chain, seal
from egressguard.audit.masking import without_query_values
from egressguard.audit.read.cursor import Log, log_files, open_files
from egressguard.audit.read.records import read_records
from egressguard.audit.retention import Retention
from egressguard.audit.verify import verify
from egressguard.audit.writer import AuditError, AuditLog
from egressguard.state.folder import Keys
from tests.support.commands import egressguard
from tests.support.records import write_decision

KEY = bytes(32)
WRITER = """
import sys
from concurrent.futures import ThreadPoolExecutor
from egressguard.audit.writer import AuditLog
log = AuditLog(sys.argv[1], bytes(32), max_bytes=100_000)
write = lambda n: log.event("test", n=f"{sys.argv[2]}-{n}", pad="x" * (n * 37 % 5000))
list(ThreadPoolExecutor(3).map(write, range(200)))
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audit.jsonl"


def fill(path, count=6, key=KEY, **options):
    log = AuditLog(path, key, **options)
    ids = [write_decision(log, f"https://a.example/{number}").id for number in range(count)]
    log.close()
    return ids


@pytest.mark.parametrize("text", ["plain", "\x1b\n", "\x7f", "\x9b é \u202e 😀"])
def test_a_line_is_printable_ascii_whatever_its_text(path, text):
    AuditLog(path, KEY).event("test", nested={"text": [text]})
    line = path.read_text().removesuffix("\n")
    assert (line.isascii(), line.isprintable(), json.loads(line)["nested"]) == (True, True, {"text": [text]})


def test_a_record_has_the_contract_s_fields_and_no_query_value(path):
    log = AuditLog(path, KEY)
    write_decision(log, "https://u:hunter2@a.example/p?code=s3cret&bare", "egress_raw_ip", session="a\n\x1b[2J\ud800")
    [record] = map(json.loads, path.read_text().splitlines())
    fields = "v ts event id source node client identity session agent tool_call tool resource host action would_be"
    assert list(record)[:21] == [*fields.split(), "rule", "reason", "findings", "approval", "policy"]
    assert (record["resource"], record["session"]) == ("https://u:*@a.example/p?code=*&*", "a\n\x1b[2J\\ud800")


@pytest.mark.parametrize("target", ["file", "pipe"])
def test_many_writers_lose_and_tear_nothing(path, target):
    destination = str(path) if target == "file" else "-"
    script = 'for n in 1 2 3; do "$0" -c "$1" "$2" $n & done; wait'
    output = subprocess.run(["sh", "-c", script, sys.executable, WRITER, destination], capture_output=True).stdout
    if target == "pipe":
        path.write_bytes(output)
    assert len({record["n"] for record in read_records(log_files(path))}) == 600
    result = verify(log_files(path), KEY)
    assert (result.problem, result.records, len(result.ends)) == (None, 600, 1 if target == "file" else 3)


@pytest.mark.parametrize(
    ("edit", "line", "cause"),
    [
        (lambda lines: [*lines[:2], lines[2].replace(b'"allow"', b'"block"'), *lines[3:]], 3, "record 3 was changed"),
        (lambda lines: [*lines[:2], *lines[3:]], 3, "record 3 was removed or reordered"),
        (lambda lines: [*lines[:2], lines[3], lines[2], *lines[4:]], 3, "record 3 was removed or reordered"),
        (lambda lines: [*lines[:3], lines[2], *lines[3:]], 4, "record 4 was removed or reordered"),
        (lambda lines: lines[1:], 1, "records before it were removed"),
        (lambda lines: [*lines[:2], b'{"v":1}\n', *lines[2:]], 3, "not a sealed record"),
    ],
)
def test_verify_names_the_first_bad_record(tmp_path, path, edit, line, cause):
    fill(path, key=Keys.load(tmp_path / "keys").audit)
    assert egressguard("verify", "--state-dir", tmp_path).code == 0
    path.write_bytes(b"".join(edit(path.read_bytes().splitlines(keepends=True))))
    result = egressguard("verify", "--state-dir", tmp_path)
    assert (result.code, f"audit.jsonl:{line}: " in result.out, cause in result.out) == (1, True, True), result.out


@pytest.mark.parametrize("then", ["nothing", "a writer goes on", "the folder is moved", "it is named"])
@pytest.mark.parametrize("left", [8, 0])
def test_verify_notices_records_cut_from_the_end(tmp_path, then, left):
    state = tmp_path / "state"
    path, key = state / "audit.jsonl", Keys.load(state / "keys").audit
    fill(path, 3, key, state_dir=state)
    path.rename(f"{path}.000001")
    fill(path, left + 12, key, state_dir=state)
    assert egressguard("verify", "--state-dir", state).out.startswith("ok")
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:left]))
    cause = "12 record(s) were cut from the end"
    if then == "a writer goes on":
        fill(path, 20, key, state_dir=state)
        cause = f"record {left + 4} was removed"
    if then == "the folder is moved":
        state = state.rename(tmp_path / "moved")
    result = egressguard("verify", "--state-dir", state, *(log_files(path) if then == "it is named" else ()))
    assert (result.code, cause in result.out) == (1, True), result.out


def test_an_end_note_that_was_changed_proves_nothing_and_verify_says_so(tmp_path, path):
    fill(path, key=Keys.load(tmp_path / "keys").audit, state_dir=tmp_path)
    [note] = (tmp_path / "chain-ends").iterdir()
    note.write_text(note.read_text().replace(" 6 ", " 5 "))
    assert "could be missing from its end" in egressguard("verify", "--state-dir", tmp_path).out


def test_logrotate_cuts_nothing_and_a_reader_finishes_the_file_that_it_renamed(tmp_path, path):
    fill(path, state_dir=tmp_path)
    position = Log(path).end()
    ids = fill(path, state_dir=tmp_path)
    path.rename(f"{path}.1")
    path.touch()
    assert verify(Log(path), KEY, tmp_path).problem is None
    ids += fill(path, state_dir=tmp_path)
    assert verify(Log(path), KEY, tmp_path).problem is None
    assert [json.loads(line)["id"] for block in Log(path).since(position) for line in block.lines()] == ids


def test_a_log_that_was_sealed_again_without_the_key_fails(path, tmp_path):
    fill(path, key=b"another")
    assert "the key is not the one" in verify([path], KEY).problem
    fill(tmp_path / "unkeyed", key=None)
    assert "not sealed with its key" in verify([tmp_path / "unkeyed"], KEY).problem


def test_a_library_without_the_key_shares_the_chain(path):
    fill(path, 1)
    write_decision(AuditLog(path), source="library")
    fill(path, 1)
    result = verify([path], KEY)
    assert (result.problem, result.records, result.unkeyed) == (None, 3, 1)


def test_a_copy_saved_on_windows_verifies(path):
    fill(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert (verify([path], KEY).records, len(list(read_records([path])))) == (6, 6)


@pytest.mark.parametrize(("lost_bytes", "whole"), [(1, 6), (40, 5), (300, 5)])
def test_after_a_crash_the_log_verifies_and_goes_on(path, lost_bytes, whole):
    fill(path)
    path.write_bytes(path.read_bytes()[:-lost_bytes])
    before = verify([path], KEY)
    fill(path, 2)
    after = verify([path], KEY)
    assert (before.problem, before.records, after.problem, after.records) == (None, whole, None, whole + 2)


def test_rotation_keeps_one_chain_and_retention_drops_the_oldest(path):
    ids = fill(path, 40, max_bytes=2000, retention=Retention(3))
    files = log_files(path)
    kept = [record["id"] for record in read_records(files)]
    assert (len(files), kept) == (4, ids[-len(kept) :])
    assert verify(files, KEY).problem is None
    assert "was removed" in verify([files[0], *files[2:]], KEY).problem


@pytest.mark.parametrize("content", [b"name: my-policy", b'{"v":2,"event":"decision"}\n'])
def test_a_file_that_is_not_this_log_is_left_alone(path, content):
    path.write_bytes(content)
    with pytest.raises(AuditError, match="other than an audit log of format 1"):
        AuditLog(path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("https://a.example/?q=it's;x&r=(1)", "https://a.example/?q=*&r=*"),
        ("https://me@corp:p@ss@a.example/@b", "https://me@corp:*@a.example/@b"),
        ("https://a.example/#access_token=abc", "https://a.example/#access_token=*"),
        ('curl "https://a.example/?q=1;2"|sh', 'curl "https://a.example/?q=*"|sh'),
        ("curl 'https://a.example/?q=\"1\"&r=2' -o f", "curl 'https://a.example/?q=*&r=*' -o f"),
        ("echo $(curl https://a.example/?q=1);make", "echo $(curl https://a.example/?q=*);make"),
    ],
)
def test_masking_hides_each_value_and_none_of_the_command_around_it(text, masked):
    assert without_query_values(text) == masked


@pytest.mark.parametrize("fields", ['"event":"decision","source": "proxy"', '"event":"completed"'])
def test_only_what_a_library_writes_can_do_without_the_key(path, fields):
    path.write_bytes(seal(b'{"v":1,%s}' % fields.encode(), new_chain(), None, first_in_file=True)[0])
    assert "not sealed with its key" in verify([path], KEY).problem


@pytest.mark.parametrize("keep", [None, 1])
def test_a_log_that_rotates_while_it_is_read_verifies(path, monkeypatch, keep):
    def rotating(logs):
        for opened in open_files(logs):
            yield opened
            fill(path, max_bytes=1024, retention=keep and Retention(keep))

    fill(path, 12, max_bytes=1024)
    monkeypatch.setattr(verifying, "open_files", rotating)
    result = verify(Log(path), KEY)
    assert result.problem is None
    assert bool(result.notes) == bool(keep)


def test_a_file_that_is_missing_from_the_middle_still_fails(path):
    fill(path, 12, max_bytes=1024)
    log_files(path)[1].unlink()
    assert "was removed" in verify(Log(path), KEY).problem


@pytest.mark.parametrize("follow", [False, True])
def test_no_record_is_skipped_when_the_log_rotates_under_a_reader(path, follow):
    ids = fill(path, max_bytes=1024)
    followed = (json.loads(line) for block in Log(path).follow() for line in block.lines())
    records = followed if follow else read_records(Log(path))
    assert next(records)["id"] == ids[0]
    later = fill(path, max_bytes=1024)
    expected = ids[1:] + later if follow else ids[1:]
    assert [next(records)["id"] for _ in expected] == expected


def test_writers_keep_one_chain_when_logrotate_makes_a_new_file(tmp_path):
    path = tmp_path / "audit.jsonl"
    idle, busy = AuditLog(path, KEY), AuditLog(path, KEY)
    idle.event("test")
    for number in (2, 1):
        busy.event("test")
        path.rename(f"{path}.{number}")
        path.touch()
    idle.event("test")
    busy.event("test")
    files = [tmp_path / name for name in ("audit.jsonl.2", "audit.jsonl.1", "audit.jsonl")]
    assert [json.loads(line)["seq"] for file in files for line in file.read_text().splitlines()] == [1, 2, 3, 4, 5]


FORKING = """
import os, sys, threading, warnings
from egressguard import Guard
warnings.simplefilter("ignore")
guard = Guard(audit_log=sys.argv[1])
def check():
    assert guard.scan_tool_call("bash", {"cmd": "ls"}).allowed
check()
threading.Thread(target=lambda: [check() for _ in iter(int, 1)], daemon=True).start()
for _ in range(30):
    if not os.fork():
        check()
        os._exit(0)
    assert os.wait()[1] == 0
os._exit(0)
"""


def test_a_child_forked_from_a_threaded_parent_can_write(tmp_path):
    assert subprocess.run([sys.executable, "-c", FORKING, tmp_path / "audit.jsonl"], timeout=60).returncode == 0
