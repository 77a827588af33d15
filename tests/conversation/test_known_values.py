"""Under `serve`, a session's redacted passwords are known by value, in that session alone."""

import json
import re

from tests.conversation.rig import Rig
from tests.support.replies import Call, anthropic_message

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
