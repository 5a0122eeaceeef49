"""The loop: ask the model, run its calls, and repeat until it answers."""

from dataclasses import dataclass
from time import perf_counter
from typing import Any

from pantheon.agent import compaction
from pantheon.agent.output import TypedOutput
from pantheon.agent.state import RunState
from pantheon.core.errors import ContextOverflowError, OutputError
from pantheon.core.events import ModelResponse, Status
from pantheon.core.messages import Reply


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Stop:
    """Why the loop ended."""

    status: Status
    reason: str | None = None
    output: Any = None


async def converse(state: RunState, output: TypedOutput | None) -> Stop:
    """Go on from wherever the conversation stands, once `state.prepare` has been called."""
    conversation = state.conversation
    turns = 0
    while True:
        if conversation.unanswered:
            await state.pipeline.answer(list(conversation.unanswered.values()), state.offer)
            if conversation.unanswered:
                return Stop("paused")
        elif isinstance(last := conversation.history.messages[-1], Reply):
            if last.finish == "length":
                return Stop("limit", "The reply reached the model's limit on tokens.")
            if output is None:
                return Stop("done", output=last.text)
            if last.finish == "refusal":
                raise OutputError("The model refused the request, so there is no `output`.")
            if (complaint := output.check(last.text)) is None:
                return Stop("done", output=output.value)
            await state.tell(complaint)
        if reason := _limit_reached(state, turns):
            return Stop("limit", reason)
        if turns or state.resumed:
            await state.prepare()
        await _ask(state)
        turns += 1


def _limit_reached(state: RunState, turns: int) -> str | None:
    settings = state.settings
    if turns >= settings.max_turns:
        return f"The run reached max_turns={settings.max_turns}."
    if settings.max_total_tokens and state.usage.total_tokens >= settings.max_total_tokens:
        return f"The run reached max_total_tokens={settings.max_total_tokens}."
    return None


async def _ask(state: RunState) -> None:
    journal, on_text = state.journal, state.stream_text if state.is_read_live else None
    await compaction.keep_within_window(state)
    while True:
        start = perf_counter()
        try:
            reply = await state.model.respond(state.request(), on_text)
            break
        except ContextOverflowError:
            if not await compaction.shrink(state):
                raise
    state.usage += reply.usage
    reply = state.conversation.with_own_ids(reply)
    await journal.record(ModelResponse(*journal.source, reply, perf_counter() - start))
