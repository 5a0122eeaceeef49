"""What else may happen while a run ends, and runs that follow a cancel."""

import asyncio
import contextlib

import pytest

from pantheon import Agent, Policy
from pantheon.events import RunFinished, StateSaved, ToolFinished
from pantheon.session import open_store
from pantheon.testing import ScriptedModel, call
from tests.session.own_stores import PlainStore


def with_a_tool(*script, **options):
    agent = Agent("clerk", model=ScriptedModel(script), **options)

    @agent.tool
    async def count() -> int:
        """Count."""
        return 7

    return agent


class GatedStore(PlainStore):
    """Stores some kinds of event at once, but answers only when its gate opens."""

    def __init__(self, path, *kinds):
        super().__init__(open_store(path))
        self.kinds, self.gate, self.at_gate = kinds, asyncio.Event(), asyncio.Queue()

    async def append(self, event):
        await self.inner.append(event)
        if isinstance(event, self.kinds):
            self.at_gate.put_nowait(event)
            await self.gate.wait()


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_save_that_follows_the_last_event_leaves_the_run_whole(tmp_path, streamed):
    store = GatedStore(tmp_path / "talks.db", RunFinished, StateSaved)
    talk = with_a_tool("Done.", store=store).conversation()

    async def last_of_stream():
        return [event async for event in talk.stream("Go.")][-1].run

    running = asyncio.create_task(last_of_stream() if streamed else talk.run("Go."))
    await store.at_gate.get()
    saving = asyncio.create_task(talk.save("title", "Counting"))
    await store.at_gate.get()
    store.gate.set()
    run, _ = await asyncio.gather(running, saving)

    assert (run.content, run.events[-1].kind) == ("Done.", "run-end")
    assert await talk.recall("title") == "Counting"
    await store.close()


async def test_a_cancel_while_a_stopped_run_closes_its_calls_still_ends_it(tmp_path):
    store = GatedStore(tmp_path / "talks.db", ToolFinished)

    async def never(_):
        asked.set()
        await asyncio.Event().wait()

    asked = asyncio.Event()
    agent = with_a_tool(call("count"), store=store, policy=Policy(ask="count"), approve=never)
    talk = agent.conversation()
    running = asyncio.create_task(talk.run("Go."))
    await asked.wait()
    stopping = asyncio.create_task(talk.stop())
    await store.at_gate.get()
    running.cancel()
    store.gate.set()
    await asyncio.wait([running, stopping])

    assert running.cancelled()
    assert (await agent.session(talk.id)).status == "cancelled"
    await store.close()


async def catch_a_cancel():
    """As a program does that goes on after Ctrl-C, or tidies up in a `finally`."""
    asyncio.current_task().cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await asyncio.sleep(1)


async def test_a_task_that_has_caught_a_cancel_can_still_use_tools(store):
    async def program():
        await catch_a_cancel()
        return await agent.run("Go."), await agent.call_tool("count")

    async with with_a_tool(call("count"), "Seven.", store=store) as agent:
        run, result = await asyncio.create_task(program())

    assert (run.status, run.content, result.value) == ("done", "Seven.", 7)


async def test_such_a_task_can_be_cancelled_again(store):
    began = asyncio.Event()
    agent = with_a_tool(call("wait"), store=store)

    @agent.tool
    async def wait() -> None:
        """Wait."""
        began.set()
        await asyncio.Event().wait()

    async def program():
        await catch_a_cancel()
        await agent.run("Go.", session="c")

    async with agent:
        running = asyncio.create_task(program())
        await began.wait()
        running.cancel()
        await asyncio.wait([running])

        assert running.cancelled()
        assert (await agent.session("c")).status == "cancelled"
