"""Whatever is wrong with a reply, no unjudged call arrives, and the SDK raises its provider's own error."""

import json

import pytest

from tests.conversation.formats import EVENTS, FORMATS, REQUEST, Chat, Converse, Gemini, Messages, Responses, name_of
from tests.conversation.rig import DENIED, ENFORCE, FINE
from tests.support import replies

each_format = pytest.mark.parametrize("format", FORMATS, ids=name_of)


def refused_rules(rig):
    return [item["rule"] for item in rig.records(action="block")]


@each_format
@pytest.mark.parametrize("ends", [True, False], ids=["ended", "broken"])
def test_a_stream_that_is_cut_off_in_a_call(rig, format, ends):
    events = format.events(["Text", FINE])
    kept = events[:-1] if isinstance(format, Gemini) else events[:-4]
    rig.answer([*kept, events[len(kept)][:30]], format.content_type, ends=ends)
    with pytest.raises(format.errors, match="egressguard"):
        format.ask(rig, True)
    assert rig.calls() == []


@each_format
def test_a_whole_reply_that_is_cut_off(rig, format):
    rig.answer([json.dumps(format.whole([FINE])).encode()[:-20]])
    with pytest.raises(format.errors, match="response_unreadable"):
        format.ask(rig, False)


@each_format
@pytest.mark.parametrize("streams", [False, True])
def test_a_reply_past_the_limit(rig, format, streams):
    rig.set_policy(limits={"max_body_bytes": 3000})
    parts = [FINE._replace(arguments={"city": "x" * 4000})]
    rig.answer(format.events(parts), format.content_type) if streams else rig.answer_json(format.whole(parts))
    with pytest.raises(format.errors, match="limit of 3000 bytes"):
        format.ask(rig, streams)


def edited(events, old, new):
    assert any(old in event for event in events)
    return [event.replace(old, new) for event in events]


ANTHROPIC, CHAT, OPENAI = (format.events([DENIED]) for format in (Messages(), Chat(), Responses()))
BENIGN = Responses().events([FINE])


@pytest.mark.parametrize(
    ("format", "events"),
    [
        (Messages, edited(ANTHROPIC, b'"type": "tool_use"', b'"type": "device_action"')),
        (Messages, edited(ANTHROPIC, b'"content_block_start"', b'"block_begins"')),
        (Messages, edited(ANTHROPIC, b'"index": 0', b'"index": 3')),
        (Messages, [ANTHROPIC[0], *ANTHROPIC[2:]]),
        (Messages, edited(ANTHROPIC, b'"name": "wire_money"', b'"name": 7')),
        (Messages, [json.dumps(replies.anthropic_message([DENIED])).encode()]),
        (Chat, edited(CHAT, b'"type": "function"', b'"type": "plugin"')),
        (Chat, edited(CHAT, b'"tool_calls": [', b'"toolCalls": [')),
        (Chat, [*CHAT[:2], CHAT[1].replace(b"wire_money", b"get_weather"), *CHAT[2:]]),
        (Responses, edited(OPENAI, b'"type": "function_call"', b'"type": "robot_call"')),
        (Responses, [OPENAI[0], *OPENAI[2:]]),
        (Responses, [*BENIGN[:2], *OPENAI[2:-3], *BENIGN[-3:]]),
        (Gemini, edited(Gemini().events([DENIED]), b"functionCall", b"deviceCall")),
        (Converse, [event[:-1] + b"!" for event in Converse().events([DENIED])]),
    ],
)
def test_a_malformed_stream_or_an_unknown_kind_of_call(rig, format, events):
    rig.answer(events, format.content_type)
    received = rig.post(format.streamed_path, REQUEST).content
    assert b"response_unreadable" in received and b"mallory" not in received and b"wire_money" not in received
    assert refused_rules(rig) == ["response_unreadable"]


def test_a_call_that_is_only_in_the_summary_is_judged(rig):
    rig.answer([OPENAI[0], OPENAI[-1]], EVENTS)
    assert b"mallory" not in rig.post(Responses.path, REQUEST).content
    assert rig.calls() == [("wire_money", "block")]


@pytest.mark.parametrize("content_type", ["", "text/plain", "application/json"])
def test_a_stream_is_read_whatever_type_it_states(rig, content_type):
    rig.answer(OPENAI, content_type)
    assert Responses().ask(rig, True).calls == []


def test_provider_errors_and_unknown_events_pass_untouched(rig):
    error = b'event: error\ndata: {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}\n\n'
    before = [ANTHROPIC[0], b": hello\n\n", b'event: weather\ndata: {"type": "weather", "sunny": true}\n\n']
    rig.answer([*before, *ANTHROPIC[1:3], error], EVENTS)
    assert rig.post(Messages.path, REQUEST).content == b"".join([*before, error])
    rig.answer([b"<html>Bad gateway"], "text/html", status=502)
    assert rig.post(Messages.path, REQUEST).content == b"<html>Bad gateway"
    assert refused_rules(rig) == []


def test_record_passes_what_it_cannot_read_and_says_so(rig):
    rig.set_policy(models={**ENFORCE, "tool_calls": "record"})
    rig.answer([*ANTHROPIC[:2], b"data: {oops\n\n", *ANTHROPIC[2:]], EVENTS)
    assert rig.post(Messages.path, REQUEST).content.endswith(b"data: {oops\n\n" + b"".join(ANTHROPIC[2:]))
    assert [item["rule"] for item in rig.records(action="warn")] == ["response_unreadable"]


@pytest.mark.parametrize(
    ("path", "body", "is_refused"),
    [
        ("/v1/threads/t/runs", {}, True),
        ("/v1/messages/batches", {}, True),
        ("/api/chat", {}, True),
        ("/v2/some/new/route", {"tools": [{"name": "x"}]}, True),
        ("/model/nova/invoke", {"toolConfig": {"tools": [1]}}, True),
        ("/model/titan-embed/invoke", {"inputText": "x"}, False),
        ("/v1/embeddings", {"input": "x"}, False),
        ("/v1/messages/count_tokens", {"tools": [{"name": "x"}]}, False),
    ],
)
def test_an_inference_route_that_cannot_be_read(rig, path, body, is_refused):
    response = rig.post(path, body)
    assert ("can't read" in response.text, not rig.origin.requests) == (is_refused, is_refused)


@pytest.mark.parametrize("path", ["/v1/messages/", "/v1/%6dessages", "/v1//x/%2e%2e/Messages", "/v1/messages;a=b"])
def test_other_spellings_of_a_route(rig, path):
    rig.answer(ANTHROPIC, EVENTS)
    assert b"refused this call" in rig.post(path, REQUEST).content
