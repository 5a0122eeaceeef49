"""Jobs whose file cannot be written, or is damaged."""

import asyncio
import contextlib
import sqlite3
from pathlib import Path

import pytest

from pantheon._jobs import store
from pantheon._jobs.store import JobStore
from pantheon.core.errors import ToolError
from pantheon.session import postgres
from tests.toolsets.automation.waiting import (
    finished,
    job_store,
    jobs_url,
    lines,
    make_due,
    monitor,
    schedule,
    started,
    until,
)

pytestmark = pytest.mark.usefixtures("database")


def refuse_results(monkeypatch, too_large=lambda ending: True):
    finish, tries = JobStore.finish_run, []

    def refusing(self, job_id, number, ending, **more):
        if too_large(ending):
            tries.append(number)
            raise ToolError("The disk is full.")
        finish(self, job_id, number, ending, **more)

    monkeypatch.setattr(JobStore, "finish_run", refusing)
    return tries


async def test_work_that_could_not_be_saved_is_not_repeated_after_a_restart(tmp_path, monkeypatch):
    (inbox := tmp_path / "inbox").mkdir()
    with monkeypatch.context() as patch:
        tries = refuse_results(patch)
        async with await started() as agent:
            job = await monitor(agent, "inbox", command="ls inbox | wc -l >> tally")
            (inbox / "one").touch()
            await until(lambda: len(tries) > 1)

    async with await started():
        [first] = await finished(job)
        (inbox / "two").touch()
        await finished(job, 2)

    assert (first.status, "could not be saved" in first.output) == ("done", True)
    assert [line.strip() for line in lines(Path("tally"))] == ["1", "2"]


async def test_a_result_with_no_room_is_cut_and_the_job_goes_on(monkeypatch):
    refuse_results(monkeypatch, lambda ending: len(ending[1]) > 1000)
    async with await started() as agent:
        job = await schedule(agent, command="echo x >> tally; seq 999", interval_minutes=9)
    make_due(job)
    async with await started():
        [run] = await finished(job)

    assert run.output.startswith("1\n2\n")
    assert run.output.endswith("could not be saved.]")
    assert lines(Path("tally")) == ["x"]


@contextlib.contextmanager
def locked_by_another_program():
    if url := jobs_url():
        import psycopg

        with psycopg.connect(url) as other:
            other.execute("LOCK pantheon_automation_jobs, pantheon_automation_runs")
            yield
    else:
        other = sqlite3.connect(job_store().location, check_same_thread=False)
        with contextlib.closing(other):
            other.execute("BEGIN IMMEDIATE")
            yield


async def test_a_locked_database_does_not_hold_up_closing(monkeypatch):
    monkeypatch.setattr(postgres, "_CLOSING_SECONDS", 0.1)
    monkeypatch.setattr(store, "_HURRIED_SECONDS", 0.1)
    agent = await started()
    await schedule(agent, command="echo x > tally; sleep 60")
    await until(lambda: lines(Path("tally")))
    with locked_by_another_program():
        done, _ = await asyncio.wait([asyncio.create_task(agent.close())], timeout=20)

    done.pop().result()


async def test_closing_ends_a_job_that_waits_for_a_locked_database_to_begin(monkeypatch):
    monkeypatch.setattr(postgres, "_CLOSING_SECONDS", 0.1)
    monkeypatch.setattr(store, "_HURRIED_SECONDS", 0.1)
    begin, tries = JobStore.begin_run, []
    with contextlib.ExitStack() as other_program:

        def locked_out(self, *args):
            if not tries:
                other_program.enter_context(locked_by_another_program())
            tries.append(args)
            return begin(self, *args)

        monkeypatch.setattr(JobStore, "begin_run", locked_out)
        agent = await started()
        await schedule(agent, command="echo x > tally")
        await until(lambda: tries)
        done, _ = await asyncio.wait([asyncio.create_task(agent.close())], timeout=20)

    assert done
    assert (len(tries), lines(Path("tally"))) == (1, [])


@pytest.mark.parametrize("column", ["task", "rights"])
async def test_a_damaged_job_can_be_listed_and_cancelled(column):
    async with await started() as agent:
        good, bad = [await schedule(agent, command="true", interval_minutes=9) for _ in range(2)]
        job_store()._rows(f"UPDATE jobs SET {column} = '{{' WHERE id = ?", bad)

        assert good in (await agent.call_tool("list_background_tasks")).value
    assert "damaged" in str(job_store().active()[1])
    job_store().cancel(bad)
    assert job_store().active_ids() == {good}
