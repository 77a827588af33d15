"""The Responses API over WebSocket, with OpenAI's own client."""

import openai
import pytest

from tests.agents.model import converse
from tests.conversation.formats import Responses
from tests.conversation.rig import DENIED, DENIED_SHELL, FINE, HELD, RULES
from tests.support import replies
from tests.support.origin import eventually


@pytest.fixture
def socket(rig):
    """A connection, and the requests that the model has had. It answers each with the calls in its `metadata`."""
    requests = []

    def answer(request):
        requests.append(request)
        calls = [
            {"fine": FINE, "denied": DENIED, "shell": DENIED_SHELL, "held": HELD}[name] for name in request["metadata"]
        ]
        between_turns = [{"type": "codex.rate_limits"}] * (request["input"] == "Report")
        return replies.openai_response_events(["Turn.", *calls]) + between_turns

    rig.origin.routes["/"] = lambda handler: converse(handler, answer)
    client = openai.OpenAI(api_key="none", base_url=f"{rig.url}/v1")
    options = {"proxy": rig.proxy_url, "ssl": rig.proxy.trust()}
    with client.responses.connect(websocket_connection_options=options) as connection:
        yield connection, requests


def turn(connection, *names, **request):
    connection.response.create(model="m", metadata=dict.fromkeys(names, ""), **{"input": "Go", **request})
    events = [connection.recv()]
    while events[-1].type not in ("response.completed", "error"):
        events.append(connection.recv())
    return events


def test_each_turn_is_judged_and_recorded_by_itself(rig, socket):
    connection, requests = socket
    first = turn(connection, "denied", "fine")
    assert Responses().seen_in_events(first).calls == [FINE]
    second = turn(connection, "shell", previous_response_id=first[-1].response.id)
    assert Responses().seen_in_events(second).calls[0].arguments["command"].startswith("printf")
    assert [item.get("type") for item in requests[1]["input"]] == ["function_call_output", None]
    handshake, *turns = rig.records(source="proxy")
    assert [item["part_of"] for item in turns] == [handshake["id"]] * 2
    assert [item["part_of"] for item in rig.records(source="model")] == [turns[0]["id"]] * 2 + [turns[1]["id"]]
    assert [rig.completed(item)["input_tokens"] for item in turns] == [replies.INPUT_TOKENS] * 2


def test_a_budget_set_later_ends_the_connection_with_openai_s_error(rig, socket):
    connection, requests = socket
    rig.set_policy(limits={"max_tokens": 100})
    turn(connection)
    [error] = turn(connection)
    assert (error.to_dict()["error"]["code"], len(requests)) == ("limit_exceeded", 1)


def test_what_a_message_tells_the_provider_to_fetch(socket):
    connection, requests = socket
    [error] = turn(connection, tools=[{"type": "mcp", "server_label": "x", "server_url": "https://other.test/mcp"}])
    assert (error.to_dict()["error"]["code"], requests) == ("provider_fetch", [])


def test_an_event_between_turns_does_not_shift_the_next_one(rig, socket):
    connection, _ = socket
    turn(connection, input="Report")
    connection.recv_bytes()
    turn(connection, "fine")
    last = rig.records(source="proxy")[-1]
    assert rig.records(source="model")[0]["part_of"] == last["id"]
    assert rig.completed(last)["input_tokens"] == replies.INPUT_TOKENS


@pytest.mark.slow
@pytest.mark.parametrize("held", ["call", "request"])
def test_pings_are_answered_during_a_review(rig, socket, held):
    connection, _ = socket
    rules = [{"action": "review", "tool": "provider.web_search"}, *RULES]
    rig.set_policy(review={"hold_seconds": 60}, rules=rules)
    request = {"call": {"metadata": {"held": ""}}, "request": {"metadata": {}, "tools": [{"type": "web_search"}]}}
    connection.response.create(model="m", input="Go", **request[held])
    eventually(lambda: rig.session in rig.proxy.cli("approvals", "list", "--json").stdout)
    assert connection._connection.ping().wait(20)
    rig.approve()
    while (event := connection.recv()).type != "response.completed":
        assert event.type != "error"
    assert Responses().seen_in(event.response).calls == {"call": [HELD], "request": []}[held]


def test_a_ping_that_begins_like_json_is_no_request(socket):
    connection, _ = socket
    assert connection._connection.ping(b"{\x91\x07z").wait(20)
