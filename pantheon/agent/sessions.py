"""Looking at conversations, and forking, exporting and deleting them."""

import contextlib
import heapq
import io
import math
from dataclasses import field, replace

from pantheon._runtime.loops import uninterrupted
from pantheon.agent.logs import Logs, check_name
from pantheon.agent.resources import Resources
from pantheon.agent.waiting_prompts import waiting_prompt
from pantheon.core import events as ev
from pantheon.core.errors import FormatError, SessionError, UsageError
from pantheon.core.messages import Message, Usage
from pantheon.core.records import record
from pantheon.core.text import shorten
from pantheon.session.log import Log
from pantheon.session.store import Owner, SessionInfo, SessionStatus, parent_id

_PAGE = 500
_FORKED = "This conversation was copied while the call ran. Only the original has its result."


@record()
class Session:
    """A conversation as it stood when it was read.

    Attributes:
        id: Pass it as `session=` to go on.
        user: Whom it belongs to.
        title: The start of its first prompt.
        status: How its last run ended, or `running` if that has not ended or its process died.
        pending: The calls that wait for a decision.
        history: The messages that the model would be sent next.
        events: Its whole log.
        usage: What all of its runs cost.
        created: When it began, in seconds since the epoch.
        updated: When it last changed.
        parent_id: The conversation that delegated it, if one did.
        problem: In a list, why it cannot be read or resumed. It then counts as `failed`.
        cursor: In a list, what to pass as `after=` to get the ones that follow it.
    """

    id: str
    user: str | None
    title: str
    status: SessionStatus
    pending: list[ev.PendingCall]
    history: list[Message] = field(repr=False)
    events: list[ev.Event] = field(repr=False)
    usage: Usage = field(repr=False)
    created: float = field(repr=False)
    updated: float = field(repr=False)
    parent_id: str | None = field(default=None, repr=False)
    problem: str | None = field(default=None, repr=False)
    cursor: str = field(default="", repr=False, compare=False)

    @property
    def session_id(self) -> str:
        """The same as `id`, under the name that `Run` uses."""
        return self.id


def snapshot(log: Log) -> Session:
    events = list(log.events)
    first = next((each.prompt.text for each in events if isinstance(each, ev.ModelRequest)), "")
    return Session(
        id=log.id,
        user=log.user,
        title=shorten(" ".join(first[:500].split()), 80),
        status=log.status,
        pending=log.pending,
        history=list(log.history.messages),
        events=events,
        usage=sum((each.usage for each in events if isinstance(each, ev.RunFinished)), Usage()),
        created=log.created,
        updated=log.updated,
        parent_id=parent_id(log.id, events),
    )


async def listing(
    logs: Logs, user: Owner, status: str | None, after: str | None, limit: int | None
) -> list[Session]:
    """Return the conversations that match, last used first, without those of delegates."""
    if not (limit is None or isinstance(limit, int)):
        raise UsageError(f"`limit` is a count of conversations, not {limit!r:.80}.")
    found, position = list[Session](), None if after is None else _position(after)
    while len(found) != limit:
        wanted = limit - len(found) if limit and limit > 0 else _PAGE
        page = await logs.page(user, status, position, min(wanted, 2**31))
        for info in page:
            position = (info.updated, info.id)
            if (session := await _listed(logs, info)) and status in (None, session.status):
                found.append(replace(session, cursor=f"{info.updated!r} {info.id}"))
        if len(page) < wanted:
            break
    return found[:limit]


def _position(cursor: str) -> tuple[float, str]:
    updated, _, session_id = str(cursor).partition(" ")
    with contextlib.suppress(ValueError, UsageError):
        check_name("`after`", session_id)
        if math.isfinite(float(updated)):
            return float(updated), session_id
    raise UsageError(f"`after` takes the `cursor` of a listed conversation, not {cursor!r:.80}.")


async def _listed(logs: Logs, info: SessionInfo) -> Session | None:
    try:
        log = await logs.read(info.id)
    except FormatError as error:
        blank = snapshot(Log(info.id, info.user))
        return replace(
            blank, status="failed", created=info.created, updated=info.updated, problem=str(error)
        )
    except SessionError:
        if await logs.exists(info.id, info.user):
            raise
        return None  # It has just been deleted.
    session = snapshot(log)
    if session.status == "running" and not logs.active_run(info.id):
        waiting = waiting_prompt(log)
        if waiting and waiting.prompt is None:
            return replace(session, status="failed", problem="Its last prompt was not saved.")
    return session


async def fork(logs: Logs, original: Log, at: int | None) -> str:
    """Copy a conversation. Its open calls stay with the original, so none can run twice."""
    log = original if at is None else original.up_to(check_prompts("at", at, original))
    events = [*log.branch, *original.withdrawals_since(log)]
    if log.unanswered or log.status == "running":
        source = (events[-1].agent, log.id)
        results = log.results_for_open_calls(everything=True)
        if (active := logs.active_run(log.id)) and active.state and at is None:
            results = [
                replace(r, content=_FORKED) if r.call_id in log.started else r for r in results
            ]
        events += [ev.ToolFinished(*source, result) for result in results]
        events.append(ev.RunFinished(*source, "cancelled"))
    # A log with no events is no conversation, so a copy of the very start says that it is one.
    events = events or [ev.Rewound(original.events[0].agent if original.events else "", log.id, 0)]
    return await logs.create(log.user, events, dict(original.artifacts))


def check_prompts(name: str, count: object, log: Log) -> int:
    if isinstance(count, int) and not isinstance(count, bool) and 0 <= count <= log.prompts:
        return count
    raise UsageError(
        f"`{name}` is how many prompts to keep: from 0 to {log.prompts} in this conversation, "
        f"not {count!r:.80}."
    )


async def export(logs: Logs, session_id: str, user: str | None, full: bool) -> str:
    """Return a conversation as a trace, with those of the agents that it delegated to."""
    from pantheon.session.trace import Trace

    ids = await logs.descendants(session_id, user)
    every = [(await logs.read(each)).events for each in (session_id, *ids)]
    text = io.StringIO()
    trace = Trace(text, full=full)
    for event in heapq.merge(*every, key=lambda each: each.time):
        trace.write(event)
    trace.close()
    return text.getvalue()


async def delete(resources: Resources, logs: Logs, session_id: str, user: str | None) -> None:
    """Remove a conversation, and those of the agents that it delegated to, in one step."""
    async with contextlib.AsyncExitStack() as holds:

        async def hold(each: str) -> Log:
            return await holds.enter_async_context(logs.hold(each, user, run=True, load=False))

        held = [await hold(session_id)]  # Once it is held, it starts no more delegates.
        held += [await hold(each) for each in await logs.descendants(session_id, user)]
        for log in held:
            await resources.end(log.id)
        await uninterrupted(_remove(logs, held))


async def _remove(logs: Logs, held: list[Log]) -> None:
    if logs.store is not None:
        await logs.store.delete_all([log.id for log in held])
    for log in held:
        logs.note_deleted(log)
