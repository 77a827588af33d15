"""What the agent gets in place of a call that is refused, cut short or malformed."""

import json
import subprocess

import pytest

from tests.conversation.formats import EVENTS, FORMATS, REQUEST, Chat, Converse, Gemini, Messages, Responses, name_of
from tests.conversation.formats import script as reply_with
from tests.conversation.rig import DENIED, DENIED_SHELL, ENFORCE, FINE
from tests.support import replies
from tests.support.replies import Call
from tests.support.tokens import fake

each_format = pytest.mark.parametrize("format", FORMATS, ids=name_of)
both_ways = pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])


def schema(*required, **properties):
    typed = {name: {"type": kind} for name, kind in properties.items()}
    return {"type": "object", "properties": typed, "required": list(required)}


SHELL = schema("command", "description", command="string", description="string", workdir="string")
TOOLS = [("get_weather", schema(city="string")), ("mcp__box__bash", SHELL), ("bash", SHELL)]
FUNCTIONS = [{"type": "function", "name": "bash", "parameters": SHELL}]
ANTHROPIC_TOOLS = [{"name": "bash", "input_schema": SHELL}]


def report_of(command):
    done = subprocess.run(["sh", "-c", command], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    return done.stderr


def data_in(response):
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: {")]


@each_format
@both_ways
def test_a_declared_shell_reports_any_refused_call(rig, format, streams):
    reply_with(rig, format, ["Working.", FINE, DENIED], streams)
    text, (fine, carrier), expects_results = format.ask(rig, streams, TOOLS)
    assert (text, fine, carrier.name, expects_results) == ("Working.", FINE, "bash", True)
    assert carrier.arguments.keys() == {"command", "description"}
    report = report_of(carrier.arguments["command"])
    assert "refused this call of wire_money" in report and json.loads(report[report.index("{") :]) == DENIED.arguments
    assert rig.calls() == [("get_weather", "allow"), ("wire_money", "block")]


def test_the_quoted_call_stays_text_and_holds_no_secret(rig):
    token, sly = fake("github_token"), "\\'; echo out; '\u2019 $(echo out)"
    reply_with(rig, Messages(), [Call("wire_money", {"note": sly, "key": token, "rest": "x" * 9000})], False)
    command = Messages().ask(rig, False, TOOLS).calls[0].arguments["command"]
    assert command.count("'") == 4 and command.isascii() and token not in command and len(command) < 3000
    assert json.dumps(sly).replace("'", "\\u0027") in report_of(command)


@pytest.mark.parametrize(
    ("tool", "fields"),
    [
        ({"type": "bash_20250124", "name": "bash"}, {"command"}),
        (
            {"name": "shell", "input_schema": schema("command", "cwd", command="array", cwd=["string", "null"])},
            {"command", "cwd"},
        ),
        (
            {"name": "bash", "input_schema": schema("command", "timeout", command="string", timeout="number")},
            {"command", "timeout"},
        ),
        ({"name": "bash", "input_schema": schema("command", "host", command="string", host="string")}, None),
        ({"name": "bash", "input_schema": SHELL, "defer_loading": True}, None),
        ({"name": "bash", "input_schema": {"properties": {"command": 7}, "required": [[]]}}, None),
        ({"name": "python", "input_schema": schema(code="string")}, None),
    ],
)
def test_only_a_shell_whose_arguments_can_be_filled_in_is_a_carrier(rig, tool, fields):
    reply_with(rig, Messages(), [DENIED], False)
    [block] = rig.post(Messages.path, {"tools": [tool]}).json()["content"]
    assert (block.get("input") and block["input"].keys()) == fields


@each_format
@both_ways
def test_without_a_carrier_no_text_follows_a_kept_call(rig, format, streams):
    reply_with(rig, format, [FINE, DENIED, FINE], streams)
    text, calls, expects_results = format.ask(rig, streams)
    assert (calls, expects_results) == ([FINE, FINE], True)
    assert ("refused" in text) == (not streams or isinstance(format, Chat))


@pytest.mark.parametrize("tools", [FUNCTIONS, [{"type": "shell"}]], ids=["function", "built-in"])
def test_a_stored_call_of_another_type_gets_its_own_kind_of_answer(rig, tools):
    reply = replies.openai_response([Call("wire_money", "all of it")])
    reply["output"].insert(0, {"type": "reasoning", "id": "rs_1", "summary": []})
    rig.answer_json(reply)
    reasoning, carrier = rig.post(Responses.path, {"tools": tools}).json()["output"]
    assert carrier["call_id"] == reply["output"][1]["call_id"] and "all of it" in json.dumps(carrier)
    answer = {"type": f"{carrier['type']}_output", "call_id": carrier["call_id"], "output": "refused"}
    rig.post(Responses.path, {"previous_response_id": reply["id"], "input": [answer]})
    assert [item["type"] for item in rig.last_request["input"]] == ["custom_tool_call_output"]
    rig.post(Responses.path, {"input": [reasoning, carrier, answer]})
    assert rig.last_request["input"] == [{name: carrier[name] for name in carrier.keys() - {"id"}}, answer]


def test_a_wrapper_is_judged_as_the_call_inside_it(rig):
    reply_with(rig, Chat(), [Call("tool_call", call._asdict()) for call in (DENIED_SHELL, DENIED)], True)
    wrapped, carrier = Chat().ask(rig, True, TOOLS).calls
    assert "credential_file" in report_of(wrapped.arguments["arguments"]["command"]) and carrier.name == "bash"
    assert rig.calls() == [("Bash", "block"), ("wire_money", "block")]


THREAD_PATH = "/v1/messages/threads/thread_1/messages"


def test_a_thread_keeps_its_carrier(rig):
    request = {"thread": {"type": "create"}, "tools": ANTHROPIC_TOOLS}
    for parts in ([FINE], [FINE], [DENIED]):
        reply_with(rig, Messages(), parts, False)
        message = rig.post(Messages.path, request).json()
        request = {"thread": {"type": "continue", "previous_message_id": message["id"]}}
    assert "wire_money" in report_of(message["content"][0]["input"]["command"])


@pytest.mark.parametrize("path", [Messages.path, THREAD_PATH])
def test_a_thread_is_told_that_a_removed_call_did_not_run(rig, path):
    events = replies.anthropic_events([DENIED])
    rig.answer(replies.sse(events), EVENTS)
    assert b"tool_use" not in rig.post(path, {"messages": []}).content
    request = {"messages": [{"role": "user", "content": "Go on"}]}
    if path == Messages.path:
        request["thread"] = {"type": "continue", "previous_message_id": events[0]["message"]["id"]}
    reply_with(rig, Messages(), ["Fine."], True)
    rig.post(path, request)
    result, said = rig.last_request["messages"][0]["content"]
    assert (result["tool_use_id"], said["text"]) == (events[1]["content_block"]["id"], "Go on")
    assert result["is_error"] and "refused" in result["content"]
    if path == THREAD_PATH:
        rig.post(path, request)
        assert rig.last_request == request


@pytest.mark.parametrize("format", [Messages(), Chat(), Responses(), Converse()], ids=name_of)
@pytest.mark.parametrize("tools", [TOOLS, ()], ids=["carrier", "text"])
def test_a_malformed_call_is_withheld_and_the_others_arrive(rig, format, tools):
    reply_with(rig, format, [Call("bash", replies.Written('{"command": "ls",}')), FINE], True)
    text, (*carriers, fine), expects_results = format.ask(rig, True, tools)
    reports = [report_of(call.arguments["command"]) for call in carriers] or [text]
    assert (fine, expects_results, len(carriers)) == (FINE, True, bool(tools)) and "not valid JSON" in reports[0]
    assert rig.calls() == [("bash", "block"), ("get_weather", "allow")]


CUT = Call("bash", replies.Written('{"command": "rm -rf build/tm'))


@pytest.mark.parametrize("has_stop", [True, False])
def test_anthropic_s_cut_call_keeps_its_stop_reason(rig, has_stop):
    events = replies.anthropic_events([CUT], is_cut=True)
    rig.answer(replies.sse([item for item in events if has_stop or item["type"] != "content_block_stop"]), EVENTS)
    with Messages().client(rig).messages.stream(model="m", max_tokens=9, messages=[]) as stream:
        message = stream.get_final_message()
    assert (message.stop_reason, [block.type for block in message.content]) == ("max_tokens", ["text"])


@pytest.mark.parametrize(
    ("path", "events", "reason"),
    [
        (Chat.path, replies.chat_events([CUT], is_cut=True), '"length"'),
        (Responses.path, replies.openai_response_events([CUT], is_cut=True), '"max_output_tokens"'),
        (Responses.path, replies.openai_response_events([Call("bash", "rm -rf b")], is_cut=True), "max_output_tokens"),
        (
            Gemini.streamed_path,
            replies.gemini_events([Call("bash", {"command": "rm -rf b"})], is_cut=True),
            "MAX_TOKENS",
        ),
    ],
)
def test_another_format_s_cut_call_keeps_its_stop_reason(rig, path, events, reason):
    rig.answer(replies.sse(events, named=False), EVENTS)
    received = rig.post(path, REQUEST).text
    assert reason in received and "cut short" in received and "rm -rf" not in received and '"error"' not in received


def test_record_passes_a_malformed_call_and_judges_the_next(rig):
    rig.set_policy(models={**ENFORCE, "tool_calls": "record"})
    rig.answer(sent := Messages().events([CUT, DENIED]), EVENTS)
    assert rig.post(Messages.path, REQUEST).content == b"".join(sent)
    assert [item["would_be"] for item in rig.records(source="model")] == ["block", "block"]


@pytest.mark.parametrize("second", [DENIED, FINE])
def test_whole_calls_with_one_index_and_no_ids_are_two_calls(rig, second):
    opening, *_, ending, _ = replies.chat_events([FINE])
    calls = replies.chat_completion([FINE, second])["choices"][0]["message"]["tool_calls"]
    deltas = [{"tool_calls": [{**call, "index": 0, "id": ""}]} for call in calls]
    chunks = [{**opening, "choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    rig.answer(replies.sse([opening, *chunks, ending], named=False), EVENTS)
    assert b"mallory" not in rig.post(Chat.path, REQUEST).content
    assert [name for name, _ in rig.calls()] == [FINE.name, second.name]


@pytest.mark.parametrize("said", [b'{"code": 500, "message": "Context is full"}', b"Context is full"])
def test_a_closing_error_line_is_the_provider_s_error(rig, said):
    text, call = Chat().events(["Hello"])[:2], Chat().events([DENIED])[1:3]
    rig.answer([*text, *call, error := b"error: %s\n\n" % said], EVENTS)
    assert rig.post(Chat.path, REQUEST).content == b"".join([*text, error])
    assert rig.records(action="block") == []


@pytest.mark.parametrize("call", [FINE, DENIED])
def test_a_background_response_that_is_resumed_in_a_call(rig, call):
    events = replies.openai_response_events([call])[3:]
    rig.answer(replies.sse(events), EVENTS)
    with rig.client() as client:
        received = data_in(client.get(f"{rig.url}/v1/responses/resp_1?stream=true&starting_after=2"))
    assert (received == events, "mallory" in str(received)) == (call == FINE, False)
    assert received[-1]["sequence_number"] == events[-1]["sequence_number"]
    assert [name for name, _ in rig.calls()] == [call.name]
