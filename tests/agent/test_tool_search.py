from pantheon import Agent, Policy, ToolSet, tool
from pantheon.testing import ScriptedModel, call


class Office(ToolSet):
    @tool
    def send_email(self, to: str):
        """Send a message to a colleague."""
        return "sent"

    @tool
    def book_room(self):
        """Reserve a meeting room."""


def offered(request):
    return [each.name for each in request.tools.definitions]


async def test_a_deferred_tool_is_offered_once_the_model_finds_it():
    send = call("send_email", to="a")
    model = ScriptedModel(
        [send, call("search_tools", query="sending emails"), send, "Done.", "Hi."]
    )
    agent = Agent("t", model=model, toolsets=[Office().deferred()])

    run = await agent.run("Go.")
    await agent.run("Another conversation.")

    assert [each.outcome for each in run.results] == ["failed", "success", "success"]
    assert offered(model.requests[2]) == ["search_tools", "send_email"]
    assert offered(model.requests[0]) == offered(model.requests[4]) == ["search_tools"]


async def test_a_tool_that_was_found_still_passes_the_policy():
    model = ScriptedModel([call("search_tools", query="book_room"), call("book_room"), "Done."])
    agent = Agent("t", model=model, toolsets=[Office().deferred()], policy=Policy(deny=["Office"]))

    assert (await agent.run("Go.")).results[1].outcome == "denied"


async def test_search_comes_on_by_itself_past_the_providers_limit():
    searches = [call("search_tools", query=f"tool_{n}", limit=20) for n in (50, 199)]
    model = ScriptedModel([*searches, call("tool_199"), "Done."], max_tools=20)
    agent = Agent("t", model=model)
    for n in range(200):
        agent.tool(lambda: "ran", name=f"tool_{n}")

    run = await agent.run("Go.")

    assert run.results[-1].content == "ran"
    assert max(len(offered(request)) for request in model.requests) <= 20
