from contextlib import closing

import pytest

from egressguard.audit.writer import AuditLog
from egressguard.catalog.profiles import find_profile
from egressguard.sandbox.record import SessionLog
from egressguard.sandbox.report import Summary
from egressguard.sandbox.terminal.start import resume_lines


def summarize(records):
    return Summary(records).lines("s", "log")


def test_only_this_sessions_new_records_are_read_through_rotations(tmp_path):
    path = tmp_path / "audit.jsonl"
    with closing(AuditLog(path, max_bytes=1024)) as audit:
        audit.event("decision", id="earlier", session="ours")
        log = SessionLog(path, "ours")
        for number in range(10):
            for session in ("ours", "theirs"):
                audit.event("decision", id=f"{session}{number}", session=session)
                audit.completed(f"{session}{number}")
    assert len(list(tmp_path.iterdir())) > 2
    expected = [(event, f"ours{number}") for number in range(10) for event in ("decision", "completed")]
    assert [(record["event"], record["id"]) for record in log.records()] == expected


def test_a_summary_is_short_and_an_agents_text_stays_text():
    refusal = {"event": "decision", "action": "block", "rule": "policy_rule", "reason": "\x1b[2J\n" + "long" * 999}
    lines = summarize([{**refusal, "host": f"{number}.test"} for number in range(500)])
    assert (lines[0], lines[-2], len(lines)) == (
        "egressguard: refused 500 of 500 requests in the session s",
        "  and 490 more hosts or rules",
        13,
    )
    assert all(line.isprintable() and len(line) < 250 for line in lines)


def test_monitor_mode_says_what_it_would_refuse_and_a_clean_run_says_nothing():
    allowed = {"event": "decision", "action": "allow", "host": "origin.test"}
    assert summarize([allowed]) == []
    assert (
        summarize([{**allowed, "would_be": "block"}])[0] == "egressguard: would refuse 1 of 1 request in the session s"
    )


def test_an_agents_telemetry_is_told_apart_from_real_refusals():
    refusal = {"event": "decision", "action": "block", "findings": [{"rule": "egress_not_allowed"}]}
    lines = summarize([{**refusal, "host": host} for host in ("ab.chatgpt.com", "other.test")])
    assert lines[0] == "egressguard: refused 1 of 2 requests in the session s"
    assert [line for line in lines if "chatgpt" in line] == [lines[-1]]


def test_refusals_that_were_only_counted_are_in_the_total():
    refusal = {"event": "decision", "id": "a", "action": "block", "host": "other.test"}
    lines = summarize([refusal, {"event": "refusals_repeated", "id": "a", "count": 99}])
    assert lines[0] == "egressguard: refused 100 of 100 requests in the session s"


def test_tool_calls_are_counted_apart_from_requests():
    request = {"event": "decision", "action": "allow", "source": "proxy"}
    call = {**request, "source": "model"}
    records = [request, request, call, {**call, "resource": "(result)"}, {**call, "source": "mcp", "action": "block"}]
    summary = Summary(records)
    assert summary.has_refusals
    assert [summary.to_dict()[key] for key in ("requests", "refused", "tool_calls", "tool_calls_refused")] == [
        2,
        0,
        2,
        1,
    ]
    heading = summarize([*records, {**request, "action": "block"}])[0]
    assert heading == "egressguard: refused 1 of 3 requests and 1 of 2 tool calls in the session s"


def test_a_refusal_names_its_tool():
    refusal = {"event": "decision", "action": "block", "source": "model", "rule": "credential_file", "reason": "why"}
    lines = summarize([{**refusal, "tool": tool} for tool in ("Bash", "Read", "Bash")])
    assert [line.split()[:2] for line in lines[1:3]] == [["2", "Bash"], ["1", "Read"]]


@pytest.mark.parametrize(
    ("command", "printed", "expected"),
    [
        ("claude --yolo Hello", "claude --yolo --resume 94fa-1\r\n", "claude --yolo --resume 94fa-1"),
        ("claude", 'claude --other --resume "my work"\r\n', "claude --resume 'my work'"),
        ("npx @openai/codex Hello", "  codex resume 01a2\r\n", "npx @openai/codex resume 01a2"),
        ("gemini", "│ To resume: gemini --resume    │\r\n│  3419-a  │", "gemini --resume 3419-a"),
        ("claude", "claude --resume $(reboot)\r\n", None),
    ],
)
def test_an_agents_line_for_resuming_gets_one_of_ours(command, printed, expected):
    words = command.split()
    lines = resume_lines(find_profile(words), ["egressguard", "run", "--"], words, printed)
    assert lines[1:] == ([f"  egressguard run -- {expected}"] if expected else [])
