"""Nothing of an ended session stays in the store for ever."""

import sqlite3
import time
from contextlib import closing

import redis

from egressguard.policy import Limits
from egressguard.sessions.budgets import Budgets
from egressguard.sessions.identity import Identity
from egressguard.sessions.ledger import TOOL_CALLS, Ledger
from egressguard.state.store import KEPT_SECONDS
from tests.support.origin import eventually

LIMITS = Limits(max_requests=1, max_tokens=5, per_user_daily={"max_cost": 1})


def test_a_count_ends_and_a_later_use_never_shortens_its_life(store):
    assert [store.add("long", 1, 600), store.add("long", 1, 0.001), store.add("short", 1, 0.001)] == [1, 2, 1]
    eventually(lambda: store.note("short") is None)
    assert [store.add("short", 1, 600), store.add("long", 1, 600)] == [1, 3]


def test_counts_outlast_the_token():
    identity = Identity("token", "s", None, None, None, "", "session:s", time.time() + 10**8)
    assert identity.kept_seconds > 10**8


def test_every_row_of_a_session_expires(store, store_url, tmp_path, monkeypatch):
    ledger = Ledger(store, "session:s", "s")
    assert store.spend("session:s", LIMITS, 10, 1) is None
    Budgets(store, LIMITS, "session:s", "ana").charge(3, 3)
    ledger.use(TOOL_CALLS)
    ledger.learn(["fact"], "decision")
    ledger.hand_over("hook", "Bash", ["ls"], "approval")
    ledger.take_over("hook", "Bash", "ls")
    if store_url:
        with redis.Redis.from_url(store_url) as client:
            assert [key for key in client.scan_iter() if client.ttl(key) < 0] == [b"egressguard:format"]
        return
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + KEPT_SECONDS - 100)
    assert store.spend("session:s", LIMITS, 0, 1)
    monkeypatch.setattr(time, "time", lambda: now + KEPT_SECONDS + 100)
    assert store.spend("session:s", LIMITS, 0, 1)  # being refused kept it alive
    monkeypatch.setattr(time, "time", lambda: now + 366 * 86400)
    store.spend("session:next", LIMITS, 0, 1)
    store.add("next", 1)
    with closing(sqlite3.connect(tmp_path / "store.sqlite3")) as database:
        rows = [database.execute(f"SELECT key FROM {name}").fetchall() for name in ("usage", "usage_ends", "notes")]
    assert rows == [[(b"session:next",)], [(b"session:next",)], [("next",)]]
