"""Shapes that real providers send, or that their SDKs declare. None is refused, and every client's call is judged."""

import asyncio
import json
import typing

import pydantic
import pytest
from anthropic.types.beta import BetaContentBlock
from openai.types.beta import BetaResponseOutputItem

from egressguard.protocols import models
from egressguard.protocols.events import Event, JsonArray
from egressguard.protocols.models.base import Ruling
from tests.conversation.formats import EVENTS, REQUEST, Chat, Messages, Responses
from tests.conversation.rig import DENIED, FINE
from tests.support import replies


def example(annotation, depth=0):
    """A value of an SDK's type with every field filled in, and with each choice of a list's items."""
    origin, choices = typing.get_origin(annotation), [a for a in typing.get_args(annotation) if a is not type(None)]
    if isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel):
        fields = annotation.model_fields.items() if depth < 6 else ()
        return {field.alias or name: example(field.annotation, depth + 1) for name, field in fields}
    if origin is typing.Literal:
        return choices[0]
    if origin is list:
        return [example(kind, depth) for kind in kinds_of(choices[0]) or choices]
    if origin is dict or annotation is object:
        return {"properties": {"name": {"type": "string"}, "input": {"type": "string"}}}
    return example(choices[0], depth) if choices else "{}"


def kinds_of(union):
    is_model = isinstance(union, type) and issubclass(union, pydantic.BaseModel)
    return [union] if is_model else [kind for choice in typing.get_args(union) for kind in kinds_of(choice)]


def judged_in(format, document):
    names = []

    async def judge(call):
        names.append(call.name)
        return Ruling()

    assert not asyncio.run(format(judge).whole(document))
    return names


def test_every_block_of_anthropic_s_sdk():
    blocks = [example(kind) for kind in kinds_of(BetaContentBlock)]
    assert [block["type"] for block in blocks if judged_in(models.Anthropic, {"content": [block]})] == ["tool_use"]


def test_every_item_of_openai_s_sdk():
    items = [example(kind) for kind in kinds_of(BetaResponseOutputItem)]
    items = [{**item, "execution": "client"} if "execution" in item else item for item in items]
    assert {item["type"] for item in items if judged_in(models.Responses, {"output": [item]})} == {
        *("function_call", "custom_tool_call", "local_shell_call", "shell_call", "apply_patch_call", "computer_call"),
        *("tool_search_call", "mcp_approval_request", "video_read_call", "video_metadata_call"),
    }


def test_a_function_is_judged_even_if_it_claims_to_be_the_server_s():
    [item] = replies.openai_response([FINE])["output"]
    assert judged_in(models.Responses, {"output": [{**item, "execution": "server"}]}) == [FINE.name]


NO_CALL = {"name": "", "arguments": ""}


@pytest.mark.parametrize("kind", ["function", "builtin_function"])
def test_empty_fields_of_a_whole_completion_are_no_call(kind):
    reply = replies.chat_completion([FINE])
    message = reply["choices"][0]["message"]
    message["function_call"] = NO_CALL
    message["tool_calls"][0] |= {"type": kind, "custom": {"name": "", "input": ""}}
    assert judged_in(models.Chat, reply) == [FINE.name]


def test_empty_fields_of_a_stream_hold_nothing_back(rig):
    events = replies.chat_events(["Hello", FINE])
    for event in events[:-1]:
        event["choices"][0]["delta"]["function_call"] = NO_CALL
    sent = replies.sse(events, named=False)
    rig.answer(sent, EVENTS)
    assert rig.post(Chat.path, REQUEST).content == b"".join(sent)
    assert rig.calls() == [(FINE.name, "allow")]


def test_the_counts_beside_an_error_are_taken(rig):
    *events, last = replies.chat_events(["Hello"])
    rig.answer(replies.sse([*events, {**last, "error": {"code": 400, "message": "Limit"}}], named=False), EVENTS)
    rig.post(Chat.path, REQUEST)
    assert rig.completed(rig.records()[0])["output_tokens"] == replies.OUTPUT_TOKENS


def test_a_call_that_a_fallback_model_breaks_off(rig):
    start, opening, piece, *_ = replies.anthropic_events([DENIED])
    fallback = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}
    withdrawn = [opening, piece, {"type": "content_block_stop", "index": 0, "incomplete": True}]
    handed_on = [{**opening, "content_block": fallback}, {"type": "content_block_stop", "index": 0}]
    rest = [event for event in replies.anthropic_events(["x", FINE])[1:] if event.get("index") != 0]
    rig.answer(replies.sse([start, *withdrawn, *handed_on, *rest]), EVENTS)
    with Messages().client(rig).beta.messages.stream(model="m", max_tokens=9, messages=[]) as stream:
        assert [block.type for block in stream.get_final_message().content] == ["fallback", "tool_use"]
    assert rig.calls() == [(FINE.name, "allow")]


def test_a_steer_that_fails_does_not_end_the_response(rig):
    events = replies.openai_response_events([FINE])
    events.insert(3, {"type": "response.steer.failed", "error": {"code": "invalid_input"}})
    rig.answer(sent := replies.sse(events), EVENTS)
    assert rig.post(Responses.path, REQUEST).content == b"".join(sent)


def test_replayed_history_has_no_reasoning_without_the_item_that_followed_it(rig):
    reply = replies.openai_response([DENIED, FINE])
    reply["output"].insert(0, {"type": "reasoning", "id": "rs_1", "summary": []})
    rig.answer_json(reply)
    output = rig.post(Responses.path, REQUEST).json()["output"]
    rig.post(Responses.path, {"input": output})
    said, call = rig.last_request["input"]
    assert said == {"role": "assistant", "content": output[1]["content"][0]["text"]}
    assert {**call, "id": output[2]["id"]} == output[2] and "id" not in call


def test_a_long_element_of_an_array_is_not_read_again_for_each_piece(monkeypatch):
    text, framing, tries = json.dumps([{"text": "f() {}, " * 500_000}, {}]).encode(), JsonArray(), []
    elements = framing._elements
    monkeypatch.setattr(framing, "_elements", lambda: tries.append(len(framing.pending)) or elements())
    events: list[Event] = [e for at in range(0, len(text), 16384) for e in framing.feed(text[at : at + 16384])]
    assert b"".join(event.raw for event in [*events, *framing.finish()]) == text
    assert sum(tries) < 8 * len(text)
