"""The one way that events enter a conversation's log."""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TypeAlias

from pantheon.core.events import Event
from pantheon.session.log import Log
from pantheon.session.store_client import StoreClient

Listener: TypeAlias = Callable[[Event], object]


class Journal:
    """Records one run's events: in the store first, then in memory, then for each listener.

    Attributes:
        source: The first two arguments of every event: the agent's name and the session id.
        events: What this run has recorded.
    """

    def __init__(
        self, agent: str, log: Log, store: StoreClient | None, listeners: Sequence[Listener]
    ) -> None:
        self.source = (agent, log.id)
        self.log = log
        self.events: list[Event] = []
        self._store, self.listeners = store, listeners
        self._held: list[Event] = []

    @contextlib.asynccontextmanager
    async def with_next(self, event: Event) -> AsyncIterator[None]:
        """Record an event in one transaction with the block's first, or else at the block's end.

        Until then it is not in the log either, so the block must come to that without waiting.
        """
        self._held = [event]
        try:
            yield
        finally:
            if self._held:
                await self.record_all(())

    async def record(self, event: Event) -> None:
        if self._store is None and not self._held:
            self._publish(event)
        else:
            await self.record_all([event])

    async def record_all(self, events: Sequence[Event]) -> None:
        """Record events in one transaction, if the store has those."""
        events, self._held = [*self._held, *events], []
        if self._store is not None:
            await self._store.commit(events, self._publish)
            return
        for event in events:
            self._publish(event)

    async def keep_artifact(self, name: str, text: str) -> None:
        self.log.keep_artifact(name, text)
        if self._store is not None:
            await self._store.save_artifact(self.log.id, name, text)

    def _publish(self, event: Event) -> None:
        self.log.apply(event, live=True)
        self.events.append(event)
        for listener in self.listeners:
            listener(event)
