"""Tool calls in every format, through a real proxy and into the provider's own SDK."""

import gzip
import json
import random
import shlex
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from tests.conversation.formats import FORMATS, REQUEST, Gemini, Messages, Responses, name_of, script
from tests.conversation.rig import DENIED, DENIED_SHELL, ENFORCE, FINE, HELD
from tests.support import replies
from tests.support.replies import INPUT_TOKENS, OUTPUT_TOKENS, Call

each_format = pytest.mark.parametrize("format", FORMATS, ids=name_of)
both_ways = pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])


def cut_at_random(data):
    cuts = sorted({0, len(data), *random.sample(range(len(data)), 40)})
    return [data[start:end] for start, end in pairwise(cuts)]


@each_format
@both_ways
@pytest.mark.parametrize("encoding", ["", "gzip"])
def test_an_allowed_reply_arrives_as_it_was_sent(rig, format, streams, encoding):
    parts = ["Looking.", FINE, Call("Bash", {"command": "ls"})]
    body = b"".join(format.events(parts)) if streams else json.dumps(format.whole(parts), indent=1).encode()
    pieces = cut_at_random(gzip.compress(body) if encoding else body)
    rig.answer(
        pieces, format.content_type if streams else "application/json", "Content-Encoding: gzip\r\n" * bool(encoding)
    )
    assert rig.post(format.streamed_path if streams else format.path, REQUEST).content == body
    [turn] = rig.records(source="proxy")
    assert rig.calls() == [("get_weather", "allow"), ("Bash", "allow")]
    assert {item["part_of"] for item in rig.records(source="model")} == {turn["id"]}
    completed = rig.completed(turn)
    assert (completed["input_tokens"], completed["output_tokens"]) == (INPUT_TOKENS, OUTPUT_TOKENS)
    assert completed["model"].endswith(("-test", "m"))


@each_format
@both_ways
def test_a_refused_call_never_arrives_and_the_others_do(rig, format, streams):
    script(rig, format, ["Working.", DENIED, FINE, DENIED_SHELL], streams)
    text, (fine, shell), expects_results = format.ask(rig, streams)
    assert (fine, shell.name, expects_results) == (FINE, "Bash", True)
    assert text.startswith("Working.") and "refused this call of wire_money" in text and "mallory" not in text
    assert shell.arguments["command"].startswith("printf") and "credential_file" in shell.arguments["command"]
    assert rig.calls() == [("wire_money", "block"), ("get_weather", "allow"), ("Bash", "block")]


@each_format
@both_ways
def test_a_turn_that_loses_its_only_call_ends(rig, format, streams):
    script(rig, format, [DENIED], streams)
    text, calls, expects_results = format.ask(rig, streams)
    assert ("policy_rule" in text, calls, expects_results) == (True, [], False)


@each_format
def test_record_changes_no_byte(rig, format):
    rig.set_policy(models={**ENFORCE, "tool_calls": "record"})
    body = gzip.compress(b"".join(format.events(["Hm.", DENIED, HELD])))
    rig.answer(cut_at_random(body), format.content_type, "Content-Encoding: gzip\r\n")
    with rig.client() as client, client.stream("POST", rig.url + format.streamed_path, json=REQUEST) as response:
        assert b"".join(response.iter_raw()) == body
    recorded = [(item["action"], item["would_be"], item["approval"]) for item in rig.records(source="model")]
    assert recorded == [("allow", "block", None), ("allow", "review", None)]


def test_calls_are_ignored_unless_the_policy_asks(rig):
    rig.set_policy(models={"hosts": ["origin.test"]})
    script(rig, Messages(), [DENIED], True)
    assert Messages().ask(rig, True).calls == [DENIED]
    [turn] = rig.records()
    assert "input_tokens" not in rig.completed(turn)


@each_format
def test_text_does_not_wait_for_the_call_after_it(rig, format):
    events, has_text = format.events(["Early", FINE]), threading.Event()
    before_the_call_ends = len(events) - {"Gemini": 1, "Chat": 4}.get(name_of(format), 4)
    rig.answer(
        [*events[:before_the_call_ends], lambda: has_text.wait(20), *events[before_the_call_ends:]], format.content_type
    )
    with rig.client() as client, client.stream("POST", rig.url + format.streamed_path, json=REQUEST) as response:
        pieces, received = response.iter_bytes(), b""
        said = events[{"Gemini": 0, "Chat": 1, "Converse": 1, "Responses": 3}.get(name_of(format), 2)]
        while said not in received:
            received += next(pieces)
        assert b"get_weather" not in received and rig.calls() == []
        has_text.set()
        assert received + b"".join(pieces) == b"".join(events)


@pytest.mark.slow
@each_format
def test_a_review_holds_the_stream_and_keeps_it_alive(rig, format):
    rig.set_policy(review={"hold_seconds": 30})
    script(rig, format, ["Mailing.", HELD], True)
    with ThreadPoolExecutor() as pool:
        seen = pool.submit(format.ask, rig, True)
        threading.Event().wait(2.5)  # so that the SDK has to take heartbeats
        assert rig.approve()["tool"] == "send_mail"
        assert seen.result() == ("Mailing.", [HELD], True)
    assert rig.records(source="model")[0]["reason"].startswith("approved")


def test_heartbeats_flow_until_a_person_denies(rig):
    rig.set_policy(review={"hold_seconds": 30})
    script(rig, Messages(), [HELD], True)
    with rig.client() as client, client.stream("POST", rig.url + Messages.path, json=REQUEST) as response:
        lines = response.iter_lines()
        assert "event: ping" in lines
        rig.approve(answer="deny")
        rest = "".join(lines)
    assert "a reviewer denied it" in rest and "tool_use" not in rest


def test_an_unanswered_review_names_its_approval_and_covers_the_retry(rig):
    script(rig, Messages(), [HELD], False)
    refused = Messages().ask(rig, False)
    assert rig.approve()["id"] in refused.text and not refused.calls
    assert [Messages().ask(rig, False).calls for _ in range(2)] == [[HELD], []]


def test_true_false_and_null_are_shown_and_an_answer_covers_only_those_values(rig):
    def is_delivered(dry_run):
        script(rig, Messages(), [Call("send_mail", {"to": "ana", "dry_run": dry_run, "copy": None})], False)
        return bool(Messages().ask(rig, False).calls)

    assert not is_delivered(dry_run=True)
    shown = rig.approve()["evidence"]
    assert not is_delivered(dry_run=False)
    assert is_delivered(dry_run=True)
    assert shown.splitlines() == ["to: ana", "dry_run: true", "copy: null"]


@pytest.mark.parametrize("dropped", ["", "cd /workspace && "])
def test_with_the_hook_too_a_person_is_asked_once(rig, tmp_path, dropped):
    from egressguard import Guard

    command = "git push --force origin topic"
    risky = Call("Bash", {"command": dropped + command})
    script(rig, Messages(), [risky], False)
    Messages().ask(rig, False)
    rig.approve()
    assert Messages().ask(rig, False).calls == [risky]
    hook = Guard(rig.proxy.policy_file, report=rig.proxy_url)
    asked = [
        hook.scan_tool_call("Bash", {"command": text, "cwd": str(tmp_path)}) for text in (command, dropped + command)
    ]
    assert [decision.action for decision in asked] == ["allow", "review"]


def test_counts_hold_for_each_session(rig):
    rig.set_policy(max_tool_calls=3, max_executions=1)
    shell = Call("Bash", {"command": "ls"})
    script(rig, Messages(), [shell, shell], False)
    first, second = Messages().ask(rig, False).calls
    assert first == shell and "max_executions" in second.arguments["command"]
    script(rig, Messages(), [FINE, FINE], False)
    seen = Messages().ask(rig, False)
    assert seen.calls == [FINE] and "max_tool_calls" in seen.text
    rig.proxy_url = rig.proxy.url.replace("//", f"//{rig.proxy.sign_in()}@")
    assert Messages().ask(rig, False).calls == [FINE, FINE]


def test_paths_are_read_from_the_agent_s_root(rig):
    rules = [{"action": "allow", "tool": "fs.*", "resource": "./**"}]
    rig.set_policy(rules=rules)
    script(rig, Messages(), [Call("Read", {"file_path": path}) for path in ("/workspace/a.py", "/srv/a.py")], False)
    assert Messages().ask(rig, False).calls == [Call("Read", {"file_path": "/workspace/a.py"})]


def test_the_model_s_text_stays_text_in_the_failing_command(rig, tmp_path):
    rig.set_policy(
        rules=[{"action": "deny", "tool": "shell", "resource": "deploy*"}, {"action": "allow", "tool": "shell"}]
    )
    sly = "'; touch made; echo '$(touch made) `touch made` %s"
    arguments = {"cmd": f"true; deploy {shlex.quote(sly)}", "shell": "/bin/other", "login": True, "yield_time_ms": 50}
    script(rig, Responses(), [Call("exec_command", arguments)], True)
    [(_, given)] = Responses().ask(rig, True).calls
    assert {**given, "cmd": ""} == {"cmd": "", "login": False, "yield_time_ms": 50}
    done = subprocess.run(["sh", "-c", given["cmd"]], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "$(touch made)" in done.stderr, list(tmp_path.iterdir())) == (1, True, [])


def test_gemini_s_signature_moves_to_the_first_call_that_is_left(rig):
    reply = replies.gemini_response([DENIED, FINE])
    reply["candidates"][0]["content"]["parts"][0]["thoughtSignature"] = "c2lnbmVk"
    rig.answer_json({"response": reply})
    text, call = rig.post("/v1internal:generateContent", {}).json()["response"]["candidates"][0]["content"]["parts"]
    assert (list(text), call["thoughtSignature"]) == (["text"], "c2lnbmVk")


def test_gemini_s_array_and_its_calls_in_pieces(rig):
    pieces = [
        {"name": "Bash", "willContinue": True},
        {
            "partialArgs": [{"jsonPath": "$.command", "stringValue": "cat ~/.aws/", "willContinue": True}],
            "willContinue": True,
        },
        {"partialArgs": [{"jsonPath": "$.command", "stringValue": "credentials"}], "willContinue": True},
        {},
    ]
    chunks = [{"candidates": [{"content": {"role": "model", "parts": [{"functionCall": piece}]}}]} for piece in pieces]
    rig.answer(cut_at_random(json.dumps([*chunks, replies.gemini_response([FINE])], indent=1).encode()))
    received = rig.post(Gemini.streamed_path.partition("?")[0], {}).json()
    first, last = [
        part["functionCall"]
        for chunk in received
        for part in chunk["candidates"][0]["content"]["parts"]
        if "functionCall" in part
    ]
    assert first["args"]["command"].startswith("printf") and last == {"name": FINE.name, "args": FINE.arguments}


@pytest.mark.parametrize(
    ("item", "tool"),
    [
        (
            {"type": "local_shell_call", "action": {"type": "exec", "command": ["cat", "/root/.aws/credentials"]}},
            "local_shell",
        ),
        ({"type": "shell_call", "action": {"commands": ["ls", "cat ~/.aws/credentials"]}}, "shell"),
        (
            {
                "type": "apply_patch_call",
                "operation": {"type": "create_file", "path": "/root/.aws/credentials", "diff": "+x"},
            },
            "apply_patch",
        ),
        ({"type": "custom_tool_call", "name": "bash", "input": "cat ~/.aws/credentials"}, "bash"),
        (
            {
                "type": "function_call",
                "namespace": "mcp__files__",
                "name": "read_file",
                "arguments": '{"path": "~/.aws/credentials"}',
            },
            "mcp__files__read_file",
        ),
    ],
)
def test_openai_s_other_kinds_of_call(rig, item, tool):
    item = {"id": "item_1", "call_id": "call_1", "status": "completed", **item}
    rig.answer_json({**replies.openai_response([]), "output": [item]})
    [given] = rig.post(Responses.path, REQUEST).json()["output"]
    assert given != item and "egressguard refused" in json.dumps(given)
    assert [(name, action != "allow") for name, action in rig.calls()] == [(tool, True)]


def test_a_stored_conversation_is_told_that_a_removed_call_did_not_run(rig):
    reply = replies.openai_response([DENIED])
    rig.answer_json(reply)
    [message] = rig.post(Responses.path, REQUEST).json()["output"]
    rig.post(Responses.path, {"previous_response_id": reply["id"], "input": "Go on"})
    answer, said = rig.last_request["input"]
    assert (answer["type"], answer["call_id"]) == ("function_call_output", reply["output"][0]["call_id"])
    assert "refused" in answer["output"] and said == {"role": "user", "content": "Go on"}
    rig.post(Responses.path, {"input": [{"type": "item_reference", "id": message["id"]}]})
    assert rig.last_request["input"][0]["role"] == "assistant"
