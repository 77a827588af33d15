import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import redis

from egressguard.core.errors import UsageError
from egressguard.policy import Limits
from egressguard.sessions.ledger import Ledger, OpenCall
from egressguard.state.folder import Runtime
from egressguard.state.store import StoreError
from egressguard.state.stores import open_store
from tests.support.redis_server import RedisServer


@pytest.mark.parametrize("limit", [{"max_requests": 20}, {"requests_per_minute": 20}, {"max_upload_bytes": 205}])
def test_exactly_the_limit_passes_across_connections(store_url, tmp_path, limit):
    stores = [open_store(store_url, tmp_path) for _ in range(4)]
    with ThreadPoolExecutor(8) as pool:
        refusals = list(pool.map(lambda n: stores[n % 4].spend("one", Limits(**limit), 10, 1), range(200)))
    assert refusals.count(None) == 20
    assert {item.where for item in refusals if item} == {f"limits.{next(iter(limit))}"}
    assert stores[0].spend("other", Limits(**limit), 10, 1) is None


def test_calls_that_open_at_once_are_all_kept(store_url, tmp_path):
    ledgers = [Ledger(open_store(store_url, tmp_path), "key", "session") for _ in range(4)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: ledgers[n % 4].open(OpenCall(str(n), str(n % 2), "Bash", "", 0, True)), range(80)))
    ledgers[0].close_turns(["1"])
    assert sorted(int(call.id) for call in ledgers[1].open_calls()) == list(range(0, 80, 2))


def test_a_limit_of_zero_refuses_and_a_refusal_is_not_counted(store):
    assert store.spend("a", Limits(max_requests=0), 0, 1)
    assert store.spend("a", Limits(max_requests=1, max_upload_bytes=5), 6, 1)
    assert store.spend("a", Limits(max_requests=1, max_upload_bytes=5), 5, 1) is None


def test_the_rate_frees_up_after_a_minute(tmp_path, monkeypatch):
    store, limits, now = open_store(None, tmp_path), Limits(requests_per_minute=1), time.time()
    answers = []
    for later in (0, 59, 61):
        monkeypatch.setattr(time, "time", lambda later=later: now + later)
        answers.append(store.spend("a", limits, 0, 1) is None)
    assert answers == [True, False, True]


def test_other_sessions_never_reset_a_counter(store):
    limits = Limits(max_requests=1)
    assert not any(store.spend(f"session:{number}", limits, 0, 1) for number in range(2000))
    assert store.spend("session:0", limits, 0, 1)


def test_any_name_can_be_revoked(store):
    names = ["a'; DROP TABLE revoked; --", "b\r\nFLUSHALL", "\ud800\0"]
    for name in names:
        store.revoke(name)
    assert store.revoked_among({*names, "a", "b"}) == set(names)


def test_a_later_format_is_refused(store, store_url, tmp_path):
    store.check()
    if store_url:
        redis.Redis.from_url(store_url).set("egressguard:format", 2)
    else:
        with closing(sqlite3.connect(tmp_path / "store.sqlite3")) as database:
            database.execute("PRAGMA user_version = 2")
    with pytest.raises(StoreError, match="its format is 2"):
        open_store(store_url, tmp_path).check()


def test_a_redis_that_evicts_is_refused(tmp_path):
    with RedisServer(tmp_path) as server:
        redis.Redis.from_url(server.url).config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
        with pytest.raises(StoreError, match="noeviction"):
            open_store(server.url, tmp_path).check()


def test_the_store_s_password_is_neither_shown_nor_saved(tmp_path):
    url = RedisServer(tmp_path).url.replace("//", "//:hunter22@")
    with pytest.raises(StoreError) as raised:
        open_store(url, tmp_path).check()
    Runtime("127.0.0.1:1", 1, None, "keys", url, "-").save(tmp_path)
    assert "hunter22" not in str(raised.value) + (tmp_path / "proxy.json").read_text()


@pytest.mark.parametrize(
    "rest", ["a.invalid/one", "a.invalid/0?pasword=x", ":12/hunter@a.invalid", ":12?hunter@a.invalid", ":1#hunter@a"]
)
def test_a_url_that_redis_py_would_misread_is_refused_before_any_connection(tmp_path, rest):
    with pytest.raises(UsageError, match="URL is not valid") as raised:
        open_store(f"redis://{rest}", tmp_path)
    assert "hunter" not in str(raised.value)
