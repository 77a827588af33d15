"""The store for one machine."""

import math
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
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
    as_key,
)

_BUSY_SECONDS = 2
_IN_A_YEAR = "CAST(strftime('%s', 'now', '+1 year') AS REAL)"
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
    CREATE TABLE IF NOT EXISTS notes (key TEXT PRIMARY KEY, expires REAL NOT NULL, value TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS notes_by_expiry ON notes (expires);
    CREATE TABLE IF NOT EXISTS usage_ends (key BLOB PRIMARY KEY, expires REAL NOT NULL);
    CREATE INDEX IF NOT EXISTS usage_by_expiry ON usage_ends (expires);
    -- Earlier releases kept a session's counts for ever, and did not note when its token ends. They get a year.
    INSERT OR IGNORE INTO usage_ends SELECT key, {_IN_A_YEAR} FROM usage;
    UPDATE notes SET expires = {_IN_A_YEAR} WHERE expires > 1e300 AND key LIKE '%:%';
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""


class SqliteStore(Store):
    def __init__(self, path: Path) -> None:
        self._path = str(path)
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._inode = 0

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

    def notes(self, keys: Sequence[str]) -> list[str | None]:
        with self._database() as database:
            return [_note(database, key) for key in keys]

    def set_notes(self, notes: Mapping[str, str | None], seconds: float) -> None:
        now = time.time()
        rows = [(key, 0 if value is None else now + seconds, value or "") for key, value in notes.items()]
        with self._transaction() as database:
            database.executemany("REPLACE INTO notes VALUES (?, ?, ?)", rows)
            database.execute("DELETE FROM notes WHERE expires <= ?", [now])

    def swap_note(self, key: str, old: str | None, new: str, seconds: float) -> bool:
        with self._transaction() as database:
            if _note(database, key) != old:
                return False
            database.execute("REPLACE INTO notes VALUES (?, ?, ?)", [key, time.time() + seconds, new])
            return True

    def add(self, key: str, amount: int, seconds: float = math.inf) -> int:
        with self._transaction() as database:
            now = time.time()
            database.execute("DELETE FROM notes WHERE expires <= ?", [now])
            known = database.execute("SELECT value, expires FROM notes WHERE key = ?", [key]).fetchall()
            before, expires = known[0] if known else (0, 0)
            total = int(before) + amount
            database.execute("REPLACE INTO notes VALUES (?, ?, ?)", [key, max(expires, now + seconds), str(total)])
            return total

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _spend(self, key: bytes, limits: Limits, upload_bytes: int, requests: int, seconds: float) -> str | None:
        with self._transaction() as database:
            _keep_usage(database, key, seconds)
            used_requests, used_bytes = _usage(database, key)
            all_requests, all_bytes = used_requests + requests, used_bytes + upload_bytes
            if requests and limits.max_requests is not None and all_requests > limits.max_requests:
                return "max_requests"
            if upload_bytes and limits.max_upload_bytes is not None and all_bytes > limits.max_upload_bytes:
                return "max_upload_bytes"
            if requests and limits.requests_per_minute is not None:
                now = time.time()
                # A time in the future is from before the clock was set back.
                database.execute("DELETE FROM recent WHERE at <= ? OR at > ?", [now - RATE_SECONDS, now])
                [recent] = database.execute("SELECT count(*) FROM recent WHERE key = ?", [key]).fetchone()
                if recent >= limits.requests_per_minute:
                    return "requests_per_minute"
                database.execute("INSERT INTO recent VALUES (?, ?)", [key, now])
            database.execute("REPLACE INTO usage VALUES (?, ?, ?)", [key, all_requests, all_bytes])
            return None

    def usage(self, key: str) -> tuple[int, int]:
        with self._database() as database:
            return _usage(database, as_key(key))

    def revoke(self, session: str) -> None:
        with self._transaction() as database:
            database.execute("REPLACE INTO revoked VALUES (?)", [as_key(session)])

    def unrevoke(self, session: str) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM revoked WHERE session = ?", [as_key(session)])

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
        if not self._lock.acquire(timeout=_BUSY_SECONDS):
            raise StoreError(f"the store {self._path} can't be used: database is locked")
        try:
            yield self._connect()
        except (sqlite3.Error, OSError) as error:
            self.close()
            raise StoreError(f"the store {self._path} can't be used: {getattr(error, 'strerror', error)}") from None
        finally:
            self._lock.release()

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
        # The notes and the ends of counts are additions that the format's older readers ignore.
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'usage_ends'").fetchall():
            with suppress(sqlite3.OperationalError):  # this does not wait for another process that is doing the same
                database.execute("PRAGMA journal_mode = WAL")
            database.executescript(_SCHEMA)
        database.execute("PRAGMA synchronous = NORMAL")
        return database


def _approval(database: sqlite3.Connection, slot: str) -> str | None:
    rows = database.execute("SELECT document FROM approvals WHERE slot = ? AND expires > ?", [slot, time.time()])
    return next((document for [document] in rows.fetchall()), None)


def _note(database: sqlite3.Connection, key: str) -> str | None:
    rows = database.execute("SELECT value FROM notes WHERE key = ? AND expires > ?", [key, time.time()])
    return next((value for [value] in rows.fetchall()), None)


def _keep_usage(database: sqlite3.Connection, key: bytes, seconds: float) -> None:
    now = time.time()
    for ended in database.execute("SELECT key FROM usage_ends WHERE expires <= ?", [now]).fetchall():
        database.execute("DELETE FROM usage WHERE key = ?", ended)
        database.execute("DELETE FROM usage_ends WHERE key = ?", ended)
    # In whole minutes, so that most requests write nothing here.
    expires = math.ceil((now + seconds) / 60) * 60
    query = "INSERT INTO usage_ends VALUES (:key, :end) ON CONFLICT (key) DO UPDATE SET expires = :end"
    database.execute(f"{query} WHERE expires < :end", {"key": key, "end": expires})


def _usage(database: sqlite3.Connection, key: bytes) -> tuple[int, int]:
    rows = database.execute("SELECT requests, upload_bytes FROM usage WHERE key = ?", [key]).fetchall()
    return next(iter(rows), (0, 0))
