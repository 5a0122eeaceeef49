"""One suite of pipeline behaviour, over the four ways to declare a tool."""

import asyncio
import contextvars
import io
import threading

import pytest
import yaml

from pantheon import Agent, Policy, Tool, ToolError, ToolSet, bundle, classes, tool
from pantheon.registry import registry
from pantheon.testing import ScriptedModel, call

FLAVOUR = contextvars.ContextVar("flavour", default="plain")


def as_method(body, options):
    class Work(ToolSet):
        @tool(**options)
        def work(self, n: int, loud: bool = False):
            return body(n, loud)

    return Work(), "work"


def as_function(body, options):
    def work(n: int, loud: bool = False):
        return body(n, loud)

    return lambda agent: agent.tool(work, **options), "work"


def as_class(body, options):
    class Work(Tool):
        n: int
        loud: bool = False

        @tool(**options)
        def run(self):
            return body(self.n, self.loud)

    class Jobs(ToolSet):
        @classes
        def Tools(cls):
            return [Work]

    return Jobs(), "Jobs-Work"


def in_registry(body, options):
    properties = {"n": {"type": "integer"}, "loud": {"type": "boolean", "default": False}}
    parameters = {"type": "object", "properties": properties, "required": ["n"]}
    registry.register(
        "work",
        "declarations",
        {"name": "work", "description": "Work.", "parameters": parameters},
        lambda args, **_: body(args["n"], args["loud"]),
        check_fn=options.pop("available", None),
        **options,
    )
    return bundle("declarations"), "work"


@pytest.fixture(params=[as_method, as_function, as_class, in_registry])
def run_tool(request):
    """Return a function that declares a tool, has a model call it, and gives the result."""

    async def run(body, args, *, misspelt="", options=(), **settings):
        declared, name = request.param(body, dict(options))
        model = ScriptedModel([call(name + misspelt, **args), "Done."])
        async with Agent("t", model=model, **settings) as agent:
            await agent.toolset(declared) if isinstance(declared, ToolSet) else declared(agent)
            return (await agent.run("Go.")).results[0]

    return run


def echo(n, loud):
    return {"n": n, "loud": loud}


def never(n, loud):
    pytest.fail("the tool ran")


async def test_arguments_are_repaired_and_defaults_filled_in(run_tool):
    result = await run_tool(echo, {"n": "3", "loud": None})

    assert (result.outcome, result.value) == ("success", {"n": 3, "loud": False})


@pytest.mark.parametrize("args", [{}, {"n": "three"}, {"n": True}])
async def test_invalid_arguments_are_named_and_nothing_runs(run_tool, args):
    result = await run_tool(never, args)

    assert result.outcome == "failed"
    assert "`n`" in result.content or "'n'" in result.content


async def test_an_unknown_tool_gets_the_nearest_name(run_tool):
    assert "Did you mean" in (await run_tool(never, {"n": 1}, misspelt="s")).content


async def test_an_unavailable_tool_does_not_run(run_tool):
    result = await run_tool(never, {"n": 1}, options={"available": lambda: False})

    assert "not available" in result.content


async def test_an_exception_is_a_result_and_its_traceback_is_logged(run_tool, caplog):
    result = await run_tool(lambda n, loud: 1 / n, {"n": 0})

    assert (result.outcome, result.content) == ("failed", "ZeroDivisionError: division by zero")
    assert "Traceback" in caplog.text


async def test_a_tool_error_reaches_the_model_as_written(run_tool):
    def refuse(n, loud):
        raise ToolError("Try 2.")

    assert (await run_tool(refuse, {"n": 1})).content == "Try 2."


async def test_a_timeout_is_a_result(run_tool):
    async def hang(n, loud):
        await asyncio.Event().wait()

    assert "timed out" in (await run_tool(hang, {"n": 1}, options={"timeout": 0.05})).content


async def test_sync_code_runs_off_the_loop_with_the_callers_context(run_tool):
    FLAVOUR.set("mint")

    result = await run_tool(lambda n, loud: [threading.get_ident(), FLAVOUR.get()], {"n": 1})

    assert result.value[0] != threading.get_ident()
    assert result.value[1] == "mint"


async def test_long_output_is_bounded(run_tool):
    result = await run_tool(lambda n, loud: list(range(n)), {"n": 9000})

    assert len(result.content) <= 20_000
    assert "read_artifact" in result.content
    assert result.content.endswith("8999]")


async def test_an_unmarked_tool_counts_as_execute_and_a_denial_is_traced(run_tool):
    trace = io.StringIO()

    result = await run_tool(never, {"n": 1}, policy=Policy(deny=["execute"]), trace=trace)

    assert result.content == "Action denied by user"
    assert list(yaml.safe_load_all(trace.getvalue()))[3]["outcome"] == "denied"


async def test_an_approver_sees_the_final_arguments(run_tool):
    seen = []
    settings = {"policy": Policy(ask=["write"]), "approve": lambda c: seen.append(c.args) or True}

    await run_tool(echo, {"n": "1"}, options={"effect": "write"}, **settings)

    assert seen == [{"n": 1, "loud": False}]
