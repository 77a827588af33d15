"""What a turn costs, and budgets for a session and for a user's day."""

import json
import sys
import time

import pytest

from egressguard.audit.prices import cost_of
from egressguard.policy import Policy
from tests.conversation.rig import POLICY
from tests.support import replies
from tests.support.commands import egressguard
from tests.support.proxy import RESOLVE, Proxy
from tests.support.redis_server import RedisServer

SONNET = "claude-sonnet-4-5"  # $3 in, $15 out, $0.30 to read a cache, and $3.75 or $6 to write one
# The proxy, with a clock that a file sets ahead.
WITH_A_CLOCK = """
import pathlib, sys, time
real, ahead = time.time, pathlib.Path(sys.argv.pop(1))
time.time = lambda: real() + float(ahead.read_text())
from egressguard.cli import main
main()
"""


def message(model=SONNET, **usage):
    return {"type": "message", "model": model, "content": [], "usage": {"input_tokens": 0, "output_tokens": 0, **usage}}


def turn(rig, reply):
    rig.answer_json(reply)
    assert rig.post("/v1/messages", {}).status_code == 200
    return rig.completed(rig.records()[-1])


def test_cached_tokens_cost_their_own_prices(rig):
    cached = {"cache_read_input_tokens": 100_000, "cache_creation_input_tokens": 3000}
    reply = message(input_tokens=1000, output_tokens=100, **cached, cache_creation={"ephemeral_1h_input_tokens": 2000})
    assert turn(rig, reply)["cost"] == pytest.approx(0.003 + 0.0015 + 0.03 + 0.00375 + 0.012)


def test_an_advisor_is_priced_and_reported_as_its_own_model(rig):
    own = {"type": "message", "input_tokens": 150_000, "output_tokens": 0}  # two, which are no one long prompt
    advice = {"type": "advisor_message", "model": "claude-opus-4-5", "input_tokens": 1000, "output_tokens": 200}
    completed = turn(rig, message(input_tokens=300_000, iterations=[own, advice, own]))
    assert completed["cost"] == pytest.approx(0.9 + 0.005 + 0.005)
    rows = json.loads(rig.proxy.cli("report", "--by", "model", "--json").stdout)
    [opus] = [row for row in rows if row["model"] == "claude-opus-4-5"]
    assert (opus["input_tokens"], opus["output_tokens"], opus["cost"]) == (1000, 200, 0.01)


@pytest.mark.parametrize(
    ("model", "host", "dollars", "is_estimate"),
    [
        ("gpt-4o-2024-08-06", "api.openai.com", 0.6 * 0.25 + 0.4 * 0.125, False),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "gateway.test", 0.6 * 0.33 + 0.4 * 0.033, False),
        ("anthropic/claude-sonnet-4-5", "gateway.test", 0.6 * 0.3 + 0.4 * 0.03, False),
        ("never-heard-of-it", "api.openai.com", 1.5, True),
        (None, "gateway.test", 1.5, True),
        ("Ours-7b", "gateway.test", 0.2, False),
        ("local", "gateway.test", 0, False),
    ],
)
def test_a_model_has_its_listed_price_or_the_policy_s_and_is_never_free_by_accident(model, host, dollars, is_estimate):
    prices = {"ours-*": {"input": 2, "output": 4}, "local": {"input": 0, "output": 0}}
    counts = {"model": model, "input_tokens": 100_000, "cache_read_tokens": 40_000}
    cost = cost_of(counts, host, Policy(name="p", models={"prices": prices}).models.prices)
    assert cost == (pytest.approx(dollars), is_estimate)


def test_a_session_stops_at_its_cost(rig):
    rig.set_policy(limits={"max_cost": 0.5})
    rig.answer_json(message(input_tokens=100_000))
    answers = [rig.post("/v1/messages", {}) for _ in range(3)]
    assert [answer.status_code for answer in answers] == [200, 200, 403]
    assert "limit of $0.5 for max_cost" in answers[2].text
    shown = json.loads(rig.proxy.cli("sessions", "show", rig.session, "--json").stdout)
    assert shown["limits"] == [{"name": "max_cost", "used": 0.6, "limit": 0.5}]


def test_a_reply_without_counts_is_not_free(rig):
    rig.set_policy(limits={"per_user_daily": {"max_cost": 0.001}})
    rig.answer_json({**replies.openai_response(["Hello"]), "usage": None, "model": "unlisted"})
    assert [rig.post("/v1/responses", {"input": "word " * 80}).status_code for _ in range(2)] == [200, 403]


@pytest.mark.slow
@pytest.mark.parametrize("budget", [{"max_tokens": 150_000}, {"max_cost": 0.5}])
def test_two_proxies_on_one_redis_hold_a_user_s_day(rig, ca, tmp_path, budget):
    def set_clock(seconds_past_midnight):
        (tmp_path / "new").write_text(str(86400 - time.time() % 86400 + seconds_past_midnight))
        (tmp_path / "new").replace(tmp_path / "clock")

    def start(name):
        folder = tmp_path / name
        command = [sys.executable, "-c", WITH_A_CLOCK, tmp_path / "clock", "serve", "--listen", "127.0.0.1:0", *RESOLVE]
        command += ["--policy", folder / "policy.yaml", "--state-dir", folder / "state", "--upstream-ca", ca.ca]
        command += ["--store", redis.url, "--keys-dir", tmp_path / "keys"]
        return Proxy(folder, ca, {**POLICY, "limits": {"per_user_daily": budget}}, command=command)

    def ask(proxy, user, session):
        token = first.cli("token", "--session", session, "--user", user, "--ttl", "3d").stdout.strip()
        with proxy.client(f"{session}:{token}") as client:
            return client.post(f"{rig.url}/v1/messages", json={})

    set_clock(-600)
    rig.answer_json(message(input_tokens=100_000))
    with RedisServer(tmp_path) as redis, start("a") as first, start("b") as second:
        assert [ask(first, "ana", "s1").status_code, ask(second, "ana", "s2").status_code] == [200, 200]
        for proxy in (first, second):
            assert "this user has reached" in ask(proxy, "ana", "s3").text
        assert ask(second, "bo", "s4").status_code == 200
        set_clock(1)
        assert [ask(proxy, "ana", "s3").status_code for proxy in (second, first, second)] == [200, 200, 403]
        rows = json.loads(first.cli("report", first.audit_file, second.audit_file, "--json").stdout)
        assert [(row["user"], row["requests"], row["refused"], row["cost"]) for row in rows] == [
            ("ana", 7, 3, 1.2),
            ("bo", 1, 0, 0.3),
        ]


def test_each_role_has_its_own_root_and_home(rig):
    rules = [{"action": "deny", "tool": "fs.read", "resource": path} for path in ("~/private/**", "./vendor/**")]
    agents = {"a": {"models": {"root": "/src/a", "home": "/data/a"}}, "b": {}}
    rig.set_policy(rules=[*rules, *POLICY["rules"]], agents=agents)
    paths = ["/data/a/private/x", "/src/a/vendor/x", "/data/a/.aws/credentials", "/workspace/vendor/x"]
    rig.answer_json(replies.openai_response([replies.Call("Read", {"file_path": path}) for path in paths]))
    for role in agents:
        with rig.proxy.client(rig.proxy.sign_in(role, session=rig.session)) as client:
            client.post(f"{rig.url}/v1/responses", json={})
    actions = [action for _, action in rig.calls()]
    assert (actions[:4], actions[4:6], actions[7]) == (["block"] * 3 + ["allow"], ["allow"] * 2, "block")
    checked = egressguard("check", rig.proxy.policy_file, "--tool", "fs.read", "--resource", paths[0], "--agent", "a")
    assert "~/private/**" in checked.out
