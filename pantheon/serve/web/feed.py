"""One conversation's events as server-sent events, whichever worker runs it."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from time import monotonic
from typing import NamedTuple

from pantheon.core import events as ev
from pantheon.core.positions import Position, Update
from pantheon.serve.web.callers import Caller
from pantheon.serve.web.chats import Chats
from pantheon.serve.web.http import event_frame
from pantheon.serve.web.views import event_view

HEARTBEAT_SECONDS = 15.0
_LAST_EVENTS_SECONDS = 0.1


class Batch(NamedTuple):
    """Events in order, or none as a heartbeat.

    `caught_up` marks the end of the past, and later a run that is gone without a `run-end`.
    """

    events: list[tuple[Position, ev.Event]]
    caught_up: bool
    running: bool


class Streams:
    """Ends every open stream when the server stops."""

    def __init__(self) -> None:
        self._ends_at: float | None = None
        self._waiting: set[asyncio.Timeout] = set()

    def close(self) -> None:
        """Each stream first gets a moment to send what has been published."""
        if self._ends_at is None:
            self._ends_at = asyncio.get_running_loop().time() + _LAST_EVENTS_SECONDS
            for clock in self._waiting:
                clock.reschedule(self._ends_at)

    async def next(self, updates: AsyncGenerator[Update, None]) -> Update | None:
        try:
            async with asyncio.timeout_at(self._ends_at) as clock:
                self._waiting.add(clock)
                return await anext(updates, None)
        except TimeoutError:
            if not clock.expired():
                raise
            return None
        finally:
            self._waiting.discard(clock)


class Feed:
    """Gives a conversation's events to one reader."""

    def __init__(self, chats: Chats, session_id: str, streams: Streams) -> None:
        self._chats, self._id, self._streams = chats, session_id, streams

    async def read(
        self, after: Position, *, follow: bool, caller: Caller
    ) -> AsyncGenerator[bytes, None]:
        """Yield `batches` as server-sent events, with what the caller may see of each."""
        async with contextlib.aclosing(self.batches(after, follow=follow)) as batches:
            async for events, caught_up, running in batches:
                frames = [
                    f"id: {position}\n{event_frame(data)}"
                    for position, event in events
                    if (data := event_view(event, caller))
                ]
                if caught_up:
                    frames.append(event_frame({"event": "caught-up", "running": running}))
                yield "".join(frames or [":\n\n"]).encode()

    async def batches(self, after: Position, *, follow: bool) -> AsyncGenerator[Batch, None]:
        """Yield what came after a position, and then with `follow` what comes."""
        if (info := await self._chats.store.info(self._id)) is None:
            return
        talk = self._chats.talk(Caller(info.user), self._id)
        is_first, seems_running, sent = True, False, monotonic()
        async with contextlib.aclosing(talk.updates(str(after), follow=follow)) as updates:
            while (update := await self._streams.next(updates)) is not None:
                events, running = update
                for _, event in events:
                    if event.kind in ("run-start", "run-end") and event.session_id == self._id:
                        seems_running = event.kind == "run-start"
                caught_up = is_first or (seems_running and not running)
                if events or caught_up or monotonic() - sent >= HEARTBEAT_SECONDS:
                    yield Batch(events, caught_up, running)
                    sent = monotonic()
                if not follow:
                    return
                is_first, seems_running = False, running
