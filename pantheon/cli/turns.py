"""A terminal's conversations: finding one, its folder, and its turns."""

import contextlib
import os
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

from pantheon._jobs.front_ends import keep_jobs
from pantheon._launch.platforms import Choices, watching
from pantheon.agent import Agent, Conversation, Session, describe
from pantheon.cli import reporting
from pantheon.core.errors import UsageError
from pantheon.core.events import Event, ModelRequest, ModelWaiting, OwnKey, Rewound, Run, StateSaved
from pantheon.core.text import printable, well_formed
from pantheon.session.store import Store, is_delegated

_FOLDER = OwnKey("pantheon.folder")
_PAGE = 20


@contextlib.asynccontextmanager
async def open_for_command(agent: Agent, choices: Choices) -> AsyncIterator[None]:
    """Open an agent for a command that soon exits. A job that it makes is left for the chat."""
    async with agent, keep_jobs(agent, "cli", None, choices=choices, run=False):
        yield


async def take_turn(
    agent: Agent, prompt: str, session: str | None, watcher: Callable[[Event], object] | None
) -> Run:
    talk = agent.conversation(session)
    await note_folder(talk)
    if watcher is None:
        return await talk.run(prompt, on_event=_report_wait)
    return await talk.run(prompt, **watching(talk, watcher))


def _report_wait(event: Event) -> None:
    if isinstance(event, ModelWaiting) and (event.attempt or event.seconds):  # Others are logged.
        reporting.say(printable(str(event)))


async def is_stored(agent: Agent, id: str) -> bool:
    store = describe(agent).store
    return store is not None and id.isprintable() and await store.info(id) is not None


async def find_conversation(agent: Agent, start: str) -> Session:
    """Return the conversation whose id starts so, or with "" the latest of this folder."""
    store = describe(agent).store
    assert store is not None
    if not start:
        found = await _latest_here(agent)
    else:
        like = [start] if await is_stored(agent, start) else await _ids_from(store, start)
        found = [each for each in like if not await is_delegated(store, each)]
    if not found:
        which = f"with the id {start!r}" if start else "to resume in this folder"
        raise UsageError(f"There is no conversation {which}. In a chat, /sessions lists them.")
    if start and start not in found and len(found) > 1:
        raise UsageError(f"{len(found)} conversations start with {start!r}. Give more of the id.")
    return await agent.session(start if start in found else found[0])


async def note_folder(talk: Conversation[Any]) -> None:
    """Make the working folder the conversation's own, where `--resume` finds it."""
    if await talk.recall(_FOLDER) != _here():
        await talk.save(_FOLDER, _here())


def folder_of(session: Session) -> str | None:
    saved = (each for each in reversed(session.events) if isinstance(each, StateSaved))
    return next((each.value for each in saved if each.key == _FOLDER), None)


def is_here(session: Session) -> bool:
    return folder_of(session) == _here()


def turns_in(events: Iterable[Event]) -> list[list[Event]]:
    """Return the events of each turn that no rewind took back. Each starts with its prompt."""
    turns: list[list[Event]] = []
    for event in events:
        if isinstance(event, Rewound):
            del turns[event.to :]
        elif isinstance(event, ModelRequest):
            turns.append([event])
        elif turns:
            turns[-1].append(event)
    return turns


def _here() -> str:
    return well_formed(os.getcwd())


async def _latest_here(agent: Agent) -> list[str]:
    """If this folder has none, return the latest of those that were stored with no folder."""
    unplaced: list[str] = []
    after = None
    while page := await agent.sessions(limit=_PAGE if after else 1, after=after):
        for session in page:
            if is_here(session):
                return [session.id]
            if folder_of(session) is None:
                unplaced.append(session.id)
        after = page[-1].cursor
    return unplaced[:1]


async def _ids_from(store: Store, start: str) -> list[str]:
    from pantheon.session.sql_store import SqlStore

    if isinstance(store, SqlStore):
        return await store.ids_from(start)
    return [each.id for each in await store.sessions() if each.id.startswith(start)]
