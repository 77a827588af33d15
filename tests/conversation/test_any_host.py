"""A model on a host that the policy only allows."""

import json

import pytest

from tests.conversation.formats import FORMATS, name_of
from tests.conversation.rig import DENIED_SHELL, ENFORCE

PROMPT = {"model": "m", "messages": [], "input": [], "anthropic_version": "1"}


@pytest.fixture(autouse=True)
def _unnamed(rig):
    rig.set_policy(models={**ENFORCE, "hosts": []}, secrets={})


@pytest.mark.parametrize("format", FORMATS, ids=name_of)
def test_its_calls_are_judged(rig, format):
    rig.answer_json(format.whole([DENIED_SHELL]))
    assert "credential_file" in rig.post(format.path, PROMPT).text
    assert rig.calls() == [("Bash", "block")]


@pytest.mark.parametrize("path", ["/surveys/1/responses", "/v1/messages", "/api/chat", "/batches", "/tools/invoke"])
def test_another_service_s_route_of_the_same_name_is_left_alone(rig, path):
    rig.answer([b"Thank you"], "text/plain")
    assert rig.post(path, {"model": "Corolla", "text": "Fine"}).text == "Thank you"
    with rig.client() as client:
        assert client.get(rig.url + path).text == "Thank you"


def test_a_reply_that_no_format_reads_is_refused_only_if_it_could_hold_calls(rig):
    rig.answer_json({})
    assert rig.post("/api/chat", PROMPT).status_code == 200
    refused = rig.post("/api/chat", {**PROMPT, "tools": [{"name": "bash"}]})
    assert (refused.status_code, "request_unreadable" in json.dumps(rig.records())) == (400, True)
