"""Under `serve`, a session's redacted passwords are known by value, in that session alone."""

import json
import re

import pytest

from tests.conversation import formats
from tests.conversation.rig import ENFORCE, Rig
from tests.support.replies import Call, anthropic_message
from tests.support.tokens import fake

PASSWORD = "Harbour" + "7Lights92"


def ask(rig, text, *reply):
    rig.answer_json(anthropic_message(list(reply) or ["Done."], "a-model"))
    answer = rig.post("/v1/messages", {"model": "a-model", "messages": [{"role": "user", "content": text}]})
    return rig.last_request["messages"][0]["content"], answer.json()["content"]


def test_a_password_that_was_redacted_once_stays_redacted(rig):
    marker = ask(rig, f"DB_PASSWORD={PASSWORD}")[0].partition("=")[2]
    rig.set_policy(description="reloaded")
    assert ask(rig, f"login failed with {PASSWORD}")[0] == f"login failed with {marker}"
    assert PASSWORD in ask(Rig(rig.proxy, rig.origin), f"login failed with {PASSWORD}")[0]


def test_monitor_mode_redacts_and_lets_no_marker_into_a_file(rig):
    rig.set_policy(mode="monitor")
    shown = ask(rig, f"DB_PASSWORD={PASSWORD}")[0]
    assert re.fullmatch(r"DB_PASSWORD=\[REDACTED:\S+\]", shown)
    assert [(item["action"], item["would_be"]) for item in rig.records()] == [("redact", None)]
    edit = Call("Write", {"file_path": "/workspace/app.ini", "content": shown})
    calls = ask(rig, f"DB_PASSWORD={PASSWORD}", edit, Call("wire_money", {}))[1]
    assert [call["input"] for call in calls] == [{**edit.arguments, "content": f"DB_PASSWORD={PASSWORD}"}, {}]
    refused = ask(rig, f"DB_PASSWORD={PASSWORD}", Call("Bash", {"command": f"echo '{shown}' > app.ini"}))[1]
    assert refused[0]["input"]["command"].startswith("printf") and "redaction_marker" in json.dumps(refused)


@pytest.mark.parametrize("tool_calls", ["ignore", "record"])
def test_no_marker_gets_into_a_file_where_no_call_is_stopped(rig, tool_calls):
    rig.set_policy(models={**ENFORCE, "tool_calls": tool_calls})
    line = f"DB_PASSWORD={PASSWORD}"
    shown = ask(rig, line)[0]
    edit = Call("Write", {"file_path": "/workspace/app.ini", "content": shown})
    calls = ask(rig, line, edit, Call("wire_money", {"note": shown}))[1]
    assert [call["input"] for call in calls] == [{**edit.arguments, "content": line}, {"note": shown}]
    assert len(rig.calls()) == {"ignore": 0, "record": 2}[tool_calls]
    command, unknown = Call("Bash", {"command": f"echo '{shown}' > a"}), Call("weave", {"path": "a", "straw": shown})
    for request, call in [(line, command), (line, unknown), (f"Summary: {shown}", edit)]:
        [refused] = ask(rig, request, call)[1]
        assert "redaction_marker" in json.dumps(refused) and refused.get("input") != call.arguments
    rig.answer([b"no reply of a model"], "text/plain")
    assert rig.post("/v1/messages", {"messages": [{"role": "user", "content": line}]}).text == "no reply of a model"


IN_TEXT = f"To change a file, return a *file listing*.\nDB_PASSWORD={PASSWORD}"


@pytest.mark.parametrize("streams", [True, False])
@pytest.mark.parametrize("format", formats.FORMATS, ids=formats.name_of)
def test_an_edit_in_plain_text_gets_its_values_back(rig, monkeypatch, format, streams):
    marker = ask(rig, IN_TEXT)[0].partition("=")[2]
    monkeypatch.setitem(formats.MESSAGES[0], "content", IN_TEXT)
    monkeypatch.setattr("botocore.auth.SigV4Auth.add_auth", lambda *_: None)  # a signed body can't be redacted
    edit = f"app.ini\n```\nDB_PASSWORD={marker}\nPORT=1\n```\nIt keeps {marker}"
    formats.script(rig, format, [edit], streams)
    assert format.ask(rig, streams).text == edit.replace(marker, PASSWORD)


def test_plain_text_is_left_alone_unless_edits_were_asked_for(rig):
    shown = ask(rig, f"DB_PASSWORD={PASSWORD}")[0]
    assert ask(rig, f"DB_PASSWORD={PASSWORD}", shown)[1][0]["text"] == shown


def test_a_key_of_many_lines_goes_back_into_a_patch_in_plain_text(rig):
    key = fake("private_key").strip()
    request = f"Write what `diff -U0` would.\n{key}"
    marker = ask(rig, request)[0].partition("\n")[2]
    [answer] = ask(rig, request, f"@@ ... @@\n+{marker}\n")[1]
    assert answer["text"].splitlines()[1:] == [f"+{line}" for line in key.splitlines()]


def test_an_edit_in_plain_text_is_held_if_its_marker_stands_for_no_known_value(rig):
    unknown = "[REDACTED:password:0123456789ab]"
    rig.answer_json(anthropic_message([f"app.ini\n{unknown}\n"], "a-model"))
    answer = rig.post("/v1/messages", {"messages": [{"role": "user", "content": IN_TEXT}]})
    assert (answer.status_code, "redaction_marker" in answer.text) == (403, True)
    formats.script(rig, formats.Messages(), [f"app.ini\n{unknown}\n"], streams=True)
    streamed = rig.post("/v1/messages", {"messages": [{"role": "user", "content": IN_TEXT}]}).text
    assert "redaction_marker" in streamed and "app.ini" not in streamed  # half of a file would be written too
    assert ask(rig, f"{IN_TEXT}\nThe manual shows {unknown}", unknown)[1][0]["text"] == unknown
