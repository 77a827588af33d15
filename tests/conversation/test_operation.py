"""Other transports, and things that change or fail while a reply is read."""

import json

import brotli
import httpx
import pytest
import zstandard

from tests.conversation.formats import EVENTS, REQUEST, Messages, script
from tests.conversation.rig import DENIED, ENFORCE, FINE, HELD, POLICY, RULES, Rig
from tests.conversation.test_sessions import FETCH, INJECTION, WRITE, turn
from tests.support.origin import eventually
from tests.support.redis_server import RedisServer

STREAM = Messages().events(["Text", DENIED, FINE])


def is_rewritten(received):
    return b"refused this call of wire_money" in received and b"mallory" not in received and b"get_weather" in received


@pytest.mark.parametrize(("coding", "compress"), [("br", brotli.compress), ("zstd", zstandard.compress)])
@pytest.mark.parametrize("streams", [False, True])
def test_other_compressions(rig, coding, compress, streams):
    body = compress(b"".join(STREAM) if streams else json.dumps(Messages.whole([DENIED, FINE])).encode())
    pieces = [body[start : start + 50] for start in range(0, len(body), 50)]
    rig.answer(pieces, EVENTS if streams else "application/json", f"Content-Encoding: {coding}\r\n")
    assert is_rewritten(rig.post(Messages.path, REQUEST).content)


@pytest.mark.parametrize("http2", [False, True])
@pytest.mark.parametrize("streams", [False, True])
def test_a_reply_that_states_its_length(rig, http2, streams):
    body = b"".join(STREAM) if streams else json.dumps(Messages.whole([DENIED, FINE])).encode()
    kind = {"Content-Type": EVENTS if streams else "application/json"}
    rig.origin.routes["/"] = lambda handler: handler.reply(body, headers=kind)
    trust = rig.proxy.trust()
    if http2:  # only a client that offers nothing else gets it
        trust.set_alpn_protocols(["h2"])
        trust.set_alpn_protocols = lambda _: None
    with httpx.Client(proxy=rig.proxy_url, verify=trust, trust_env=False, http2=http2) as client:
        for _ in range(2):
            response = client.post(rig.url + Messages.path, json=REQUEST)
            assert is_rewritten(response.content) and (response.http_version == "HTTP/2") == http2


def test_monitor_mode_changes_no_call(rig):
    rig.set_policy(mode="monitor")
    rig.answer(sent := Messages().events([DENIED, HELD]), EVENTS)
    assert rig.post(Messages.path, REQUEST).content == b"".join(sent)
    assert [item["would_be"] for item in rig.records(source="model")] == ["block", "review"]


def test_monitor_mode_passes_what_it_cannot_read(rig):
    rig.set_policy(mode="monitor")
    rig.answer(STREAM[:-4], EVENTS)
    assert rig.post(Messages.path, REQUEST).content == b"".join(STREAM[:-4])
    assert rig.post("/v1/messages/batches", {}).status_code == 200
    assert [item["rule"] for item in rig.records(action="warn")] == ["response_unreadable", "request_unreadable"]


def test_a_policy_that_changes_during_a_stream_judges_the_rest(rig):
    events = Messages().events(["Text", FINE])
    rules = [{"action": "deny", "tool": FINE.name}, *RULES]
    rig.answer([*events[:5], lambda: rig.set_policy(rules=rules), *events[5:]], EVENTS)
    assert Messages().ask(rig, True).calls == []


def test_a_client_that_leaves_during_a_hold(rig):
    rig.set_policy(review={"hold_seconds": 30})
    script(rig, Messages(), ["Text", HELD], True)
    with rig.client() as client, client.stream("POST", rig.url + Messages.path, json=REQUEST) as response:
        assert "event: ping" in response.iter_lines()
    assert rig.completed(rig.records(source="proxy")[0])["error"]
    [call] = eventually(lambda: rig.records(source="model"), 3)
    assert (call["action"], call["approval"]) == ("review", rig.approve()["id"])
    assert Messages().ask(rig, True).calls == [HELD]


@pytest.mark.slow
class TestOnRedis:
    @pytest.fixture
    def redis(self, tmp_path):
        with RedisServer(tmp_path) as server:
            yield server

    def test_every_worker_knows_a_session_s_taint_and_counts(self, start_proxy, origin, redis):
        options = ["--store", redis.url, "--workers", "2"]
        rig = Rig(start_proxy(POLICY | {"max_tool_calls": 12}, options=options), origin, keeps_policy=True)
        history = Messages().with_result(FETCH, INJECTION)
        for _ in range(14):
            assert turn(rig, history, WRITE) == []
        rules = [item["rule"] for item in rig.records(source="model")]
        assert rules == ["prompt_injection", *["session_tainted"] * 12, *["limit_exceeded"] * 2]

    @pytest.mark.parametrize("setting", ["enforce", "record"])
    def test_a_store_that_is_lost_during_a_stream(self, start_proxy, origin, redis, setting):
        policy = POLICY | {"models": {**ENFORCE, "tool_calls": setting}}
        rig = Rig(start_proxy(policy, options=["--store", redis.url]), origin, keeps_policy=True)
        events = Messages().events(["Text", FINE])
        rig.answer([*events[:5], redis.stop, *events[5:]], EVENTS)
        if setting == "record":
            assert Messages().ask(rig, True).calls == [FINE]
        else:
            with pytest.raises(Messages.errors, match="store"):
                Messages().ask(rig, True)
        redis.start()
        script(rig, Messages(), [FINE], True)
        assert Messages().ask(rig, True).calls == [FINE]
