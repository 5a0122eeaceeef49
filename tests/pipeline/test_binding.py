import asyncio
import heapq
import sqlite3
from dataclasses import dataclass, replace

import pytest

from pantheon import Agent, Harness, Policy, Saved, ToolSet, tool
from pantheon.errors import SessionError
from pantheon.testing import ScriptedModel, call
from pantheon.toolsets import FileManagerToolSet, IntegratedNotebookToolSet


@dataclass
class Item:
    name: str


class Shopping:
    @tool(effect="read", concurrent=False)
    def add(self, item: str) -> list[str]:
        self.items.append(Item(item))
        return [each.name for each in self.items]

    @tool(effect="write")
    def buy(self) -> list[str]:
        return [each.name for each in self.items]


class Plain(Shopping, ToolSet):
    def __init__(self):
        self.items = []


class Kept(Shopping, ToolSet):
    items: Saved[list[Item]] = []


class Connected(ToolSet):
    connection = None

    def __init__(self):
        self.token = id(self)

    @tool(effect="read")
    def add(self, item: str) -> None:
        self.connection = sqlite3.connect(":memory:", check_same_thread=False)

    @tool(effect="write")
    def buy(self) -> list[str]:
        return ["tea"]


@pytest.fixture
async def worker(tmp_path):
    agents = []

    def make(toolset, *replies, ask=("write",), **options):
        model, policy = ScriptedModel([*replies, "Done.", "Done."]), Policy(ask=list(ask))
        store = tmp_path / "talks.db"
        agent = Agent("s", model=model, toolsets=[toolset], policy=policy, store=store, **options)
        agents.append(agent)
        return agent.conversation("a")

    yield make
    for agent in agents:
        await agent.close()


SHOP = (call("add", item="tea"), call("buy"))


async def approve(talk, run):
    return await talk.resume({each.id: True for each in run.pending})


@pytest.mark.parametrize("toolset", [Kept, Connected])
async def test_saved_state_or_a_mere_connection_resumes_anywhere(worker, toolset):
    paused = await worker(toolset, *SHOP).run("Shop.")
    assert (await approve(worker(toolset), paused)).results[0].value == ["tea"]


@pytest.mark.parametrize("how", ["another worker", "idleness", "another call"])
async def test_an_approved_call_does_not_run_on_other_unsaved_state(worker, how):
    talk = worker(Plain, *SHOP)
    paused = await talk.run("Shop.")
    if how == "another worker":
        talk = worker(Plain)
    elif how == "idleness":
        await talk.end()
    else:
        await talk.call_tool("add", {"item": "yacht"})

    run = await approve(talk, paused)

    assert run.results[0].outcome == "failed"
    assert (
        "did not run: the toolset 'Plain' has changed or lost its `items`" in run.results[0].content
    )
    assert not [each for each in run.events if each.kind == "tool-start"]


async def test_unsaved_state_that_is_still_there_is_fine(worker):
    talk = worker(Plain, *SHOP)
    assert (await approve(talk, await talk.run("Shop."))).results[0].value == ["tea"]


async def test_a_harness_is_held_to_its_state_too(tmp_path):
    class Desk(Shopping, Harness, policy=Policy(ask=["write"]), store=tmp_path / "db"):
        def __init__(self, replies):
            super().__init__(model=ScriptedModel(replies))
            self.items = []

    paused = await Desk(SHOP).conversation("a").run("Shop.")
    run = await approve(Desk(["Done."]).conversation("a"), paused)
    assert "`items`" in run.results[0].content


@pytest.mark.parametrize("one_by_one", [False, True])
async def test_the_calls_of_one_reply_may_build_on_each_other(worker, one_by_one):
    reply = [call("add", item="tea"), call("add", item="jam"), call("buy")]
    talk = worker(Plain, reply, ask=["add", "buy"])
    run = await talk.run("Shop.")
    while run.pending:
        run = await approve(talk, replace(run, pending=run.pending[: 1 if one_by_one else 3]))
    assert run.results[-1].value == ["tea", "jam"]


async def test_overlapping_calls_do_not_void_each_other(worker):
    class Counting(ToolSet):
        count = 0

        @tool(effect="network")
        async def fetch(self) -> None:
            self.count += 1
            await asyncio.sleep(0.002)
            self.count += 1

    run = await worker(Counting, [call("fetch")] * 5, ask=["fetch"], approve=lambda _: True).run(
        "Go"
    )
    assert [each.outcome for each in run.results] == ["success"] * 5


@pytest.mark.parametrize(("toolset", "last", "told"), [(Kept, "123", False), (Plain, "3", True)])
async def test_a_worker_never_reuses_an_instance_that_another_has_moved_past(
    worker, toolset, last, told
):
    a = worker(toolset, call("add", item="1"), "Ok.", call("add", item="3"))
    await a.run("One.")
    await worker(toolset, call("add", item="2")).run("Two.")
    await a.save("note", 1)
    run = await a.run("Three.")

    assert run.results[0].value == list(last)
    assert any(each.kind == "notice" for each in run.events) == told


@pytest.mark.parametrize("before", [None, "old\n"])
async def test_an_approved_write_spares_what_the_user_did_meanwhile(worker, tmp_path, before):
    note = tmp_path / "note.txt"
    if before:
        note.write_text(before)
    write = call("write_file", path="note.txt", content="new\n")
    paused = await worker(FileManagerToolSet("files", tmp_path), write).run("Write.")
    note.write_text("mine\n")

    run = await approve(worker(FileManagerToolSet("files", tmp_path)), paused)

    assert note.read_text() == "mine\n"
    assert "its preview has changed" in run.results[0].content


async def test_an_approved_write_does_not_move_to_another_workspace(worker, tmp_path):
    write = call("write_file", path="note.txt", content="new\n")
    paused = await worker(FileManagerToolSet("files", tmp_path / "a"), write).run("Write.")
    run = await approve(worker(FileManagerToolSet("files", tmp_path / "b")), paused)
    assert f"it was to run in {tmp_path / 'a'}" in run.results[0].content


async def test_edits_to_one_file_can_be_approved_together(worker, tmp_path):
    (tmp_path / "a.txt").write_text("one\ntwo\n")
    reply = [
        call("edit_file", path="a.txt", old_string="one", new_string="1\n1"),
        call("edit_file", path="a.txt", old_string="two", new_string="2"),
        call("create_file", path="b.txt", content="x"),
        call("edit_file", path="b.txt", old_string="x", new_string="y"),
    ]
    talk = worker(FileManagerToolSet("files", tmp_path), reply)
    await approve(talk, await talk.run("Edit."))
    assert [(tmp_path / name).read_text() for name in ("a.txt", "b.txt")] == ["1\n1\n2\n", "y"]


async def test_a_notebook_can_be_built_by_calls_that_are_approved_together(worker, tmp_path):
    cells = [call("add_cell", path="n.ipynb", source=f"x = {n}") for n in range(4)]
    replies = [call("create_notebook", path="n.ipynb"), cells[0]], cells[1:]
    talk = worker(IntegratedNotebookToolSet("notebook", tmp_path), *replies)
    first = await approve(talk, await talk.run("Build."))
    second = await approve(talk, first)
    assert [each.outcome for each in first.results + second.results] == ["success"] * 5


async def test_a_decision_is_stored_while_another_call_runs(worker):
    asked, running = asyncio.Queue(), asyncio.Event()

    class Slow(ToolSet):
        @tool(effect="read")
        async def wait(self) -> None:
            running.set()
            await asyncio.Event().wait()

    def note(event):
        if event.kind == "approval-request":
            asked.put_nowait(event.call.id)

    talk = worker(Kept, [call("buy"), call("wait")], on_event=note)
    await talk._agent.toolset(Slow)
    task = asyncio.create_task(talk.run("Go."))
    call_id, _ = await asked.get(), await running.wait()
    await talk.decide({call_id: False})

    assert (await worker(Kept)._agent.session("a")).pending == []
    with pytest.raises(SessionError, match="decided already"):
        await talk.decide({call_id: True})
    await talk.stop()
    assert [each.outcome for each in (await task).results] == ["denied", "interrupted"]


def notices(run):
    return " ".join(each.content for each in run.events if each.kind == "notice")


class Heap(ToolSet):
    def __init__(self):
        self.items = []

    @tool(effect="read")
    def add(self, item: str) -> None:
        heapq.heappush(self.items, item)


class PartlyKept(Heap):
    note: Saved[str] = ""


class Prices(ToolSet):
    def __init__(self):
        self.prices = {"1": 1, "2": 2, "3": 3}

    @tool(effect="read")
    def add(self, item: str) -> int:
        return self.prices[item] + len(self.prices) + self.prices.get(item, 0)


@pytest.mark.parametrize(
    ("cls", "told"), [(Plain, True), (Heap, True), (Kept, False), (Prices, False)]
)
async def test_the_model_is_told_when_a_shared_instance_has_missed_a_call(worker, cls, told):
    a = worker(cls(), *(each for n in "1333" for each in (call("add", item=n), "Ok.")))
    assert not notices(await a.run("One."))
    runs = [await worker(cls(), call("add", item="2")).run("Two."), await a.run("Three.")]

    assert [f"{cls.__name__}.items" in notices(run) for run in runs] == [told, told]
    assert bool(notices(runs[1])) == told
    await a.end()
    assert not notices(await a.run("This instance has missed nothing since."))
    await a.rewind(to=3)
    assert bool(notices(await a.run("It has a call too many."))) == told


async def test_a_change_through_another_function_counts_as_unsaved_state(worker):
    await worker(PartlyKept, call("add", item="1")).run("One.")
    assert "state was lost: PartlyKept" in notices(await worker(PartlyKept).run("Two."))


async def test_an_approval_on_one_shared_instance_does_not_run_on_another(worker):
    a = worker(Plain(), call("add", item="1"), "Ok.")
    await a.run("One.")
    paused = await worker(Plain(), call("add", item="2"), call("buy")).run("Two.")
    assert "changed or lost its `items`" in (await approve(a, paused)).results[0].content


async def test_a_list_of_ordinary_objects_is_unsaved_state_too(worker):
    class Jar:
        def __init__(self, name):
            self.name = name

    class Jars(Plain):
        @tool(effect="read")
        def add(self, item: str) -> None:
            self.items.append(Jar(item))

    paused = await worker(Jars, *SHOP).run("Shop.")
    assert "lost its `items`" in (await approve(worker(Jars), paused)).results[0].content


async def test_a_set_is_the_same_in_whatever_order_a_worker_holds_it(worker):
    class Stocked(ToolSet):
        def __init__(self, *shelves):
            self._shelves = shelves

        @tool(effect="read")
        def load(self) -> None:
            self.shelves, self._shelves = set(self._shelves), None

        @tool(effect="write")
        def buy(self) -> str:
            return "bought"

    first, second = Stocked(0, 8), Stocked(8, 0)
    paused = await worker(first, call("load"), call("buy")).run("Shop.")
    second.load()

    assert list(first.shelves) != list(second.shelves)
    assert (await approve(worker(second), paused)).results[0].content == "bought"
