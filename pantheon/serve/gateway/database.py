"""The gateway's SQLite file: its tables, its version, and transactions off the event loop."""

import contextlib
import functools
import os
import sqlite3
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from pantheon.core.errors import FormatError, PantheonError
from pantheon.core.threads import Workers

P = ParamSpec("P")
T = TypeVar("T")
TablesT = TypeVar("TablesT", bound="Tables")

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"PanG")
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS seen (
    platform TEXT, id TEXT, time REAL NOT NULL, PRIMARY KEY (platform, id)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS inbox (
    number INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL, platform TEXT NOT NULL,
    sender TEXT NOT NULL, mark INTEGER, attempts INTEGER NOT NULL DEFAULT 0, message TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS inbox_by_key ON inbox (key, number);
CREATE INDEX IF NOT EXISTS inbox_by_sender ON inbox (platform, sender);
CREATE TABLE IF NOT EXISTS outbox (
    number INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL, address TEXT NOT NULL,
    time REAL NOT NULL, text TEXT NOT NULL, code TEXT, data BLOB);
CREATE INDEX IF NOT EXISTS outbox_by_key ON outbox (key, number);
CREATE TABLE IF NOT EXISTS chats (
    key TEXT PRIMARY KEY, platform TEXT NOT NULL, address TEXT NOT NULL, time REAL NOT NULL,
    generation INTEGER NOT NULL DEFAULT 1);
CREATE TABLE IF NOT EXISTS questions (
    key TEXT PRIMARY KEY, code TEXT NOT NULL, call_id TEXT NOT NULL, asker TEXT NOT NULL,
    shown INTEGER NOT NULL DEFAULT 0);
CREATE TABLE IF NOT EXISTS people (
    platform TEXT, sender TEXT, name TEXT NOT NULL, address TEXT NOT NULL, time REAL NOT NULL,
    code TEXT UNIQUE, PRIMARY KEY (platform, sender));
CREATE TABLE IF NOT EXISTS positions (platform TEXT PRIMARY KEY, position TEXT NOT NULL);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Database:
    """Opened on first use. One thread does the work, so calls take effect in their order."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "gateway.db"
        self._connection: sqlite3.Connection | None = None
        self._thread = Workers(limit=1, linger=30)

    def execute(self, sql: str, *values: object) -> list[Any]:
        """Run a statement, from within a `transaction`."""
        assert self._connection is not None
        return self._connection.execute(sql, values).fetchall()

    async def run(self, work: Callable[[], T]) -> T:
        return await self._thread.run(self._transact, work)

    async def aclose(self) -> None:
        await self._thread.run(self._close)

    def _close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _transact(self, work: Callable[[], T]) -> T:
        try:
            self._connection = self._connection or self._open()
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                return work()
        except (sqlite3.OperationalError, OSError) as error:
            raise PantheonError(
                f"Cannot use {self.path}: {error}. It must be a file that this user can write, "
                "on a local disk with room."
            ) from error
        except sqlite3.DatabaseError as error:
            raise FormatError(
                f"{self.path} is damaged ({error}). Restore it from a backup, or move it aside."
            ) from error

    def _open(self) -> sqlite3.Connection:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            os.close(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        connection = sqlite3.connect(self.path, 60, isolation_level=None, check_same_thread=False)
        try:
            if self._is_blank(connection):
                connection.execute("PRAGMA journal_mode = WAL")
                connection.executescript(_SCHEMA)
            # What was acknowledged must outlast a power cut too.
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA secure_delete = ON")
        except BaseException:
            connection.close()
            raise
        return connection

    def _is_blank(self, connection: sqlite3.Connection) -> bool:
        application, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != _APPLICATION_ID:
            raise FormatError(f"{self.path} is another program's database. Move it aside.")
        if version > FORMAT_VERSION:
            raise FormatError(
                f"{self.path} was written by a newer Pantheon (format {version}; this one reads "
                f"{FORMAT_VERSION}). Upgrade pantheon-harness to open it."
            )
        return not tables


class Tables:
    """Queries on a part of the database."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._sql = database.execute


def transaction(
    method: Callable[Concatenate[TablesT, P], T],
) -> Callable[Concatenate[TablesT, P], Coroutine[Any, Any, T]]:
    """Make a method async, and all or nothing."""

    async def run(tables: TablesT, /, *args: P.args, **keywords: P.kwargs) -> T:
        return await tables._database.run(functools.partial(method, tables, *args, **keywords))

    return run
