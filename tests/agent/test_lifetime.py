import asyncio
import gc
import logging
import sqlite3
import subprocess
import sys
import threading

import pytest

from pantheon import Agent, Policy, ToolSet, tool
from pantheon.errors import UsageError
from pantheon.testing import ScriptedModel, call


class Counter(ToolSet):
    instructions = "Count well."

    def setup(self):
        self.n, self.closed = 0, threading.Event()

    def cleanup(self):
        self.closed.set()

    @tool
    def count(self):
        self.n += 1
        return self.n


class Database(ToolSet):
    single_thread = True

    def setup(self):
        self.connection = sqlite3.connect(":memory:")

    def cleanup(self):
        self.connection.close()

    @tool
    def query(self, sql: str):
        return self.connection.execute(sql)


class Worker(ToolSet):
    async def setup(self):
        self.jobs = asyncio.Queue()
        self.task = asyncio.create_task(self.serve())

    async def cleanup(self):
        self.task.cancel()

    async def serve(self):
        while True:
            (await self.jobs.get()).set_result("served")

    @tool
    async def ask(self):
        answer = asyncio.get_running_loop().create_future()
        self.jobs.put_nowait(answer)
        return await answer


def calling(name, times=9, **args):
    return ScriptedModel([call(name, **args), "Done."] * times)


def recording_factory():
    made = []
    return made, lambda ctx: made.append(Counter()) or made[-1]


async def test_an_instance_is_shared_and_a_class_is_per_conversation():
    for toolset, counts in ((Counter(), [1, 2, 3]), (Counter, [1, 1, 2])):
        async with Agent("t", model=calling("count"), toolsets=[toolset]) as agent:
            runs = [await agent.run("Go."), await agent.chat("Go."), await agent.chat("Go.")]

        assert [run.results[0].value for run in runs] == counts


async def test_a_conversations_toolset_closes_with_it_and_the_model_is_told():
    (made, factory), model = recording_factory(), calling("count")
    agent = Agent("t", model=model, toolsets=[factory])

    await agent.run("Go.")
    await agent.run("Go.", session="s")
    assert [each.closed.is_set() for each in made] == [True, False]
    await agent.end("s")
    await agent.run("Again.", session="s")

    assert made[1].closed.is_set()
    assert "state was lost: Counter" in model.requests[-1].messages[4].text


async def test_a_paused_run_keeps_its_toolset_until_it_finishes():
    made, factory = recording_factory()
    agent = Agent("t", model=calling("count"), toolsets=[factory], policy=Policy(ask=["count"]))

    paused = await agent.run("Go.")
    assert not made[0].closed.is_set()
    await agent.resume(paused.session_id, {paused.pending[0].id: True})

    assert [each.closed.is_set() for each in made] == [True]


def test_an_idle_conversations_toolset_closes():
    made, factory = recording_factory()
    with Agent("t", model=calling("count"), toolsets=[factory], idle_timeout=0.1) as agent:
        agent.chat_sync("Go.")

        assert made[0].closed.wait(30)


async def test_a_toolset_attached_in_the_middle_of_a_run_is_offered_at_once():
    model = ScriptedModel([call("equip"), call("count"), "Done."])
    agent = Agent("t", "Be good.", model=model)

    @agent.tool
    async def equip():
        await agent.toolset(Counter())

    run = await agent.run("Go.")

    assert run.results[1].value == 1
    assert [each.instructions for each in model.requests[:2]] == [
        "Be good.",
        "Be good.\n\nCount well.",
    ]


async def test_rerunning_a_cell_replaces_and_cleans_up(caplog):
    caplog.set_level(logging.INFO, "pantheon")
    agent, toolsets = Agent("t"), [Counter(), Counter()]
    for n, toolset in enumerate(toolsets):
        await agent.toolset(toolset)

        @agent.tool
        def version(n=n):
            return n

    assert [each.closed.is_set() for each in toolsets] == [True, False]
    assert (await agent.call_tool("version")).value == 1
    assert caplog.text.count("replaces the earlier one") == 2


async def test_a_clash_names_both_tools_and_the_fix_and_changes_nothing():
    agent = Agent("t", toolsets=[Counter("a")])

    with pytest.raises(UsageError, match=r"Counter.count in 'a', and .*in 'b'.*prefixed"):
        await agent.toolset(Counter("b"))
    with pytest.raises(UsageError, match="Two tools are named 'count'"):
        agent.tool(lambda: 0, name="count")
    with pytest.raises(UsageError, match="Two toolsets are named 'Counter'"):
        Agent("t", toolsets=[Counter, Counter()])
    assert len(await agent.definitions()) == 1


@pytest.mark.parametrize(
    ("source", "advice"),
    [("web", "bundle"), (lambda a, b: 0, "agent.tool"), (Agent("x"), "as_tool")],
)
async def test_what_is_not_a_toolset_is_refused_with_the_fix(source, advice):
    with pytest.raises(UsageError, match=advice):
        await Agent("t").toolset(source)


async def test_a_failed_setup_attaches_nothing_and_a_failed_cleanup_stops_no_other():
    class NoStart(ToolSet):
        def setup(self):
            raise OSError("no disk")

    class NoStop(ToolSet):
        def cleanup(self):
            raise OSError("stuck")

    counter = Counter()
    agent = Agent("t", toolsets=[counter, NoStop()])
    with pytest.raises(OSError, match="no disk"):
        await agent.toolset(NoStart())
    assert (await agent.call_tool("count")).value == 1

    await agent.close()

    assert counter.closed.is_set()


async def test_an_instance_that_two_agents_share_closes_with_the_last():
    counter = Counter()
    first, second = await Agent("a").toolset(counter), await Agent("b").toolset(counter)

    await first.close()
    assert not counter.closed.is_set()
    await second.close()
    assert counter.closed.is_set()


async def test_a_real_sqlite_connection_answers_through_run_and_run_sync():
    sql = ["create table t (n)", "insert into t values (7)", "select n from t"]
    model = ScriptedModel([step for each in sql for step in (call("query", sql=each), "Done.")])

    async with Agent("t", model=model, toolsets=[Database()]) as agent:
        await agent.run("Create.")
        agent.run_sync("Insert.")

        assert agent.run_sync("Select.").results[0].value == [(7,)]


async def test_a_thread_affinity_error_names_the_fix():
    database = Database()
    database.setup()
    database.setup = lambda: None

    result = await Agent("t", toolsets=[database]).call_tool("query", {"sql": "select 1"})

    assert "single_thread = True" in result.content
    database.cleanup()
    database.cleanup = lambda: None


def test_mixing_loops_never_hangs():
    agent = Agent("t", model=calling("ask"), toolsets=[Worker()])

    async def both():
        return [await agent.run("Go."), agent.run_sync("Go."), await agent.run("Go.")]

    runs = [asyncio.run(agent.run("Go.")), *asyncio.run(both()), agent.run_sync("Go.")]
    asyncio.run(agent.close())

    assert [run.results[0].content for run in runs] == ["served"] * 5


def test_a_blocking_call_inside_a_blocking_call_says_what_to_do():
    agent = Agent("t", model=calling("nested"))

    @agent.tool
    async def nested():
        return agent.run_sync("Go.")

    assert "await agent.run" in agent.run_sync("Go.").results[0].content


def test_an_agent_that_is_collected_closes_its_toolsets():
    counter = Counter()
    Agent("t", model=calling("count"), toolsets=[counter]).run_sync("Go.")

    gc.collect()

    assert counter.closed.wait(30)


AT_EXIT = """
import asyncio, time
from pantheon import Agent, ToolSet, tool

class Slow(ToolSet):
    def cleanup(self):
        print("cleaned")

    @tool(timeout=0.1)
    def hang(self):
        time.sleep(600)

agent = Agent("t", toolsets=[Slow()])
print(asyncio.run(agent.call_tool("hang")).content)
"""


def test_exit_cleans_up_and_does_not_wait_for_a_stuck_tool():
    done = subprocess.run([sys.executable, "-c", AT_EXIT], capture_output=True, text=True)

    assert done.stdout.splitlines() == [
        "The call timed out after 0.1 seconds, and may still be running.",
        "cleaned",
    ]
    assert done.stderr == ""


def test_defining_an_agent_imports_nothing_slow():
    slow = ["chromadb", "jupyter_client", "nbformat", "playwright", "torch", "aiohttp", "yaml"]
    code = (
        "import sys, pantheon.toolsets as t; from pantheon import Agent\n"
        "Agent('t', toolsets=[t.FileManagerToolSet(), t.PythonInterpreterToolSet(), "
        "t.KnowledgeToolSet('k'), t.BrowserToolSet(), t.IntegratedNotebookToolSet()])\n"
        f"print([name for name in {slow} if name in sys.modules])"
    )

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


async def test_rerunning_a_cell_that_attaches_a_factory_replaces_it():
    agent = Agent("t")
    for _ in range(2):
        await agent.toolset(lambda ctx: Counter())

    assert (await agent.call_tool("count")).value == 1


async def test_listing_tools_does_not_make_the_chats_instance():
    seen = []
    agent = Agent(
        "t", model=calling("count"), toolsets=[lambda ctx: seen.append(ctx.deps) or Counter()]
    )

    await agent.definitions()
    await agent.chat("Go.", deps="db")

    assert seen[-1] == "db"


async def test_a_stuck_single_thread_tool_does_not_hold_up_its_run():
    free = threading.Event()

    class Stuck(Counter):
        single_thread = True

        @tool(timeout=0.05)
        def count(self):
            free.wait(60)

    stuck = Stuck()
    run = await Agent("t", model=calling("count"), toolsets=[lambda: stuck]).run("Go.")

    assert (run.status, stuck.closed.is_set()) == ("done", False)
    free.set()
    assert stuck.closed.wait(30)


async def test_a_cancel_during_a_sync_setup_still_gets_its_cleanup():
    begun, go_on = threading.Event(), threading.Event()

    class Slow(Counter):
        def setup(self):
            super().setup()
            begun.set()
            go_on.wait(30)

    slow = Slow()
    attaching = asyncio.create_task(Agent("t").toolset(slow))
    await asyncio.to_thread(begun.wait)

    attaching.cancel()
    go_on.set()
    await asyncio.wait([attaching])

    assert attaching.cancelled()
    assert slow.closed.is_set()
