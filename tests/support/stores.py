"""Fixtures for both kinds of store."""

from contextlib import closing

import pytest
import redis

from egressguard.state.stores import open_store
from tests.support.redis_server import RedisServer


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(params=["sqlite", "redis"])
def store_url(request):
    if request.param == "sqlite":
        return None
    url = request.getfixturevalue("redis_server").url
    with redis.Redis.from_url(url) as client:
        client.flushall()
    return url


@pytest.fixture
def store(store_url, tmp_path):
    with closing(open_store(store_url, tmp_path)) as opened:
        yield opened
