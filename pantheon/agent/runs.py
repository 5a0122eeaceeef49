"""A run from start to finish: taking hold of its conversation, and leaving it valid."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Mapping
from dataclasses import replace
from typing import Any, cast

from pantheon._runtime.loops import uninterrupted
from pantheon.agent import background, handoffs
from pantheon.agent.access import Access
from pantheon.agent.answers import Answers, json_or_text
from pantheon.agent.histories import history_event, require_fresh
from pantheon.agent.loop import Stop, converse
from pantheon.agent.origin import RunOrigin
from pantheon.agent.pricing import require_prices
from pantheon.agent.prompts import make_history, make_prompt
from pantheon.agent.settings import LIMITS, RunOptions, Settings
from pantheon.agent.state import RunRequest, RunState
from pantheon.agent.waiting_prompts import (
    WaitingPrompt,
    event_that_keeps,
    text_to_keep,
    waiting_prompt,
)
from pantheon.core import events as ev
from pantheon.core.errors import (
    Blocked,
    ModelError,
    OutputError,
    OvertakenError,
    SessionError,
    UsageError,
    did_you_mean,
)
from pantheon.core.messages import Message, Prompt, Reply, Thinking, ToolResult
from pantheon.core.text import shorten, well_formed
from pantheon.pipeline.approval import decision_event
from pantheon.pipeline.budget import LimitReachedError
from pantheon.pipeline.calls import calling_run
from pantheon.pipeline.handles import checked_objects
from pantheon.pipeline.invocation import being_cancelled
from pantheon.pipeline.policy import Decision
from pantheon.pipeline.rendering import as_json
from pantheon.session.journal import Listener
from pantheon.session.store import parent_id
from pantheon.toolset.saved import find_values

logger = logging.getLogger("pantheon")

_PROGRESS_BACKLOG = 1000


async def execute(request: RunRequest) -> ev.Run:
    if being_cancelled():  # Calls would take a cancel that this task has caught for a new one.
        return await asyncio.create_task(execute(request))
    prompt = None if request.decisions is not None else await make_prompt(request.prompt)
    earlier = request.options.get("history")
    history = [] if earlier is None else await make_history(earlier)
    given = request.options.get("objects")
    objects = {} if given is None else checked_objects(given)
    state, one_off = None, request.one_off
    try:
        async with holding(request, run=True) as state:
            # A one-off run that paused is still one when it is resumed.
            one_off = state.log.one_off = one_off or (prompt is None and state.log.one_off)
            if state.budget.limits_cost:
                await require_prices(state)
            state.answers = Answers(state.settings.output, state.settings.output_validator)
            return await _run(state, prompt, history, objects)
    finally:
        if state is not None and one_off and not state.log.pending:
            if state.first.toolbox.attachments:
                for toolbox in (state.first.toolbox, *state.first.resources.twins()):
                    await uninterrupted(toolbox.end(request.session_id))
            state.settings.resources.objects.release(request.session_id, linger=True)
            state.settings.logs.retire(request.session_id)


@contextlib.asynccontextmanager
async def holding(request: RunRequest, *, run: bool) -> AsyncIterator[RunState]:
    """Hold a conversation, for a run or for calls that a program makes."""
    settings, caller = _settings_and_caller(request)
    resources, logs, session_id = settings.resources, settings.logs, request.session_id
    await resources.release_finished()
    async with logs.hold(session_id, request.user, run=run, seconds=settings.max_seconds) as log:
        if run and request.as_of is not None and log.has_moved(request.as_of, bool(logs.store)):
            raise OvertakenError("Another request came first. Send this one again.")
        if request.decisions is not None and log.limits:
            given = {k: v for k, v in request.options.items() if v is not None}
            request = replace(request, options=cast("RunOptions", log.limits | given))
            settings, caller = _settings_and_caller(request)
        state = RunState(request, settings, log, caller, Access)
        if run and (active := logs.active_run(session_id)):
            active.state, state.stopped = state, active.stop_wanted
            state.arriving = active.arriving
        resources.active.append(session_id)
        token, outer_values = calling_run.set(None), find_values.set(state.values)
        try:
            if log.transfers:
                handoffs.follow(state)
            yield state
        except asyncio.CancelledError:
            state.budget.cancelled = True
            raise
        finally:
            calling_run.reset(token)
            find_values.reset(outer_values)
            state.is_open, state.budget.finished = False, not state.budget.cancelled
            resources.active.remove(session_id)
            has_state = resources.objects.touch(session_id) or settings.toolbox.attachments
            if (not log.one_off or log.pending) and (has_state or logs.store):
                for toolbox in (settings.toolbox, *resources.twins()):
                    toolbox.touch(log)
                resources.watch_for_idleness()


async def stream(
    start: Callable[[Listener], Coroutine[Any, Any, object]],
) -> AsyncGenerator[ev.Event, None]:
    """Yield what a run gives its watcher. Closing the generator cancels the run."""
    loop = asyncio.get_running_loop()
    waiting: deque[ev.Event] = deque()  # It costs less for each piece than an asyncio.Queue.
    woken = loop.create_future()

    def wake(_: object = None) -> None:
        if not woken.done():
            woken.set_result(None)

    def watch(event: ev.Event) -> None:
        # A tool that prints without end must not fill memory while the reader is slow.
        if len(waiting) < _PROGRESS_BACKLOG or not isinstance(event, ev.ToolProgress):
            waiting.append(event)
            wake()

    task = loop.create_task(start(watch))
    task.add_done_callback(wake)
    try:
        while waiting or not task.done():
            if not waiting:
                await (woken := asyncio.Future(loop=loop))
                continue
            if (event := waiting.popleft()).kind == "run-end":
                await asyncio.wait([task])  # So that the reader can start the next run at once.
                yield event
                break  # It is the last, even if a `save` came just after it.
            yield event
        task.result()
    finally:
        task.cancel()
        await uninterrupted(asyncio.wait([task]))
        if not task.cancelled():
            task.exception()


def _settings_and_caller(request: RunRequest) -> tuple[Settings, RunState | None]:
    settings = request.settings.with_options(request.options, request.deps)
    if (caller := request.delegator) is not None:
        settings = settings.delegated_from(caller.settings)
        # Only a call that the model made can be taken up again after a pause.
        waits = request.in_background or request.call_id in caller.log.unanswered
        return settings if waits else replace(settings, may_pause=False), caller
    calling = calling_run.get()
    if calling and (caller := calling.state()) and (caller.is_open or calling.cancelled):
        return settings.called_from(caller.settings), caller
    return settings, None


async def _run(
    state: RunState, prompt: Prompt | None, history: list[Message], objects: Mapping[str, Any]
) -> ev.Run:
    journal, log, guards = state.journal, state.log, state.settings.run_guards
    decisions, is_screened = [], False
    kept: tuple[str, ...] | None = None
    opening: list[ev.Event] = []
    if history:  # It is logged with the prompt, so neither can be resumed without the other.
        require_fresh(state, has_prompt=prompt is not None)
        kept = ()
    elif prompt is not None:
        kept = text_to_keep(prompt, needs_screening=bool(state.middleware.prompt))
    else:
        waiting = waiting_prompt(log)
        decisions = decision_events(state, state.request.decisions or {}, waiting)
        if waiting is not None:
            prompt, is_screened = waiting.prompt, waiting.is_screened
        require_guards(state)
        guards = tuple(dict.fromkeys((*log.guards, *guards)))
    calls, unlogged = list(log.unanswered), None
    options: Mapping[str, Any] = state.request.options
    limits = tuple((k, options[k]) for k in options if k in LIMITS and options[k] is not None)
    clock = asyncio.timeout(None)
    start = ev.RunStarted(*journal.source, log.user, state.request.call_id, guards, limits, kept)
    try:
        await journal.record(start)
        if calls:
            _tell_traces(state, calls)
        async with clock:
            await _start_clock(state, clock)
            await _close_calls(state, everything=prompt is not None, deny=True)
            if log.transfers:
                handoffs.follow(state)
            if history:
                opening.append(await history_event(state, history))
            if is_screened:
                unlogged = prompt
            elif prompt is not None:
                unlogged = await state.middleware.screen(state.ctx, prompt)
                if not (kept or history) and _setup_may_be_slow(state):
                    await journal.record(event_that_keeps(journal.source, unlogged))
            await state.give(objects, unlogged)
            # After a reply with no calls, no toolset is needed unless the model is asked again.
            if unlogged or log.unanswered or not isinstance(log.history.messages[-1], Reply):
                await state.prepare()
            if decisions:
                async with log.deciding:  # One may have been made meanwhile, and it stands.
                    for decision in decisions:
                        if decision.call_id not in log.decisions:
                            await journal.record(decision)
            state.resumed = unlogged is None
            if unlogged is not None:
                asked, unlogged = ev.ModelRequest(*journal.source, unlogged), None
                await (journal.record_all([*opening, asked]) if opening else journal.record(asked))
            stop = await converse(state)
    except BaseException as error:
        state.clock, state.is_ending = None, True
        if (cut_short := _stop_for(state, error, clock)) is None:
            await uninterrupted(_abort(state, start, error))
            raise
        stop = cut_short
        try:
            await uninterrupted(_wind_up(state, everything=True))
            if unlogged is not None and stop.status == "limit":  # `resume` must find the prompt.
                await journal.record_all([*opening, ev.ModelRequest(*journal.source, unlogged)])
        except asyncio.CancelledError as cancel:
            await uninterrupted(_abort(state, start, cancel))
            raise
    state.clock, state.is_ending = None, True
    typed = state.answers.typed is not None
    run = _summed_up(state, stop, calls, typed=typed)
    answer = as_json(stop.output) if typed else stop.result and json_or_text(stop.result)
    shown = state.unfinished.kept(run.status)
    ending = (run.status, run.content, run.usage, run.reason, run, answer, shown)
    await journal.record(end := ev.RunFinished(*(journal.source + ending)))
    # The event holds the run, so neither the run nor its state keeps it: a cycle delays freeing.
    run.events.append(replace(end, run=None))
    journal.events.clear()
    object.__setattr__(run, "_export", RunOrigin(state.first, log))
    return run


def _setup_may_be_slow(state: RunState) -> bool:
    """Say whether a stored conversation has toolsets to start, such as an MCP server."""
    toolbox = state.settings.toolbox
    is_stored = state.settings.logs.store is not None
    return is_stored and bool(toolbox.attachments) and not toolbox.is_open_for(state.log.id)


async def _start_clock(state: RunState, clock: asyncio.Timeout) -> None:
    state.clock = clock
    if state.stopped:
        state.stop()
        await asyncio.sleep(1)  # The clock cuts this short.
    elif (seconds := state.budget.seconds_left()) is not None:
        clock.reschedule(state.loop.time() + seconds)


def _stop_for(state: RunState, error: BaseException, clock: asyncio.Timeout) -> Stop | None:
    """Return the ending that an exception stands for, or None if it is a failure or a cancel."""
    if isinstance(error, Blocked):
        state.budget.block(error.reason)
        return Stop("blocked", well_formed(error.reason))
    if isinstance(error, TimeoutError) and clock.expired():
        state.budget.cancelled = True
        if state.stopped:
            return Stop("cancelled")
        error = state.budget.out_of_time()
    if isinstance(error, LimitReachedError):
        return Stop("limit" if error.limit else "cancelled", str(error), error.limit)
    return None


def require_guards(state: RunState, kind: str = "") -> None:
    """Raise if a guard that the last run was given, of any kind or of one, is not here now."""
    earlier = [each for each in state.log.guards if each.startswith(kind)]
    if lacking := [each for each in earlier if each not in state.settings.guard_labels()]:
        raise SessionError(
            f"The last run of the conversation {state.log.id!r} was given the "
            f"{shorten(' and the '.join(lacking), 500)}. Pass the same `policy=` and `middleware=` "
            "to go on with it, or send a new prompt."
        )


def _tell_traces(state: RunState, calls: list[str]) -> None:
    """Say which calls the run takes over, since a trace's default view has no ids to go by."""
    reply = state.log.history.messages[-1]
    assert isinstance(reply, Reply)
    for trace in state.settings.traces:
        trace.expect(state.log.id, reply, calls)


def decision_events(
    state: RunState, given: Mapping[str, Decision], waiting: WaitingPrompt | None = None
) -> list[ev.ApprovalDecided]:
    log = state.log
    pending = {} if waiting else {call.id: call for call in log.pending}  # A prompt denies them.
    if not isinstance(given, Mapping):
        raise UsageError("`decisions` maps call ids to decisions, as in {run.pending[0].id: True}.")
    if waiting and waiting.prompt is None:
        raise SessionError(
            f"The conversation {log.id!r} has nothing to resume: its last run ended before the "
            "prompt was saved. Send the prompt again."
        )
    if not (log.history.messages or waiting):
        raise SessionError(f"The conversation {log.id!r} has nothing to resume.")
    if state.request.delegator is None and (parent := parent_id(log.id, log.events)):
        raise SessionError(f"The conversation {log.id!r} is a delegate's. Resume {parent!r}.")
    for call_id in given.keys() - pending.keys():
        advice = f"These are: {', '.join(pending)}." if pending else "It may be decided already."
        raise SessionError(
            f"No call {call_id!r} is pending in the conversation {log.id!r}."
            + (did_you_mean(str(call_id), pending) or f" {advice}")
        )
    return [decision_event(state.journal, pending[k], given[k]) for k in pending if k in given]


async def _close_calls(state: RunState, *, everything: bool, deny: bool = False) -> None:
    for result in state.log.results_for_open_calls(everything=everything, deny=deny):
        await state.journal.record(ev.ToolFinished(*state.journal.source, result))


async def _wind_up(state: RunState, *, everything: bool) -> None:
    """Close the calls of a run that was cut short, and cancel its background tasks."""
    try:
        await _close_calls(state, everything=everything)
    finally:
        if state.tasks or (everything and state.log.tasks):
            await background.cancel(state)
    if state.log.transfers:
        handoffs.follow(state)


async def _abort(state: RunState, start: ev.RunStarted, error: BaseException) -> None:
    cancelled = not isinstance(error, Exception)
    reason = None if cancelled else well_formed(f"{type(error).__name__}: {error}")
    status: ev.Ending = "cancelled" if cancelled else "failed"
    if isinstance(error, ModelError | OutputError):
        error.usage = state.budget.usage
    try:
        if not state.journal.events:  # Its first write failed, and that one has the prompt.
            await state.journal.record(start)
        await _wind_up(state, everything=cancelled)
        usage, shown = state.budget.usage, state.unfinished.kept(status)
        ending = ev.RunFinished(*state.journal.source, status, "", usage, reason, unfinished=shown)
        await state.journal.record(ending)
    except Exception:  # The store may be what failed. The next run mends the log.
        logger.warning("The end of the run could not be recorded.", exc_info=True)


def _summed_up(state: RunState, stop: Stop, calls: list[str], *, typed: bool) -> ev.Run:
    results: dict[str, ToolResult | None] = dict.fromkeys(calls)
    content = ""
    for event in state.journal.events:
        if isinstance(event, ev.ModelResponse):
            reply = event.reply
            results |= dict.fromkeys(call.id for call in reply.calls)
            content = reply.text
            if reply.finish == "refusal" and not content:
                content = "".join(p.content for p in reply.parts if isinstance(p, Thinking))
        elif isinstance(event, ev.ToolFinished) and event.parent is None:
            results[event.result.call_id] = event.result
    if stop.result is not None:
        content = stop.result.content
    elif stop.status == "done" and isinstance(last := state.log.history.messages[-1], Reply):
        content = last.text or content  # An earlier run may have logged it.
    return ev.Run(
        content=content,
        output=stop.output if typed or stop.result else content,
        status=stop.status,
        results=[result for result in results.values() if result is not None],
        pending=state.log.pending,
        events=list(state.journal.events),
        usage=state.budget.usage,
        session_id=state.log.id,
        reason=stop.reason,
        limit=stop.limit,
        objects=state.handles.objects(),
        agent=state.settings.name,
    )
