"""Running an agent's real tools against the model replies in a trace."""

import json
import os
from collections.abc import Awaitable, Callable, Generator, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import unified_diff
from typing import Any, Self

from pantheon._runtime.loops import block_on
from pantheon.agent import Agent, Answer, Conversation, Middleware, background
from pantheon.agent.access import Access
from pantheon.agent.logs import Logs, new_id
from pantheon.agent.settings import BaseAgent
from pantheon.core.errors import (
    Blocked,
    FormatError,
    ModelError,
    OutputError,
    SessionError,
    ToolError,
    UsageError,
)
from pantheon.core.events import (
    Event,
    ModelRequest,
    PendingCall,
    RunFinished,
    Setup,
    ToolFinished,
    ToolStarted,
)
from pantheon.core.messages import (
    Prompt,
    Reply,
    Request,
    Text,
    ToolDefinition,
    ToolResult,
)
from pantheon.core.text import shorten
from pantheon.pipeline.output import ASK_FOR_TYPE
from pantheon.session.log import BLOCKED_MIDWAY
from pantheon.session.trace_reader import read_trace
from pantheon.session.trace_runs import (
    RecordedCall,
    RecordedRun,
    loose_ends,
    recorded_runs,
    runs_of,
)
from pantheon.testing.fingerprint import changes, setup_record
from pantheon.toolset.context import Context, agent_of
from pantheon.toolset.spec import ToolSpec

_UNGUARDED = "No rule stops this call any more. The replay did not run it."
_NO_OBJECTS = "If the run was given that object, pass it again: `replay(..., objects={...})`."


@dataclass(slots=True)
class Replayed:
    """How many results were compared, and a diff for each that was not as recorded.

    `unfinished` counts the trace's calls that were not compared, because they never ended in it.
    """

    calls: int = 0
    differences: list[str] = field(default_factory=list)
    unfinished: int = 0

    def __str__(self) -> str:
        verdict = f"{len(self.differences)} different" if self.differences else "all as recorded"
        summary = f"Replayed {self.calls} tool call{'s' * (self.calls != 1)}: {verdict}."
        if self.unfinished:
            summary += f" Left out {self.unfinished} that never ended in the trace."
        return "\n\n".join([*self.differences, summary])

    def __await__(self) -> Generator[Any, None, Self]:
        """Allow `await replay(...)` in async tests. The replay has already run by now."""
        yield from ()
        return self


def replay(
    agent: Agent,
    path: str | os.PathLike[str],
    *,
    deps: Any = None,
    user: str | None = None,
    normalize: Callable[[str], str] = str,
    objects: Mapping[str, Any] | None = None,
    strict: bool = False,
) -> Replayed:
    """Assert that the agent's tools still give the results in a trace. No model is used.

    The tools really run, except in calls that were denied or never ended. The agent's store,
    trace, approver and `on_event` are left alone. It blocks, in async code too.

    Args:
        agent: The agent whose tools and policy to use.
        path: A trace in either view.
        deps: What the tools find on their `Context`.
        user: The user of conversations for which the trace names none, as in the default view.
        normalize: Applied to both texts before they are compared, to mask times or ids.
        objects: What the runs were given as `objects=`, which a trace does not hold.
        strict: Also compare the instructions, and each tool's description and schema.

    Raises:
        AssertionError: Something differs. The message holds the diffs.
        UsageError: `strict` found no difference, but the trace lacks some of what it compares.
    """
    __tracebackhide__ = True
    outcome = compare(
        agent, path, deps=deps, user=user, normalize=normalize, objects=objects, strict=strict
    )
    if outcome.differences:
        raise AssertionError(f"{path} does not replay.\n\n{outcome}")
    return outcome


def compare(
    agent: Agent,
    path: str | os.PathLike[str],
    *,
    deps: Any = None,
    user: str | None = None,
    normalize: Callable[[str], str] = str,
    objects: Mapping[str, Any] | None = None,
    strict: bool = False,
) -> Replayed:
    """Replay a trace, and return the differences instead of raising."""
    if not isinstance(agent, Agent):
        raise UsageError(f"Replay takes an Agent and then a path, and {agent!r} is no Agent.")
    trace = read_trace(path)
    runs, (unfinished, strays) = recorded_runs(trace), loose_ends(trace)
    if strays:  # Most likely an edit parted it from its call, which would then go unchecked.
        raise FormatError(
            f"{path} has a result of {strays[0].tool_name!r} that answers no call before it. "
            "Give the call and its result the same `tool_name`, or remove the result."
        )
    player = _Replay(runs, normalize, objects, strict)
    outcome = block_on(player.play(agent, runs_of(agent.name, runs, path), deps, user))
    if player.lacks_setup and not outcome.differences:
        raise UsageError(
            f"{path} does not hold the tools' descriptions and schemas, so a strict replay cannot "
            "check them. Record the conversation from its start, with "
            "`trace=Trace(path, full=True)`, or save `await talk.export(full=True)`."
        )
    return replace(outcome, unfinished=len(unfinished))


@dataclass(slots=True)
class _Playing:
    """A recorded run, as far as it has been played. `open` holds its calls by their new ids."""

    run: RecordedRun
    rounds: Iterator[list[RecordedCall]]
    played: int = 0
    open: dict[str, RecordedCall] = field(default_factory=dict)
    started: dict[str, ToolStarted] = field(default_factory=dict)


class _Replay(Middleware):
    """Plays the model and the approver of every agent that is reached, and checks each result."""

    def __init__(
        self, runs: list[RecordedRun], normalize: Callable[[str], str], objects: Any, strict: bool
    ) -> None:
        self.lacks_setup, self._strict = False, strict
        self._unplayed = dict.fromkeys(runs)
        self._normalize, self._objects = normalize, objects
        self._playing: dict[str, _Playing] = {}
        self._calls: dict[str, _Playing] = {}
        self._began: dict[str, str] = {}
        self._answered: set[RecordedCall] = set()
        self._outcome = Replayed()

    async def play(
        self, agent: Agent, runs: list[RecordedRun], deps: Any, user: str | None
    ) -> Replayed:
        own = agent._pantheon_settings()
        middleware = (self, *own.middleware)
        settings = own.for_replay(Logs("replay", None), self._approve, (self._observe,), middleware)
        last = {run.session: run for run in runs}
        for run in runs:  # A conversation's objects must last until its last fork.
            last[run.session] = run
            if run.fork and run.fork.of in last:
                last[run.fork.of] = run
        users = {run.session: run.user for run in runs if run.user is not None}
        talks = {
            each: Conversation(BaseAgent(settings), user=users.get(each, user), deps=deps)
            for each in last
        }
        try:
            for run in runs:
                if run.fork or run.rewind is not None:
                    with suppress(SessionError):  # Nothing came before it in this trace.
                        if run.rewind is not None:
                            await talks[run.session].rewind(to=run.rewind)
                        elif run.fork and run.fork.of in talks:
                            talks[run.session] = await talks[run.fork.of].fork(at=run.fork.at)
                elif run in self._unplayed:
                    await self._play(talks[run.session], run)
                for session in (run.session, run.fork.of if run.fork else None):
                    if session in talks and run is last[session]:
                        await talks.pop(session).end()
        finally:
            for talk in talks.values():
                await talk.end()
        return self._outcome

    async def prompt(self, ctx: Context[Any], prompt: Prompt) -> Prompt:
        if ctx.conversation.parent is not None:
            self._find_run(ctx.agent, ctx.session_id, prompt)
        return prompt

    async def tools(self, ctx: Context[Any], tools: list[ToolSpec]) -> list[ToolSpec]:
        playing = self._playing.get(ctx.session_id)
        unhidden = playing and playing.run.unhidden
        return [
            replace(
                spec,
                deferred=spec.deferred or bool(unhidden and spec.name not in unhidden),
                before=(self._keep_denied, *self._guards_of(spec), *spec.before),
            )
            for spec in tools
        ]

    async def model(
        self, ctx: Context[Any], request: Request, proceed: Callable[[Request], Awaitable[Reply]]
    ) -> Reply:
        if (playing := self._playing.get(ctx.session_id)) is None:
            asked = next(each.text for each in request.messages[::-1] if isinstance(each, Prompt))
            raise ModelError(f"The trace has no run of {ctx.agent!r} for {shorten(asked, 200)!r}.")
        if ctx.call_id:  # A tool asks. Such a tool's result is the model's answer, unchanged.
            result = self._recorded_result(playing, ctx.call_id)
            if result.outcome != "success":
                raise ToolError(result.content)
            return Reply((Text(result.content),))
        # A background task whose report the model had read must have ended by now here too.
        told, access = playing.run.told.get(playing.played), agent_of(ctx)
        if told and isinstance(access, Access):
            await background.wait_for_those_in(access.state, told)
        playing.played += 1
        playing.open = {new_id(): recorded for recorded in next(playing.rounds, [])}
        if self._strict and playing.open:
            self._check_setup(next(iter(playing.open.values())).setup, request, ctx.agent)
        elif self._strict and playing.run.last_setup:
            self._check_setup(playing.run.last_setup, request, ctx.agent)
        elif self._strict and playing.run.steps and isinstance(playing.run.steps[-1], str):
            self.lacks_setup = True
        calls = tuple(replace(each.call, id=call_id) for call_id, each in playing.open.items())
        if not calls and (parent := ctx.conversation.parent) and parent.id in self._playing:
            # A reply that was blocked is not in the trace, but the caller's result tells of it.
            for each in self._playing[parent.id].open.values():
                if each.result.content.startswith(BLOCKED_MIDWAY) and (
                    playing.run.prompt in each.call.args.values()
                ):
                    raise Blocked(each.result.content.removeprefix(BLOCKED_MIDWAY))
        return Reply(calls) if calls else playing.run.last

    async def call(
        self,
        ctx: Context[Any],
        call: PendingCall,
        proceed: Callable[[PendingCall], Awaitable[ToolResult]],
    ) -> ToolResult:
        if playing := self._playing.get(ctx.session_id):
            self._calls[call.id] = playing
            # Here a task's questions are answered at once, so the call would no longer fail.
            if call.id in playing.open and background.was_too_early(playing.open[call.id].result):
                return replace(playing.open[call.id].result, call_id=call.id)
        return await proceed(call)

    async def _play(self, talk: Conversation, run: RecordedRun) -> None:
        self._begin(talk.id, run)
        if run.prompt is not None:
            with suppress(OutputError):  # The recorded run may have been given another type.
                await talk.run(run.prompt.strip() or "Go on.", objects=self._objects)
            return
        for (recorded,) in run.rounds:
            self._check(recorded, await talk.call_tool(recorded.call.tool_name, recorded.call.args))

    def _begin(self, session_id: str, run: RecordedRun) -> None:
        del self._unplayed[run]
        self._playing[session_id] = _Playing(run, iter(run.rounds))

    def _find_run(self, agent: str, session_id: str, prompt: Prompt) -> None:
        """Choose the recorded run for one that a tool has started."""
        agent = self._began.setdefault(session_id, agent)  # A handoff may have come since.
        matching = (
            run for run in self._unplayed if (run.agent, run.prompt) == (agent, prompt.text)
        )
        if session_id not in self._playing and (run := next(matching, None)):
            self._begin(session_id, run)

    def _observe(self, event: Event) -> None:
        session_id = event.session_id
        if isinstance(event, ModelRequest):  # The trace has the prompt as middleware left it.
            self._find_run(event.agent, session_id, event.prompt)
        elif (playing := self._playing.get(session_id)) is None:
            return
        elif isinstance(event, ToolStarted):
            playing.started[event.call.id] = event
        elif isinstance(event, ToolFinished) and event.result.call_id in playing.open:
            result = event.result
            if result.content == _UNGUARDED:
                result = replace(result, outcome="interrupted")
            self._check(playing.open.pop(result.call_id), result)
        elif isinstance(event, RunFinished):
            del self._playing[session_id]

    async def _approve(self, call: PendingCall) -> bool | Answer:
        if call.external and self._ran(call):
            result = self._recorded_result(self._calls[call.id], call.id, call)
            return Answer(result.content) if result.outcome == "success" else True
        return self._ran(call) is True

    async def _keep_denied(self, _: object, call: PendingCall) -> None:
        """The last step before a tool runs. What was denied then must not run now."""
        if self._ran(call) is False:
            raise ToolError(_UNGUARDED)

    def _guards_of(self, spec: ToolSpec) -> list[Callable[[object, PendingCall], Awaitable[None]]]:
        """Of the calls that never ended, only a delegate's is made, to repeat those that did."""

        async def refuse(_: object, call: PendingCall) -> None:
            recorded = call.id in self._calls and self._calls[call.id].open.get(call.id)
            if recorded and recorded.result.outcome == "interrupted":
                raise ToolError("It never ended in the trace.")

        return [] if hasattr(spec.owner, "_pantheon_agent_settings") else [refuse]

    def _ran(self, call: PendingCall) -> bool | None:
        """Say whether the trace shows that such a call ran. None means that it has none."""
        if (playing := self._calls.get(call.id)) is None:
            return None
        if call.id in playing.open:
            return playing.open[call.id].result.outcome != "denied"
        if playing.run.prompt is None and playing.started.keys() <= {call.id}:
            return True  # The program's own call, which would not be replayed had it not started.
        # A tool made this call, so its arguments are not known to be the recorded ones.
        inner = (each.result for each in playing.run.inner)
        outcomes = {each.outcome for each in inner if each.tool_name == call.tool_name}
        return "denied" not in outcomes if outcomes else None

    def _recorded_result(
        self, playing: _Playing, call_id: str, waiting: PendingCall | None = None
    ) -> ToolResult:
        if call_id in playing.open:
            return playing.open[call_id].result
        started = playing.started.get(call_id)
        if not (started.parent if started else playing.started):  # It is the program's own.
            return playing.run.rounds[0][0].result
        call = waiting or playing.started[call_id].call
        asked = (call.tool_name, call.args)
        for each in playing.run.inner:
            # A call that waits is shown with its defaults, which the trace leaves out.
            args = {**call.args, **each.call.args} if waiting else each.call.args
            if (each.call.tool_name, args) == asked and each not in self._answered:
                self._answered.add(each)
                return each.result
        raise ModelError("The trace has no answer to this question.")

    def _check_setup(self, setup: Setup | None, request: Request, agent: str) -> None:
        if setup is None or setup.definitions is None:
            self.lacks_setup = True
        if setup is None:
            return
        told, tools, before = setup.instructions, request.tools.definitions, setup.definitions
        if ASK_FOR_TYPE not in request.instructions:
            # The recorded run may have had an `output=` of its own.
            told = told.partition(ASK_FOR_TYPE)[0].removesuffix("\n\n")
        if before is None:  # Only the names can be compared.
            now = {each.name: each for each in tools}
            before = tuple(now.get(name, ToolDefinition(name, "", {})) for name in setup.tools)
        old, new = setup_record(told, before), setup_record(request.instructions, tools)
        for record in (old, new):
            record["instructions"] = self._normalize(record["instructions"])
            for each in record["tools"].values():
                each["description"] = self._normalize(each["description"])
        found = (f"{agent}: {each}" for each in changes(old, new))
        self._outcome.differences += [f for f in found if f not in self._outcome.differences]

    def _check(self, recorded: RecordedCall, result: ToolResult) -> None:
        if recorded.result.outcome == "interrupted":
            return
        self._outcome.calls += 1
        if recorded.result.outcome == result.outcome == "denied":
            return
        before, after = (
            f"outcome: {each.outcome}\n{self._normalize(each.content)}".split("\n")
            for each in (recorded.result, result)
        )
        if before != after:
            args = shorten(json.dumps(recorded.call.args, ensure_ascii=False), 200)
            diff = unified_diff(before, after, "recorded", "replayed", lineterm="")
            lines = [f"{result.tool_name} {args}", *diff]
            if self._objects is None and "There is no handle" in result.content:
                lines.append(_NO_OBJECTS)
            self._outcome.differences.append("\n".join(lines))
