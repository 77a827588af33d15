"""The store for one machine."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from egressguard.policy import Limits
from egressguard.state.store import (
    FORMAT_VERSION,
    MAX_APPROVALS,
    MAX_APPROVALS_EACH,
    RATE_SECONDS,
    Store,
    StoreError,
    TooManyApprovals,
)

_BUSY_SECONDS = 2
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS usage (key BLOB PRIMARY KEY, requests INTEGER NOT NULL, upload_bytes INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS recent (key BLOB NOT NULL, at REAL NOT NULL);
    CREATE INDEX IF NOT EXISTS recent_by_key ON recent (key);
    CREATE INDEX IF NOT EXISTS recent_by_time ON recent (at);
    CREATE TABLE IF NOT EXISTS revoked (session BLOB PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS approvals (
        slot TEXT PRIMARY KEY, owner TEXT NOT NULL, expires REAL NOT NULL, document TEXT NOT NULL
    );
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""


class SqliteStore(Store):
    remote = False

    def __init__(self, path: Path) -> None:
        self._path = str(path)
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._inode = 0

    def check(self) -> None:
        self.is_revoked("")

    def approval(self, slot: str) -> str | None:
        with self._database() as database:
            return _approval(database, slot)

    def approvals(self) -> list[str]:
        with self._database() as database:
            return [
                row[0] for row in database.execute("SELECT document FROM approvals WHERE expires > ?", [time.time()])
            ]

    def swap_approval(self, slot: str, old: str | None, new: str, owner: str, expires: float) -> bool:
        with self._transaction() as database:
            if _approval(database, slot) != old:
                return False
            if old is None:
                database.execute("DELETE FROM approvals WHERE expires <= ?", [time.time()])
                everyone, own = database.execute("SELECT count(*), total(owner = ?) FROM approvals", [owner]).fetchone()
                if own >= MAX_APPROVALS_EACH or everyone >= MAX_APPROVALS:
                    raise TooManyApprovals
            database.execute("REPLACE INTO approvals VALUES (?, ?, ?, ?)", [slot, owner, expires, new])
            return True

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _spend(self, key: bytes, limits: Limits, upload_bytes: int, requests: int) -> str | None:
        with self._transaction() as database:
            used = database.execute("SELECT requests, upload_bytes FROM usage WHERE key = ?", [key]).fetchone() or (
                0,
                0,
            )
            if requests and limits.max_requests is not None and used[0] + requests > limits.max_requests:
                return "max_requests"
            if (
                upload_bytes
                and limits.max_upload_bytes is not None
                and used[1] + upload_bytes > limits.max_upload_bytes
            ):
                return "max_upload_bytes"
            if requests and limits.requests_per_minute is not None:
                now = time.time()
                database.execute("DELETE FROM recent WHERE at <= ?", [now - RATE_SECONDS])
                [recent] = database.execute("SELECT count(*) FROM recent WHERE key = ?", [key]).fetchone()
                if recent >= limits.requests_per_minute:
                    return "requests_per_minute"
                database.execute("INSERT INTO recent VALUES (?, ?)", [key, now])
            database.execute("REPLACE INTO usage VALUES (?, ?, ?)", [key, used[0] + requests, used[1] + upload_bytes])
            return None

    def _revoke(self, session: bytes) -> None:
        with self._transaction() as database:
            database.execute("REPLACE INTO revoked VALUES (?)", [session])

    def _are_revoked(self, sessions: list[bytes]) -> list[bool]:
        with self._database() as database:
            return [bool(database.execute("SELECT 1 FROM revoked WHERE session = ?", [s]).fetchall()) for s in sessions]

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._database() as database, database:
            database.execute("BEGIN IMMEDIATE")
            yield database

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                yield self._connect()
            except (sqlite3.Error, OSError) as error:
                self.close()
                raise StoreError(f"the store {self._path} can't be used: {getattr(error, 'strerror', error)}") from None

    def _connect(self) -> sqlite3.Connection:
        # In a file that was replaced, this connection would miss what other processes write.
        with suppress(FileNotFoundError):
            if self._connection and os.stat(self._path).st_ino == self._inode:
                return self._connection
        self.close()
        with suppress(FileExistsError):  # never reopened: closing any descriptor drops the process's locks on it
            os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
        database = sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        self._connection, self._inode = database, os.stat(self._path).st_ino
        [version] = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise sqlite3.DatabaseError(f"its format is {version}, and this release reads {FORMAT_VERSION}; upgrade")
        if version == 0:
            with suppress(sqlite3.OperationalError):  # this does not wait for another process that is doing the same
                database.execute("PRAGMA journal_mode = WAL")
            database.executescript(_SCHEMA)
        database.execute("PRAGMA synchronous = NORMAL")
        return database


def _approval(database: sqlite3.Connection, slot: str) -> str | None:
    rows = database.execute("SELECT document FROM approvals WHERE slot = ? AND expires > ?", [slot, time.time()])
    return next((document for [document] in rows.fetchall()), None)
