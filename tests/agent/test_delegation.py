import asyncio
import io

import pytest
import yaml

from pantheon import Agent, Context, Policy, ToolSet
from pantheon.testing import ScriptedModel, call


def pair(child_steps, parent_steps, child_policy=None, **options):
    done = []
    child = Agent("clerk", "File things.", model=ScriptedModel(child_steps), policy=child_policy)

    @child.tool(effect="write")
    def file(ctx: Context, name: str):
        done.append((name, ctx.user, ctx.deps))

    parent = Agent("boss", model=ScriptedModel(parent_steps), toolsets=[child.as_tool()], **options)
    return parent, done


async def test_deps_usage_and_the_trace_carry_through():
    trace = io.StringIO()
    parent, done = pair(
        [call("file", name="a"), "Filed."], [call("clerk", task="File a."), "Done."], trace=trace
    )

    run = await parent.run("Go.", user="maya", deps=7)

    assert done == [("a", "maya", 7)]
    assert (run.results[0].content, run.usage.requests) == ("Filed.", 4)
    documents = list(yaml.safe_load_all(trace.getvalue()))
    assert [each["agent"] for each in documents] == ["boss"] * 3 + ["clerk"] * 5 + ["boss"] * 2
    assert [each.id for each in await parent.sessions()] == [run.session_id]


@pytest.mark.parametrize("whose", ["policy", "child_policy"])
async def test_either_agents_policy_reaches_the_callers_approver(whose):
    parent, done = pair(
        [call("file", name="a"), call("file", name="b"), "Filed."],
        [call("clerk", task="File."), "Done."],
        approve=lambda call: call.args["name"] == "b",
        **{whose: Policy(ask=["file"])},
    )

    await parent.run("Go.")

    assert [name for name, *_ in done] == ["b"]


async def test_a_pause_in_a_delegate_is_resumed_by_another_agent(tmp_path):
    options = {"policy": Policy(ask=["write"]), "store": tmp_path / "log.db"}
    first, _ = pair([call("file", name="a")], [call("clerk", task="File.")], **options)
    async with first:
        paused = await first.run("Go.")
    second, done = pair([call("file", name="b"), "Filed."], ["Done."], **options)

    async with second:
        again = await second.resume(paused.session_id, {paused.pending[0].id: True})
        assert [each.args for each in again.pending] == [{"name": "b"}]
        last = await second.resume(paused.session_id, {again.pending[0].id: False})

    assert [name for name, *_ in done] == ["a"]
    assert (last.status, last.results[0].content) == ("done", "Filed.")


async def test_a_cancel_reaches_the_delegate():
    started, stopped = asyncio.Event(), asyncio.Event()

    async def hang(request):
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    parent, _ = pair([hang], [call("clerk", task="File.")])
    running = asyncio.create_task(parent.run("Go."))
    await started.wait()

    running.cancel()
    await asyncio.wait([running])

    assert running.cancelled()
    assert stopped.is_set()


async def test_an_agent_that_delegates_to_itself_is_stopped():
    def step(request):
        return (
            call("t", task="Again.") if len(request.messages) == 1 else request.messages[-1].content
        )

    agent = Agent("t", model=ScriptedModel([step] * 99))
    await agent.toolset(agent.as_tool())

    async with agent:
        assert "at most 8 deep" in (await agent.run("Go.")).content


async def test_a_delegates_approver_cannot_answer_for_the_caller():
    child = Agent("clerk", model=ScriptedModel([call("file"), "Filed."]), approve=lambda call: True)
    child.tool(lambda: pytest.fail("it ran"), name="file", effect="write")
    model = ScriptedModel([call("clerk", task="File."), "Done."])
    parent = Agent("boss", model=model, toolsets=[child.as_tool()], policy=Policy(ask=["write"]))

    assert (await parent.run("Go.")).status == "paused"


async def test_a_shared_delegate_stays_open_until_its_last_caller_closes():
    closed = []

    class Desk(ToolSet):
        def cleanup(self):
            closed.append(self)

    child = Agent("clerk", model=ScriptedModel(["Filed."] * 2), toolsets=[Desk()])
    script = [call("clerk", task="File."), "Done."]
    callers = [Agent("boss", model=ScriptedModel(script), toolsets=[child.as_tool()]) for _ in "ab"]
    for caller in callers:
        await caller.run("Go.")

    await callers[0].close()
    assert not closed
    await callers[1].close()
    assert closed
