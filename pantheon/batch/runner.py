"""A batch's job, and running its tasks under a rate limit, here or on a Dask worker."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import monotonic, perf_counter
from typing import Any, Protocol

from pantheon._launch.platforms import Choices, platform_agent
from pantheon._runtime.loops import await_if_needed
from pantheon.agent import Agent, Middleware, describe, variant
from pantheon.batch.makers import describe_maker
from pantheon.batch.scoring import USERS_ERRORS, Scorers, Scores, failed_scores, pass_on_a_cancel
from pantheon.batch.tasks import Task, TaskFiles, trace_path
from pantheon.config.projects import settings_in
from pantheon.config.settings import Name
from pantheon.core.errors import PantheonError, UsageError
from pantheon.core.event_json import usage_to_json
from pantheon.core.events import Event, RunFinished, ToolFinished
from pantheon.core.messages import Json, Reply, Request, ToolResult, Usage
from pantheon.hosts.workplace import current_workspace
from pantheon.models.choice import ModelChoice
from pantheon.pipeline.output import TypedOutput
from pantheon.pipeline.rendering import as_json
from pantheon.registry.targets import describe_error, load, load_agent
from pantheon.session.trace import Trace
from pantheon.toolset import Context

TASKS_PER_PROCESS = 8
log = logging.getLogger("pantheon")


@dataclass(frozen=True, slots=True)
class Job:
    """The agent, and how to judge it. It can be sent to another process.

    Attributes:
        agent: An agent, its `module:name`, or what the command line's flags chose.
        model: In place of the agent's own.
        output: A type for the answers, or its `module:name`.
        limits: Fields of the agent's settings to replace, such as `max_turns`.
        rules: The policy of the settings where the command was given, if that is elsewhere.
        max_cost: Likewise, their limit on cost.
    """

    agent: Agent | str | Choices
    model: ModelChoice = None
    score: Scores = None
    output: Any = None
    limits: dict[str, float] = field(default_factory=dict)
    rules: dict[str, list[str]] = field(default_factory=dict)
    max_cost: float | None = None

    def make_agent(self) -> Agent:
        """Return an agent that never waits for approval. Close it when done."""
        changes: dict[str, Any] = {**self.limits, "may_pause": False, "idle_timeout": None}
        if isinstance(self.agent, Choices):
            made = self._from_flags(self.agent, changes)
        else:
            own = load_agent(self.agent) if isinstance(self.agent, str) else self.agent
            if not isinstance(own, Agent):
                raise UsageError(f"A batch takes an Agent or its 'module:name', not {own!r:.80}.")
            made = variant(own, model=self.model, **changes)
        changing = (s for s in describe(made).tools() if s.effect in ("write", "execute"))
        for name, kind in {(s.toolset, type(s.owner).__name__): 0 for s in changing if s.place}:
            log.warning(
                f"The toolset {name!r} is one instance, so all tasks share its folder. To give "
                f"each task its own workspace, attach a factory: lambda ctx: {kind}(...)."
            )
        return made

    def _from_flags(self, choices: Choices, changes: dict[str, Any]) -> Agent:
        settings = settings_in()
        policy = dict(settings.policy)
        for key, names in self.rules.items():
            policy[key] = (*policy.get(key, ()), *map(Name, names))
        costs = [each for each in (settings.max_cost, self.max_cost) if each is not None]
        return platform_agent(
            "batch",
            choices,
            workspace=lambda _: current_workspace.get() or Path(),
            without_model="embedded",
            store=False,
            settings=replace(settings, policy=policy, max_cost=min(costs, default=None)),
            **changes,
        )


class RateLimiter:
    """Spaces requests evenly. It allows no bursts, as providers also count by the second."""

    def __init__(self, per_minute: float) -> None:
        self._interval = 60 / per_minute
        self._next = 0.0

    def book(self) -> float:
        """Take the next turn, and return the seconds until it comes."""
        now = monotonic()
        turn = max(now, self._next)
        self._next = turn + self._interval
        return turn - now


class Pacer(Middleware):
    """Makes each model request wait for its turn. `book` gives the seconds until then."""

    required = False

    def __init__(self, book: Callable[[], float | Awaitable[float]]) -> None:
        self._book = book

    async def model(
        self, ctx: Context[Any], request: Request, proceed: Callable[[Request], Awaitable[Reply]]
    ) -> Reply:
        await asyncio.sleep(await await_if_needed(self._book()))
        return await proceed(request)


def task_workspace() -> Path:
    """Return the running task's own folder. Call it in a factory, a tool or a scoring function."""
    if (folder := current_workspace.get()) is None:
        raise UsageError("There is no workspace, because no task of a batch is running here.")
    return folder


class Runner:
    """Runs any number of a job's tasks at once. Close it when done.

    Args:
        book: Takes a turn under the rate limit, and gives the seconds to wait for it.

    Raises:
        PantheonError: No task could run, as when the agent does not load.
    """

    def __init__(self, job: Job, book: Callable[[], float | Awaitable[float]] | None) -> None:
        self._job, self._scorers = job, Scorers(job.score)
        self._output = load(job.output) if isinstance(job.output, str) else job.output
        # A type that cannot be used would fail every task.
        self._schema = None if self._output is None else TypedOutput(self._output).schema
        self._agent = job.make_agent()
        self._middleware = [Pacer(book)] if book else []
        self._model_name = describe(self._agent).model_name()
        describe(self._agent).check_price()

    async def close(self) -> None:
        await self._agent.close()
        await self._scorers.aclose()

    async def describe(self, task: Task) -> Json:
        """Return what the `agent` is, as it would be set up for this task, and the `scorers`."""
        maker = await describe_maker(self._agent, task, self._schema)
        return {"agent": maker, "scorers": self._scorers.digests}

    async def run(self, task: Task, files: TaskFiles) -> Json:
        """Return the task's row. Whatever goes wrong in the task is told there."""
        row, start = failed_row(self._job, task, files.name), perf_counter()

        def tally(event: Event) -> None:  # From events, to be known even if the run raises.
            if isinstance(event, ToolFinished):
                count_call(row, event.result)
            elif isinstance(event, RunFinished):  # The task's own run ends after its delegates.
                row["usage"] = usage_to_json(event.usage)

        files.start_afresh()
        files.workspace.mkdir(parents=True)
        trace = Trace(files.trace)
        token = current_workspace.set(files.workspace)
        try:
            run = await self._agent.run(
                task.prompt,
                deps=task.row,
                output=self._output,
                middleware=self._middleware,
                on_event=[trace.write, tally],
            )
        except USERS_ERRORS as error:  # A user's factory may raise anything.
            pass_on_a_cancel(error)
            row |= {"error": describe_error(error), "seconds": round(perf_counter() - start, 3)}
            row = await self._scorers.scored(row, None, task)
        else:
            row |= {"status": run.status, "content": run.content, "error": run.reason}
            row |= {"answered_by": run.agent} | ({"limit": run.limit} if run.limit else {})
            if self._output is not None or not (run.output is None or run.output is run.content):
                row["output"] = as_json(run.output)
            row["seconds"] = round(perf_counter() - start, 3)  # A judge's time is not the agent's.
            row = await self._scorers.scored(row, run, task)
        finally:
            current_workspace.reset(token)
            trace.close()
            files.tidy()
        return row | {"model": self._model_name}


def count_call(row: Json, result: ToolResult) -> None:
    failed, denied = result.outcome in ("failed", "interrupted"), result.outcome == "denied"
    tool = row["tools"].setdefault(result.tool_name, {"calls": 0, "errors": 0, "denied": 0})
    for total, key, count in (
        ("tool_calls", "calls", 1),
        ("tool_errors", "errors", failed),
        ("denied", "denied", denied),
    ):
        row[total] += count
        tool[key] += count


def failed_row(job: Job, task: Task, name: str, error: str | None = None) -> Json:
    """Return the row of a task that got nowhere, with every key in its place."""
    repeat = dict(zip(("task", "repeat"), task.repeat_of or (), strict=False))
    return {
        "id": task.id,
        **repeat,
        "status": "failed",
        "content": "",
        "error": error,
        **failed_scores(job.score, task),
        "prompt": task.prompt,
        "expected": as_json(task.expected),
        "usage": usage_to_json(Usage()),
        "tool_calls": 0,
        "tool_errors": 0,
        "denied": 0,
        "tools": {},
        "seconds": 0.0,
        "model": None,
        "trace": trace_path(name),
        "digest": task.digest,
    }


class WorkerLostError(PantheonError):
    """Workers kept dying while they ran a task. It, or one beside it, may be what kills them."""


class Executor(Protocol):
    """Runs tasks. `capacity` is how many to give it at once, unless the user says."""

    capacity: int

    async def describe(self, task: Task) -> Json:
        """Return what the agent is, where it runs. It raises what `run` does."""

    async def run(self, task: Task, name: str) -> Json:
        """Return the task's row, once its trace and workspace are in the batch's folder.

        Raises:
            WorkerLostError: The task may succeed if it runs alone.
            PantheonError: The batch cannot go on.
        """


class OwnProcess:
    """The executor of a batch that has no cluster."""

    capacity = TASKS_PER_PROCESS

    def __init__(self, job: Job, folder: Path, rate: float | None) -> None:
        self._runner, self._folder = Runner(job, RateLimiter(rate).book if rate else None), folder

    async def describe(self, task: Task) -> Json:
        return await self._runner.describe(task)

    async def run(self, task: Task, name: str) -> Json:
        return await self._runner.run(task, TaskFiles(self._folder, name))

    async def aclose(self) -> None:
        await self._runner.close()
