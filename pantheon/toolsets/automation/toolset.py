"""The automation tools."""

import os
import time
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from os import urandom
from typing import Annotated, Any

from pydantic import Field

from pantheon._jobs import runs
from pantheon._jobs.locations import default_location, followed, is_under_asgi
from pantheon._jobs.records import Job, Origin, Task
from pantheon._jobs.runs import is_same_place, place_label
from pantheon._jobs.scheduler import Deliver, Scheduler
from pantheon._jobs.schedules import next_due, zone_name
from pantheon._jobs.store import JobStore
from pantheon._jobs.watching import Folder
from pantheon._runtime.loops import on_background_loop
from pantheon._runtime.threads import caller_cancelled, in_thread
from pantheon.agent import describe
from pantheon.core.errors import ToolError, UsageError
from pantheon.core.text import shorten, well_formed
from pantheon.hosts.protocol import Host, SharesFolders
from pantheon.hosts.workplace import current_workspace, workplace
from pantheon.session.databases import location_of
from pantheon.toolset import Context, ToolOutput, ToolSet, tool
from pantheon.toolset.context import agent_of

Minutes = Annotated[float, Field(gt=0, le=5_000_000)]

MAX_JOBS = 100
_MAX_TEXT = 30_000
_RUNS_SHOWN = 5
_ATTACHING_SECONDS = 0.1  # `setup` runs just before the agent offers the tools.


class AutomationToolSet(ToolSet):
    """Repeats commands and prompts on a schedule, or when files change. Jobs outlast the program.

    Args:
        name: The toolset's name.
        host: Where commands run and folders are watched. By default, the working directory.
        on_result: In a library program, gets each `JobResult`. Sync or async.
        store: A SQLite file or a `postgresql://` URL, to keep the jobs in. By default, where the
            front end keeps them, or else `jobs/jobs.db` under `PANTHEON_HOME`.
    """

    _pantheon_starts_with_agent = True

    def __init__(
        self,
        name: str | None = None,
        host: Host | None = None,
        *,
        on_result: Deliver | None = None,
        store: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__(name)
        if not (on_result is None or callable(on_result)):
            raise UsageError("`on_result` must be a function that takes the JobResult.")
        self._place = self._pantheon_place = workplace(".", host)
        self._pantheon_jobs = None if store is None else location_of(store, "store=")
        self._made_in = current_workspace.get()
        self._on_result = on_result
        self._schedulers: dict[str, Scheduler] = {}

    @on_background_loop
    async def setup(self, ctx: Context[Any]) -> None:  # type: ignore[override]
        if ctx._agent is not None and not runs.in_job.get():
            await self._keep_jobs(ctx)

    @on_background_loop
    async def cleanup(self) -> None:
        while self._schedulers:
            await self._schedulers.popitem()[1].stop()
        await self._place.close()

    @tool(effect="execute")
    async def schedule_background_task(
        self,
        ctx: Context[Any],
        command: str | None = None,
        prompt: str | None = None,
        interval_minutes: Minutes | None = None,
        cron: str | None = None,
        timezone: str | None = None,
        timeout_minutes: Minutes = 60,
    ) -> ToolOutput:
        """Repeat a shell command or a prompt until it is cancelled. The user gets each result.

        Give `command` or `prompt`, and `interval_minutes` or `cron`.

        Args:
            command: A bash command.
            prompt: A task for you. You will see nothing of this conversation, so put it all here.
            interval_minutes: Minutes between runs, and before the first.
            cron: Minute, hour, day, month and weekday, such as "30 9 * * 1-5".
            timezone: For `cron`, such as "Europe/Berlin". By default, this machine's.
            timeout_minutes: A run is stopped after this long.
        """
        cron = " ".join((cron or "").split()) or None
        if (interval_minutes is None) == (cron is None):
            raise ToolError("Give exactly one of `interval_minutes` and `cron`.")
        if (command or "").strip() and self._place.is_windows:
            raise ToolError("A job cannot run a command on Windows, so give it a `prompt`.")
        zone = await in_thread(zone_name, timezone) if cron else None
        task = Task(
            *_action(command, prompt), interval_minutes, cron, zone, timeout_minutes=timeout_minutes
        )
        return await self._add(ctx, task)

    @tool(effect="execute")
    async def monitor_directory(
        self,
        ctx: Context[Any],
        path: str,
        command: str | None = None,
        prompt: str | None = None,
        ignore: list[str] | None = None,
        timeout_minutes: Minutes = 60,
    ) -> ToolOutput:
        """Run a shell command or a prompt whenever files in a folder are added, changed or deleted.

        Args:
            path: The folder. Its subfolders are watched too.
            command: A bash command. It runs in the workspace, with the changed paths as "$@".
            prompt: A task for you, in place of `command`. You will be told which files changed,
                but nothing of this conversation.
            ignore: Globs to leave out, such as "*.log" or "out". Name here whatever the command
                itself writes in the folder.
            timeout_minutes: A run is stopped after this long.
        """
        command, prompt = _action(command, prompt)
        folder = await self._folder_to_watch(path, confined=command is None)
        task = Task(
            command, prompt, watched=folder, ignore=ignore or [], timeout_minutes=timeout_minutes
        )
        return await self._add(ctx, task)

    @tool(effect="read")
    def list_background_tasks(self, ctx: Context[Any], id: str | None = None) -> ToolOutput:
        """List the scheduled and watching jobs, each with its last result.

        Args:
            id: One job, to see its latest results in full.
        """
        store = self._store(ctx)
        if id:
            job = self._find(ctx, id)
            runs = store.runs(job.id)
            texts = [run.text for run in runs[:_RUNS_SHOWN]] or ["It has not run yet."]
            return ToolOutput(well_formed("\n\n".join([str(job), *texts])), runs)
        lines = []
        for job in (jobs := self._jobs(ctx)):
            lines.append(str(job))
            for run in store.runs(job.id, 1):
                output = shorten(" ".join(run.output.split()), 150)
                lines.append(f"  Last run: {run.status}. {output}")
        return ToolOutput("\n".join(lines) or "There are no jobs.", [job.id for job in jobs])

    @tool(effect="write")
    def cancel_background_task(self, ctx: Context[Any], id: str) -> str:
        """Cancel a job for good, stopping it if it is running.

        Args:
            id: The job's id.
        """
        job = self._find(ctx, id)
        self._store(ctx).cancel(job.id)
        return f"Cancelled the job {job.id}: {job.task.what}."

    @on_background_loop
    async def _keep_jobs(self, ctx: Context[Any]) -> None:
        """Run an agent's jobs from now on, unless a front end does."""
        origin = runs.origin_of(ctx)
        if origin.platform is None and origin.agent not in self._schedulers:
            program = _Program(agent_of(ctx).agent(), origin, place_label(self._place))
            scheduler = self._schedulers[origin.agent] = Scheduler(
                self._store(ctx), program, self._on_result
            )
            scheduler.start()

    async def _add(self, ctx: Context[Any], task: Task) -> ToolOutput:
        def check_room(active: list[Job] | None = None) -> None:
            if len(self._jobs(ctx, active)) >= MAX_JOBS:
                raise ToolError(f"There are {MAX_JOBS} jobs already. Cancel one first.")

        store = self._store(ctx)
        _require_runner(ctx, store)
        await in_thread(check_room)  # Before anyone is asked to approve it.
        due = None if task.watched else await in_thread(next_due, task, time.time())
        workspace = self._made_in or current_workspace.get()
        job_id = urandom(4).hex()
        rights = await runs.creators_rights(ctx, job_id, task, self._place, workspace)
        session, origin = runs.asking_session(ctx), runs.origin_of(ctx)
        job = Job(job_id, ctx.user, session, task, origin, rights, due)

        def save() -> None:
            try:
                state = Folder.as_it_is(task).state() if task.watched else None
                if caller_cancelled():  # A large folder takes a while.
                    raise ToolError("The call was cancelled.")
                store.add(job, state, check_room)
            except BaseException:
                runs.lent_guards.pop(job_id, None)
                raise

        await in_thread(save)
        await self._keep_jobs(ctx)  # `setup` saw only the first agent that shares this instance.
        return ToolOutput(f"Started the job {job}.", job.id)

    async def _folder_to_watch(self, path: str, *, confined: bool) -> str:
        host = self._place.host
        if self._place.is_windows:
            raise ToolError("Folders cannot be watched on Windows, so check this one at intervals.")
        if not isinstance(host, SharesFolders):
            raise ToolError(
                "Only folders on this machine can be watched. Check this one at intervals with "
                "schedule_background_task."
            )
        self._place.prepare()
        root = await host.resolve(".")
        folder = await host.resolve(os.path.expanduser(path) if host.local else path)
        # A command on this machine can look anywhere, so its watch gains nothing by it.
        if (confined or not host.local) and os.path.commonpath([root, folder]) != root:
            raise ToolError(f"{path!r} is outside the workspace. Watch a folder in {root}.")
        if (info := await host.stat(folder)) is None:
            raise ToolError(f"There is no folder {path!r} in {root}. Create it first.")
        if not os.path.isdir(folder):
            raise ToolError(f"{info.name!r} is not a folder. Watch the folder that holds it.")
        return folder

    def _store(self, ctx: Context[Any]) -> JobStore:
        return JobStore(self._pantheon_jobs or default_location(describe(agent_of(ctx).agent())))

    def _jobs(self, ctx: Context[Any], active: list[Job] | None = None) -> list[Job]:
        origin, place = runs.origin_of(ctx), place_label(self._place)

        def is_theirs(job: Job) -> bool:
            # Two platforms, or two programs, may give one name to different people.
            if job.user != ctx.user or job.origin.platform != origin.platform:
                return False
            is_here = job.origin == origin and is_same_place(job.rights.place, place)
            return origin.platform is not None or is_here

        return list(
            filter(is_theirs, self._store(ctx).active(ctx.user) if active is None else active)
        )

    def _find(self, ctx: Context[Any], id: str) -> Job:
        jobs = {job.id: job for job in self._jobs(ctx)}
        if (job := jobs.get(id.strip())) is None:
            known = f"These exist: {', '.join(jobs)}." if jobs else "There are no jobs."
            raise ToolError(f"There is no job {shorten(id, 60)!r}. {known}")
        return job


@dataclass(frozen=True, slots=True)
class _Program:
    """A library program runs the jobs that an agent of its name made in the same place."""

    agent: Any
    origin: Origin
    place: str

    def receives_results(self, job: Job) -> bool:
        return job.origin == self.origin and is_same_place(job.rights.place, self.place)

    def delay_for(self, job: Job) -> float | None:
        return _ATTACHING_SECONDS if self.receives_results(job) else None

    def open_run(self, job: Job) -> AbstractAsyncContextManager[runs.JobRun]:
        return runs.open_run(self.agent, job)


def _require_runner(ctx: Context[Any], store: JobStore) -> None:
    """Refuse a job that nothing would run."""
    served = followed.get(id(agent_of(ctx).original))
    # There a delegate cannot have an instance of this toolset, which would outlast its task.
    if served is None and is_under_asgi(describe(agent_of(ctx).agent())):
        raise ToolError("On this server only the main agent can make jobs. Leave this one to it.")
    if served is not None and store.location not in served:
        raise ToolError(
            f"No job can be made, because this server does not run those in {store}. Its operator "
            "should leave out the toolset's `store`, and name it as `jobs` in the settings."
        )


def _action(command: str | None, prompt: str | None) -> tuple[str | None, str | None]:
    command, prompt = (well_formed(text or "").strip() or None for text in (command, prompt))
    if (command is None) == (prompt is None):
        raise ToolError("Give exactly one of `command` and `prompt`.")
    if len(command or prompt or "") > _MAX_TEXT:
        raise ToolError(f"That is over {_MAX_TEXT:,} characters. Put it in a file, and name that.")
    if command and "\0" in command:
        raise ToolError(r"A command cannot hold a NUL character. Write it as printf '\0'.")
    return command, prompt
