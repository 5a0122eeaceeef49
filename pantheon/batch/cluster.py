"""Handing tasks to Dask distributed: a cluster of our own, or one that is running."""

import asyncio
import contextlib
import logging
import math
import os
import pickle
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import cloudpickle
import dask
from distributed import Client, KilledWorker, LocalCluster
from distributed.client import FutureCancelledError

from pantheon._launch.platforms import Choices
from pantheon._runtime.loops import uninterrupted
from pantheon._runtime.threads import in_thread
from pantheon.agent import Agent
from pantheon.batch.plugins import BatchSchedulerPlugin, BatchWorkerPlugin, run_task
from pantheon.batch.runner import TASKS_PER_PROCESS, Executor, Job, WorkerLostError
from pantheon.batch.shipping import own_code, unpack
from pantheon.batch.tasks import Task, TaskFiles
from pantheon.config.projects import settings_in
from pantheon.core.errors import PantheonError, UsageError
from pantheon.core.messages import Json
from pantheon.registry.selection import split_names

log = logging.getLogger("pantheon")

_SECONDS_BETWEEN_COUNTS = 30
_SECONDS_TO_CLEAN_UP = 30
_LOST = (
    "The cluster's scheduler is gone, or it dropped the tasks. What was recorded is kept: "
    "run the batch again to go on."
)
_OWN_CLUSTER = {
    "distributed.worker.daemon": False,  # A daemon's tools could not use multiprocessing.
    "distributed.scheduler.allowed-failures": 1,
    # By default, a worker that takes 15 seconds to come back is given up, even the last one.
    "distributed.deploy.lost-worker-timeout": "24h",
    "distributed.worker.profile.enabled": False,
}


@contextlib.asynccontextmanager
async def started(
    job: Job, folder: Path, rate: float | None, workers: int, concurrency: int | None
) -> AsyncIterator[Executor]:
    """Start workers on this machine. Every address is loopback, so Dask looks for no other."""
    packed = _pickled(job)
    capacity = concurrency or TASKS_PER_PROCESS * workers
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(dask.config.set(_OWN_CLUSTER))
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=math.ceil(capacity / workers),
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,  # Past its share, Dask would pause a worker until memory is freed.
            silence_logs=logging.CRITICAL,
            asynchronous=True,
        )
        stack.push_async_callback(_close, cluster)
        try:
            await uninterrupted(cluster)
        except (RuntimeError, OSError) as error:
            raise PantheonError(
                f"The workers did not start ({error}). In a script, start the batch under "
                '`if __name__ == "__main__":`, since each worker imports the script.'
            ) from error
        client = await _connect(stack, cluster.scheduler_address)
        executor = _Cluster(client, folder, capacity)
        yield await stack.enter_async_context(executor.deployed(packed, None, rate))


@contextlib.asynccontextmanager
async def joined(
    job: Job, folder: Path, rate: float | None, address: str, concurrency: int | None
) -> AsyncIterator[Executor]:
    """Use a running cluster, whose workers may share nothing with this machine."""
    packed, code = _pickled(_with_our_rules(job)), own_code(job)
    async with contextlib.AsyncExitStack() as stack:
        client = await _connect(stack, address)
        if not await client.nthreads():
            log.warning("The cluster at %s has no workers yet. Waiting for one.", address)
            await client.wait_for_workers(1)
        threads = sum((await client.nthreads()).values())
        if concurrency and concurrency > threads:
            log.warning(
                "A worker runs one task for each of its --nthreads, so %s run at once.", threads
            )
        # A few more than can run, so that workers that join later find something to do.
        executor = _Cluster(client, folder, max(2 * threads, 64))
        yield await stack.enter_async_context(executor.deployed(packed, code, rate))


class _Cluster:
    def __init__(self, client: Any, folder: Path, capacity: int) -> None:
        self._client, self._folder, self.capacity = client, folder, capacity
        self._name = f"pantheon_{os.urandom(8).hex()}"
        self._shares_folder = False

    @contextlib.asynccontextmanager
    async def deployed(
        self, job: bytes, code: Mapping[str, bytes] | None, rate: float | None
    ) -> AsyncIterator[Executor]:
        self._shares_folder = code is None
        folder = self._folder if self._shares_folder else None
        try:
            await self._client.register_plugin(
                BatchSchedulerPlugin(self._name, self._client.id, rate)
            )
            await self._client.register_plugin(
                BatchWorkerPlugin(self._name, job, code, folder, bool(rate))
            )
        except (ImportError, AttributeError, OSError) as error:
            raise UsageError(
                f"The cluster cannot take the batch ({error}). Install the same versions of "
                "Python and of Pantheon, with its dask extra, on its scheduler and on every worker."
            ) from error
        watch = asyncio.create_task(self._watch())
        try:
            yield self
        finally:
            watch.cancel()
            await uninterrupted(self._withdraw())

    async def _watch(self) -> None:
        """Dask waits for workers in silence, and for ever."""
        misses = 0
        with contextlib.suppress(OSError):  # The tasks report a scheduler that is gone.
            while self._client.status == "running":
                misses = 0 if await self._client.nthreads() else misses + 1
                if misses == 2:
                    log.warning("The cluster has lost all of its workers. Waiting for one.")
                await asyncio.sleep(_SECONDS_BETWEEN_COUNTS)

    async def _withdraw(self) -> None:
        """Have each worker stop its tasks and clean up its toolsets, if it still can."""
        if self._client.status == "running":
            with contextlib.suppress(OSError):
                async with asyncio.timeout(_SECONDS_TO_CLEAN_UP):
                    await self._client.unregister_worker_plugin(self._name)

    async def describe(self, task: Task) -> Json:
        return (await self._submit(task, None))[0]

    async def run(self, task: Task, name: str) -> Json:
        row, files = await self._submit(task, name)
        if not self._shares_folder:
            TaskFiles(self._folder, name).start_afresh()
            await uninterrupted(in_thread(unpack, files, self._folder))
        return row

    async def _submit(self, task: Task, name: str | None) -> tuple[Json, dict[str, bytes]]:
        client, key = self._client, f"pantheon-{os.urandom(16).hex()}"
        if client.status != "running":
            raise PantheonError(_LOST)
        future = client.submit(run_task, self._name, pickle.dumps(task), name, key=key)
        try:
            row, files = await future
        except KilledWorker as error:
            raise WorkerLostError(
                "Its worker died each time that this task ran, even alone. It may run out of "
                "memory, or crash the interpreter."
            ) from error
        except FutureCancelledError as error:
            raise PantheonError(_LOST) from error
        except OSError as error:
            if client.status != "running" or "Comm" in type(error).__name__:
                raise PantheonError(_LOST) from error
            raise
        finally:
            future.release()  # While it is held, Dask runs the task again if its worker is lost.
        return dict(row), files


async def _connect(stack: contextlib.AsyncExitStack, address: str) -> Any:
    try:
        client = Client(address, asynchronous=True, set_as_default=False)
        stack.push_async_callback(_close, client)
        return await client
    except (OSError, ValueError) as error:
        raise PantheonError(
            f"No Dask scheduler answers at {address} ({error}). Give the address that "
            "`dask scheduler` prints, such as tcp://HOST:8786."
        ) from error


async def _close(part: Any) -> None:
    async def close() -> None:
        # A cluster that is replacing a dead worker just then fails its own assertion.
        with contextlib.suppress(AssertionError, OSError, RuntimeError):
            await part.close()

    await uninterrupted(close())


def _pickled(job: Job) -> bytes:
    if isinstance(job.agent, Agent):
        raise UsageError(
            "Each worker makes its own agent, so put it in a module and pass its name, as in "
            'run_batch("my_agent:agent", ...).'
        )
    try:
        return bytes(cloudpickle.dumps(job))
    except (pickle.PicklingError, TypeError) as error:
        raise UsageError(
            f"The model, score or output type cannot be sent to workers ({error}). Pass its name."
        ) from error


def _with_our_rules(job: Job) -> Job:
    """What the settings here forbid must stay forbidden on a worker that has other settings."""
    if not isinstance(choices := job.agent, Choices):
        return job
    settings = settings_in()
    rules = {key: [name.text for name in names] for key, names in settings.policy.items()}
    if off := [name.text for name in settings.disabled_by_project]:
        rules["deny"] = [*rules.get("deny", ()), *off]  # Unlike a flag, it takes any name.
    disabled = [name.text for name in settings.disabled_toolsets]
    disabled += split_names(os.environ.get("PANTHEON_DISABLED_TOOLSETS", ""))
    asked_for = {name.lstrip("+") for name in choices.toolsets or ()}
    disabled = [name for name in disabled if name not in asked_for]
    choices = replace(
        choices,
        sandbox=choices.sandbox or settings.sandbox,
        disabled_toolsets=(*choices.disabled_toolsets, *disabled),
    )
    return replace(job, agent=choices, rules=rules, max_cost=settings.max_cost)
