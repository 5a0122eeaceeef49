"""Finding the conversation in which a delegate does a task, and how far it has come.

A task is JSON data, so that the caller's log can keep it:

- `caller` and `call_id`: the conversation and the call that gave it.
- `session`, `prompt` and `before`: where it is done, what is asked, and after how many prompts.
- `copies`: the `session` and the count of `prompts` that its conversation begins as a copy of.
"""

from pantheon.agent import background
from pantheon.agent.state import RunState
from pantheon.core import events as ev
from pantheon.core.chat_messages import to_chat
from pantheon.core.errors import ToolError, did_you_mean
from pantheon.core.messages import Json
from pantheon.pipeline.policy import Answer, Approve, Decision, Deny
from pantheon.session.log import NESTED, TASK, Log
from pantheon.toolset.base import ToolSet

_DONE = "pantheon.done-task."


async def describe(
    caller: RunState, call_id: str, prompt: str, delegate: str, follows: str | None
) -> Json:
    """Return a new task, or with `follows`, one that goes on from the task of that name."""
    log, logs = caller.log, caller.settings.logs
    session = await logs.delegated_id(log.id, call_id)
    task = {"caller": log.id, "call_id": call_id, "session": session, "prompt": prompt, "before": 0}
    if follows is None:
        return task
    if await background.settle(caller, [follows]):
        raise background.too_early(follows, "waits for the user", "Ask again")
    known = {
        key.removeprefix(_DONE): each.value
        for key, each in log.state.items()
        if key.startswith(_DONE) and each.value["delegate"] == delegate
    }
    if (done := known.get(follows)) is None:
        raise ToolError(f"No finished task has the id {follows!r}.{did_you_mean(follows, known)}")
    earlier = await _log_of(caller, done["session"])
    if earlier is None:
        raise ToolError(f"The task {follows} is no longer kept. Give the agent a whole new task.")
    if _asked(log, call_id):  # It paused, in whichever conversation it had chosen.
        is_own = not await logs.exists(session, log.user)
    else:  # After a fork or a rewind, the delegate's conversation is another's, or knows too much.
        is_own = done["caller"] == log.id and earlier.prompts == done["prompts"]
    if is_own:
        return task | {"session": done["session"], "before": done["prompts"]}
    return task | {"copies": {key: done[key] for key in ("session", "prompts")}}


async def history(caller: RunState, task: Json) -> list[Json]:
    """Return the messages that a task's conversation begins with."""
    copies = task.get("copies", {})
    earlier = copies and await _log_of(caller, copies["session"])
    return to_chat(earlier.up_to(copies["prompts"]).history.messages) if earlier else []


async def remember(caller: RunState, task: Json, delegate: str, name: str | None) -> str:
    """Note where a finished task can be followed up, and return its name."""
    done = {"delegate": delegate, "caller": task["caller"], "session": task["session"]}
    async with caller.saving:
        name = name or new_name(caller, task["call_id"], delegate)
        await caller.save(_DONE + name, done | {"prompts": task["before"] + 1})
    return name


def new_name(caller: RunState, call_id: str, delegate: str) -> str:
    """Number a task by the order of the calls, not of their ends, so that a replay agrees."""
    log = caller.log
    calls = log.calls_beside(call_id)
    tool = next((call.tool_name for call in calls if call.id == call_id), delegate)
    beside = [call.id for call in calls if call.tool_name == tool]
    results = (each.result for each in log.branch if isinstance(each, ev.ToolFinished))
    number = 1 + (beside.index(call_id) if beside else 0)
    number += sum(
        r.tool_name == tool and r.outcome != "interrupted" and r.call_id not in beside
        for r in results
    )
    while any(f"{kind}{delegate}-{number}" in log.state for kind in (TASK, _DONE)):
        number += 1
    return f"{delegate}-{number}"


def tool_of(caller: RunState, delegate: ToolSet) -> str:
    """Return the name under which the caller has a delegate, by which a later run can find it."""
    specs = (*caller.offer.shown.values(), *caller.offer.deferred.values())
    return next((spec.name for spec in specs if spec.owner is delegate), delegate.name)


async def decisions(
    caller: RunState, task: Json, *, may_have_begun: bool
) -> dict[str, Decision] | None:
    """Return the decisions to resume a task with, or None if it has not begun."""
    log, prefix = caller.log, task["call_id"] + NESTED
    asked = _asked(log, task["call_id"])
    if not (asked or may_have_begun):
        return None
    own = await _log_of(caller, task["session"])
    if own is None or own.prompts <= task["before"]:
        return None
    # A crash may have come after the delegate had acted on a decision.
    still_open = {(prefix + call.id, call.external) for call in own.pending}
    return {
        call.id.removeprefix(prefix): _as_decision(log.decisions[call.id], call)
        for call in asked
        if call.id in log.decisions and (call.id, call.external) in still_open
    }


def _asked(log: Log, call_id: str) -> list[ev.PendingCall]:
    return [call for key, call in log.asked.items() if key.startswith(call_id + NESTED)]


def _as_decision(made: ev.ApprovalDecided, call: ev.PendingCall) -> Decision:
    if not made.approved:
        return Deny(made.reason)
    return (
        Answer(made.answer)
        if call.external
        else Approve(made.args, "similar" if made.grants else made.remember)
    )


async def _log_of(caller: RunState, session: str) -> Log | None:
    logs = caller.settings.logs
    return await logs.read(session) if await logs.exists(session, caller.log.user) else None
