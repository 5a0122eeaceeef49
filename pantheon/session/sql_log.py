"""The tables of a SQL store and the blocking queries on them, for SQLite and PostgreSQL alike."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from time import time as now
from typing import Any, Protocol

from pantheon._runtime.formats import Execute, Format
from pantheon.core.errors import FormatError, SessionBusyError, SessionError, SessionRefusedError
from pantheon.core.events import (
    Event,
    RunFinished,
    RunStarted,
    ToolStarted,
    event_from_json,
)
from pantheon.session.store import (
    ARTIFACT_CHARS_PER_SESSION,
    DELEGATED,
    Owner,
    SessionInfo,
    holder,
    parent_id,
)

# Events are text, not a JSON column: PostgreSQL's jsonb refuses NUL and reorders keys.
TABLES = (
    """CREATE TABLE pantheon_sessions (
        id TEXT PRIMARY KEY, agent TEXT NOT NULL, owner TEXT, status TEXT NOT NULL,
        created DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
        length BIGINT NOT NULL)""",
    "CREATE INDEX pantheon_sessions_by_owner ON pantheon_sessions (owner)",
    """CREATE TABLE pantheon_events (
        session TEXT NOT NULL, number BIGINT NOT NULL, json TEXT NOT NULL,
        PRIMARY KEY (session, number))""",
    """CREATE TABLE pantheon_artifacts (
        session TEXT NOT NULL, name TEXT NOT NULL, number BIGINT NOT NULL, chars BIGINT NOT NULL,
        utf8 BYTEA NOT NULL, PRIMARY KEY (session, name))""",
)
_SELECT_INFO = "SELECT id, agent, owner, status, created, updated, length FROM pantheon_sessions"
_LISTED = "parent IS NULL AND length > 0"
_IDS_AT_ONCE = 900


def _index_pages_and_delegates(execute: Execute) -> None:
    execute("ALTER TABLE pantheon_sessions ADD COLUMN parent TEXT")
    # Matched as text, so that a damaged event cannot fail the upgrade.
    for (each,) in execute(
        "SELECT id FROM pantheon_sessions JOIN pantheon_events ON session = id AND number = 0"
        " WHERE id LIKE ? AND json LIKE ? AND json LIKE ?",
        (f"%{DELEGATED}%", '%"event":"run-start"%', '%"parent":"%'),
    ):
        parent = each.rpartition(DELEGATED)[0] or None
        execute("UPDATE pantheon_sessions SET parent = ? WHERE id = ?", (parent, each))
    for name, definition in {
        "by_parent": "(parent) WHERE parent IS NOT NULL",
        "by_time": f"(updated DESC) WHERE {_LISTED}",
        "by_owner_and_time": f"(owner, updated DESC) WHERE {_LISTED}",
        "by_status_and_time": f"(status, updated DESC) WHERE {_LISTED}",
    }.items():
        execute(f"CREATE INDEX pantheon_sessions_{name} ON pantheon_sessions {definition}")
    execute("CREATE TABLE pantheon_counts (owner TEXT PRIMARY KEY, listed BIGINT NOT NULL)")
    execute(
        "INSERT INTO pantheon_counts SELECT COALESCE('=' || owner, ''), count(*)"
        f" FROM pantheon_sessions WHERE {_LISTED} GROUP BY owner"
    )


FORMAT: Format[Execute] = Format(_index_pages_and_delegates)


class ConnectionLostError(SessionError):
    """The connection to the database broke, and every lock taken on it is gone."""


class NoAnswerError(ConnectionLostError):
    """The connection was given up, since the database did not answer in time."""


class Database(Protocol):
    """One connection, opened on first use. It raises only Pantheon's errors, and `str` names it."""

    is_abandoned: Callable[[], bool]
    """Says whether the caller of the statement in progress has stopped waiting for it."""

    def hurry(self) -> None:
        """Wait only briefly for answers until `close`. Any thread may call this."""

    def execute(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        """Run a statement whose values are marked `?`, and return its rows."""

    def transaction(self, *, flush: bool = False) -> AbstractContextManager[None]:
        """Commit all or nothing. With `flush`, the commit also outlasts a power cut."""

    def id_begins_with(self, start: str) -> tuple[str, Sequence[object]]:
        """Return a condition that an index answers, and its values."""

    def lock(self, session_id: str) -> bool:
        """Take a lock that ends with this process, unless another connection has it."""

    def unlock(self, session_id: str) -> None: ...

    def locked(self, session_ids: Sequence[str]) -> set[str]:
        """Return those that any connection has locked."""

    def close(self) -> None:
        """Disconnect and drop every lock."""


@dataclass(slots=True)
class _Hold:
    ticket: object
    holder: object
    user: str | None
    length: int


class SqlLog:
    """The `Store` methods, for one thread at a time."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self._holds: dict[str, _Hold] = {}

    def acquire(self, session_id: str, agent: str, user: str | None, ticket: object) -> SessionInfo:
        # Check the owner before locking, so other users cannot block a run or detect one.
        self._own(session_id, user)
        if session_id in self._holds or not self._db.lock(session_id):
            raise SessionBusyError(
                f"Another run is using the conversation {session_id!r}. Wait until it ends."
            )
        try:
            info = self._own(session_id, user) or self._create(session_id, agent, user)
        except ConnectionLostError:
            raise
        except BaseException:
            self._db.unlock(session_id)
            raise
        self._holds[session_id] = _Hold(ticket, holder.get(), user, info.length)
        return info

    def release(self, session_id: str, ticket: object = None) -> None:
        """Give up a hold; with a `ticket`, only the one that was acquired with it."""
        hold = self._holds.get(session_id)
        if (
            hold is not None
            and ticket in (None, hold.ticket)
            and holder.get() in (None, hold.holder)
        ):
            del self._holds[session_id]
            self._db.unlock(session_id)

    def append(
        self, events: Sequence[Event], texts: Sequence[str], artifacts: Mapping[str, str]
    ) -> None:
        session_id, status, flush = events[0].session_id, None, False
        hold = self._hold(session_id)
        for event in events:
            if isinstance(event, RunStarted | RunFinished):
                status = event.status if isinstance(event, RunFinished) else "running"
            # Waiting for the disk is slow. It is needed where a lost event could repeat an effect.
            flush |= isinstance(event, ToolStarted) and event.effect != "read"
        changes: dict[str, object] = {"length": hold.length + len(events), "updated": now()}
        if status:
            changes["status"] = status
        if parent := not hold.length and parent_id(session_id, events):
            changes["parent"] = parent
        with self._db.transaction(flush=flush):
            updated = self._db.execute(
                f"UPDATE pantheon_sessions SET {' = ?, '.join(changes)} = ?"
                " WHERE id = ? AND length = ? RETURNING 1",
                (*changes.values(), session_id, hold.length),
            )
            if not updated:
                raise SessionError(
                    f"The conversation {session_id!r} was deleted or changed during this "
                    "run, so the run cannot add to it. Start another run."
                )
            for number, text in enumerate(texts, hold.length):
                self._db.execute(
                    "INSERT INTO pantheon_events VALUES (?, ?, ?)", (session_id, number, text)
                )
            for name, text in artifacts.items():
                self._put_artifact(session_id, name, text)
            if not (hold.length or parent):  # Last, since the user's other writers wait for it.
                self._count(hold.user, +1)
        hold.length += len(events)

    def read(self, session_id: str, start: int) -> list[Event]:
        rows = self._db.execute(
            "SELECT number, json FROM pantheon_events WHERE session = ? AND number >= ?"
            " ORDER BY number",
            (session_id, start),
        )
        return [self._event(session_id, number, text) for number, text in rows]

    def info(self, session_id: str) -> SessionInfo | None:
        rows = self._db.execute(f"{_SELECT_INFO} WHERE id = ?", (session_id,))
        return SessionInfo(*rows[0]) if rows else None

    def infos(self, session_ids: Sequence[str]) -> list[SessionInfo]:
        found = []
        for start in range(0, len(session_ids), _IDS_AT_ONCE):
            some = session_ids[start : start + _IDS_AT_ONCE]
            found += self._db.execute(
                f"{_SELECT_INFO} WHERE id IN (?{',?' * (len(some) - 1)})", some
            )
        return [SessionInfo(*row) for row in found]

    def held(self, session_ids: Sequence[str]) -> set[str]:
        return self._db.locked(session_ids)

    def sessions(self, user: str | None, status: str | None) -> list[SessionInfo]:
        given = {"owner = ?": user, "status = ?": status}
        filters = {test: value for test, value in given.items() if value is not None}
        where = " AND ".join(filters) or "TRUE"
        sql = f"{_SELECT_INFO} WHERE {where} ORDER BY updated DESC, id"
        return [SessionInfo(*row) for row in self._db.execute(sql, list(filters.values()))]

    def ids_from(self, start: str) -> list[str]:
        test, values = self._db.id_begins_with(start)
        sql = f"SELECT id FROM pantheon_sessions WHERE {test}"
        return [each for (each,) in self._db.execute(sql, values)]

    def page(
        self, user: Owner, status: str | None, after: tuple[float, str] | None, limit: int
    ) -> list[SessionInfo]:
        tests: dict[str, Sequence[object]] = {_LISTED: ()}
        if user is not ...:
            tests |= {"owner IS NULL": ()} if user is None else {"owner = ?": [user]}
        if status is not None:
            tests["status = ?"] = [status]
        if after is not None:
            tests["updated <= ? AND (updated < ? OR id > ?)"] = [after[0], *after]
        # PostgreSQL reads the rows of a null owner in the index's order only if it is named here.
        order = "updated DESC, id" if user is ... else "owner, updated DESC, id"
        rows = self._db.execute(
            f"{_SELECT_INFO} WHERE {' AND '.join(tests)} ORDER BY {order} LIMIT ?",
            [*(value for values in tests.values() for value in values), limit],
        )
        return [SessionInfo(*row) for row in rows]

    def count(self, user: Owner) -> int:
        where, values = ("TRUE", []) if user is ... else ("owner = ?", [_count_key(user)])
        [(total,)] = self._db.execute(
            f"SELECT sum(listed) FROM pantheon_counts WHERE {where}", values
        )
        return int(total or 0)

    def delegates(self, session_id: str) -> list[str]:
        sql = "SELECT id FROM pantheon_sessions WHERE parent = ?"
        return [each for (each,) in self._db.execute(sql, (session_id,))]

    def save_artifact(self, session_id: str, name: str, text: str) -> None:
        if holder.get() is not None:  # `Store` does not ask a program for the hold.
            self._hold(session_id)
        with self._db.transaction():
            self._put_artifact(session_id, name, text)

    def artifacts(self, session_id: str) -> dict[str, str]:
        sql = "SELECT name, utf8 FROM pantheon_artifacts WHERE session = ? ORDER BY number"
        rows = self._db.execute(sql, (session_id,))
        try:
            return {name: utf8.decode(errors="surrogatepass") for name, utf8 in rows}
        except UnicodeDecodeError as error:
            raise self._damaged("An artifact", session_id, error) from error

    def delete(self, session_ids: Sequence[str]) -> None:
        holds = {each: self._hold(each) for each in session_ids}
        with self._db.transaction(flush=True):
            for each, hold in holds.items():
                self._db.execute("DELETE FROM pantheon_events WHERE session = ?", (each,))
                self._db.execute("DELETE FROM pantheon_artifacts WHERE session = ?", (each,))
                sql = "DELETE FROM pantheon_sessions WHERE id = ? RETURNING parent, length"
                for parent, length in self._db.execute(sql, (each,)):
                    if parent is None and length:
                        self._count(hold.user, -1)

    def close(self) -> None:
        self._holds.clear()
        self._db.close()

    def _put_artifact(self, session_id: str, name: str, text: str) -> None:
        remove = "DELETE FROM pantheon_artifacts WHERE session = ? AND name = ?"
        self._db.execute(remove, (session_id, name))
        kept = self._db.execute(
            "SELECT name, number, chars FROM pantheon_artifacts WHERE session = ?"
            " ORDER BY number DESC",
            (session_id,),
        )
        total = len(text)
        for older, _, chars in kept:
            total += chars
            if total > ARTIFACT_CHARS_PER_SESSION:
                self._db.execute(remove, (session_id, older))
        number = kept[0][1] + 1 if kept else 0
        self._db.execute(
            "INSERT INTO pantheon_artifacts VALUES (?, ?, ?, ?, ?)",
            (session_id, name, number, len(text), text.encode(errors="surrogatepass")),
        )

    def _own(self, session_id: str, user: str | None) -> SessionInfo | None:
        info = self.info(session_id)
        if info is not None and info.user != user:
            raise SessionRefusedError(
                f"The conversation {session_id!r} belongs to another user. "
                "Pass the `user` that began it, or use another session id."
            )
        return info

    def _create(self, session_id: str, agent: str, user: str | None) -> SessionInfo:
        created = now()
        row: tuple[Any, ...] = (session_id, agent, user, "done", created, created, 0)
        with self._db.transaction():
            self._db.execute(
                "INSERT INTO pantheon_sessions VALUES (?, ?, ?, ?, ?, ?, ?, NULL)", row
            )
        return SessionInfo(*row)

    def _count(self, user: str | None, change: int) -> None:
        key = _count_key(user)
        [(listed,)] = self._db.execute(
            "INSERT INTO pantheon_counts VALUES (?, ?) ON CONFLICT (owner)"
            " DO UPDATE SET listed = pantheon_counts.listed + excluded.listed RETURNING listed",
            (key, change),
        )
        if listed <= 0:  # A user's name goes with their last conversation.
            self._db.execute("DELETE FROM pantheon_counts WHERE owner = ?", (key,))

    def _hold(self, session_id: str) -> _Hold:
        hold = self._holds.get(session_id)
        if hold is None or holder.get() not in (None, hold.holder):
            raise SessionError(
                f"This run does not hold the conversation {session_id!r}: the store was closed or "
                "lost its connection, or never acquired it. Resume the conversation to go on."
            )
        return hold

    def _event(self, session_id: str, number: int, text: str) -> Event:
        try:
            return event_from_json(json.loads(text))
        except (ValueError, TypeError, RecursionError) as error:
            raise self._damaged(f"Event {number}", session_id, error) from error

    def _damaged(self, part: str, session_id: str, error: Exception) -> FormatError:
        return FormatError(
            f"{part} of the conversation {session_id!r} in {self._db} is damaged ({error}). "
            "Restore the store from a backup, or delete this conversation."
        )


def _count_key(user: str | None) -> str:
    """Return a user's key in `pantheon_counts`, where None and "" must differ."""
    return "" if user is None else f"={user}"
