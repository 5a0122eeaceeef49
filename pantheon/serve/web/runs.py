"""The web app's runs. Each belongs to one worker and outlives any request, and all can reach it."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pantheon._jobs.records import JobResult
from pantheon.core import events as ev
from pantheon.core.errors import Blocked, PantheonError, SessionBusyError, SessionError, UsageError
from pantheon.core.positions import Position
from pantheon.core.text import shorten
from pantheon.pipeline.policy import Decision
from pantheon.serve.web.approvals import check_decisions
from pantheon.serve.web.callers import Caller
from pantheon.serve.web.chats import Chats, UnknownConversationError
from pantheon.serve.web.feed import Feed, Streams
from pantheon.serve.web.http import RefusedError
from pantheon.serve.web.limits import Limiter
from pantheon.serve.web.refusals import BUSY
from pantheon.serve.web.views import JOB_NOTICE, reason_shown
from pantheon.session.store import SessionInfo
from pantheon.session.store_client import StoreClient
from pantheon.toolset.switches import Switches

log = logging.getLogger("pantheon")

_JOB_RESULT_CHARS = 10_000
_DELETE_TRIES = 3


@dataclass(slots=True, eq=False)
class _Run:
    """A run in progress.

    Attributes:
        started: Gets the position that its events follow, or the reason why it cannot start.
        prompted: Done once its prompt or decisions are in the log. Toolsets are set up before that.
        logged: How many events the log holds.
        decided: The calls that were decided while it ran, and have not begun. With any, it goes
            on when it pauses.
        ending: Its last event. Once that is out, a client may already be asking for the next run.
        options: What `Conversation.run` is given besides, as by a client of another protocol.
            A `talk` among them is the handle to start with, such as one from `as_of`.
    """

    options: Mapping[str, Any]
    started: asyncio.Future[Position] = field(default_factory=asyncio.Future)
    prompted: asyncio.Future[None] = field(default_factory=asyncio.Future)
    task: asyncio.Task[None] = field(init=False)
    logged: int = 0
    decided: set[str] = field(default_factory=set)
    ending: ev.RunFinished | None = None


class Runs:
    """Starts, steers and stops runs. A method that takes a caller checks the owner first."""

    def __init__(self, chats: Chats, limiter: Limiter | None = None) -> None:
        self._chats, self._limiter = chats, limiter
        self._runs: dict[str, _Run] = {}
        self._store, self._is_closing = StoreClient(chats.store), False
        self._streams = Streams()

    def feed(self, session_id: str) -> Feed:
        """Return a conversation's feed. It checks no owner: `Chats.find` comes first."""
        return Feed(self._chats, session_id, self._streams)

    async def status(self, info: SessionInfo) -> str:
        """Return a conversation's status: `interrupted` if no worker has its unfinished run."""
        if run := self._runs.get(info.id):
            return info.status if run.ending else "running"
        has_died = info.status == "running" and not await self._store.in_progress([info])
        return "interrupted" if has_died else info.status

    async def send(self, caller: Caller, session_id: str, prompt: Any, **options: Any) -> Position:
        """Start a run. Once the prompt is logged, return the position that its events follow."""
        await self._chats.find(caller, session_id)
        async with self._chats.lock(session_id):
            if await self._in_progress(session_id):
                raise SessionBusyError(BUSY)
            run = self._start(caller, session_id, prompt, {}, options)
        return await _once_logged(run, caller, "The message was not added.")

    async def resume(
        self, caller: Caller, session_id: str, decisions: Mapping[str, Decision], **options: Any
    ) -> Position:
        """Go on with a conversation. Decisions, even while calls run, are stored by the return."""
        info = await self._chats.find(caller, session_id)
        await check_decisions(self._chats, caller, session_id, decisions)
        while run := await self._in_progress(session_id):
            if not decisions:
                raise SessionBusyError(BUSY)
            async with self._chats.lock(session_id):
                if self._runs.get(session_id) is run and not run.ending:
                    after = Position(run.logged)
                    run.decided |= decisions.keys()
                    await self._chats.talk(caller, session_id).decide(decisions)
                    return after
        run = self._start(caller, session_id, None, decisions, options)
        if not decisions:
            return await asyncio.shield(run.started)
        try:
            return await _once_logged(run, caller, "The decision was not stored.")
        except SessionBusyError:  # Another worker has a run, which goes on when it pauses.
            await self._chats.talk(caller, session_id).decide(decisions)
        if await self._came_too_late(info, decisions):
            with contextlib.suppress(SessionBusyError):
                await self.resume(caller, session_id, {}, **options)
        return Position(info.length)

    async def steer(self, caller: Caller, session_id: str, text: str) -> None:
        """Say something to the run in progress or paused."""
        async with self._chats.lock(session_id):
            await self._chats.find(caller, session_id)
            try:
                await self._chats.talk(caller, session_id).steer(text, middleware=[Switches()])
            except Blocked as blocked:
                raise UsageError(f"Blocked: {blocked.reason}") from blocked

    async def stop(self, caller: Caller, session_id: str) -> None:
        """Cancel the run, if there is one, and wait until it has ended."""
        await self._chats.find(caller, session_id)
        await self._stop(session_id)
        await self._chats.talk(caller, session_id).stop()

    async def deliver(self, result: JobResult) -> bool:
        """Add a job's result to the conversation that made the job, or return False for later."""
        if (session_id := result.session_id) in self._runs:
            return False
        # If it is dropped here, `pantheon jobs` still shows it.
        with contextlib.suppress(UnknownConversationError, Blocked):
            caller, text = Caller(result.user), shorten(result.text, _JOB_RESULT_CHARS)
            async with self._chats.lock(session_id):
                if await self.status(await self._chats.find(caller, session_id)) == "running":
                    return False
                notice = JOB_NOTICE + text
                await self._chats.talk(caller, session_id).notify(notice, middleware=[Switches()])
        return True

    async def delete(self, caller: Caller, session_id: str) -> None:
        async with self._chats.lock(session_id):
            for tries_left in reversed(range(_DELETE_TRIES)):
                await self.stop(caller, session_id)
                try:
                    await self._chats.talk(caller, session_id).delete()
                    return
                except SessionBusyError:  # Another worker began a run in between.
                    if not tries_left:
                        raise

    async def let_finish(self, seconds: float) -> None:
        """Refuse new runs, and wait up to `seconds` for those in progress."""
        self._is_closing = True
        if tasks := [run.task for run in self._runs.values()]:
            log.warning("Waiting up to %g s for the runs in progress (%d).", seconds, len(tasks))
            await asyncio.wait(tasks, timeout=seconds)

    async def close(self) -> None:
        """Stop every run, and then end every stream."""
        self._is_closing = True
        while self._runs:
            await asyncio.gather(*map(self._stop, list(self._runs)))
        self._streams.close()

    async def _came_too_late(self, before: SessionInfo, decisions: Mapping[str, Decision]) -> bool:
        """Say whether decisions were stored after their run's end, so that none acts on them."""
        is_running, is_stored = before.status == "running", False
        for event in await self._store.read(before.id, before.length):
            if isinstance(event, ev.RunStarted | ev.RunFinished):
                if is_stored:
                    return False
                is_running = isinstance(event, ev.RunStarted)
            is_stored |= isinstance(event, ev.ApprovalDecided) and event.call_id in decisions
        return not (is_running and await self._store.held([before.id]))

    async def _stop(self, session_id: str) -> None:
        if run := await self._in_progress(session_id):
            run.task.cancel()
            await asyncio.wait([run.task])

    async def _in_progress(self, session_id: str) -> _Run | None:
        """Return the run, after waiting for one that is only starting or ending."""
        while run := self._runs.get(session_id):
            if run.started.done() and not run.ending:
                return run
            await asyncio.wait([run.task if run.ending else run.started])
        return None

    def _start(
        self,
        caller: Caller,
        session_id: str,
        prompt: Any,
        decisions: Mapping[str, Decision],
        options: Mapping[str, Any],
    ) -> _Run:
        run = self._runs[session_id] = _Run(options)
        run.task = asyncio.create_task(self._drive(caller, session_id, run, prompt, decisions))
        return run

    async def _drive(
        self,
        caller: Caller,
        session_id: str,
        run: _Run,
        prompt: Any,
        decisions: Mapping[str, Decision],
    ) -> None:
        try:
            info = await self._chats.find(caller, session_id)
            if info.status == "running" and await self._store.held([session_id]):
                raise SessionBusyError(BUSY)
            if self._is_closing:
                raise stopping()
            if self._limiter:
                await self._limiter.admit(caller, decisions)
            # Read again, since admitting can take a moment.
            run.logged = (await self._chats.find(caller, session_id)).length
            while not run.ending:
                await self._run_once(caller, session_id, run, prompt, decisions)
                if not run.ending:
                    # A decision may be on its way to the store.
                    async with self._chats.lock(session_id):
                        prompt, decisions, run.decided = None, {}, set()
        except Exception as error:  # Once a run has started, its `run-end` event has the reason.
            if not run.started.done():
                run.started.set_exception(error)
            elif not isinstance(error, PantheonError):
                log.exception("A run failed.")
        finally:
            run.started.cancel()
            del self._runs[session_id]

    async def _run_once(
        self,
        caller: Caller,
        session_id: str,
        run: _Run,
        prompt: Any,
        decisions: Mapping[str, Decision],
    ) -> ev.Run:
        talk, unlogged = self._chats.talk(caller, session_id), set(decisions)

        def note(event: ev.Event) -> None:
            if not ev.is_logged(event, session_id):
                return
            match event:
                case ev.RunStarted():
                    if not run.started.done():
                        run.started.set_result(Position(run.logged))
                case ev.ModelRequest():
                    run.prompted.set_result(None)
                case ev.ApprovalDecided(call_id=call_id) if call_id in unlogged:
                    unlogged.remove(call_id)
                    if not unlogged:
                        run.prompted.set_result(None)
                case ev.ApprovalDecided():
                    run.decided.add(event.call_id)
                case ev.ToolStarted():
                    run.decided.discard(event.call.id)
                case ev.ToolFinished():
                    run.decided.discard(event.result.call_id)
                case ev.RunFinished() as end:
                    run.ending = None if end.status == "paused" and run.decided else end
            run.logged += 1

        middleware = [Switches(), *run.options.get("middleware", ())]
        options: dict[str, Any] = {**run.options, "on_event": note, "middleware": middleware}
        options.setdefault("on_text", len)  # A reader may come in the middle of a reply.
        if (given := options.pop("talk", None)) and not run.started.done():
            talk = given
        if prompt is None:
            options.pop("history", None)
            return await talk.resume(decisions, **options)
        return await talk.run(prompt, **options)


def stopping() -> RefusedError:
    reason = "This worker is stopping. Send the request again, and another will take it."
    return RefusedError(503, reason, {"Retry-After": "1"})


async def _once_logged(run: _Run, caller: Caller, otherwise: str) -> Position:
    """Return the position that a run's events follow, once what started it is in the log."""
    after = await asyncio.shield(run.started)
    await asyncio.wait([run.prompted, run.task], return_when=asyncio.FIRST_COMPLETED)
    if not run.prompted.done():
        reason = run.ending and reason_shown(run.ending, caller)
        raise SessionError(f"{otherwise} {reason or 'The run was stopped.'}")
    return after
