"""Making jobs, and waiting for what they do."""

import asyncio
import os

from pantheon import Agent
from pantheon._jobs.store import JobStore
from pantheon.toolsets import AutomationToolSet

SOON = 0.001


def jobs_url():
    """Return the URL that the `database` fixture chose, or None for the usual file."""
    return os.environ.get("TEST_JOBS_URL")


def job_store():
    return JobStore(jobs_url())


def automation(*args, **options):
    return AutomationToolSet(*args, store=jobs_url(), **options)


async def until(condition):
    async with asyncio.timeout(60):
        while not (found := condition()):
            await asyncio.sleep(0.02)
    return found


async def finished(job, count=1):
    """Return a job's first finished runs."""

    store = job_store()

    def runs():
        ended = [r for r in reversed(store.runs(job)) if r.status in ("done", "failed")]
        return len(ended) >= count and ended[:count]

    # No second look: an unsaved run is `running` again while a new process records its end.
    return await until(runs)


async def started(*others, host=None, on_result=None, **options):
    agent = Agent("t", toolsets=others, **options)
    return await agent.toolset(automation("jobs", host, on_result=on_result))


async def schedule(agent, *, user=None, session=None, **args):
    args = {"interval_minutes": SOON} | args
    result = await agent.call_tool("schedule_background_task", args, user=user, session=session)
    assert result.outcome == "success", result.content
    return result.value


async def monitor(agent, path=".", **args):
    result = await agent.call_tool("monitor_directory", {"path": path} | args)
    assert result.outcome == "success", result.content
    return result.value


def make_due(job, when=1.0):
    """Move a job's next run into the past, as if no process had been up since."""
    job_store()._rows("UPDATE jobs SET due = ? WHERE id = ?", when, job)


def lines(path):
    return path.read_text().splitlines() if path.exists() else []
