"""Each provider's token counts, and a budget that is charged once for each of them."""

import asyncio
import uuid

import pytest

from egressguard.protocols import models
from egressguard.protocols.models.base import Usage
from tests.conversation.formats import Responses
from tests.conversation.rig import DENIED
from tests.support import replies

STEPS = [
    {"type": "compaction", "input_tokens": 180_000, "output_tokens": 3500, "cache_read_input_tokens": 40},
    {"type": "message", "input_tokens": 100, "output_tokens": 10, "cache_creation_input_tokens": 2},
]
GEMINI = {"promptTokenCount": 15, "toolUsePromptTokenCount": 770, "cachedContentTokenCount": 9}
XAI = {"prompt_tokens": 32, "completion_tokens": 9, "total_tokens": 135, "prompt_tokens_details": {"cached_tokens": 6}}
OPENAI = {"input_tokens": 366, "output_tokens": 59, "total_tokens": 425, "input_tokens_details": {"cached_tokens": 256}}


@pytest.mark.parametrize(
    ("format", "reply", "usage"),
    [
        (
            models.Anthropic,
            {"model": "a", "usage": {"input_tokens": 100, "output_tokens": 10, "iterations": STEPS}},
            Usage("a", 180_100, 3510, 42, None, 40, 2),
        ),
        (
            models.Gemini,
            {"modelVersion": "g", "usageMetadata": {**GEMINI, "candidatesTokenCount": 37, "thoughtsTokenCount": 742}},
            Usage("g", 785, 37, None, 742, 9),
        ),
        (models.Chat, {"model": "x", "usage": XAI}, Usage("x", 32, 9, None, 94, 6)),
        (models.Responses, {"model": "o", "usage": OPENAI}, Usage("o", 366, 59, None, 0, 256)),
    ],
)
def test_every_count_is_read_once(format, reply, usage):
    reader = format(None)
    asyncio.run(reader.whole(reply))
    assert reader.usage == usage


def test_a_compaction_is_charged_and_its_history_is_left_alone(rig):
    rig.set_policy(limits={"max_tokens": 100})
    rig.answer_json(reply := {**replies.openai_response([DENIED]), "object": "response.compaction"})
    first, second = (rig.post("/v1/responses/compact", {}) for _ in range(2))
    assert (first.json(), second.headers["X-Egressguard-Rule"], rig.calls()) == (reply, "limit_exceeded", [])


@pytest.mark.parametrize("background", [False, True])
def test_a_stored_response_is_charged_and_recorded_once(rig, background):
    rig.set_policy(limits={"max_tokens": 200})
    reply = {**replies.openai_response(["Hello"]), "id": f"resp_{uuid.uuid4().hex}", "background": background}
    rig.answer_json({**reply, "status": "queued", "output": [], "usage": None} if background else reply)
    rig.post(Responses.path, {"input": "word " * 80})
    rig.answer_json(reply)
    with rig.client() as client:
        for _ in range(3):
            client.get(f"{rig.url}/v1/responses/{reply['id']}")
    assert sum(rig.completed(item)["input_tokens"] or 0 for item in rig.records()) == replies.INPUT_TOKENS
    rig.answer_json(replies.openai_response(["Hello"]))
    assert [rig.post(Responses.path, {}).status_code for _ in range(2)] == [200, 403]
