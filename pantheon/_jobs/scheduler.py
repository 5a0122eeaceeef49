"""Finding the jobs that nobody is running, running them, and handing over results."""

import asyncio
import contextlib
import contextvars
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from pantheon._jobs.receipts import UNSAVED
from pantheon._jobs.records import Job, JobResult, Status
from pantheon._jobs.runs import JobRun, in_job, lent_guards
from pantheon._jobs.schedules import next_due
from pantheon._jobs.store import JobStore
from pantheon._jobs.watching import ChangeHints, Folder
from pantheon._runtime.loops import await_if_needed, uninterrupted
from pantheon._runtime.pacing import pauses
from pantheon._runtime.threads import in_thread
from pantheon.core.errors import PantheonError
from pantheon.core.text import shorten, well_formed
from pantheon.session.databases import Lock

log = logging.getLogger("pantheon")

T = TypeVar("T")
R = TypeVar("R")
Deliver: TypeAlias = Callable[[JobResult], Awaitable[bool | None] | bool | None]

MAX_AT_ONCE = 8  # For each user, so that one's long jobs hold up nobody else's.
_MAX_IN_ALL = 32
_LOOK_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 60
# A job is claimed only this long before it is due: PostgreSQL has room for a few thousand locks.
_CLAIM_AHEAD_SECONDS = 5
_LONGEST_SAVING_PAUSE_SECONDS = 5
_TRIES_BEFORE_CUTTING = 3


class _ClaimLostError(Exception):
    """The run counts as missed, and goes to whichever process claims the job next."""


class JobOwner(Protocol):
    """The program or front end that a scheduler works for."""

    def receives_results(self, job: Job) -> bool:
        """Say whether the job's results belong here."""

    def delay_for(self, job: Job) -> float | None:
        """Return the seconds to wait before claiming a job, or None if it cannot run here."""

    def open_run(self, job: Job) -> AbstractAsyncContextManager[JobRun]:
        """Prepare one run with the creator's rights, or raise UnfitError."""


class Scheduler:
    """Runs stored jobs and delivers their results. A lock keeps each job in one process."""

    def __init__(self, store: JobStore, owner: JobOwner, deliver: Deliver | None) -> None:
        self._store, self._owner, self._deliver = store, owner, deliver
        self._slots = asyncio.Semaphore(_MAX_IN_ALL)
        self._users_slots = WeakValueDictionary[str | None, asyncio.Semaphore]()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._offers: dict[str, asyncio.Task[bool]] = {}
        self._by_job: dict[str, asyncio.Task[None]] = {}
        self._not_ours: set[str] = set()
        self._warned: deque[str] = deque(maxlen=200)

    def start(self) -> None:
        self._spawn(self._repeat, self._follow_store)
        if self._deliver is not None:
            self._spawn(self._repeat, self._deliver_results)

    async def stop(self) -> None:
        """End every run. Each counts as missed, so it is made again."""
        self._store.hurry()
        for task in self._tasks:
            if not task.cancelling():
                task.cancel()
        if self._tasks:
            await uninterrupted(asyncio.wait(self._tasks))

    def _spawn(self, work: Callable[[T], Coroutine[Any, Any, R]], given: T) -> asyncio.Task[R]:
        # With the starter's context, a job would inherit one conversation's overrides.
        task = asyncio.create_task(work(given), context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _repeat(self, step: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await step()
            except Exception as error:
                self._warn_once("Background jobs are held up", error)
            await asyncio.sleep(_LOOK_SECONDS)

    async def _follow_store(self) -> None:
        active = await in_thread(self._store.active_ids)
        for job_id in self._by_job.keys() - active:
            self._by_job.pop(job_id).cancel()
            lent_guards.pop(job_id, None)
        for job_id in active - self._by_job.keys():
            self._by_job[job_id] = self._spawn(self._run_when_due, job_id)

    async def _run_when_due(self, job_id: str) -> None:
        in_job.set(True)
        for pause in pauses(2 * _LOOK_SECONDS, _LONGEST_PAUSE_SECONDS):
            try:
                job = await in_thread(self._store.job, job_id)
                if job is None or (delay := self._owner.delay_for(job)) is None:
                    return
                await self._serve_when_free(job, delay)
            except Exception as error:  # One job's trouble must not stop the others.
                self._warn_once(f"The job {job_id} cannot run here", error)
                with contextlib.suppress(PantheonError):
                    await in_thread(self._store.note_problem, job_id, well_formed(str(error)))
            await asyncio.sleep(pause)

    async def _serve_when_free(self, job: Job | None, delay: float) -> None:
        while job is not None and (job.due is not None or job.task.watched):
            await _sleep_until((job.due or 0) - _CLAIM_AHEAD_SECONDS)
            await asyncio.sleep(delay)
            async with self._claim(job.id) as claim:
                if claim:
                    with contextlib.suppress(_ClaimLostError):
                        await self._serve(job.id, claim)
            await asyncio.sleep(max(delay, _LOOK_SECONDS))
            job = await in_thread(self._store.job, job.id)

    @contextlib.asynccontextmanager
    async def _claim(self, name: str) -> AsyncIterator[Lock | None]:
        held = contextlib.ExitStack()
        try:
            yield await uninterrupted(in_thread(held.enter_context, self._store.claim(name)))
        finally:
            await uninterrupted(in_thread(held.close))

    async def _serve(self, job_id: str, claim: Lock) -> None:
        """Run a job until its next run is far off, or the claim is lost."""
        job = await in_thread(self._store.job, job_id)
        if job is not None and (ended := await in_thread(self._store.receipt(job_id).ended)):
            number, status, folder_state = ended
            await self._finish(job, number, (status, UNSAVED, ""), folder_state)
            job = await in_thread(self._store.job, job_id)
        await in_thread(self._store.mark_interrupted, job_id, claim)
        if job is not None and job.task.watched:
            await self._watch(job, claim)
        while job is not None and job.due is not None and claim.is_held():
            if job.due > time.time() + _CLAIM_AHEAD_SECONDS:
                return
            await _sleep_until(job.due)
            await self._run(job, claim)
            job = await in_thread(self._store.job, job_id)

    async def _watch(self, job: Job, claim: Lock) -> None:
        if (state := await in_thread(self._store.folder_state, job.id)) is None:
            return
        folder = Folder(job.task, state)
        async with ChangeHints(folder) as hints:
            while claim.is_held():
                await hints.settle()
                if await in_thread(folder.has_changes):
                    await self._run(job, claim, folder)
                else:
                    await hints.wait()

    async def _run(self, job: Job, claim: Lock, folder: Folder | None = None) -> None:
        own_slots = self._users_slots.setdefault(job.user, asyncio.Semaphore(MAX_AT_ONCE))
        async with own_slots, self._slots, self._owner.open_run(job) as run:
            changed: Sequence[str] = await in_thread(folder.take_changes) if folder else ()
            if folder and not changed:
                return
            receipt = self._store.receipt(job.id)

            def begin() -> int | None:
                if (number := self._store.begin_run(job.id, claim)) is not None:
                    receipt.begin(number, folder.state() if folder else None)
                return number

            try:
                if (number := await uninterrupted(in_thread(begin))) is None:
                    return
                async with _while_held(claim):
                    status, output = await run.perform(changed)
            except BaseException:
                if claim.is_held():
                    receipt.remove()
                with contextlib.suppress(PantheonError):  # The next to serve the job marks it.
                    await uninterrupted(in_thread(self._store.mark_interrupted, job.id, claim))
                raise

            def close() -> tuple[str, str | None]:
                receipt.end(status)
                return (folder.after_run(run.writes), folder.state()) if folder else ("", None)

            closing = in_thread(close)
            try:
                await uninterrupted(closing)
            finally:  # After a cancel too. If `close` failed, `_serve` finds the receipt.
                note, folder_state = closing.result()
                await self._finish(job, number, (status, output + note, run.trace), folder_state)

    async def _finish(
        self, job: Job, number: int, ending: tuple[Status, str, str], folder_state: str | None
    ) -> None:
        status, output, _ = ending
        cut = (status, f"{shorten(output.removesuffix(UNSAVED), 500)}\n{UNSAVED}".lstrip(), "")

        def save(failures: int) -> None:
            self._store.finish_run(
                job.id,
                number,
                # The disk may have room for a short result, and the job must go on.
                cut if failures >= _TRIES_BEFORE_CUTTING and failures % 2 == 0 else ending,
                owed=job.origin.platform is not None or self._deliver is not None,
                due=None if job.task.watched else next_due(job.task, time.time(), job.due),
                folder_state=folder_state,
            )
            self._store.receipt(job.id).remove()

        await self._until_saved(job.id, save)

    async def _until_saved(self, job_id: str, save: Callable[[int], None]) -> None:
        """Record work that is done, repeating only the write. `save` gets the count of failures."""
        task = asyncio.current_task()
        for failures, pause in enumerate(pauses(_LOOK_SECONDS, _LONGEST_SAVING_PAUSE_SECONDS)):
            try:
                await uninterrupted(in_thread(save, failures))
                return
            except PantheonError as error:
                self._warn_once(f"The job {job_id} waits until its work can be recorded", error)
                if task and task.cancelling():
                    raise asyncio.CancelledError from error
            await asyncio.sleep(pause)

    async def _deliver_results(self) -> None:
        owed = await in_thread(self._store.owed)
        self._not_ours &= {job_id for _, job_id in owed}
        self._offers = {job_id: task for job_id, task in self._offers.items() if not task.done()}
        skipped = self._not_ours | self._offers.keys()
        for number, job_id in owed:
            if job_id in skipped:
                continue
            # In a task of its own, so that one that hangs holds up no other job's results.
            offer = self._offers[job_id] = self._spawn(self._try_offer, (number, job_id))
            await asyncio.wait([offer], timeout=_LOOK_SECONDS)
            if not offer.done() or offer.cancelled() or not offer.result():
                skipped.add(job_id)  # Its later results wait, to keep their order.

    async def _try_offer(self, owed: tuple[int, str]) -> bool:
        try:
            return await self._offer(*owed)
        except Exception as error:
            self._warn_once("Background jobs are held up", error)
            return False

    async def _offer(self, number: int, job_id: str) -> bool:
        assert self._deliver is not None
        job = await in_thread(self._store.job, job_id)
        if job is None or not self._owner.receives_results(job):
            self._not_ours.add(job_id)
            return False
        async with self._claim(f"results of {job_id}") as claim:
            if not claim or not (result := await in_thread(self._store.owed_result, number)):
                return bool(claim)
            try:
                if await await_if_needed(self._deliver(result)) is False:
                    return False
            except Exception as error:
                self._warn_once(f"A result of the job {job_id} was not delivered", error)
                return False
            await self._until_saved(job_id, lambda _: self._store.mark_delivered(number))
            return True

    def _warn_once(self, what: str, error: Exception) -> None:
        if (message := f"{what}: {error}") not in self._warned:
            self._warned.append(message)
            log.warning("%s", message, exc_info=not isinstance(error, PantheonError))


async def _sleep_until(moment: float) -> None:
    # In short steps, since a sleep does not count the time that the machine is suspended.
    while (left := moment - time.time()) > 0:
        await asyncio.sleep(min(left, 5))


@contextlib.asynccontextmanager
async def _while_held(claim: Lock) -> AsyncIterator[None]:
    """Cancel the block if the claim is lost, since another process may then run the job."""

    async def watch() -> None:
        while claim.is_held():
            await asyncio.sleep(_LOOK_SECONDS)
        clock.reschedule(0)

    try:
        async with asyncio.timeout(None) as clock:
            watcher = asyncio.create_task(watch())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError as error:
        log.warning("A job's run was stopped, because the connection to its database was lost.")
        raise _ClaimLostError from error
