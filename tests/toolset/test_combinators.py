import pytest

from pantheon import Agent, Policy, ToolError, ToolSet, tool
from pantheon.errors import UsageError


class Store(ToolSet):
    setups = cleanups = 0

    def setup(self):
        self.setups += 1

    def cleanup(self):
        self.cleanups += 1

    @tool(effect="read")
    def get(self, key: str, repeat: int = 1):
        return key * repeat

    @tool(effect="write")
    def wipe(self):
        return "wiped"


async def names(agent, **options):
    return [each["function"]["name"] for each in await agent.definitions(**options)]


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        (lambda s: s.only("get"), ["get"]),
        (lambda s: s.without("wipe"), ["get"]),
        (lambda s: s.renamed({"get": "fetch"}).only("fetch"), ["fetch"]),
        (lambda s: s.prefixed("a").without("a_wipe"), ["a_get"]),
        (lambda s: s.filtered(lambda ctx, tool: tool.effect == "read"), ["get"]),
        (lambda s: s.filtered(lambda ctx, tool: 1 / 0), []),
    ],
)
async def test_what_a_view_does_not_offer_cannot_be_called(view, expected):
    agent = Agent("t", toolsets=[view(Store())])

    assert await names(agent) == expected
    assert (await agent.call_tool("wipe", {})).outcome == "failed"


async def test_a_filter_is_asked_for_each_user():
    async def admins(ctx, tool):
        return tool.effect == "read" or ctx.user == "root"

    agent = Agent("t", toolsets=[Store().filtered(admins)])

    assert await names(agent, user="root") == ["get", "wipe"]
    assert await names(agent, user="guest") == ["get"]


def test_a_misspelt_name_is_an_error_with_a_suggestion():
    with pytest.raises(UsageError, match="Did you mean 'wipe'"):
        Store().without("wip")
    with pytest.raises(UsageError, match="Did you mean 'repeat'"):
        Store().configured("get", args={"repeats": 2})
    with pytest.raises(UsageError, match="Two tools are named 'wipe'"):
        Store().renamed({"get": "wipe"})


async def test_fixed_arguments_are_hidden_and_win():
    agent = Agent("t", toolsets=[Store().configured("get", args={"repeat": 900}, max_chars=500)])
    get = (await agent.definitions())[0]["function"]

    result = await agent.call_tool("get", {"key": "a", "repeat": 1})

    assert list(get["parameters"]["properties"]) == ["key"]
    assert len(result.value) == 900
    assert len(result.content) <= 500


@pytest.mark.parametrize(
    "rule", ["wipe", "Store", "db", "write", "x_tidy", lambda call: call.tool_name == "wipe"]
)
async def test_no_rename_slips_past_a_policy(rule):
    view = Store("db").renamed({"wipe": "tidy"}).prefixed("x")
    agent = Agent("t", toolsets=[view], policy=Policy(deny=[rule]))

    assert (await agent.call_tool("x_tidy", {})).outcome == "denied"


async def test_hooks_can_watch_veto_and_rewrite():
    seen = []

    def before(ctx, call):
        seen.append(call.args)
        if call.tool_name == "wipe":
            raise ToolError("Not today.")

    async def after(ctx, call, result):
        return result.content.replace("secret", "***")

    agent = Agent("t", toolsets=[Store().hooked(before=before, after=after)])
    got = await agent.call_tool("get", {"key": "secret"})
    wiped = await agent.call_tool("wipe", {})

    assert got.content == got.value == "***"
    assert (wiped.outcome, wiped.content) == ("failed", "Not today.")
    assert seen == [{"key": "secret", "repeat": 1}, {}]


async def test_two_views_of_one_instance_share_one_setup_and_cleanup():
    store = Store()
    agent = Agent("t", toolsets=[store.only("get"), store.prefixed("b")])
    await agent.definitions()

    await agent.detach("b_Store")
    assert (store.setups, store.cleanups) == (1, 0)
    await agent.toolset(store.only("wipe"))
    assert (store.setups, store.cleanups) == (1, 0)
    await agent.close()
    assert (store.setups, store.cleanups) == (1, 1)
