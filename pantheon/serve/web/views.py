"""What a caller is shown. Whatever goes to a client passes through here.

Unless it `sees_internals`, it gets only the kinds of event and the keys that are listed here. So
what is added to the log later stays private until someone decides otherwise.
"""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

from pantheon.core import events as ev
from pantheon.core.errors import Blocked
from pantheon.core.messages import Json
from pantheon.core.pending import choices_of
from pantheon.serve.web.callers import Caller
from pantheon.serve.web.failures import advice_on
from pantheon.toolset.context import Context
from pantheon.toolset.middleware import Middleware
from pantheon.toolset.spec import ToolSpec

JOB_NOTICE = "From a background job, not from the user:\n"
RUN_FAILED = "The agent could not answer. Try again later."
CALL_FAILED = "The call failed."

_CALL = ("call_id", "tool_name")
_PENDING = (*_CALL, "args", "preview", "effect", "toolset", "external")
_KEYS = {
    "run-start": ("prompt",),
    "model-request": ("messages",),
    "steer": ("content",),
    "notice": ("content",),
    "model-response": ("messages", "images", "finish", "usage", "seconds", "citations"),
    "approval-request": (*_PENDING, "question", "choices", "grant_ids"),
    "approval-decision": (*_CALL, "approved", "args", "remember", "reason", "answer"),
    "tool-start": (*_CALL, "args", "effect", "parent"),
    "tool-progress": (*_CALL, "text"),
    "tool-result": (*_CALL, "outcome", "content", "images", "diff", "seconds", "parent"),
    "state": ("key", "value"),
    "compaction": ("messages",),
    "rewind": ("to",),
    "run-end": ("status", "content", "usage", "reason", "output", "advice", "unfinished"),
    "text-delta": ("text",),
    "thinking-delta": ("text",),
    "delegate-text": ("text",),
    "partial-output": ("value",),
    "model-waiting": ("seconds", "attempt"),
}
_SHOWN = {kind: {"event", "agent", "session_id", "time", *keys} for kind, keys in _KEYS.items()}
_PART_KEYS = {"kind", "content", *_CALL, "args"}
_FAILED_JOB = re.compile(r"Job .*: failed$", re.MULTILINE)
# Their results hold instructions, or the text of errors.
_RETURN_INTERNALS = (
    *("search_tools", "load_skill", "read_skill_file", "read_artifact"),
    "list_background_tasks",
)


class HiddenTools(Middleware):
    """Knows the new `names` of the tools that return internals, and blocks a run with any other.

    A logged result has only its tool's name, and every worker must know that name without a run.
    """

    required = False

    def __init__(self, known: Iterable[ToolSpec]) -> None:
        self.names = frozenset(spec.name for spec in known if _original_name(spec))

    async def tools(self, ctx: Context[Any], tools: list[ToolSpec]) -> list[ToolSpec]:
        for spec in tools:
            if (original := _original_name(spec)) and not _is_hidden(spec.name, self.names):
                raise Blocked(
                    f"{original!r} was renamed to {spec.name!r} after the app started, so users "
                    f"would see its results. End the name with `_{original}`, or attach the "
                    "toolset as an instance."
                )
        return tools


def event_view(event: ev.Event, caller: Caller) -> Json | None:
    """Return what the caller may see of an event, or None if nothing."""
    data = event.to_json()
    if type(event) is ev.TextDelta:  # Nearly every event is one.
        return data
    if isinstance(event, ev.ApprovalRequested):
        data["question"] = question_view(event.call, caller)
        data["grant_ids"] = [grant_id(each) for each in event.call.grants]
        if event.call.external:
            data["choices"] = choices_of(event.call)
    if isinstance(event, ev.RunFinished) and event.status == "failed":
        data["advice"] = advice_on(event.reason or "", in_detail=caller.sees_internals)
    if caller.sees_internals:
        return data
    if (keys := _SHOWN.get(event.kind)) is None:
        return None
    return _reworded(event, _only(keys, data), caller)


def events_shown(events: Iterable[ev.Event], caller: Caller) -> list[ev.Event]:
    """Return logged events with only what the caller may see of them."""
    if caller.sees_internals:
        return list(events)
    return [ev.event_from_json(data) for each in events if (data := event_view(each, caller))]


def pending_view(call: ev.PendingCall) -> Json:
    """Return a waiting call as whoever decides it sees it."""
    return _only(set(_PENDING), ev.ApprovalRequested("", "", call).to_json())


def question_view(call: ev.PendingCall, caller: Caller) -> Json:
    """Return the words that a person reads before deciding on a call."""
    grants = tuple(_grant_shown(each, caller) for each in call.grants)
    return asdict(ev.word_question(replace(call, grants=grants)))


def grant_id(grant: ev.Grant) -> str:
    return hashlib.sha256(repr(grant).encode()).hexdigest()[:16]


def grant_view(grant: ev.Grant, caller: Caller) -> Json:
    """Return what "Always allow" has granted, with the id that revokes it."""
    return {"id": grant_id(grant), "text": str(_grant_shown(grant, caller))}


def tool_view(tool: Json, caller: Caller) -> Json:
    """Return a row of the list of toolsets. A description is part of what the model is told."""
    if caller.sees_internals:
        return tool
    unavailable = tool["unavailable"] and "It is not available now."
    return _only({"name", "effect"}, tool) | {"description": "", "unavailable": unavailable}


def reason_shown(end: ev.RunFinished, caller: Caller) -> str | None:
    """Return why a run ended. That of a failure is the text of an exception."""
    return RUN_FAILED if end.status == "failed" and not caller.sees_internals else end.reason


def is_named(tool: str, *names: str) -> bool:
    """Say whether a tool or toolset has one of these names, after any prefix from `prefixed`."""
    return any(tool == name or tool.endswith((f"_{name}", f"-{name}")) for name in names)


def _original_name(spec: ToolSpec) -> str | None:
    """Return what a tool was called, if it returns internals and has been renamed."""
    return next((name for name in spec.former_names if name in _RETURN_INTERNALS), None)


def _is_hidden(tool: str, renamed: frozenset[str]) -> bool:
    return tool in renamed or is_named(tool, *_RETURN_INTERNALS)


def _grant_shown(grant: ev.Grant, caller: Caller) -> ev.Grant:
    """Its folder is a path on the server."""
    return grant if caller.sees_internals else replace(grant, folder="")


def _reworded(event: ev.Event, data: Json, caller: Caller) -> Json | None:
    """Deal with the keys whose values may be either for the user or internal."""
    match event:
        case ev.ModelResponse():
            data["messages"] = [_only(_PART_KEYS, part) for part in data["messages"]]
        # The log does not say whether the text is a `ToolError`'s or a traceback.
        case ev.ToolFinished(result=result) if result.outcome == "failed":
            data |= {"content": CALL_FAILED, "images": [], "diff": None}
        case ev.ToolFinished(result=result) if _is_hidden(result.tool_name, caller.hidden_tools):
            data |= {"content": "", "images": []}
        case ev.RunFinished(status="failed"):
            data["reason"] = RUN_FAILED
        case ev.ModelWaiting():
            data["reason"] = "The model is slow to answer."
        case ev.StateSaved(key=key) if not key.startswith("web."):
            return None
        case ev.Notice(content=content):
            if not content.startswith(JOB_NOTICE):
                return None
            if failure := _FAILED_JOB.match(content, len(JOB_NOTICE)):
                data["content"] = content[: failure.end()]
    return data


def _only(keys: set[str], data: Json) -> Json:
    return {key: value for key, value in data.items() if key in keys}
