"""Tables that live in a SQLite file or in PostgreSQL, such as memory's and the jobs'.

Their owner writes each query once, in the SQL that both understand. All calls block.
"""

import contextlib
import os
import re
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from pantheon._runtime import file_locks, threads
from pantheon._runtime.formats import Execute
from pantheon._runtime.secrets import keep_secret
from pantheon._runtime.sqlite_files import Schema, SqliteFile
from pantheon.core.errors import FormatError, SessionError, UsageError
from pantheon.core.records import record
from pantheon.session.postgres import PostgresConnection, passwords_for
from pantheon.session.sql_log import ConnectionLostError, NoAnswerError
from pantheon.session.sql_store import SqlStore
from pantheon.session.stores import is_postgres_url

Location: TypeAlias = Path | str
"""The absolute path of a file, or a PostgreSQL URL."""

# A worker that freezes within a transaction must not hold up the others for good.
_SETTINGS = "SET idle_in_transaction_session_timeout = '20s'"
_TURN_POLL_SECONDS = 0.1
# PostgreSQL's text cannot hold NUL. Unicode keeps U+FDD0 free for a program's own use.
_ESCAPES = {0: "\ufdd00", 0xFDD0: "\ufdd01"}


@record()
class Tables:
    """A set of tables with a version of its own.

    Attributes:
        kind: One word for what they hold.
        schema: Makes them in SQLite. Its format's steps upgrade them in both databases.
        postgres: The statements that make version 1 in PostgreSQL.
        names: Every table. In PostgreSQL, a word of a query that starts with one of these gets
            `prefix` before it, since the database may have a table of that name already.
    """

    kind: str
    schema: Schema
    postgres: Sequence[str]
    names: Sequence[str]
    prefix: str = "pantheon_"


@record()
class Lock:
    """Something that one holder has, in any process. It ends with that process."""

    is_held: Callable[[], bool]
    """False once a query has shown that the connection which took it is gone. It does not block."""
    release: Callable[[], None]


class Database(Protocol):
    """Any thread may use it, and there is nothing to close. `str` names it, with no password."""

    def rows(self, sql: str, *values: object) -> list[Any]:
        """Run one statement, which must be safe to repeat. A file that is absent has no rows."""

    def change(self, sql: str, *values: object) -> list[Any]:
        """As `rows`, but make the file if it is absent."""

    def transaction(self, turn: str) -> contextlib.AbstractContextManager[Execute]:
        """Commit all or nothing, while other transactions that name the same `turn` wait."""

    def try_lock(self, name: str) -> Lock | None:
        """Take a lock, unless somebody has it."""


def location_of(given: str | os.PathLike[str], argument: str) -> Location:
    """Return the location that a user gave as `argument`, or raise UsageError."""
    if not isinstance(given, str | os.PathLike) or os.fspath(given) in ("", ":memory:"):
        raise UsageError(f"{argument} needs the path of a file, or a postgresql:// URL.")
    if is_postgres_url(os.fspath(given), argument):
        return os.fspath(given)
    return Path(given).expanduser().absolute()


def location_of_store(store: object) -> Location | None:
    """Return where conversations are kept, or None for a store of the user's own."""
    database = store._database() if isinstance(store, SqlStore) else None
    if isinstance(database, PostgresConnection):
        return database._url
    return database._path if isinstance(database, SqliteFile) else None


def _never() -> bool:
    return False


def open_database(
    tables: Tables, location: Location, is_abandoned: Callable[[], bool] = _never
) -> Database:
    """Nothing opens until it is used. When `is_abandoned`, a wait for others ends soon."""
    if isinstance(location, Path):
        return _File(tables.schema, location, is_abandoned)
    return _Postgres(tables, location, is_abandoned)


class _File:
    """Each call has a connection of its own, unless the schema suits one that stays open.

    Locks are in a file beside the database.
    """

    def __init__(self, schema: Schema, path: Path, is_abandoned: Callable[[], bool]) -> None:
        self.schema, self.path, self.is_abandoned = schema, path, is_abandoned
        self._kept: SqliteFile | None = None
        self._mutex = threads.Lock()

    def __str__(self) -> str:
        return str(self.path)

    def rows(self, sql: str, *values: object) -> list[Any]:
        # Looking must not leave a file behind.
        return self.change(sql, *values) if os.path.exists(self.path) else []

    def change(self, sql: str, *values: object) -> list[Any]:
        with self._open() as file:
            return file.execute(sql, values)

    @contextlib.contextmanager
    def transaction(self, turn: str) -> Iterator[Execute]:
        with self._open() as file, file.transaction():
            yield file.execute

    def try_lock(self, name: str) -> Lock | None:
        path = self.path.resolve().with_suffix(".lock")
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not file_locks.try_lock(str(path), name):
                return None
        except OSError as error:
            raise self.schema.unusable(f"Cannot use {path}: {error.strerror}.") from error
        return Lock(lambda: True, lambda: file_locks.unlock(str(path), name))

    @contextlib.contextmanager
    def _open(self) -> Iterator[SqliteFile]:
        file = SqliteFile(self.schema, self.path)
        file.is_abandoned = self.is_abandoned
        if not self.schema.write_ahead:
            with contextlib.closing(file):
                yield file
            return
        with self._mutex:
            if self._kept is None:
                self._kept = file
                weakref.finalize(self, file.close).atexit = False
            yield self._kept


class _Postgres:
    """Takes turns on the one connection that this process has for these tables.

    Locks are taken on it too, so no transaction commits after a lock that it saw held has ended.
    """

    def __init__(self, tables: Tables, url: str, is_abandoned: Callable[[], bool]) -> None:
        self._tables, self._url, self._is_abandoned = tables, url, is_abandoned
        # By process id: a forked child must neither use its parent's connection nor close it.
        self._shared: dict[int, _Shared] = {}
        keep_secret(self, passwords_for(url))

    def __str__(self) -> str:
        return str(PostgresConnection(self._url))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Postgres, (self._tables, self._url, self._is_abandoned)

    def rows(self, sql: str, *values: object) -> list[Any]:
        with self._turn() as connection:
            return connection.query_or_reconnect(sql, values)

    change = rows

    @contextlib.contextmanager
    def transaction(self, turn: str) -> Iterator[Execute]:
        with self._turn() as connection:
            connection.query_or_reconnect("BEGIN")
            try:
                connection.query("SELECT pg_advisory_xact_lock(?)", [connection.number(turn, 0)])
                yield connection.query
            except ConnectionLostError:
                raise
            except BaseException:
                connection.query("ROLLBACK")
                raise
            connection.query("COMMIT")

    def try_lock(self, name: str) -> Lock | None:
        with self._turn() as connection:
            if name in connection.locks:  # The server would grant it to this connection again.
                return None
            if not connection.is_open:  # A lock's number depends on the schema.
                connection.query("SELECT 1")
            number = connection.number(name, 1)
            if not connection.query_or_reconnect("SELECT pg_try_advisory_lock(?)", [number])[0][0]:
                return None
            token = connection.locks[name] = object()

        def is_held() -> bool:
            return connection.locks.get(name) is token

        def release() -> None:
            with self._own().mutex, contextlib.suppress(SessionError):  # Then it has ended anyway.
                if is_held():
                    del connection.locks[name]
                    connection.is_abandoned = self._is_abandoned
                    connection.query("SELECT pg_advisory_unlock(?)", [number])

        return Lock(is_held, release)

    @contextlib.contextmanager
    def _turn(self) -> Iterator["_Connection"]:
        shared, unusable = self._own(), self._tables.schema.unusable
        failures = shared.failures
        while not shared.mutex.acquire(timeout=_TURN_POLL_SECONDS):
            if self._is_abandoned():
                raise unusable(f"{self} did not answer in time. Check the server and the network.")
        try:
            # Or else each caller in the queue would wait for a silent server in turn.
            if shared.failures != failures and not shared.connection.is_open:
                raise unusable(f"{self} cannot be reached. Check the server and the network.")
            shared.connection.is_abandoned = self._is_abandoned
            try:
                yield shared.connection
            except SessionError as error:
                shared.failures += 1
                raise unusable(str(error)) from error
        finally:
            shared.connection.is_abandoned = _never
            shared.mutex.release()

    def _own(self) -> "_Shared":
        pid = os.getpid()
        if pid not in self._shared:
            made = _Shared(_Connection(self._tables, self._url))
            self._shared.setdefault(pid, _all.setdefault((pid, self._tables.kind, self._url), made))
        return self._shared[pid]


class _Shared:
    """A connection that stays open until the last of its users is collected."""

    def __init__(self, connection: "_Connection") -> None:
        self.connection, self.mutex, self.failures = connection, threading.Lock(), 0
        weakref.finalize(self, connection.drop, os.getpid()).atexit = False


_all: weakref.WeakValueDictionary[tuple[int, str, str], _Shared] = weakref.WeakValueDictionary()


class _Connection(PostgresConnection):
    def __init__(self, tables: Tables, url: str) -> None:
        super().__init__(url)
        self._tables = tables
        self._names = re.compile(rf"\b(?=(?:{'|'.join(tables.names)}))")
        self.locks: dict[str, object] = {}

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    def query(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        escaped = [each.translate(_ESCAPES) if isinstance(each, str) else each for each in values]
        try:
            rows = self.execute(self._names.sub(self._tables.prefix, sql), escaped)
        except ConnectionLostError:
            self.locks.clear()
            self.close()
            raise
        return [tuple(map(_unescaped, row)) for row in rows]

    def query_or_reconnect(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        """Try once more if the connection broke, as it does when the server restarts."""
        try:
            return self.query(sql, values)
        except NoAnswerError:
            raise
        except ConnectionLostError:
            return self.query(sql, values)

    def number(self, name: str, group: int) -> int:
        # Advisory locks span the database, and each of its schemas may hold these tables.
        return file_locks.lock_number(f"pantheon {self._tables.kind} {group} {self._schema} {name}")

    def cut_if_overdue(self, connection: Any) -> None:
        self._is_closing = self.is_abandoned()
        super().cut_if_overdue(connection)

    def drop(self, pid: int) -> None:
        """Disconnect without waiting for the server."""
        if self._connection is not None and pid == os.getpid():
            self._connection.close()

    def _prepare_tables(self) -> None:
        tables, versions = self._tables, f"pantheon_{self._tables.kind}_format"
        self.execute(_SETTINGS)
        with self.transaction():
            self.execute("SELECT pg_advisory_xact_lock(?)", [file_locks.lock_number(versions)])
            self._schema = self.execute("SELECT current_schema()")[0][0]
            listed = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
            present = {name for (name,) in self.execute(listed)}
            if versions not in present:
                if taken := sorted(present & {tables.prefix + name for name in tables.names}):
                    raise FormatError(
                        f"{self} has a table {taken[0]} that is not Pantheon's. "
                        "Give Pantheon a database or a schema of its own."
                    )
                for statement in tables.postgres:
                    self.query(statement)
                self.execute(f"CREATE TABLE {versions} AS SELECT 1 AS version")
            version = self.execute(f"SELECT max(version) FROM {versions}")[0][0]
            self._is_upgrading = version != tables.schema.format.version
            if tables.schema.format.upgrade(self.query, version, self):
                self.execute(f"UPDATE {versions} SET version = ?", [tables.schema.format.version])


def _unescaped(value: object) -> object:
    if not isinstance(value, str):
        return value
    return value.replace("\ufdd00", "\0").replace("\ufdd01", "\ufdd0")
