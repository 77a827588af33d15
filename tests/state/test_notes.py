import time

from egressguard.policy import Limits
from egressguard.state.stores import open_store
from tests.support.redis_server import RedisServer


def test_notes_are_set_added_to_and_removed(store):
    store.set_notes({"a:1": "one", "a:2": "two", "b:1": "other"}, 60)
    store.set_notes({"a:2": None}, 60)
    assert store.notes(["a:1", "a:2"]) == ["one", None]
    assert [store.add("n", 2), store.add("n", 3), store.note("n")] == [2, 5, "5"]


def test_a_clock_that_is_set_back_ends_a_rate_limit(tmp_path, monkeypatch):
    store, limits, now = open_store(None, tmp_path), Limits(requests_per_minute=1), time.time()
    assert [store.spend("k", limits, 0, 1) is None for _ in range(2)] == [True, False]
    monkeypatch.setattr(time, "time", lambda: now - 3600)
    assert [store.spend("k", limits, 0, 1) is None for _ in range(2)] == [True, False]


def test_redis_serves_a_user_who_may_not_ask_for_info(tmp_path):
    with RedisServer(tmp_path) as redis:
        redis.client().execute_command("ACL SETUSER default -info")
        assert open_store(redis.url, tmp_path).spend("k", Limits(max_requests=1), 0, 1) is None
