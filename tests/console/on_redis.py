"""Fixtures for a console with two workers on Redis, a webhook, and an origin that speaks TLS."""

import pytest

from tests.console.rig import HOLD_DELETES, Console
from tests.support.origin import Origin, eventually
from tests.support.redis_server import RedisServer

POLICY = {
    **HOLD_DELETES,
    "default_action": "allow",
    "limits": {"max_requests": 5000, "max_tokens": 100_000},
    "models": {"tool_calls": "enforce", "hosts": ["origin.test"], "root": "/workspace"},
}


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="module")
def slack():
    with Origin() as server:
        yield server


@pytest.fixture(scope="module")
def console(tmp_path_factory, ca, redis, slack):
    options = ("--workers", "2", "--store", redis.url, "--webhook", slack.url("/hook", "127.0.0.1"))
    with Console(tmp_path_factory.mktemp("incident"), ca, POLICY, options) as running:
        eventually(lambda: running.metric("workers") == 2)
        yield running


@pytest.fixture
def origin(tls_origin):
    return tls_origin
