import asyncio
import json

import pytest

from pantheon import Agent, Policy
from pantheon.errors import UsageError
from pantheon.registry import bundle, registry, resolve_toolset
from pantheon.testing import ScriptedModel, call

PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def register(handler=lambda args, **kw: "{}", name="weather", toolset="sky", **options):
    schema = {"name": name, "description": "Tell the weather.", "parameters": PARAMETERS}
    registry.register(name, toolset, schema, handler, **options)


def fail(*_, **__):
    raise RuntimeError("no signal")


def test_definitions_are_in_openai_format_and_cover_built_in_tools():
    register()

    weather, read = registry.get_definitions(["weather", "no_such_tool", "read_file", "weather"])

    function = {"name": "weather", "description": "Tell the weather.", "parameters": PARAMETERS}
    assert weather == {"type": "function", "function": function}
    assert read["function"]["name"] == "read_file"


@pytest.mark.parametrize(
    "options", [{"check_fn": lambda: False}, {"check_fn": fail}, {"requires_env": ["SKY_KEY"]}]
)
def test_an_unavailable_tool_is_not_defined_and_does_not_run(options):
    calls = []
    register(lambda args, **kw: calls.append(args), **options)

    assert registry.get_definitions(["weather"]) == []
    assert "not available" in json.loads(registry.dispatch("weather", {"city": "Oslo"}))["error"]
    assert registry.is_toolset_available("sky") is False
    assert calls == []


def test_setting_a_required_variable_makes_the_tool_available(monkeypatch):
    register(requires_env="SKY_KEY")
    assert "SKY_KEY" in registry.dispatch("weather", {"city": "Oslo"})

    monkeypatch.setenv("SKY_KEY", "k")

    assert registry.dispatch("weather", {"city": "Oslo"}) == "{}"


def test_the_first_check_of_a_toolset_is_its_check():
    register(name="a")
    register(name="b", check_fn=lambda: True)
    register(name="c", check_fn=lambda: False)
    register(name="d", toolset="sea", check_fn=fail)

    found = registry.check_toolset_requirements()

    assert (found["sky"], found["sea"], found["file"]) == (True, False, True)
    assert registry.is_toolset_available("no-such-toolset") is False


@pytest.mark.parametrize("text", ['{"b":  1,\n"a": "é"}', "3", json.dumps(["x" * 50_000])])
def test_a_handlers_json_comes_back_unchanged(text):
    register(lambda args, **kw: text)

    assert registry.dispatch("weather", {"city": "Oslo"}) == text


@pytest.mark.parametrize(
    ("handler", "said"),
    [
        (fail, "no signal"),
        (lambda args: None, "returned nothing"),
        (lambda args: "sunny", "not JSON: sunny"),
        (lambda args: "NaN", "not JSON"),
    ],
)
def test_anything_but_an_answer_becomes_an_error(handler, said):
    register(handler)

    assert said in json.loads(registry.dispatch("weather", {"city": "Oslo"}))["error"]


def test_data_is_turned_into_json():
    register(lambda args: {"city": args["city"], "rain": float("nan")})

    assert json.loads(registry.dispatch("weather", '{"city": "Oslo"}')) == {
        "city": "Oslo",
        "rain": None,
    }


def test_bad_arguments_and_unknown_names_are_errors_that_say_the_fix():
    register(fail)

    assert "city" in json.loads(registry.dispatch("weather", {}))["error"]
    assert "Did you mean 'weather'" in json.loads(registry.dispatch("wether", {}))["error"]


async def test_dispatch_works_inside_a_running_loop_and_inside_another_dispatch():
    async def inner(args, **kw):
        await asyncio.sleep(0)
        return json.dumps(kw)

    async def outer(args, task_id):
        return registry.dispatch("inner", args, task_id=task_id, units="metric")

    register(inner, name="inner")
    register(outer)

    answer = registry.dispatch("weather", {"city": "Oslo"}, task_id="t7")

    assert json.loads(answer) == {"task_id": "t7", "units": "metric"}


def test_built_in_tools_keep_their_state_from_one_dispatch_to_the_next(workdir):
    registry.dispatch("write_file", {"path": "a.txt", "content": "one\n"})
    registry.dispatch("edit_file", {"path": "a.txt", "old_string": "one", "new_string": "two"})

    assert "result" in json.loads(registry.dispatch("undo_edit", {"path": "a.txt"}))
    assert (workdir / "a.txt").read_text() == "one\n"


async def test_an_agent_runs_a_registered_tool_with_its_conversation_as_the_task():
    register(lambda args, task_id: f"{args['city']} {task_id}", effect="read")
    model = ScriptedModel([call("weather", city="Oslo"), "Fine."])
    agent = Agent("t", model=model, toolsets=[bundle("sky")], policy=Policy(ask=["execute"]))

    run = await agent.run("Weather?", session="s1")

    assert run.results[0].content == "Oslo s1"


async def test_registering_again_replaces_the_tool_even_where_it_is_attached():
    register(lambda args: "1")
    agent = Agent("t", toolsets=[bundle("sky")])
    register(lambda args: "2")

    assert (await agent.call_tool("weather", {"city": "Oslo"})).content == "2"


def test_a_tool_can_join_a_built_in_bundle():
    register(toolset="web")

    assert resolve_toolset("web") == ["web_search", "weather"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("weather", "sea", {}, fail), "registered in the toolset 'sky'"),
        (("x", "sky", PARAMETERS, fail), "goes under `parameters`"),
        (("x", "sky", {"name": "y"}, fail), "Use one name"),
        (("x", "sky", {}, lambda: 1), r"must take `\(args, \*\*kw\)`"),
        (("x", "sky", {}, "handler"), "must be functions"),
        (("x", "all", {}, fail), "cannot be the name"),
    ],
)
def test_a_mistake_in_registering_is_refused_at_once(arguments, said):
    register()

    with pytest.raises(UsageError, match=said):
        registry.register(*arguments)
