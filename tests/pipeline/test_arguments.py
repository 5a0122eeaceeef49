import datetime as dt
import json
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from pantheon import Agent
from pantheon.core.arguments import read_call
from pantheon.pipeline.repair import repair
from pantheon.testing import ScriptedModel, call


class Filter(BaseModel):
    ids: list[int]
    limit: int = 5


async def sent(annotation, value, **default):
    def echo(x):
        return [x]

    echo.__annotations__["x"] = annotation
    echo.__defaults__ = tuple(default.values())
    agent = Agent("t")
    agent.tool(echo)
    return await agent.call_tool("echo", {"x": value})


@pytest.mark.parametrize(
    ("annotation", "value", "received"),
    [
        (list[int], "[4, 5]", [4, 5]),
        (bool, "false", False),
        (bool, "True", True),
        (int, "3", 3),
        (int, 3.0, 3),
        (int | None, "null", None),
        (Literal[1, 2], "2", 2),
        (str, 12345, "12345"),
        (Filter, '{"ids": "[1]", "limit": null}', Filter(ids=[1])),
        (str, "[4]", "[4]"),
        (str, "007", "007"),
        (str | None, "null", "null"),
        (list[int] | str, "[4]", "[4]"),
    ],
)
async def test_an_argument_is_mended_only_when_its_type_makes_the_intent_certain(
    annotation, value, received
):
    [got] = (await sent(annotation, value)).value

    assert (got, type(got)) == (received, type(received))


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (int, True),
        (int, 2.5),
        (str, 1.10),
        (str, {"a": 1}),
        (list[str], "a, b"),
        (dt.date, 2024),
        (dt.datetime | None, "20240101"),
        (float, "NaN"),
    ],
)
async def test_a_doubtful_argument_is_refused_by_name(annotation, value):
    result = await sent(annotation, value)

    assert result.outcome == "failed"
    assert "`x`" in result.content


async def test_null_means_the_default_unless_null_is_allowed():
    assert (await sent(int, None, default=20)).value == [20]
    assert (await sent(int | None, None, default=20)).value == [None]


async def test_a_failure_gives_the_path_the_expectation_and_the_value():
    result = await sent(list[Filter], [{"ids": [1, "two"]}])

    assert "`x[0].ids[1]`: Input should be a valid integer" in result.content
    assert 'Got "two"' in result.content


async def run_with(written):
    model = ScriptedModel([call("f", written), "Done."])
    agent = Agent("t", model=model)
    agent.tool(lambda n=0: n, name="f")
    return (await agent.run("Go.")).results[0], model.requests[1].messages[1].calls[0].args


@pytest.mark.parametrize("written", ["", "null", " ", '""'])
async def test_no_arguments_may_be_written_in_several_ways(written):
    result, in_history = await run_with(written)

    assert (result.value, in_history) == (0, {})


@pytest.mark.parametrize(
    "written", ['```json\n{"n": 3}\n```', json.dumps('{"n": 3}'), '{"n": 3} I hope that helps.']
)
async def test_wrapped_arguments_are_unwrapped(written):
    assert (await run_with(written))[0].value == 3


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ('{"path": "a", "text": "hal', "cut off"),
        ('{"n": {"a": 1}', "cut off"),
        ('{"n": 1}{"n": 2}', "not valid JSON"),
        ('{"n": NaN}', "not valid JSON"),
        ("[1]", "one JSON object"),
        ('{"n": "' + "a" * 10_000_001 + '"}', "10 MB"),
        ('{"n": ' + "[" * 64 + "]" * 64 + "}", "64 levels"),
        ('{"n": ' + "[" * 100_000, "64 levels"),
    ],
    ids=range(8),
)
async def test_unusable_arguments_never_run_and_leave_valid_json_in_the_history(written, message):
    result, in_history = await run_with(written)

    assert (result.outcome, in_history) == ("failed", {})
    assert message in result.content


async def test_the_limits_hold_for_a_programs_call_too():
    cycle = []
    cycle.append(cycle)

    assert "64 levels" in (await sent(list, cycle)).content
    assert "10 MB" in (await sent(str, "é" * 5_000_001)).content
    assert (await run_with('{"n": ' + "[" * 63 + "]" * 63 + "}"))[0].outcome == "success"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=8,
)
OBJECTS = st.dictionaries(st.text(max_size=3), JSON, max_size=3)


def schema_for(value):
    if isinstance(value, dict):
        return {"type": "object", "properties": {k: schema_for(v) for k, v in value.items()}}
    if isinstance(value, list):
        return {"type": "array", "prefixItems": [schema_for(each) for each in value]}
    own = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string"}
    return {"anyOf": [{"type": own[type(value)]}, {"type": "array"}, {"type": "integer"}]}


@settings(derandomize=True, max_examples=200, deadline=None)
@given(OBJECTS)
def test_valid_arguments_are_never_changed(arguments):
    assert json.dumps(repair(arguments, schema_for(arguments))) == json.dumps(arguments)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(OBJECTS)
def test_whole_arguments_parse_and_no_prefix_of_them_does(arguments):
    text = json.dumps(arguments)

    assert read_call("1", "f", text).args == arguments
    assert all(read_call("1", "f", text[:n], cut_off=True).problem for n in range(len(text)))
