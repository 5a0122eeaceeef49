"""An agent as a tool of another."""

from __future__ import annotations

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from pantheon._runtime.loops import on_background_loop
from pantheon._runtime.secrets import hide_secrets
from pantheon.agent import background, tasks
from pantheon.agent.access import Access
from pantheon.agent.conversation import handle_inside
from pantheon.agent.runs import execute
from pantheon.agent.settings import BaseAgent, RunOptions, Settings
from pantheon.agent.state import RunRequest, RunState
from pantheon.core.errors import Blocked, ToolError, did_you_mean
from pantheon.core.events import Run
from pantheon.core.messages import Json, Prompt
from pantheon.core.records import record
from pantheon.core.text import well_formed
from pantheon.pipeline.handles import call_text
from pantheon.pipeline.invocation import Paused
from pantheon.pipeline.output import TypedOutput
from pantheon.pipeline.own_tools import bound
from pantheon.pipeline.rendering import as_json
from pantheon.toolset.base import ToolSet, bind
from pantheon.toolset.context import Context, agent_of
from pantheon.toolset.decorators import ToolOptions
from pantheon.toolset.functions import function_spec
from pantheon.toolset.output import ToolOutput
from pantheon.toolset.spec import Action, ToolSpec

logger = logging.getLogger("pantheon")

MAX_DEPTH = 8
_IN_BACKGROUND = " It works in the background while you go on, and its report comes as a notice."


@record()
class Terms:
    """The arguments of `as_tool` that are not those of `@tool`."""

    input: Any = None
    output: Any = None
    background: bool = False
    follow_ups: bool = False


class Delegate(ToolSet):
    """A tool that hands a task to an agent, in a conversation of its own."""

    def __init__(self, agent: BaseAgent, options: ToolOptions, terms: Terms) -> None:
        super().__init__(options["name"])
        self._settings, self._terms = agent._pantheon_settings, terms
        if terms.output is not None:
            TypedOutput(terms.output)  # A type that cannot be used would fail every call.
        specs = [function_spec(self._delegate, options)]
        if terms.input is not None:
            specs = [_typed_spec(specs[0], terms.input, self._delegate)]
        if terms.follow_ups:
            about = f"Ask the agent {self._settings().name!r} more about a task that it has done."
            own: ToolOptions = {"name": f"{self.name}_follow_up", "description": about}
            specs.append(function_spec(self._follow_up, {**options, **own, "preview": None}))
        if terms.background:
            specs = [replace(s, description=s.description + _IN_BACKGROUND) for s in specs]
        self._specs = bind(self, specs)
        self._paused: dict[str, set[str]] = {}
        self._made_from = (agent, options)

    def __deepcopy__(self, memo: dict[int, object]) -> Delegate:
        agent, options = self._made_from
        return Delegate(deepcopy(agent, memo), options, self._terms)

    def _pantheon_specs(self) -> Sequence[ToolSpec]:
        return self._specs

    def _pantheon_agent_settings(self) -> Settings:
        return self._settings()

    def _pantheon_delegated(self) -> Iterable[ToolSpec]:
        return self._settings().toolbox.known_specs().values()

    @on_background_loop
    async def cleanup(self) -> None:
        resources = self._settings().resources
        resources.callers.discard(self)
        if not resources.callers and not resources.active:
            await resources.close()

    async def _pantheon_end(self, session_id: str) -> bool:
        for each in self._paused.pop(session_id, ()):
            await self._settings().resources.end(each)
        return False

    async def _delegate(self, ctx: Context, task: str) -> ToolOutput:
        """
        Args:
            task: The whole task. The agent sees nothing else of this conversation.
        """
        return await self._hand_over(ctx, task, None)

    async def _follow_up(self, ctx: Context, task_id: str, message: str) -> ToolOutput:
        """
        Args:
            task_id: The id that came with the task's result.
            message: What to ask. The agent remembers the task.
        """
        return await self._hand_over(ctx, message, task_id)

    async def _hand_over(self, ctx: Context, prompt: str, name: str | None) -> ToolOutput:
        """Do a task or start it. With a `name`, it goes on from the task of that name."""
        access = agent_of(ctx)
        assert isinstance(access, Access)
        parent = access.state
        if _depth(parent) >= MAX_DEPTH:
            raise ToolError(f"Delegation goes at most {MAX_DEPTH} deep. Do this task yourself.")
        task = await parent.at_home(tasks.describe(parent, ctx.call_id, prompt, self.name, name))
        # With no run to report to, or one that is changing hands, the caller must wait for it.
        if self._terms.background and parent.clock and not background.transfers_asked(parent):
            return ToolOutput(await parent.at_home(self._start(parent, task, name)))
        run = await self._run(parent, task, in_background=False)
        if run.status == "paused":
            raise Paused(run.pending)
        output = await self._answer(parent, task, run)
        if not self._terms.follow_ups:
            return output
        name = await parent.at_home(tasks.remember(parent, task, self.name, name))
        return replace(output, content=f"{output.content}\n\n[task_id: {name}]")

    async def _start(self, parent: RunState, task: Json, name: str | None) -> str:
        async with parent.saving:
            if name in parent.log.tasks:
                raise background.too_early(name, "is at work", "Ask again")
            name = name or tasks.new_name(parent, task["call_id"], self.name)
            receipt = f"Started the task {name}. {background.RECEIPT}"
            task = task | {"tool": tasks.tool_of(parent, self), "receipt": receipt}
            await parent.journal.record(background.open_event(parent, name, task))
            background.start(parent, name, self._pantheon_background(parent, name, task))
        return receipt

    async def _pantheon_background(
        self, parent: RunState, name: str, task: Json
    ) -> background.Outcome:
        """Work on a task from wherever it stands. Return its report, or what it waits for."""
        spec = self._specs[0]
        try:
            async with asyncio.timeout(spec.timeout) as clock:
                run = await self._run(parent, task, in_background=True)
            if run.status == "paused":
                return run.pending
            text = str((await self._answer(parent, task, run)).content)
            if self._terms.follow_ups:
                await tasks.remember(parent, task, self.name, name)
        except (ToolError, Blocked) as error:
            text = f"It failed. {error}"
        except Exception as error:  # As in any call, the model is told and the run goes on.
            logger.warning("The background task %s raised an exception.", name, exc_info=True)
            why = "It timed out." if clock.expired() else f"{type(error).__name__}: {error}"
            text = f"It failed. {why}"
        report = Prompt((hide_secrets(well_formed(background.heading(name) + text)),))
        text = (await parent.guarded(parent.middleware.screen(parent.ctx, report))).text
        if len(text) > spec.max_chars:
            text, artifact, whole = bound(text, spec.max_chars)
            await parent.journal.keep_artifact(artifact, whole)
        return text

    async def _run(self, parent: RunState, task: Json, *, in_background: bool) -> Run:
        settings, output = self._settings(), self._terms.output
        settings.resources.callers.add(self)
        decisions = await tasks.decisions(parent, task, may_have_begun=in_background)
        options = RunOptions() if output is None else RunOptions(output=output)
        if decisions is None and (history := await tasks.history(parent, task)):
            options["history"] = history
        request = RunRequest(
            settings,
            task["session"],
            parent.log.user,
            handle_inside,
            options=options,
            prompt=task["prompt"],
            decisions=decisions,
            one_off=True,
            delegator=parent,
            call_id=task["call_id"],
            in_background=in_background,
        )
        run = await execute(request)
        if run.status == "paused":
            self._paused.setdefault(parent.log.id, set()).add(run.session_id)
        return run

    async def _answer(self, parent: RunState, task: Json, run: Run) -> ToolOutput:
        if run.status == "blocked":
            raise Blocked(run.reason or "")
        if run.status != "done":
            why = "reached a limit" if run.status == "limit" else "was stopped"
            raise ToolError(f"The agent {why} before it finished. {run.content}", value=run)
        answer = run.content
        is_typed = not (self._terms.output is None and self._settings().output is None)
        if is_typed:  # The caller reads the object, not the prose around it.
            answer = _as_text(run.output)
        if run.objects:
            made = call_text(self.name, {"task": task["prompt"]})
            answer = await parent.handles.adopt(replace(run, content=answer), task["call_id"], made)
        return ToolOutput(answer, run.output if is_typed else answer, run.images)


def _typed_spec(
    plain: ToolSpec, kind: Any, delegate: Callable[[Context, str], Awaitable[ToolOutput]]
) -> ToolSpec:
    """Return a tool that takes the fields of `kind`, or if that has none, one `task` of it."""

    def takes(task: Any) -> None: ...

    takes.__annotations__["task"] = kind
    whole = function_spec(takes, {"name": plain.name})
    schema = whole.parameters["properties"]["task"]
    has_fields = "properties" in schema
    if has_fields:
        shared = {key: each for key, each in whole.parameters.items() if key == "$defs"}
        schema = {"additionalProperties": False} | schema | shared

    def validate(given: Json) -> Json:
        """Return JSON data, in which an object that came by handle is that handle again."""
        if not has_fields:
            return {"task": as_json(whole.validate(given)["task"])}
        known = schema["properties"]
        for key in given.keys() - known.keys() if schema["additionalProperties"] is False else ():
            raise ToolError(f"There is no argument {key!r}.{did_you_mean(key, known)}")
        try:
            return dict(as_json(whole.validate({"task": given})["task"]))
        except ToolError as error:
            raise ToolError(str(error).replace("task.", "")) from error

    def hand_over(final: Json, ctx: Context) -> Awaitable[ToolOutput]:
        return delegate(ctx, _as_text(final if has_fields else final["task"]))

    return replace(
        plain,
        parameters=schema if has_fields else whole.parameters,
        validate=validate,
        action=Action(hand_over, is_async=True),
        takes=whole.takes,
    )


def _as_text(value: Any) -> str:
    data = as_json(value)
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def _depth(state: RunState) -> int:
    delegator = state.request.delegator
    return 0 if delegator is None else 1 + _depth(delegator)
