"""Following a conversation, whichever process runs it.

The store is the truth, and memory and messages are shortcuts. A reader that comes late, falls
behind or misses a message goes back to the store, and positions put what it finds in order.
A process tells its peers what it follows, so a run that nobody follows sends nothing.
"""

import asyncio
import contextlib
import contextvars
import logging
import threading
from collections.abc import AsyncGenerator, Iterator, Mapping
from time import monotonic
from typing import Any, TypeAlias

from pantheon.agent.live import BEGINS_A_STEP, Live, Reader
from pantheon.agent.peers import Peers
from pantheon.agent.slots import Slot, refused
from pantheon.core import events as ev
from pantheon.core.positions import Position, Update
from pantheon.session.log import Log
from pantheon.session.store_client import StoreClient

logger = logging.getLogger("pantheon")

LOOK_SECONDS = 2.0
"""How often a process says what it follows, and looks in the store for what it was not told."""

_WATCH_SECONDS = 20
_GREETING_SECONDS = 5
_NOTHING = Position(-1)

Key: TypeAlias = tuple[str, str | None]
"""A conversation's id and its user. So a reader who names another user is sent nothing."""


class Following:
    """The readers of one agent's conversations, here and in the peers that watch its runs."""

    def __init__(
        self, slots: Mapping[str, Slot], store: StoreClient | None, peers: Peers | None
    ) -> None:
        self._slots, self._store, self._peers = slots, store, peers
        self._lock = threading.RLock()  # A reader that is collected leaves, even under the lock.
        self._lives: dict[Key, Live] = {}
        self._watchers: dict[Key, dict[str, float]] = {}
        self._watching: set[Key] = set()
        self._lookers: dict[asyncio.AbstractEventLoop, tuple[int, asyncio.Task[None]]] = {}
        if peers is not None:
            peers.handle(watch=self._on_watch, unwatch=self._on_unwatch, step=self._on_step)
            peers.handle(event=self._on_event, released=self._on_released)

    def is_followed(self, log: Log) -> bool:
        key = (log.id, log.user)
        return key in self._watchers or bool((live := self._lives.get(key)) and live.readers)

    def publish(self, log: Log, event: ev.Event) -> None:
        """Pass on an event that was just logged, or that is only shown."""
        if not (self._lives or self._watchers or self._store):
            return
        key, is_logged = (log.id, log.user), ev.is_logged(event, log.id)
        if key not in self._lives and key not in self._watchers and (is_logged or not self._store):
            return
        length = self._length(log)
        with self._lock:
            if not ((slot := self._slots.get(log.id)) and slot.holders and slot.log is log):
                return  # A tool has outlived its run.
            live = self._lives.get(key) or self._lives.setdefault(key, Live())
            before = max(live.last, Position(length - is_logged))
            position = Position(length) if is_logged else Position(before[0], before[1] + 1)
            live.is_elsewhere, live.exists = False, True
            live.add(position, event)
            if key in self._watchers:
                self._tell_watchers(key, "event", before, position, event.to_json())

    def release(self, log: Log, *, is_last: bool, had_hold: bool) -> None:
        """Note that a use of a conversation has ended. With `is_last`, no other goes on here."""
        key = (log.id, log.user)
        if key not in self._lives and key not in self._watchers:
            return
        with self._lock:
            if is_last and had_hold and log.length:
                self._tell_watchers(key, "released", log.length)
            if live := self._lives.get(key):
                live.wake()
                if is_last and not live.readers:
                    del self._lives[key]

    def note_deleted(self, log: Log) -> None:
        with self._lock:
            self._tell_watchers((log.id, log.user), "released", None)
            self._end_deleted((log.id, log.user))

    async def follow(
        self, key: Key, after: Position, *, forever: bool
    ) -> AsyncGenerator[Update, None]:
        """Yield all that came after a position, and then what comes, or nothing now and then."""
        with self._reading(key) as (live, reader):
            await asyncio.sleep(0)  # A run that was started as a task just now gets to begin.
            await self._find_the_end(key, live, reader, forever)
            events: list[tuple[Position, ev.Event]] = []
            while True:
                with self._lock:
                    due, reader.waiting = reader.waiting, {}
                    length, (is_running, goes_on) = live.last.logged, self._progress(key, live)
                after, is_whole = _take(due, after, events)
                if not (is_whole and after.logged >= length) and not live.is_deleted:
                    stored = await self._read(key, after.logged, length)
                    due |= {Position(n): each for n, each in enumerate(stored, after.logged + 1)}
                    after, _ = _take(due, after, events)
                yield Update(events, is_running)
                if not reader.waiting and (live.is_deleted or not (forever or goes_on)):
                    return
                events = []
                await reader.sleep()

    def _length(self, log: Log) -> int:
        return len(log.events) if self._store is None else log.length

    def _held_log(self, key: Key) -> Log | None:
        """Return the log if the one in memory is sure to be the latest."""
        slot = self._slots.get(key[0])
        is_current = slot and (self._store is None or (slot.leases and slot.is_loaded))
        return slot.log if slot and is_current and slot.log.user == key[1] else None

    def _progress(self, key: Key, live: Live) -> tuple[bool, bool]:
        """Say whether a run is in progress, and whether one is at least starting or ending."""
        if (slot := self._slots.get(key[0])) is None or slot.run is None:
            return live.is_elsewhere, live.is_elsewhere
        is_here = slot.run.state is not None and slot.log.status == "running"
        return is_here or live.is_elsewhere, True

    async def _read(self, key: Key, start: int, stop: int) -> list[ev.Event]:
        if (log := self._held_log(key)) and len(log.events) == self._length(log):
            return log.events[start:stop]
        if self._store is None:
            return []
        return (await self._store.read(key[0], start))[: max(stop - start, 0)]

    @contextlib.contextmanager
    def _reading(self, key: Key) -> Iterator[tuple[Live, Reader]]:
        loop = asyncio.get_running_loop()
        with self._lock:
            live = self._lives.setdefault(key, Live())
            live.readers = [*live.readers, reader := Reader(live.step())]
            count, looker = self._lookers.get(loop) or (0, self._start_looking(loop))
            self._lookers[loop] = (count + 1, looker)
        try:
            yield live, reader
        finally:
            with self._lock:
                count, looker = self._lookers.pop(loop)
                if count > 1:
                    self._lookers[loop] = (count - 1, looker)
                elif not loop.is_closed():
                    looker.cancel()
                live.readers = [each for each in live.readers if each is not reader]
                if not live.readers and self._lives.get(key) is live:
                    self._forget(key)

    def _forget(self, key: Key) -> None:
        if self._peers is not None and key in self._watching:
            self._watching.remove(key)
            self._peers.post(None, "unwatch", *key)
        if not ((slot := self._slots.get(key[0])) and slot.holders and self._held_log(key)):
            del self._lives[key]

    def _end_deleted(self, key: Key) -> None:
        """End the readers. Any that come later follow whatever next has this id."""
        self._watching.discard(key)
        if live := self._lives.pop(key, None):
            live.is_deleted, live.is_elsewhere = True, False
            live.wake()

    async def _find_the_end(self, key: Key, live: Live, reader: Reader, forever: bool) -> None:
        """Check the owner, and learn how far the conversation has come."""
        if forever:
            self._watch(key)
        store, slot = self._store, self._slots.get(key[0])
        info = await store.info(key[0]) if store and not self._held_log(key) else None
        if log := self._held_log(key):
            with self._lock:
                live.exists |= bool(log.length)
                live.last = max(live.last, Position(self._length(log)))
        elif store is None or info is None:
            if slot and (store is None or slot.run) and slot.log.user != key[1]:
                raise refused(key[0])
        elif info.user != key[1]:
            raise refused(key[0])
        else:
            is_alive = bool(await store.in_progress([info]))
            if is_alive and not self._held_log(key):
                await self._greet(key, live, reader, info.length)
            with self._lock:
                live.exists |= bool(info.length)
                if not self._held_log(key):
                    self._catch_up(live, info.length, is_alive)
                elif log := self._held_log(key):
                    live.last = max(live.last, Position(log.length))

    async def _greet(self, key: Key, live: Live, reader: Reader, length: int) -> None:
        """Wait until the holder has sent its step, since the log alone would skip part of it."""
        if self._peers is not None:
            self._watch(key, afresh=not live.is_whole)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_GREETING_SECONDS):
                    while not (live.is_deleted or (live.is_whole and live.last.logged >= length)):
                        await reader.sleep()

    def _watch(self, key: Key, *, afresh: bool = False) -> None:
        if self._peers is not None and (afresh or key not in self._watching):
            self._peers.listen()
            self._watching.add(key)
            self._peers.post(None, "watch", [(*key, _NOTHING)], False)

    def _catch_up(self, live: Live, length: int, is_alive: bool) -> None:
        """Go by what the store said, unless the holder has said something newer."""
        if length > live.last.logged or (length == live.last.logged and not is_alive):
            live.is_whole, live.is_elsewhere = False, is_alive
            live.drop_step()
            live.reach(length)
        elif length == live.last.logged and not live.is_whole:
            live.is_elsewhere = True

    def _awaits_holder(self, live: Live, length: int) -> bool:
        """Give the holder time to mend a gap. Going by the log would skip pieces of its reply."""
        if self._peers is None or length <= live.last.logged:
            return False
        if live.is_whole or live.behind_since is None:
            live.behind_since = monotonic()
        live.is_whole, live.is_elsewhere = False, True
        return monotonic() - live.behind_since < _GREETING_SECONDS

    def _start_looking(self, loop: asyncio.AbstractEventLoop) -> "asyncio.Task[None]":
        async def look() -> None:
            while True:
                await asyncio.sleep(LOOK_SECONDS)
                try:
                    await self._look(loop)
                except Exception as error:  # The readers outlast a store that is away for a while.
                    logger.info("The store could not be looked at. %s", error)

        return loop.create_task(look(), context=contextvars.Context())

    async def _look(self, loop: asyncio.AbstractEventLoop) -> None:
        """Find lost messages and dead holders, with one query for all of a loop's readers."""
        with self._lock:
            lives = {k: v for k, v in self._lives.items() if any(r.loop is loop for r in v.readers)}
            for live in lives.values():
                live.wake()
            quiet = {k: v for k, v in lives.items() if not (v.has_news or self._held_log(k))}
            for live in lives.values():
                live.has_news = False
            # The latest message may have been lost, with none after it to show the gap.
            known = {k: v.last if v.is_whole else _NOTHING for k, v in quiet.items()}
            watched = [(*key, known.get(key)) for key in lives if key in self._watching]
            if self._peers is not None and watched:
                self._peers.post(None, "watch", watched, True)
        if self._store is None or not quiet:
            return
        existed = {key for key, live in quiet.items() if live.exists}
        infos = {(i.id, i.user): i for i in await self._store.infos([key[0] for key in quiet])}
        alive = await self._store.in_progress(list(infos.values()))
        with self._lock:
            for key, live in quiet.items():
                if live.has_news or self._held_log(key) or self._lives.get(key) is not live:
                    continue
                if info := infos.get(key):
                    live.exists |= bool(info.length)
                    if info.id not in alive or not self._awaits_holder(live, info.length):
                        self._catch_up(live, info.length, info.id in alive)
                    if live.is_elsewhere and not live.is_whole:
                        self._watch(key, afresh=True)
                elif key in existed:
                    self._end_deleted(key)

    # What a holder does for the peers that watch it.

    def _tell_watchers(self, key: Key, kind: str, *message: Any) -> None:
        for peer, until in list(self._watchers.get(key, {}).items()):
            if until < monotonic():
                self._on_unwatch(peer, *key)
            elif self._peers is not None:
                self._peers.post(peer, kind, *key, *message, may_wait=kind == "event")

    def _on_watch(self, peer: str, watched: list[Any], is_renewal: bool) -> None:
        """Each comes with how far the peer has got, or None if it is keeping up."""
        assert self._peers is not None
        with self._lock:
            now = monotonic()
            for session_id, user, known in watched:
                key = (session_id, user)
                watchers = self._watchers.setdefault(key, {})
                is_new, watchers[peer] = peer not in watchers, now + _WATCH_SECONDS
                if (known or is_new) and (log := self._held_log(key)):
                    live = self._lives.get(key) or Live()
                    last = live.last if live.last.logged else Position(log.length)
                    if not is_new and tuple(known) == last:
                        continue
                    step = [(at, each.to_json()) for at, each in sorted(live.step().items())]
                    is_running = self._progress(key, Live())[0]
                    self._peers.post(peer, "step", *key, last, step, is_running)
            if is_renewal:  # Forget what dead peers watched.
                for key in [k for k, v in self._watchers.items() if max(v.values()) < now]:
                    del self._watchers[key]

    def _on_unwatch(self, peer: str, session_id: str, user: str | None) -> None:
        with self._lock:
            watchers = self._watchers.get((session_id, user), {})
            if watchers.pop(peer, None) and not watchers:
                del self._watchers[session_id, user]

    # What a watcher does with the holder's messages.

    def _heard(self, session_id: str, user: str | None) -> Live | None:
        key = (session_id, user)
        live = None if self._held_log(key) or key not in self._watching else self._lives.get(key)
        if live is not None:
            live.has_news = True
        return live

    def _on_step(
        self, _: str, session_id: str, user: str | None, last: Any, step: Any, is_running: bool
    ) -> None:
        events = [(Position(*at), ev.event_from_json(data)) for at, data in step]
        with self._lock:
            if (live := self._heard(session_id, user)) and Position(*last) >= live.last:
                live.drop_step()
                for position, event in events:
                    live.add(position, event)
                live.last, live.is_whole, live.is_elsewhere = Position(*last), True, is_running
                live.behind_since = None
                live.wake()

    def _on_event(
        self, _: str, session_id: str, user: str | None, before: Any, at: Any, data: Any
    ) -> None:
        position, event = Position(*at), ev.event_from_json(data)
        with self._lock:
            if (live := self._heard(session_id, user)) is None or position <= live.last:
                return
            begins_a_step = not position.streamed and isinstance(event, BEGINS_A_STEP)
            if begins_a_step or (live.is_whole and tuple(before) == live.last):
                live.is_whole, live.exists, live.behind_since = True, True, None
                if begins_a_step:
                    live.is_elsewhere = not isinstance(event, ev.RunFinished)
                live.add(position, event)
            elif live.is_whole:  # A reply must never be shown with a piece missing.
                live.is_whole = False
                self._watch((session_id, user), afresh=True)
            else:
                live.has_news = False  # It was of no use, so the store must still be looked at.

    def _on_released(self, _: str, session_id: str, user: str | None, length: int | None) -> None:
        with self._lock:
            if (live := self._heard(session_id, user)) is None:
                return
            if length is None:
                self._end_deleted((session_id, user))
            elif length >= live.last.logged:
                self._catch_up(live, length, is_alive=False)
                live.is_whole = live.exists = True


def _take(
    due: Mapping[Position, ev.Event], after: Position, events: list[tuple[Position, ev.Event]]
) -> tuple[Position, bool]:
    """Add what follows `after` without a gap. Return how far that is, and whether it was all."""
    for position in sorted(due):
        if position > after:
            if position.logged - (not position.streamed) > after.logged:
                return after, False
            events.append((position, due[position]))
            after = position
    return after, True
