"""A trace's events, gathered into runs and their calls, for replay and for export."""

import json
from collections import Counter
from dataclasses import dataclass, field, replace

from pantheon.core import events
from pantheon.core.errors import UsageError
from pantheon.core.events import Event, Setup
from pantheon.core.messages import Json, Prompt, Reply, Text, ToolCall, ToolResult
from pantheon.core.records import record
from pantheon.session.trace_reader import Forked, TraceContent

_LOWEST_TOOL_LIMIT = 128


@record(eq=False)
class RecordedCall:
    """A call with the arguments that were approved, and how it ended.

    Attributes:
        asked: The arguments as the model wrote them.
        ran_with: The arguments as middleware left them, if the events say.
        setup: What the model had been told when it made the call, if the trace says.
    """

    call: ToolCall
    result: ToolResult
    asked: Json | None = None
    ran_with: Json | None = None
    setup: Setup | None = None


@dataclass(slots=True, eq=False)
class RecordedRun:
    """All that followed one prompt, or with no `prompt`, one call that a program made.

    Attributes:
        rounds: The calls of each reply. Those that never reached an end are left out, but for one
            whose delegate had ended calls of its own. Its result is `interrupted`.
        inner: The calls that tools made, in the whole conversation.
        last: The reply to end with.
        rewind: In place of a prompt or a call, how many prompts the conversation went back to.
        fork: In place of them, where the conversation was copied from.
        unhidden: If a provider's limit hid tools behind a search, the names of the others.
        parts: The prompt with its pictures.
        notices: What the model was told just before the prompt.
        told: What it was told on the way to each round, by the round's position.
        steers: What the user said meanwhile, each with the number of the last reply before the
            model read it, from 1.
        history: The chat messages that the conversation began from, on its first run.
        last_setup: What the model had been told when it answered, if it did and the trace says.
        steps: The model's words and all its calls in order. One that never ended is a `ToolCall`.
    """

    agent: str
    session: str
    user: str | None
    prompt: str | None
    delegated: bool = False
    rounds: list[list[RecordedCall]] = field(default_factory=list)
    inner: list[RecordedCall] = field(default_factory=list)
    last: Reply = field(default_factory=lambda: Reply(()))
    unhidden: set[str] | None = None
    rewind: int | None = None
    fork: Forked | None = None
    parts: Prompt | None = None
    notices: list[str] = field(default_factory=list)
    told: dict[int, list[str]] = field(default_factory=dict)
    steers: list[tuple[int, str]] = field(default_factory=list)
    history: tuple[Json, ...] = ()
    last_setup: Setup | None = None
    steps: list[str | ToolCall | RecordedCall] = field(default_factory=list)


def recorded_runs(trace: TraceContent) -> list[RecordedRun]:
    """Return the runs of all conversations, in the order in which they began."""
    results: dict[tuple[str, str], ToolResult] = {}
    final_args: dict[tuple[str, str], Json] = {}
    started: dict[tuple[str, str], Json] = {}
    for event in trace.events:
        if isinstance(event, events.ToolStarted):
            started[event.session_id, event.call.id] = event.call.args
        elif isinstance(event, events.ToolFinished) and event.result.outcome != "interrupted":
            results[event.session_id, event.result.call_id] = event.result
        elif isinstance(event, events.ApprovalDecided) and event.args is not None:
            final_args[event.session_id, event.call_id] = event.args

    results |= _cut_short(trace, results)

    runs: list[RecordedRun] = []
    latest: dict[str, RecordedRun] = {}
    users: dict[str, str | None] = {}
    inner: dict[str, list[RecordedCall]] = {}
    agents: dict[str, str] = {}  # Who began each conversation, which a handoff does not change.
    unhidden: dict[str, set[str]] = {}
    notices: dict[str, list[str]] = {}
    histories: dict[str, tuple[Json, ...]] = {}
    setups: dict[str, Setup | None] = {}
    setup_after: dict[str, list[Setup | None]] = {}  # For each prompt, so that a rewind finds it.
    replies: Counter[RecordedRun] = Counter()
    busy: dict[str, set[str]] = {}  # The last reply's calls that have yet to end.

    def begin(event: Event, prompt: Prompt | None) -> RecordedRun:
        session = event.session_id
        text = None if prompt is None else prompt.text
        delegated = session in trace.delegated
        run = latest[session] = RecordedRun(
            agents[session], session, users.get(session), text, delegated
        )
        run.inner = inner.setdefault(session, [])
        if prompt is not None:
            run.parts, run.notices = prompt, notices.pop(session, [])
            run.history = histories.pop(session, ())
            setup_after.setdefault(session, []).append(setups.get(session))
        runs.append(run)
        return run

    def ended(session: str, calls: list[ToolCall]) -> list[RecordedCall]:
        return [
            RecordedCall(
                replace(call, args=final_args.get(key, call.args)),
                results[key],
                call.args,
                started.get(key),
                setups.get(session),
            )
            for call in calls
            if (key := (session, call.id)) in results
        ]

    for event in trace.events:
        session = event.session_id
        agents.setdefault(session, event.agent)
        if isinstance(event, Setup):
            setups[session] = event
        elif isinstance(event, events.ToolFinished):
            busy.get(session, set()).discard(event.result.call_id)
        match event:
            case events.Notice():
                notices.setdefault(session, []).append(event.content)
            case events.Steered() if run := latest.get(session):
                # Unless calls were under way, a reply was, and the model read it after that one.
                run.steers.append((replies[run] + (not busy.get(session)), event.content))
            case events.HistoryGiven():
                histories[session] = event.messages
            case events.RunStarted():
                users[session] = event.user
            case events.Setup(tools=tools) if "search_tools" in tools:
                # Past a provider's limit, half of the places go to the tools before the search.
                first = tools[: tools.index("search_tools")]
                if 2 * (len(first) + 1) >= _LOWEST_TOOL_LIMIT:  # Or else it was the agent's choice.
                    unhidden.setdefault(session, set()).update(first)
            case Forked():
                begin(event, None).fork = event
                kept = setup_after[session] = setup_after.get(event.of, [])[: event.at]
                setups[session] = kept[-1] if kept else None
            case events.Rewound():
                begin(event, None).rewind = event.to
                kept = setup_after[session] = setup_after.get(session, [])[: event.to]
                setups[session] = kept[-1] if kept else None
            case events.ModelRequest():
                begin(event, event.prompt)
            case events.ModelResponse(reply=reply):
                run = latest.get(session)
                if run is None or run.prompt is None:  # It was resumed.
                    run = begin(event, Prompt(()))
                replies[run] += 1
                busy[session] = {call.id for call in reply.calls}
                run.told.setdefault(len(run.rounds), []).extend(notices.pop(session, ()))
                setup_after[session][-1] = setups.get(session)
                run.last_setup = None if reply.calls else setups.get(session)
                done = {each.call.id: each for each in ended(session, reply.calls)}
                run.rounds += filter(None, [list(done.values())])
                run.steps += filter(None, [reply.text, *(done.get(c.id, c) for c in reply.calls)])
                # A run whose last event is a call hit a limit, which its caller was told.
                run.last = Reply(
                    (Text(reply.text),), finish="length" if reply.calls else reply.finish
                )
            case events.ToolStarted(parent=""):
                run = begin(event, None)
                run.rounds += filter(None, [ended(session, [event.call])])
                run.steps += run.rounds[0] if run.rounds else [event.call]
            case events.ToolStarted():
                final_args.setdefault((session, event.call.id), event.call.args)
            case events.ToolFinished(result=result) if event.parent:
                args = final_args.get((session, result.call_id), {})
                call = ToolCall(result.call_id, result.tool_name, args)
                inner.setdefault(session, []).append(RecordedCall(call, result))
    for run in runs:
        run.unhidden = unhidden.get(run.session)
    return runs


def _cut_short(
    trace: TraceContent, results: dict[tuple[str, str], ToolResult]
) -> dict[tuple[str, str], ToolResult]:
    """Return a result for each call that never ended, but whose delegate had ended some."""
    waiting: dict[str, list[ToolCall]] = {}
    callers: dict[str, tuple[str, ToolCall]] = {}
    found = {}
    for event in trace.events:
        session = event.session_id
        if isinstance(event, events.ModelResponse):
            waiting[session] = [c for c in event.reply.calls if (session, c.id) not in results]
        elif isinstance(event, events.ModelRequest):
            waiting.pop(session, None)
            callers.pop(session, None)
            every = ((caller, call) for caller, calls in waiting.items() for call in calls)
            if session in trace.delegated and (
                pair := next((e for e in every if gives_task(e[1], event.prompt.text)), None)
            ):
                callers[session] = pair
                waiting[pair[0]].remove(pair[1])
        elif isinstance(event, events.ToolFinished) and (session, event.result.call_id) in results:
            while session in callers:
                session, call = callers.pop(session)
                found[session, call.id] = ToolResult(call.id, call.tool_name, "interrupted", "")
    return found


def gives_task(call: ToolCall, prompt: str | None) -> bool:
    """Say whether a delegate's prompt is an argument of this call, or if typed, holds them all."""
    if prompt in call.args.values():
        return True
    try:
        task = json.loads(prompt or "")
    except (ValueError, RecursionError):
        return False
    is_whole = isinstance(task, dict) and bool(call.args) and call.args.items() <= task.items()
    return is_whole or call.args == {"task": task}


def loose_ends(trace: TraceContent) -> tuple[list[ToolCall], list[ToolResult]]:
    """Return the model's calls that never ended, and the results that answer none of its calls."""
    waiting: dict[tuple[str, str], ToolCall] = {}
    replied: set[str] = set()
    strays: list[ToolResult] = []
    for event in trace.events:
        session = event.session_id
        if isinstance(event, events.ModelResponse):
            replied.add(session)
            waiting |= {(session, call.id): call for call in event.reply.calls}
        elif isinstance(event, events.ToolFinished) and event.parent is None:
            key = (session, event.result.call_id)
            # A trace that begins with a resumed run has results from before its first reply.
            if key not in waiting and session in replied:
                strays.append(event.result)
            elif event.result.outcome != "interrupted":
                waiting.pop(key, None)
    return list(waiting.values()), strays


def runs_of(name: str, runs: list[RecordedRun], source: object) -> list[RecordedRun]:
    """Return the runs that a program gave to the agent of this name. `source` is for the error."""
    names = {run.agent for run in runs if not run.delegated}
    # An agent may have been renamed since, so the name matters only where there is a choice.
    known = any(run.agent == name for run in runs)
    wanted = names.pop() if len(names) == 1 and not known else name
    own = [run for run in runs if run.agent == wanted and not run.delegated]
    own = own or [run for run in runs if run.agent == name]
    if not own:
        found = ", ".join(sorted({repr(run.agent) for run in runs})) or "none"
        raise UsageError(f"{source} has no run of the agent {name!r}. Its agents: {found}.")
    return own
