"""A `Store` over any SQL database: it checks what it is given, and runs the queries on threads."""

import asyncio
import json
import os
import re
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Concatenate, ParamSpec, TypeVar

from pantheon._runtime.threads import Unstoppable, Workers
from pantheon.core.errors import SessionError, UsageError
from pantheon.core.event_json import event_to_json
from pantheon.core.events import Event
from pantheon.core.text import shorten, well_formed
from pantheon.session.mail import Mail, Medium
from pantheon.session.sql_log import FORMAT as FORMAT
from pantheon.session.sql_log import ConnectionLostError, Database, NoAnswerError, SqlLog
from pantheon.session.store import DELEGATED, Owner, SessionInfo

P = ParamSpec("P")
T = TypeVar("T")

_NAME = re.compile("[^\0\ud800-\udfff]{0,1000}")
_encode = json.JSONEncoder(separators=(",", ":")).encode


class Lane:
    """One connection and its thread. Jobs run in the order given."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._log = SqlLog(database)
        self._worker = Workers(limit=1, linger=10)
        self._lock = threading.Lock()

    @property
    def busy(self) -> bool:
        return self._worker.busy

    async def run(
        self, job: Callable[Concatenate[SqlLog, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Do a job. After a cancel it does not begin, and waits for no lock."""
        abandoned = False
        try:
            return await self._worker.run(
                self._attempt, lambda log: job(log, *args, **kwargs), lambda: abandoned
            )
        except asyncio.CancelledError:
            abandoned = True
            raise

    def start(self, job: Callable[[SqlLog], T]) -> "asyncio.Future[T]":
        """Queue a job, which a cancel does not skip."""
        outcome = self._worker.run(self._attempt, job, lambda: False)
        # Marks an error as seen, since after a cancel nobody else looks at it.
        outcome.add_done_callback(lambda done: done.cancelled() or done.exception())
        return asyncio.shield(outcome)

    def start_write(self, job: Callable[[SqlLog], None]) -> Unstoppable:
        """Queue a job, which only `give_up` skips, or stops from waiting for a lock."""
        write = Unstoppable()
        self._worker.fulfil(write, lambda: self._attempt(job, write.cancelled))
        return write

    def _attempt(self, job: Callable[[SqlLog], T], is_abandoned: Callable[[], bool]) -> T:
        with self._lock:
            try:
                return self._once(job, is_abandoned)
            except NoAnswerError:
                raise
            except ConnectionLostError:
                return self._once(job, is_abandoned)

    def _once(self, job: Callable[[SqlLog], T], is_abandoned: Callable[[], bool]) -> T:
        if is_abandoned():
            raise SessionError("The request was cancelled.")
        self.database.is_abandoned = is_abandoned
        try:
            return job(self._log)
        except ConnectionLostError:
            self._log.close()  # This drops the holds, so a job that needs one will be refused.
            raise


class SqlStore:
    """See `Store` and `OptionalAbilities`.

    A conversation and its delegates always use the same one of the `connections`.
    """

    def __init__(
        self, database: Callable[[], Database], medium: Callable[[], Medium], *, connections: int
    ) -> None:
        self._database, self._medium, self._connections = database, medium, connections
        # By process id: a forked child must neither use its parent's connections nor close them.
        self._lanes: dict[int, list[Lane]] = {}
        self._mails: dict[int, Mail] = {}

    def __repr__(self) -> str:
        return f"<Store in {self._database()}>"

    async def acquire(self, session_id: str, *, agent: str, user: str | None) -> SessionInfo:
        lane, ticket = self._lane(session_id), object()
        agent = well_formed(agent).replace("\0", "")
        try:
            return await lane.run(SqlLog.acquire, session_id, agent, _checked_user(user), ticket)
        except asyncio.CancelledError:
            lane.start(lambda log: log.release(session_id, ticket))
            raise

    async def release(self, session_id: str) -> None:
        await self._lane(session_id).start(lambda log: log.release(session_id))

    async def append(self, event: Event) -> None:
        await self._lane(event.session_id).run(SqlLog.append, [event], [_as_text(event)], {})

    async def append_all(self, events: Sequence[Event], artifacts: Mapping[str, str]) -> None:
        if len({event.session_id for event in events}) != 1:
            raise UsageError("`append_all` takes one or more events, all of one conversation.")
        named = {_checked("An artifact's name", name): text for name, text in artifacts.items()}
        texts = [_as_text(event) for event in events]
        await self._lane(events[0].session_id).run(SqlLog.append, events, texts, named)

    def _pantheon_start_append(self, events: Sequence[Event]) -> Unstoppable:
        """Begin `append_all` at once. A run can then wait out a cancel with no task of its own."""
        texts = [_as_text(event) for event in events]
        lane = self._lane(events[0].session_id)
        return lane.start_write(lambda log: log.append(events, texts, {}))

    async def read(self, session_id: str, start: int = 0) -> list[Event]:
        return await self._reader(session_id).run(SqlLog.read, session_id, start)

    async def info(self, session_id: str) -> SessionInfo | None:
        return await self._reader(session_id).run(SqlLog.info, session_id)

    async def infos(self, session_ids: Sequence[str]) -> list[SessionInfo]:
        return await self._reader().run(SqlLog.infos, _checked_ids(session_ids))

    async def held(self, session_ids: Sequence[str]) -> set[str]:
        return await self._reader().run(SqlLog.held, _checked_ids(session_ids))

    def listen(self, receive: Callable[[str], object]) -> str:
        return self._mail().listen(receive)

    async def send(self, text: str, *, to: str | None = None) -> None:
        await self._mail().send(text, to)

    async def sessions(
        self, *, user: str | None = None, status: str | None = None
    ) -> list[SessionInfo]:
        return await self._reader().run(SqlLog.sessions, _checked_user(user), status)

    async def page(
        self, *, user: Owner, status: str | None, after: tuple[float, str] | None, limit: int
    ) -> list[SessionInfo]:
        user = user if user is ... else _checked_user(user)
        return await self._reader().run(SqlLog.page, user, status, after, limit)

    async def count(self, *, user: Owner) -> int:
        user = user if user is ... else _checked_user(user)
        return await self._reader().run(SqlLog.count, user)

    async def ids_from(self, start: str) -> list[str]:
        """Return the ids that begin with `start`, by an index."""
        return await self._reader().run(SqlLog.ids_from, _checked("A session id", start))

    async def delegates(self, session_id: str) -> list[str]:
        return await self._reader(session_id).run(SqlLog.delegates, session_id)

    async def save_artifact(self, session_id: str, name: str, text: str) -> None:
        name = _checked("An artifact's name", name)
        await self._lane(session_id).run(SqlLog.save_artifact, session_id, name, text)

    async def artifacts(self, session_id: str) -> dict[str, str]:
        return await self._reader(session_id).run(SqlLog.artifacts, session_id)

    async def delete(self, session_id: str) -> None:
        await self.delete_all([session_id])

    async def delete_all(self, session_ids: Sequence[str]) -> None:
        await self._lane(session_ids[0]).run(SqlLog.delete, session_ids)

    async def close(self) -> None:
        lanes = self._lanes.get(os.getpid(), ())
        for lane in lanes:
            lane.database.hurry()
        closing = [asyncio.shield(mail.close())] if (mail := self._mails.get(os.getpid())) else []
        await asyncio.gather(*closing, *[lane.start(SqlLog.close) for lane in lanes])

    def _mail(self) -> Mail:
        if (mail := self._mails.get(pid := os.getpid())) is None:
            mail = self._mails.setdefault(pid, Mail(self._medium()))
            weakref.finalize(self, lambda: os.getpid() == pid and mail.stop_listening())
        return mail

    def _lane(self, session_id: str) -> Lane:
        top = _checked("A session id", session_id).partition(DELEGATED.rstrip("/"))[0]
        return self._own_lanes()[hash(top) % self._connections]

    def _reader(self, session_id: str = "") -> Lane:
        """Return the lane for a job that only reads."""
        return self._lane(session_id)

    def _own_lanes(self) -> list[Lane]:
        return self._lanes.get(os.getpid()) or self._lanes.setdefault(
            os.getpid(), [Lane(self._database()) for _ in range(self._connections)]
        )


def _as_text(event: Event) -> str:
    try:
        return _encode(event_to_json(event))
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"A {event.kind} event can hold only JSON data: {error}.") from error


def _checked_ids(session_ids: Sequence[str]) -> list[str]:
    return [_checked("A session id", each) for each in session_ids]


def _checked_user(user: str | None) -> str | None:
    return None if user is None else _checked("A user", user)


def _checked(what: str, name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise UsageError(
            f"{what} must be a string of at most 1,000 characters, with no NUL or lone surrogate, "
            f"and {shorten(repr(name), 60)} is not."
        )
    return name
