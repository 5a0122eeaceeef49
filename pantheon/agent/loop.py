"""The loop: ask the model, run its calls, and repeat until it answers."""

from dataclasses import replace
from time import perf_counter
from typing import Any

from pantheon.agent import background, compaction, handoffs, steering
from pantheon.agent.answers import GO_ON, json_or_text
from pantheon.agent.requests import TooMuchForModel, take_turn
from pantheon.agent.state import RunState
from pantheon.core.errors import ContextOverflowError, ToolError
from pantheon.core.events import Limit, ModelResponse, Status, ToolFinished
from pantheon.core.messages import Reply, ToolResult
from pantheon.core.records import record


@record(eq=False, repr=False)
class Stop:
    """Why the loop ended. `result` is that of the final tool which gave the `output`."""

    status: Status
    reason: str | None = None
    limit: Limit | None = None
    output: Any = None
    result: ToolResult | None = None


async def converse(state: RunState) -> Stop:
    """Go on from wherever the conversation stands, once `state.prepare` has been called.

    Raises:
        LimitReachedError: The budget allows no further request.
        Blocked: A middleware ended the run.
    """
    log, prepared = state.log, not state.resumed
    just_resumed = state.resumed
    if log.tasks:
        await background.take_up(state)
    if log.unanswered:
        await state.pipeline.answer(list(log.unanswered.values()), state.offer)
    while True:
        if log.unanswered:
            await background.settle(state, list(log.tasks))
            return Stop("paused")
        try:
            has_news = (log.steers or log.tasks) and await _take_news(state)
            stop = None if has_news else await _ending(state, may_go_on=just_resumed)
            if stop and not ((log.steers or state.arriving) and await steering.read(state)):
                return stop
        except ToolError as complaint:
            await state.tell(str(complaint))
        if log.transfers:
            handoffs.follow(state)
        state.budget.check(own_turn=True)
        if not prepared:
            await state.prepare()
        await _act_on(state, await _ask(state))
        prepared = just_resumed = False


async def _take_news(state: RunState) -> bool:
    """Add reports and the user's messages to the history. With nothing else to do, wait for one."""
    await background.keep_in_step(state)
    has_reports = await background.report(state)
    if state.tasks and not has_reports and _has_answered(state):
        has_reports = await background.wait_for_news(state)
    return await steering.read(state) or has_reports


def _has_answered(state: RunState) -> bool:
    return isinstance(state.log.history.messages[-1], Reply) or _final_result(state) is not None


async def _ending(state: RunState, *, may_go_on: bool) -> Stop | None:
    """Return the ending that the history has reached, if any. ToolError sends an answer back."""
    messages = state.log.history.messages
    if state.log.tasks and _has_answered(state):  # Each one that is left waits for a decision.
        return Stop("paused")
    if not isinstance(last := messages[-1], Reply):
        if (result := _final_result(state)) is None:
            return None
        answer = await state.guarded(state.answers.from_result(result, state.ctx))
        return Stop("done", output=answer, result=result)
    if last.finish != "length":
        return Stop(
            "done", output=await state.guarded(state.answers.from_reply(messages, state.ctx))
        )
    if may_go_on:
        raise ToolError(GO_ON)
    return Stop("limit", "The reply reached the model's limit on tokens.", "reply")


def _final_result(state: RunState) -> ToolResult | None:
    """Return the first success of a final tool among the last reply's calls."""
    found = None
    for message in reversed(state.log.history.messages):
        if isinstance(message, Reply) or state.log.history.is_latest_task(message):
            break
        if isinstance(message, ToolResult) and message.outcome == "success":
            spec = state.offer.shown.get(message.tool_name)
            found = message if spec and spec.final else found
    if found is None:
        return None
    for event in reversed(state.journal.events):  # The log keeps no objects.
        if isinstance(event, ToolFinished) and event.result.call_id == found.call_id:
            return event.result
    return replace(found, value=json_or_text(found))


async def _act_on(state: RunState, response: ModelResponse) -> None:
    """Record a reply, and run its calls. A store takes it with a call's start if it can."""
    calls, pipeline = response.reply.calls, state.pipeline
    if state.settings.logs.store and pipeline.begins_at_once(calls, state.offer):
        async with state.journal.with_next(response):
            await pipeline.answer(calls, state.offer)
        return
    await state.journal.record(response)
    if calls:
        await pipeline.answer(calls, state.offer)


async def _ask(state: RunState) -> ModelResponse:
    await compaction.keep_within_window(state)
    may_replan = True
    while True:
        start = perf_counter()
        try:
            reply = await take_turn(state, may_replan=may_replan)
            break
        except TooMuchForModel:
            may_replan = False
            await state.prepare()
            await compaction.keep_within_window(state)
        except ContextOverflowError:
            if not await compaction.shrink(state):
                raise
    reply = state.log.with_own_ids(reply)
    return ModelResponse(*state.journal.source, reply, perf_counter() - start)
