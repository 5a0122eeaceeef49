"""The seam between an agent and the place where its conversations are kept."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from types import EllipsisType
from typing import Literal, Protocol, TypeAlias

from pantheon.core.errors import FormatError
from pantheon.core.events import Event, RunStarted
from pantheon.core.records import record

SessionStatus: TypeAlias = Literal[
    "running", "done", "paused", "limit", "blocked", "cancelled", "failed"
]

ARTIFACT_CHARS_PER_SESSION = 20_000_000

DELEGATED = "/delegated/"
"""Joins a session id to the id of a call, to name the conversation of that call's delegate."""

Owner: TypeAlias = str | EllipsisType | None
"""A filter by user. None is a user like any other, so `...` stands for anyone."""

holder: ContextVar[object] = ContextVar("holder", default=None)
"""Tells apart the agents that share a store, so that none writes under another's hold."""


@record()
class SessionInfo:
    """A store's record of one conversation.

    Attributes:
        id: The session id.
        agent: The name of the agent that began it.
        user: Whom it belongs to.
        status: How its last run ended: `running` if it has not, `done` if there was none.
        created: When it began, in seconds since the epoch.
        updated: When its last event was added.
        length: How many events it holds.
    """

    id: str
    agent: str
    user: str | None
    status: SessionStatus
    created: float
    updated: float
    length: int


class Store(Protocol):
    """Append-only event logs. One instance serves many runs, on any event loop."""

    async def acquire(self, session_id: str, *, agent: str, user: str | None) -> SessionInfo:
        """Take sole hold of a conversation, creating it if it is new.

        The hold lasts until `release`, or until this process dies.

        Raises:
            SessionRefusedError: It belongs to another user. None is a user like any other.
            SessionBusyError: It is held, by this process or another.
        """

    async def release(self, session_id: str) -> None:
        """Give up the hold."""

    async def append(self, event: Event) -> None:
        """Add an event to its held conversation. Once this returns, it survives a crash.

        Calls for one conversation may overlap, and must return in the order that they were stored.
        """

    async def read(self, session_id: str, start: int = 0) -> list[Event]:
        """Return the events from position `start` on. An unknown conversation has none."""

    async def info(self, session_id: str) -> SessionInfo | None:
        """Return a conversation's record, or None if it is unknown."""

    async def sessions(
        self, *, user: str | None = None, status: str | None = None
    ) -> list[SessionInfo]:
        """Return the conversations that match the filters given, last updated first."""

    async def save_artifact(self, session_id: str, name: str, text: str) -> None:
        """Keep a long result. Past ARTIFACT_CHARS_PER_SESSION, the oldest ones go."""

    async def artifacts(self, session_id: str) -> dict[str, str]:
        """Return a conversation's long results by name, oldest first."""

    async def delete(self, session_id: str) -> None:
        """Remove a held conversation with its artifacts. It must still be released."""

    async def close(self) -> None:
        """Release connections and holds. A later call opens new connections."""


class OptionalAbilities(Protocol):
    """What a store's class may add. Without one, Pantheon does the same work in several steps.

    Without `listen`, a run can be reached only through the agent that holds it.
    """

    async def append_all(self, events: Sequence[Event], artifacts: Mapping[str, str]) -> None:
        """Add one or more events, and artifacts, to one held conversation: all of it or none."""

    async def delete_all(self, session_ids: Sequence[str]) -> None:
        """Remove a held conversation and its held delegates: all of them or none."""

    async def page(
        self, *, user: Owner, status: str | None, after: tuple[float, str] | None, limit: int
    ) -> list[SessionInfo]:
        """Return up to `limit` conversations, last updated first and then by id.

        Empty ones and those of delegates are left out. `after` is the `updated` and `id` of the
        last one on the page before.
        """

    async def count(self, *, user: Owner) -> int:
        """Return how many conversations the pages hold."""

    async def delegates(self, session_id: str) -> list[str]:
        """Return the ids of the conversations that this one delegated directly."""

    async def infos(self, session_ids: Sequence[str]) -> list[SessionInfo]:
        """Return the records of those conversations that exist, in any order."""

    async def held(self, session_ids: Sequence[str]) -> set[str]:
        """Return those that anyone holds, in this process or another. Take no hold to find out."""

    def listen(self, receive: Callable[[str], object]) -> str:
        """Begin to pass messages to `receive`, on any thread, and return this listener's address.

        Do not wait until it is connected. It is called for every run, so a repeat must be quick
        and change nothing. Keep `receive` in a `WeakSet`, and stop at `close`. Receivers may
        share an address. It needs `send` and `held` too.
        """

    async def send(self, text: str, *, to: str | None = None) -> None:
        """Send one line of ASCII, of any length, to an address, or by default to every listener.

        A sender's messages arrive whole and in order. One may be lost, as when a connection is.
        """


def parent_id(session_id: str, log: Sequence[Event]) -> str | None:
    """Return the conversation that delegated this one. Ids can be forged, so check the log."""
    began_by_a_call = log and isinstance(log[0], RunStarted) and log[0].parent
    return (session_id.rpartition(DELEGATED)[0] or None) if began_by_a_call else None


async def is_delegated(store: Store, session_id: str) -> bool:
    try:
        return DELEGATED in session_id and bool(parent_id(session_id, await store.read(session_id)))
    except FormatError:  # It is damaged, so the id is all that there is to go by.
        return True
