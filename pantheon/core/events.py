"""The events of a conversation's log and the `Run` that sums them up."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import field
from time import time as now
from typing import Any, ClassVar, Literal, TypeAlias

from pantheon.core.errors import UsageError
from pantheon.core.event_json import Ending as Ending
from pantheon.core.event_json import event_to_json, read_event
from pantheon.core.generic import Generic, Output
from pantheon.core.messages import (
    Image,
    Json,
    Prompt,
    Reply,
    ToolCall,
    ToolDefinition,
    ToolResult,
    Usage,
)
from pantheon.core.pending import ApprovalQuestion as ApprovalQuestion
from pantheon.core.pending import Grant as Grant
from pantheon.core.pending import PendingCall as PendingCall
from pantheon.core.pending import word_question as word_question
from pantheon.core.records import record

Status: TypeAlias = Literal["done", "paused", "limit", "blocked", "cancelled"]
Limit: TypeAlias = Literal["turns", "tokens", "seconds", "cost", "reply"]


class _Exportable:
    """Holds what writes a run's notebook. It is no field, so copies and pickles leave it out."""

    __slots__ = ("_export",)
    _export: Callable[..., None]


@record()
class Run(_Exportable, Generic[Output]):
    """What one `run`, `chat` or `resume` did.

    Attributes:
        content: The model's last words.
        output: The validated object if `output=` was given, and None until the run is `done`.
            Else what a final tool returned, or the same as `content`.
        status: `done`, `paused` for approval, stopped by a `limit`, `blocked` by a middleware, or
            `cancelled` by `Conversation.stop`.
        results: The results of the model's calls, in call order.
        pending: The calls that wait for a decision.
        events: What was added to the conversation's log.
        usage: What the model requests cost, those of delegated agents included.
        session_id: Pass it as `session=` to go on with the conversation.
        reason: For a person: which limit was reached, or why the run was blocked.
        limit: For a program: `turns`, `tokens`, `seconds`, or `reply` if the model cut it short.
        objects: The objects behind the conversation's handles, by their names without `$`.
        agent: The name of the agent that has the conversation, which a handoff changes.
    """

    content: str
    output: Output = field(repr=False)
    status: Status
    results: list[ToolResult] = field(repr=False)
    pending: list[PendingCall]
    events: list[Event] = field(repr=False)
    usage: Usage
    session_id: str
    reason: str | None = field(default=None, repr=False)
    limit: Limit | None = field(default=None, repr=False)
    objects: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    agent: str = field(default="", repr=False, compare=False)

    @property
    def images(self) -> list[Image]:
        """The pictures that the model itself made."""
        replies = (event.reply for event in self.events if isinstance(event, ModelResponse))
        return [image for reply in replies for image in reply.images]

    def to_notebook(self, path: str | os.PathLike[str], *, agent: str | None = None) -> None:
        """Write the conversation, up to this run's end, as calls that need no model.

        Args:
            path: An `.ipynb` or `.py` file.
            agent: Where the file imports the agent from, as `module:name` or `file.py:name`. By
                default it is looked for, or else its toolsets are defined in the file.
        """
        if not hasattr(self, "_export"):
            raise UsageError("A copy of a run cannot be exported. Use `pantheon trace export`.")
        self._export(path, agent, self.objects)

    def __str__(self) -> str:
        return self.content

    def _repr_html_(self) -> str:
        from pantheon.core.event_html import run_html

        return run_html(self)


@record()
class Event:
    """Something that happened in a conversation. `kind` names it in JSON and in traces."""

    kind: ClassVar[str]

    agent: str
    session_id: str
    time: float = field(default_factory=now, kw_only=True)

    def to_json(self) -> Json:
        """Return the event as JSON data, with its `kind` under the key `event`."""
        return event_to_json(self)


@record()
class RunStarted(Event):
    """A run began. `parent` is the id of the call that delegated it, if one did.

    `guards` names the policies and middleware that were given for this run, which `resume` needs.
    `limits` holds the limits that were given for it, which last through a pause.
    `prompt` keeps the text of its prompt for `resume`, until a `ModelRequest` follows. It is empty
    if the prompt has pictures or a middleware has yet to see it, and None if there is no prompt.
    """

    kind = "run-start"
    user: str | None = None
    parent: str | None = None
    guards: tuple[str, ...] = ()
    limits: tuple[tuple[str, float], ...] = ()
    prompt: tuple[str, ...] | None = field(default=None, repr=False, compare=False)


@record()
class Setup(Event):
    """The instructions and tools that the model gets from here on.

    `definitions` has the tools' descriptions and schemas. It is None if they were not recorded.
    """

    kind = "setup"
    instructions: str
    tools: tuple[str, ...]
    definitions: tuple[ToolDefinition, ...] | None = field(default=None, repr=False, compare=False)


@record()
class ModelRequest(Event):
    """The user added a prompt."""

    kind = "model-request"
    prompt: Prompt


@record()
class HistoryGiven(Event):
    """The conversation began from these OpenAI chat messages. None of their calls ran here."""

    kind = "history"
    messages: tuple[Json, ...]


@record()
class Notice(Event):
    """Pantheon told the model something, such as that a toolset lost its state."""

    kind = "notice"
    content: str


@record()
class Steered(Event):
    """The user said something to a run in progress. The model reads it at its next request."""

    kind = "steer"
    content: str


@record()
class ModelResponse(Event):
    """The model replied, `seconds` after it was asked."""

    kind = "model-response"
    reply: Reply
    seconds: float = 0.0


@record()
class ApprovalRequested(Event):
    """A call waits for a decision. `basis` is Pantheon's note of what must still hold by then."""

    kind = "approval-request"
    call: PendingCall
    basis: Json | None = field(default=None, repr=False, compare=False)


@record()
class ApprovalDecided(Event):
    """A person approved or denied a call. `args` is set if they changed the arguments.

    If they answered an external call, it counts as approved, and `answer` is its result.
    """

    kind = "approval-decision"
    call_id: str
    tool_name: str
    approved: bool
    args: Json | None = None
    remember: bool = False
    reason: str | None = None
    answer: Any = field(default=None, repr=False)
    grants: tuple[Grant, ...] = field(default=(), repr=False)


@record()
class ToolStarted(Event):
    """A call passed every check and is about to run. A store holds this before it does.

    `parent` is None for a model's call, "" for a program's, or the id of the call that made it.
    """

    kind = "tool-start"
    call: ToolCall
    effect: str = "execute"
    parent: str | None = None


@record()
class ToolFinished(Event):
    """A call ended. Calls that overlap finish in any order; refused ones never started.

    `saved` lists what it changed in `Saved` fields.
    """

    kind = "tool-result"
    result: ToolResult
    seconds: float = 0.0
    parent: str | None = None
    saved: tuple[Json, ...] = field(default=(), repr=False)


@record()
class StateSaved(Event):
    """A toolset or a program kept JSON data in the log. Compaction keeps `reminder` in view."""

    kind = "state"
    key: str
    value: Any
    reminder: str | None = None


class OwnKey(str):
    """One of Pantheon's own keys. `Conversation.save` stores any other under `data.`."""


@record()
class Compacted(Event):
    """The model's view of its first `messages` messages shrank. The log keeps them whole.

    With no `summary` their tool results were dropped; with one, it stands for them.
    """

    kind = "compaction"
    messages: int
    summary: str | None = None
    usage: Usage = Usage()


@record()
class Rewound(Event):
    """The conversation went back to where its first `to` prompts had been answered."""

    kind = "rewind"
    to: int


@record()
class RunFinished(Event):
    """A run ended. `reason` names the limit, the block or the error. `run` is never stored.

    `output` is the answer as JSON data, if it has a type or a final tool gave it.
    `unfinished` keeps what a run that was cut short had streamed: the `text` of its reply, and the
    last `progress` of each call, by id. The model never reads it.
    """

    kind = "run-end"
    status: Ending
    content: str = ""
    usage: Usage = Usage()
    reason: str | None = None
    run: Run | None = field(default=None, repr=False, compare=False)
    output: Any = field(default=None, repr=False)
    unfinished: Json | None = field(default=None, repr=False, compare=False)


@record()
class TextDelta(Event):
    """A piece of a reply that is still being written. Streamed, never logged."""

    kind = "text-delta"
    text: str


@record()
class DelegateText(Event):
    """A piece of a delegate's reply, with its `agent` and `session_id`. Streamed, never logged.

    It is no `TextDelta`, so that joining those gives the caller's reply alone.
    """

    kind = "delegate-text"
    text: str


@record()
class ThinkingDelta(Event):
    """A piece of the model's reasoning, as it comes. Streamed, never logged."""

    kind = "thinking-delta"
    text: str


@record()
class PartialOutput(Event):
    """A typed answer so far, as unvalidated JSON data. Streamed, never logged."""

    kind = "partial-output"
    value: Any


@record()
class ModelWaiting(Event):
    """A reply is late, as when a request is tried again. Streamed, never logged.

    Attributes:
        reason: Why, for a person. `str(event)` adds what happens next.
        seconds: How long the wait will be, or 0. If no retry follows, how long it may last.
        attempt: The number of the retry that follows, from 1, or 0 if this is no retry.
    """

    kind = "model-waiting"
    reason: str
    seconds: float = 0.0
    attempt: int = 0

    def __str__(self) -> str:
        wait = f"{self.seconds:.{int(self.seconds < 10)}f} s"
        if self.attempt:
            return f"{self.reason} Retry {self.attempt} in {wait}."
        return f"{self.reason} Waiting up to {wait}." if self.seconds else self.reason


@record()
class ToolProgress(Event):
    """Output from a call that is still running. Streamed, never logged."""

    kind = "tool-progress"
    call_id: str
    tool_name: str
    text: str


ABOUT_A_CALL = (ToolStarted, ToolProgress, ToolFinished, ApprovalRequested, ApprovalDecided)
SHOWN_TO_CALLER = (*ABOUT_A_CALL, ModelWaiting, DelegateText)
"""The events of a delegate that the stream of its caller shows."""

LIVE_ONLY = (TextDelta, DelegateText, ThinkingDelta, PartialOutput, ModelWaiting, ToolProgress)


def is_logged(event: Event, session_id: str) -> bool:
    """Say whether an event that was streamed is also in this conversation's log."""
    return event.session_id == session_id and not isinstance(event, LIVE_ONLY)


_CLASSES: dict[str, Callable[..., Event]] = {
    cls.kind: cls for cls in vars().values() if Event in getattr(cls, "__bases__", ())
}


def event_from_json(data: Json) -> Event:
    """Rebuild an event. Unknown keys are ignored.

    Raises:
        FormatError: The data is not an event's JSON form.
    """
    kind, arguments, time = read_event(data)
    return _CLASSES[kind](*arguments, time=time)
