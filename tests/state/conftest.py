from tests.support.stores import redis_server, store, store_url  # noqa: F401
