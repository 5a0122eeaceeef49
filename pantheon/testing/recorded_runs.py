"""A trace's events, regrouped into the runs that replay makes."""

from dataclasses import dataclass, field, replace

from pantheon.core import events
from pantheon.core.events import Event
from pantheon.core.messages import Json, Prompt, Reply, Text, ToolCall, ToolResult
from pantheon.session.trace_reader import Recording


@dataclass(frozen=True, slots=True)
class RecordedCall:
    """A call with the arguments that it ran with, and how it ended."""

    call: ToolCall
    result: ToolResult


@dataclass(slots=True, eq=False)
class RecordedRun:
    """All that followed one prompt, or with no `prompt`, one call that a program made.

    Attributes:
        rounds: The calls of each reply. Those that never reached an end are left out.
        inner: The results of the calls that tools made, in the whole conversation.
        last: The reply to end with.
    """

    agent: str
    session: str
    user: str | None
    prompt: str | None
    delegated: bool = False
    rounds: list[list[RecordedCall]] = field(default_factory=list)
    inner: list[ToolResult] = field(default_factory=list)
    last: Reply = field(default_factory=lambda: Reply(()))


def recorded_runs(recording: Recording) -> list[RecordedRun]:
    """Return the runs of all conversations, in the order in which they began."""
    results: dict[tuple[str, str], ToolResult] = {}
    final_args: dict[tuple[str, str], Json] = {}
    for event in recording.events:
        if isinstance(event, events.ToolFinished) and event.result.outcome != "interrupted":
            results[event.session_id, event.result.call_id] = event.result
        elif isinstance(event, events.ApprovalDecided) and event.args is not None:
            final_args[event.session_id, event.call_id] = event.args

    runs: list[RecordedRun] = []
    latest: dict[str, RecordedRun] = {}
    users: dict[str, str | None] = {}
    inner: dict[str, list[ToolResult]] = {}

    def begin(event: Event, prompt: Prompt | None) -> RecordedRun:
        session = event.session_id
        text = None if prompt is None else prompt.text
        delegated = session in recording.delegated
        run = latest[session] = RecordedRun(
            event.agent, session, users.get(session), text, delegated
        )
        run.inner = inner.setdefault(session, [])
        runs.append(run)
        return run

    def ended(session: str, calls: list[ToolCall]) -> list[RecordedCall]:
        return [
            RecordedCall(replace(call, args=final_args.get(key, call.args)), results[key])
            for call in calls
            if (key := (session, call.id)) in results
        ]

    for event in recording.events:
        session = event.session_id
        match event:
            case events.RunStarted():
                users[session] = event.user
            case events.ModelRequest():
                begin(event, event.prompt)
            case events.ModelResponse(reply=reply):
                run = latest.get(session)
                if run is None or run.prompt is None:  # It was resumed.
                    run = begin(event, Prompt(()))
                run.rounds += filter(None, [ended(session, reply.calls)])
                # A run that ends on a call met a limit, and its delegator was told so.
                run.last = Reply(
                    (Text(reply.text),), finish="length" if reply.calls else reply.finish
                )
            case events.ToolStarted(parent=""):
                run = begin(event, None)
                run.rounds += filter(None, [ended(session, [event.call])])
            case events.ToolFinished() if event.parent:
                inner.setdefault(session, []).append(event.result)
    return runs
