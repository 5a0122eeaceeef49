import functools
from dataclasses import dataclass

import pytest

from pantheon import Agent, Context, Harness, Policy, Tool, ToolSet, Toolset, classes, tool
from pantheon.errors import UsageError
from pantheon.testing import ScriptedModel, call


class Greeter(ToolSet):
    def __init__(self, greeting="Hello"):
        self.greeting = greeting

    @tool(effect="read")
    def greet(self, who: str) -> str:
        """Greet someone.

        Args:
            who: Their name.
        """
        return f"{self.greeting}, {who}"

    @tool
    def wave(self):
        return "o/"


class Age(Tool):
    """Look up an age.

    Args:
        user: Whose.
    """

    user: str

    def run(self, ctx: Context):
        return f"{self.user} in {ctx.toolset.name}"


class Height(Tool):
    @tool(name="tall", effect="read")
    async def run(self):
        return 170


class Facts(Toolset):
    @classes
    def Tools(cls):
        return [Age]


async def offered(*toolsets):
    found = await Agent("t", toolsets=toolsets).definitions()
    return {each["function"]["name"]: each["function"] for each in found}


def test_a_decorated_method_is_still_a_plain_method():
    assert Greeter().greet("Maya") == "Hello, Maya"
    assert type(vars(Greeter)["greet"]) is type(lambda: None)


async def test_an_override_runs_on_the_right_instance_and_inherits_the_docstring():
    class Loud(Greeter):
        def greet(self, who: str, times: int = 1):
            return super().greet(who).upper() * times

    agent = Agent("t", toolsets=[Loud("Hi"), Loud("Yo").prefixed("b")])
    greet = (await offered(Loud))["greet"]

    assert list(await offered(Loud)) == ["greet", "wave"]
    assert greet["description"] == "Greet someone."
    assert list(greet["parameters"]["properties"]) == ["who", "times"]
    assert (await agent.call_tool("greet", {"who": "a"})).content == "HI, A"
    assert (await agent.call_tool("b_greet", {"who": "a"})).content == "YO, A"


async def test_an_override_that_only_forwards_keeps_the_signature():
    class Logged(Greeter):
        async def greet(self, *args, **kwargs):
            return "> " + super().greet(*args, **kwargs)

    result = await Agent("t", toolsets=[Logged]).call_tool("greet", {"who": "a"})

    assert result.content == "> Hello, a"


async def test_tools_can_be_hidden_and_mixed_in():
    class Counting:
        @tool
        @staticmethod
        def count(text: str):
            return len(text)

        @classmethod
        @tool
        def kind(cls):
            return cls.__name__

    class Quiet(Counting, Greeter):
        @tool(exclude=True)
        def wave(self): ...

    class Silent(Quiet):
        greet = None

    agent = Agent("t", toolsets=[Silent])

    assert list(await offered(Quiet)) == ["greet", "count", "kind"]
    assert (await agent.call_tool("count", {"text": "abc"})).value == 3
    assert (await agent.call_tool("kind", {})).value == "Silent"
    assert (await agent.call_tool("greet", {"who": "a"})).outcome == "failed"


async def test_a_decorator_above_tool_cannot_make_it_vanish():
    def careless(function):
        return lambda *args, **kwargs: function(*args, **kwargs) + 1

    class Wrapped(ToolSet):
        @careless
        @tool
        def one(self, n: int):
            """Count."""
            return n

        @functools.cache  # noqa: B019
        @tool
        def two(self, n: int):
            return n

    agent = Agent("t", toolsets=[Wrapped])

    assert (await offered(Wrapped))["one"]["description"] == "Count."
    assert (await agent.call_tool("one", {"n": 1})).value == 2
    assert (await agent.call_tool("two", {"n": 1})).value == 1


def test_a_tool_that_became_a_property_or_took_a_reserved_name_is_an_error():
    with pytest.raises(UsageError, match="must stay a method"):

        class Property(ToolSet):
            @property
            @tool
            def size(self): ...

    with pytest.raises(UsageError, match=r"@tool\(name='cleanup'\)"):

        class Reserved(ToolSet):
            @tool
            def cleanup(self): ...


async def test_tool_classes_are_extended_and_mixed():
    class More(Facts):
        @classes
        def Tools(cls):
            return [*super().Tools(), Height]

    class Other(Toolset):
        @classes
        def Tools(cls):
            return [Height]

    class Both(Facts, Other): ...

    age = (await offered(More))["More-Age"]

    assert list(await offered(More)) == ["More-Age", "More-tall"]
    assert list(await offered(Both("b"))) == ["b-Age", "b-tall"]
    assert age["description"] == "Look up an age."
    assert age["parameters"]["properties"] == {"user": {"type": "string", "description": "Whose."}}
    assert (await offered(More))["More-tall"]["description"] == ""
    result = await Agent("t", toolsets=[More]).call_tool("More-Age", {"user": "a"})
    assert result.content == "a in More"


async def test_a_dataclass_can_be_a_toolset():
    @dataclass(frozen=True)
    class Scale(ToolSet):
        factor: int

        @tool
        def scale(self, n: int):
            return n * self.factor

    assert (await Agent("t", toolsets=[Scale(3)]).call_tool("scale", {"n": 2})).value == 6


async def test_a_harness_is_an_agent_declared_as_a_class():
    class Demo(Harness):
        instructions = "Be brief."
        max_turns = 1

        @classes
        def Toolsets(cls):
            return [Facts]

        @tool
        def ping(self):
            return self.name

    model = ScriptedModel([call("ping")])
    run = await Demo(model=model, toolsets=[Greeter]).run("Go.")

    assert (run.status, run.results[0].content) == ("limit", "Demo")
    assert model.requests[0].instructions == "Be brief."
    names = [each.name for each in model.requests[0].tools.definitions]
    assert names == ["ping", "Facts-Age", "greet", "wave"]


async def test_an_override_with_a_bare_decorator_keeps_its_effect():
    class Again(Greeter):
        @tool
        def greet(self, who: str): ...

    agent = Agent("t", toolsets=[Again], policy=Policy(deny=["read"]))

    assert (await agent.call_tool("greet", {"who": "a"})).outcome == "denied"


async def test_no_tool_of_a_harness_vanishes():
    class Base(Harness):
        @tool
        def ping(self): ...

    class Demo(Base):
        instructions = lambda ctx: f"For {ctx.user}."  # noqa: E731
        toolsets = (Greeter,)

        def ping(self):
            return "pong"

        @classes
        def Tools(cls):
            return [Height]

    model = ScriptedModel([[call("ping"), call("tall"), call("wave")], "Done."])
    run = await Demo(model=model).run("Go.", user="maya")

    assert [each.value for each in run.results] == ["pong", 170, "o/"]
    assert model.requests[0].instructions == "For maya."
