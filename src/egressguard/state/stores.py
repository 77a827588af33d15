"""Choosing the store that `--store` names."""

from pathlib import Path

from egressguard.core.errors import UsageError
from egressguard.state.store import Store


def open_store(url: str | None, state_dir: Path) -> Store:
    """Connects on first use, so that a worker can start while the store is down."""
    if not url:
        from egressguard.state.sqlite_store import SqliteStore

        return SqliteStore(state_dir / "store.sqlite3")
    if not url.startswith(("redis://", "rediss://", "unix://")):
        raise UsageError("--store: expected redis://HOST:PORT/DB, rediss://... or unix://...; leave it out for SQLite")
    from egressguard.state.redis_store import RedisStore

    return RedisStore(url)
