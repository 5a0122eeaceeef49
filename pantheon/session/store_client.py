"""An agent's use of a store: waits that a cancel can end, and stand-ins for optional abilities."""

import asyncio
import contextlib
import math
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from time import monotonic
from typing import Any, TypeVar

from pantheon._runtime.loops import uninterrupted
from pantheon.core.errors import SessionError
from pantheon.core.events import Event
from pantheon.session.store import DELEGATED, Owner, SessionInfo, Store, holder, is_delegated

T = TypeVar("T")

_TICK_SECONDS = 0.25
_SILENT_TICKS = 8
_MOST_TICKS = 40
_COPY_ID = re.compile(r"[0-9a-f]{24}-copy-of-([0-9]{1,9})-events")


class Patience:
    """Says when a task that holds a conversation no longer waits for a store that is stuck.

    Writes are finished in spite of a cancel, to keep the log whole, so they ask this instead.
    """

    def __init__(self, seconds: float | None, is_stopped: Callable[[], bool]) -> None:
        self._task = asyncio.current_task()
        self._cancels = self._task.cancelling() if self._task else 0
        self._deadline = math.inf if seconds is None else monotonic() + seconds
        self._is_stopped = is_stopped
        self.has_given_up = False

    def is_cancelled(self) -> bool:
        return self._task is not None and self._task.cancelling() > self._cancels

    def is_over(self) -> bool:
        return self.is_cancelled() or self._is_stopped() or monotonic() > self._deadline

    def give_up(self) -> BaseException:
        """Return what a wait that was given up raises."""
        self.has_given_up = True
        if self.is_cancelled():
            return asyncio.CancelledError()
        return _GaveUpError(
            "The run was stopped or ran out of time while its store did not answer. Another "
            "program may have it locked. When it answers again, resume the conversation, or "
            "send the prompt again if it was not saved."
        )

    def end(self) -> None:
        """Let go of the run. Tasks that it started still find this object in their context."""
        self._task, self._deadline, self._is_stopped = None, math.inf, bool


patience: ContextVar[Patience | None] = ContextVar("patience", default=None)


@contextlib.contextmanager
def waiting_at_most(seconds: object) -> Iterator[None]:
    """Give the reads before a run its `max_seconds`. The run itself refuses a wrong value."""
    if not isinstance(seconds, int | float):
        yield
        return
    token = patience.set(Patience(seconds, bool))
    try:
        yield
    finally:
        patience.reset(token)


class _GaveUpError(SessionError):
    """The store was silent, and the run could wait no longer."""


class StoreClient:
    """Any `Store`, with all of the `OptionalAbilities`. Its holds are its own.

    Attributes:
        doubtful: Conversations with a write that failed, and that may have been stored anyway.
        answers: How many requests the store has answered.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.doubtful: set[str] = set()
        self.answers = 0
        self._start_append: Callable[..., Any] | None = self._ability("_pantheon_start_append")

    async def acquire(self, session_id: str, *, agent: str, user: str | None) -> SessionInfo:
        return await self._wait(self.store.acquire(session_id, agent=agent, user=user))

    async def release(self, session_id: str) -> None:
        async def release() -> None:
            await asyncio.shield(self.store.release(session_id))

        with contextlib.suppress(_GaveUpError):  # It goes on, and ends when the store answers.
            await self._wait(release())

    async def append(self, event: Event) -> None:
        await self._write(event.session_id, self.store.append(event))

    async def commit(self, events: Sequence[Event], then: Callable[[Event], object]) -> None:
        """Store events, in one transaction if the store has those, and pass each on once stored.

        A cancel waits for both steps, or it would leave memory behind the store. Only a holder's
        `Patience` cuts that short, since its run then ends. After a steer, the run would go on.
        """
        if self._start_append is None:
            await uninterrupted(self._commit_by_steps(events, then))
            return
        write, token, waiter = None, holder.set(self), patience.get()
        try:
            write = self._start_append(events)
            with _Watch(self, waiter, write.give_up):
                await write
        except asyncio.CancelledError:
            if waiter is not None and write is not None and write.cancelled():
                raise waiter.give_up() from None
            raise
        finally:
            holder.reset(token)
            if write is None or not write.done() or write.cancelled() or write.exception():
                self.doubtful.add(events[0].session_id)
            else:
                self.answers += 1
                for event in events:
                    then(event)

    async def append_all(self, events: Sequence[Event], artifacts: Mapping[str, str]) -> None:
        """Without the store's help this takes many steps, and the last event is the last step."""
        if own := self._ability("append_all"):
            await self._write(events[0].session_id, own(events, artifacts))
            return
        for name, text in artifacts.items():
            await self.save_artifact(events[0].session_id, name, text)
        for event in events:
            await self.append(event)

    def id_for_copy(self, new_id: str, length: int) -> str:
        """Return an id for a copy of `length` events. If need be, it shows a half-written one."""
        return new_id if self._ability("append_all") else f"{new_id}-copy-of-{length}-events"

    async def read(self, session_id: str, start: int = 0) -> list[Event]:
        return await self._wait(self.store.read(session_id, start))

    async def info(self, session_id: str) -> SessionInfo | None:
        return await self._wait(self.store.info(session_id))

    async def infos(self, session_ids: Sequence[str]) -> list[SessionInfo]:
        if own := self._ability("infos"):
            return list(await self._wait(own(session_ids)))
        return [info for each in session_ids if (info := await self.info(each))]

    async def held(self, session_ids: Sequence[str]) -> set[str]:
        """Without the store's help, no hold of another is known."""
        own = self._ability("held")
        return set(await self._wait(own(session_ids))) if own and session_ids else set()

    async def in_progress(self, infos: Sequence[SessionInfo]) -> set[str]:
        """Return which of these had a run that was alive, as against one that had died."""
        begun = {info.id: info.length for info in infos if info.status == "running"}
        alive = await self.held(list(begun))
        if self._ability("held") and (others := [each for each in begun if each not in alive]):
            # One that has grown since its record was read ended in good order meanwhile.
            alive |= {now.id for now in await self.infos(others) if now.length != begun[now.id]}
        return alive

    async def sessions(
        self, *, user: str | None = None, status: str | None = None
    ) -> list[SessionInfo]:
        return await self._wait(self.store.sessions(user=user, status=status))

    async def page(
        self, *, user: Owner, status: str | None, after: tuple[float, str] | None, limit: int
    ) -> list[SessionInfo]:
        if own := self._ability("page"):
            return list(await self._wait(own(user=user, status=status, after=after, limit=limit)))
        every = await self.sessions(user=None if user is ... else user, status=status)
        found: list[SessionInfo] = []
        for info in in_page_order(every, user, after):
            if len(found) == limit:
                break
            if is_half_copy(info):
                await self._remove_half_copy(info)
            elif not await is_delegated(self, info.id):
                found.append(info)
        return found

    async def count(self, *, user: Owner) -> int:
        if own := self._ability("count"):
            return int(await self._wait(own(user=user)))
        return len(await self.page(user=user, status=None, after=None, limit=2**62))

    async def descendants(self, session_id: str, user: str | None) -> list[str]:
        """Return what a conversation delegated, at any depth, with callers before delegates."""
        found = [session_id]
        if own := self._ability("delegates"):
            for caller in found:
                for each in sorted(await self._wait(own(caller))):
                    if (info := await self.info(each)) and info.user == user:
                        found.append(each)
        else:
            every = [info.id for info in await self.sessions(user=user) if info.user == user]
            for each in sorted(every, key=len):
                if each.rpartition(DELEGATED)[0] in found and await is_delegated(self, each):
                    found.append(each)
        return found[1:]

    async def save_artifact(self, session_id: str, name: str, text: str) -> None:
        await self._write(session_id, self.store.save_artifact(session_id, name, text))

    async def artifacts(self, session_id: str) -> dict[str, str]:
        return await self._wait(self.store.artifacts(session_id))

    async def delete(self, session_id: str) -> None:
        await self._wait(self.store.delete(session_id))

    async def delete_all(self, session_ids: Sequence[str]) -> None:
        """Without the store's help the first goes last, so a second try finds what is left."""
        if own := self._ability("delete_all"):
            await self._wait(own(session_ids))
            return
        for each in reversed(session_ids):
            await self.delete(each)

    async def close(self) -> None:
        await self.store.close()

    def _ability(self, name: str) -> Callable[..., Awaitable[Any]] | None:
        return getattr(self.store, name) if has_ability(self.store, name) else None

    async def _commit_by_steps(
        self, events: Sequence[Event], then: Callable[[Event], object]
    ) -> None:
        if are_stored := len(events) > 1 and has_ability(self.store, "append_all"):
            await self.append_all(events, {})
        for event in events:
            if not are_stored:  # Another's event, or a failure, may come between two.
                await self.append(event)
            then(event)

    async def _remove_half_copy(self, info: SessionInfo) -> None:
        with contextlib.suppress(SessionError):  # It is still being written.
            now = await self.acquire(info.id, agent=info.agent, user=info.user)
            try:
                if is_half_copy(now):
                    await self.delete(info.id)
            finally:
                await self.release(info.id)

    async def _write(self, session_id: str, work: Awaitable[None]) -> None:
        try:
            await self._wait(work)
        except BaseException:
            self.doubtful.add(session_id)
            raise

    async def _wait(self, work: Awaitable[T]) -> T:
        token = holder.set(self)
        try:
            waiter = patience.get()
            answer = await (work if waiter is None else self._wait_patiently(work, waiter))
            self.answers += 1
            return answer
        finally:
            holder.reset(token)

    async def _wait_patiently(self, work: Awaitable[T], waiter: Patience) -> T:
        try:
            async with asyncio.timeout(None) as clock:
                with _Watch(self, waiter, lambda: clock.reschedule(0)):
                    return await work
        except TimeoutError:
            if not clock.expired():
                raise
            raise waiter.give_up() from None


class _Watch:
    """Calls `give_up` once patience is over and the store is silent. A busy store gets longer."""

    def __init__(
        self, client: StoreClient, waiter: Patience | None, give_up: Callable[[], object]
    ) -> None:
        self._client, self._waiter, self._give_up = client, waiter, give_up

    def __enter__(self) -> None:
        self._look_later(0, 0)

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()

    def _look_later(self, total: int, silent: int) -> None:
        seen = (total + 1, silent, self._client.answers)
        self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._look, *seen)

    # Ticks are counted, not timed, so that a blocked event loop is not taken for silence.
    def _look(self, total: int, silent: int, answers: int) -> None:
        if (waiter := self._waiter) is None:
            return
        silent = silent + 1 if answers == self._client.answers else 0
        is_stuck = waiter.has_given_up or silent >= _SILENT_TICKS or total >= _MOST_TICKS
        if is_stuck and waiter.is_over():
            self._give_up()
        else:
            self._look_later(total, silent)


def has_ability(store: Store, name: str) -> bool:
    """Look on the class: what a wrapper forwards by `__getattr__` would go around its methods."""
    return callable(getattr(type(store), name, None))


def is_half_copy(info: SessionInfo) -> bool:
    named = _COPY_ID.fullmatch(info.id)
    return named is not None and info.length < int(named[1])


def in_page_order(
    every: Sequence[SessionInfo], user: Owner, after: tuple[float, str] | None
) -> list[SessionInfo]:
    """Sort and filter as `OptionalAbilities.page` does, but keep delegates."""
    start = (-math.inf, "") if after is None else (-after[0], after[1])
    wanted = (each for each in every if each.length and user in (..., each.user))
    later = (each for each in wanted if (-each.updated, each.id) > start)
    return sorted(later, key=lambda each: (-each.updated, each.id))
