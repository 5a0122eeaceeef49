"""One request carried out: its run started as the page's are, and its events written."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import Any

from pantheon._runtime.loops import uninterrupted
from pantheon.agent import Conversation, describe
from pantheon.core import events as ev
from pantheon.core.errors import OvertakenError, SessionBusyError, SessionError, UsageError
from pantheon.core.positions import Position
from pantheon.serve.web.callers import Caller
from pantheon.serve.web.chats import TRIES_IF_OVERTAKEN, UnknownConversationError
from pantheon.serve.web.http import RefusedError, Request, Response, event_stream, until_either_ends
from pantheon.serve.web.protocols.requests import (
    ClientRequest,
    as_history,
    has_files,
    is_about_history,
    read_prompt,
    reworded,
)
from pantheon.serve.web.protocols.threads import (
    REFUSED,
    Marker,
    NewPrompt,
    SamePrompt,
    Thread,
)
from pantheon.serve.web.protocols.writer import Ending, Writer
from pantheon.serve.web.refusals import SERVER_FAILED
from pantheon.serve.web.service import Service
from pantheon.toolset.switches import DISABLED

log = logging.getLogger("pantheon")

CONVERSATION_HEADER = "Pantheon-Conversation"
STOPPING_SECONDS = 1.0

_INTERRUPTED = "The run was interrupted. Send the request again to go on with it."


@dataclass(slots=True)
class Exchange:
    """A request to one conversation, which need not exist yet.

    Attributes:
        past: The stored part of the answer.
        after: The position that the rest of it follows.
        stops: Whether the run is stopped if the client leaves.
    """

    service: Service
    caller: Caller
    session_id: str
    past: SamePrompt | None = None
    after: Position = field(default_factory=Position)
    stops: bool = False

    @classmethod
    def for_chosen_id(cls, service: Service, request: Request, chosen: str) -> "Exchange":
        """Return the exchange for an id that the client chose."""
        return cls(service, request.caller, service.chats.id_for(request.caller, chosen))

    @property
    def headers(self) -> dict[str, str]:
        return {CONVERSATION_HEADER: self.session_id}

    async def thread(self) -> Thread:
        """Read the conversation. One that is not the caller's looks empty."""
        chats = self.service.chats
        try:
            info = await chats.find(self.caller, self.session_id)
        except UnknownConversationError:
            return Thread(self.session_id, (), running=False)
        # In this order, a run that ends meanwhile is never taken for one that died.
        running = await self.service.runs.status(info) == "running"
        events = await chats.store.read(self.session_id, 0)
        thread = Thread(self.session_id, events, running=running or len(events) > info.length)
        thread.running &= thread.log.status == "running"
        return thread

    def watch(self, thread: Thread) -> None:
        """Take up the answer that is being written."""
        self.past, self.after = thread.so_far(), Position(thread.log.length)

    async def start(self, http: Request, request: ClientRequest) -> None:
        """Start the run that a request calls for, if any. Every refusal is raised here."""
        stops = http.choice("on_disconnect", "stop", "continue") == "stop"
        await request.options.check(describe(self.service.agent))
        has_waited = False
        for tries_left in reversed(range(TRIES_IF_OVERTAKEN)):
            thread = await self.thread()
            try:
                self.stops = await self._start(thread, request) and stops
                return
            except SessionBusyError as busy:  # A client that has just left may not be missed yet.
                if not tries_left or has_waited:
                    raise
                if has_waited := not isinstance(busy, OvertakenError):
                    await self._wait_for_end()
            except (SessionError, RefusedError):  # Its twin may have decided the calls just now.
                if not (tries_left and (request.decisions or request.results)):
                    raise
                if (await self.thread()).log.pending == thread.log.pending:
                    raise

    def stream(self, writer: Writer, headers: dict[str, str] | None = None) -> Response:
        return event_stream(self.frames(writer), self.headers | (headers or {}))

    async def ending(self, writer: Writer, http: Request) -> Ending:
        """Wait for the whole answer, for a client that does not stream."""

        async def drain() -> None:
            async with contextlib.aclosing(self.frames(writer)) as frames:
                async for _ in frames:
                    pass

        await until_either_ends(drain(), http.until_gone())
        return writer.ending or Ending("cancelled")

    async def frames(self, writer: Writer) -> AsyncGenerator[bytes, None]:
        try:
            writer.begin()
            self._write_past(writer)
            yield writer.take() or b":\n\n"
            if writer.ending is None:
                async with contextlib.aclosing(self._live(writer)) as chunks:
                    async for chunk in chunks:
                        yield chunk
        except Exception:  # The status has gone out, so only a frame can say it.
            log.exception("A response could not be finished.")
            writer.end(Ending("failed", SERVER_FAILED))
            yield writer.take()
        finally:
            if self.stops and writer.ending is None:
                await uninterrupted(self._stop())

    async def _start(self, thread: Thread, request: ClientRequest) -> bool:
        plan = thread.plan(request)
        self.caller.check_rate({} if isinstance(plan, NewPrompt) else plan.resume or {})
        if isinstance(plan, NewPrompt):
            await self._send(thread, plan, request)
            return True
        self.past, self.after = plan, Position(thread.log.length)
        if plan.resume is not None:
            options = self._options(request, is_new=False)
            if not plan.resume:  # Decisions need no such check: each fits one call, once.
                options["talk"] = self._as_of(thread)
            resume = self.service.runs.resume
            self.after = await resume(self.caller, self.session_id, plan.resume, **options)
        return plan.resume is not None

    async def _send(self, thread: Thread, plan: NewPrompt, request: ClientRequest) -> None:
        chats, is_new = self.service.chats, not thread.log.length
        if plan.keep is not None or has_files(plan.said):
            await self.service.check_room(self.caller)
        try:
            said = await read_prompt(plan.said)
        except UsageError:
            await self._note_refused(plan, request)
            raise
        prompt = [*said, *request.context, *request.options.for_prompt()]
        options = self._options(request, is_new=True)
        talk = options["talk"] = self._as_of(thread)
        options["middleware"].append(Marker(plan.said[-1], request.attempt))
        if history := as_history(plan.history):
            options["history"] = history
        if is_new:
            await talk.save(DISABLED, [])  # As when the page makes a conversation.
        elif plan.keep is not None:
            await talk.rewind(to=plan.keep)
        try:
            self.after = await self.service.runs.send(self.caller, talk.id, prompt, **options)
        except SessionBusyError:
            raise
        except (UsageError, RefusedError) as error:
            if is_new:
                await self._delete_if_unused()
            if is_about_history(error):
                raise reworded(error, "An earlier message") from error
            raise
        except SessionError as error:
            if (await chats.find(self.caller, self.session_id)).status != "blocked":
                raise
            await self._note_refused(plan, request)
            raise RefusedError(400, str(error)) from error

    async def _note_refused(self, plan: NewPrompt, request: ClientRequest) -> None:
        """A chat goes on sending a refused message, which must not spoil every later one."""
        if request.is_chat:
            talk = self.service.chats.talk(self.caller, self.session_id)
            await talk.save(REFUSED, [each.version for each in plan.said])

    async def _delete_if_unused(self) -> None:
        with contextlib.suppress(SessionError):
            if (await self.service.chats.find(self.caller, self.session_id)).length == 1:
                await self.service.chats.talk(self.caller, self.session_id).delete()

    def _as_of(self, thread: Thread) -> Conversation:
        return self.service.chats.talk(self.caller, self.session_id).as_of(thread.log.length)

    def _options(self, request: ClientRequest, *, is_new: bool) -> dict[str, Any]:
        agent = describe(self.service.agent)
        return {
            "middleware": request.options.middleware(agent, self.session_id, is_new=is_new),
            "approve": request.options.approver(agent.approve),
        }

    async def _wait_for_end(self) -> None:
        thread = await self.thread()
        if not thread.running:
            return
        feed = self.service.runs.feed(self.session_id)
        batches = feed.batches(Position(thread.log.length), follow=True)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(STOPPING_SECONDS), contextlib.aclosing(batches):
                async for batch in batches:
                    if any(isinstance(event, ev.RunFinished) for _, event in batch.events):
                        return

    def _write_past(self, writer: Writer) -> None:
        if self.past is None:
            return
        writer.recall(self.past.seen)
        ends = [each for each in self.past.unseen if isinstance(each, ev.RunFinished)]
        for event in self.past.unseen:
            if isinstance(event, ev.RunFinished) and not (self.past.is_over and event is ends[-1]):
                writer.skip(event)
            elif writer.ending is None:
                writer.write(event)
        if self.past.is_over and writer.ending is None:
            writer.end(Ending("failed", "The run was interrupted. Send a new message."))

    async def _live(self, writer: Writer) -> AsyncGenerator[bytes, None]:
        batches = self.service.runs.feed(self.session_id).batches(self.after, follow=True)
        # A new prompt's run first closes the calls of the last, which are no part of its answer.
        has_begun, position = self.past is not None, self.after
        async with contextlib.aclosing(batches):
            async for events, *_ in batches:
                for _, event in events:
                    if has_begun:
                        writer.write(event)
                        if writer.ending is not None:
                            yield writer.take()
                            return
                    else:
                        has_begun = isinstance(event, ev.ModelRequest)
                if events:
                    position = events[-1][0]
                elif await self._is_over(position.logged):
                    break
                if frames := writer.take() or (b"" if events else b":\n\n"):
                    yield frames
        writer.end(Ending("failed", _INTERRUPTED))
        yield writer.take()

    async def _is_over(self, logged: int) -> bool:
        """Say whether no run will add to the events that have been read."""
        try:
            info = await self.service.chats.find(self.caller, self.session_id)
            if await self.service.runs.status(info) == "running":
                return False
            return (await self.service.chats.find(self.caller, self.session_id)).length <= logged
        except UnknownConversationError:
            return True

    async def _stop(self) -> None:
        """Stop the run that this request started, and never a later one."""
        with contextlib.suppress(SessionError):
            since = await self.service.chats.store.read(self.session_id, self.after.logged)
            if not any(isinstance(each, ev.RunFinished) for each in since):
                await self.service.runs.stop(self.caller, self.session_id)
