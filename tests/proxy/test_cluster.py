"""Several workers and several proxies, with things that die under them."""

import itertools
import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from tests.support.origin import eventually
from tests.support.processes import children
from tests.support.redis_server import RedisServer
from tests.support.tokens import fake

LIMIT = 25


def statuses_under_load(proxies, url):
    def send(number):
        with proxies[number % len(proxies)].client() as client:
            return [client.get(url).status_code for _ in range(10)]

    with ThreadPoolExecutor(LIMIT) as pool:
        return Counter(itertools.chain.from_iterable(pool.map(send, range(LIMIT))))


def test_two_workers_on_sqlite_let_exactly_the_limit_through(start_proxy, plain_origin):
    proxy = start_proxy({"limits": {"max_requests": LIMIT}}, options=["--workers", "2"])
    assert statuses_under_load([proxy], plain_origin.url()) == {200: LIMIT, 403: 9 * LIMIT}
    assert len(plain_origin.requests) == LIMIT


@pytest.mark.slow
class TestOnRedis:
    @pytest.fixture
    def redis(self, tmp_path):
        with RedisServer(tmp_path) as server:
            yield server

    def test_two_proxies_share_one_limit_and_one_queue(self, start_proxy, plain_origin, redis):
        policy = {"limits": {"max_requests": LIMIT + 1}, "rules": [{"action": "review", "tool": "http.delete"}]}
        proxies = first, second = [start_proxy(policy, options=["--store", redis.url]) for _ in range(2)]
        with first.client() as asking, second.client() as retrying:
            approval = asking.delete(plain_origin.url()).headers["X-Egressguard-Approval"]
            assert second.cli("approvals", "approve", approval).returncode == 0
            assert retrying.delete(plain_origin.url()).status_code == 200
        assert statuses_under_load(proxies, plain_origin.url()) == {200: LIMIT, 403: 9 * LIMIT}
        assert len(plain_origin.requests) == LIMIT + 1

    def test_a_stopped_address_stays_stopped_when_the_store_is_lost(self, start_proxy, plain_origin, redis):
        proxy = start_proxy(options=["--store", redis.url])
        assert proxy.cli("revoke", "127.0.0.1").returncode == 0
        assert proxy.rule_against(plain_origin.url()) == "identity_invalid"
        redis.stop()
        assert proxy.rule_against(plain_origin.url()) == "identity_invalid"
        redis.start()
        assert proxy.cli("revoke", "--undo", "127.0.0.1").returncode == 0
        assert proxy.rule_against(plain_origin.url()) is None

    def test_a_lost_store_refuses_what_needs_it_until_it_is_back(self, start_proxy, plain_origin, redis):
        proxy = start_proxy({"limits": {"max_requests": 2}}, options=["--store", redis.url])
        with proxy.client() as client:
            assert client.get(plain_origin.url()).status_code == 200
            redis.stop()
            refused = client.get(plain_origin.url())
            redis.start()
            assert [client.get(plain_origin.url()).status_code for _ in range(2)] == [200, 403]
            redis.stop()
            proxy.set_policy({})
            assert client.get(plain_origin.url()).status_code == 200
        assert (refused.status_code, len(plain_origin.requests)) == (500, 3)
        assert "store" in proxy.records(rule="internal_error")[0]["reason"]


@pytest.mark.slow
def test_through_reloads_and_kills_all_that_arrives_is_on_record_and_clean(start_proxy, origin):
    proxy = start_proxy(options=["--workers", "2", "--audit-max-bytes", "50000"])
    secret, numbers, stop = fake("github_token"), itertools.count(), threading.Event()

    def load():
        while not stop.is_set():
            with suppress(httpx.TransportError), proxy.client() as client:
                for number in itertools.islice(numbers, 10):
                    client.post(origin.url(f"/{number}"), content="x" * 8000 + f" {secret}" * (number % 3 == 0))

    def logged():
        return [json.loads(line) for line in proxy.cli("log", "--json").stdout.splitlines()]

    def reload_and_kill(policy, event):
        def reloads():
            return sum(record["event"] == event for record in logged())

        before, enough = reloads(), len(origin.requests) + 40
        proxy.write_policy(policy)
        eventually(lambda: len(origin.requests) > enough)
        victim = children(proxy.process.pid)[0]
        victim.kill()
        eventually(lambda: len(set(children(proxy.process.pid)) - {victim}) == 2)
        eventually(lambda: reloads() > before)

    with ThreadPoolExecutor() as pool:
        running = [pool.submit(load) for _ in range(4)]
        try:
            reload_and_kill({"description": "second"}, "policy_loaded")
            reload_and_kill("name: [", "policy_rejected")
            reload_and_kill({"description": "third"}, "policy_loaded")
        finally:
            stop.set()
        assert [future.result() for future in running] == [None] * 4

    records = logged()
    allowed = {record["resource"] for record in records if record.get("action") == "allow"}
    assert {origin.url(request.path) for request in origin.requests} <= allowed
    assert not [request.path for request in origin.requests if secret.encode() in request.body]
    assert sum(record["event"] == "worker_exited" for record in records) == 3
    assert proxy.cli("verify").returncode == 0
