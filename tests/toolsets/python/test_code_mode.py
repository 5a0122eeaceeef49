import asyncio
import datetime
from dataclasses import dataclass
from typing import Literal

import pandas as pd
import pytest

from pantheon.agent import Agent, Policy
from pantheon.hosts import SandboxHost
from pantheon.testing import ScriptedModel, call
from pantheon.toolset import Context, Tool, ToolError, ToolSet, classes, tool
from pantheon.toolsets import IntegratedNotebookToolSet, PythonInterpreterToolSet
from tests.support import need_program


@dataclass
class Sample:
    organ: str
    taken: datetime.date


class Echo(Tool):
    """Repeat a word."""

    word: str

    def run(self):
        return self.word


class Lab(ToolSet):
    def __init__(self):
        super().__init__("Lab")
        self.discarded, self.cancelled = [], False

    @classes
    def Tools(cls):
        return [Echo]

    @tool(effect="read")
    async def square(self, n: int, unit: Literal["mm", "cm"] = "mm") -> int:
        """Square a length.

        Args:
            n: The side.
        """
        return n * n

    @tool(effect="read")
    def samples(self, form: str):
        """List the samples."""
        return {
            "objects": [Sample("liver", datetime.date(2024, 3, 1))],
            "table": pd.DataFrame({"organ": ["liver", "lung"], "mass": [1.5, None]}),
            "long": "x" * 100_000,
            "nothing": None,
        }[form]

    @tool(effect="write")
    def discard(self, organ: str, ctx: Context) -> str:
        """Throw a sample away."""
        if organ == "wing":
            raise ToolError("There is no wing.")
        self.discarded.append((organ, ctx.user))
        return "Gone."

    @tool(effect="read")
    async def incubate(self):
        """Wait a long time."""
        try:
            await asyncio.sleep(600)
        finally:
            self.cancelled = True

    @tool(effect="read")
    def sum(self):
        """Have a builtin's name."""
        return "the tool"


async def approver(pending):
    if pending.args["organ"] == "slow":
        await asyncio.sleep(3)
    return pending.args["organ"] != "heart"


@pytest.fixture(scope="module")
def lab():
    return Lab()


@pytest.fixture(scope="module")
def agent(tmp_path_factory, lab):
    folder = tmp_path_factory.mktemp("code")
    python = PythonInterpreterToolSet("python", folder, code_mode=True)
    toolsets = [lab, python, IntegratedNotebookToolSet("nb", folder, kernel=python)]
    with Agent("t", toolsets=toolsets, policy=Policy(ask=["discard"]), approve=approver) as agent:
        yield agent


async def run(agent, code, **more):
    return await agent.call_tool("run_python_code", {"code": code, **more})


async def test_one_script_makes_a_hundred_recorded_calls_in_one_turn(agent):
    code = "sum(square(n) for n in range(100))"
    model = ScriptedModel([call("run_python_code", code=code), "Done."])

    done = await agent.run("Add the squares.", model=model)

    assert [result.content for result in done.results] == ["328350"]
    nested = [e for e in done.events if e.kind == "tool-result" and e.parent]
    assert [event.parent for event in nested] == [done.results[0].call_id] * 100


async def test_the_functions_are_typed_and_documented(agent):
    text = (await run(agent, "help(square)")).content

    assert "square(n: int, unit: Literal['mm', 'cm'] = 'mm')" in text
    assert "Square a length." in text
    assert "n: The side." in text


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("samples('objects')", "[{'organ': 'liver', 'taken': '2024-03-01'}]"),
        ("samples('table')", "[{'organ': 'liver', 'mass': 1.5}, {'organ': 'lung', 'mass': None}]"),
        ("len(samples('long'))", "100000"),
        ("print(samples('nothing'))", "None"),
        ("Lab_Echo(word='µ')", "'µ'"),
        ("sum([1, 2]), tools.sum()", "(3, 'the tool')"),
        ("import numpy; square(numpy.int64(4))", "16"),
    ],
)
async def test_results_arrive_whole_as_plain_data(agent, code, value):
    assert (await run(agent, code)).content == value


async def test_each_call_passes_the_policy_and_a_denial_or_failure_raises(agent, lab):
    code = """
for organ in ["liver", "heart", "wing", None]:
    try:
        print(discard(organ))
    except ToolError as error:
        print(error.outcome)
discard("wing")
"""
    model = ScriptedModel([call("run_python_code", code=code), "Done."])
    lab.discarded.clear()

    (result,) = (await agent.run("Tidy up.", model=model, user="maya")).results

    assert result.content.startswith("Gone.\ndenied\nfailed\nfailed\n")
    assert result.content.endswith("ToolError: discard: There is no wing.")
    assert lab.discarded == [("liver", "maya")]


async def test_waiting_for_approval_does_not_count_against_the_timeout(agent):
    await run(agent, "1")

    assert (await run(agent, "discard('slow')", timeout=2)).content == "'Gone.'"


async def test_waiting_for_a_tool_does_count_and_the_tool_is_cancelled(agent, lab):
    result = await run(agent, "incubate()", timeout=1)

    assert "Timed out" in result.content
    assert lab.cancelled
    assert (await run(agent, "square(3)")).content == "9"


async def test_threads_can_call_at_once(agent):
    code = """
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(8) as pool:
    print(list(pool.map(square, range(50))) == [n * n for n in range(50)])
"""
    assert (await run(agent, code)).content == "True"


async def test_a_script_cannot_wait_on_its_own_kernel(agent):
    code = "create_notebook('a.ipynb'); add_cell('a.ipynb', '1'); run_notebook('a.ipynb')"

    assert "NameError" in (await run(agent, "run_python_code('1')")).content
    assert "would wait for ever" in (await run(agent, code)).content
    assert (
        "would wait for ever" in (await run(agent, "manage_kernel('a.ipynb', 'restart')")).content
    )


async def test_the_functions_follow_the_agents_tools_and_survive_a_reset(agent):
    class Extra(ToolSet):
        @tool
        def ping(self):
            """Answer."""
            return "pong"

    await agent.toolset(Extra())
    await run(agent, "%reset -f")
    attached = await run(agent, "ping()")
    await agent.detach("Extra")
    detached = await run(agent, "'ping' in dir(), 'ping' in dir(tools)")

    assert (attached.content, detached.content) == ("'pong'", "(False, False)")


async def test_it_works_in_the_sandbox(tmp_path):
    need_program("bwrap", "apt-get install bubblewrap")
    python = PythonInterpreterToolSet("python", host=SandboxHost(tmp_path), code_mode=True)
    async with Agent("t", toolsets=[Lab(), python]) as agent:
        assert (await run(agent, "square(12)")).content == "144"
