"""The seam between a batch and whatever runs its tasks, and the one that uses this process."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Protocol

from pantheon.batch.folder import TaskFiles
from pantheon.batch.job import Job
from pantheon.batch.pacing import Timetable
from pantheon.batch.runner import Runner
from pantheon.batch.tasks import Task
from pantheon.core.errors import PantheonError
from pantheon.core.messages import Json

TASKS_PER_PROCESS = 8


class WorkerLostError(PantheonError):
    """Workers kept dying while they ran a task. It, or one beside it, may be what kills them."""


class Crew(Protocol):
    """Something that runs tasks."""

    @property
    def capacity(self) -> int:
        """How many tasks to give it at once, unless the user says."""
        ...

    async def run(self, task: Task, name: str) -> Json:
        """Return the task's row, once its trace and workspace are in the batch's folder.

        Raises:
            WorkerLostError: It may do better alone.
            PantheonError: The batch cannot go on.
        """
        ...


class _OwnProcess:
    capacity = TASKS_PER_PROCESS

    def __init__(self, runner: Runner, folder: Path) -> None:
        self._runner, self._folder = runner, folder

    async def run(self, task: Task, name: str) -> Json:
        return await self._runner.run(task, TaskFiles(self._folder, name))


@contextlib.asynccontextmanager
async def own_process(job: Job, folder: Path, rate: float | None) -> AsyncIterator[Crew]:
    runner = Runner(job, Timetable(rate).book if rate else None)
    try:
        yield _OwnProcess(runner, folder)
    finally:
        await runner.close()
